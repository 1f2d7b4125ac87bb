"""Keeps the models of `./run test ordering` from drifting away from the source, without Spin."""

import re
import shutil

import pytest
from ordering.sites import PASSAGES, ROOT, orderings

FOLDERS = ("src/store", "compat/native")
ADVICE = """
Run `./run test ordering`, and if that passes:
    python tests/ordering/sites.py >tests/ordering/orderings.txt
"""


def test_the_source_has_the_orderings_that_were_checked(root):
    lines = (root / "tests/ordering/orderings.txt").read_text().splitlines()
    assert orderings() == dict(map(str.split, lines)), ADVICE


def test_every_file_with_a_fence_is_modelled():
    fenced = {
        str(path.relative_to(ROOT))
        for folder in FOLDERS
        for path in (ROOT / folder).rglob("*.*")
        if re.search(r"atomic_thread_fence\(|fence_pins\(|\.fence\(\)", path.read_text())
    }
    streaming_stores = "src/store/core/copy/kernel.cpp"
    assert fenced - set(PASSAGES.splitlines()) == {streaming_stores}


def test_a_weaker_ordering_and_a_lost_fence_are_noticed(tmp_path):
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, tmp_path / folder)
    pool = tmp_path / "src/store/tiers/pool"
    pins, reading = pool / "index/pins.h", pool / "reading.cpp"
    pins.write_text(pins.read_text().replace("order_seq_cst", "order_acq_rel"))
    assert orderings(tmp_path)["PIN_FENCE"] == "ACQ_REL"
    reading.write_text(reading.read_text().replace("pins.fence();", "// pins.fence();", 1))
    with pytest.raises(LookupError, match="read_step"):
        orderings(tmp_path)
