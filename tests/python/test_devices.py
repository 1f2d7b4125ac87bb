import shutil
import sys
from pathlib import Path

import pytest

pytest_plugins = ["simulated_host"]

SMALL_BENCH = "store", "bench", "--size", "256K", "--pieces", 8, "--piece-size", 1000, "--device"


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
    simulate("prepare_registers_the_arena_early", cann="8.1")


def test_a_resized_arena_is_registered_again(simulate):
    simulate("a_resized_arena_is_registered_again", cann="8.1")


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


def with_python(host, script):
    """The only `python3` in the path is this shell script, or none. None is beside the command."""
    (host.scratch / "bin").mkdir(exist_ok=True)
    host.program = shutil.copy(host.program, host.scratch / "bin")
    host.set("PATH", str(host.scratch))
    if script:
        (host.scratch / "python3").write_text(f"#!/bin/sh\n{script}\n")
        (host.scratch / "python3").chmod(0o700)


def test_bench_without_python_measures_only_what_it_can(accelerator):
    with_python(accelerator, None)
    result = accelerator.json(*SMALL_BENCH, 1)
    assert (result["device"], result["blocks"], result["corrupt_blocks"]) == (1, 32, 0)
    for path in ("pinned", "direct"):
        assert result[path]["put_bytes_per_second"] > 0 < result[path]["get_bytes_per_second"]
    assert (result["direct_from"], result["gathered"]) == ("c++", None)
    assert "cannot run python3" in result["not_measured"]


def test_bench_says_that_torch_is_missing_and_imports_nothing_from_the_folder(npu):
    with_python(npu, f'exec {sys.executable} "$@"')
    (npu.scratch / "hiding").mkdir()
    (npu.scratch / "hiding/torch.py").write_text("raise ImportError('it is not installed')")
    (npu.scratch / "torch.py").write_text("raise SystemExit('a stranger wrote this')")
    npu.set("PYTHONPATH", str(npu.scratch / "hiding"))
    direct, gathered = npu.run(*SMALL_BENCH, 0, cwd=npu.scratch).stdout.splitlines()[-3:-1]
    assert direct.endswith("from C++ without torch")
    cause = f"{sys.executable} cannot import torch: it is not installed"
    assert gathered == f"gathered  not measured: {cause}"


def test_bench_prefers_the_python_beside_it_and_says_how_that_ended(npu):
    with_python(npu, "echo '{}'; echo Traceback >&2; echo No module named npukit >&2; exit 9")
    npu.program = shutil.copy(npu.program, npu.scratch)
    npu.set("PATH", str(Path(sys.executable).parent))
    cause = f"{npu.scratch}/python3 ended with status 9 and no result. No module named npukit"
    assert npu.json(*SMALL_BENCH, 0)["not_measured"] == cause


def test_bench_finds_wrong_bytes_and_refuses_a_missing_device(npu):
    with_python(npu, None)
    assert "device 7" in npu.run(*SMALL_BENCH, 7, status=1).stderr
    assert "not a device" in npu.run(*SMALL_BENCH, "x", status=2).stderr
    npu.set("NPUKIT_SIM_CORRUPT", "1")
    assert npu.json(*SMALL_BENCH, 0, status=3)["corrupt_blocks"] > 16
    npu.set("NPUKIT_RUNTIME", "host")
    assert "no accelerator" in npu.run(*SMALL_BENCH, 0, status=1).stderr
