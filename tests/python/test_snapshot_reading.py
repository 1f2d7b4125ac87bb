"""Every encoding and layout gives the same snapshot, and bad files get a clear message."""

import gzip
import io
import json
import os
import pickle
import pickletools
import random
import struct
import zipfile
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path

import npukit
import pytest
from npukit.snapshot import DeviceSnapshot, load, loads

from bench.snapshot.workloads import fragmenting, training
from tests.snapshot.tool import answer, first_device, run, save

ENCODINGS = {
    **{f"protocol {p}": lambda s, p=p: pickle.dumps(s, p) for p in range(2, 6)},
    "pure Python pickler": pickle._dumps,
    "optimized": lambda s: pickletools.optimize(pickle.dumps(s, 2)),
    "gzip": lambda s: gzip.compress(pickle.dumps(s)),
    "two gzip members": lambda s: b"".join(
        map(gzip.compress, [pickle.dumps(s)[:99], pickle.dumps(s)[99:]])
    ),
    "json": lambda s: json.dumps(s).encode(),
    "sorted json": lambda s: json.dumps(s, indent=2, sort_keys=True).replace("\n", "\r\n").encode(),
    "json with a BOM": lambda s: json.dumps(s, ensure_ascii=False).encode("utf-8-sig"),
    "json in UTF-16": lambda s: json.dumps(s, ensure_ascii=False).encode("utf-16"),
    "json.gz": lambda s: gzip.compress(json.dumps(s).encode()),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_each_encoding_reads_as_python_does(encoding):
    snapshot = training(steps=35, leak=20 << 20, capacity=700 << 20)
    frame = {"filename": "模型😀.py", "line": 2**64 - 1, "name": "f", "fx_node_op": "call"}
    snapshot["device_traces"][0][0] |= {
        "frames": [frame, frame],
        "time_us": 5,
        "user_metadata": "é",
    }
    snapshot["device_traces"][0] += [{"action": "novel", "pool_id": (1, 2)}, {"size": 3}]
    snapshot["unknown"] = [1.5, None, {"a": 2**70}]
    assert loads(ENCODINGS[encoding](snapshot)).device() == DeviceSnapshot.from_dict(snapshot, 0)


def test_json_in_another_encoding_must_have_it_named(tmp_path):
    snapshot = fragmenting()
    snapshot["device_traces"][0][0]["frames"] = [{"filename": "模型.py", "line": 1, "name": "f"}]
    path = tmp_path / "gbk.json"
    path.write_text(json.dumps(snapshot, ensure_ascii=False), "gbk")
    expected = DeviceSnapshot.from_dict(snapshot, 0)
    assert load(path, encoding="gbk").device() == expected
    assert loads(gzip.compress(path.read_bytes()), encoding="gbk").device() == expected
    with pytest.raises(npukit.CorruptError, match=r"gbk\.json does not decode as UTF-8.*encoding="):
        load(path)
    with pytest.raises(npukit.InvalidArgumentError, match="'klingon' is not an encoding"):
        load(path, encoding="klingon")
    assert "--encoding" in run("summary", path, status=1).stderr
    run("summary", path, "--encoding", "gbk")


def test_old_blocks_in_a_bare_list():
    frames = [{"filename": "a.py", "line": 3, "name": "f"}]
    blocks = [
        {"size": 512, "state": "inactive"},
        {
            "size": 1024,
            "state": "active_awaiting_free",
            "history": [{"addr": 4608, "real_size": 1000, "frames": frames}],
        },
    ]
    segments = [{"address": 4096, "total_size": 1536, "segment_type": "small", "blocks": blocks}]
    device = loads(pickle.dumps(segments)).device()
    assert device == DeviceSnapshot.from_dict(segments, 0)
    block = device.segments[0].blocks[1]
    assert (block.address, block.requested_size, block.state) == (4608, 1000, "active_pending_free")
    assert (str(block.frames[0]), device.total_activated) == ("a.py:3 f", 1024)


def test_equal_stacks_are_stored_once():
    assert len(set(loads(json.dumps(fragmenting()).encode()).columns()["stack"])) == 3


def test_real_files():
    folder = Path(os.environ.get("NPUKIT_TEST_DATA", "/nonexistent"), "snapshots")
    if not folder.is_dir():
        pytest.skip("NPUKIT_TEST_DATA is not set")
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        devices = answer("summary", folder / name)["devices"]
        assert [
            {key: d[key] for key in e} for d, e in zip(devices, expected, strict=True)
        ] == expected
        run("check", folder / name, status=3 if "inconsistent" in name else 0)
        # The NPU files come from a demo that leaks one tensor in each of its three steps.
        leaks = [
            leak["label"] for d in answer("leaks", folder / name)["devices"] for leak in d["leaks"]
        ]
        assert all("memory_leaks_demo.py" in label for label in leaks)
        assert len(leaks) == int(name.startswith("npu"))


def zipped(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, "x")
    return buffer.getvalue()


def cyclic(container, add):
    add(container)
    return pickle.dumps({"segments": container})


def shared_many_times():
    segment = {"address": 0, "total_size": 1, "blocks": [{"size": 0, "state": "inactive"}] * 20_000}
    return pickle.dumps({"segments": [segment] * 20_000})


WHOLE = pickle.dumps(fragmenting())
BAD = {
    "is empty": b"",
    "truncated: it ends at offset 5000": WHOLE[:5000],
    "truncated: its gzip data ends": gzip.compress(WHOLE)[:-6],
    "damaged gzip data": gzip.compress(WHOLE)[:-8] + bytes(8),
    "other bytes after its gzip data": gzip.compress(WHOLE) + b"text",
    r"truncated: its JSON ends early \(at offset 14": b'{"segments": [',
    "not valid JSON.*offset": b'{"segments": [,]}',
    "not valid JSON: unexpected '}'": b'{"segments": [],}',
    "model checkpoint": zipped("archive/data.pkl"),
    "zip archive": zipped("notes.txt"),
    "old format": pickle.dumps(0x1950A86A20F9469CFC6C, 2),
    "safetensors": struct.pack("<Q", 123) + b'{"weight":{}}',
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "is text": b"Traceback (most recent call last):",
    "profiler trace": b'{"traceEvents": []}',
    "no 'segments'": pickle.dumps({"loss": 1}),
    "segments has no 'total_size'": pickle.dumps([1, 2]),
    "global 'collections.OrderedDict'.*offset": pickle.dumps(OrderedDict(a=1), 4),
    "global 'collections.OrderedDict'": pickle.dumps(OrderedDict(a=1), 2),
    "protocol 6": b"\x80\x06.",
    "a cycle": cyclic([], lambda c: c.append(c)),
    "contains itself": cyclic({}, lambda c: c.update(action="alloc", frames=[c])),
    "declares a string": b"\x80\x04\x8d" + struct.pack("<Q", 1 << 60),
    "memo slot 4294967295": b"\x80\x02]r\xff\xff\xff\xff.",
    "nested more than 64": b"[" * 100_000,
    "more than 64 levels": b"\x80\x02" + b"]" * 1000 + b"a" * 999 + b".",
    "64 levels deep": b"\x80\x02" + b"](" * 100_000,
    "repeats shared records": shared_many_times(),
    "'size' is negative": pickle.dumps({"device_traces": [[{"action": "alloc", "size": -5}]]}),
    "'size' is not": b'{"device_traces": [[{"action": "alloc", "size": "big"}]]}',
}


@pytest.mark.parametrize("message", BAD)
def test_bad_files_are_named(message):
    with pytest.raises(npukit.CorruptError, match=message):
        loads(BAD[message])


def test_nothing_is_executed(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    done = run("summary", save(tmp_path, {"segments": [Payload()]}), "--json", status=1)
    assert "posix.mkdir" in done.stderr
    assert (done.stdout, (tmp_path / "ran").exists()) == ("", False)


def test_a_missing_file(tmp_path):
    with pytest.raises(npukit.NotFoundError, match="absent"):
        load(tmp_path / "absent")


def test_damage_is_refused_or_replayed():
    rng = random.Random(1)
    whole = pickle.dumps(training(steps=3, weights=2))
    read = 0
    for _ in range(1500):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.randrange(256)
        with suppress(npukit.CorruptError):
            snapshot = loads(damaged)
            snapshot.summary(), snapshot.leaks(), snapshot.top(at="peak")
            read += 1
    assert 0 < read < 1500


def test_no_history_still_gives_totals(tmp_path):
    device = first_device("summary", save(tmp_path, fragmenting()["segments"]))
    assert (device["events"], device["peak_reserved_bytes"]) == (0, 400 << 20)
    assert "torch_npu.npu.memory._record_memory_history()" in device["notes"][0]


def test_gzip_data_past_the_limit_is_refused(tmp_path):
    padded = gzip.compress(b'{"segments": []' + b" " * (3 << 20) + b"}")
    path = save(tmp_path, padded)
    message = run("summary", path, "--max-unpacked", "2M", status=1).stderr
    assert "unpacks to more than 2 MiB" in message
    assert "--max-unpacked" in message
    with pytest.raises(npukit.CorruptError, match="unpacks to more than 2 MiB"):
        load(path, max_unpacked="2M")
    assert loads(padded, max_unpacked="4M").devices == []
    assert loads(WHOLE, max_unpacked=1).devices == [0]  # A plain file has no limit.


MANY = 100_000
EVENT = {"action": "alloc", "addr": 0}
SMALL_BUT_COSTLY = {
    "events": b'{"device_traces":[[' + b'{"action":"alloc"},' * MANY + b"{}]]}",
    "numbers": b"[" + b"0," * 10 * MANY + b"0]",
    "lists": b"[" + b"[0]," * MANY + b"0]",
    "memo": b"\x80\x04N" + b"\x94" * 50 * MANY + b".",
    "operands": b"\x80\x04" + b"N" * 10 * MANY + b".",
    "tuples": b"\x80\x04]" + b"N\x85a" * MANY + b".",
    "one event many times": pickle.dumps({"device_traces": [[EVENT] * MANY]}),
    "one block many times": pickle.dumps(
        [{"address": 0, "total_size": 0, "blocks": [{"size": 0, "state": "inactive"}] * MANY}]
    ),
}


@pytest.mark.parametrize("kind", SMALL_BUT_COSTLY)
def test_gzip_data_whose_records_need_too_much_memory_is_refused(kind):
    with pytest.raises(npukit.CorruptError, match="need more than 4 MiB of memory"):
        loads(gzip.compress(SMALL_BUT_COSTLY[kind]), max_unpacked="16M")


def test_events_with_an_unknown_action_get_a_note():
    snapshot = fragmenting()
    snapshot["device_traces"][0] += [{"action": "annotate"}, {"action": "ALLOC"}]
    notes = loads(pickle.dumps(snapshot)).summary()[0]["notes"]
    assert "1 of 223 events have an unknown action, such as 'ALLOC' at event 222" in notes[0]
