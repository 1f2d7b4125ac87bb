"""What `profile summary` and `efficiency` conclude about tasks, steps, ranks and kernels."""

import json
import random
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from tests.profile.jobs import (
    FORMS,
    Task,
    answer,
    job,
    run,
    save_database,
    save_ranks,
    save_table,
    save_timeline,
)

each_form = pytest.mark.parametrize("form", FORMS)
STEADY = (20, 400, 100)


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def finding(result, kind):
    (found,) = (each["message"] for each in result["findings"] if each["kind"] == kind)
    return found


def parts(step):
    return step["step"], step["idle_us"], step["compute_us"], step["exposed_communication_us"]


@pytest.mark.parametrize("save", [save_table, save_timeline])
def test_a_task_of_type_other_goes_by_its_name(save):
    names = ["Conv2D1", "GEMM_V2", "MemSet", "MEMCPY_ASYNC", "EVENT_WAIT", "Notify Wait"]
    tasks = [Task(name, 100 * at, 10, "Other") for at, name in enumerate(names)]
    result = answer("summary", save("file", tasks))
    assert [kernel["name"] for kernel in result["kernels"]] == names[:3]
    assert (result["total_task_time_us"], result["warnings"]) == (30, [])


def test_a_kernel_of_a_new_type_counts_and_is_named():
    result = answer("summary", save_timeline("t.json", [Task("Fused", 0, 10, "SIMT")]))
    assert result["tasks"] == 1 and "'SIMT' count as compute" in result["warnings"][0]


@each_form
@pytest.mark.parametrize(
    "kernel, core", [("allreduceAicpuKernel", "AI_CPU"), ("allreduceAivKernel", "AI_VECTOR_CORE")]
)
def test_the_kernel_that_runs_a_collective_counts_once(form, kernel, core):
    tasks = [
        Task("MatMul", 0, 400),
        Task(kernel, 400, 600, core),
        Task("hcom_allReduce__1_0_1", 410, 590, "HCCL"),
        Task(kernel, 2000, 50, core),  # This one has no collective of its own in the file.
    ]
    result = answer("summary", FORMS[form](form, tasks))
    assert (result["tasks"], result["total_task_time_us"]) == (1, 400)
    assert (result["communication_tasks"], result["communication_task_time_us"]) == (2, 640)
    assert "ai_cpu" not in [each["kind"] for each in result["findings"]]


def moe_rank(late_by, wait, layers, clock=0):
    return [
        task
        for at in range(clock, clock + 2000 * layers, 2000)
        for task in (
            Task("Attention", at + late_by, 400),
            Task("MoeDistributeDispatchV2", at + late_by + 400, 40 + wait, "MIX_AIV"),
            Task("MoeDistributeCombineV2", at + 1500, 40, "MIX_AIV"),
        )
    ]


@each_form
@pytest.mark.parametrize("layers, clock", [(3, 0), (3, 10**7), (5, 0)])
def test_ranks_wait_for_a_late_one_within_moe_kernels(form, layers, clock):
    ranks = [moe_rank(0, 900, layers), moe_rank(900, 0, 3, clock), moe_rank(300, 600, 3)]
    result = answer("summary", save_ranks("p", ranks, form))
    assert result["total_task_time_us"] == 400 * (layers + 6)
    assert result["slowest_rank"]["rank"] == 1
    waits = [(rank["wait_us"], rank["waited_for_us"]) for rank in result["ranks"]]
    assert waits == [(2700, 0), (0, 4500), (1800, 0)]
    dispatch = result["collectives"][0]
    assert (dispatch["transfer_us"], dispatch["waited_for"]) == (360, "rank1")
    assert "look at the late rank's host" in finding(result, "late_rank")


def test_a_rank_that_is_late_for_its_compute():
    result = answer(
        "summary", save_ranks("p", [job([(0, 400, 500)] * 3), job([(0, 800, 100)] * 3)])
    )
    assert "more to compute" in finding(result, "late_rank")
    assert (result["wait_us"], result["transfer_us"]) == (1200, 600)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("spread, late_by", [(0.04, 0), (0.2, 0), (0.04, 100)])
