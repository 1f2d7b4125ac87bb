"""MemCache's layer-wise calls: copies against whole-block ones, and leases against the peers."""

import random
import time
from collections.abc import Iterator
from itertools import count
from statistics import median

from bench.harness.client import Client, memcache_client, populate, require_success
from bench.harness.keys import block_key
from bench.harness.options import KIB, MIB, BenchError, Options
from bench.harness.pool import new_store, our_store
from bench.harness.report import Figure, Row, Target, or_error, paired
from bench.harness.worker import Worker
from bench.peers.memcache import MEMCACHE_METADATA_ONLY
from bench.peers.mooncake import MOONCAKE
from bench.peers.peer import Peer
from bench.suite.kv_cache import Copier, Shape
from bench.suite.prober import BATCH_KEYS, CALLS_PER_PASS, VALUE_BYTES, Prober

SHAPE = Shape("16 x (61 x 128K)", 16, (128 * KIB,) * 61)
COPY_TARGET = Target("comparison", ">=", 0.8)
LEASE_TARGET = Target("comparison", ">=", 10)
LEASE_MS = 300_000  # As vLLM-Ascend asks.
TO_POOL, FROM_POOL = 3, 2


def connect_by_layer() -> Client:
    """Whole blocks as vLLM-Ascend moves them layer by layer. Working out addresses is timed too."""
    store = new_store()

    def copy(
        gvas: list[int], addresses: list[list[int]], sizes: list[list[int]], way: int
    ) -> list[int]:
        codes, offset = [], 0
        for pointers, size in zip(zip(*addresses, strict=True), sizes[0], strict=True):
            places = [gva + offset for gva in gvas]
            codes.append(store.batch_copy(places, pointers, [size] * len(gvas), way))
            offset += size
        return codes

    def save(keys: list[str], addresses: list[list[int]], sizes: list[list[int]]) -> list[int]:
        codes = copy(store.batch_alloc(keys, list(map(sum, sizes))), addresses, sizes, TO_POOL)
        return [*codes, *store.batch_write_finish(keys, [0] * len(keys))]

    def load(keys: list[str], addresses: list[list[int]], sizes: list[list[int]]) -> list[int]:
        gvas = [info.gva_list()[0] for info in store.batch_get_key_info(keys)]
        codes = store.batch_add_lease(keys, LEASE_MS)
        return [*codes, *copy(gvas, addresses, sizes, FROM_POOL), store.batch_remove_lease(keys)]

    return Client(**{**vars(memcache_client(store)), "put_pieces": save, "get_pieces": load})


class Leaser:
    def __init__(self, population: int) -> None:
        self._store = new_store()
        require_success("init", [self._store.init(0)])
        self._population = population
        self._random = random.Random(1)

    def time_leases(self, and_removal: bool = False) -> float:
        """The median seconds of key info and leases for random keys, newly made."""
        store, times = self._store, []
        for _ in range(CALLS_PER_PASS):
            keys = list(map(block_key, self._random.sample(range(self._population), BATCH_KEYS)))
            start = time.perf_counter()
            infos = store.batch_get_key_info(keys)
            codes = store.batch_add_lease(keys, LEASE_MS)
            leased = time.perf_counter()
            removal = store.batch_remove_lease(keys)
            times.append((time.perf_counter() if and_removal else leased) - start)
            if any(codes) or any(info.size() != VALUE_BYTES for info in infos):
                raise BenchError("a key was not found, or not leased")
            require_success("remove_lease", [removal])
            del infos, codes  # Or the next call would be timed freeing them.
        return median(times)


def _copies(options: Options) -> Iterator[Row]:
    generations = count()
    with (
        our_store(2 * SHAPE.cache_bytes(options.working_set)) as pool,
        pool.launcher.start(Copier, pool.as_owner, SHAPE, options, seed=1) as whole,
        pool.launcher.start(Copier, connect_by_layer, SHAPE, options, seed=2) as by_layer,
    ):

        def save(copier: Worker[Copier]) -> float:
            return copier.call(Copier.put, next(generations)).store

        # A full pool may evict some of the keys that were just saved.
        def load(copier: Worker[Copier]) -> float:
            generation = next(generations)
            copier.call(Copier.clear)
            copier.call(Copier.put, generation)
            return copier.call(Copier.get, generation).store

        # The first round fills the pool, so that every save that counts has to evict.
        saves = [(save(by_layer), save(whole)) for _ in range(options.passes + 1)][1:]
        loads = [(load(by_layer), load(whole)) for _ in range(options.passes + 1)][1:]
    for name, passes in (("save", saves), ("load", loads)):
        yield paired(
            f"{SHAPE.name}: {name}, one batch_copy for each layer",
            passes,
            "GB/s",
            "whole blocks",
            COPY_TARGET,
            scale=1e-9,
        )


def _leases(peer: Peer | None, hit_share: float, options: Options) -> Iterator[Row]:
    population = options.scaled(100_000)
    work = f"key info and leases, {BATCH_KEYS} keys of {population:,}"
    with (
        our_store(64 * MIB) as pool,
        pool.launcher.start(populate, pool.as_owner, population, VALUE_BYTES),
        pool.launcher.start(Leaser, population) as leaser,
    ):
        if peer is None:
            times = [leaser.call(Leaser.time_leases) for _ in range(options.passes)]
            yield Row(work, Figure(median(times) * 1e6, "us"))
            times = [leaser.call(Leaser.time_leases, True) for _ in range(options.passes)]
            yield Row("the same, and removing the leases", Figure(median(times) * 1e6, "us"))
            return
        stored = round(population * hit_share)
        with (
            peer.store(64 * MIB + stored * 6 * KIB) as store,
            store.launcher.start(populate, store.as_owner, stored, VALUE_BYTES),
            store.launcher.start(Prober, store.as_guest, stored) as prober,
        ):
            passes = [
                (leaser.call(Leaser.time_leases), prober.call(Prober.time_store, hit_share))
                for _ in range(options.passes)
            ]
    target = LEASE_TARGET if hit_share else None
    yield paired(work, passes, "us", f"look-up in {peer.name}", target, scale=1e6, sense="as fast")


def run(options: Options) -> Iterator[Row]:
    yield from or_error(_copies(options), SHAPE.name)
    yield from _leases(None, 1.0, options)
    if not options.peers:
        return
    yield from or_error(_leases(MOONCAKE, 1.0, options), "leases against Mooncake")
    # Without an Ascend driver MemCache can store nothing, so its figure is for misses alone.
    yield from or_error(_leases(MEMCACHE_METADATA_ONLY, 0.0, options), "leases against MemCache")
