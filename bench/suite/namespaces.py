"""What namespaces cost a local hit, how long a clear takes, and how well a quota protects."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

import npukit

from bench.harness.client import Service
from bench.harness.options import MIB, Options
from bench.harness.pool import NPUKIT, our_store, run_program
from bench.harness.report import Figure, Row, Target, paired
from bench.suite.copies import SHAPES
from bench.suite.kv_cache import Copier
from bench.suite.traces import BLOCK_BYTES, NO_TRACE, read_requests
from bench.suite.with_agent import local_hit_timers

COST_TARGET = Target("comparison", "<=", 1.05)
HIT_RATE_TARGET = Target("comparison", ">=", -1.0)
MANY_KEYS = 10_000_000
TENANT_BLOCKS = (2_000, 10_000)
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
    generations = count()
    batch_bytes = SHAPES[1].batch_keys * sum(SHAPES[1].pieces)

    def put() -> float:
        return batch_bytes / writer.call(Copier.put, next(generations)).store * 1e6

    # The puts come last, since they evict what the others read.
    return {**hits, f"put of {SHAPES[1].name}": put}


def _costs(options: Options) -> Iterator[Row]:
    room = 3 * SHAPES[0].cache_bytes(options.working_set) // 2
    with ExitStack() as stack:
        pools = {
            "default": stack.enter_context(our_store(room)),
            "with a quota": _in_namespace(stack.enter_context(our_store(room)), room),
        }
        if options.before:
            pools["before"] = stack.enter_context(our_store(room, checkout=options.before))
        timers = {name: _timers(pool, stack, options) for name, pool in pools.items()}
        baseline = "before" if options.before else "default"
        for work in timers[baseline]:
            passes = [
                {name: timers[name][work]() for name in timers} for _ in range(options.passes)
            ]
            for name in (name for name in timers if name != baseline):
                pairs = [(times[name], times[baseline]) for times in passes]
                yield paired(
                    f"{work}, {name}", pairs, "us", baseline, COST_TARGET, sense="the time"
                )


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
