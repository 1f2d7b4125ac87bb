"""`profile diff --fail-over`: what it takes for noise, and what for a change."""

import random
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests.profile.jobs import Task, answer, job, run, save_ranks, save_table, save_timeline


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def gate(before, after, status, *options):
    paths = save_table("a.csv", before), save_table("b.csv", after)
    return answer("diff", *paths, "--fail-over", "5%", *options, status=status)


def one_step(compute=9_000, idle=25_000, communication=65_000, small=100):
    return [
        Task("MatMul", 0, compute, step=1),
        Task("hcom_allReduce__1_0_1", compute, communication, "HCCL", 1),
        Task("Add", compute + communication + idle, small, step=1),
    ]


def test_two_recordings_of_one_step_pass_in_either_order():
    other = one_step(9_100, 27_000, 100_000, small=112)
    result = gate(one_step(), other, 0)
    assert [words.split()[:2] for words in result["within_noise"]] == [
        ["the", "time"],
        ["Add", "[8,8]"],
    ]
    gate(other, one_step(), 0)


@pytest.mark.parametrize(
    "after, cause",
    [
        (one_step(idle=40_000), "grew by 15.1%, mostly in idle time"),
        (one_step(communication=130_000), "mostly in communication"),
        (one_step(compute=9_600), "compute time grew by 6.6%"),
        (one_step(small=250), "Add [8,8] is 150.0% slower"),
    ],
)
def test_a_change_in_one_step_fails(after, cause):
    assert cause in gate(one_step(), after, 3)["regressions"][0]
    gate(after, one_step(), 0)


def test_idle_time_that_only_replaces_communication_passes():
    gate(one_step(), one_step(idle=60_000, communication=30_000), 0)


def jittered(seed, count, spread, idle=200, compute=1000):
    rng = random.Random(seed)
    usual = (idle, compute, 300)
    return [[round(part * rng.gauss(1, spread)) for part in usual] for _ in range(count)]


def test_the_spread_between_steps_decides():
    before = job([(0, time, 0) for time in (1000, 1400, 700, 1100, 800)])
    after = job([(0, time, 0) for time in (1500, 800, 1300, 900, 1000)])
    assert gate(before, after, 0)["step"]["span"]["change_percent"] == 10
    gate(job(jittered(1, 5, 0.005)), job(jittered(2, 5, 0.005, compute=1100)), 3)


@pytest.mark.parametrize("count", [2, 3, 20])
def test_idle_time_between_steps_is_judged(count):
    result = gate(job([(100, 1000, 0)] * count), job([(210, 1000, 0)] * count), 3)
    assert result["regressions"] == ["the time of a step grew by 10.0%, mostly in idle time"]


def test_a_warm_up_neither_fails_nor_hides_a_change():
    warm_up = [(0, 20_000, 300)]
    before = job(warm_up + jittered(1, 9, 0.01))
    gate(job(jittered(2, 12, 0.01)), before, 0)
    gate(before, job(warm_up + jittered(3, 12, 0.01, compute=1150)), 3)


def test_prefill_and_decode_are_compared_step_by_step():
    times = (9000, 1000, 1010, 4000)
    gate(job([(0, t, 0) for t in times]), job([(0, t * 1.1, 0) for t in times]), 3)


def test_a_stall_in_every_fifth_step_fails():
    stalls = [(5000 if step % 5 == 0 else 100, 1000, 0) for step in range(100)]
    gate(job([(100, 1000, 0)] * 100), job(stalls), 3)


