"""Binding real threads, on any machine with 2 CPUs. The interrupts are files in a capture.

`./run test numa` covers what needs more: the runtime's threads, pages and real interrupts.
"""

import json
import os
import signal
import subprocess
import sys

import pytest
from bind.driving import bind, command, eventually, report
from bind.hosts import Chip, write, write_host

CPUS = tuple(sorted(os.sched_getaffinity(0)))
MAIN = CPUS[-1:]
UNBOUND_IRQS = ["000000ff", "000000ff"]

pytest_plugins = ["bind.driving"]
pytestmark = [
    pytest.mark.usefixtures("journals"),
    pytest.mark.skipif(len(CPUS) < 2, reason="a binding shows only with 2 CPUs"),
]


@pytest.fixture
def host(tmp_path):
    """One device, whose one main CPU is real. CPUs from 4000 fill the other roles."""
    cpus = f"{CPUS[0]},{CPUS[-1]},4000-4002"
    return write_host(tmp_path / "a host", {0: cpus}, [Chip(0, cpus)], cores=[(CPUS[0], 4000)])


@pytest.fixture
def target(host):
    return "--host", host, "--device", 0


def irq_masks(host):
    return [(host / f"proc/irq/{irq}/smp_affinity").read_text().strip() for irq in (101, 103)]


def findings():
    """The kinds that `check` finds, but for an irqbalance of this machine's own."""
    done = subprocess.run(command("check", "--json"), capture_output=True, check=False)
    kinds = [finding["kind"] for finding in json.loads(done.stdout)["findings"]]
    assert done.returncode == (3 if kinds else 0)
    return [kind for kind in kinds if kind != "irqbalance"]


def test_apply_check_and_undo(host, target, workers):
    worker = workers()
    worker.ask(f"start('a) (b c', 2), start('pinned', cpus=[{CPUS[0]}])")
    before = worker.masks()
    assert not report("check", "--pid", worker.pid, *target, status=3)["ok"]

    rehearsed = report("apply", "--pid", worker.pid, *target, "--dry-run")
    assert (worker.masks(), irq_masks(host)) == (before, UNBOUND_IRQS)
    assert report("apply", "--pid", worker.pid, *target)["changes"] == rehearsed["changes"]
    assert worker.all_masks() == {MAIN}
    assert [int(mask.replace(",", ""), 16) for mask in irq_masks(host)] == [1 << CPUS[0], 1 << 4000]
    assert report("apply", "--pid", worker.pid, *target)["changes"] == []
    assert findings() == []

    os.sched_setaffinity(worker.pid, CPUS[:1])
    assert findings() == ["drift"]
    os.sched_setaffinity(worker.pid, MAIN)

    worker.ask("start('later')")
    assert report("undo")["pids"] == [worker.pid]
    assert (worker.masks(), irq_masks(host)) == ({**before, "later": {CPUS}}, UNBOUND_IRQS)
    assert "Nothing to undo" in bind("undo").stdout


def test_a_thread_that_cannot_be_bound_rolls_all_back(host, target, workers, journals):
    worker = workers()
    worker.ask("start('other'), start('acl_thread')")
    assert "CPUs 4001" in bind("apply", "--pid", worker.pid, *target, status=1).stderr
    assert (worker.all_masks(), irq_masks(host)) == ({CPUS}, UNBOUND_IRQS)
    assert not list(journals.glob("*.journal"))


def test_interrupts_that_cannot_be_moved_are_skipped(host, target, workers):
    (host / "proc/irq/101/smp_affinity").unlink()
    worker = workers()
    assert (
        "Skipped SQ interrupt 101: cannot write"
        in bind("apply", "--pid", worker.pid, *target).stdout
    )
    assert worker.all_masks() == {MAIN}
    assert findings() == []


def test_threads_may_start_and_end_meanwhile(target, workers):
    worker = workers()
    worker.ask("[churn() for _ in range(4)]")
    for _ in range(5):
        bind("apply", "--pid", worker.pid, *target)
        assert worker.all_masks() == {MAIN}
        bind("undo")
        assert worker.all_masks() == {CPUS}


