"""Every call of a Store across hosts. Faults that take time are in tests/cluster."""

import os
import re
import secrets
import socket
from contextlib import suppress

import npukit
import numpy as np
import pytest
from npukit.connectors.keys import keys_of
from support.cluster import Cluster, fill, numbered, value_of, wait_to_find
from support.processes import wait_for

MIB = 1 << 20


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Cluster(f"pytest-{secrets.token_hex(6)}", tmp_path_factory.mktemp("hosts")) as cluster:
        cluster.start_directory()
        disk = {"disk": cluster.folder / "disk", "disk_size": "64M"}
        a, b, c = cluster.host("a", **disk), cluster.host("b"), cluster.host("c")
        a.store.put("early", b"before the agent")
        yield cluster.start(a, b, c, cluster.host("bare", size=0))


@pytest.fixture
def stores(running):
    """Of a host with a disk, two without, and one with no memory."""
    return [host.store for host in running]


def holders(store, key):
    return sorted(replica.rank for replica in store.replicas([key])[0])


def test_keys_from_before_the_agent_are_published(stores):
    wait_to_find(stores[1], ["early"])
    assert stores[1].get("early") == b"before the agent"


def test_each_host_lists_all(running):
    for host in running:
        listed = {other.name: other for other in host.store.hosts()}
        assert [name for name, other in listed.items() if other.local] == [host.name]
        assert {name: (other.rank, other.capacity_bytes) for name, other in listed.items()} == {
            other.name: (other.rank, 8 * MIB if other.size else 0) for other in running
        }
    assert sorted(host.rank for host in running) == [0, 1, 2, 3]


def test_a_prefix_spread_over_hosts_is_found_and_read_from_each(stores):
    keys = numbered("spread", 9)
    values = [value for at in range(3) for value in fill(stores[at], keys[3 * at : 3 * at + 3])]
    asked = [*keys[:7], "absent", *keys[7:], ""]
    for store in stores:
        wait_to_find(store, keys)
        assert store.exists_batch(asked) == [key in keys for key in asked]
        assert store.longest_prefix(asked) == 7 and keys[0] in store and "absent" not in store
        assert store.get_batch(asked[:-1]) == [*values[:7], None, *values[7:]]
        outs = np.zeros((9, 4096), np.uint8)
        assert store.get_into_batch_async(keys, outs).result() == [True] * 9
        assert outs.tobytes() == b"".join(values)
    assert stores[3].keys() == [] and stores[3].traffic().remote_hits.values >= 18


def test_the_parts_of_a_connectors_blocks_are_found_on_any_host(stores):
    links = secrets.token_bytes(32 * 4)
    parts = [key + suffix for key in keys_of(links) for suffix in (".a", ".b")]
    fill(stores[0], parts[:3])
    fill(stores[1], parts[3:7])
    for store in stores:
        wait_to_find(store, parts[:7])
        assert store._longest_whole_prefix(links, [".a", ".b"]) == 3


def test_paged_blocks_go_to_other_hosts_and_come_from_a_disk(stores):
    with_disk, _, other, bare = stores
    kv = np.random.default_rng(1).integers(1, 256, (3, 2, 6, 500), np.uint8).transpose(0, 2, 1, 3)
    source, keys = npukit.PagedBuffer(list(kv)), numbered("paged", 4)
    with_disk.put_blocks(keys[:3], source, [0, 1, 2])
    bare.put_blocks(keys[3:], source, [3])
    for store in (other, bare, with_disk):
        assert with_disk.evict(keys[:2]) == [True, True]
        wait_to_find(store, keys)
        whole, by_layer = np.zeros_like(kv), np.zeros_like(kv)
        with store.reader(keys) as reader:
            target = npukit.PagedBuffer(list(by_layer))
            assert all(all(reader.read_blocks(target, range(2, 6), layer)) for layer in range(3))
        assert with_disk.evict(keys[:2]) == [True, True]
        assert all(store.get_blocks(keys, npukit.PagedBuffer(list(whole)), range(2, 6)))
        assert np.array_equal(whole[:, 2:], kv[:, :4]) and np.array_equal(by_layer, whole)


