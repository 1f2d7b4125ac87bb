import os
import sys
import tempfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent

# vLLM reads these as it is imported. It reports no usage, and stays on loopback.
os.environ.update(
    VLLM_NO_USAGE_STATS="1",
    DO_NOT_TRACK="1",
    HF_HUB_OFFLINE="1",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    VLLM_PLUGINS="",
    PYTHONHASHSEED="0",  # Or release 0.23 seeds each engine's block hashes at random.
    OMP_NUM_THREADS="1",
    ASCEND_HOME_PATH=str(HERE.parents[2] / "build/release/tests/simulator/cann"),
)
sys.path.insert(0, str(HERE / "stand_in"))

import simulated_platform  # noqa: E402, F401
from deployment import Deployment, engine_config  # noqa: E402


@pytest.fixture
def deploy(pool, tmp_path, monkeypatch):
    """Starts an engine. Those of one test share a pool, and serve one model."""
    started = []
    sockets = tempfile.TemporaryDirectory()  # A socket's path must be short.
    monkeypatch.setenv("VLLM_RPC_BASE_PATH", sockets.name)
    monkeypatch.setenv("NPUKIT_RUNTIME", "ascend")
    monkeypatch.setenv("NPUKIT_SIM_DEVICES", "4")

    def start(
        extra, *, lend="8MB", protocol="device_rdma", model=None, weights=b"a", path=None, **options
    ):
        folder = path or tmp_path / str(len(started)) / "tiny"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "model.safetensors").write_bytes(weights)
        (folder / "mmc-local.conf").write_text(
            f"ock.mmc.local_service.protocol = {protocol}\n"
            f"ock.mmc.local_service.dram.size = {lend}\n"
        )
        monkeypatch.setenv("MMC_LOCAL_CONFIG_PATH", str(folder / "mmc-local.conf"))
        started.append(Deployment(engine_config(folder, extra, model or {}, options)))
        started[-1].on_workers("settle")
        return started[-1]

    with sockets:
        yield start
        for deployment in started:
            deployment.kill()
