import gzip
import json
import os
import pty
import subprocess
from pathlib import Path

import npukit
import pytest

TRACE = [[1, 2, 3], [1, 2, 4], [5], [1, 2, 3, 6]]


def as_json(done):
    return json.loads(done.stdout)


def write_trace(path, requests, ending="\n", start=""):
    lines = [json.dumps({"timestamp": 0, "hash_ids": ids}) for ids in requests]
    path.write_bytes((start + ending.join(lines)).encode())
    return path


def test_a_pools_whole_life(cli, pool, tmp_path):
    assert as_json(cli("create", "--size", "1.5 MiB", "--json"))["capacity_bytes"] == 3 << 19
    assert b"exists already" in cli("create", "--size", "1M", status=1).stderr
    value = bytes(range(256))
    (tmp_path / "in").write_bytes(value)
    cli("put", "from-file", tmp_path / "in")
    cli("put", "from-stdin", stdin=b"abc")
    again = as_json(cli("put", "from-stdin", "--json", stdin=b"other"))
    assert again == {"key": "from-stdin", "size": 3, "existed": True}

    assert cli("get", "from-file").stdout == value
    assert as_json(cli("get", "from-stdin", "--json"))["value_hex"] == "616263"
    cli("get", "from-file", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == value
    assert b"no key 'absent'" in cli("get", "absent", tmp_path / "out", status=1).stderr
    assert (tmp_path / "out").read_bytes() == value

    assert cli("keys").stdout == b"from-file\nfrom-stdin\n"
    stats = as_json(cli("stats", "--json"))
    assert (stats["objects"], stats["used_bytes"], stats["clients"]) == (2, 259, 0)
    assert b"259 B of 1.5 MiB" in cli("stats").stdout
    assert as_json(cli("check", "--json"))["ok"]
    listed = {entry["name"]: entry for entry in as_json(cli("list", "--json"))["pools"]}
    assert listed[pool]["state"] == "idle" and pool.encode() in cli("list").stdout

    removal = as_json(cli("remove", "from-file", "absent", "--json", status=1))
    assert removal == {"removed": 1, "missing": ["absent"]}
    assert as_json(cli("remove", "--all", "--json"))["removed"] == 1
    with npukit.Store():
        assert b"1 client attached" in cli("destroy", status=1).stderr
    cli("destroy")
    failed = cli("stats", "--json", status=1)
    assert failed.stdout == b"" and f"no pool named '{pool}'".encode() in failed.stderr


def test_keys_stay_text(cli, store):
    keys = ["[a,b]", "--all", 'quote"{}', "line\nbreak\x1b[2J\x9b"]
    store.put_batch(keys, [b""] * 4)
    assert as_json(cli("keys", "--json"))["keys"] == sorted(keys)
    assert cli("keys", "--prefix", "line").stdout == b"line\\x0abreak\\x1b[2J\\xc2\\x9b\n"
    cli("remove", keys[0], "--", *keys[1:3])
    assert store.keys() == keys[3:]


def test_an_endless_value_is_refused(cli, store):
    assert b"larger than pool" in cli("put", "key", "/dev/zero", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "Usage: npukit store"),
        (("frobnicate",), "frobnicate"),
        (("create",), "--size is required"),
        (("create", "--size", "big"), "'big' is not a size"),
        (("create", "--size", "0"), "above 0"),
        (("remove",), "KEY or --all"),
        (("remove", "key", "--all"), "excludes"),
        (("replay", "trace", "--blocks", "1.5"), "'1.5' is not a whole number"),
        (("replay", "trace", "--blocks", "1,024"), "group no digits"),
        (("replay", "trace", "--blocks", ","), "',' is not a whole number"),
        (("stats", "--pool", "a/b"), "cannot name a pool"),
        (("get", ""), "a key has 1 to 256 bytes"),
        (("remove", "key", "k" * 257), "this one has 257"),
        (("create", "--size", "1000T"), "too large"),
        (("create", "--size", "1M", "--max-objects", 1 << 40), "above the limit"),
        (("bench", "--size", "1K"), "cannot hold one block"),
        (("get", "key", "a", "-o", "b"), "excludes"),
    ],
)
def test_wrong_usage_exits_2(cli, arguments, cause):
    done = cli(*arguments, status=2)
    assert done.stdout == b"" and cause in done.stderr.decode()


def test_get_takes_the_usual_output_options(cli, store, tmp_path):
    store.put("++", b"value")
    for force in ((), ("--force",)):
        (tmp_path / "out").write_text("an older value")
        cli("get", "++", "-o", tmp_path / "out", *force)
        assert (tmp_path / "out").read_bytes() == cli("get", "++", "-o", "-").stdout == b"value"


def test_a_get_that_fails_leaves_the_old_file(cli, store, tmp_path):
    store.put("key", bytes(4 << 20))
    (tmp_path / "out").write_text("old")
    for name in ("out", "new"):
        command = ["prlimit", "--fsize=1048576", cli.program, "store", "get", "key", "-o", name]
        assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode != 0
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "old"}


def test_get_writes_through_a_link_and_into_a_device(cli, store, tmp_path):
    store.put("key", b"value")
    (tmp_path / "link").symlink_to("file")
    cli("get", "key", tmp_path / "link")
    assert (tmp_path / "file").read_bytes() == b"value" and (tmp_path / "link").is_symlink()
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o600
    cli("get", "key", "/dev/null")
    assert b"No space left" in cli("get", "key", "/dev/full", status=1).stderr


