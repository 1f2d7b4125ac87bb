"""Discovery, plans and captures. Nothing here changes a mask."""

import json
import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import npukit
import npukit.bind
import pytest
from bind.driving import bind, command, report
from bind.hosts import Chip, write, write_host, write_npu_smi

pytest_plugins = ["bind.driving"]
pytestmark = pytest.mark.usefixtures("journals")

VISIBLE = "ASCEND_RT_VISIBLE_DEVICES"
NODES = {0: "0-7", 1: "8-15", 2: "16-23", 3: "24-31"}
SAMPLES = sorted(
    Path(os.environ.get("NPUKIT_TEST_DATA", "/nonexistent")).glob("hosts/*/expected.json")
)


@pytest.fixture
def host(tmp_path):
    """A container's view: cards 2, 5 and 96 are devices 0, 1 and 2."""
    return write_host(
        tmp_path / "host", NODES, [Chip(2, "16-23"), Chip(5, "16-23"), Chip(96, "0-7")]
    )


@pytest.fixture
def live(host, monkeypatch):
    """Puts an npu-smi that answers from `host` in PATH."""
    folder = write_npu_smi(host)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return folder / "npu-smi"


def mains(host, *arguments, **environment):
    return [
        plan["main"] for plan in report("plan", "--host", host, *arguments, **environment)["plan"]
    ]


@pytest.mark.parametrize("expected", SAMPLES, ids=lambda path: path.parent.name)
def test_sample_hosts_and_their_captures(expected, tmp_path):
    bind("capture", "--host", expected.parent, tmp_path / "copy")
    for case in json.loads(expected.read_text())["cases"]:
        for folder in (expected.parent, tmp_path / "copy"):
            done = bind(
                "plan", "--json", "--host", folder, status=int("error" in case), **case["env"]
            )
            if "plan" in case:
                made = json.loads(done.stdout)
                assert (made["mode"], made["plan"]) == (case["mode"], case["plan"])


def test_a_device_gets_its_own_cards_cpus_and_interrupts(host):
    made = report("plan", "--host", host, **{VISIBLE: "1"})
    roles = {"irq": "24-25", "main": "26-29", "acl": "30", "release": "31"}
    assert made["plan"] == [{"device": 1, **roles, "numa_node": 3, "sq_irq": 111, "cq_irq": 113}]
    assert (
        "gains node 3 (24-31); share 2 of 2" in bind("plan", "--host", host, "--device", 1).stdout
    )


def test_options_choose_the_mode_the_cpus_and_the_rank(host):
    assert mains(host) == ["18-21", "26-29", "2-13"]
    assert mains(host, "--mode", "global_slice") == ["2-8", "13-19", "24-29"]
    assert mains(host, NPUKIT_BIND_MODE="global_slice") == ["2-8", "13-19", "24-29"]
    assert mains(host, "--mode", "auto", NPUKIT_BIND_MODE="global_slice") == mains(host)
    assert mains(host, "--cpus", "0-4,16-25") == ["18", "23", "2"]
    assert mains(host, "--rank", 1, **{VISIBLE: "0,2"}) == ["2-13"]


def test_smt_pools_are_whole_cores(tmp_path):
    cores = [(cpu, cpu + 6) for cpu in range(6)]
    host = write_host(tmp_path, {0: "0-11"}, [Chip(0, "0-11"), Chip(0, "0-11", 1)], cores=cores)
    plan = npukit.bind.plan(host).devices[1]
    assert (plan.irq, plan.main, plan.acl, plan.release) == ((3, 9), (4, 10), (5,), (11,))


def test_the_pci_id_decides_the_family(host):
    write(host / "sys/bus/pci/devices/0000:c0:00.0/device", "0xd803")
    assert npukit.bind.plan(host).mode == "global_slice"


def test_a_refused_topology_means_no_affinity(host):
    write(host / "npu-smi/topo.txt", "This command cannot be executed on a VM.")
    assert npukit.bind.plan(host).mode == "global_slice"
    with pytest.raises(npukit.UnsupportedError, match="no CPU affinity"):
        npukit.bind.plan(host, mode="topo_affinity")


