"""Binding under a real kernel: `./run test numa` runs this in a guest of 2 nodes with 6 CPUs each.

npu-smi is simulated. The interrupts are real ones of two virtio devices, under the NPU's names.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest
from bind.driving import bind, command, eventually, report
from bind.hosts import Chip, write_host, write_npu_smi

pytest_plugins = ["bind.driving"]
pytestmark = pytest.mark.skipif(
    "NPUKIT_TEST_GUEST" not in os.environ, reason="it moves real interrupts: ./run test numa"
)

ADDRESSES = ["0000:00:10.0", "0000:00:11.0"]
EVERY_CPU = tuple(range(12))
BOUND = [
    {"python": {(2, 3)}, "other": {(2, 3)}, "acl_thread": {(4,)}, "release_thread": {(5,)}},
    {"python": {(8, 9)}, "other": {(8, 9)}, "acl_thread": {(10,)}, "release_thread": {(11,)}},
]
START_THREADS = "start('other', 2), start('acl_thread'), start('release_thread')"


def irqs_of(device):
    return sorted(map(int, os.listdir(f"/sys/bus/pci/devices/{ADDRESSES[device]}/msi_irqs")))


def irq_masks(device):
    return [
        Path(f"/proc/irq/{irq}/smp_affinity_list").read_text().strip() for irq in irqs_of(device)
    ]


def usage(worker, address):
    """The memory policy of a mapping, and the nodes that hold its pages."""
    lines = Path(f"/proc/{worker.pid}/numa_maps").read_text()
    line = re.search(f"^{address:x} .*", lines, re.MULTILINE)[0]
    return line.split()[1], {int(node) for node in re.findall(r" N(\d+)=", line)}


def kinds(checked):
    return {finding["kind"] for finding in checked["findings"]}


@pytest.fixture(scope="module", autouse=True)
def npu_host(tmp_path_factory):
    root = tmp_path_factory.mktemp("host")
    chips = [Chip(3, "0-5", address=ADDRESSES[0]), Chip(7, "6-11", address=ADDRESSES[1])]
    write_host(root, {0: "0-5", 1: "6-11"}, chips)
    table = Path("/proc/interrupts").read_text()
    for device in (0, 1):
        for irq, name in zip(
            irqs_of(device), ["sq_send_trigger_irq", "cq_update_irq"], strict=True
        ):
            table = re.sub(rf"^( *{irq}:.* )\S+$", rf"\g<1>{name}", table, flags=re.MULTILINE)
    (root / "interrupts").write_text(table)
    subprocess.run(["mount", "--bind", root / "interrupts", "/proc/interrupts"], check=True)
    os.environ["PATH"] += f":{write_npu_smi(root)}"


@pytest.fixture(autouse=True)
def interrupts_end_as_they_began(journals):
    before = irq_masks(0), irq_masks(1)
    yield
    bind("undo")
    assert (irq_masks(0), irq_masks(1)) == before


def test_apply_moves_threads_pages_and_interrupts_and_undo_restores(workers):
    worker = workers("taskset", "-c", "0-5")
    worker.ask(START_THREADS + ", start('pinned', cpus=[1])")
    private, shared, sysv = worker.ask("allocate(16), allocate(2, 'shared'), allocate(2, 'sysv')")
    before = worker.masks(), irq_masks(0), irq_masks(1)
    target = ("--pid", worker.pid, "--device", 1)

    assert report("apply", *target, "--migrate", "--dry-run")["migrated_bytes"] >= 16 << 20
    assert (worker.masks(), irq_masks(0), irq_masks(1)) == before

    assert report("apply", *target)["skipped"] == []
    assert worker.masks() == {**BOUND[1], "pinned": {(8, 9)}}
    assert (irq_masks(0), irq_masks(1)) == (before[1], ["6", "7"])
    assert usage(worker, private)[1] == {0}
    assert kinds(report("check", status=3)) == {"remote_pages"}

    assert report("apply", *target, "--migrate")["migrated_bytes"] >= 16 << 20
    assert [usage(worker, address)[1] for address in (private, shared, sysv)] == [{1}, {0}, {0}]
    assert report("check")["ok"]

    Path(f"/proc/irq/{irqs_of(1)[0]}/smp_affinity_list").write_text("3")
    assert "SQ interrupt" in bind("check", status=3).stdout

    assert report("undo")["pids"] == [worker.pid]
    assert (worker.masks(), irq_masks(0), irq_masks(1)) == before


def test_run_prefers_the_node_and_binds_threads_as_they_appear(workers, monkeypatch):
    before = irq_masks(1)
    monkeypatch.setenv("LOCAL_RANK", "1")
    # The worker is a grandchild, as under a launch script.
    worker = workers(*command("run", "--", "sh", "-c", '"$@"; exit', "sh"))
    assert irq_masks(1) == ["6", "7"]
    assert usage(worker, worker.ask("allocate(2)")) == ("prefer:1", {1})
    worker.ask(START_THREADS)
    eventually(lambda: worker.masks() == BOUND[1])
    assert report("check")["ok"]
    worker.end()
    assert irq_masks(1) == before


def test_workers_that_bind_at_once_each_get_their_own(workers):
    pair = [workers(), workers()]
    for worker in pair:
        worker.ask(START_THREADS)
    applying = [
        subprocess.Popen(command("apply", "--pid", worker.pid, "--rank", rank))
        for rank, worker in enumerate(pair)
    ]
    assert [process.wait() for process in applying] == [0, 0]
    assert [worker.masks() for worker in pair] == BOUND
    assert (irq_masks(0), irq_masks(1)) == (["0", "1"], ["6", "7"])

    bind("undo", "--pid", pair[0].pid)
    assert pair[0].all_masks() == {EVERY_CPU}
    assert (pair[1].masks(), irq_masks(1)) == (BOUND[1], ["6", "7"])


def test_bind_cpus_migrates_and_a_second_call_is_no_narrower(workers):
    worker = workers("taskset", "-c", "0")  # As OMP_PROC_BIND leaves it.
    worker.ask(START_THREADS)
    address = worker.ask("allocate(2)")
    call = "__import__('npukit.bind').bind.bind_cpus"
    first = worker.ask(f"{call}(1, migrate=False)")
    assert (worker.masks(), usage(worker, address)[1]) == (BOUND[1], {0})
    second = worker.ask(f"{call}(1)")
    assert (worker.masks(), usage(worker, address)[1]) == (BOUND[1], {1})
    assert (second["plan"], second["changes"]) == (first["plan"], [])


def test_a_container_without_rights_still_binds_threads_inside_its_cpuset(workers):
    Path("/sys/fs/cgroup/cgroup.subtree_control").write_text("+cpuset")
    group = Path("/sys/fs/cgroup/container")
    group.mkdir()
    (group / "cpuset.cpus").write_text("7-11")
    (group / "cpuset.mems").write_text("0")
    worker = workers("taskset", "-c", "0")
    (group / "cgroup.procs").write_text(str(worker.pid))
    worker.ask("start('acl_thread'), allocate(2)")
    before = irq_masks(1)
    confined = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -Br /proc/irq /proc/irq && exec "$@"',
        "sh",
    ]

    applied = report("apply", "--pid", worker.pid, "--device", 1, "--migrate", prefix=confined)
    assert worker.masks() == {"python": {(9,)}, "acl_thread": {(10,)}}
    assert irq_masks(1) == before
    sq, cq, pages = applied["skipped"]
    assert "Read-only" in sq["why"] and "Read-only" in cq["why"]
    assert pages["what"] == "page migration"
    assert "too few CPUs" in bind("apply", "--pid", worker.pid, "--device", 0, status=1).stderr


def test_undo_leaves_alone_a_process_that_took_over_the_pid(workers):
    first = workers()
    bind("apply", "--pid", first.pid, "--device", 0)
    first.end()
    Path("/proc/sys/kernel/ns_last_pid").write_text(str(first.pid - 1))
    second = workers("taskset", "-c", "2,3")
    assert second.pid == first.pid
    assert report("undo")["pids"] == []
    assert second.all_masks() == {(2, 3)}


def test_a_950_worker_gets_a_cluster_and_the_pollers_node_0(workers, tmp_path):
    host = write_host(
        tmp_path / "950", {0: "0-3", 1: "4-11"}, [Chip(0, "4-11")], name="Ascend950DT"
    )
    worker, driver = workers(), workers()
    worker.ask("start('acl_thread')")
    driver.ask("start('uvb_poll_window_thread')")
    bind("apply", "--pid", worker.pid, "--device", 0, "--host", host)
    assert worker.all_masks() == {EVERY_CPU[4:]}
    assert driver.masks() == {"python": {EVERY_CPU}, "uvb_poll_window": {(1, 2, 3)}}
    bind("undo")
    assert worker.all_masks() == driver.all_masks() == {EVERY_CPU}


def test_a_capture_of_the_live_host_gives_the_same_plan(tmp_path):
    bind("capture", tmp_path / "capture")
    live = report("plan")
    assert report("plan", "--host", tmp_path / "capture") == live
    assert [[plan["sq_irq"], plan["cq_irq"]] for plan in live["plan"]] == [irqs_of(0), irqs_of(1)]
