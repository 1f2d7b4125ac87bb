"""`profile summary`, `diff` and `trace`, on made-up profiles and on real ones."""

import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

EPOCH = 1_764_246_877_073_000
TORCH = ["Name", "Type", "Accelerator Core", "Start Time(us)", "Duration(us)", "Input Shapes"]
MSPROF = ["Op Name", "OP Type", "Task Type", "Task Start Time(us)", "Task Duration(us)", TORCH[5]]
TASKS = [
    ("mm_矩阵", "MatMul", "AI_CORE", 0, 1200.5, "8,8;8,8"),
    ("hcom_allReduce__1_0_1", "hcom_allReduce_", "HCCL", 1000, 700, None),
    ("trans", "TransData", "AI_VECTOR_CORE", 2000, 99.25, "4"),
    ("where", "Where", "AI_CPU", 3000, 50, "4"),
    ("mm_矩阵", "MatMul", "MIX_AIC", 3050, 300, "2,2;2,2"),
]
TIMELINE = {
    "span_us": 3350,
    "compute_us": 1649.75,
    "communication_us": 700,
    "exposed_communication_us": 499.5,
    "idle_us": 1200.75,
}


def table(tasks=TASKS, header=TORCH, number=str, **dialect):
    text = io.StringIO()
    writer = csv.writer(text, **{"lineterminator": "\n", **dialect})
    writer.writerow(header)
    for name, op_type, core, start, time, shapes in tasks:
        shapes = f'"{shapes}"' if shapes else "N/A"
        writer.writerow([name, op_type, core, f"{EPOCH + start}.001\t", number(time), shapes])
    return text.getvalue()


def timeline(ts=lambda start: f"{EPOCH + start}.001"):
    events = [
        {"ph": "X", "name": name, "pid": 4 if core == "HCCL" else 3, "tid": 0, "ts": ts(start)}
        | {"dur": time, "args": {"Task Type": core, "more": [1, {"a": None}, "\n"]}}
        for name, _, core, start, time, _ in [*TASKS, ("wait", "", "EVENT_WAIT", 5, 9, "")]
    ]
    events += [{"ph": ph, "name": "f", "pid": 3, "tid": 0, "ts": ts(0), "id": "9"} for ph in "sf"]
    names = [("process", 3, "Ascend Hardware"), ("process", 4, "HCCL")]
    for kind, pid, name in [*names, ("thread", 4, "Group 0 Communication")]:
        events.append(
            {"ph": "M", "name": f"{kind}_name", "pid": pid, "tid": 0, "args": {"name": name}}
        )
    return json.dumps(events)


