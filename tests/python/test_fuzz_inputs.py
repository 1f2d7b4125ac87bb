"""Inputs that the fuzzers start from or once failed on. fuzz_replay runs those of C++."""

import runpy
from pathlib import Path

import npukit.snapshot
import pytest

FUZZ = Path(__file__).parents[2] / "fuzz"


@pytest.mark.parametrize("path", sorted(FUZZ.glob("*/config/*")), ids=lambda path: path.name)
def test_a_config_is_refused_or_sound(path):
    runpy.run_path(str(FUZZ / "config.py"))["fuzz_config"](path.read_bytes())


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("events-that-share-long-metadata", "repeats strings"),
        ("frame-with-many-long-fields", "repeats strings"),
        ("frames-that-repeat-a-long-name", "repeats strings"),
        ("one-wide-event-many-times", "repeats shared records"),
        ("one-wide-record-many-times", "repeats shared records"),
        ("settings-with-dicts-as-keys", "repeats shared records"),
    ],
)
def test_a_snapshot_that_multiplies_is_refused(name, cause):
    with pytest.raises(npukit.CorruptError, match=cause):
        npukit.snapshot.load(FUZZ / "faults/snapshot" / name)
