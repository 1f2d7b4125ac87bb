"""Keys for KV blocks: a hash chain over the model's identity and every token up to a block's end.

Keys outlive processes and cross hosts, so nothing here depends on `hash()`, on the order of a
mapping or on the host's byte order.
"""

import base64
import hashlib
import json
import operator
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from npukit._core import GROUP_TAG_BYTES, MAX_GROUP_SIZE, chain_links, group_keys

_FORMAT = "npukit-kv-2"
_LINK_BYTES = 32
_KEY_DIGITS = 48
# A key with a suffix of this length fills one cache line of the pool's index.
_SUFFIX_LENGTH = 64 - _KEY_DIGITS
# Fields of a Hugging Face configuration that say where it came from, not what it computes.
_PROVENANCE = {"_name_or_path", "_commit_hash", "transformers_version"}


class Bypass(Exception):
    """No key can stand for this model or input, for the reason given. The engine runs without."""


def _plain(value: object) -> object:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, Set):
        return sorted(digest(item) for item in value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value)


def digest(*facts: object) -> str:
    """SHA-256 of nested containers. Anything but a container or a scalar counts as its `str`."""
    return hashlib.sha256(json.dumps(_plain(facts), sort_keys=True).encode()).hexdigest()


def part_suffix(layout: object, part: int, parts: int) -> str:
    """What follows a block's key for one of its `parts`. The parts of one layout form a group."""
    group, member = divmod(part, MAX_GROUP_SIZE)
    name = base64.urlsafe_b64encode(bytes.fromhex(digest(layout, parts, group))).decode()
    size = min(MAX_GROUP_SIZE, parts - group * MAX_GROUP_SIZE)
    return group_keys(name[: _SUFFIX_LENGTH - GROUP_TAG_BYTES], size)[member]


def without_provenance(config: Mapping[str, object]) -> dict[str, object]:
    """A model's configuration, such that a copy in another folder has the same."""
    return {
        name: without_provenance(value) if isinstance(value, Mapping) else value
        for name, value in config.items()
        if name not in _PROVENANCE
    }


def rope_depends_on_length(config: Mapping[str, object]) -> bool:
    """Whether a token's position is encoded differently in a longer sequence."""
    return any(
        rope_depends_on_length(value)
        if isinstance(value, Mapping)
        else name in ("rope_type", "type") and value in ("dynamic", "longrope", "su")
        for name, value in config.items()
    )


class Media(NamedTuple):
    """An image, a clip or the like, for which the tokens hold only placeholders."""

    offset: int
    length: int
    content_hash: str


def keys_of(links: bytes) -> list[str]:
    return [digits[:_KEY_DIGITS] for digits in links.hex(" ", _LINK_BYTES).split()]


class KeyChain:
    """The keys of one sequence's full blocks. It grows with the sequence, whose past is fixed.

    `model` is a `digest` of all that decides the bytes of a block, but for the other arguments.
    `lookahead` is how many tokens after a block have a part in it, as with a draft model's layers.
    """

    def __init__(
        self,
        model: str,
        block_size: int,
        *,
        adapter: str | None = None,
        salt: str | None = None,
        media: Iterable[Media] = (),
        lookahead: int = 0,
    ) -> None:
        if block_size < 1:
            raise ValueError(f"a block must hold at least 1 token, not {block_size}")
        self._block_size = block_size
        self._reach = block_size + lookahead
        self._parent = bytes.fromhex(digest(_FORMAT, model, block_size, lookahead, adapter, salt))
        self._media = sorted(media, reverse=True)
        self._links = bytearray()

    def keys(self, tokens: Sequence[int], start: int = 0, stop: int | None = None) -> list[str]:
        """The keys of blocks `start` up to `stop`, or as many of them as `tokens` fills."""
        return keys_of(self.links(tokens, start, stop))

    def links(self, tokens: Sequence[int], start: int, stop: int | None, step: int = 1) -> bytes:
        """The same keys as digests, back to back. A look-up then needs no object for each."""
        full = max(0, (len(tokens) - self._reach) // self._block_size + 1)
        stop = full if stop is None else max(0, min(stop, full))
        while len(self._links) < stop * _LINK_BYTES:
            self._extend(tokens, stop)
        runs = [(start, stop)] if step == 1 else [(at, at + 1) for at in range(start, stop, step)]
        with memoryview(self._links) as links:
            return b"".join(links[a * _LINK_BYTES : b * _LINK_BYTES] for a, b in runs)

    def _extend(self, tokens: Sequence[int], stop: int) -> None:
        """Makes keys up to `stop`, or up to the first that covers further media."""
        size, reach, media = self._block_size, self._reach, self._media
        first = len(self._links) // _LINK_BYTES
        if media:
            stop = min(stop, max(first, (media[-1].offset - reach) // size + 1) + 1)
        begin, end = first * size, (stop - 1) * size + reach
        extra = b""
        while media and media[-1].offset < end:
            extra += digest(media.pop()).encode()
        shape = stop - first, size, reach, extra
        try:  # It reads a list of ints or an int32 array in place. A copy would triple the time.
            links = chain_links(self._parent, tokens, begin, *shape)
        except TypeError:
            links = chain_links(self._parent, [*map(operator.index, tokens[begin:end])], 0, *shape)
        self._links += links
        self._parent = links[-_LINK_BYTES:]
