"""The stored blocks that an engine has announced, and the KV events that keep that true.

Any process can evict a block, and the store tells nobody. So the blocks are checked in rounds.
"""

import time
from array import array
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import msgspec
from vllm.distributed.kv_events import BlockRemoved, BlockStored, KVCacheEvent
from vllm.v1.core.kv_cache_manager import KVCacheManager
from vllm.v1.core.kv_cache_utils import maybe_convert_block_hash
from vllm.v1.request import Request

import npukit
from npukit.connectors.vllm import compat
from npukit.connectors.vllm.messages import Block
from npukit.connectors.vllm.prefix import Layout

_MAX_BLOCKS = 1 << 17
# Another host may not have listed its part of a block yet, or may be away for a moment.
_SECONDS_KEPT_ABSENT = 10
_CPU, _STORAGE = "CPU", "STORAGE"
_MEDIUMS = {"memory": _CPU, "disk": _STORAGE, "remote": _STORAGE, None: None}


class Entry(msgspec.Struct, gc=False):  # type: ignore[misc,call-arg]
    """All that is needed to announce a block again. The garbage collector need not visit it."""

    group: int
    hash: int | bytes
    parent: int | bytes | None
    key: str
    tokens: bytes  # With those that follow, if its hash covers them.
    extra_keys: object
    lora: tuple[int, str] | tuple[None, None]
    last_seen: float = 0.0
    medium: str | None = None
    clears: int = 0  # The value of `Announced.clears` at its last announcement.


class Announced:
    """For the keys of one identity. Only one thread may call it."""

    def __init__(self, space: npukit.Store, layout: Layout, manager: KVCacheManager) -> None:
        self._space, self._layout, self._manager = space, layout, manager
        self._sizes = {group.id: group.block_size for group in layout.groups}
        self._entries: dict[tuple[int, int | bytes], Entry] = {}  # A parent precedes its children.
        self._by_use: OrderedDict[tuple[int, int | bytes], None] = OrderedDict()
        self._rounds = 0
        self.clears = 0
        """How many times vLLM has told subscribers to forget every block."""
        self.storage_keys = 0
        """How many keys it has asked about that were not in this host's memory."""

    def add(self, request: Request, blocks: Iterable[Block]) -> list[KVCacheEvent]:
        """Announces those that are stored."""
        entries = [self._entry(request, block) for block in blocks]
        events = self._check([entry for entry in entries if entry.medium is None])
        excess = islice(self._by_use, max(0, len(self._by_use) - _MAX_BLOCKS))
        return events + self.withdraw([self._entries[name] for name in excess])

    def start_round(self) -> list[Entry]:
        self._rounds += 1
        return list(self._entries.values())

    def recheck(self, entries: Iterable[Entry]) -> list[KVCacheEvent]:
        """A block's parts usually leave together, so each round asks about only one of them."""
        entries = [e for e in entries if self._entries.get((e.group, e.hash)) is e]
        turn = {g: parts[self._rounds % len(parts)] for g, parts in self._layout.suffixes.items()}
        found = self._mediums([entry.key + turn[entry.group] for entry in entries])
        events = self._check(
            [
                entry
                for entry, medium in zip(entries, found, strict=True)
                if medium != entry.medium or (medium and entry.clears != self.clears)
            ]
        )
        oldest = time.monotonic() - _SECONDS_KEPT_ABSENT
        return events + self.withdraw([e for e in entries if not e.medium and e.last_seen < oldest])

    def withdraw(self, entries: Sequence[Entry]) -> list[KVCacheEvent]:
        for entry in entries:
            del self._entries[entry.group, entry.hash], self._by_use[entry.group, entry.hash]
        return _removals(entries)

    def _entry(self, request: Request, block: Block) -> Entry:
        pool = self._manager.block_pool

        def hash_at(tokens: int) -> int | bytes:
            ours = request.block_hashes[tokens // pool.hash_block_size - 1]
            return maybe_convert_block_hash(ours)  # type: ignore[no-any-return]

        name = block.group, hash_at(block.end)
        if name not in self._entries:
            start, lora = block.end - self._sizes[block.group], request.lora_request
            tokens = request.all_token_ids[start : block.end + compat.hashed_ahead(pool)]
            self._entries[name] = Entry(
                *name,
                hash_at(start) if start else None,
                block.key,
                array("i", tokens).tobytes(),
                compat.event_extra_keys(pool, request, start, block.end),
                (lora.adapter_id, lora.name) if lora else (None, None),
            )
        self._by_use[name] = None
        self._by_use.move_to_end(name)
        self._entries[name].last_seen = time.monotonic()
        return self._entries[name]

    def _mediums(self, keys: list[str]) -> list[str | None]:
        try:
            tiers = self._space.tiers(keys)
        except npukit.Error:  # The engine's own look-ups then miss too.
            return [None] * len(keys)
        self.storage_keys += len(keys) - tiers.count("memory")
        return [_MEDIUMS[tier] for tier in tiers]

    def _check(self, entries: Sequence[Entry]) -> list[KVCacheEvent]:
        """A block's medium is that of its slowest part."""
        suffixes, now = self._layout.suffixes, time.monotonic()
        found = iter(self._mediums([e.key + part for e in entries for part in suffixes[e.group]]))
        changes = []
        for entry in entries:
            parts = set(islice(found, len(suffixes[entry.group])))
            medium = None if None in parts else _STORAGE if _STORAGE in parts else _CPU
            if medium or entry.medium:
                entry.last_seen = now
            if (medium, self.clears) != (entry.medium, entry.clears):
                changes.append((entry, medium))
        removals = _removals([entry for entry, medium in changes if medium != entry.medium])
        for entry, medium in changes:
            entry.medium, entry.clears = medium, self.clears
        return [*removals, *map(self._stored, _runs(entry for entry, medium in changes if medium))]

    def _stored(self, run: list[Entry]) -> BlockStored:
        first, size = run[0], self._sizes[run[0].group]
        kind, window = self._manager.kv_cache_event_metadata[first.group]
        tokens = [array("i", entry.tokens).tolist() for entry in run]
        event = BlockStored(
            block_hashes=[entry.hash for entry in run],
            parent_block_hash=first.parent,
            token_ids=[token for block in tokens for token in block[:size]],
            block_size=size,
            lora_id=first.lora[0],
            medium=first.medium,
            lora_name=first.lora[1],
            extra_keys=[entry.extra_keys for entry in run],
            group_idx=first.group,
            kv_cache_spec_kind=kind,
            kv_cache_spec_sliding_window=window,
        )
        if len(tokens[0]) > size:
            event.lookahead_token_ids = [block[size:] for block in tokens]
        return event


def _runs(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Gives the chains of blocks, each the parent of the next, that one event can describe."""
    open_runs: dict[int, list[Entry]] = {}
    for entry in entries:
        run = open_runs.setdefault(entry.group, [])
        if run and (run[-1].hash, run[-1].medium) != (entry.parent, entry.medium):
            yield run
            run = open_runs[entry.group] = []
        run.append(entry)
    yield from open_runs.values()


def _removals(entries: Sequence[Entry]) -> list[KVCacheEvent]:
    hashes: dict[tuple[str, int], list[int | bytes]] = {}
    for entry in reversed(entries):  # Children go before their parents, as in vLLM's own cache.
        if entry.medium:
            hashes.setdefault((entry.medium, entry.group), []).append(entry.hash)
    return [BlockRemoved(removed, medium, group) for (medium, group), removed in hashes.items()]