def scaled(factor, shapes=None):
    return [(*t[:4], t[4] * factor if shapes in (None, t[5]) else t[4], t[5]) for t in TASKS]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def run(*arguments, status=0):
    command = [Path(sys.executable).with_name("npukit"), "profile", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done


def summary(path="."):
    return json.loads(run("summary", path, "--json").stdout)


def assert_whole(result):
    assert (result["tasks"], result["total_task_time_us"]) == (4, 1649.75)
    assert result["timeline"] == TIMELINE
    assert result["kernels"][0]["name"] == "mm_矩阵"
    assert result["complete"]


def test_summary():
    save("p/ASCEND_PROFILER_OUTPUT/kernel_details.csv", table())
    calls = "Level,API Name,Time(us),Count,Max(us)\nacl,fast,1,1,1\nacl,slow,90,3,70\n"
    save("p/ASCEND_PROFILER_OUTPUT/api_statistic.csv", calls)
    result = summary()
    assert_whole(result)
    op_types = [(t["op_type"], t["count"], t["total_us"]) for t in result["op_types"]]
    assert op_types == [("MatMul", 2, 1500.5), ("TransData", 1, 99.25), ("Where", 1, 50)]
    assert result["core_types"][0]["core_type"] == "AI_CORE"
    assert [call["name"] for call in result["host_calls"]] == ["slow", "fast"]
    gap = {"offset_us": 2099.25, "length_us": 900.75, "before": "where"}
    assert result["ranks"][0]["longest_gaps"][0] == gap
    kinds = ["top_operator", "host_bound", "communication", "format_conversion", "ai_cpu"]
    assert [finding["kind"] for finding in result["findings"]] == kinds
    assert "900.75 us, before where" in run("summary", ".").stdout


OUT = "PROF_1/mindstudio_profiler_output"
LAYOUTS = {
    "slices, exported twice": {
        f"{OUT}/op_summary_slice_0_20260101000000.csv": table(scaled(2)[:2], MSPROF),
        f"{OUT}/op_summary_slice_1_20260101000000.csv": table(scaled(2)[2:], MSPROF),
        f"{OUT}/op_summary_slice_0_20260102000000.csv": table(TASKS[:3], MSPROF),
        f"{OUT}/op_summary_slice_1_20260102000007.csv": table(TASKS[3:], MSPROF),
        f"{OUT}/op_summary_no_op_name_20260103000000.csv": "other",
    },
    "slices, the first with no number": {
        f"{OUT}/op_summary_20260101000000.csv": table(scaled(2)[:2], MSPROF),
        f"{OUT}/op_summary_slice_1_20260101000000.csv": table(scaled(2)[2:], MSPROF),
        f"{OUT}/op_summary_20260102000000.csv": table(TASKS[:3], MSPROF),
        f"{OUT}/op_summary_slice_1_20260102000007.csv": table(TASKS[3:], MSPROF),
    },
    "a numbered copy": {
        f"{OUT}/op_summary_20260101000000.csv": table(TASKS, MSPROF),
        f"{OUT}/op_summary_20260101000000_1.csv": table(TASKS, MSPROF),
    },
    "old, by iteration": {
        "PROF_1/device_0/summary/op_summary_0_1_1.csv": table(TASKS[:3], MSPROF),
        "PROF_1/device_0/summary/op_summary_0_1_2.csv": table(TASKS[3:], MSPROF),
    },
    "old and new together": {
        "PROF_1/device_0/summary/op_summary_0_1_1.csv": table(TASKS, MSPROF),
        f"{OUT}/op_summary_20260101000000.csv": table(TASKS, MSPROF),
    },
    "torch_npu with CANN's own": {
        "a_ascend_pt/ASCEND_PROFILER_OUTPUT/kernel_details.csv": table(),
        "a_ascend_pt/ASCEND_PROFILER_OUTPUT/trace_view.json": timeline(),
        f"a_ascend_pt/{OUT}/op_summary_20260101000000.csv": table(TASKS, MSPROF),
    },
    "timeline only": {f"{OUT}/msprof_20260101000000.json": timeline()},
    "old timelines only": {
        "PROF_1/device_0/timeline/msprof_0_2_1.json": timeline(lambda start: start + 0.5),
        "PROF_1/device_0/timeline/task_time_0_2_1.json": timeline(lambda start: start + 0.5),
    },
    "task_time with op_statistic": {
        f"{OUT}/task_time_20260101000000.csv": table(
            [*TASKS, ("N/A", "", "MEMCPY_ASYNC", 5, 9, "")],
            ["kernel_name", "x", "kernel_type", "task_start(us)", "task_time(us)", "y"],
        ),
        f"{OUT}/op_statistic_20260101000000.csv": (
            "Device_id,OP Type,Core Type,Count,Total Time(us)\n2,All,AI_CORE,4,1649.75\n"
        ),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_counts_once(layout):
    for path, content in LAYOUTS[layout].items():
        save(path, content)
    assert_whole(summary())


def comma(time):
    return str(time).replace(".", ",")


SAVED = {
    "bom": table(lineterminator="\r\n").encode("utf-8-sig"),
    "utf-16 with no mark": table().encode("utf-16-be"),
    "utf-16": table(delimiter="\t").encode("utf-16"),
    "decimal commas": table(delimiter=";", number=comma),
    "quoted decimal commas": table(number=comma, quoting=csv.QUOTE_ALL),
    "thousands": table(number="{:,.2f}".format),
    "titles and blanks": 'sep=,\nA 5" title,,\n\n' + table().replace("\n", "\n,,,,,\n\n"),
    "total row": table() + "Total,,,,2349.75,\n",
    "joined": table(TASKS[:2]) + table(TASKS[2:]),
    "sorted": table(sorted(TASKS)).rstrip(),
    "milliseconds": table(scaled(0.001), [*TORCH[:4], "duration (ms)", TORCH[5]]),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_spreadsheets_file_gives_the_same(form):
    assert_whole(summary(save("any name.csv", SAVED[form])))


@pytest.mark.parametrize("start", ["", "20121.625", f"{5 * EPOCH}.005"])
@pytest.mark.parametrize(
    "labels", ["Total,,,", ",Total,,", ",,Sum,", ",,,合计", ",Gesamt,,", ",Total,5,", ",,,"]
)
def test_a_row_of_totals_is_no_task_whatever_it_sums(labels, start):
    header, *rows = table().splitlines(keepends=True)
    text = f"Note,{header}" + "".join(f",{row}" for row in rows) + f"{labels},{start},2349.75,\n"
    result = summary(save("a.csv", text))
    assert_whole(result)
    assert "left out 1 rows of notes or totals, the first on line 7" in result["warnings"][0]


def test_an_operator_named_sum_is_a_task():
    text = "Name,Start Time(us),Duration(us)\nSum,1.5,2\nAdd,4.5,1\nTotal,6.0,3\n"
    result = summary(save("a.csv", text))
    assert (result["tasks"], result["total_task_time_us"]) == (2, 3)


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "x,y\n1,2\n", "no header row"),
        ("a.csv", b"PK\x03\x04", "save it as CSV"),
        ("a.csv", table().replace("99.25", "9x"), "line 4: '9x' under 'Duration(us)'"),
        ("a.csv", table().replace("99.25", "-1"), "out of range"),
        ("a.csv", table().replace("99.25", "99,25"), "has 7 cells"),
        ("a.csv", table(number=lambda _: "1,234"), "thousands separator"),
        ("a.csv", table().replace("trans", '"trans'), "never closed"),
        ("a.json", "[{}, x, {}]", "not valid JSON"),
        ("a.json", '{"a": 1}', "not a timeline"),
        ("a.json", '[{"a":' + "[" * 100, "nested over 64"),
    ],
)
def test_bad_input_names_its_cause(name, content, cause):
    assert cause in run("summary", save(name, content), status=1).stderr


@pytest.mark.parametrize(
    "path, file, content",
    [("a", "a", table()), ("p", "p/kernel_details.csv", table()), ("a.json", "a.json", timeline())],
    ids=["table", "folder", "timeline"],
)
def test_another_encoding_must_be_named(path, file, content):
    save(file, content.replace(r"\u77e9\u9635", "矩阵").encode("gbk"))
    for command in (["summary"], ["diff", path], ["report", "-o", "-"], ["trace", "-o", "-"]):
        assert "does not decode as UTF-8" in run(*command, path, status=1).stderr
        run(*command, path, "--encoding", "gbk")
    assert "mm_矩阵" in run("summary", path, "--encoding", "gbk").stdout
    assert "'klingon' is not" in run("summary", path, "--encoding", "klingon", status=2).stderr


def test_a_table_that_is_cut_within_a_character_is_only_cut_off():
    content = table().encode()
    assert not summary(save("a.csv", content[: content.rindex("阵".encode()) + 1]))["complete"]


def test_a_last_byte_in_another_encoding_is_not_replaced():
    save("a.csv", b"Accelerator Core,Start Time(us),Duration(us),Name\nAI_CORE,1.5,2,caf\xe9")
    assert "does not decode as UTF-8" in run("summary", "a.csv", status=1).stderr
    assert "café" in run("summary", "a.csv", "--encoding", "cp1252").stdout
    save("b.csv", table().encode() + b"caf\xe9")
    assert "--encoding" in summary("b.csv")["warnings"][0]


def test_an_unknown_core_type_is_named():
    result = summary(save("a.csv", table().replace("HCCL", "HCCL.")))
    assert "'HCCL.' count as compute" in result["warnings"][0]


def test_rounded_start_times_give_totals_but_no_timeline():
    text = table()
    for task in TASKS:
        text = text.replace(f"{EPOCH + task[3]}.001\t", "1.76425E+15")
    result = summary(save("a.csv", text))
    assert (result["total_task_time_us"], result["timeline"]) == (1649.75, None)
    assert "rounded the start times" in result["warnings"][0]


@pytest.mark.parametrize(
    "files, tasks, cause",
    [
        ({"kernel_details.csv": table()[:-20]}, 3, "cut off in line 6"),
        ({"trace_view.json": timeline().partition("where")[0]}, 2, "cut off after 3 events"),
        ({"op_summary_slice_1_20260101000000.csv": table()}, 4, "slice 0"),
        ({"kernel_details.csv": "", "trace_view.json": timeline()}, 4, "is empty"),
        ({"a/kernel_details.csv": table(), "PROF_2/device_1/data/x": ""}, 4, "no export"),
        ({"kernel_details.csv": table(), "device_0/start_info.0": ""}, 4, "never stopped"),
        (
            {
                "kernel_details.csv": table(),
                "op_statistic.csv": "OP Type,Count,Total Time(us)\nMatMul,9,1\n",
            },
            4,
            "5 are missing",
        ),
    ],
)
def test_a_cut_profile_says_what_is_missing(files, tasks, cause):
    for path, content in files.items():
        save(path, content)
    result = summary()
    assert (result["tasks"], result["complete"]) == (tasks, False)
    assert cause in result["warnings"][0]


def test_op_statistic_alone():
    rows = ["OP Type,Count,Total Time(us),Ratio(%)\n", "MatMul,2,2,66.667\n", "Add,1,1,33.333\n"]
    assert summary(save("whole.csv", "".join(rows)))["warnings"] == []
    cut = summary(save("cut.csv", "".join(rows[:2])))
    assert "adds up to only 66.7" in cut["warnings"][0]
    save("p/op_statistic.csv", "".join(rows))
    done = run("summary", "p")
    assert "Communication tasks  unknown" in done.stdout and "no table of tasks" in done.stderr


LATE_HOST = [(*t[:3], t[3] + (500 if t[3] > 1000 else 0), *t[4:]) for t in TASKS]


@pytest.mark.parametrize("slow", [scaled(1.1), LATE_HOST])
def test_the_slowest_rank(slow):
    for rank, tasks in enumerate([TASKS, slow, TASKS]):
        save(f"w{rank}_ascend_pt/ASCEND_PROFILER_OUTPUT/kernel_details.csv", table(tasks))
        save(f"w{rank}_ascend_pt/profiler_info_{rank + 4}.json", "{}")
    result = summary()
    assert (result["tasks"], result["slowest_rank"]["rank"]) == (12, 5)
    assert result["warnings"] == []


@pytest.mark.parametrize("first, second", [("prof.1/PROF_1", "prof/PROF_2"), ("a_0", "b_0")])
def test_two_recordings_in_one_folder_are_pointed_out(first, second):
    for folder in (first, second):
        save(f"{folder}/kernel_details.csv", table())
        if folder.endswith("_0"):
            save(f"{folder}/profiler_info_0.json", "{}")
    (warning,) = summary()["warnings"]
    assert f"{first} and {second} seem to be separate recordings" in warning


def test_diff_by_operator_and_shape():
    save("a.csv", table())
    save("b.csv", table(scaled(1.1, "2,2;2,2")))
    top = json.loads(run("diff", "a.csv", "b.csv", "--json").stdout)["changes"][0]
    assert (top["operator"], top["shapes"]) == ("MatMul", "2,2;2,2")
    assert (top["added_us"], top["change_percent"]) == (30, 10)
    assert "10.0% slower" in run("diff", "a.csv", "b.csv", "--fail-over", "5%", status=3).stdout
    run("diff", "a.csv", "b.csv", "--fail-over", "10%")
    assert "Faster" in run("diff", "b.csv", "a.csv", "--fail-over", "0").stdout
    run("diff", "a.csv", "b.csv", "--fail-over", "much", status=2)
    run("diff", "a.csv", save("cut.csv", table()[:-20]), "--fail-over", "5%", status=1)


def test_diff_allows_for_more_steps_but_not_for_more_work():
    def steps(*numbers):
        header, *rows = table().splitlines(keepends=True)
        return f"Step Id,{header}" + "".join(f"{n},{row}" for n in numbers for row in rows)

    run("diff", save("a.csv", steps(1)), save("b.csv", steps(1, 2)), "--fail-over", "1%")
    run("diff", "a.csv", save("c.csv", steps(1, 1)), "--fail-over", "1%", status=3)


def test_trace_keeps_ranks_apart_and_times_exact():
    save("a/trace_view.json", timeline())
    save("b/trace_view.json", timeline())
    save("c/kernel_details.csv", table([*TASKS, ("overlaps", "X", "AI_CORE", 1100, 500, "")]))
    written = json.loads(run("trace", ".", "-o", "out.json", "--json").stdout)
    assert written["origin_ns"] == EPOCH * 1000 + 1
    events = json.loads(Path("out.json").read_text())["traceEvents"]
    names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    found = [(names[e["pid"]], e["ts"], e["dur"]) for e in events if e["name"] == "trans"]
    assert found == [(f"{run}: Ascend Hardware", 2000, 99.25) for run in "abc"]
    assert events[0]["args"] == {"Task Type": "AI_CORE", "more": [1, {"a": None}, "\n"]}
    assert [e["id"] for e in events if "id" in e] == [1, 1, 2, 2]
    lanes = {e["name"]: e["tid"] for e in events}
    assert lanes["overlaps"] != lanes["trans"]
    assert "part of the profile" in run("trace", "a", "-o", "a/trace_view.json", status=1).stderr


@pytest.mark.parametrize(
    "name", ["msprof_matmul", "torch_level0", "torch_level1", "torch_level2_cann83"]
)
def test_real_profiles(name):
    if "NPUKIT_TEST_DATA" not in os.environ:
        pytest.skip("NPUKIT_TEST_DATA is not set")
    folder = Path(os.environ["NPUKIT_TEST_DATA"], "profiles", name)
    expected = json.loads((folder.parent / "expected.json").read_text())[name]
    # The folder, and alone each file that covers every task.
    stems = ("kernel_details", "op_", "task_time", "trace_view", "msprof_")
    for path in [folder, *(file for file in folder.glob("*/*") if file.name.startswith(stems))]:
        result = summary(path)
        assert (result["tasks"], result["warnings"]) == (expected["tasks"], []), path
        assert result["total_task_time_us"] == pytest.approx(
            expected["total_task_time_us"], abs=0.05
        )
    result = summary(folder)
    for ours, theirs in zip(result["op_types"][:3], expected["top3"], strict=True):
        assert {key: ours[key] for key in theirs} == pytest.approx(theirs, abs=0.05)
    assert result["communication_tasks"] == expected["row_sums"]["communication"]["tasks"]
    for file in folder.glob("*/step_trace_time.csv"):  # torch_npu's own analysis.
        (step,) = csv.DictReader(file.read_text().splitlines())
        (ours,) = result["steps"]
        assert ours["step"] == int(step["Step"])
        assert ours["idle_us"] == pytest.approx(float(step["Free"]), abs=0.1)
        assert result["timeline"]["compute_us"] == pytest.approx(float(step["Computing"]), abs=0.1)
        assert result["timeline"]["exposed_communication_us"] == pytest.approx(
            float(step["Communication(Not Overlapped)"]), abs=0.1
        )
    run("diff", folder, folder, "--fail-over", "0%")
    run("trace", folder)
    traced = summary("npukit_trace.json")
    assert (traced["tasks"], len(traced["steps"])) == (result["tasks"], len(result["steps"]))
    for key in ("wait_us", "transfer_us"):
        assert traced[key] == pytest.approx(result[key], abs=0.1)
    assert [(line["op_type"], line["count"]) for line in traced["op_types"][:3]] == [
        (line["op_type"], line["count"]) for line in result["op_types"][:3]
    ]
    assert traced["timeline"] == pytest.approx(result["timeline"], abs=0.1)