def test_among_many_ranks_only_one_that_is_late_beyond_chance_is_named(seed, spread, late_by):
    rng = random.Random(seed)
    ranks = [[] for _ in range(16)]
    for _ in range(40):
        times = [round(400 * rng.gauss(1, spread)) + late_by * (rank == 5) for rank in range(16)]
        for steps, time in zip(ranks, times, strict=True):
            steps.append((20, time, max(times) - time + 100))
    findings = answer("summary", save_ranks("p", map(job, ranks)))["findings"]
    late = [each["message"].split()[0] for each in findings if each["kind"] == "late_rank"]
    assert late == (["rank5"] if late_by else [])


def test_a_receive_waits_for_its_send():
    ranks = [
        [Task("hcom_receive__5_0_1", 0, 900, "HCCL")],
        [Task("hcom_send__5_0_1", 800, 100, "HCCL")],
    ]
    assert answer("summary", save_ranks("p", ranks))["ranks"][1]["waited_for_us"] == 800


def test_ranks_that_take_turns_at_being_last_are_not_late():
    ranks = [job([(0, 400, 200), (100, 400, 100)]), job([(100, 400, 100), (0, 400, 200)])]
    result = answer("summary", save_ranks("p", ranks))
    assert result["wait_us"] == 200
    assert "late_rank" not in [each["kind"] for each in result["findings"]]


@pytest.mark.parametrize("source", ["communication.json", "analysis.db"])
def test_one_rank_takes_the_profilers_own_split(source):
    name = "hcom_allReduce__7_1_1"
    save_table("kernel_details.csv", job([(0, 400, 1000)]))
    assert answer("summary", ".")["wait_us"] is None
    if source.endswith("json"):
        times = {"Communication Time Info": {"Transit Time(ms)": 0.25, "Wait Time(ms)": 6e-1}}
        listed = {f"{name}@1237": times, "Total Op Info": times}
        Path(source).write_text(json.dumps({"step1": {"p2p": {}, "collective": listed}}))
    else:
        with closing(sqlite3.connect(source)) as database, database:
            database.execute(
                "CREATE TABLE CommAnalyzerTime (hccl_op_name, transit_time, wait_time)"
            )
            database.execute("INSERT INTO CommAnalyzerTime VALUES (?, 0.25, 0.6)", [name])
    result = answer("summary", ".")
    assert (result["wait_us"], result["transfer_us"]) == (600, 250)
    Path(source).write_text("[1, x")
    result = answer("summary", ".")
    assert result["complete"] and "collectives are left out" in result["warnings"][0]


@pytest.mark.parametrize("first", [1, 50])
def test_ranks_with_unequal_steps_are_compared_by_the_step(first):
    ranks = [job([(2, 130, 0)] * 2), job([(2, 100, 0)] * 4, first)]
    result = answer("summary", save_ranks("p", ranks))
    assert result["slowest_rank"]["rank"] == 0
    assert "30.00 us (30.0%) longer a step" in finding(result, "slow_rank")


@each_form
def test_steps_and_their_outliers(form):
    steps = [STEADY, STEADY, (900, 400, 100), STEADY, (20, 400, 350), STEADY, (25, 420, 100)]
    result = answer("summary", FORMS[form](form, job(steps)))
    expected = [(1, 0, 400, 100), *((step, *times) for step, times in enumerate(steps[1:], 2))]
    assert [parts(step) for step in result["steps"]] == expected
    assert [parts(step) for step in result["ranks"][0]["steps"]] == expected
    assert {step["step"]: step["outlier"] for step in result["steps"] if step["outlier"]} == {
        3: {"excess_us": 880, "cause": "idle"},
        5: {"excess_us": 250, "cause": "communication"},
    }
    assert "`--steps 3`" in finding(result, "slow_steps")
    assert "+880.00 us, idle" in run("summary", form, "--limit", "1").stdout


