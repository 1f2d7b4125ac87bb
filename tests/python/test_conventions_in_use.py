"""The conventions of docs/commands.md that show only when a command has work to do."""

import json
import os
import pickle
import shutil
import signal
import subprocess

import pytest
from bind.driving import bind
from bind.hosts import Chip, write_host

from bench.snapshot.workloads import training

pytest_plugins = ["bind.driving"]

TASKS = "Name,Type,Accelerator Core,Start Time(us),Duration(us)\na,A,AI_CORE,0,5\nb,B,AI_CORE,9,2\n"


@pytest.fixture
def npukit(cli, tmp_path, monkeypatch):
    """Runs a command line in a folder with a snapshot and a profile."""
    (tmp_path / "job.pickle").write_bytes(pickle.dumps(training()))
    (tmp_path / "tasks.csv").write_text(TASKS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def run(line, status=0, stdin=b""):
        done = subprocess.run([cli.program, *line.split()], input=stdin, capture_output=True)
        assert done.returncode == status, done.stderr
        return done

    return run


each_writer = pytest.mark.parametrize(
    "line",
    [
        "snapshot export job.pickle --format csv",
        "snapshot export job.pickle --format sqlite",
        "snapshot report job.pickle",
        "profile trace tasks.csv",
    ],
)


@each_writer
def test_a_dash_is_standard_output(npukit, tmp_path, line):
    assert json.loads(npukit(f"{line} -o out --force --json").stdout)["path"] == "out"
    for name in ("-", "/dev/stdout"):
        assert npukit(f"{line} -o {name}").stdout == (tmp_path / "out").read_bytes()
    assert sorted(os.listdir()) == ["job.pickle", "out", "tasks.csv"]


@each_writer
def test_an_output_may_be_a_link_a_pipe_or_a_device(npukit, tmp_path, line):
    content = npukit(f"{line} -o -").stdout
    os.symlink("file", "link")
    for _ in ("dangling", "live"):
        npukit(f"{line} -o link --force")
        assert os.path.islink("link") and (tmp_path / "file").read_bytes() == content
    os.symlink("loop", "loop")
    assert b"symbolic links" in npukit(f"{line} -o loop --force", status=1).stderr
    npukit(f"{line} -o /dev/null")
    os.mkfifo("pipe")
    with open("piped", "wb") as piped, subprocess.Popen(["cat", "pipe"], stdout=piped):
        npukit(f"{line} -o pipe")
    assert (tmp_path / "piped").read_bytes() == content


@each_writer
@pytest.mark.parametrize("mode", [0o600, 0o444])
def test_a_replaced_output_keeps_its_mode_and_owner(npukit, tmp_path, line, mode):
    out = tmp_path / "out"
    out.touch(mode)
    if os.geteuid() == 0:
        os.chown(out, 65534, 65534)
    old = out.stat()
    npukit(f"{line} -o out --force")
    new = out.stat()
    assert new.st_size > 0
    assert (new.st_mode, new.st_uid, new.st_gid) == (old.st_mode, old.st_uid, old.st_gid)


def test_a_signal_leaves_no_scratch_folder(npukit, cli):
    command = [cli.program, "snapshot", "report", "-", "-o", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as waiting:
        # More than a pipe holds, so that the command has begun to read.
        waiting.stdin.write(b" " * (1 << 17))
        waiting.stdin.flush()
        assert len(os.listdir()) == 3
        waiting.terminate()
        assert waiting.wait() == -signal.SIGTERM
    assert sorted(os.listdir()) == ["job.pickle", "tasks.csv"]


def test_an_empty_name_is_the_default_pool_to_commands_that_remove_nothing(cli):
    cli("create", "--size", "1M", "--pool", "")
    cli("put", "key", stdin=b"value")
    assert cli("get", "key", "--pool", "").stdout == b"value"
    cli("destroy")
    cli("stats", status=1)


def test_a_bad_switch_in_the_environment_warns_as_commands_do(npukit, monkeypatch):
    npukit("store create --size 1M")
    monkeypatch.setenv("NPUKIT_KEEP", "maybe")
    monkeypatch.setenv("NPUKIT_SPANS", "0")
    assert npukit("store keys").stderr.startswith(b"npukit: warning: NPUKIT_KEEP is 'maybe'")
    assert sorted(os.listdir()) == ["job.pickle", "tasks.csv"]


def test_a_failed_output_sends_nothing_and_leaves_nothing(npukit):
    assert b"--format" in npukit("snapshot export job.pickle -o -", status=2).stderr
    assert npukit("snapshot report tasks.csv -o -", status=1).stdout == b""
    assert sorted(os.listdir()) == ["job.pickle", "tasks.csv"]


def test_a_dash_is_standard_input(npukit, tmp_path):
    job = (tmp_path / "job.pickle").read_bytes()
    assert npukit("snapshot top -", stdin=job).stdout == npukit("snapshot top job.pickle").stdout
    assert b"Wrote snapshot.html" in npukit("snapshot report -", stdin=job).stdout


def test_trace_replaces_its_output_unasked(npukit, tmp_path):
    (tmp_path / "out").write_text("older")
    npukit("profile trace tasks.csv -o out")
    assert json.loads((tmp_path / "out").read_text())["traceEvents"]


@pytest.mark.parametrize("line", ["snapshot top job.pickle", "profile summary tasks.csv"])
def test_a_limit_has_three_spellings(npukit, line):
    (text,) = {npukit(f"{line} {name} 1").stdout for name in ("-n", "--limit", "--top")}
    assert b" more (see --limit)" in text


def test_a_snapshot_takes_a_list_of_devices(npukit, tmp_path):
    events = [{"action": "segment_alloc", "addr": 1 << 30, "size": 1 << 21, "stream": 0}]
    (tmp_path / "four.json").write_text(json.dumps({"segments": [], "device_traces": [events] * 4}))
    for command in ("summary four.json", "diff four.json four.json"):
        report = json.loads(npukit(f"snapshot {command} --devices 0,2-3 --json").stdout)
        assert [each["device"] for each in report["devices"]] == [0, 2, 3]
        assert b"device 4" in npukit(f"snapshot {command} -d 3,4", status=1).stderr


def test_a_check_with_nothing_to_look_at_says_so(npukit):
    check = "snapshot check - --max-peak 1T --json"
    done = npukit(check, stdin=pickle.dumps({"segments": [], "device_traces": []}))
    (warning,) = json.loads(done.stdout)["warnings"]
    assert (
        "nothing was checked" in warning and done.stderr.decode() == f"npukit: warning: {warning}\n"
    )
    taken = {"action": "snapshot", "addr": 0, "size": 0, "stream": 0, "frames": []}
    for traces in ([], [[taken]]):
        done = npukit(check, stdin=pickle.dumps(training() | {"device_traces": traces}))
        assert b"device 0 has no history" in done.stderr
    assert npukit(check, stdin=pickle.dumps(training())).stderr == b""


@pytest.fixture
def target(tmp_path, journals):
    """A device whose main CPU is real. CPUs from 4000 fill the other roles."""
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("a binding shows only with 2 CPUs")
    near = f"{cpus[0]},{cpus[-1]},4000-4002"
    host = write_host(tmp_path / "host", {0: near}, [Chip(0, near)], cores=[(cpus[0], 4000)])
    return "--host", host, "-d", 0


def test_undoing_an_unbound_process_fails(journals):
    assert "no binding of process" in bind("undo", "--pid", os.getpid(), status=1).stderr
    assert bind("undo").stdout == "Nothing to undo.\n"


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="needs a second user")
def test_a_dry_run_fails_where_the_real_one_would(target):
    without_the_right = ["setpriv", "--bounding-set=-sys_nice", "--inh-caps=-sys_nice"]
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=65534) as other:
        apply = ["apply", "--pid", other.pid, *target]
        bind(*apply, status=1, prefix=without_the_right)
        done = bind(*apply, "--dry-run", status=1, prefix=without_the_right)
        assert done.stdout == "" and "as its user, or as root" in done.stderr
        assert os.sched_getaffinity(other.pid) == os.sched_getaffinity(0)


@pytest.mark.parametrize("rest", ["-d 0 x", "--device 0", "a -- -b", "--version"])
def test_a_programs_options_are_not_silently_ours(npukit, rest):
    hold = "hold --runtime host --size 1M"
    assert b"put -- before the command" in npukit(f"{hold} /bin/echo {rest}", status=2).stderr
    assert npukit(f"{hold} -- printf %s. {rest}").stdout.endswith(rest.split()[-1].encode() + b".")
    assert json.loads(npukit(f"{hold} true --devices 0 --json").stdout)


@pytest.mark.parametrize("blocks", ["16,384", "2,500", "262,144", "10,000", "1,048,576"])
def test_grouped_digits_are_no_list(npukit, blocks):
    done = npukit(f"store replay t.jsonl --block-size 1K --blocks {blocks}", status=2)
    assert b"group no digits" in done.stderr


def test_an_empty_value_does_not_take_the_next_word(npukit):
    assert b"--prefix needs a value" in npukit("store keys --prefix= --json", status=2).stderr
