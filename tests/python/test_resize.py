"""`Store.resize` and `npukit store resize`."""

import json
import re
from pathlib import Path

import npukit
import pytest

MIB = 1 << 20


def mapped_shared_bytes():
    return int(re.search(r"RssShmem:\s+(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def test_the_command_takes_memory_from_an_idle_client_and_gives_it_back(cli, pool):
    with npukit.Store(size="200M") as store:
        for number in range(200):
            store.put(str(number), bytes([number]) * MIB)
        before = mapped_shared_bytes()
        report = json.loads(cli("resize", "--size", "20M", "--json").stdout)
        assert report == {
            "pool": pool,
            "capacity_bytes": 20 * MIB,
            "previous_capacity_bytes": 200 * MIB,
            "objects": 20,
            "max_objects": 20 * MIB // 64,
        }
        if not store.stats().arenas[0].reserved_huge_pages:
            assert before - mapped_shared_bytes() > 170 * MIB

        said = cli("resize", "--size", "300M").stdout
        assert said == f"Resized pool '{pool}' from 20 MiB to 300 MiB.\n".encode()
        store.put("large", bytes(280 * MIB))
        assert all(store.get(str(number)) == bytes([number]) * MIB for number in range(180, 200))
        assert store.check() == []


def test_a_view_in_the_way_is_a_timeout_that_says_so():
    with npukit.Store(size="2M", timeout=0.05) as store:
        store.put_batch(["a", "b"], [b"a" * MIB, b"b" * MIB])
        says = "could not shrink to 1 MiB: views, leases"
        with store.view("a"), store.view("b"), pytest.raises(TimeoutError, match=says):
            store.resize("1M")
        store.resize(MIB)
        assert (store.stats().capacity_bytes, store.stats().objects) == (MIB, 1)


def test_growing_past_a_chosen_max_objects_warns(cli):
    npukit.create_pool(size="1M", max_objects=100)
    assert b"at most 100 keys" in cli("resize", "--size", "2M").stderr


def test_bad_requests(cli):
    assert b"no pool named" in cli("resize", "--size", "1M", status=1).stderr
    npukit.create_pool(size="1M")
    cli("resize", status=2)
    assert b"above 0" in cli("resize", "--size", "0", status=2).stderr
    assert b"not enough free memory" in cli("resize", "--size", "60T", status=1).stderr