@each_form
def test_selecting_steps(form):
    FORMS[form](form, job([(0, 4000, 0), STEADY, (20, 9000, 0), (30, 200, 50)]))
    result = answer("summary", form, "--steps", "2,4-")
    assert [parts(step) for step in result["steps"]] == [(2, *STEADY), (4, 30, 200, 50)]
    assert (result["tasks"], result["total_task_time_us"]) == (4, 600)
    assert (result["timeline"]["span_us"], result["timeline"]["idle_us"]) == (800, 50)
    assert result["kernels"][0]["max_us"] == 300
    assert "first is 1, and its last 4" in run("summary", form, "--steps", "9", status=1).stderr


def test_selecting_a_range_of_time():
    save_table("a.csv", job([STEADY] * 4))
    result = answer("summary", "a.csv", "--from", "350us", "--to", "1.1ms")
    assert [step["step"] for step in result["steps"]] == [2]
    assert result["timeline"] == {
        "span_us": 750,
        "compute_us": 560,
        "communication_us": 150,
        "exposed_communication_us": 150,
        "idle_us": 40,
    }
    assert (result["tasks"], result["communication_tasks"]) == (4, 1)
    assert "it ends 2.06 ms after" in run("summary", "a.csv", "--from", "1", status=1).stderr


@pytest.mark.parametrize(
    "options",
    [
        "--steps 3-1",
        "--steps x",
        "--steps -3",
        "--from soon",
        "--from 2 --to 1",
        "--steps 1 --to 1",
    ],
)
def test_a_bad_selection_is_wrong_usage(options):
    assert options.split()[0] in run("summary", "a.csv", *options.split(), status=2).stderr


def test_a_server_that_marks_no_steps():
    save_table("a.csv", [replace(task, step=None) for task in job([STEADY] * 3)])
    assert "--step-end" in run("summary", "a.csv", "--steps", "1", status=1).stderr
    result = answer("summary", "a.csv", "--step-end", "ArgMax", "--steps", "2-")
    assert [parts(step) for step in result["steps"]] == [(2, *STEADY), (3, *STEADY)]
    assert "named 'Top'" in run("summary", "a.csv", "--step-end", "Top", status=1).stderr


@each_form
@pytest.mark.parametrize("ranks, devices", [(1, 1), (3, 1), (2, 2)])
def test_our_own_trace_reads_as_its_profile(form, ranks, devices):
    def tasks(rank):
        steps = [(20, 400 + 90 * rank, 300 - 90 * rank)] * 3
        return [replace(task, device=device) for device in range(devices) for task in job(steps)]

    def conclusions(path):
        result = answer("summary", path)
        assert result["warnings"] == []
        keys = ("tasks", "timeline", "steps", "wait_us", "communication_task_time_us")
        own = [[rank[key] for key in keys] for rank in result["ranks"]]
        slowest = result["slowest_rank"] and result["slowest_rank"]["rank"]
        return own, slowest, result["op_types"], result["kernels"], len(result["steps"])

    save_ranks("p", map(tasks, range(ranks)), form)
    run("trace", "p", "-o", "trace.json")
    assert conclusions("trace.json") == conclusions("p")


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("with_timeline", [False, True])
def test_our_own_trace_carries_what_other_files_know(ranks, with_timeline):
    tasks = job([(20, 400, 300)] * 2)
    tasks[-1].shapes = "4,4"
    save_ranks("p", [tasks] * ranks)
    if with_timeline:
        save_ranks("p", [tasks] * ranks, "trace_view.json")
    for rank in range(ranks):
        times = {
            "Start Timestamp(us)": 1,
            "Wait Time(ms)": 0.1 + rank / 10,
            "Transit Time(ms)": 0.05,
        }
        listed = {"hcom_allReduce__7_1_1@9": {"Communication Time Info": times}}
        folder = Path(f"p/rank{rank}/ASCEND_PROFILER_OUTPUT")
        (folder / "communication.json").write_text(json.dumps({"step1": {"collective": listed}}))

    def facts(path):
        result = answer("summary", path)
        return (
            [rank["wait_us"] for rank in result["ranks"]],
            result["transfer_us"],
            result["op_types"],
            result["complete"],
        )

    run("trace", "p", "-o", "trace.json")
    assert facts("trace.json") == facts("p")
    assert facts("p")[0] == [100, 200][:ranks]
    assert not any(each["added_us"] for each in answer("diff", "p", "trace.json")["changes"])

    (folder / "op_statistic.csv").write_text("OP Type,Count,Total Time(us)\nMatMul,9,1\n")
    run("trace", "p", "-o", "trace.json")
    run("trace", "trace.json", "-o", "again.json")
    assert facts("again.json") == facts("trace.json") == facts("p")
    assert (
        "5 are missing"
        in run("diff", "trace.json", "trace.json", "--fail-over", "5%", status=1).stderr
    )