def test_undo_after_a_kill_in_mid_apply(host, target, workers):
    worker = workers()
    worker.ask("start('other', 300)")
    for _ in range(3):
        with subprocess.Popen(command("apply", "--pid", worker.pid, *target)) as applying:
            while applying.poll() is None and len(os.sched_getaffinity(worker.pid)) > 1:
                pass
            applying.kill()
        assert MAIN in worker.all_masks()
        bind("undo")
        assert (worker.all_masks(), irq_masks(host)) == ({CPUS}, UNBOUND_IRQS)


def test_workers_of_one_device_overlap_and_the_last_restores_its_interrupts(host, target, workers):
    pids = [workers().pid for _ in range(3)]
    applying = [subprocess.Popen(command("apply", "--pid", pid, *target)) for pid in pids]
    assert [process.wait() for process in applying] == [0, 0, 0]
    assert findings() == ["overlap"] * 3
    for pid in pids:
        assert irq_masks(host) != UNBOUND_IRQS
        bind("undo", "--pid", pid)
    assert irq_masks(host) == UNBOUND_IRQS


def test_a_restarted_worker_inherits_the_first_masks(host, target, workers, journals):
    for _ in range(2):
        worker = workers()
        bind("apply", "--pid", worker.pid, *target)
        worker.end()
    assert len(list(journals.glob("*.journal"))) == 1
    bind("undo")
    assert irq_masks(host) == UNBOUND_IRQS


@pytest.mark.parametrize(
    ("old", "new", "status", "phrase"),
    [
        ("boot ", "boot earlier-", 0, "before the last reboot"),
        ("journal 1", "journal 2", 1, "format version 2"),
        ("end\n", "", 1, "cut short"),
        ("masks ", "masks x", 1, "line 5 is damaged"),
    ],
)
def test_a_foreign_journal_is_not_used(host, target, workers, journals, old, new, status, phrase):
    worker = workers()
    bind("apply", "--pid", worker.pid, *target)
    bound = irq_masks(host)
    (journal,) = journals.glob("*.journal")
    journal.write_text(journal.read_text().replace(old, new))
    done = bind("undo", status=status)
    assert phrase in done.stdout + done.stderr
    assert (worker.all_masks(), irq_masks(host)) == ({MAIN}, bound)


def test_irqbalance_is_reported_and_left_running(target, workers):
    balancer = workers()
    balancer.ask("Path('/proc/self/comm').write_text('irqbalance')")
    warnings = bind("apply", "--pid", workers().pid, *target).stderr
    assert "--banirq=101 --banirq=103" in warnings
    assert report("check", status=3)["findings"][0]["kind"] == "irqbalance"
    assert balancer.process.poll() is None


def test_the_rank_counts_in_the_workers_own_device_list(host, workers):
    worker = workers("env", "ASCEND_RT_VISIBLE_DEVICES=7")
    assert (
        "no device 7"
        in bind("apply", "--pid", worker.pid, "--host", host, "--rank", 0, status=1).stderr
    )


def test_a_950_worker_has_one_role_and_no_interrupts(tmp_path, workers):
    nodes = {0: f"{CPUS[0]}", 1: f"{CPUS[-1]},4000-4006"}
    host = write_host(tmp_path / "950", nodes, [Chip(0, nodes[1])], name="Ascend950DT")
    worker = workers()
    worker.ask("start('acl_thread')")
    applied = report("apply", "--pid", worker.pid, "--host", host, "--device", 0)
    assert (applied["plan"]["acl"], applied["plan"]["sq_irq"]) == ("", None)
    assert (worker.all_masks(), irq_masks(host)) == ({MAIN}, UNBOUND_IRQS)


