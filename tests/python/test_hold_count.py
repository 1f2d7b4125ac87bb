"""`hold --count` on the simulators, and the list of visible devices that it shares with `bind`."""

import json
import subprocess
import sys

import pytest
from bind.hosts import Chip, write_host
from simulated_host import GIB, eventually

pytest_plugins = ["simulated_host"]

VISIBLE = "ASCEND_RT_VISIBLE_DEVICES"
BUSY = 60 * GIB
TWO = ["hold", "--count", 2, "--size", "8G"]


@pytest.fixture
def four(npu):
    npu.set("NPUKIT_SIM_DEVICES", "4")
    return npu


def held(report):
    return {device["device"]: device["held_bytes"] for device in report["devices"]}


def listed(host):
    return [
        [(device["state"], device["held_bytes"]) for device in hold["devices"]]
        for hold in host.json("hold", "list")["holds"]
    ]


def test_it_takes_the_devices_with_the_most_free_memory(accelerator):
    accelerator.set("NPUKIT_SIM_DEVICES", "5")
    accelerator.others_take(BUSY, 20 * GIB, 0, BUSY, 0)
    assert held(accelerator.json(*TWO, "--for", 0)) == {2: 8 * GIB, 4: 8 * GIB}
    accelerator.assert_balanced()
    assert list(held(accelerator.json(*TWO, "--for", 0, "--devices", "0-3"))) == [1, 2]


def test_it_holds_nothing_while_it_waits_and_the_command_sees_its_devices(four):
    four.set("NPUKIT_SIM_DEVICES", "8")
    four.set(VISIBLE, "1,3,5,7")
    four.others_take(BUSY, 0, BUSY, BUSY)
    process = four.start(*TWO, "--", "sh", "-c", f"echo ${VISIBLE}")
    eventually(lambda: listed(four) == [[("waiting", 0)] * 4])
    four.others_take(BUSY, 0, BUSY, 0)
    output, errors = process.communicate()
    assert (output, process.returncode) == ("3,7\n", 0)
    assert errors.count("waiting until 2 of 4 devices") == 1
    four.assert_balanced()


def test_only_the_picked_devices_are_listed(four):
    process = four.start(*TWO, "--json")
    assert list(held(json.loads(process.stdout.readline()))) == [0, 1]
    assert listed(four) == [[("held", 8 * GIB)] * 2]
    four.run("hold", "release")
    assert process.wait() == 0


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ([], "1 of 4 devices had the memory, and 2 are needed"),
        (["--timeout", "0"], "timed out: 1 of 4"),
    ],
)
def test_too_few_devices_is_a_failure_that_holds_nothing(four, options, phrase):
    four.others_take(BUSY, 0, BUSY, BUSY)
    done = four.run(*TWO, *options, "--json", status=1)
    assert phrase in done.stderr
    assert held(json.loads(done.stdout)) == dict.fromkeys(range(4), 0)
    four.assert_balanced()


def test_what_can_never_be_had_is_refused_at_once(four):
    wait = ["hold", "--wait", "--count"]
    assert "cannot help" in four.run(*wait, 1, "--size", "65G", status=1).stderr
    assert "shows 4 devices" in four.run(*wait, 5, "--size", "1G", status=1).stderr
    assert "no device 4" in four.run(*TWO, "--devices", "0,4", status=1).stderr
    four.run(*wait, 0, "--size", "1G", status=2)
    four.run(*TWO, "--devices", "1", status=2)


def test_a_broken_device_is_passed_over(four):
    four.set("NPUKIT_SIM_BROKEN", "0")
    assert list(held(four.json(*TWO, "--for", 0))) == [1, 2]


def test_a_device_that_fails_to_fill_is_replaced(four):
    four.set("NPUKIT_SIM_FAIL", "aclrtMalloc:3:1:507899")
    report = four.json(*TWO, "--for", 0)
    assert (list(held(report).values()), 2 in held(report)) == ([8 * GIB] * 2, True)
    four.assert_balanced()


def test_a_fill_that_falls_short_gives_all_back_before_waiting(npu):
    npu.set("NPUKIT_SIM_OVERHEAD", "1")
    npu.others_take(0, 56 * GIB)  # It reports 8 GiB, but allocations cost more than their size.
    process = npu.start(*TWO, "--timeout", "1h", "--for", 0)
    eventually(lambda: listed(npu) == [[("waiting", 0)] * 2])
    npu.others_take(0, 0)
    assert process.wait() == 0
    npu.assert_balanced()


def test_python(four):
    four.others_take(BUSY, 0, BUSY, 0)
    program = """
import npukit, pytest
from npukit.hold import Hold
with Hold(leave="16G", count=2) as hold:
    print([(device.device, device.held_bytes >> 30) for device in hold.devices])
with pytest.raises(npukit.OutOfMemoryError, match="2 of 4 devices had the memory"):
    Hold("8G", count=3)
with pytest.raises(npukit.InvalidArgumentError):
    Hold("8G", count=0)
"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b"[(1, 48), (3, 48)]\n"


@pytest.mark.parametrize(
    "visible", ["0,1", "1", "0,1,", "", "1,0", "0,0", "0, 1", "0,,1", "0-1", " "]
)
def test_hold_and_bind_read_the_visible_devices_alike(npu, tmp_path, visible):
    capture = write_host(tmp_path / "host", {0: "0-15"}, [Chip(0, "0-15"), Chip(1, "0-15")])
    npu.set(VISIBLE, visible)
    hold, plan = ["hold", "--size", "1G", "--for", 0], ["bind", "plan", "--host", capture]
    if visible in ("0,1", "1", "0,1,", ""):
        planned = [str(one["device"]) for one in npu.json(*plan)["plan"]]
        assert [one["host_device"] for one in npu.json(*hold)["devices"]] == planned
    else:
        message = npu.run(*hold, status=1).stderr
        assert ("malformed" in message, npu.run(*plan, status=1).stderr) == (True, message)


def test_hold_refuses_a_visible_device_that_does_not_exist(npu):
    npu.set(VISIBLE, "0,1,9")
    assert "no device 9 on this host" in npu.run("hold", "--size", "1G", status=1).stderr
