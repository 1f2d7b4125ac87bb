"""The keys of one request's blocks, and the longest hit that the store has for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vllm.v1.request import Request

import npukit
from npukit.connectors.keys import KeyChain, keys_of
from npukit.connectors.vllm.groups import Group
from npukit.connectors.vllm.messages import Block

# The store looks up so many blocks while the keys of the next are made.
_BLOCKS_AT_ONCE = 512


@dataclass(frozen=True)
class Layout:
    """How an engine's prefixes are divided into values."""

    groups: Sequence[Group]
    suffixes: Mapping[int, Sequence[str]]  # Of the parts of a block, by group.
    key_tokens: int
    hit_tokens: int  # A hit is a multiple of this.
    lookahead: int

    def floor(self, tokens: int) -> int:
        return max(0, tokens - tokens % self.hit_tokens)


@dataclass(frozen=True)
class Prefix:
    layout: Layout
    request: Request
    chain: KeyChain
    token_limit: int | None  # The keys identify no token from here on.

    def keyed(self, tokens: int) -> int:
        """The longest hit that has keys once so many tokens are known."""
        if self.token_limit is not None:
            tokens = min(tokens, self.token_limit)
        return self.layout.floor(tokens - self.layout.lookahead)

    def reusable(self, tokens: int) -> int:
        """The longest hit for a prompt of that length, whose last token is always computed."""
        return min(self.keyed(tokens), self.layout.floor(tokens - 1))

    def keys(self, group: Group, indices: range) -> list[str]:
        return keys_of(self._links(group, indices))

    def _links(self, group: Group, indices: range) -> bytes:
        each = group.block_size // self.layout.key_tokens
        first, stop = (indices.start + 1) * each - 1, indices.stop * each
        request, tokens = self.request, stop * self.layout.key_tokens + self.layout.lookahead
        # The chain can read the prompt in place, but not the wrapper around all tokens.
        is_in_prompt = tokens <= request.num_prompt_tokens
        known = request.prompt_token_ids if is_in_prompt else request.all_token_ids
        return self.chain.links(known, first, stop, each) if indices else b""

    def blocks(self, group: Group, indices: range, table: Sequence[int] = ()) -> list[Block]:
        """Without a table, they all have the null block's id."""
        return [
            Block((index + 1) * group.block_size, group.id, key, table[index] if table else 0)
            for index, key in zip(indices, self.keys(group, indices), strict=True)
        ]

    def longest_hit(self, space: npukit.Store, start: int, stop: int) -> tuple[int, int]:
        """Gives the hit, from `start` to `stop`, and how far full attention alone would hit."""
        full = [group for group in self.layout.groups if group.is_full]
        others = [group for group in self.layout.groups if not group.is_full]
        for group in full:
            stop = min(stop, self.layout.floor(self._stored_tokens(space, group, start, stop)))
        hit = self._last_hit(space, others, start, stop) if others else stop
        return max(start, hit), stop if full else 0

    def _stored_tokens(self, space: npukit.Store, group: Group, start: int, stop: int) -> int:
        needed, suffixes = group.needed(stop, start), self.layout.suffixes[group.id]
        firsts = range(0, len(needed), _BLOCKS_AT_ONCE)
        links = (self._links(group, needed[first : first + _BLOCKS_AT_ONCE]) for first in firsts)
        count = space._longest_whole_prefix(links, suffixes) if needed else 0
        return start + count * group.block_size

    def _last_hit(self, space: npukit.Store, groups: list[Group], start: int, stop: int) -> int:
        """A window or a state that serves one length need not serve less, so each is tried."""
        suffixes, probed = self.layout.suffixes, groups[0]
        ends = range(stop, start, -self.layout.hit_tokens)
        # One part of each length's last block rules most of them out in one call.
        lasts = [b for end in ends for b in self.blocks(probed, probed.needed(end)[-1:])]
        found = space.exists_batch([block.key + suffixes[probed.id][0] for block in lasts])
        absent = {block for block, is_found in zip(lasts, found, strict=True) if not is_found}
        ruled_out = {block.end for block in absent}
        for end in (end for end in ends if end not in ruled_out):
            blocks = [b for group in groups for b in self.blocks(group, group.needed(end, start))]
            if absent.isdisjoint(blocks):
                parts = [(block, suffix) for block in blocks for suffix in suffixes[block.group]]
                found = space.exists_batch([block.key + suffix for block, suffix in parts])
                if all(found):
                    return end
                absent.update(
                    b for (b, _), is_found in zip(parts, found, strict=True) if not is_found
                )
        return start
