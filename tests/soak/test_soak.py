"""The soak, and the proof that its checks can fail."""

import ctypes
import os
import socket
import time
from pathlib import Path

import aftermath
import clients
import npukit
import numpy as np
import pytest
import values
from directories import OneServer, Shards
from soak import Soak

SECONDS = int(os.environ.get("NPUKIT_SOAK_SECONDS", "1200"))
SEED = int(os.environ.get("NPUKIT_SOAK_SEED", "1"))

MUST_HAPPEN = {
    *clients.NativeClient.calls,
    *clients.MemcacheClient.calls,
    "leases",
    "local hits",
    "remote hits",
    "disk hits",
    "memory evictions",
    "disk segments seen to go",
    "values moved",
    "values drained",
    "clients killed",
    "agents killed",
    "directories killed",
}


def shared_memory_of(pool):
    """The System V segments and the files that this process's pools have."""
    lines = Path("/proc/sysvipc/shm").read_text().splitlines()[1:]
    segments = [line for line in lines if int(line.split()[4]) == os.getpid()]
    return segments + [listing for listing in npukit.list_pools() if pool in listing.name]


def leak(here):
    here.leaked = [getattr(here, "leaked", None), b"x" * (4 << 20)]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for _ in range(8):
            os.open(os.devnull, os.O_RDONLY)
            os.pipe()
            here.leaked += [socket.create_connection(listener.getsockname()), listener.accept()]


def flip_a_bit_of_each_value(store):
    for key in store.keys():  # noqa: SIM118
        if (view := store.view(key)) is not None:
            with view:
                address = np.frombuffer(view.pieces[-1], np.uint8)[-1:].ctypes.data
                ctypes.c_uint8.from_address(address).value ^= 1


def test_any_wrong_byte_or_length_is_a_fault():
    for number in range(40):
        value = values.value_of(number, 7 if values.is_mutable(number) else 0)
        assert values.fault_in(number, value) is None
        assert values.fault_in(number, value[:9], 9) is None
        assert values.fault_in(number, value[:-1])
        assert values.fault_in(number + 1, value[:9], 9)
        assert values.fault_in(number, np.append(values.value_of(number, 8)[:9], value[9:]))
        for place in (0, len(value) // 2, -1):
            damaged = value.copy()
            damaged[place] ^= 1
            assert values.fault_in(number, damaged)


def test_the_soak_notices_a_flipped_bit_and_leaks(cluster):
    soak = Soak(cluster, SEED)

    def sabotage():
        soak.lasting[0].worker.run(leak)
        flip_a_bit_of_each_value(soak.hosts[0].store)

    soak.run(20, sabotage, rest_seconds=0)
    assert any("has 1 wrong bytes" in fault for fault in soak.faults)
    for gauge in ("descriptors", "connections", "pipe ends", "private KiB"):
        assert any(f"NativeClient a: {gauge} grew" in line for line in soak.gauges.growth())


@pytest.mark.timeout(SECONDS + 300)
@pytest.mark.parametrize("directory", [OneServer, Shards])
def test_soak(cluster, pool, capsys, directory):
    assert SECONDS >= 120, "NPUKIT_SOAK_SECONDS must leave time for a warm-up: 120 or more"
    soak = Soak(cluster, SEED, directory)
    soak.run(SECONDS)
    with capsys.disabled():
        print(f"\n{time.monotonic() - soak.began:.0f} s, seed {SEED}. Medians of each fifth:")
        print(soak.gauges.table())
        print(", ".join(f"{name} {count:,}" for name, count in sorted(soak.tally.items())))

    assert soak.faults == []
    assert soak.tally["damaged on disk"] == soak.tally["disk write errors"] == 0
    assert [name for name in MUST_HAPPEN if soak.tally[name] == 0] == []
    assert soak.tally["refused"] < soak.tally["calls"] / 10
    aftermath.check_nothing_is_held(soak)
    aftermath.check_what_is_listed_can_be_read(soak)
    aftermath.check_no_key_is_stuck(soak)
    aftermath.check_all_room_has_come_back(soak)
    assert soak.gauges.growth() == []

    assert [seat.worker.exit() for seat in soak.seats] == [0] * 6
    assert [host.agent.stop() for host in soak.hosts] == [0] * 3
    for host in soak.hosts:
        host.store.close()
        npukit.destroy_pool(host.pool)
    assert shared_memory_of(pool) == []
