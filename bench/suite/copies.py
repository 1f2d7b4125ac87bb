"""Batched puts and gets of KV blocks in host memory, against one thread's memcpy."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, count

from bench.harness.options import KIB, BenchError, Options
from bench.harness.pool import our_store, pool_stats
from bench.harness.report import Row, Target, or_error, paired
from bench.peers import PEERS
from bench.peers.peer import Peer
from bench.suite.kv_cache import Copier, Shape, Speeds

SHAPES = (
    Shape("16 x (61 x 128K + 61 x 16K)", 16, (128 * KIB, 16 * KIB) * 61),
    Shape("64 x (28 x 4K)", 64, (4 * KIB,) * 28),
)
TARGET = Target("comparison", ">=", 1.5)
POOL_WORKING_SETS = 2
PEER_PASSES = 3  # A peer can take many seconds for one.


def _row(shape: Shape, work: str, passes: list[Speeds], target: Target | None = None) -> Row:
    pairs = [(speeds.store, speeds.memcpy) for speeds in passes]
    return paired(f"{shape.name}: {work}", pairs, "GB/s", "memcpy", target, scale=1e-9)


def _ours(shape: Shape, options: Options) -> Iterator[Row]:
    generations = count()
    passes = range(options.passes)
    with our_store(POOL_WORKING_SETS * shape.cache_bytes(options.working_set)) as pool:
        with pool.launcher.start(Copier, pool.as_owner, shape, options, seed=1) as writer:

            def put() -> Speeds:
                return writer.call(Copier.put, next(generations))

            def put_into_empty_pool() -> Speeds:
                writer.call(Copier.clear)
                return put()

            yield _row(shape, "put, writer's first pass", [put()])
            for _ in range(POOL_WORKING_SETS):
                put()
            if pool_stats(pool)["evictions"] == 0:
                raise BenchError("the pool has evicted nothing, so it is not full")
            yield _row(shape, "put, full pool", [put() for _ in passes], TARGET)
            yield _row(shape, "put, empty pool", [put_into_empty_pool() for _ in passes], TARGET)
        stored = next(generations) - 1  # The last that was put.
        with pool.launcher.start(Copier, pool.as_guest, shape, options, seed=2) as reader:
            gets = [reader.call(Copier.get, stored) for _ in passes]
        yield _row(shape, "get, reader's first pass", gets[:1])
        yield _row(shape, "get", gets, TARGET)


def _theirs(peer: Peer, shape: Shape, options: Options) -> Iterator[Row]:
    passes = range(min(options.passes, PEER_PASSES))
    with (
        peer.store(POOL_WORKING_SETS * shape.cache_bytes(options.working_set)) as store,
        store.launcher.start(Copier, store.as_owner, shape, options, seed=1) as owner,
    ):
        owner.call(Copier.put, len(passes))  # Its page faults stay out of the figures.
        puts = []
        for generation in passes:
            owner.call(Copier.clear)
            puts.append(owner.call(Copier.put, generation))
        yield _row(shape, "put, empty pool", puts)
        yield _row(shape, "get by the writer", [owner.call(Copier.get, passes[-1]) for _ in passes])
        with store.launcher.start(Copier, store.as_guest, shape, options, seed=2) as reader:
            yield _row(shape, "get", [reader.call(Copier.get, passes[-1]) for _ in passes])


def run(options: Options) -> Iterator[Row]:
    for shape in SHAPES:
        yield from or_error(_ours(shape, options), shape.name)
    for peer in PEERS if options.peers else ():
        rows = chain.from_iterable(map(partial(_theirs, peer, options=options), SHAPES))
        yield from or_error(rows, "put and get", peer.name)
