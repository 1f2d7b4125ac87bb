import fcntl
import json
import os
import pty
import re
import signal
import sys
import termios
from contextlib import suppress
from pathlib import Path

import pytest
from simulated_host import DEVICE_BYTES, DRIVER_ERROR, GIB, MIB, eventually

pytest_plugins = ["simulated_host"]

STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


def column(report, field):
    return [device[field] for device in report["devices"]]


def start_holding(host, *arguments, **options):
    process = host.start("hold", "--json", *arguments, **options)
    return process, json.loads(process.stdout.readline())


def listed(host, field):
    return [column(hold, field) for hold in host.json("hold", "list")["holds"]]


@pytest.mark.parametrize(
    ("amount", "held"),
    [
        (["--size", "1000000007"], 1000000007),
        (["--size", "90%"], DEVICE_BYTES * 9 // 10),
        (["--leave", "2G", "--chunk", "3G"], 62 * GIB),
    ],
)
def test_the_amount_is_exact_on_every_visible_device(accelerator, amount, held):
    report = accelerator.json("hold", *amount, "--for", "0")
    assert column(report, "held_bytes") == [held, held]
    assert column(report, "free_bytes") == [DEVICE_BYTES - held] * 2
    assert report["complete"]
    accelerator.assert_balanced()


def test_leave_allows_for_what_allocations_really_cost(npu):
    npu.set("NPUKIT_SIM_OVERHEAD", "1")
    npu.others_take(0, 5 * GIB + 12345)
    for free in column(npu.json("hold", "--leave", "2G", "--for", "0"), "free_bytes"):
        assert 2 * GIB <= free < 2 * GIB + 4 * MIB


def test_leave_falls_short_if_that_much_is_not_free(npu):
    npu.others_take(63 * GIB)
    done = npu.run("hold", "--devices", "0", "--leave", "2G", status=1)
    assert "only 1 GiB is free" in done.stderr


def test_host_pages_are_resident(host):
    size = 48 * MIB + 5
    process, report = start_holding(host, "--runtime", "host", "--size", size, "--chunk", "10M")
    assert column(report, "held_bytes") == [size]
    resident = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    assert int(resident[1]) * 1024 >= size
    process.terminate()
    assert process.wait() == 0


@pytest.mark.parametrize("wait", [[], ["--wait"]])
def test_the_host_is_not_drained_for_a_size_that_cannot_fit(host, wait):
    report = host.json(
        "hold", "--runtime", "host", "--size", "1P", "--chunk", "1T", *wait, status=1
    )
    assert column(report, "held_bytes") == [0]


def test_a_broken_device_is_reported_while_the_others_go_on(accelerator):
    accelerator.set("NPUKIT_SIM_BROKEN", "0")
    process, report = start_holding(accelerator, "--devices", "0,1,7", "--size", "1G")
    assert column(report, "state") == ["failed", "held", "failed"]
    eventually(lambda: listed(accelerator, "held_bytes") == [[0, GIB, 0]])
    process.terminate()
    assert process.wait() == 1
    assert "device 7: there is no such device" in process.stderr.read()
    accelerator.assert_balanced()


def test_a_broken_device_does_not_end_a_timed_wait_for_the_others(npu):
    npu.set("NPUKIT_SIM_BROKEN", "0")
    process, report = start_holding(npu, "--size", "1G", "--wait", "--for", "1h")
    assert npu.json("hold", "release") == {"released": [report["id"]]}
    assert process.wait() == 1


def test_a_shortfall_is_kept_but_is_no_success(npu):
    npu.others_take(0, 60 * GIB + 100 * MIB)
    report = npu.json("hold", "--size", "8G", "--for", "0", status=1)
    assert column(report, "held_bytes") == [8 * GIB, 4 * GIB - 100 * MIB]
    assert column(report, "state") == ["held", "short"]
    assert not report["complete"]


def test_strict_releases_everything_at_once(npu):
    npu.others_take(0, 60 * GIB)
    report = npu.json("hold", "--size", "8G", "--strict", status=1)
    assert column(report, "held_bytes") == [0, 0]
    npu.assert_balanced()


def test_wait_takes_memory_as_it_comes_free(accelerator):
    accelerator.others_take(63 * GIB)
    process = accelerator.start("hold", "--size", "8G", "--wait")
    eventually(lambda: listed(accelerator, "held_bytes") == [[GIB, 8 * GIB]])
    accelerator.others_take(61 * GIB)
    eventually(lambda: listed(accelerator, "held_bytes") == [[3 * GIB, 8 * GIB]])
    accelerator.others_take(0)
    eventually(lambda: listed(accelerator, "state") == [["held", "held"]])
    process.terminate()
    assert process.wait() == 0


def test_wait_outlasts_a_device_that_is_too_full_to_open(npu):
    npu.set("NPUKIT_SIM_FAIL", "aclrtSetDevice:1:2:207001")
    assert npu.json("hold", "--devices", "0", "--size", "1G", "--timeout", "1m", "--for", "0")[
        "complete"
    ]


def test_leave_with_wait_goes_on_taking(npu):
    npu.others_take(50 * GIB)
    start_holding(npu, "--devices", "0", "--leave", "2G", "--wait")
    npu.others_take(10 * GIB)
    eventually(lambda: listed(npu, "held_bytes") == [[52 * GIB]])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["8G", "--wait", "--for", "50ms"], "timed out"),
        (["8G", "--timeout", "50ms", "--strict"], "timed out"),
        (["65G", "--wait", "--strict"], "cannot help"),
    ],
)
def test_waiting_ends(npu, arguments, cause):
    npu.others_take(63 * GIB)
    assert cause in npu.run("hold", "--devices", "0", "--size", *arguments, status=1).stderr


