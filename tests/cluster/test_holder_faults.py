"""A holder is killed, frozen or cut off, also in the middle of a transfer."""

import time

import npukit
import pytest
from support.cluster import HANG_SECONDS, fill, numbered, open_memcache, value_of, wait_to_find
from support.memcache import key_info
from support.processes import freeze, thaw, timed, wait_for

MIB = 1 << 20
TRANSPORT_TIMEOUT = 0.8
FAULTS = ["killed", "frozen", "cut off"]


def strike(network, host, fault):
    if fault == "killed":
        host.agent.kill()
    elif fault == "frozen":
        freeze(host.agent.pid)
    else:
        network.cut_off(host)


def mend(network, host, fault):
    if fault == "killed":
        host.start()
    elif fault == "frozen":
        thaw(host.agent.pid)
    else:
        network.reconnect(host)


def in_reading_order(hosts):
    """A reader, and then the holders in the order in which it tries them."""
    return sorted(hosts, key=lambda host: host.rank)


def wait_for_replicas(store, key, count):
    wait_for(lambda: len(store.replicas([key])[0]) == count)


def is_intact(here, key, size):
    """None for a miss."""
    value = here.client.get(key)
    return value and value == value_of(key, size)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_reader_gets_a_replica_or_a_miss_and_waits_once(network, report, fault):
    reader, first, second = in_reading_order(network.hosts("abc", lookup_timeout="100ms"))
    only, shared = fill(first.store, ["only", "shared"])
    fill(second.store, ["shared"])
    wait_for_replicas(reader.client, "shared", 2)
    other_clients = [reader.worker(), reader.worker()]
    assert reader.client.get("only") == only
    strike(network, first, fault)

    values, waited = timed(reader.client.get_batch, ["only", "shared"])
    assert values == [None, shared] and waited < HANG_SECONDS
    reads = [timed(client.get_batch, ["only", "shared"]) for client in other_clients]
    assert all(values == [None, shared] for values, _ in reads) and not reader.client.exists("only")
    # Load only adds time, and a client that waited as the first did could not beat the timeout.
    later = min(seconds for _, seconds in reads)
    assert later < TRANSPORT_TIMEOUT
    assert {each.name for each in reader.client.hosts() if each.reachable} == {
        reader.name,
        second.name,
    }
    removed, removing = timed(reader.client.remove, "shared")  # It waits out the holder's lease.
    assert removed
    gone = waited + removing + wait_for(lambda: len(reader.client.hosts()) == 2)

    _, mending = timed(mend, network, first, fault)
    back = mending + wait_for(lambda: reader.client.get("only") == only)
    assert reader.client.get("shared") is None and first.store.keys() == ["only"]
    report(
        f"first read {waited * 1e3:.0f} ms, next {later * 1e3:.1f} ms, off the list after "
        f"{gone:.1f} s, read again {back:.2f} s after its return"
    )


@pytest.mark.parametrize("replicated", [True, False])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_mid_transfer_never_gives_wrong_bytes(network, report, fault, replicated):
    reader, first, second = in_reading_order(network.hosts("abc", "40M"))
    for holder in (first, second) if replicated else (first,):
        fill(holder.store, ["large"], 32 * MIB)
    wait_for_replicas(reader.client, "large", 1 + replicated)
    network.throttle(first, "80mbit")
    reader.client.begin(is_intact, "large", 32 * MIB)
    wait_for(lambda: first.stats.sent_bytes > 0)
    time.sleep(0.2)
    strike(network, first, fault)
    # The holder's memory is used again, while the kernel may still be sending from it.
    first.store.put("other", bytes(4 * MIB))
    intact, waited = timed(reader.client.result)
    assert intact is (True if replicated else None)
    assert waited < HANG_SECONDS
    report(f"the read ended {waited:.2f} s after the fault")


@pytest.mark.parametrize(("fault", "holders"), [("killed", 3), ("frozen", 2), ("frozen", 4)])
def test_several_holders_fail_at_once(cluster, report, fault, holders):
    reader, *others = in_reading_order(cluster.hosts("abcde"[: holders + 1]))
    for holder in others:
        (value,) = fill(holder.store, ["key"])
    wait_for_replicas(reader.store, "key", holders)
    for holder in others[:-1]:
        strike(None, holder, fault)
    got, waited = timed(reader.store.get, "key")
    assert waited < HANG_SECONDS and got == (None if holders == 4 else value)
    assert reader.store.get("key") == value
    report(f"{waited:.2f} s")