@pytest.mark.parametrize(
    "command", [["destroy", "--force"], ["remove", "--all"], ["remove", "key"]]
)
def test_an_empty_name_destroys_and_removes_nothing(cli, store, monkeypatch, command):
    store.put("key", b"value")
    assert b"name is empty" in cli(*command, "--pool", "", status=2).stderr
    with pytest.raises(npukit.InvalidArgumentError, match="name is empty"):
        npukit.destroy_pool("", force=True)
    with npukit.Store("") as unnamed, pytest.raises(ValueError, match="name is empty"):
        unnamed.clear()
    assert store.get("key") == b"value"

    monkeypatch.setenv("NPUKIT_POOL", "")
    assert b"NPUKIT_POOL is empty" in cli(*command, status=2).stderr
    with pytest.raises(npukit.InvalidArgumentError, match="NPUKIT_POOL is empty"):
        npukit.destroy_pool()
    cli(*command, "--pool", store.pool)


def test_one_of_a_thing_is_singular(cli, store):
    store.put("key", b"value")
    assert b", 1 object\n" in cli("top", "--interval", "100ms").stdout
    assert b"1 put, 0 evictions" in cli("stats").stdout


def test_a_programs_status_is_passed_on_even_if_sigchld_was_ignored(cli):
    hold = [cli.program, "hold", "--runtime", "host", "--size", "1M", "--keep"]
    command = ["env", "--ignore-signal=CHLD", *hold, "--", "sh", "-c", "exit 4"]
    assert subprocess.run(command, check=False).returncode == 4


def test_bench_checks_what_it_copies(cli):
    result = as_json(cli("bench", "--size", "4M", "--pieces", 3, "--piece-size", 1000, "--json"))
    assert (result["blocks"], result["corrupt_blocks"]) == (1398, 0)
    assert result["get_bytes_per_second"] > 0


@pytest.mark.parametrize("form", [{}, {"start": "\ufeff", "ending": "\r\n\r\n"}])
def test_replay_counts_leading_hits(cli, tmp_path, form):
    trace = write_trace(tmp_path / "trace.jsonl", TRACE, **form)
    result = as_json(cli("replay", trace, "--blocks", 10, "--block-size", "4K", "--json"))
    counts = [result[name] for name in ("requests", "blocks", "hit_blocks", "corrupt_blocks")]
    assert counts == [4, 11, 5, 0]
    runs = as_json(cli("replay", trace, "--blocks", 1, 10, "--block-size", 100, "--json"))["runs"]
    assert [(run["hit_blocks"], run["lru_hit_blocks"]) for run in runs] == [(1, 0), (5, 5)]
    assert all(run["hit_blocks"] <= run["clairvoyant_hit_blocks"] <= 5 for run in runs)
    runs = as_json(cli("replay", trace, "--blocks", "1,10", 3, "--json"))["runs"]
    assert [run["capacity_blocks"] for run in runs] == [1, 10, 3]


def test_replay_reads_gzip_and_prints_the_bound(cli):
    arguments = ["replay", "-", "--blocks", 1]
    packed = 2 * gzip.compress(b'{"hash_ids": [1]}\n{"hash_ids": [2]}\n')
    heading, row = cli(*arguments, stdin=packed).stdout.decode().splitlines()[-2:]
    assert heading.split()[-3:-1] == ["LRU", "Clairvoyant"]
    assert row.split()[-3:-1] == ["0.0%", "25.0%"]
    assert b"truncated" in cli(*arguments, stdin=packed[:-3], status=1).stderr
    assert b"damaged" in cli(*arguments, stdin=packed[:-8] + bytes(8), status=1).stderr
    refusal = cli(*arguments, stdin=packed + b'{"hash_ids": [3]}\n', status=1).stderr.decode()
    assert f"other bytes after its gzip data, from offset {len(packed)}" in refusal


def test_replay_takes_an_encoding(cli):
    arguments, trace = (
        ["replay", "-", "--blocks", 10],
        '{"hash_ids": [1, 2], "é": 0}'.encode("cp1252"),
    )
    assert b"--encoding" in cli(*arguments, stdin=trace, status=1).stderr
    assert as_json(cli(*arguments, "--encoding", "cp1252", "--json", stdin=trace))["blocks"] == 2


def test_replay_names_a_bad_line(cli, tmp_path):
    trace = write_trace(tmp_path / "trace.jsonl", [[1], [2], ["x"]])
    assert b"line 3" in cli("replay", trace, "--blocks", 10, status=1).stderr


def test_replay_shows_progress_only_on_a_terminal(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    arguments = ["replay", write_trace(tmp_path / "trace.jsonl", TRACE), "--blocks", "10"]
    assert cli(*arguments).stderr == b""
    screen, terminal = pty.openpty()
    subprocess.run([cli.program, "store", *arguments], stderr=terminal, check=True)
    assert b"capacity of 10 blocks: 0%" in os.read(screen, 1000)
    os.close(screen)
    os.close(terminal)


@pytest.mark.skipif("NPUKIT_TEST_DATA" not in os.environ, reason="NPUKIT_TEST_DATA is not set")
def test_replay_of_the_conversation_trace(cli):
    trace = Path(os.environ["NPUKIT_TEST_DATA"]) / "traces/conversation_trace.jsonl"
    floors = {2000: 0.10, 5000: 0.16, 10000: 0.215, 30000: 0.324}
    runs = as_json(cli("replay", trace, "--blocks", *floors, "--block-size", 256, "--json"))["runs"]
    for run, floor in zip(runs, floors.values(), strict=True):
        assert (run["requests"], run["blocks"], run["corrupt_blocks"]) == (12031, 288500, 0)
        assert run["hit_rate"] >= floor
