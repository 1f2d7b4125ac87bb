import json
import logging
import os
import re
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent

os.environ.update(
    PYTHONPATH=os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")])),
    VLLM_PLUGINS="torch_platform",
    VLLM_NO_USAGE_STATS="1",
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    TORCH_COMPILE_DISABLE="1",  # Release 0.23 would compile for a minute, even in eager mode.
    TORCHDYNAMO_DISABLE="1",  # Log-probabilities would be compiled.
    # Without these, vLLM and Gloo look for the host's outward address.
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
)


def pytest_collection_modifyitems(items):
    """The slowest files start first, so that no worker is left idle at the end."""
    slowest = ("test_vllm_whole_engine.py", "test_vllm_changes.py", "test_vllm_resets.py")
    items.sort(key=lambda item: item.path.name not in slowest)


@pytest.fixture(scope="session")
def documented_flag():
    """The value of --kv-transfer-config on the set-up page."""
    page = (HERE.parents[2] / "docs/vllm.md").read_text()
    return json.loads(re.search(r"--kv-transfer-config '(.*?)'", page, re.DOTALL)[1])


@pytest.fixture
def model(tmp_path):
    from rig import write_model

    return write_model(tmp_path / "model")


@pytest.fixture
def start(model, documented_flag):
    """Starts an engine with the documented flag, and a small pool."""
    from rig import Engine

    engines = []

    def start_engine(model=model, flag=None, options=None, **arguments):
        options = {"kv_connector_extra_config": {"size": "8M"} if options is None else options}
        engines.append(Engine(model, documented_flag | options | (flag or {}), **arguments))
        return engines[-1]

    yield start_engine
    for engine in engines:
        engine.close()


@pytest.fixture
def serve(tmp_path):
    """Starts a module that serves HTTP on loopback. Gives its URL, and a call that waits for it."""
    from servers import servers

    with servers(tmp_path) as start_server:
        yield start_server


@pytest.fixture
def own_network():
    """For programs that listen on every address."""
    links = subprocess.check_output(["ip", "-brief", "link", "show", "up"], text=True)
    names = [line.split()[0] for line in links.splitlines()]
    assert names == ["lo"], "it needs a network namespace with only loopback, as ./run test makes"


@pytest.fixture
def log(caplog):
    """vLLM's loggers do not pass their records up to pytest's."""
    logger = logging.getLogger("vllm.npukit")
    logger.addHandler(caplog.handler)
    yield caplog
    logger.removeHandler(caplog.handler)


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    from small_engine import write_checkpoint  # vLLM reads the variables above as it is imported.

    folder = tmp_path_factory.mktemp("checkpoints")
    for seed, name in enumerate(["old", "new"]):
        write_checkpoint(folder / name, seed)
    return folder


@pytest.fixture
def run(checkpoints, documented_flag):
    """Gives a function a new engine with one of those."""
    from forked import run_engine

    flag = documented_flag | {"kv_connector_extra_config": {"size": "32M"}}

    def run_scenario(*arguments, model="old", **settings):
        return run_engine(checkpoints / model, flag, *arguments, **settings)

    return run_scenario
