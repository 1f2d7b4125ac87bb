"""The manual's examples that name a device, a process, another host or hours.

Each runs as it is written, but for its options' values, which become things that the test made.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from bind.hosts import Chip, write_host
from support import manual
from support.processes import free_port, wait_for

pytest_plugins = ["bind.driving", "simulated_host"]


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def examples(kind, page):
    commands = manual.shell_commands((manual.ROOT / "docs" / page).read_text())
    found = [command for command in commands if re.search(manual.WITH_STAND_INS[kind], command)]
    assert found
    return [shlex.split(command.replace("\\\n", ""), comments=True) for command in found]


def with_values(words, values):
    return [
        str(values.get(before, word)) for before, word in zip([None, *words], words, strict=False)
    ]


def run(words, statuses=(0,)):
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert done.returncode in statuses, f"{words}\n{done.stdout}{done.stderr}"
    return done.stdout


SERVING_PAGES = ["cluster.md", "memcache.md", "operations.md"]


def test_no_example_is_left_out():
    pages = {"bind": ["bind.md"], "hold": ["hold.md"], "diff": ["profile.md"]}
    for kind, pattern in manual.WITH_STAND_INS.items():
        having = [
            page.name
            for page in manual.PAGES
            if page != manual.TUTORIAL
            and any(re.search(pattern, line) for line in manual.shell_commands(page.read_text()))
        ]
        assert having == pages.get(kind, SERVING_PAGES)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="a binding shows only with 2 CPUs")
def test_bind(journals, workers, tmp_path, monkeypatch):
    first, *_, last = sorted(os.sched_getaffinity(0))
    cpus = f"{first},{last},4000-4002"
    capture = write_host(tmp_path / "host", {0: cpus}, [Chip(0, cpus)], cores=[(first, 4000)])
    for program in ("worker.py", "train.py"):
        Path(program).write_text(f"import os; assert os.sched_getaffinity(0) == {{{last}}}")
    monkeypatch.setenv("LOCAL_RANK", "0")  # All that torchrun adds.
    worker = workers()
    unbound = worker.all_masks()

    commands = [words[words.index("npukit") :] for words in examples("bind", "bind.md")]
    order = ["topology", "plan", "run", "apply", "check", "undo"]
    for words in sorted(commands, key=lambda words: order.index(words[2])):
        if words[2] == "check":  # This machine may have an irqbalance of its own.
            assert str(worker.pid) in run(words, (0, 3))
            assert worker.all_masks() == {(last,)}
            continue
        if words[2] != "undo":
            words[3:3] = ["--host", capture]
        run(with_values(words, {"--device": 0, "--pid": worker.pid}))
    assert worker.all_masks() == unbound


def test_hold(npu):
    npu.set("NPUKIT_SIM_DEVICES", "4")
    for words in examples("hold", "hold.md"):
        run(with_values(words, {"--for": "10ms"}))
        assert npu.assert_balanced() > 0


def test_profile_diff():
    for folder, microseconds in [("prof.1", 100), ("prof", 104)]:
        Path(folder).mkdir()
        Path(folder, "kernel_details.csv").write_text(
            "Name,Type,Accelerator Core,Start Time(us),Duration(us)\n"
            f"mm,MatMul,AI_CORE,0,{microseconds}\n"
        )
    for words in examples("diff", "profile.md"):
        assert "MatMul" in run(words)


@pytest.mark.parametrize("page", SERVING_PAGES)
def test_serve(page, cluster, pool, tmp_path, monkeypatch):
    commands = examples("serve", page)
    Path("secret").write_text("0123456789abcdef" * 4)
    exported = [words[1].partition("=")[0] for words in commands if words[0] == "export"]
    variables = {"NPUKIT_SECRET_FILE": "secret", "NPUKIT_CLUSTER_PASSWORD": "a password"}
    for name in exported:
        monkeypatch.setenv(name, variables[name])
    cluster.start_directory(os.environ.get("NPUKIT_CLUSTER_PASSWORD"))

    serve, *questions = [words for words in commands if words[0] != "export"]
    http = f"127.0.0.1:{free_port()}"
    values = {
        "--pool": pool,
        "--size": "8M",
        "--cluster": f"redis://127.0.0.1:{cluster.directory.port}",
        "--listen": "auto" if "auto" in serve else "127.0.0.1:0",
        "--http": http,
        "--disk": tmp_path / "disk",
        "--disk-size": "64M",
        "--secret-file": "secret",
        "curl": f"{http}/metrics",
    }
    serve = with_values(serve, values)
    assert set(re.findall(r"\d+(?:\.\d+){3}", " ".join(serve))) == {"127.0.0.1"}
    agent = cluster.process([*serve, "--json"])
    ready = agent.popen.stdout.readline()
    assert ready, agent.log
    assert json.loads(ready)["pool"] == pool
    wait_for(
        lambda: (
            json.loads(run(["npukit", "store", "stats", "--json"]))["cluster"]["directory"] == "up"
        )
    )
    for words in questions:
        if shutil.which(words[0]):  # curl is not among the packages that the tests need.
            assert run(with_values(words, values))
    assert agent.stop() == 0