@pytest.mark.parametrize("size", [0, 1, 3 * MIB + 5])
def test_a_remote_value_is_read_whole_split_and_by_view(stores, size):
    _, holder, reader, _ = stores
    key = f"sized{size}"
    (value,) = fill(holder, [key], size)
    wait_to_find(reader, [key])
    assert reader.size_of(key) == size and reader.get(key) == value
    assert reader.view(key).tobytes() == value
    parts = [bytearray(size // 3), bytearray(size - size // 3)]
    assert reader.get_into(key, parts) and b"".join(parts) == value
    too_long = bytearray(size + 1)
    with pytest.raises(npukit.SizeMismatchError):
        reader.get_into(key, too_long)
    assert not any(too_long)
    holder.remove(key)


def test_a_reader_keeps_its_value_while_the_key_gets_another(stores):
    _, holder, reader, _ = stores
    (value,) = fill(holder, ["layered"])
    wait_to_find(reader, ["layered"])
    out = bytearray(1024)
    with reader.reader(["layered", "absent"]) as layers:
        assert layers.read([out, None]) == [True, False] and out == value[:1024]
        assert holder.remove("layered")
        holder.put("layered", bytes(4096))
        assert layers.read([out, None], offset=3072) == [True, False] and out == value[3072:]
    wait_for(lambda: holder.stats().pinned_objects == 0)


def test_different_bytes_under_one_key_are_never_mixed(stores):
    a, b, c, bare = stores
    values = [os.urandom(2 * MIB) for _ in range(2)]
    b.put("two", values[0])
    c.put("two", values[1])
    wait_for(lambda: len(holders(a, "two")) == 2)
    assert [b.get("two"), c.get("two")] == values
    for reader in (a, bare):
        assert reader.get("two") in values
        halves = [bytearray(MIB), bytearray(MIB)]
        with reader.reader(["two"]) as parts:
            assert [parts.read([half]) for half in halves] == [[True], [True]]
        assert b"".join(halves) in values
    a.remove("two")


def test_a_host_with_no_memory_puts_whole_and_in_parts(stores):
    bare = stores[3]
    keys = numbered("lodged", 60)
    values = fill(bare, keys)
    with bare.writer(["in parts"], 4) as writer:
        writer.write([b"ab"])
        writer.write([b"cd"])
    for store in stores:
        assert store.get_batch([*keys, "in parts"]) == [*values, b"abcd"]
    shares = [len(store.keys("lodged")) for store in stores]
    assert sum(shares) == 60 and all(shares[:3])


def test_replicas_go_to_distinct_and_preferred_hosts(running, stores):
    a, b, c, bare = (host.rank for host in running)
    writer, judge = stores[1], stores[3]
    for key, replicas, preferred, expected in [
        ("everywhere", 3, [], [a, b, c]),
        ("there", 1, [c], [c]),
        ("here and there", 2, [a], [a, b]),
        ("not here", 2, [a, c], [a, c]),
    ]:
        writer.put_batch([key], [value_of(key)], replicas=replicas, preferred_ranks=preferred)
        assert sorted(host.rank for host in running if host.store.keys(key)) == sorted(expected)
        wait_for(lambda key=key, expected=expected: holders(judge, key) == sorted(expected))
        assert judge.get(key) == value_of(key)
    for placement in ({"replicas": 4}, {"preferred_ranks": [bare]}, {"preferred_ranks": [99]}):
        with pytest.raises(npukit.NoSpaceError):
            writer.put_batch(["nowhere"], [b"x"], **placement)
    assert not any(store.keys("nowhere") for store in stores)


def test_remove_drops_every_copy_in_memory_and_on_disk(stores):
    a, b, _, bare = stores
    b.put_batch(["doomed"], [b"x"], replicas=3)
    assert a.evict(["doomed"]) == [True]
    wait_for(lambda: len(holders(bare, "doomed")) == 3)
    assert bare.remove_batch(["doomed", "absent"]) == [True, False]
    assert not any(store.exists("doomed") or store.get("doomed") for store in stores)


def test_evict_and_prefetch_act_at_the_holder(running, stores):
    a, b, _, _ = stores
    (value,) = fill(a, ["cold"])
    wait_to_find(b, ["cold"])
    assert b.evict(["cold", "absent"])[0] and a.keys("cold") == []
    assert b.replicas(["cold"]) == [[npukit.Replica(running[0].rank, "disk", 4096)]]
    assert [store.tiers(["cold", "absent"]) for store in (a, b)] == [
        ["disk", None],
        ["remote", None],
    ]
    assert b.prefetch(["cold"]) == [True] and a.keys("cold") == ["cold"]
    assert a.tiers(["cold"]) == ["memory"]
    for reader in (a, b):
        assert a.evict(["cold"]) == [True] and reader.get("cold") == value
        assert a.evict(["cold"]) == [True] and reader.view("cold").tobytes() == value
    assert a.traffic().disk_hits.values >= 2


def test_a_second_agent_is_refused_the_pool_and_the_folder(running, cluster):
    assert "has an agent already" in running[1].refusal()
    folder = running[0].flags["disk"]
    assert str(folder) in cluster.host("other", disk=folder, disk_size="64M").refusal()


def test_clear_empties_every_host_and_the_cluster_carries_on(stores):
    keys = numbered("old", 3)
    for store, key in zip(stores, keys, strict=False):
        store.put(key, b"x")
    assert stores[0].evict(keys[:1]) == [True]
    stores[3].clear()
    assert all(store.keys() == [] and not any(store.exists_batch(keys)) for store in stores)
    stores[1].put("new", b"y")
    for store in stores:
        wait_to_find(store, ["new"])


def test_a_restarted_agent_serves_its_old_pool(running, stores):
    (value,) = fill(stores[1], ["survivor"])
    rank = running[1].rank
    running[1].agent.kill()
    assert stores[2].get("survivor") is None and stores[1].get("survivor") == value
    running[1].start()
    wait_for(lambda: stores[2].get("survivor") == value)
    assert running[1].rank == rank


def test_a_disk_outlives_a_reboot_and_a_removed_key_stays_removed(cluster):
    host = cluster.host("a", "1M", disk=cluster.folder / "disk", disk_size="16M")
    host.start()
    keys = numbered("block", 32)
    values = []
    for end in range(4, 33, 4):
        values += fill(host.store, keys[end - 4 : end], 128 << 10)
        wait_for(lambda end=end: host.stats.disk_writes == end)
    assert len(host.store.keys()) <= 8 and host.store.remove(keys[0])
    assert host.agent.stop() == 0
    host.lose_memory()
    host.start()
    assert host.store.keys() == [] and host.store.get_batch(keys) == [None, *values[1:]]


def test_an_empty_directory_learns_every_key_again(cluster):
    a, b = cluster.hosts("ab")
    keys = numbered("key", 100)
    values = fill(a.store, keys[:50])
    cluster.kill_directory()
    values += fill(a.store, keys[50:])
    assert a.store.get_batch(keys) == values and not b.store.exists(keys[0])
    cluster.start_directory()
    wait_for(lambda: b.store.get_batch(keys) == values)


def keys_sought_in_vain(directory):
    with socket.create_connection(("127.0.0.1", directory.port)) as connection:
        connection.sendall(f"AUTH {directory.password}\r\nINFO stats\r\n".encode())
        reply = connection.makefile("rb")
        assert reply.readline() == b"+OK\r\n"
        info = reply.read(int(reply.readline()[1:]))
    return int(re.search(rb"keyspace_misses:(\d+)", info)[1])


def test_a_get_of_bytes_asks_the_directory_once(cluster):
    a, b = cluster.hosts("ab")
    a.store.put("far", b"far")
    b.store.put("near", b"near")
    wait_to_find(b.store, ["far"])
    absent = numbered("absent", 100)
    before = keys_sought_in_vain(cluster.directory)
    assert b.store.get_batch(["near", *absent, "far"]) == [b"near", *[None] * 100, b"far"]
    assert not any(map(b.store.get, absent))
    assert 200 <= keys_sought_in_vain(cluster.directory) - before < 250


def open_sockets():
    names = set()
    for number in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):
            names.add(os.readlink(f"/proc/self/fd/{number}"))
    return {name for name in names if name.startswith("socket:")}


def test_connections_to_the_last_peer_close_when_it_has_gone(cluster):
    a, b = cluster.hosts("ab")
    a.store.put("far", b"far")
    wait_to_find(b.store, ["far"])
    before = open_sockets()
    assert b.store.get("far") == b"far" and open_sockets() > before
    a.agent.stop()
    wait_for(lambda: b.store.get("absent") is None and open_sockets() <= before)


def test_a_forked_child_keeps_no_connection_to_the_directory(cluster):
    _, b = cluster.hosts("ab")
    before = open_sockets()
    assert not b.store.exists("absent") and len(open_sockets() - before) == 1
    if (child := os.fork()) == 0:
        os._exit(len(open_sockets() - before))
    assert os.waitpid(child, 0)[1] == 0


def test_a_put_waits_for_the_disk_to_copy_the_value_that_it_evicts(cluster):
    host = cluster.host("a", "8M", disk=cluster.folder / "disk", disk_size="64M")
    host.start()
    for key in numbered("whole pool", 60):
        host.store.put(key, bytes(8 << 20))
        assert host.store.keys() == [key]
