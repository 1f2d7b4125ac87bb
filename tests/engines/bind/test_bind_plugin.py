"""The bind plugin, called by the worker of the installed vLLM-Ascend."""

import json
import os
import re
from importlib.metadata import version
from pathlib import Path

import pytest
from bind.hosts import Chip, write_host

CPUS = sorted(os.sched_getaffinity(0))

pytestmark = [
    pytest.mark.timeout(600),
    pytest.mark.skipif(len(CPUS) < 2, reason="a binding shows only with 2 CPUs"),
]


@pytest.fixture
def warm_up(python, tmp_path):
    """Only device 1 has a main CPU that exists, so a binding for any other device fails."""
    near = f"{CPUS[0]},{CPUS[-1]},4000-4002"
    nodes, chips = {0: near, 1: "4010-4019"}, [Chip(0, "4010-4019"), Chip(1, near)]
    host = write_host(tmp_path / "host", nodes, chips, cores=[(CPUS[0], 4000)])

    def run(*arguments):
        done = python(
            Path(__file__).with_name("warm_up_worker.py"),
            str(host),
            *arguments,
            ASCEND_RT_VISIBLE_DEVICES="1",
            NPUKIT_BIND="1",
            NPUKIT_BIND_JOURNAL=str(tmp_path / "journal"),
            VLLM_PLUGINS="npukit_bind",
            VLLM_NO_USAGE_STATS="1",
        )
        assert "Bind cpus failed" not in done.stdout + done.stderr
        return json.loads(re.search(r"^RESULT (.*)", done.stdout, re.MULTILINE)[1])

    return run


def test_the_worker_is_bound_for_its_device(warm_up):
    assert warm_up() == {"cpus": CPUS[-1:], "migrate": True}


@pytest.mark.skipif(version("vllm-ascend").startswith("0.23."), reason="it always migrates")
@pytest.mark.parametrize("memory", ["engram", "pinned"])
def test_a_worker_with_pinned_host_memory_is_bound_and_keeps_its_pages(warm_up, memory):
    assert warm_up(memory) == {"cpus": CPUS[-1:], "migrate": False}