@pytest.mark.parametrize("part", range(3))
@pytest.mark.parametrize("stalls, count", [(1, 2), (1, 3), (1, 10), (2, 10), (4, 20), (5, 50)])
def test_stalls_are_not_excused_by_their_own_spread(stalls, count, part):
    steps = jittered(2, count, 0.01)
    for step in steps[:: -(count // stalls)]:
        step[part] += 3000 * count // stalls
    before = job(jittered(1, count, 0.01))
    assert "time of a step" in gate(before, job(steps), 3)["regressions"][0]
    gate(job(steps), before, 0)


def test_stalls_fail_against_a_single_step():
    gate(job([(0, 1000, 0)]), job([(0, 1000, 0)] * 9 + [(20_000, 1000, 0)]), 3)


def test_one_short_stall_is_chance():
    gate(job(jittered(1, 10, 0.01)), job([*jittered(2, 9, 0.01), (1700, 1000, 300)]), 0)


def mix(times, seed):
    rng = random.Random(seed)
    return job([(200, round(1000 * time * rng.gauss(1, 0.01)), 0) for time in times])


@pytest.mark.parametrize(
    "before, after",
    [
        ([10, 1, 1] * 4, [20, 2, 2] * 5),
        ([10, 1, 1] * 4, [14, 1.4, 1.4] * 5),
        ([10, 1, 1] * 4, [14, 1, 1] * 5),
        ([5, 1, 1], [5, 2, 2]),
        ([1, 5, 1], [2, 5, 2]),
        ([5, 1, 1, 1], [5, 1.5, 1.5, 1.5]),
    ],
)
def test_steps_of_mixed_kinds_hide_no_change(before, after):
    gate(mix(before, 1), mix(after, 2), 3)
    gate(mix(before, 1), mix(before * 2, 2), 0)
    gate(mix(before * 2, 1), mix(before, 2), 0)
    gate(mix(before, 1), mix(before[::-1], 2), 0)


@pytest.mark.parametrize("count", [2, 10])
@pytest.mark.parametrize("slow", [(200, 1300, 0), (600, 1000, 0)])
def test_the_slowest_rank_decides_without_collectives(count, slow):
    usual = job([(200, 1000, 0)] * count)
    save_ranks("a", [usual] * 8)
    save_ranks("b", [usual] * 7 + [job([slow] * count)])
    assert "time of a step" in run("diff", "a", "b", "--fail-over", "5%", status=3).stdout


def test_many_collectives_without_steps_are_judged_by_their_spread():
    def calls(count, time, seed):
        rng = random.Random(seed)
        tasks = job([(100, 1000, round(time * rng.gauss(1, 0.1))) for _ in range(count)])
        return [replace(task, step=None) for task in tasks]

    gate(calls(100, 1000, 1), calls(100, 1700, 2), 3)
    gate(calls(100, 1000, 1), calls(100, 1000, 2), 0)
    assert "--step-end" in gate(calls(10, 1000, 1), calls(10, 1500, 2), 0)["within_noise"][0]


@pytest.mark.parametrize(
    "rounded, idle, status",
    [
        (lambda start: f"{round(start, -1)}", 203, 0),
        (lambda start: f"{round(start, -1)}", 2603, 3),
        (lambda start: f"{start:.14E}", 2603, 3),
        (lambda start: f"{start:.5E}", 2603, 1),
    ],
)
def test_rounded_start_times_never_pass_unjudged(rounded, idle, status):
    for path, gap in ("a.csv", 203), ("b.csv", idle):
        text = Path(save_table(path, job([(gap, 1000, 0)] * 20))).read_text()
        Path(path).write_text(re.sub(r"(\d{16})\.\d+\t", lambda m: rounded(int(m[1])), text))
    done = run("diff", "a.csv", "b.csv", "--fail-over", "5%", status=status)
    assert ("cannot judge" in done.stderr) == (status == 1)
    run("report", "a.csv", "b.csv", "--fail-over", "5%", status=status)


def test_runs_of_different_length_pass_once_their_steps_are_named():
    short, long = ([replace(t, step=None) for t in job([(100, 1000, 0)] * n)] for n in (4, 8))
    gate(short, long, 3)
    assert gate(short, long, 0, "--step-end", "ArgMax")["step"]["after_count"] == 8


def test_kernels_that_a_compiler_numbered_anew_are_the_same():
    def timeline(path, first, second):
        tasks = [Task("net/MemSet-op55", 0, first), Task("net/MemSet-op56", first, second)]
        return save_timeline(path, tasks)

    run("diff", timeline("a.json", 120, 2), timeline("b.json", 2, 120), "--fail-over", "5%")


def test_one_late_rank_among_many_fails():
    save_ranks("a", [one_step()] * 8)
    save_ranks("b", [one_step(communication=80_000)] * 7 + [one_step(idle=40_000)])
    run("diff", "a", "b", "--fail-over", "5%", status=3)


@pytest.mark.parametrize("left", ["nothing", "the host's timeline", "a header"])
def test_a_lost_rank_never_passes(left):
    for folder in "ab":
        save_ranks(folder, [one_step()] * 2)
    table = Path("b/rank1/ASCEND_PROFILER_OUTPUT/kernel_details.csv")
    if left == "nothing":
        shutil.rmtree("b/rank1")
    elif left == "a header":
        save_table(table, [])
    else:
        table.unlink()
        save_timeline(table.with_name("trace_view.json"), [])
    assert not answer("diff", "a", "b", "--fail-over", "5%", status=1)["complete"]
    assert answer("summary", "b")["complete"] == (left == "nothing")


def test_a_launcher_that_opened_no_device_is_no_lost_rank():
    save_table("p/PROF_1/mindstudio_profiler_output/op_summary_20260101000000.csv", one_step())
    save_timeline("p/PROF_2/mindstudio_profiler_output/msprof_20260101000000.json", [])
    Path("p/PROF_2/host").mkdir()
    run("diff", "p", "p", "--fail-over", "0")
