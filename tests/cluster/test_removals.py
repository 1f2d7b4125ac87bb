"""A removal holds, and takes nothing else with it, while real processes are frozen and killed."""

import subprocess
import time

import npukit
import pytest
from support.cluster import COMMAND, fill, numbered, value_of, wait_to_find
from support.processes import freeze, thaw, wait_for

KEYS = numbered("key", 8)
GONE, KEPT = KEYS[:4], KEYS[4:]


def host_with_disk(cluster, name, **flags):
    return cluster.host(name, disk=cluster.folder / name, disk_size="64M", **flags)


def start_hosts(cluster, names, **flags):
    cluster.start_directory()
    return cluster.start(*(host_with_disk(cluster, name, **flags) for name in names))


def spill(host, keys):
    fill(host.store, keys)
    assert all(host.store.evict(keys))


def readable(host, keys=KEYS):
    values = zip(keys, host.store.get_batch(keys), strict=True)
    return [key for key, value in values if value == value_of(key)]


def wait_to_read(hosts, keys, never=()):
    def has_all():
        found = [readable(host, [*keys, *never]) for host in hosts]
        assert not any(key in never for some in found for key in some)
        return found == [keys] * len(hosts)

    wait_for(has_all)


def power_off(cluster, hosts):
    """All at once, so that none sees another go."""
    for host in hosts:
        if host.agent.popen.poll() is None:
            freeze(host.agent.pid)
    cluster.kill_directory()
    for host in hosts:
        host.agent.kill()
        host.lose_memory()


@pytest.mark.parametrize("memory", ["kept", "lost"])
def test_a_disk_from_another_cluster_drops_only_its_own_values(cluster, memory):
    (stranger,) = start_hosts(cluster, "s", cluster_name="old")
    stranger.store.clear()
    spill(stranger, GONE)
    power_off(cluster, [stranger] if memory == "lost" else [])
    stranger.agent.kill()

    hosts = start_hosts(cluster, "ab", cluster_name="new")
    spill(hosts[0], KEPT[:2])
    fill(hosts[1].store, KEPT[2:])
    stranger.start(cluster_name="new")
    cluster.wait_until_joined(*hosts, stranger)
    wait_to_read([*hosts, stranger], KEPT, never=GONE)


@pytest.mark.parametrize("fault", ["killed", "frozen"])
def test_removing_many_absent_keys_while_the_agent_restarts_keeps_the_disk(cluster, fault):
    a, b = start_hosts(cluster, "ab", lookup_timeout="200ms")
    spill(a, KEYS)
    absent = numbered("absent", 33_000)
    a.agent.kill() if fault == "killed" else freeze(a.agent.pid)
    with pytest.raises(npukit.UnreachableError):
        a.store.remove_batch(absent)
    b.store.remove_batch(absent + GONE)
    a.agent.kill()
    a.start()
    wait_to_read([a, b], KEPT, never=GONE)


@pytest.mark.parametrize("call", ["remove", "clear"])
@pytest.mark.parametrize("fault", ["killed", "frozen", "rebooted", "stopped"])
def test_a_removal_holds_while_the_holder_restarts_and_spares_later_puts(cluster, fault, call):
    holder, remover, reader = hosts = start_hosts(cluster, "abc")
    spill(holder, GONE[:2])
    fill(holder.store, GONE[2:])
    wait_to_find(reader.store, GONE)
    if fault == "frozen":
        freeze(holder.agent.pid)
    else:
        holder.agent.stop() if fault == "stopped" else holder.agent.kill()
    if fault == "rebooted":
        holder.lose_memory()

    remover.store.clear() if call == "clear" else remover.store.remove_batch(KEYS)
    fill(reader.store, KEPT[:2])
    time.sleep(0.1)  # A host that was away knows the removal's time only to within a round trip.
    fill(holder.store, KEPT[2:])
    thaw(holder.agent.pid) if fault == "frozen" else holder.start()
    assert readable(holder, GONE[:2]) == []
    wait_to_read([remover, reader], KEPT, never=GONE)
    wait_to_read(hosts, KEPT, never=GONE)


def test_a_removal_holds_while_the_hosts_publish_again(cluster):
    a, b = cluster.hosts("ab", "64M")
    many = numbered("many", 50_000)
    a.store.put_batch(many, [b"x"] * len(many))
    fill(a.store, KEYS)
    wait_to_find(b.store, KEYS)
    freeze(a.agent.pid)
    cluster.kill_directory()
    cluster.start_directory()
    wait_for(lambda: b.status.directory == "up" and b.stats.peers == 0)
    thaw(a.agent.pid)
    b.store.remove_batch(GONE)
    assert a.store.keys("key") and readable(a) == KEPT
    wait_to_read([a, b], KEPT, never=GONE)


@pytest.mark.parametrize("clustered", [False, True])
def test_a_clear_before_the_agent_starts_reaches_the_disk(cluster, clustered):
    if clustered:
        cluster.start_directory()
    host = host_with_disk(cluster, "a")
    host.start()
    spill(host, GONE)
    host.agent.kill()
    host.lose_memory()
    host.store.clear()  # The new pool knows of no disk yet.
    fill(host.store, KEPT)
    host.start()
    wait_to_read([host], KEPT, never=GONE)