def test_addresses_come_from_the_board_query_if_the_summary_lacks_them(host):
    before = npukit.bind.plan(host)
    write(host / "npu-smi/info.txt", "")
    assert npukit.bind.plan(host) == before
    write(host / "npu-smi/board-5-0.txt", "PCIe Bus Info : NA")
    assert "board-5-0.txt" in bind("plan", "--host", host, status=1).stderr
    assert mains(host, "--device", 0) == ["18-21"]


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
def test_a_capture_saved_on_windows_reads_the_same(host, encoding):
    before = report("topology", "--host", host)
    for path in filter(Path.is_file, host.rglob("*")):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert report("topology", "--host", host) == before


def test_a_table_pasted_with_no_break_spaces_reads_the_same(host):
    before = report("topology", "--host", host)
    for path in (host / "npu-smi").iterdir():
        path.write_bytes(path.read_text().replace(" ", "\N{NO-BREAK SPACE}").encode())
    assert report("topology", "--host", host) == before


@pytest.mark.parametrize(
    ("arguments", "visible", "status", "phrase"),
    [
        ([], "0,96", 1, "no device 96"),
        ([], "0,x", 1, "malformed"),
        ([], "0,,1", 1, "malformed"),
        ([], "-1", 1, "malformed"),
        (["--device", 3], "", 1, "logical id from 0-2"),
        (["--device", "1x"], "", 2, "not a device id"),
        (["--rank", 2], "0,1", 1, "rank 2 is out of range"),
        (["--mode", "best"], "", 2, "not a mode"),
        (["--cpus", "0-4,16-24"], "", 1, "too few CPUs for device 0"),
        (["--cpus", "16-31"], "2", 1, "none of the CPUs near it"),
    ],
)
def test_bad_requests_name_their_cause(host, arguments, visible, status, phrase):
    done = bind("plan", "--json", "--host", host, *arguments, status=status, **{VISIBLE: visible})
    assert (phrase in done.stderr, done.stdout) == (True, "")


@pytest.mark.parametrize("name", ["npu-smi/info-m.txt", "npu-smi/topo.txt", "proc/self/status"])
def test_a_damaged_or_missing_file_is_named(host, name):
    (host / name).write_bytes(b"\x1b[2J\xff nonsense")
    assert name in bind("plan", "--host", host, status=1).stderr
    (host / name).unlink()
    assert name in bind("plan", "--host", host, status=1).stderr


def test_topology_draws_devices_under_their_nodes(host):
    lines = bind("topology", "--host", host, "--cpus", "2-31").stdout.splitlines()
    assert lines[1:3] == ["+- node 0: CPUs 0-7", "|    ..######"]
    assert lines[3].split()[1:5] == ["device", "2", "card", "96"]


def test_npu_smi_is_asked_nothing_twice_and_in_the_c_locale(host, live, tmp_path):
    captured = report("capture", tmp_path / "capture", LC_ALL="zh_CN.UTF-8")
    asked = (host / "asked").read_text().splitlines()
    assert len(asked) == len(set(asked)) == 9
    assert all(line.startswith("C info") for line in asked)

    files = list(filter(Path.is_file, (tmp_path / "capture").rglob("*")))
    assert len(files) == captured["files"]
    assert not any("SECRET" in path.read_text() for path in files)
    assert report("topology", "--host", tmp_path / "capture") == report("topology")
    assert "not empty" in bind("capture", tmp_path / "capture", status=1).stderr


@pytest.mark.parametrize(
    ("script", "phrase"),
    [
        (None, "not in PATH"),
        ("exec /bin/sleep 100", "timed out after 1 s"),
        ("echo dcmi is busy >&2; exit 187", 'status 187: "dcmi is busy"'),
        ("echo nonsense", "cannot read the output of `npu-smi info -m`"),
    ],
)
def test_a_broken_npu_smi_changes_nothing(live, workers, journals, script, phrase):
    live.unlink() if script is None else write(live, f"#!/bin/sh\n{script}")
    settings = {"PATH": str(live.parent), "NPUKIT_NPU_SMI_TIMEOUT": "1"}
    done = bind("apply", "--pid", workers().pid, "--device", 0, status=1, **settings)
    assert phrase in done.stderr
    assert not journals.exists()


