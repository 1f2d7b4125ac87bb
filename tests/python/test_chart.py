"""The README's chart shows the figures of a run, to scale."""

from xml.etree import ElementTree

import pytest

from bench.chart import draw
from bench.harness.report import Figure, Row, as_json

WORK = "get of 4 KiB"


def run_of(*rows):
    return {"machine": "A <b> CPU", "quick": False, "benchmarks": {"get": list(map(as_json, rows))}}


def test_bars_are_in_proportion_and_a_peer_that_failed_has_none():
    chart = ElementTree.fromstring(
        draw(
            run_of(
                Row(WORK, Figure(2, "us"), Figure(100, "us", "Redis")),
                Row(WORK, Figure(200, "us"), store="Mooncake 0.3"),
                Row(WORK, store="MemCache 1.3.0 host_shm", error="it did not start"),
            )
        )
    )
    _, *widths = [float(bar.get("width")) for bar in chart.findall("{*}rect")]
    assert [width / max(widths) for width in widths] == pytest.approx([0.01, 1, 0.5], abs=0.001)
    texts = [text.text for text in chart.findall("{*}text")]
    first = texts.index("npukit")
    assert texts[first : first + 6] == ["npukit", "2.0 µs", "Mooncake", "200 µs", "Redis", "100 µs"]
    assert "MemCache" not in texts and texts[-1] == "A <b> CPU."


def test_a_run_without_peers_is_refused():
    with pytest.raises(ValueError, match="peer"):
        draw(run_of(Row(WORK, Figure(2, "us"))))
