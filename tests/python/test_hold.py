import os
import re
from pathlib import Path

import npukit
import pytest
from npukit.hold import Hold, list_holds, release_hold
from simulated_host import GIB, MIB, eventually

pytest_plugins = ["simulated_host"]


def resident_bytes():
    return int(re.search(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def test_a_block_holds_resident_memory_and_an_exception_frees_it(host):
    before = resident_bytes()
    with pytest.raises(KeyError), Hold("32M", chunk=64 << 10, runtime="host", label="é") as hold:
        assert resident_bytes() >= before + 30 * MIB
        assert [(one.state, one.held_bytes) for one in hold.devices] == [("held", 32 * MIB)]
        assert [(one.id, one.pid, one.label) for one in list_holds()] == [
            (hold.id, os.getpid(), "é")
        ]
        raise KeyError
    assert resident_bytes() < before + 16 * MIB
    assert hold.released
    assert hold.devices[0].held_bytes == 0
    assert list_holds() == []


def test_it_is_released_on_request_and_when_collected(host):
    hold = Hold(MIB, runtime="host")
    release_hold(hold.id)
    eventually(lambda: hold.released)
    Hold(MIB, runtime="host")
    assert list_holds() == []


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"size": 1, "leave": 1},
        {"size": -1},
        {"size": "200%"},
        {"size": 1, "devices": []},
        {"size": 1, "devices": -1},
        {"size": 1, "chunk": 0},
        {"size": 1, "timeout": float("nan")},
        {"size": 1, "label": "x" * 201},
        {"size": "1M", "chunk": 1},
    ],
)
def test_bad_arguments(host, arguments):
    with pytest.raises(npukit.InvalidArgumentError):
        Hold(runtime="host", **arguments)


def test_on_a_device(accelerator, python):
    accelerator.others_take(0, 60 * GIB)
    python("""
import signal, npukit, pytest
from npukit.hold import Hold, list_holds

with Hold(leave="1G", devices=[1]) as hold:
    assert [(one.device, one.held_bytes) for one in hold.devices] == [(1, 3 << 30)]
with pytest.raises(npukit.OutOfMemoryError, match="device 1: got 4 GiB of 32 GiB"):
    Hold("50%")
with Hold("50%", strict=False) as hold:
    assert not hold.complete

signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.1)
with pytest.raises(KeyboardInterrupt):
    Hold("50%", wait=True)
assert list_holds() == []

left_until_exit = Hold("1G")
""")
    accelerator.assert_balanced(finalised=False)