@pytest.mark.parametrize("number", STOP_SIGNALS)
def test_a_signal_ends_a_full_hold_and_a_waiting_one(accelerator, number):
    for size, state, status in [("1G", "held", 0), ("8G", "waiting", 1)]:
        accelerator.others_take(60 * GIB, 60 * GIB)
        process = accelerator.start("hold", "--size", size, "--wait")
        eventually(lambda state=state: listed(accelerator, "state") == [[state, state]])
        process.send_signal(number)
        assert process.wait() == status
        accelerator.assert_balanced()


@pytest.mark.parametrize("version", ["7.0", "8.5"])
def test_a_signal_or_a_failure_at_every_call_leaves_it_balanced(host, version):
    host.pose_as("ascend", version)
    arguments = ["hold", "--devices", "1", "--size", "600M", "--for", "0", "--json"]
    host.run(*arguments)
    for nth in range(1, host.assert_balanced() + 1):
        for failure, sent in [
            (f"*:{nth}:1:{DRIVER_ERROR}", ""),
            ("", f"*:{nth}:{STOP_SIGNALS[nth % 3]:d}"),
        ]:
            host.set("NPUKIT_SIM_FAIL", failure)
            host.set("NPUKIT_SIM_RAISE", sent)
            process = host.start(*arguments)
            output, _ = process.communicate()
            assert process.returncode == (0 if output and json.loads(output)["complete"] else 1)
            host.assert_balanced()


def test_a_signal_stops_a_fill_midway(npu):
    npu.set("NPUKIT_SIM_RAISE", f"aclrtMalloc:3:{signal.SIGINT:d}")
    report = npu.json("hold", "--size", "64G", "--chunk", "1M", status=1)
    assert column(report, "state") == ["short", "short"]
    npu.assert_balanced()


def test_nohup_is_respected(npu):
    process, report = start_holding(npu, "--size", "1G", hangup=signal.SIG_IGN)
    process.send_signal(signal.SIGHUP)
    assert npu.json("hold", "release") == {"released": [report["id"]]}


