from pathlib import Path

import pytest


@pytest.fixture
def simulate(store, python, root):
    def run(scenario, cann="8.5"):
        python(
            Path(__file__).with_name("on_simulator.py"),
            scenario,
            NPUKIT_RUNTIME="ascend",
            NPUKIT_SIM_VERSION=cann,
            ASCEND_HOME_PATH=str(root / "build/release/tests/simulator/cann"),
        )

    return run


@pytest.mark.parametrize("cann", ["7.0", "8.1", "8.3", "8.5"])
@pytest.mark.parametrize("scenario", ["blocks_round_trip", "staged_round_trip"])
def test_direction_9_on_device_memory(simulate, scenario, cann):
    simulate(scenario, cann)


def test_one_call_per_4096_pieces(simulate):
    simulate("one_call_per_4096_pieces")


def test_prepare_registers_the_arena_early(simulate):
    simulate("prepare_registers_the_arena_early")


def test_a_resized_arena_is_registered_again(simulate):
    simulate("a_resized_arena_is_registered_again")


def test_a_failed_call_publishes_nothing(simulate):
    simulate("a_failed_call_publishes_nothing")


def test_a_layer_that_failed_to_copy_must_be_written_again(simulate):
    simulate("a_layer_that_failed_to_copy_must_be_written_again")


def test_space_that_a_device_may_still_write_is_quarantined(simulate):
    simulate("space_that_a_device_may_still_write_is_quarantined", cann="8.1")


def test_a_runtime_that_cannot_load_fails_device_copies_only(store, python, tmp_path):
    program = """
import npukit, pytest
store = npukit.Store()
store.put("host", b"value")
with pytest.raises(npukit.DeviceError, match="libascendcl"):
    store.put("device", (1 << 44, 8))
"""
    python(program, NPUKIT_RUNTIME="ascend", ASCEND_HOME_PATH=str(tmp_path))
    assert store.keys() == ["host"]
