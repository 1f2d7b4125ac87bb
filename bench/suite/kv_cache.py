"""An engine's KV cache in host memory, and the process that copies it to and from a store."""

import random
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from bench.harness.client import BatchCopy, Connect, require_success
from bench.harness.keys import block_key
from bench.harness.memory import Buffer, time_memcpy
from bench.harness.options import BenchError, Options


@dataclass(frozen=True)
class Shape:
    """The cache has one tensor for each piece. A key's value is one block of every tensor."""

    name: str
    batch_keys: int
    pieces: tuple[int, ...]

    def blocks(self, working_set: int) -> int:
        """The fewest whole batches that cover the working set."""
        return -(-working_set // (self.batch_keys * sum(self.pieces))) * self.batch_keys

    def cache_bytes(self, working_set: int) -> int:
        return self.blocks(working_set) * sum(self.pieces)


@dataclass(frozen=True)
class Speeds:
    """Bytes a second of one pass over the cache, by the store and by memcpy just after it."""

    store: float
    memcpy: float


class Copier:
    """Each pass moves every block once, in a new random order.

    The baseline moves the same pieces of the same cache, to or from a buffer that holds each value
    in one run, as a store would. A `generation` names a set of keys, so that a put is never a
    repeat.
    """

    def __init__(self, connect: Connect, shape: Shape, options: Options, seed: int) -> None:
        self._shape = shape
        self._blocks = shape.blocks(options.working_set)
        self._offsets = list(accumulate(shape.pieces[:-1], initial=0))
        self._random = random.Random(seed)
        self._cache = Buffer(shape.cache_bytes(options.working_set), options.huge_pages)
        self._values = Buffer(self._cache.size, options.huge_pages)
        self._cache.write_pattern()
        time_memcpy(self._gathers(self._shuffled_blocks()))
        # Last, so that the first pass meets a client that has only just attached.
        self._client = connect()
        require_success("register", [self._client.register(self._cache.address, self._cache.size)])

    def clear(self) -> None:
        require_success("clear", [self._client.clear()])

    def put(self, generation: int) -> Speeds:
        order = self._shuffled_blocks()
        store = self._time_store("put", self._client.put_pieces, generation, order)
        memcpy = time_memcpy(self._gathers(order))
        return Speeds(self._cache.size / store, self._cache.size / memcpy)

    def get(self, generation: int) -> Speeds:
        order = self._shuffled_blocks()
        self._cache.erase()
        store = self._time_store("get", self._client.get_pieces, generation, order)
        self._verify("get")
        self._cache.erase()
        memcpy = time_memcpy((piece, value, size) for value, piece, size in self._gathers(order))
        self._verify("memcpy")
        return Speeds(self._cache.size / store, self._cache.size / memcpy)

    def _verify(self, call: str) -> None:
        if not self._cache.holds_pattern():
            raise BenchError(f"{call} returned wrong bytes")

    def _shuffled_blocks(self) -> list[int]:
        return self._random.sample(range(self._blocks), self._blocks)

    def _addresses(self, block: int) -> list[int]:
        tensors = zip(self._offsets, self._shape.pieces, strict=True)
        return [self._cache.address + at * self._blocks + size * block for at, size in tensors]

    def _gathers(self, order: list[int]) -> Iterator[tuple[int, int, int]]:
        for block in order:
            value = self._values.address + block * sum(self._shape.pieces)
            places = [value + offset for offset in self._offsets]
            yield from zip(places, self._addresses(block), self._shape.pieces, strict=True)

    def _time_store(self, name: str, call: BatchCopy, generation: int, order: list[int]) -> float:
        step = self._shape.batch_keys
        batches = [
            (
                [block_key(generation * self._blocks + block) for block in blocks],
                [self._addresses(block) for block in blocks],
                [list(self._shape.pieces) for _ in blocks],
            )
            for blocks in (order[first : first + step] for first in range(0, len(order), step))
        ]
        start = time.perf_counter()
        results = [call(*batch) for batch in batches]
        seconds = time.perf_counter() - start
        require_success(name, map(min, results))
        return seconds