def counted(name, start, time, core="aic", ran=None, **ratios):
    counters = {f"{core}_{pipe}_ratio": ratio for pipe, ratio in ratios.items()}
    return Task(name, start, time, counters={f"{core}_total_time": ran or time, **counters})


COUNTED = [
    counted("Gemm", 0, 1000, mac=0.875, mte2=0.5),
    counted("Gelu", 1000, 400, "aiv", vec=0.75, mte2=0.5),
    counted("Copy", 2000, 800, "aiv", vec=0.125, mte2=0.25, mte3=0.625),
    counted("Index", 3000, 200, "aiv", vec=0.125, scalar=0.875),
    counted("Tiny", 4000, 8, "aiv", ran=2, vec=1),
    Task("Where", 5000, 50, "AI_CPU"),
]


@pytest.mark.parametrize("save", [save_table, save_database])
def test_what_bounds_each_kernel(save):
    result = answer("efficiency", save("file", COUNTED))
    assert [(each["name"], each["bound"], each["gain_us"]) for each in result["kernels"]] == [
        ("Copy", "memory", 300),
        ("Index", "scalar", 175),
        ("Gemm", "cube", 125),
        ("Gelu", "vector", 100),
        ("Tiny", "latency", 6),
    ]
    assert (result["tasks"], result["gain_us"], result["bounds"][0]["bound"]) == (5, 706, "cube")
    assert answer("efficiency", "file", "--to", "1.5ms")["gain_us"] == 225
    assert "62.5%" in run("efficiency", "file").stdout


@pytest.mark.parametrize("ratio", ["0,75", "0.750", "75%", "75,0 %", "7,5E-01"])
def test_an_older_chips_counters_from_a_spreadsheet(ratio):
    header = "Op Name;Task Type;Task Duration(us);aicore_time(us);mac_ratio;vec_ratio;mte2_ratio\n"
    Path("a.csv").write_text(f"{header}Conv;AI_CORE;100,5;80;0,25;N/A;{ratio}\n")
    (kernel,) = answer("efficiency", "a.csv")["kernels"]
    assert (kernel["bound"], kernel["gain_us"]) == ("memory", 40.5)
    Path("a.csv").write_text(f"{header}Conv;AI_CORE;100,5;80;high;0;0\n")
    assert "'high' under 'mac_ratio'" in run("efficiency", "a.csv", status=1).stderr


@pytest.mark.parametrize(
    "time, ran, gain", [("100,5", "80.000", 60.5), ("2.000,5", "1.800", 1100.5)]
)
def test_a_cores_time_is_read_as_its_task_allows(time, ran, gain):
    Path("a.csv").write_text(
        f"Name;Duration(us);aicore_time(us);mac_ratio\nConv;{time};{ran};0.5\n"
    )
    assert answer("efficiency", "a.csv")["gain_us"] == gain


def test_efficiency_without_counters_says_how_to_record_them():
    save_table("a.csv", job([STEADY]))
    assert "PipeUtilization" in run("efficiency", "a.csv", status=1).stderr
