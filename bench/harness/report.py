"""Rows of results, and the table and the JSON that show them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from statistics import median
from typing import Literal

from bench.harness.options import BenchError

OURS = "npukit"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 or isinstance(value, int) else f"{value:#.3g}"


@dataclass(frozen=True)
class Figure:
    value: float
    unit: str = ""
    of: str = ""  # Names a baseline, or says in which sense a comparison is meant.

    def __str__(self) -> str:
        value = {"%": f"{self.value:.2f}", "points": f"{self.value:+.2f}"}.get(self.unit)
        return " ".join(filter(None, [value or _number(self.value), self.unit, self.of]))


@dataclass(frozen=True)
class Target:
    on: Literal["figure", "comparison"]
    relation: Literal[">=", ">", "<="]
    limit: float


@dataclass(frozen=True)
class Row:
    work: str
    figure: Figure | None = None
    baseline: Figure | None = None
    comparison: Figure | None = None
    target: Target | None = None
    store: str = OURS
    skipped: str | None = None  # Why there is no figure, if that is no fault.
    error: str | None = None

    @property
    def judged(self) -> Figure | None:
        """The figure that the target applies to."""
        if self.target is None:
            return None
        return self.figure if self.target.on == "figure" else self.comparison

    @property
    def met(self) -> bool | None:
        if self.target is None or self.judged is None:
            return None
        value, limit = self.judged.value, self.target.limit
        return {">=": value >= limit, ">": value > limit, "<=": value <= limit}[
            self.target.relation
        ]


def paired(
    work: str,
    pairs: Sequence[tuple[float, float]],
    unit: str,
    baseline: str,
    target: Target | None,
    *,
    scale: float = 1,
    sense: Literal["", "the time", "as fast"] = "",
) -> Row:
    """From passes of (ours, the baseline's), which `scale` brings to `unit`.

    The ratio is the median of each pass's own, which cancels a machine's slow drift. It is ours
    over theirs, but for "as fast", which turns times into a speed-up.
    """
    ratios = (theirs / ours if sense == "as fast" else ours / theirs for ours, theirs in pairs)
    return Row(
        work,
        Figure(median(ours for ours, _ in pairs) * scale, unit),
        Figure(median(theirs for _, theirs in pairs) * scale, unit, baseline),
        Figure(median(ratios), "x", sense),
        target,
    )


def or_error(rows: Iterable[Row], work: str, store: str = OURS) -> Iterator[Row]:
    """Passes on the rows of one store. A failure becomes a row too, and the run goes on."""
    try:
        for row in rows:
            yield row if store == OURS else replace(row, store=store)
    except (BenchError, OSError) as error:
        yield Row(work, store=store, error=str(error))


def as_json(row: Row) -> dict[str, object]:
    return {**asdict(row), "met": row.met}


def _cells(row: Row) -> list[str]:
    target = ""
    if row.target and row.judged:
        target = f"{row.target.relation} {row.target.limit:g} {row.judged.unit}"
    verdict = {True: "met", False: "MISSED", None: ""}[row.met]
    figure = row.figure or ("skipped" if row.skipped else "failed")
    cells = [f"  {row.work}", figure, row.baseline, row.comparison, target, verdict]
    return [str(cell or "") for cell in cells]


def as_table(title: str, rows: Sequence[Row]) -> str:
    """One section for each store, in the order measured."""
    header = ["work", "measured", "baseline", "comparison", "target", ""]
    widths = [max(map(len, column)) for column in zip(header, *map(_cells, rows), strict=True)]

    def line(cells: list[str]) -> str:
        return "  ".join(map(str.ljust, cells, widths)).rstrip()

    lines = [title, "=" * len(title), line(header)]
    for store, section in groupby(rows, key=lambda row: row.store):
        lines.append(store)
        for row in section:
            lines.append(line(_cells(row)))
            lines += [f"      {text}" for text in (row.skipped or row.error or "").splitlines()]
    return "\n".join(lines) + "\n"
