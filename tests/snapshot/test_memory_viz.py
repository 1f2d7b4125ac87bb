"""PyTorch's own tool opens our slices. Run by `./run test memory_viz`."""

import pickle
from pathlib import Path

from torch.cuda import _memory_viz

from bench.snapshot.workloads import training
from tests.snapshot.tool import answer, save


def test_slices_open(tmp_path):
    for part in answer("split", save(tmp_path, training(leak=1 << 20)))["slices"]:
        data = pickle.loads(Path(part["path"]).read_bytes())
        assert f"segments: {len(data['segments'])}" in _memory_viz.segsum(data)
        assert f"{len(data['device_traces'][0])} entries" in _memory_viz.trace(data)
        assert "train.py:20" in _memory_viz.memory(data, format_flamegraph=str)
        assert "<html>" in _memory_viz.trace_plot(data)