def show_holds_and(host, variable):
    return ["--", "sh", "-c", f'"$0" hold list --json; echo "${variable}"; exit 42', host.program]


def test_a_command_starts_on_the_released_devices(npu):
    npu.set("NPUKIT_SIM_DEVICES", "8")
    npu.set("ASCEND_RT_VISIBLE_DEVICES", "2,4,6")
    npu.others_take(63 * GIB)
    command = show_holds_and(npu, "ASCEND_RT_VISIBLE_DEVICES")
    process = npu.start("hold", "--devices", "2,0", "--size", "8G", *command)
    eventually(lambda: listed(npu, "state") == [["waiting", "held"]])
    assert listed(npu, "host_device") == [["2", "6"]]
    npu.others_take(0)
    assert process.communicate()[0].split() == ['{"holds":[]}', "2,6"]
    assert process.returncode == 42
    npu.assert_balanced()


def test_keep_holds_while_the_command_runs(host):
    host.pose_as("cuda", "13.0")
    host.set("CUDA_VISIBLE_DEVICES", "GPU-b,GPU-a")
    command = show_holds_and(host, "CUDA_VISIBLE_DEVICES")
    done = host.run("hold", "--devices", "1", "--size", "1G", "--keep", *command, status=42)
    holds, visible = done.stdout.splitlines()
    assert column(json.loads(holds)["holds"][0], "held_bytes") == [GIB]
    assert visible == "GPU-a"
    host.assert_balanced()


def test_a_signal_reaches_the_command(npu):
    command = ["--", "sh", "-c", "echo up; exec sleep 100"]
    process = npu.start("hold", "--size", "1G", "--keep", *command)
    assert process.stdout.readline() == "up\n"
    process.terminate()
    assert process.wait() == 128 + signal.SIGTERM
    npu.assert_balanced()


def test_a_hang_up_reaches_the_command_of_a_session_leader(npu):
    screen, terminal = pty.openpty()

    def lead_a_session():
        os.setsid()
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    arguments = ["hold", "--size", "1G", "--keep", "--", "sh", "-c", "echo up; exec sleep 30"]
    process = npu.start(*arguments, stdin=terminal, preexec_fn=lead_a_session)
    os.close(terminal)
    assert process.stdout.readline() == "up\n"
    os.close(screen)
    assert process.wait() == 128 + signal.SIGHUP
    npu.assert_balanced()


def test_a_commands_arguments_and_output_stay_its_own(npu):
    words = ["list", "--json", "--", "", "[a,b]", "{}", "a b", "++", "-h", "é"]
    command = [sys.executable, "-c", "import sys; print(sys.argv[1:])", *words]
    done = npu.run("hold", "--size", "1G", "--json", "--", *command)
    assert json.loads(done.stdout)["complete"]
    assert done.stderr == f"{words}\n"


def test_a_command_does_not_start_without_its_memory(npu, tmp_path):
    npu.run("hold", "--size", "65G", "--", "touch", tmp_path / "ran", status=1)
    assert not (tmp_path / "ran").exists()
    npu.others_take(64 * GIB)
    npu.run("hold", "--size", "1G", "--", "no-such-program", status=127)


def test_an_empty_command_is_wrong_usage(npu):
    done = npu.run("hold", "--size", "1G", "--for", "0", "--", status=2)
    assert "no command follows --" in done.stderr


def test_only_a_listed_hold_suggests_release(npu, tmp_path):
    arguments = ["hold", "--size", "1G", "--for", "0"]
    assert "`npukit hold release " in npu.run(*arguments).stderr
    npu.set("NPUKIT_HOLD_DIR", str(tmp_path / "absent"))
    said = npu.run(*arguments).stderr
    assert "will not be listed" in said
    assert said.endswith("Holding until the time is up or a signal.\n")