def test_a_short_freeze_is_forgiven(cluster, report):
    a, b = cluster.hosts("ab")
    (value,) = fill(a.store, ["key"])
    wait_to_find(b.store, ["key"])
    freeze(a.agent.pid)
    assert b.store.get("key") is None
    thaw(a.agent.pid)
    report(f"read again after {wait_for(lambda: b.store.get('key') == value):.2f} s")


def test_the_rest_of_a_value_never_comes_from_another_holder(cluster):
    reader, first, second = in_reading_order(cluster.hosts("abc"))
    first.store.put("key", b"11")
    second.store.put("key", b"22")
    wait_for_replicas(reader.store, "key", 2)
    out = bytearray(1)
    with reader.store.reader(["key"]) as parts:
        assert parts.read([out]) == [True] and out == b"1"
        first.agent.kill()
        assert parts.read([out]) == [False]
    assert reader.store.get("key") == b"22"


def test_a_lease_outlasts_a_directory_restart_and_a_clear(cluster):
    a, b = cluster.hosts("ab")
    a.store.put("key", b"123")
    wait_to_find(b.store, ["key"])
    out = bytearray(1)
    with b.store.reader(["key"]) as parts:
        cluster.kill_directory()
        assert parts.read([out]) == [True] and out == b"1"
        cluster.start_directory()
        wait_to_find(b.store, ["key"])
        b.store.clear()
        assert parts.read([out]) == [True] and out == b"2"


def test_a_killed_reader_leaves_no_pins(cluster):
    a, b = cluster.hosts("ab")
    worker = b.worker(open_memcache)
    fill(a.store, ["key"])
    wait_for(lambda: worker.run(key_info, "key")[0])
    assert worker.batch_add_lease(["key"], 300_000) == [0] and a.store.stats().pinned_objects == 1
    worker.kill()
    wait_for(lambda: a.store.stats().pinned_objects == 0)


def send_large(here):
    here.client.put("large", bytes(32 * MIB))


def test_a_sender_killed_in_mid_transfer_leaves_nothing(network):
    (holder,) = network.hosts("a", "40M")
    bare = network.host("bare", 0)
    bare.start()
    wait_for(lambda: bare.stats.peers == 1)
    network.throttle(bare, "80mbit")
    bare.client.begin(send_large)
    wait_for(lambda: holder.store.stats().free_bytes < 40 * MIB)
    bare.client.kill()
    wait_for(lambda: holder.store.stats().free_bytes == 40 * MIB)
    assert holder.store.keys() == [] and holder.store.check() == []


@pytest.mark.parametrize("fault", ["killed", "frozen"])
def test_puts_go_round_a_failed_host(cluster, fault):
    cluster.start_directory()
    a, b, bare = cluster.start(cluster.host("a"), cluster.host("b"), cluster.host("bare", 0))
    strike(None, a, fault)
    keys = numbered("key", 40)
    values, waited = timed(fill, bare.store, keys)
    assert waited < HANG_SECONDS and sorted(b.store.keys()) == sorted(keys)
    assert bare.store.get_batch(keys) == values
    with pytest.raises(npukit.NoSpaceError):
        bare.store.put_batch(["bound"], [b"x"], preferred_ranks=[a.rank])


@pytest.mark.parametrize("absence", ["frozen", "killed", "rebooted", "killed, directory emptied"])
def test_a_host_that_missed_a_clear_drops_its_keys(cluster, report, absence):
    cluster.start_directory()
    disk = {"disk": cluster.folder / "disk", "disk_size": "64M"}
    a, b = cluster.start(cluster.host("a", **disk), cluster.host("b"))
    old = ["in memory", "on disk"]
    fill(a.store, old)
    assert a.store.evict(old[1:]) == [True]
    wait_to_find(b.store, old)
    fault = "frozen" if absence == "frozen" else "killed"
    strike(None, a, fault)
    _, waited = timed(b.store.clear)
    if absence == "rebooted":
        a.lose_memory()
    if "emptied" in absence:
        cluster.kill_directory()
        wait_for(lambda: b.status.directory == "down")
        cluster.start_directory()
        wait_for(lambda: b.status.directory == "up")
    mend(None, a, fault)

    def has_caught_up():
        assert b.store.get_batch(old) == [None, None]
        return a.status.directory == "up" and a.store.keys() == []

    wait_for(has_caught_up)
    assert a.store.get_batch(old) == [None, None]
    a.store.put("new", b"x")
    wait_to_find(b.store, ["new"])
    assert a.agent.stop() == 0
    a.lose_memory()
    a.start()
    assert a.store.get_batch([*old, "new"]) == [None, None, b"x"]
    report(f"the clear took {waited * 1e3:.0f} ms")
