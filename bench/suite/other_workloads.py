"""Hit rates on generated workloads, each at the pool size where we do worst against LRU."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.harness.options import Options
from bench.harness.report import Figure, Row, Target
from bench.suite.traces import Replay, replay
from bench.workloads import ROOMS, WORKLOADS, write_trace

TARGET = Target("comparison", ">=", -1)


def _lead(result: Replay) -> float:
    return result.hit_percent - result.lru_hit_percent


def run(options: Options) -> Iterator[Row]:
    rooms = ROOMS[:1] if options.quick else ROOMS
    with tempfile.TemporaryDirectory(prefix="npukit-bench-") as folder:
        trace = Path(folder, "trace.jsonl")
        for name, generate in WORKLOADS.items():
            write_trace(generate(), trace)
            results = replay(trace, rooms)
            worst, best = min(results, key=_lead), max(results, key=_lead)
            yield Row(
                f"{name}, {worst.room:,} blocks",
                Figure(worst.hit_percent, "%"),
                Figure(worst.lru_hit_percent, "%", "LRU"),
                Figure(_lead(worst), "points", f"(best {_lead(best):+.2f}, at {best.room:,})"),
                TARGET,
            )
