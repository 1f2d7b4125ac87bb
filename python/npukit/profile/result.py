"""The timing of one round of work, as later releases of TTK ask their profiler for it."""

import csv
import statistics
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from npukit.errors import CorruptError

_AI_CORE_TASKS = {"AI_CORE", "AI_VECTOR_CORE", "AIV_SQE", "MIX_AIC", "MIX_AIV"} | {
    f"KERNEL_{core}" for core in ("AICORE", "AIVEC", "MIX_AIC", "MIX_AIV")
}
# The tables of tasks, best first, with their columns of core types and of durations.
_TASK_TABLES = [
    ("op_summary", "Task Type", "Task Duration(us)"),
    ("task_time", "kernel_type", "task_time(us)"),
]


@dataclass
class KernelInfo:
    """One row of op_statistic. `name` is the operator type, and `device_us` its total."""

    name: str
    device_us: float
    calls: int
    avg_us: float
    max_us: float = 0.0
    min_us: float = 0.0


@dataclass
class KernelDetails:
    kernels: list[KernelInfo] = field(default_factory=list)
    total_device_us: float = 0.0
    total_cpu_us: float = 0.0


@dataclass
class ProfileResult:
    """`elapsed_us` is 0 if nothing was measured. `source` is "msprof" or "disabled"."""

    elapsed_us: float = 0.0
    kernel_details: KernelDetails | None = None
    wall_us: float | None = None
    source: str = ""


def _newest_rows(folder: Path, table: str, *columns: str) -> list[dict[str, str]]:
    files = [file for file in folder.rglob(f"{table}_*.csv") if "no_op_name" not in file.name]
    if not files:
        return []
    newest = max(files, key=lambda file: (file.stat().st_mtime, file.name))
    # A kernel's name may hold any bytes, which do no harm in a column that is not read.
    with newest.open(newline="", encoding="utf-8-sig", errors="surrogateescape") as text:
        rows = list(csv.DictReader(text, restval=""))
    try:
        "".join(row.get(column, "") for row in rows for column in columns).encode()
    except UnicodeEncodeError:
        raise CorruptError(f"{newest} does not decode as UTF-8") from None
    return rows


def median_task(folder: Path) -> ProfileResult:
    for table, core, duration in _TASK_TABLES:
        times = []
        for row in _newest_rows(folder, table, core, duration):
            if row.get(core) in _AI_CORE_TASKS:
                with suppress(KeyError, ValueError):  # "N/A"
                    times.append(float(row[duration]))
        if times:
            return ProfileResult(round(statistics.median(times), 3), source="msprof")
    return ProfileResult(source="msprof")


def sum_of_operator_means(folder: Path, rounds: int) -> ProfileResult:
    kernels = []
    for row in _newest_rows(folder, "op_statistic", "OP Type"):
        with suppress(KeyError, ValueError):
            total, mean, longest, shortest = (
                float(row[f"{figure} Time(us)"]) for figure in ("Total", "Avg", "Max", "Min")
            )
            if (name := row["OP Type"].strip()) and mean > 0:
                kernels.append(KernelInfo(name, total, int(row["Count"]), mean, longest, shortest))
    elapsed = round(sum((kernel.avg_us for kernel in kernels), 0.0), 3)
    details = KernelDetails(kernels, elapsed * max(rounds, 1)) if kernels else None
    return ProfileResult(elapsed, details, source="msprof")
