"""`profile summary` against pandas and from a database, and what spans cost while off."""

import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from bench.harness.options import BUILD, BenchError, Options
from bench.harness.pool import NPUKIT, run_json, run_program
from bench.harness.report import Figure, Row, Target
from bench.profile import database, kernel_details

ROWS = 1_000_000

# Only the three columns that the totals by operator type need. The clock starts after the import.
PANDAS = """
import json, sys, time
import pandas
start = time.perf_counter()
table = pandas.read_csv(sys.argv[1], usecols=["Type", "Accelerator Core", "Duration(us)"])
compute = table[~table["Accelerator Core"].isin(["HCCL", "COMMUNICATION"])]
groups = compute.groupby("Type")["Duration(us)"].agg(["count", "sum"])
print(json.dumps({"seconds": time.perf_counter() - start, "tasks": int(groups["count"].sum()),
                  "total_task_time_us": float(groups["sum"].sum())}))
"""


@dataclass(frozen=True)
class Run:
    answer: dict[str, Any]
    seconds: float
    peak_mib: float


def _measure(command: Sequence[object], scratch: Path) -> Run:
    # GNU time, because a child of this process would start from this process's peak.
    peak = scratch / "peak"
    start = time.perf_counter()
    output = run_program(["/usr/bin/time", "--format=%M", f"--output={peak}", *command])
    seconds = time.perf_counter() - start
    answer = json.loads(output)
    return Run(answer, answer.get("seconds", seconds), int(peak.read_text()) / 1024)


def _summary(options: Options) -> Iterator[Row]:
    rows = options.scaled(ROWS)
    with tempfile.TemporaryDirectory(prefix="npukit-bench-") as folder:
        scratch = Path(folder)
        large, small = scratch / "kernel_details.csv", scratch / "tenth.csv"
        kernel_details.write(large, rows)
        kernel_details.write(small, rows // 10)
        stored = scratch / "ascend_pytorch_profiler_0.db"
        database.write(stored, rows)
        os.sync()  # Or the kernel would write the files out during the first passes.
        summary = [NPUKIT, "profile", "summary", "--json"]
        commands = (
            [*summary, large],
            [sys.executable, "-c", PANDAS, large],
            [*summary, small],
            [*summary, stored],
        )
        passes = [[_measure(c, scratch) for c in commands] for _ in range(options.passes)]

    ours, pandas = passes[0][0].answer, passes[0][1].answer
    for key in ("tasks", "total_task_time_us"):
        if not math.isclose(ours[key], pandas[key]):
            raise BenchError(f"{key} is {ours[key]}, and pandas has {pandas[key]}")
    for key in ("tasks", "total_task_time_us", "timeline", "steps", "op_types", "collectives"):
        if ours[key] != passes[0][3].answer[key]:
            raise BenchError(f"the database and the CSV differ in {key}")
    seconds = [median(run.seconds for run in runs) for runs in zip(*passes, strict=True)]
    peaks = [median(run.peak_mib for run in runs) for runs in zip(*passes, strict=True)]
    yield Row(
        f"summary of {rows:,} rows",
        Figure(seconds[0], "s"),
        Figure(seconds[1], "s", "pandas"),
        Figure(median(theirs.seconds / own.seconds for own, theirs, *_ in passes), "x", "as fast"),
        Target("comparison", ">=", 3),
    )
    yield Row(
        "its peak memory",
        Figure(peaks[0], "MiB"),
        Figure(peaks[1], "MiB", "pandas"),
        Figure(peaks[0] / peaks[1], "x", "the memory"),
        Target("comparison", "<=", 0.25),
    )
    yield Row(
        "ten times the rows",
        Figure(seconds[0], "s"),
        Figure(seconds[2], "s", f"{rows // 10:,} rows"),
        Figure(seconds[0] / seconds[2], "x", "the time"),
        Target("comparison", "<=", 12),
    )
    yield Row(
        f"summary of a database of {rows:,} tasks",
        Figure(seconds[3], "s"),
        Figure(seconds[0], "s", "the CSV"),
        Figure(median(runs[3].seconds / runs[0].seconds for runs in passes), "x", "the time"),
        Target("comparison", "<=", 2),
    )


def _spans(options: Options) -> Iterator[Row]:
    # Where a process's code and stack land moves a call's time by more than a span does.
    runs = [
        run_json([BUILD / "bench" / "profile" / "span_bench"])["runs"]
        for _ in range(options.passes)
    ]
    for trials in zip(*runs, strict=True):
        yield Row(
            f"spans off: {trials[0]['work']}",
            Figure(median(trial["ns"] for trial in trials), "ns"),
            comparison=Figure(median(trial["added_percent"] for trial in trials), "%", "is spans"),
            target=Target("comparison", "<=", 1),
        )


def run(options: Options) -> Iterator[Row]:
    yield from _summary(options)
    yield from _spans(options)
