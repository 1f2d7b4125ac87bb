"""SQLite profiles: the same results as the CSV, from files in any state."""

import os
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from tests.profile.jobs import Task, answer, job, run, save_database, save_table

TASKS = job([(20, 400, 100), (30, 500, 90), (25, 450, 0)])


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def results(path):
    result = answer("summary", path)
    keys = ("tasks", "timeline", "steps", "op_types", "kernels", "core_types", "collectives")
    return {key: result[key] for key in (*keys, "warnings")}


@pytest.mark.parametrize(
    "path",
    [
        "p/a_ascend_pt/ASCEND_PROFILER_OUTPUT/ascend_pytorch_profiler_3.db",
        "p/PROF_1/msprof_20260101000000.db",
        "p/50% of #1?mode=rw 数据/ascend_pytorch_profiler.db",
    ],
)
def test_a_database_gives_what_the_table_does(path):
    save_database(path, TASKS)
    assert results("p") == results(path) == results(save_table("a.csv", TASKS))
    (call,) = answer("summary", "p")["host_calls"]
    assert (call["name"], call["level"], call["count"], call["total_us"]) == (
        "launch",
        "node",
        8,
        4,
    )
    changes = answer("diff", "a.csv", "p", "--fail-over", "0")["changes"]
    assert [change["change_percent"] for change in changes] == [0, 0, 0]


def test_a_run_counts_once_whatever_was_exported():
    for time in ("20260101000000", "20260102000000"):
        save_database(f"PROF_1/msprof_{time}.db", TASKS)
    assert answer("summary", ".")["tasks"] == 6
    save_table("PROF_1/mindstudio_profiler_output/op_summary_20260101000000.csv", TASKS)
    assert answer("summary", ".")["tasks"] == 6


def test_databases_gathered_in_one_folder_stay_ranks():
    for rank in (0, 8):
        save_database(f"ascend_pytorch_profiler_{rank}.db", TASKS)
    assert [(r["rank"], r["tasks"]) for r in answer("summary", ".")["ranks"]] == [(0, 6), (8, 6)]


def test_each_device_has_its_own_collectives():
    save_database("a.db", [*TASKS, *(replace(task, device=5) for task in TASKS[:3])])
    ranks = answer("summary", "a.db")["ranks"]
    assert [(rank["device"], rank["communication_tasks"]) for rank in ranks] == [(0, 2), (5, 1)]


def test_pytorchs_call_decides_the_step_when_the_queue_lags():
    lagging = """
        CREATE TABLE PYTORCH_API (startNs TEXT, connectionId, type);
        CREATE TABLE CONNECTION_IDS (id, connectionId);
        INSERT INTO PYTORCH_API SELECT startNs, connectionId + 100, 50001 FROM CANN_API;
        INSERT INTO CONNECTION_IDS SELECT connectionId + 100, connectionId FROM CANN_API;
        UPDATE CANN_API SET startNs = startNs + 140000, endNs = endNs + 140000;
    """
    assert results(save_database("a.db", TASKS, lagging)) == results(save_table("a.csv", TASKS))


def test_a_graphs_replay_belongs_to_the_step_in_which_it_runs():
    replay = "INSERT INTO TASK SELECT startNs + 1230000, endNs + 1230000, 0, 0, 0, 2, 1 FROM TASK"
    tasks = job([(0, 400, 0), (200, 400, 0), (200, 400, 0)])
    steps = answer("summary", save_database("a.db", tasks, f"{replay} WHERE globalTaskId = 0"))[
        "steps"
    ]
    assert [(step["step"], step["span_us"]) for step in steps] == [(1, 400), (2, 600), (3, 600)]


def test_a_graphs_kernel_counts_each_time_that_it_runs():
    counters = {"aic_total_time": 100, "aic_mac_ratio": 0.75}
    replay = """
        INSERT INTO TASK SELECT startNs + 500000, endNs + 500000, 0, 0, 0, 2, 1 FROM TASK;
        INSERT INTO TASK_PMU_INFO SELECT * FROM TASK_PMU_INFO;
    """
    save_database("a.db", [Task("Gemm", 0, 100, counters=counters)], replay)
    (kernel,) = answer("efficiency", "a.db")["kernels"]
    assert (kernel["count"], kernel["gain_us"]) == (2, 50)


def test_reading_changes_nothing_and_sees_a_viewers_log():
    save_database("p/msprof_1.db", TASKS, "PRAGMA journal_mode = WAL")
    content = Path("p/msprof_1.db").read_bytes()
    assert answer("summary", "p")["tasks"] == 6
    assert (os.listdir("p"), Path("p/msprof_1.db").read_bytes()) == (["msprof_1.db"], content)
    with closing(sqlite3.connect("p/msprof_1.db", isolation_level=None)) as viewer:
        viewer.execute("DELETE FROM COMPUTE_TASK_INFO WHERE globalTaskId = 0")
        assert answer("summary", "p")["tasks"] == 5


MANY_DEVICES = """
    INSERT INTO TASK SELECT 1, 2, a.id * 99 + b.id, 0, 0, 0, 0 FROM STRING_IDS a, STRING_IDS b
"""
ENDLESS = (
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i id, i value FROM n"
)


@pytest.mark.parametrize(
    "change, cause",
    [
        ("DROP TABLE STRING_IDS", "holds no profile"),
        (MANY_DEVICES, "over 64 devices"),
        (f"DROP TABLE STRING_IDS; CREATE VIEW STRING_IDS AS {ENDLESS}", "holds no profile"),
        ("ALTER TABLE TASK DROP COLUMN endNs", "TASK has no column endNs"),
        ("ALTER TABLE CANN_API ADD COLUMN x AS (zeroblob(9))", "generated column"),
        ("INSERT INTO STRING_IDS VALUES (999, zeroblob(17000000))", "a value of over 16 MiB"),
    ],
)
def test_a_bad_database_names_its_cause(change, cause):
    assert cause in run("summary", save_database("a.db", TASKS, change), status=1).stderr


def test_a_database_that_is_cut_off_is_refused():
    path = Path(save_database("a.db", TASKS))
    path.write_bytes(path.read_bytes()[:10_000])
    assert "damaged or cut off" in run("summary", path, status=1).stderr


@pytest.mark.parametrize("end", ["NULL", "'N/A'", "0", "1e30"])
def test_a_task_without_an_end_is_reported_missing(end):
    save_database("a.db", TASKS, f"UPDATE TASK SET endNs = {end} WHERE globalTaskId = 0")
    result = answer("summary", "a.db")
    assert (result["tasks"], result["complete"]) == (5, False)
