"""Draws npukit beside its peers, from the JSON of a run:

./run bench copy lookup get remote --json > run.json
python -m bench.chart run.json docs/peers.svg
"""

import argparse
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

OURS = "npukit"
STORES = (OURS, "Mooncake", "Redis", "MemCache")
REFERENCES = ("memcpy",)

Results = Mapping[str, Sequence[Mapping[str, Any]]]


@dataclass(frozen=True)
class Panel:
    title: str
    benchmark: str
    work: str  # A pattern for the whole of a row's name.
    unit: str


PANELS = (
    Panel("Put of 8.6 MiB KV blocks", "copy", r"16 x .*: put, empty pool", "GB/s"),
    Panel("Get of them, from another process", "copy", r"16 x .*: get", "GB/s"),
    Panel("Get of 8 MiB blocks over loopback TCP", "remote", r"get of 16 x 8M", "GB/s"),
    Panel("One get of 4 KiB", "get", r"get of 4 KiB", "µs"),
    Panel("Look-up of 256 keys, half of them stored", "lookup", r".* 50% hits", "µs"),
    Panel("Look-up of 256 keys, in an empty store", "lookup", r".* of 0 stored, 0% hits", "µs"),
)

WIDTH, COLUMN, BAR_LEFT, BAR_ROOM, BAR_PITCH = 840, 415, 80, 225, 21

# It has a background of its own, since a page's theme need not be the browser's.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-weight: 600 } .note { font-size: 11.5px; fill: #59636e }
.page { fill: #fff; stroke: #d1d9e0 } .axis { stroke: #59636e }
.ours { fill: #0969da } .peer { fill: #8c959f } .reference { fill: none; stroke: #8c959f }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 } .page { fill: #0d1117; stroke: #3d444d }
  .axis { stroke: #9198a1 } .ours { fill: #4493f8 } .peer { fill: #6e7681 }
}
"""


def bars_of(panel: Panel, results: Results) -> dict[str, float]:
    """A peer has a row of its own, or is the baseline of one of ours. Where we have several rows,
    the one that was measured beside a peer counts."""
    bars: dict[str, float] = {}
    for row in results.get(panel.benchmark, ()):
        if not (row["figure"] and re.fullmatch(panel.work, row["work"])):
            continue
        rival = row["baseline"]["of"] if row["baseline"] and row["store"] == OURS else ""
        store = row["store"].split()[0].rstrip(",")
        if rival := next((name for name in STORES + REFERENCES if rival.startswith(name)), ""):
            bars[store], bars[rival] = row["figure"]["value"], row["baseline"]["value"]
        else:
            bars.setdefault(store, row["figure"]["value"])
    return {name: bars[name] for name in STORES + REFERENCES if name in bars}


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{attributes}>{escape(words)}</text>'


def _draw_panel(panel: Panel, bars: Mapping[str, float], x: int, y: int) -> Iterator[str]:
    yield _text(x, y, panel.title, ' class="title"')
    left, top = x + BAR_LEFT, y + 10
    for place, (name, value) in enumerate(bars.items()):
        at, length = top + place * BAR_PITCH, BAR_ROOM * value / max(bars.values())
        kind = "ours" if name == OURS else "reference" if name in REFERENCES else "peer"
        figure = f"{value:,.0f}" if value >= 100 else f"{value:.{1 if value >= 1 else 2}f}"
        yield _text(left - 7, at + 15, name, ' text-anchor="end"')
        yield f'<rect class="{kind}" x="{left}" y="{at + 3}" width="{length:.1f}" height="15"/>'
        weight = ' class="title"' if name == OURS else ""
        yield _text(left + length + 6, at + 15, f"{figure} {panel.unit}", weight)
    yield f'<path class="axis" d="M{left - 0.5} {top}v{len(bars) * BAR_PITCH}"/>'


def draw(run: Mapping[str, Any]) -> str:
    """Leaves out the panels that have no peer. Raises ValueError if that is all of them."""
    parts, bottom = [], 0
    columns = {"GB/s": "THROUGHPUT: longer is better", "µs": "TIME: shorter is better"}
    for column, (unit, heading) in enumerate(columns.items()):
        x, y = 20 + column * COLUMN, 52
        parts.append(_text(x, 28, heading, ' class="note"'))
        for panel in PANELS:
            bars = bars_of(panel, run["benchmarks"]) if panel.unit == unit else {}
            if OURS in bars and set(bars) & set(STORES[1:]):
                parts += _draw_panel(panel, bars, x, y)
                y += len(bars) * BAR_PITCH + 40
                bottom = max(bottom, y)
    if not bottom:
        raise ValueError("the run has no figure of npukit beside one of a peer")
    notes = [
        "Each panel has its own linear scale, from zero. memcpy is one thread's. "
        "Without an Ascend driver, MemCache can only look up.",
        run["machine"] + (". A quick run, whose figures prove nothing." if run["quick"] else "."),
    ]
    parts += [_text(20, bottom + 17 * i, note, ' class="note"') for i, note in enumerate(notes)]
    height = bottom + 34
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
            f'viewBox="0 0 {WIDTH} {height}" role="img">',
            "<title>npukit beside its peers</title>",
            f"<style>{STYLE}</style>",
            f'<rect class="page" x=".5" y=".5" width="{WIDTH - 1}" height="{height - 1}" rx="6"/>',
            *parts,
            "</svg>\n",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench.chart",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("run", type=Path, help="what ./run bench --json printed")
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    arguments = parser.parse_args()
    try:
        arguments.chart.write_text(draw(json.loads(arguments.run.read_text())), encoding="utf-8")
    except (OSError, ValueError) as error:
        parser.exit(1, f"cannot draw {arguments.run}: {error}\n")
    except (KeyError, TypeError):
        parser.exit(1, f"{arguments.run} is not the output of ./run bench --json\n")


if __name__ == "__main__":
    main()
