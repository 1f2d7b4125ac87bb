"""Look-up time and index size, from 1 million keys to 10 million."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from bench.harness.client import Service, populate
from bench.harness.keys import KEY_BYTES
from bench.harness.options import MIB, BenchError, Options
from bench.harness.pool import our_store, pool_stats
from bench.harness.report import Figure, Row, Target, paired
from bench.suite.prober import VALUE_BYTES, Prober

POPULATIONS = (1_000_000, 10_000_000)
HIT_SHARES = (1.0, 0.5)
SPACE_PER_VALUE = 64
TIME_TARGET = Target("comparison", "<=", 2)
INDEX_TARGET = Target("figure", "<=", 256 + KEY_BYTES)


def _resident_index_bytes(_client: object) -> int:
    """The kernel's count for the largest segment of this process: with tiny values, the index."""
    maps = Path("/proc/self/maps").read_text().splitlines()
    attached = {line.split()[4] for line in maps if "/SYSV" in line}
    header, *lines = map(str.split, Path("/proc/sysvipc/shm").read_text().splitlines())
    segments = [dict(zip(header, line, strict=True)) for line in lines]
    ours = [segment for segment in segments if segment["shmid"] in attached]
    index = max(ours, key=lambda segment: int(segment["size"]))
    return int(index["rss"]) + int(index["swap"])


def _fill(pool: Service, population: int) -> Row:
    with pool.launcher.start(populate, pool.as_owner, population, VALUE_BYTES) as writer:
        resident = writer.call(_resident_index_bytes)
        stats = pool_stats(pool)
    if stats["objects"] != population:
        raise BenchError(f"the pool holds {stats['objects']} of {population} keys")
    return Row(
        f"resident index per {KEY_BYTES}-byte key, {population:,} stored",
        Figure(resident / population, "B"),
        Figure(stats["index_bytes"] / population, "B", "by store stats"),
        Figure(resident / stats["index_bytes"], "x"),
        INDEX_TARGET,
    )


def run(options: Options) -> Iterator[Row]:
    # Both pools live at once, so that their passes can alternate.
    populations = [options.scaled(population) for population in POPULATIONS]
    with ExitStack() as stack:
        probers = []
        for population in populations:
            pool = stack.enter_context(our_store(population * SPACE_PER_VALUE + 16 * MIB))
            yield _fill(pool, population)
            probers.append(
                stack.enter_context(pool.launcher.start(Prober, pool.as_guest, population))
            )
        for hit_share in HIT_SHARES:
            passes = [
                [prober.call(Prober.time_store, hit_share) for prober in probers]
                for _ in range(options.passes)
            ]
            yield paired(
                f"256 keys of {populations[1]:,} stored, {hit_share:.0%} hits",
                [(many, few) for few, many in passes],
                "us",
                f"of {populations[0]:,}",
                TIME_TARGET,
                scale=1e6,
                sense="the time",
            )
