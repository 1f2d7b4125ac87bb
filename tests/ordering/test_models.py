"""`./run test ordering`: Spin tries every interleaving and every stale read of each model."""

import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest
from ordering.sites import orderings

HERE = Path(__file__).parent

LITMUS = {
    "LITMUS_STORE": "RELEASE",
    "LITMUS_LOAD": "ACQUIRE",
    "LITMUS_RELEASE_FENCE": "RELEASE",
    "LITMUS_ACQUIRE_FENCE": "ACQUIRE",
    "LITMUS_FULL_FENCE": "SEQ_CST",
}
ORDERS = {**orderings(), **LITMUS}
SITES = [None, *ORDERS]

# Each scenario's model, and the orderings that it must fail without, one at a time.
SCENARIOS = {
    "MESSAGE": ("litmus", "LITMUS_STORE LITMUS_LOAD"),
    "FENCED_MESSAGE": ("litmus", "LITMUS_RELEASE_FENCE LITMUS_ACQUIRE_FENCE"),
    "STORE_BUFFER": ("litmus", "LITMUS_FULL_FENCE"),
    "COHERENCE": ("litmus", ""),
    "REUSE": ("publish", "SET_STATE ALLOCATE_FENCE MATCH_STAMP UNCHANGED_FENCE"),
    "SPLIT": ("keys", "ANNOUNCE_SPLIT ERASE_SLOT BUCKET_COUNT FIND_SLOT"),
    "BATCH_SPLIT": ("keys", "ANNOUNCE_SPLIT ERASE_SLOT BUCKET_COUNT BATCH_FENCE"),
    "SHRINK": ("keys", "RAISE_VERSION CLEAR_LINK FIND_VERSION NEXT_BUCKET"),
    "POLLED": (
        "pins",
        "PIN_FENCE SCAN_FENCE SET_STATE SCAN_COUNT SCAN_CELL ADD_PIN EMPTY_BLOCK GIVE_UP_BLOCK "
        "CLAIM_BLOCK",
    ),
    "MARKED": ("pins", "PIN_FENCE SCAN_FENCE MARK_BLOCK TAKE_MARKS"),
    "HELD": ("pins", "PIN_FENCE SCAN_FENCE SCAN_CELL UNPIN_CELL MARK_BLOCK TAKE_MARKS"),
    "TAKE_OVER": ("lock", "TAKE_LOCK UNLOCK"),
    "SLOT_REUSED": ("lock", "NEXT_GENERATION READ_GENERATION"),
    "RING": ("control_block", "WRITE_RING ADVANCE_END RING_END READ_RING"),
    "CONFIG": (
        "control_block",
        "WRITE_CONFIG_FENCE WRITE_CONFIG_VERSION READ_CONFIG_VERSION READ_CONFIG_FENCE",
    ),
}


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    """Runs a scenario's verifier, with one site relaxed or none, and gives its report."""
    header = "".join(
        f"#define {site} ORDER({SITES.index(site)}, {order})\n" for site, order in ORDERS.items()
    )
    header += "".join(f"#define {name} {number}\n" for number, name in enumerate(SCENARIOS))

    @cache
    def verifier(model):
        folder = tmp_path_factory.mktemp(model)
        shutil.copy(HERE / "memory.pml", folder)
        (folder / "model.pml").write_text(header + (HERE / f"{model}.pml").read_text())
        subprocess.run(["spin", "-a", "model.pml"], cwd=folder, check=True)
        subprocess.run(["cc", "-w", "-DSAFETY", "-o", "pan", "pan.c"], cwd=folder, check=True)
        return folder

    def run(scenario, weakened=None):
        case = {"SCENARIO": list(SCENARIOS).index(scenario), "WEAKENED": SITES.index(weakened)}
        # -E: a thread stops for good where the code would give up or try again.
        return subprocess.run(
            ["./pan", "-E", "-n", "-w20"],
            cwd=verifier(SCENARIOS[scenario][0]),
            env={**os.environ, **{name: str(number) for name, number in case.items()}},
            capture_output=True,
            text=True,
        ).stdout

    return run


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_it_holds_with_the_orderings_of_the_source(search, scenario):
    report = search(scenario)
    assert "errors: 0" in report, report
    assert not re.search("too small|not completed", report), report
    print(scenario, re.search(r"\d+ states, stored", report)[0])


@pytest.mark.parametrize(
    ("scenario", "site"),
    [(scenario, site) for scenario, (_, sites) in SCENARIOS.items() for site in sites.split()],
)
def test_it_fails_without(search, scenario, site):
    report = search(scenario, site)
    assert "assertion violated" in report, report
    assert "(stores<30)" not in report, "the model has outgrown memory.pml"
