"""Hits in a pool's memory while it has an agent, a disk and a peer, against the same with none."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack

from npukit.directory import Directory

from bench.harness.client import Service, populate
from bench.harness.cluster import Agent, host
from bench.harness.options import MIB, ROOT, Options
from bench.harness.pool import our_store
from bench.harness.report import Row, Target, paired
from bench.suite.copies import SHAPES
from bench.suite.kv_cache import Copier
from bench.suite.prober import Prober
from bench.suite.small_get import VALUE_BYTES, Reader

TARGET = Target("comparison", "<=", 1.1)
BLOCKS_GENERATION = 1 << 20  # Its keys come after the small values'.


def local_hit_timers(
    pool: Service, stack: ExitStack, options: Options
) -> dict[str, Callable[[], float]]:
    """Fills the pool. Each function gives microseconds."""
    population = options.scaled(50_000)
    start = pool.launcher.start
    stack.enter_context(start(populate, pool.as_owner, population, VALUE_BYTES))
    copier = stack.enter_context(start(Copier, pool.as_owner, SHAPES[0], options, seed=1))
    copier.call(Copier.put, BLOCKS_GENERATION)
    reader = stack.enter_context(start(Reader, pool.as_guest, population))
    prober = stack.enter_context(start(Prober, pool.as_guest, population))
    batch_bytes = SHAPES[0].batch_keys * sum(SHAPES[0].pieces)
    return {
        "get of 4 KiB": lambda: reader.call(Reader.time_gets),
        "look-up of 256 keys": lambda: prober.call(Prober.time_store, 1.0) * 1e6,
        f"get of {SHAPES[0].name}": lambda: (
            batch_bytes / copier.call(Copier.get, BLOCKS_GENERATION).store * 1e6
        ),
    }


def run(options: Options) -> Iterator[Row]:
    room = 3 * SHAPES[0].cache_bytes(options.working_set) // 2
    with ExitStack() as stack:
        url = stack.enter_context(Directory("127.0.0.1", 0)).url
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir=ROOT / "build"))
        stack.enter_context(host(8 * MIB, cluster=url))
        pool, agent = stack.enter_context(host(room, cluster=url, disk=folder, disk_size=3 * room))
        served = local_hit_timers(pool, stack, options)
        alone = local_hit_timers(stack.enter_context(our_store(room)), stack, options)
        agent.call(Agent.wait_until_quiet, peers=1)
        passes = {
            work: [(served[work](), alone[work]()) for _ in range(options.passes)]
            for work in served
        }
    for work, times in passes.items():
        yield paired(work, times, "us", "with no agent", TARGET, sense="the time")
