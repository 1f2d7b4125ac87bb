"""The wall time of `store replay` against a plain Python LRU, each as a whole process."""

import sys
from collections.abc import Iterator
from functools import partial

from bench.harness.clock import seconds_of
from bench.harness.options import Options
from bench.harness.pool import run_program
from bench.harness.report import Row, Target, paired
from bench.suite import python_lru
from bench.suite.traces import BLOCK_BYTES, NO_TRACE, replay

ROOMS = (2_000, 10_000, 30_000)
TARGET = Target("comparison", "<=", 1)


def run(options: Options) -> Iterator[Row]:
    if options.trace is None:
        yield Row("store replay", skipped=NO_TRACE)
        return
    for room in ROOMS[:1] if options.quick else ROOMS:
        ours = partial(replay, options.trace, [room])
        script = [sys.executable, "-I", "-S", python_lru.__file__]
        theirs = partial(run_program, [*script, options.trace, room, BLOCK_BYTES])
        passes = [(seconds_of(ours), seconds_of(theirs)) for _ in range(options.passes)]
        yield paired(
            f"store replay, {room:,} blocks of 4 KiB",
            passes,
            "s",
            "Python LRU",
            TARGET,
            sense="the time",
        )
