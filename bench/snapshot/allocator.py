"""A model of PyTorch's caching allocator, run forwards, that records what the real one would."""

from bisect import bisect_left, insort
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

Record = dict[str, Any]
Stack = list[Record]

MIB = 1 << 20
ALLOCATED, PENDING, FREE = "active_allocated", "active_pending_free", "inactive"


def _round_up(size: int, step: int) -> int:
    return (size + step - 1) // step * step


@dataclass(frozen=True)
class Cache:
    """Free blocks serve only requests with the same stream, size class and pool."""

    stream: int
    small: bool
    pool: tuple[int, int]


@dataclass(eq=False)
class Block:
    address: int
    size: int
    cache: Cache
    region: int  # Blocks join only within one: a segment, or a range of expandable addresses.
    state: str = FREE
    requested: int = 0
    frames: Stack = field(default_factory=list)


class Allocator:
    def __init__(
        self, *, npu: bool = True, expandable: bool = False, capacity: int = 1 << 50
    ) -> None:
        self.npu = npu
        self.expandable = expandable
        self.capacity = capacity
        self.stream = 0x5500_1000 if npu else 0
        self.events: list[Record] = []
        self.reserved = 0
        self._starting: dict[int, Block] = {}
        self._ending: dict[int, Block] = {}
        self._free: dict[Cache, list[tuple[int, int]]] = defaultdict(list)
        self._regions: dict[Cache, int] = {}
        self._unused_address = 0x1200_0000_0000

    def record(self, action: str, address: int, size: int, cache: Cache, frames: Stack) -> None:
        """Called after each change of state."""
        where = "device_free" if action == "oom" else "addr"
        event = {
            "action": action,
            where: address,
            "size": size,
            "stream": cache.stream,
            "frames": frames,
        }
        if cache.pool != (0, 0):
            event["pool_id"] = cache.pool
        self.events.append(event)

    def allocate(
        self, requested: int, frames: Stack, stream: int = 0, pool: tuple[int, int] = (0, 0)
    ) -> Block | None:
        """None if memory ran out. `stream` counts from the default one."""
        size = _round_up(requested + (32 if self.npu else 0), 512)
        cache = Cache(self.stream + stream, size <= MIB, pool)
        free = self._free[cache]
        if (not free or free[-1][0] < size) and not self._reserve(size, cache, frames):
            return None
        block = self._take(self._starting[free[bisect_left(free, (size, 0))][1]])
        rest = block.size - size
        if rest > (0 if cache.small or self.expandable else MIB):
            block.size = size
            self._place(Block(block.address + size, rest, cache, block.region))
        block.state, block.requested, block.frames = ALLOCATED, requested, list(frames)
        self._place(block)
        self.record("alloc", block.address, requested, cache, block.frames)
        return block

    def request_free(self, block: Block, frames: Stack) -> None:
        block.state = PENDING
        self.record("free_requested", block.address, block.requested, block.cache, frames)

    def complete_free(self, block: Block, frames: Stack) -> None:
        self._take(block)
        self._add_free(Block(block.address, block.size, block.cache, block.region))
        self.record("free_completed", block.address, block.requested, block.cache, frames)

    def free(self, block: Block, frames: Stack | None = None) -> None:
        shared = list(frames or ())
        self.request_free(block, shared)
        self.complete_free(block, shared)

    def empty_cache(self) -> None:
        for block in [
            b for b in self._starting.values() if b.state == FREE and b.cache.pool == (0, 0)
        ]:
            start, end = block.address, block.address + block.size
            if self.expandable:
                page = self._page(block.cache)
                first = block.region + _round_up(start - block.region, page)
                last = end - (end - block.region) % page
            elif start == block.region and end not in self._starting:
                first, last = start, end
            else:
                continue
            if first >= last:
                continue
            self._take(block)
            for address, size in ((start, first - start), (last, end - last)):
                if size:
                    self._place(Block(address, size, block.cache, block.region))
            self.reserved -= last - first
            action = "segment_unmap" if self.expandable else "segment_free"
            self.record(action, first, last - first, block.cache, [])

    def segments(self) -> list[Record]:
        return [
            self._segment(block)
            for address, block in sorted(self._starting.items())
            if address not in self._ending
        ]

    def snapshot(self) -> Record:
        return {"segments": self.segments(), "device_traces": [self.events]}

    @staticmethod
    def _page(cache: Cache) -> int:
        return 2 * MIB if cache.small else 20 * MIB

    def _new_region(self, size: int) -> int:
        address = self._unused_address
        self._unused_address += size + 2 * MIB
        return address

    def _reserve(self, size: int, cache: Cache, frames: Stack) -> bool:
        whole_pages = self.expandable or size < 10 * MIB
        total = _round_up(size, self._page(cache) if whole_pages else 2 * MIB)
        if self.reserved + total > self.capacity:
            self.empty_cache()
        if self.reserved + total > self.capacity:
            self.record("oom", max(self.capacity - self.reserved, 0), size, cache, list(frames))
            return False
        if self.expandable:
            address = region = self._regions.setdefault(cache, self._new_region(1 << 36))
            for start, block in sorted(self._starting.items()):
                if block.region == region and start < address + total:
                    address = start + block.size
        else:
            address = region = self._new_region(total)
        self._add_free(Block(address, total, cache, region))
        self.reserved += total
        self.record(
            "segment_map" if self.expandable else "segment_alloc",
            address,
            total,
            cache,
            list(frames),
        )
        return True

    def _place(self, block: Block) -> None:
        self._starting[block.address] = self._ending[block.address + block.size] = block
        if block.state == FREE:
            insort(self._free[block.cache], (block.size, block.address))

    def _take(self, block: Block) -> Block:
        del self._starting[block.address], self._ending[block.address + block.size]
        if block.state == FREE:
            self._free[block.cache].remove((block.size, block.address))
        return block

    def _add_free(self, block: Block) -> None:
        for beside in (
            self._ending.get(block.address),
            self._starting.get(block.address + block.size),
        ):
            if beside is not None and beside.state == FREE:
                self._take(beside)
                block.address = min(block.address, beside.address)
                block.size += beside.size
        self._place(block)

    def _segment(self, first: Block) -> Record:
        blocks = [first]
        while following := self._starting.get(blocks[-1].address + blocks[-1].size):
            blocks.append(following)
        return {
            "device": 0,
            "address": first.address,
            "total_size": sum(b.size for b in blocks),
            "allocated_size": sum(b.size for b in blocks if b.state == ALLOCATED),
            "active_size": sum(b.size for b in blocks if b.state != FREE),
            "requested_size": sum(b.requested for b in blocks),
            "stream": first.cache.stream,
            "segment_type": "small" if first.cache.small else "large",
            "segment_pool_id": first.cache.pool,
            "is_expandable": self.expandable,
            "frames": [],
            "blocks": [
                {
                    "address": b.address,
                    "size": b.size,
                    "requested_size": b.requested,
                    "state": b.state,
                    "frames": b.frames,
                }
                for b in blocks
            ],
        }
