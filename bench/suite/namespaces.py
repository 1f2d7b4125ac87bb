"""What namespaces cost a local hit, how long a clear takes, and how well a quota protects."""

import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import count, cycle, islice, permutations, product
from pathlib import Path

import npukit

from bench.harness.client import Service
from bench.harness.options import MIB, Options
from bench.harness.pool import NPUKIT, our_store, run_program
from bench.harness.report import Figure, Row, Target, paired
from bench.suite.copies import SHAPES
from bench.suite.kv_cache import Copier
from bench.suite.traces import BLOCK_BYTES, NO_TRACE, read_requests
from bench.suite.with_agent import BLOCKS_GENERATION, local_hit_timers

COST_TARGET = Target("comparison", "<=", 1.05)
HIT_RATE_TARGET = Target("comparison", ">=", -1.0)
MANY_KEYS = 10_000_000
TENANT_BLOCKS = (2_000, 10_000)
ROUNDS = 6
FLOOD_BLOCKS = 5_000
FLOOD_PER_REQUEST = 100


def _in_namespace(pool: Service, quota: int) -> Service:
    environment = {**pool.launcher.environment, "NPUKIT_NAMESPACE": "tenant"}
    run_program([NPUKIT, "store", "namespace", "set", "tenant", "--quota", quota], environment)
    return replace(pool, launcher=replace(pool.launcher, environment=environment))


def _timers(pool: Service, stack: ExitStack, options: Options) -> dict[str, Callable[[], float]]:
    hits = local_hit_timers(pool, stack, options)
    writer = stack.enter_context(
        pool.launcher.start(Copier, pool.as_owner, SHAPES[1], options, seed=3)
    )
    generations = count(2 * BLOCKS_GENERATION)  # Earlier ones have the keys that are read.
    batch_bytes = SHAPES[1].batch_keys * sum(SHAPES[1].pieces)

    def put() -> float:
        return batch_bytes / writer.call(Copier.put, next(generations)).store * 1e6

    # The puts come last, since they evict what the others read.
    return {**hits, f"put of {SHAPES[1].name}": put}


def _time_round(options: Options, order: list[str]) -> Iterator[tuple[str, dict[str, float]]]:
    """Gives each pass's work, and its time in each kind of pool."""
    room = 3 * SHAPES[0].cache_bytes(options.working_set) // 2
    with ExitStack() as stack:
        timers = {}
        for name in order:
            checkout = {"checkout": options.before} if name == "before" and options.before else {}
            pool = stack.enter_context(our_store(room, **checkout))
            pool = _in_namespace(pool, room) if name == "with a quota" else pool
            timers[name] = _timers(pool, stack, options)
        for work in timers["default"]:
            for _ in range(-(-options.passes // 2)):
                yield work, {name: timers[name][work]() for name in order}


def _costs(options: Options) -> Iterator[Row]:
    """Where a pool's pages happen to lie moves its times by 10%, so each round has new pools."""
    baseline, *others = ["before"] * bool(options.before) + ["default", "with a quota"]
    passes = defaultdict(list)
    for order in islice(cycle(permutations([baseline, *others])), min(options.passes, ROUNDS)):
        for work, times in _time_round(options, list(order)):
            passes[work].append(times)
    for work, name in product(passes, others):
        pairs = [(times[name], times[baseline]) for times in passes[work]]
        yield paired(f"{work}, {name}", pairs, "us", baseline, COST_TARGET, sense="the time")


@contextmanager
def _own_pool(size: int) -> Iterator[npukit.Store]:
    with npukit.Store(f"bench-{secrets.token_hex(4)}", size=size) as store:
        yield store


def _time_clear(keys: int) -> float:
    with _own_pool(64 * keys + MIB) as pool, pool.namespace("tenant") as store:
        for first in range(0, keys, 100_000):
            batch = [b"%d" % number for number in range(first, min(first + 100_000, keys))]
            store.put_batch(batch, [b"v"] * len(batch))
        bytearray(256 * MIB).count(1)  # Both sizes start with cold caches.
        start = time.perf_counter()
        store.clear()
        return time.perf_counter() - start


def _clear(options: Options) -> Row:
    many = options.scaled(MANY_KEYS)
    pairs = [(_time_clear(many), _time_clear(10)) for _ in range(min(options.passes, 3))]
    return paired(
        f"clear of {many:,} keys", pairs, "us", "10 keys", None, scale=1e6, sense="the time"
    )


def _hit_percent(trace: Path, blocks: int, flood_blocks: int) -> float:
    requests = read_requests(trace)
    value, hits, flood_keys = bytes(BLOCK_BYTES), 0, map(str, count())
    with _own_pool((blocks + flood_blocks) * BLOCK_BYTES) as chat, chat.namespace("flood") as flood:
        flood.set_limits(quota=flood_blocks * BLOCK_BYTES)
        for request in requests:
            keys = list(map(str, request))
            found = chat.longest_prefix(keys)
            hits += found
            chat.get_batch(keys[:found])
            chat.put_batch(keys[found:], [value] * (len(keys) - found))
            if flood_blocks:
                junk = [next(flood_keys) for _ in range(FLOOD_PER_REQUEST)]
                flood.put_batch(junk, [value] * len(junk))
    return 100 * hits / sum(map(len, requests))


def run(options: Options) -> Iterator[Row]:
    yield from _costs(options)
    yield _clear(options)
    if options.trace is None:
        yield Row("hit rate beside a flood", skipped=NO_TRACE)
        return
    for blocks in TENANT_BLOCKS:
        beside = _hit_percent(options.trace, blocks, FLOOD_BLOCKS)
        alone = _hit_percent(options.trace, blocks, 0)
        yield Row(
            f"hit rate beside a flood, {blocks:,} blocks left",
            Figure(beside, "%"),
            Figure(alone, "%", "alone"),
            Figure(beside - alone, "points"),
            HIT_RATE_TARGET,
        )
