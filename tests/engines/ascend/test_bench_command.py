"""`npukit store bench --device N` runs torch's kernels, on the simulated NPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

STAND_IN = Path(__file__).parent / "stand_in"
# The command's Python runs this as it starts. It counts the blocks that go through the kernels.
PRELUDE = """
import atexit, collections, json, pathlib, torch, simulated_tensors
from npukit._gather.pipeline import Pipeline
simulated_tensors.install()
torch.npu.is_available = lambda: True
on_host = torch.empty
torch.empty = lambda shape, dtype, device=None: (
    simulated_tensors.NpuTensor.empty(shape, dtype) if device else on_host(shape, dtype=dtype)
)
kernels = collections.Counter()
def counted(owner, name):
    real = getattr(owner, name)
    setattr(owner, name, lambda *args: kernels.update({name: len(args[-1])}) or real(*args))
counted(Pipeline, "gather")
counted(Pipeline, "scatter")
atexit.register(lambda: pathlib.Path(__file__).with_name("kernels").write_text(json.dumps(kernels)))
"""


@pytest.fixture
def bench(root, tmp_path, monkeypatch):
    monkeypatch.setenv("NPUKIT_RUNTIME", "ascend")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join(map(str, (tmp_path, STAND_IN, root / "python")))
    )

    def run(prelude=PRELUDE, pieces=8, status=0):
        (tmp_path / "sitecustomize.py").write_text(prelude)
        line = f"store bench -d 0 --size {pieces * 32}K --pieces {pieces} --piece-size 1K --json"
        done = subprocess.run([root / "build/release/npukit", *line.split()], capture_output=True)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)

    return run


def test_the_gathered_row_includes_the_kernels(bench, tmp_path):
    result = bench()
    assert (result["not_measured"], result["direct_from"]) == (None, "torch")
    assert (result["blocks"], result["corrupt_blocks"]) == (32, 0)
    for path in ("pinned", "direct", "gathered"):
        assert result[path]["put_bytes_per_second"] > 0 < result[path]["get_bytes_per_second"]
    # Each of the gathered row's five passes takes every block through them, and no direct one does.
    assert json.loads((tmp_path / "kernels").read_text()) == {"gather": 160, "scatter": 160}


def test_a_kernel_that_writes_nothing_is_found(bench):
    result = bench(PRELUDE + "Pipeline.scatter = lambda *args: None", status=3)
    assert result["corrupt_blocks"] == 32


def test_blocks_that_are_never_gathered_get_no_number(bench):
    result = bench(pieces=2)
    assert (result["direct_from"], result["gathered"]) == ("torch", None)
    assert result["not_measured"] == "blocks of this shape are never gathered"


def test_torch_without_a_device_gets_no_number(bench):
    result = bench(prelude="")
    assert (result["direct_from"], result["gathered"]) == ("c++", None)
    assert result["not_measured"].endswith("has no npu device")
