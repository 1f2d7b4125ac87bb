"""Exports and slices."""

import csv
import json
import pickle
import resource
import sqlite3
from pathlib import Path

import pytest
from npukit.snapshot import load

from bench.snapshot.allocator import MIB, Allocator
from bench.snapshot.workloads import fragmenting, training
from tests.snapshot.tool import HOSTILE, answer, run, save, with_hostile_frame


def export(folder, snapshot, name, *options):
    run("export", save(folder, snapshot), "-o", folder / name, *options)
    return folder / name


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_sqlite_has_mindstudios_tables(tmp_path):
    snapshot = fragmenting()
    del snapshot["device_traces"][0][:6]
    query = sqlite3.connect(export(tmp_path, snapshot, "a.db")).execute
    *last, callstack = query("SELECT * FROM trace_entry_0 ORDER BY id DESC").fetchone()
    assert last == [214, "oom", -1, 64 * MIB + 512, 0x55001000, 200 * MIB, 200 * MIB, 400 * MIB]
    assert callstack.startswith("/job/main.py:12 <module>\n")
    assert query("SELECT action, size FROM trace_entry_0 WHERE id < 0").fetchall() == [
        (2, 20 * MIB)
    ]
    assert query(
        "SELECT count(*), sum(id < 0), sum(freeEventId = -1), max(requestedSize) FROM block_0"
    ).fetchone() == (100, 5, 50, 4 * MIB - 512)
    assert query(
        "SELECT value FROM dictionary WHERE \"column\" = 'action' AND key = '4'"
    ).fetchall() == [("alloc",)]


def test_much_stack_text_is_stored_once(tmp_path):
    allocator = Allocator()
    frames = [{"filename": "a.py", "line": 1, "name": "f" * 200_000}]
    for _ in range(700):
        allocator.allocate(512, frames)
    path = export(tmp_path, allocator.snapshot(), "a.db")
    assert path.stat().st_size < MIB
    assert sqlite3.connect(path).execute(
        "SELECT length(callstack) FROM trace_entry_0 WHERE id = 9"
    ).fetchone() == (200_007,)


def test_csv_perfetto_and_folded(tmp_path):
    assert (
        rows(export(tmp_path, fragmenting(), "a.csv"))[-1]["frame"] == "/job/train.py:90 attention"
    )
    assert (
        sum(
            row["free_event"] == "" for row in rows(export(tmp_path, fragmenting(), "a.blocks.csv"))
        )
        == 50
    )
    events = json.loads(export(tmp_path, fragmenting(), "a.json").read_text())["traceEvents"]
    assert max(event["args"]["allocated"] for event in events if event["ph"] == "C") == 400 * MIB
    assert [sum(event["ph"] == phase for event in events) for phase in "bei"] == [100, 100, 21]
    line = export(tmp_path, fragmenting(), "a.folded", "--at", "peak").read_text()
    assert line.startswith("/job/main.py:12 <module>;/job/train.py:30 batch;")
    assert line.endswith(f" {400 * MIB}\n")


def test_frame_names_stay_text(tmp_path):
    snapshot, text = with_hostile_frame(), f"{HOSTILE}.py:1 {HOSTILE}"
    database = sqlite3.connect(export(tmp_path, snapshot, "a.db"))
    assert database.execute("SELECT callstack FROM trace_entry_0").fetchone() == (text,)
    assert (
        rows(export(tmp_path, snapshot, "a.csv", "--inline-stacks"))[0]["callstack"] == "'" + text
    )
    assert text in [
        e.get("name")
        for e in json.loads(export(tmp_path, snapshot, "a.json").read_text())["traceEvents"]
    ]
    folded = export(tmp_path, snapshot, "a.folded").read_text()
    assert (folded.count("\n"), folded.count(";")) == (1, 0)
    path = save(tmp_path, snapshot)
    assert "<img" not in Path(answer("report", path)["path"]).read_text()
    assert "\x1b" not in run("oom", path).stdout + run("top", path, "--by", "stack").stdout


@pytest.mark.parametrize(
    ("command", "name"), [("export", "a.db"), ("export", "a.csv"), ("report", "a.html")]
)
def test_an_output_is_replaced_only_when_told_and_only_whole(tmp_path, command, name):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))

    path, output = save(tmp_path, training()), save(tmp_path, b"precious", name)
    assert "--force" in run(command, path, "-o", output, status=1).stderr
    run(
        command,
        path,
        "-o",
        output,
        "--force",
        status=1,
        preexec_fn=little_room,
        restore_signals=False,
    )
    assert (output.read_bytes(), set(tmp_path.iterdir())) == (b"precious", {path, output})
    run(command, path, "-o", output, "--force")
    assert output.stat().st_size > 8192


def test_the_snapshot_itself_is_never_replaced(tmp_path):
    path = save(tmp_path, fragmenting())
    assert "snapshot itself" in run("report", path, "-o", path, "--force", status=1).stderr


@pytest.mark.parametrize(("encoding", "decode"), [("pkl", pickle.loads), ("json", json.loads)])
def test_slices_hold_their_events_and_the_state_after_them(tmp_path, encoding, decode):
    snapshot = training(leak=MIB)
    path = save(tmp_path, snapshot)
    slices = answer("split", path, "--slices", 2, "--max-entries", 300, "--format", encoding)[
        "slices"
    ]
    events = []
    for part in slices:
        run("check", part["path"])
        content = decode(Path(part["path"]).read_bytes())
        events += content["device_traces"][0]
        assert len(content["device_traces"][0]) <= 300
        expected = load(path).state_at(part["last_event"]).to_dict()["segments"]
        assert load(part["path"]).device().to_dict()["segments"] == expected
    assert events == snapshot["device_traces"][0]
    assert "--force" in run("split", path, "-s", len(slices), "--format", encoding, status=1).stderr


def test_a_split_warns_of_the_slices_of_another_and_keeps_them(tmp_path):
    split = ["split", save(tmp_path, training()), "-o", f"{tmp_path}/slices/"]
    assert answer(*split, "--slices", 4)["warnings"] == []
    assert answer(*split, "--slices", 4, "--force")["warnings"] == []
    assert "still has 4 slices of another split" in run(*split, "--slices", 3).stderr
    assert len(list((tmp_path / "slices").iterdir())) == 7


def test_perfetto_keeps_blocks_apart_from_the_counters(tmp_path):
    run("export", save(tmp_path, fragmenting()), "-o", tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    assert {(e["ph"], names[e["pid"]]) for e in events if e["ph"] in "Cb"} == {
        ("C", "device 0 (1 us = 1 event)"),
        ("b", "device 0 blocks"),
    }
