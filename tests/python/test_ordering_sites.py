"""Keeps the models of `./run test ordering` from drifting away from the source, without Spin."""

import re
import shutil

import pytest
from ordering.sites import PASSAGES, STORE, orderings

ADVICE = """
Run `./run test ordering`, and if that passes:
    python tests/ordering/sites.py >tests/ordering/orderings.txt
"""


def test_the_source_has_the_orderings_that_were_checked(root):
    lines = (root / "tests/ordering/orderings.txt").read_text().splitlines()
    assert orderings() == dict(map(str.split, lines)), ADVICE


def test_every_file_with_a_fence_is_modelled():
    fenced = {
        str(path.relative_to(STORE))
        for path in STORE.rglob("*.*")
        if re.search(r"atomic_thread_fence\(|fence_pins\(", path.read_text())
    }
    assert fenced - set(PASSAGES.splitlines()) == {"copy/kernel.cpp"}  # Streaming stores.


def test_a_weaker_ordering_and_a_lost_fence_are_noticed(tmp_path):
    store = shutil.copytree(STORE, tmp_path / "store")
    pins, reading = store / "pool/pins.h", store / "reading.cpp"
    pins.write_text(pins.read_text().replace("order_seq_cst", "order_acq_rel"))
    assert orderings(store)["PIN_FENCE"] == "ACQ_REL"
    reading.write_text(reading.read_text().replace("fence_pins();", "// fence_pins();", 1))
    with pytest.raises(LookupError, match="read_step"):
        orderings(store)
