"""put_blocks and get_blocks, against one thread's memcpy and against C++ with its pieces ready."""

import ctypes
import time
from array import array
from collections.abc import Iterator
from itertools import count

from bench.harness.client import BatchCopy, Connect
from bench.harness.keys import block_key
from bench.harness.options import BUILD, KIB, BenchError, Options
from bench.harness.pool import our_store
from bench.harness.report import Row, Target, or_error, paired
from bench.suite.kv_cache import Copier, Shape, Speeds

SHAPE = Shape("256 x (128 x 4K)", 256, (4 * KIB,) * 128)
MEMCPY_TARGET = Target("comparison", ">=", 1.7)
READY_TARGET = Target("comparison", ">=", 0.95)


class PagedCopier(Copier):
    """Its batches take turns between Python and C++, so that both meet the same machine."""

    def __init__(self, connect: Connect, options: Options) -> None:
        import npukit

        super().__init__(connect, SHAPE, options, seed=1)
        self._store = npukit.Store(create=False, lend=0)
        memory = memoryview(self._cache.mapping)
        self._buffer = npukit.PagedBuffer(
            memory[at * self._blocks : (at + size) * self._blocks].cast("B", (self._blocks, size))
            for at, size in zip(self._offsets, SHAPE.pieces, strict=True)
        )
        self._ready = ctypes.CDLL(str(BUILD / "bench/libbench_ready_pieces.so")).time_ready_pieces
        pointer, size = ctypes.c_void_p, ctypes.c_size_t
        self._ready.argtypes = [ctypes.c_bool, pointer, size, pointer, size]
        self._ready.restype = ctypes.c_double
        self._turn = 0
        self._seconds = [0.0, 0.0]

    def both_ways(self, is_put: bool, generation: int) -> tuple[Speeds, float]:
        """Makes two passes. Gives Python's speed with memcpy's, and that of C++."""
        self._seconds, memcpy = [0.0, 0.0], 0.0
        for self._turn in (0, 1):
            speeds = self.put(generation + self._turn) if is_put else self.get(generation + 1)
            memcpy += speeds.memcpy / 2
        python, ready = (self._cache.size / seconds for seconds in self._seconds)
        return Speeds(python, memcpy), ready

    def _time_store(self, name: str, call: BatchCopy, generation: int, order: list[int]) -> float:
        step, before = SHAPE.batch_keys, sum(self._seconds)
        batches = [order[first : first + step] for first in range(0, len(order), step)]
        keys = [[block_key(generation * self._blocks + block) for block in ids] for ids in batches]
        tables = [
            array("Q", (n for block in ids for at in self._addresses(block) for n in (at, 4 * KIB)))
            for ids in batches
        ]
        for turn, (names, ids, table) in enumerate(zip(keys, batches, tables, strict=True)):
            if (turn + self._turn) % 2:
                self._seconds[1] += self._time_ready(name, names, table.buffer_info()[0])
            else:
                self._seconds[0] += self._time_blocks(name, names, ids)
        return sum(self._seconds) - before

    def _time_blocks(self, name: str, keys: list[str], ids: list[int]) -> float:
        call = self._store.put_blocks if name == "put" else self._store.get_blocks
        start = time.perf_counter()
        call(keys, self._buffer, ids)
        return time.perf_counter() - start

    def _time_ready(self, name: str, keys: list[str], table: int) -> float:
        names = (ctypes.c_char_p * len(keys))(*map(str.encode, keys))
        seconds: float = self._ready(name == "put", names, len(keys), table, len(SHAPE.pieces))
        if seconds < 0:
            raise BenchError(f"{name} from C++ failed")
        return seconds


def _measure(options: Options) -> Iterator[Row]:
    generations = count(0, 2)
    with (
        our_store(2 * SHAPE.cache_bytes(options.working_set)) as pool,
        pool.launcher.start(PagedCopier, pool.as_owner, options) as copier,
    ):

        def round_trip() -> list[tuple[Speeds, float]]:
            generation = next(generations)
            return [copier.call(PagedCopier.both_ways, put, generation) for put in (True, False)]

        # The first round fills the pool, so that every put that counts has to evict.
        rounds = [round_trip() for _ in range(options.passes + 1)][1:]
    for call, passes in zip(("put_blocks", "get_blocks"), zip(*rounds, strict=True), strict=True):
        work = f"{SHAPE.name}: {call}"
        pairs = [(speeds.store, speeds.memcpy) for speeds, _ in passes]
        yield paired(work, pairs, "GB/s", "memcpy", MEMCPY_TARGET, scale=1e-9)
        pairs = [(speeds.store, ready) for speeds, ready in passes]
        yield paired(work, pairs, "GB/s", "C++, pieces ready", READY_TARGET, scale=1e-9)


def run(options: Options) -> Iterator[Row]:
    yield from or_error(_measure(options), SHAPE.name)
