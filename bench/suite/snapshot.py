"""`npukit snapshot` against a bare pickle.load of the same file, each as a whole process."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import NamedTuple

from bench.harness.options import Options
from bench.harness.pool import NPUKIT, run_program
from bench.harness.report import Figure, Row, Target
from bench.snapshot import cost

EVENTS = 1_000_000
# It exits without freeing the objects, which is no part of loading them.
LOAD = "import os, pickle, sys; kept = pickle.load(open(sys.argv[1], 'rb')); os._exit(0)"


class Cost(NamedTuple):
    seconds: float
    mebibytes: float


def _cost(*command: object) -> Cost:
    seconds, kibibytes = run_program([sys.executable, "-I", "-S", cost.__file__, *command]).split()
    return Cost(float(seconds), int(kibibytes) / 1024)


def _compare(work: str, ours: float, theirs: float, unit: str, baseline: str, most: float) -> Row:
    ratio = Figure(ours / theirs, "x", "as much")
    return Row(
        work,
        Figure(ours, unit),
        Figure(theirs, unit, baseline),
        ratio,
        Target("comparison", "<=", most),
    )


def measure(large: Path, small: Path, folder: Path, passes: int) -> Iterator[Row]:
    """`small` has a tenth of the events of `large`. Outputs go into `folder`."""
    tool, report = [NPUKIT, "snapshot"], folder / "report.html"
    commands: dict[str, list[object]] = {
        "load": [sys.executable, "-I", "-c", LOAD, large],
        "summary": [*tool, "summary", large],
        "small": [*tool, "summary", small],
        "export": [*tool, "export", large, "-o", folder / "export.db", "--force"],
        "report": [*tool, "report", large, "-o", report, "--force"],
    }
    runs = [[_cost(*command) for command in commands.values()] for _ in range(passes)]
    load, summary, tenth, export, writing = (
        Cost(median(each.seconds for each in costs), median(each.mebibytes for each in costs))
        for costs in zip(*runs, strict=True)
    )
    yield Row(
        "summary, time",
        Figure(summary.seconds, "s"),
        Figure(load.seconds, "s", "pickle.load"),
        Figure(load.seconds / summary.seconds, "x", "as fast"),
        Target("comparison", ">=", 6),
    )
    yield _compare(
        "summary, peak memory", summary.mebibytes, load.mebibytes, "MiB", "pickle.load", 0.5
    )
    yield _compare("export to SQLite", export.seconds, load.seconds, "s", "pickle.load", 3)
    yield _compare("10 x the events, time", summary.seconds, tenth.seconds, "s", "a tenth", 12)
    yield _compare(
        "10 x the events, memory", summary.mebibytes, tenth.mebibytes, "MiB", "a tenth", 12
    )
    yield Row(
        "report, size", Figure(report.stat().st_size / 1e6, "MB"), target=Target("figure", "<=", 20)
    )
    yield Row("report, writing", Figure(writing.seconds, "s"))
    if not (find_spec("playwright") and shutil.which("chromium")):
        yield Row(
            "report, usable in Chromium", skipped="`./run test report` installs what it needs"
        )
        return
    opening = median(
        float(run_program([sys.executable, "-m", "bench.snapshot.browser", report]))
        for _ in range(passes)
    )
    yield _compare("report, usable in Chromium", opening, load.seconds, "s", "pickle.load", 1)


def run(options: Options) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder, events = Path(name), options.scaled(EVENTS)
        for count, file in ((events, "large.pickle"), (events // 10, "small.pickle")):
            run_program([sys.executable, "-m", "bench.snapshot.workloads", count, folder / file])
        yield from measure(folder / "large.pickle", folder / "small.pickle", folder, options.passes)