def test_run_starts_bound_and_passes_on_arguments_and_status(host, target):
    words = ["", "--json", "a b", "[x,y]", "{}", "%%", "--", "++", "plan"]
    program = "import os, sys; print(*os.sched_getaffinity(0), sys.argv[1:]); sys.exit(7)"
    done = bind("run", *target, "--", sys.executable, "-c", program, *words, status=7)
    assert done.stdout == f"{MAIN[0]} {words}\n"
    assert irq_masks(host) == UNBOUND_IRQS
    assert bind("run", *target, "--", "echo", "{}").stdout == "{}\n"
    assert report("run", "--host", host, "--", "echo", LOCAL_RANK="0")["exit_status"] == 0
    assert "LOCAL_RANK" in bind("run", "--host", host, "--", "true", status=1).stderr
    assert "cannot run no-such" in bind("run", *target, "--", "no-such", status=127).stderr
    assert "cannot run /dev/null" in bind("run", *target, "--", "/dev/null", status=126).stderr
    assert irq_masks(host) == UNBOUND_IRQS


def test_run_passes_on_signals_and_can_be_undone(target, workers, journals):
    worker = workers(*command("run", *target, "--"))
    eventually(lambda: list(journals.glob(f"{worker.pid}-*")))
    bind("undo")
    assert worker.all_masks() == {CPUS}
    worker.process.terminate()
    assert worker.process.wait() == 128 + signal.SIGTERM


@pytest.mark.parametrize("worker_is_loaded_first", [False, True])
@pytest.mark.parametrize("switch", ["0", "1"])
def test_the_vllm_plugin_replaces_the_binder(
    host, tmp_path, python, switch, worker_is_loaded_first
):
    write(tmp_path / "vllm_ascend/cpu_binding.py", "def bind_cpus(rank_id): print('theirs')")
    write(tmp_path / "vllm_ascend/worker.py", "from vllm_ascend.cpu_binding import bind_cpus")
    program = f"""
import functools, os, npukit.bind
from npukit.bind.vllm_plugin import register
npukit.bind.bind_cpus = functools.partial(npukit.bind.bind_cpus, host={str(host)!r})
{"import vllm_ascend.worker" if worker_is_loaded_first else ""}
register()
register()
import vllm_ascend.worker
vllm_ascend.worker.bind_cpus(0)
print(len(os.sched_getaffinity(0)))
"""
    done = python(program, PYTHONPATH=str(tmp_path), NPUKIT_BIND=switch)
    assert done.stdout.split() == (["1"] if switch == "1" else ["theirs", str(len(CPUS))])


@pytest.mark.parametrize(
    ("visible", "in_use", "arguments", "device"),
    [
        ("", 2, "0", 2),  # Rank 0 of a second data-parallel engine.
        ("1,3", 1, "0", 3),
        ("1,3", None, "1", 3),  # No device is set yet.
        ("", 2, "0, npu_id=1", 1),
    ],
)
def test_the_vllm_plugin_binds_for_the_device_in_use(
    tmp_path, python, visible, in_use, arguments, device
):
    host = write_host(tmp_path / "host", {0: "0-19"}, [Chip(card, "0-19") for card in range(4)])
    write(tmp_path / "vllm_ascend/cpu_binding.py", "def bind_cpus(rank_id): ...")
    write(tmp_path / "torch/__init__.py", "from . import npu")
    write(
        tmp_path / "torch/npu.py",
        f"def is_initialized(): return {in_use is not None}\ndef current_device(): return {in_use}",
    )
    program = f"""
import sys, torch, npukit.bind, vllm_ascend.cpu_binding as theirs
from npukit.bind.vllm_plugin import register
def choose(rank_id, npu_id, migrate):
    print(npukit.bind.plan({str(host)!r}).devices[rank_id].device if npu_id is None else npu_id)
    sys.exit()
npukit.bind.bind_cpus = choose
register()
theirs.bind_cpus({arguments})
"""
    done = python(
        program, PYTHONPATH=str(tmp_path), NPUKIT_BIND="1", ASCEND_RT_VISIBLE_DEVICES=visible
    )
    assert int(done.stdout) == device