def test_a_narrowed_mask_does_not_narrow_the_plan(live):
    whole = report("topology")["allowed"]
    first = str(min(os.sched_getaffinity(0)))
    assert report("topology", prefix=["taskset", "-c", first])["allowed"] == whole


@pytest.fixture
def dcmi(root, tmp_path, monkeypatch):
    source = root / "tests/bind/fake_dcmi.cpp"
    compiler = shutil.which("c++") or "g++"
    subprocess.run(
        [compiler, "-std=c++20", "-shared", "-fPIC", "-o", tmp_path / "libdcmi.so", source],
        check=True,
    )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))


def devices(*arguments, **environment):
    found = report("topology", *arguments, **environment)["devices"]
    return [(one["card"], one["family"], one["pci_address"], one["affinity"]) for one in found]


def test_dcmi_is_preferred_and_npu_smi_stands_in(host, live, dcmi, tmp_path):
    told = [(4, "A2", "00ab:04:00.0", "0-7"), (96, "A2", "00ab:60:00.0", "8-15")]
    assert devices() == told
    assert not (host / "asked").exists()
    bind("capture", tmp_path / "capture")
    assert devices("--host", tmp_path / "capture") == told
    assert [card for card, *_ in devices(FAKE_DCMI="busy")] == [2, 5, 96]


@pytest.mark.parametrize(
    ("board", "told"),
    [
        ("950pcie", [(0, "950", "00ab:00:00.0", "0-15"), (1, "950", "00ab:01:00.0", "16-31")]),
        ("950ub", [(0, "950", "", "0-15"), (1, "950", "", "16-31")]),
        ("950pod", [(0, "950", "", "0-15"), (1, "950", "", "")]),
    ],
)
def test_a_950_is_found_through_its_own_dcmi_calls(host, live, dcmi, tmp_path, board, told):
    assert devices(FAKE_DCMI=board) == told
    bind("capture", tmp_path / "capture", FAKE_DCMI=board)
    assert devices("--host", tmp_path / "capture") == told


def host_of_950s(folder, *affinities):
    chips = [Chip(card, affinity) for card, affinity in enumerate(affinities)]
    return write_host(folder / "950", {0: "0-31", 1: "32-63"}, chips, name="Ascend950PR")


def test_every_950_is_planned_on_either_node(tmp_path):
    host = host_of_950s(tmp_path, "0-31", "0-31", "32-63", "32-63")
    made = report("plan", "--host", host)
    assert [one["main"] for one in made["plan"]] == ["8-15", "16-23", "32-39", "40-47"]
    assert (made["uvb"], made["complete"]) == ("1-7,24-31", True)


def test_an_unbound_950_shows_in_the_exit_status(tmp_path):
    host = host_of_950s(tmp_path, "32-63", "")
    done = bind("plan", "--json", "--host", host, status=1)
    assert "device 1 cannot be bound: neither DCMI nor npu-smi" in done.stderr
    assert json.loads(done.stdout)["complete"] is False
    assert not npukit.bind.plan(host).complete
    assert report("plan", "--host", host, **{VISIBLE: "0"})["complete"]
    assert report("plan", "--host", host, "--mode", "global_slice")["complete"]

    unbound = ["--host", host, "--device", 1]
    assert bind("run", *unbound, "--", "echo", "started", status=1).stdout == ""
    assert "cannot be bound" in bind("apply", "--pid", os.getpid(), *unbound, status=1).stderr
    with pytest.raises(npukit.Error, match="device 1 cannot be bound"):
        npukit.bind.bind_cpus(1, host=host)


def test_a_failed_capture_leaves_its_folder_empty(host, tmp_path):
    folder = tmp_path / "capture"
    done = subprocess.run(
        command("capture", folder, "--host", host),
        preexec_fn=lambda: (
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        ),
        capture_output=True,
        check=False,
    )
    assert (done.returncode, list(folder.iterdir())) == (1, [])


def test_a_damaged_dcmi_table_is_named(host):
    write(host / "dcmi.txt", "0,0,0,-,-,0xd806,0-7,950DT")
    assert "dcmi.txt is damaged" in bind("plan", "--host", host, status=1).stderr
