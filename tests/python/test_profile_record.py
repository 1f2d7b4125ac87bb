"""Recording, on the simulated CANN. Each program runs in a process of its own."""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import npukit
import pytest
from npukit.profile import AclProfType, MsProfiler, TtkMsProfType, trace_spans

PRELUDE = "import os, pytest, npukit\nfrom npukit.profile import *\nOP = TtkMsProfType.OP\n"
KERNEL = """
with MsProfiler(0, "out", OP, start_step=0, export_timeout=float(os.getenv("LIMIT", 60))) as p:
    p.step()
    p.report_op_dfx(MsProfOpDfx("add", 8, "AiCore"))
"""
STORE_WORK = """
def work():
    with npukit.Store(size="1M") as store:
        for i in range(6):
            store.put(f"key{i}", bytes(256 << 10))
        store.longest_prefix(["key5"])
"""
SPANS = {"npukit.look_up", "npukit.copy", "npukit.evict"}
CLEAN_UP = ["aclprofStop", "aclprofDestroyConfig", "aclprofFinalize"]


class Cann:
    def __init__(self, python, home):
        self.python, self.home = python, home

    def run(self, program, **environment):
        return self.python(PRELUDE + program, **environment)

    def cli(self, *arguments, status=0):
        command = [Path(sys.executable).with_name("npukit"), "profile", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        return done

    def summary(self, path="out"):
        return json.loads(self.cli("summary", path, "--json").stdout)

    def event_names(self, path="out"):
        self.cli("trace", path, "-o", "trace.json")
        return {e["name"] for e in json.loads(Path("trace.json").read_text())["traceEvents"]}

    def log(self):
        return Path("log").read_text().splitlines() if Path("log").exists() else []

    def calls(self):
        return [line.split()[0] for line in self.log()]


@pytest.fixture
def cann(python, root, tmp_path, monkeypatch):
    home = tmp_path / "cann"
    shutil.copytree(root / "build/release/tests/simulator/cann", home)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.setenv("ASCEND_HOME_PATH", str(home))
    monkeypatch.setenv("NPUKIT_SIM_PROF_LOG", str(tmp_path / "log"))
    simulated = Cann(python, home)
    yield simulated
    assert "violation" not in simulated.calls(), simulated.log()


@pytest.mark.parametrize("version", ["7.0", "8.5"])
def test_the_chosen_steps_reach_the_summary(cann, version):
    if version == "7.0":
        (cann.home / "tools/profiler/bin/msprof").unlink()
    program = """
with MsProfiler([0, 1], "结果 1", OP, [AclProfType.AICPU], 2, steps=2, ranges=True,
                metrics=AiCoreProfMetrics.MEMORY_UB) as p:
    for step in range(6):
        p.step()
        assert p.recording == (step in (2, 3))
        with p.range(f"step {step}"), p.range("长" * 100):
            p.report_op_dfx(MsProfOpDfx(f"算子{step}", 48, "VectorCore"))
"""
    cann.run(program, NPUKIT_SIM_VERSION=version)
    assert "aclprofCreateConfig devices=0,1 metrics=5 types=0x9e" in cann.log()
    report = "MsprofReportCompactInfo name=算子2 task_type=2 op_type=算子2 block_dim=48 flag=0"
    assert report in cann.log()
    exports = ["msprof.py", "msprof.py"] if version == "7.0" else ["msprof"]
    assert cann.calls()[-3 - len(exports) :] == CLEAN_UP + exports
    assert [line["op_type"] for line in cann.summary("结果 1")["op_types"]] == ["算子2", "算子3"]
    steps = {name for name in cann.event_names("结果 1") if name.startswith("step")}
    assert steps == {"step 2", "step 3"}


def test_ttk_defaults_and_task_types(cann):
    cann.run("""
with MsProfiler(1, "out", TtkMsProfType.API) as p:
    p.step()
    assert not p.recording
    p.step()
    for core, ratio in [("AiCore", None), ("CubeCore", None), ("VectorCore", None),
                        ("MIX", (1, 2)), ("MIX", (1, 0)), ("MIX", (0, 1)), ("MIX", None)]:
        p.report_op_dfx(MsProfOpDfx("k", 1, core, ratio))
    with pytest.raises(ValueError, match="MSPROFTX"), p.range("not collected"):
        pass
""")
    assert "aclprofCreateConfig devices=1 metrics=1 types=0x7" in cann.log()
    types = [line.split("task_type=")[1][0] for line in cann.log() if "task_type=" in line]
    assert "".join(types) == "0024024"


def test_later_ttk_callers_name_prof_type_and_ask_for_a_result(cann):
    cann.run("""
with MsProfiler(0, result_path="op", prof_type=OP, start_step=0) as p:
    p.step()
    for _ in range(3):
        p.report_op_dfx(MsProfOpDfx("add", 8, "AiCore"))
assert p.result() == ProfileResult(10.0, source="msprof")

with MsProfiler(0, result_path="api", prof_type=TtkMsProfType.API, start_step=0) as p:
    p.step()
assert p.result(2) == ProfileResult(0.0, source="msprof")
with open("api/op_statistic_1.csv", "w") as table:
    print("OP Type,Count,Total Time(us),Min Time(us),Avg Time(us),Max Time(us)", file=table)
    print("Add,2,5,2,2.5,3", "Mul,2,2,1,1,1", "Gone,N/A,N/A,N/A,N/A,N/A", sep="\\n", file=table)
kernels = [KernelInfo("Add", 5, 2, 2.5, 3, 2), KernelInfo("Mul", 2, 2, 1, 1, 1)]
assert p.result(2) == ProfileResult(3.5, KernelDetails(kernels, 7), source="msprof")

for names in ({}, {"prof_type": OP, "ttk_prof_type": OP}):
    with pytest.raises(TypeError, match="either"):
        MsProfiler(0, "out", **names)
""")
    assert "aclprofCreateConfig devices=0 metrics=1 types=0x7" in cann.log()


@pytest.mark.parametrize("kind, is_model", [(TtkMsProfType.NONE, False), (TtkMsProfType.OP, True)])
def test_an_inert_profiler_needs_no_cann_and_touches_nothing(tmp_path, kind, is_model):
    (tmp_path / "old").touch()
    with MsProfiler(0, tmp_path, kind, start_step=0, is_model=is_model) as profiler:
        profiler.step()
        with profiler.range("ignored"):
            assert not profiler.recording
    assert (tmp_path / "old").exists()
    assert profiler.result().source == "disabled"


def test_parse_error_reads_32_bits():
    MsProfiler.parse_error(ctypes.c_uint64(0xDEAD_0000_0000), "call", "")
    with pytest.raises(RuntimeError, match=r"aclprofInit.*ACL_ERROR_PROF_ALREADY_RUN.*more"):
        MsProfiler.parse_error(100042, "aclprofInit", "more")


@pytest.mark.parametrize(
    "bad", [{"device_id": -1}, {"device_id": [0, 0]}, {"steps": 0}, {"export_timeout": 0}]
)
def test_bad_arguments(tmp_path, bad):
    good = {"device_id": 0, "result_path": tmp_path, "ttk_prof_type": TtkMsProfType.NONE}
    with pytest.raises(npukit.InvalidArgumentError):
        MsProfiler(**{**good, **bad}, extra_acl_prof_type=[AclProfType.TASK_TIME])


def test_earlier_results_are_renamed(cann):
    cann.run(KERNEL * 3)
    assert [cann.summary(path)["tasks"] for path in ("out", "out.1", "out.2")] == [1, 1, 1]
    cann.run('with MsProfiler(0, "out/", OP): pass')
    assert Path("out.3").exists() and not Path("out").exists()
    cann.run('with pytest.raises(ValueError, match="of their own"): MsProfiler(0, ".", OP)')


def test_ranks_share_a_folder_and_the_last_exports(cann):
    cann.run(f"""
import subprocess, sys
with MsProfiler(1, "out", OP, start_step=0) as first:
    first.step()
    subprocess.run([sys.executable, "-c", {PRELUDE + KERNEL!r}], check=True)
    assert "msprof" not in open("log").read()
    first.report_op_dfx(MsProfOpDfx("add", 8, "AiCore"))
""")
    assert len(cann.summary()["ranks"]) == 2 and not Path("out.1").exists()


@pytest.mark.parametrize(
    "failing, after",
    [
        ("aclprofInit", []),
        ("aclprofCreateConfig", CLEAN_UP[2:]),
        ("aclprofStart", CLEAN_UP[1:]),
        ("MsprofGetHashId", CLEAN_UP),
        ("MsprofReportApi", CLEAN_UP),
        ("MsprofReportCompactInfo", CLEAN_UP),
        *((call, CLEAN_UP[at + 1 :]) for at, call in enumerate(CLEAN_UP)),
    ],
)
def test_every_clean_up_step_runs_after_a_failure(cann, failing, after):
    program = f"with pytest.raises(RuntimeError, match='{failing}'): exec({KERNEL!r})"
    cann.run(program, NPUKIT_SIM_PROF_FAIL=failing)
    calls = [call for call in cann.calls() if call != "msprof"]
    assert calls[calls.index(failing) + 1 :] == after


def test_the_blocks_exception_wins_over_a_failed_stop(cann):
    program = KERNEL + "    raise KeyError"
    done = cann.run(
        f"with pytest.raises(KeyError): exec({program!r})", NPUKIT_SIM_PROF_FAIL="aclprofStop"
    )
    assert "aclprofStop failed" in done.stderr
    assert cann.summary()["tasks"] == 1


def test_a_forked_child_leaves_the_recording_alone(cann):
    cann.run(KERNEL + "    if os.fork() == 0: raise SystemExit\n    os.wait()")
    assert cann.calls().count("aclprofStop") == cann.calls().count("msprof") == 1


@pytest.mark.parametrize(
    "mode, cause",
    [("fail", "asked for this failure"), ("hang", "within 0.5 s"), ("nothing", "exported nothing")],
)
def test_a_failed_export_is_logged_and_can_be_retried(cann, mode, cause):
    done = cann.run(KERNEL, NPUKIT_SIM_MSPROF=mode, LIMIT="0.5" if mode == "hang" else "60")
    assert cause in done.stderr and "npukit profile export" in done.stderr
    assert "npukit profile export" in cann.cli("summary", "out", status=1).stderr
    for _ in range(2):
        cann.cli("export", "out")
    assert cann.summary()["tasks"] == 1


def wait_for_exporter(process):
    while not (pid := "".join(f.read_text() for f in Path().glob("out/*/exporter"))):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    return pid.strip()


@pytest.mark.parametrize("caller, number", [("python", signal.SIGINT), ("shell", signal.SIGTERM)])
def test_a_signal_ends_the_export_and_msprof(cann, monkeypatch, caller, number):
    handler = "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
    command = [sys.executable, "-c", PRELUDE + handler + KERNEL]
    if caller == "shell":
        Path("out/PROF_1/device_0").mkdir(parents=True)
        command = [Path(sys.executable).with_name("npukit"), "profile", "export", "out"]
    monkeypatch.setenv("NPUKIT_SIM_MSPROF", "hang")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        pid = wait_for_exporter(process)
        process.send_signal(number)
        assert "interrupted; the raw data is kept" in process.stderr.read()
    assert process.returncode == -number
    assert not Path("/proc", pid).exists()


@pytest.mark.parametrize("msprof, status", [("hang", 0), ("stubborn", 0), ("stubborn", 130)])
def test_one_signal_ends_the_export_of_a_record(cann, monkeypatch, msprof, status):
    monkeypatch.setenv("NPUKIT_SIM_MSPROF", msprof)
    command = [Path(sys.executable).with_name("npukit"), "profile", "record", "-o", "out", "--"]
    with subprocess.Popen(
        [*command, "sh", "-c", f"exit {status}"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_for_exporter(process)
        os.killpg(process.pid, signal.SIGINT)  # As Ctrl-C does.
        # The pipes close only when the last of msprof's processes has gone.
        assert "interrupted; the raw data is kept" in process.communicate(timeout=20)[1]
    assert process.returncode == (status or 1)
    assert cann.calls() == ["msprof"]


def test_missing_pieces_are_named(cann):
    shutil.rmtree(cann.home / "tools")
    assert "cannot find msprof" in cann.run(KERNEL).stderr
    (cann.home / "lib64/libmsprofiler.so").unlink()
    cann.run('with pytest.raises(RuntimeError, match="libmsprofiler"): MsProfiler(0, "out", OP)')
    assert not Path("out.1").exists()


@pytest.mark.parametrize("version", ["7.0", "8.5"])
def test_record_keeps_the_words_and_the_status(cann, monkeypatch, version):
    monkeypatch.setenv("NPUKIT_SIM_VERSION", version)
    words = ["a b", "it's $HOME `x`", "", "--json", "新\n行"]
    program = f"import npukit, sys\n{STORE_WORK}\nwork()\nassert sys.argv[1:] == {words}\nexit(7)"
    flags = ["-o", "out", "--metrics", "memoryub", "--store-spans", "--json"]
    done = cann.cli("record", *flags, "--", sys.executable, "-c", program, *words, status=7)
    assert json.loads(done.stdout)["exported"]
    assert "--aic-metrics=MemoryUB" in cann.log()[0]
    assert cann.event_names() >= SPANS


def test_record_reports_failures(cann, monkeypatch):
    cann.cli("record", status=2)
    cann.cli("record", "--metrics", "speed", "--", "true", status=2)
    cann.cli("record", "--", "no-such-program", status=127)
    monkeypatch.setenv("NPUKIT_SIM_MSPROF", "partial")
    assert "no timeline); the raw data" in cann.cli("record", "--", "true", status=1).stderr
    monkeypatch.setenv("NPUKIT_SIM_MSPROF", "hang")
    assert "retry" in cann.cli("record", "--timeout", "0.2s", "--", "true", status=1).stderr


def test_a_terminated_record_ends_its_command(cann):
    program = "trap 'echo ended; exit' TERM; echo ready; for i in $(seq 300); do sleep 0.1; done"
    command = [Path(sys.executable).with_name("npukit"), "profile", "record", "--", "sh", "-c"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, program], **pipes) as process:
        assert process.stdout.readline() == "ready\n"
        process.terminate()
        assert process.stdout.read() == "ended\n"
        assert "npukit profile export" in process.stderr.read()
    assert process.returncode == 1


def test_store_spans_are_ranges_only_while_recording(cann):
    cann.run(f"""{STORE_WORK}
with MsProfiler(0, "out", OP, start_step=0, store_spans=True) as p:
    p.step()
    work()
work()
""")
    assert cann.calls()[-1] == "msprof"
    assert cann.event_names() >= SPANS


def test_store_spans_from_the_environment(cann):
    cann.run(STORE_WORK + "work()", NPUKIT_SPANS="spans")
    assert len(list(Path("spans").iterdir())) == 1
    assert cann.event_names("spans") >= SPANS


def test_reads_have_their_spans(store, tmp_path):
    def spans(call, *arguments):
        with trace_spans(tmp_path / "spans.json"):
            call(*arguments)
        events = json.loads((tmp_path / "spans.json").read_text())
        return {event["name"] for event in events if event["ph"] == "X"}

    store.put("key", b"small")
    assert spans(store.view, "key") == spans(store.longest_prefix, ["key"]) == {"npukit.look_up"}
    assert spans(store.get, "key") == {"npukit.look_up", "npukit.copy"}
    assert spans(store.get_into, "key", bytearray(5)) == {"npukit.look_up", "npukit.copy"}


def test_store_spans_of_one_block(store, tmp_path):
    for name in ("first.json", "second.json"):
        store.longest_prefix(["before"])
        with trace_spans(tmp_path / name):
            store.longest_prefix(["within"])
            with pytest.raises(npukit.BusyError), trace_spans(tmp_path / "nested.json"):
                pass
        events = json.loads((tmp_path / name).read_text())
        assert [event["name"] for event in events if event["ph"] == "X"] == ["npukit.look_up"]