def test_list_and_release(npu):
    first, one = start_holding(npu, "--size", "1G", "--label", "job \x1b[31m")
    second, two = start_holding(npu, "--size", "2G")
    killed, _ = start_holding(npu, "--size", "3G")
    killed.kill()
    killed.wait()
    os.mkfifo(npu.records / "npukit-aaaaaaaa.hold")
    (npu.records / "npukit-bbbbbbbb.hold").write_text(" {")
    holds = npu.json("hold", "list")["holds"]
    assert {(hold["pid"], hold["uid"]) for hold in holds} == {
        (first.pid, os.geteuid()),
        (second.pid, os.geteuid()),
    }
    assert "job \\x1b[31m" in npu.run("hold", "list").stdout

    npu.run("hold", "release", one["id"], "../nothing", status=1)
    assert npu.json("hold", "release", first.pid) == {"released": [one["id"]]}
    assert first.wait() == 0
    assert npu.json("hold", "release") == {"released": [two["id"]]}
    assert second.wait() == 0


@pytest.mark.parametrize(
    "arguments", ["--devices 1 release", "--size 1G make release", "--leave 1G pip list"]
)
def test_options_before_list_or_release_are_not_dropped(npu, arguments):
    start_holding(npu, "--devices", "0", "--size", "1G")
    assert "put -- before" in npu.run("hold", *arguments.split(), status=2).stderr
    assert listed(npu, "held_bytes") == [[GIB]]


def test_a_record_that_was_deleted_comes_back(npu):
    start_holding(npu, "--size", "1G")
    next(npu.records.iterdir()).unlink()
    eventually(lambda: listed(npu, "held_bytes") == [[GIB, GIB]])


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs a second user")
def test_another_users_hold_is_listed_but_not_released(npu, python):
    _, report = start_holding(npu, "--size", "1G")
    program = """
import os, sys, pytest, npukit, npukit.hold
os.chdir(os.environ["NPUKIT_HOLD_DIR"])
os.environ["NPUKIT_HOLD_DIR"] = "."
os.setuid(65534)
assert [hold.uid for hold in npukit.hold.list_holds()] == [0]
with pytest.raises(npukit.PermissionDeniedError):
    npukit.hold.release_hold(sys.argv[1])
"""
    python(program, report["id"])
    os.chown(next(npu.records.iterdir()), 65534, 65534)
    assert npu.json("hold", "release") == {"released": []}


def test_colour_and_progress_only_on_a_terminal(npu):
    npu.set("TERM", "xterm")
    arguments = ["hold", "--size", "1G", "--for", "0"]
    done = npu.run(*arguments)
    assert re.search(r"1 +1 GiB +1 GiB +63 GiB +64 GiB +held", done.stdout)
    assert "\x1b" not in done.stdout + done.stderr

    screen, terminal = pty.openpty()
    npu.run(*arguments, stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    assert b"\x1b[32mheld" in shown
    assert b"2 GiB of 2 GiB" in shown


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "--size 1G --leave 1G",
        "--size 101%",
        "--size 1G --for soon",
        "--size 1G --devices x",
        "--size 1G --chunk 0",
        "--size 1G --keep",
        "--size 1G --runtime tpu",
    ],
)
def test_wrong_usage(npu, arguments):
    assert npu.run("hold", *arguments.split(), status=2).stderr


def test_without_cann_it_lists_where_it_looked(npu, tmp_path):
    if Path("/usr/local/Ascend").exists():
        pytest.skip("this host has CANN")
    npu.set("ASCEND_HOME_PATH", str(tmp_path))
    errors = npu.run("hold", "--size", "1G", status=1).stderr
    assert f"{tmp_path}/lib64" in errors
    assert "/usr/local/Ascend/ascend-toolkit/latest/lib64" in errors


def test_host_memory_is_held_only_when_it_is_named(host):
    if any(Path("/dev").glob("davinci[0-9]*")) or any(Path("/dev").glob("nvidia[0-9]*")):
        pytest.skip("this host has an accelerator")
    assert "--runtime host" in host.run("hold", "--size", "1M", status=1).stderr
