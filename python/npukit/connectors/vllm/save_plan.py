"""Which of a running request's blocks to save.

Full attention's blocks serve a hit of any length. A window or a state serves one length, so they
are saved only where a later prompt is likely to part from this one, as in vLLM's own cache.
"""

from collections.abc import Iterable, Sequence

from vllm.v1.core.kv_cache_manager import KVCacheManager

from npukit.connectors.vllm.groups import Group
from npukit.connectors.vllm.messages import Block
from npukit.connectors.vllm.prefix import Prefix

Offer = tuple[int, int, int]  # From vLLM: a group, a block, and the tokens that its state has seen.


class SavePlan:
    """For one run of a request, which a preemption ends.

    It starts at the first block, since the pool may have lost some that vLLM still had.
    `interval` is vLLM's `prefix_cache_retention_interval`.
    """

    def __init__(self, prefix: Prefix, manager: KVCacheManager, interval: int | None) -> None:
        self._prefix, self._manager = prefix, manager
        self._groups = prefix.layout.groups
        self._interval = prefix.layout.hit_tokens if interval is None else interval
        self._is_recurrent = any(group.is_recurrent for group in self._groups)
        self._next = {group.id: 0 for group in self._groups}
        self._reached = 0
        self._state_ends: set[int] = set()
        self._first_hit: int = prefix.request.num_computed_tokens
        self.run: int = prefix.request.num_preemptions

    def advance(self, tokens: int, offers: Sequence[Offer]) -> list[Block]:
        """Gives the blocks to save once `tokens` are computed."""
        prefix, start = self._prefix, self._reached
        stop = self._reached = max(start, prefix.keyed(tokens))
        if stop == start and not offers:
            return []
        tables = self._manager.get_block_ids(prefix.request.request_id)
        prompt_end = prefix.reusable(prefix.request.num_prompt_tokens)
        if self._is_recurrent:
            blocks = self._states([*offers, *(() if start else self._states_hit(tables))])
            self._state_ends.update(block.end for block in blocks)
            ends = {end for end in self._state_ends if end <= stop}
            self._state_ends -= ends
            stop = min(stop, max([prompt_end, *ends]))  # No hit goes past the last state.
        else:
            blocks, ends = [], self._likely_ends(start, stop, prompt_end)
        for group in self._groups:
            if group.is_full:
                blocks += self._new_blocks(group, stop, tables)
        return sorted(blocks + self._windows(ends, tables))

    def finish(self) -> list[Block]:
        """Gives the windows at which a conversation's next turn would go on."""
        if self._is_recurrent or all(group.is_full for group in self._groups):
            return []
        tables = self._manager.get_block_ids(self._prefix.request.request_id)
        return sorted(self._windows([self._reached], tables))

    def _likely_ends(self, start: int, stop: int, prompt_end: int) -> set[int]:
        if all(group.is_full for group in self._groups):
            return set()
        ends = [self._first_hit, prompt_end, self._prefix.request.shared_prefix_boundary]
        if self._interval:
            ends += range(stop - stop % self._interval, start, -self._interval)
        return {end for end in map(self._prefix.layout.floor, ends) if start < end <= stop}

    def _windows(self, ends: Iterable[int], tables: Sequence[list[int]]) -> list[Block]:
        groups = [group for group in self._groups if not (group.is_full or group.is_recurrent)]
        blocks = []
        for end in sorted(ends):
            # vLLM puts the null block, 0, in the place of one that it has freed.
            if all(tables[g.id][index] for g in groups for index in self._unsaved(g, end)):
                blocks += [b for group in groups for b in self._new_blocks(group, end, tables)]
        return blocks

    def _unsaved(self, group: Group, end: int) -> range:
        return group.needed(end, self._next[group.id])

    def _new_blocks(self, group: Group, end: int, tables: Sequence[list[int]]) -> list[Block]:
        indices = self._unsaved(group, end)
        self._next[group.id] = max(self._next[group.id], end)
        return self._prefix.blocks(group, indices, tables[group.id])

    def _states_hit(self, tables: Sequence[list[int]]) -> Iterable[Offer]:
        """vLLM offers no state that it already had. A block's hash says which state it holds."""
        for group in self._groups:
            for index in group.needed(self._first_hit) if group.is_recurrent else ():
                block = self._manager.block_pool.blocks[tables[group.id][index]]
                if block.block_hash is not None and not block.is_null:
                    yield group.id, block.block_id, block.block_hash_num_tokens

    def _states(self, offers: Iterable[Offer]) -> list[Block]:
        prefix = self._prefix
        limit = prefix.keyed(prefix.request.num_tokens)
        groups = {group.id: group for group in self._groups if group.is_recurrent}
        return [
            block._replace(id=id)
            for group, id, end in set(offers)
            if group in groups and 0 < end == prefix.layout.floor(end) <= limit
            for block in prefix.blocks(groups[group], groups[group].needed(end))
        ]