@pytest.mark.parametrize("fault", ["killed", "frozen"])
def test_an_older_value_does_not_come_back_from_the_disk(cluster, fault):
    a, b = start_hosts(cluster, "ab")
    spill(a, ["key"])
    a.agent.kill() if fault == "killed" else freeze(a.agent.pid)
    a.store.put("key", b"newer")
    for number in range(12):  # These push it out of memory before the disk has seen it.
        a.store.put(f"filler{number}", bytes(1 << 20))
        a.store.get(f"filler{number}")
    assert a.store.keys("key") == []
    a.start() if fault == "killed" else thaw(a.agent.pid)
    assert a.store.get("key") is None
    wait_to_find(b.store, ["filler11"])
    assert b.store.get("key") is None


@pytest.mark.parametrize("fault", ["killed", "frozen"])
def test_a_put_on_a_host_that_missed_the_removal_is_not_lost(cluster, fault):
    a, b = hosts = start_hosts(cluster, "ab")
    b.store.put(KEYS[0], b"old")
    wait_to_find(a.store, KEYS[:1])
    b.agent.kill() if fault == "killed" else freeze(b.agent.pid)
    a.store.remove(KEYS[0])
    fill(b.store, KEYS[:1])
    b.start() if fault == "killed" else thaw(b.agent.pid)
    cluster.wait_until_joined(*hosts)
    wait_to_read(hosts, KEYS[:1])


def test_a_lifetime_that_is_lifted_before_the_agent_starts_revives_nothing(cluster):
    host = host_with_disk(cluster, "a")
    host.start()
    host.store.set_limits(ttl=1)
    spill(host, GONE)
    host.agent.kill()
    host.lose_memory()
    time.sleep(1.1)
    host.store.set_limits(ttl=0)
    host.start()
    assert readable(host) == []


def test_a_removal_that_raised_takes_no_later_put(cluster):
    a, b = hosts = start_hosts(cluster, "ab")
    freeze(cluster.directory.pid)
    with pytest.raises(npukit.UnreachableError):
        a.store.clear()
    spill(a, GONE)
    spill(b, KEPT)
    thaw(cluster.directory.pid)
    cluster.wait_until_joined(*hosts)
    b.store.remove("absent")  # Both have read the whole log when this returns.
    wait_to_read(hosts, KEYS)


def test_a_cluster_that_reboots_with_an_empty_directory_keeps_its_disks(cluster):
    a, b, c = hosts = start_hosts(cluster, "abc")
    for number, key in enumerate(KEYS):
        spill(hosts[number % 3], [key])
    a.store.remove_batch(GONE)
    power_off(cluster, hosts)
    cluster.start_directory()
    cluster.start(a, b)
    assert readable(a) == readable(b) == []  # The third may know of a removal that they missed.
    c.start()
    wait_to_read(hosts, KEPT, never=GONE)


def test_a_removal_outlives_the_directory_and_a_reboot_of_every_host(cluster):
    holder, remover = hosts = start_hosts(cluster, "ab")
    spill(holder, GONE)
    spill(remover, KEPT)
    holder.agent.kill()
    remover.store.remove_batch(GONE)
    power_off(cluster, hosts)
    holder.start()
    assert readable(holder) == []
    cluster.start_directory()
    cluster.wait_until_joined(holder)
    assert readable(holder) == []
    remover.start()
    wait_to_read(hosts, KEPT, never=GONE)


def test_a_disk_is_served_with_no_directory_only_while_no_peer_has_one(cluster):
    a, b = start_hosts(cluster, "ab")
    spill(a, KEYS)
    cluster.kill_directory()
    time.sleep(3)  # The leases end.
    wait_to_read([a], GONE)
    freeze(b.agent.pid)
    wait_for(lambda: not a.store.exists(KEPT[0]))
    assert readable(a) == GONE and a.store.why(KEPT[0]) == "unreachable"
    thaw(b.agent.pid)
    cluster.start_directory()
    wait_to_read([a], KEYS)


def test_a_disk_that_missed_a_removal_stays_closed_when_the_directory_goes(cluster):
    holder, remover = start_hosts(cluster, "ab")
    spill(holder, KEYS)
    freeze(holder.agent.pid)
    remover.store.clear()
    cluster.kill_directory()
    thaw(holder.agent.pid)
    for _ in range(20):
        assert readable(holder) == []
        time.sleep(0.05)


@pytest.mark.parametrize("fault", ["killed", "frozen"])
def test_why_tells_an_eviction_from_a_host_that_is_away(cluster, fault):
    a, b = cluster.hosts("ab", "1M")
    fill(a.store, ["evicted"])
    for key in numbered("filler", 16):
        fill(a.store, [key], 128 << 10)
        a.store.get(key)
    fill(a.store, ["held", "removed"])
    wait_to_find(b.store, ["held", "removed"])
    assert a.store.keys("evicted") == [] and a.store.remove("removed")
    reasons = [b.store.why(key) for key in ("held", "evicted", "removed", "never put")]
    assert reasons == ["stored", "evicted", "removed", "unknown"]

    a.agent.kill() if fault == "killed" else freeze(a.agent.pid)
    assert b.store.why("held") == "unreachable"
    wait_for(lambda: b.stats.peers == 0)
    assert b.store.why("held") == "unreachable"
    listed = subprocess.run([COMMAND, "store", "hosts", "--pool", b.pool], capture_output=True)
    assert b"have left lately: a\n" in listed.stderr
    a.start() if fault == "killed" else thaw(a.agent.pid)
    wait_for(lambda: [b.store.why(key) for key in ("held", "evicted")] == ["stored", "evicted"])
