"""The wall time of `store replay` against a plain Python LRU, each as a whole process."""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

from bench.harness.options import Options
from bench.harness.pool import run_program
from bench.harness.report import Figure, Row, Target
from bench.suite import python_lru
from bench.suite.traces import BLOCK_BYTES, NO_TRACE, replay

ROOMS = (2_000, 10_000, 30_000)
TARGET = Target("comparison", "<=", 1)


def _seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def run(options: Options) -> Iterator[Row]:
    if options.trace is None:
        yield Row("store replay", skipped=NO_TRACE)
        return
    for room in ROOMS[:1] if options.quick else ROOMS:
        ours = partial(replay, options.trace, [room])
        script = [sys.executable, "-I", "-S", python_lru.__file__]
        theirs = partial(run_program, [*script, options.trace, room, BLOCK_BYTES])
        passes = [(_seconds(ours), _seconds(theirs)) for _ in range(options.passes)]
        yield Row(
            f"store replay, {room:,} blocks of 4 KiB",
            Figure(median(our_time for our_time, _ in passes), "s"),
            Figure(median(lru_time for _, lru_time in passes), "s", "Python LRU"),
            Figure(median(our_time / lru_time for our_time, lru_time in passes), "x", "the time"),
            TARGET,
        )
