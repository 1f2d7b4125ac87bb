"""Hot copies, drains and warm-ups, with real agents."""

import json
import subprocess

import pytest
from support.cluster import COMMAND, fill, numbered, value_of, wait_for_causes, wait_to_find
from support.processes import wait_for


def run_drain(host, *flags):
    command = [COMMAND, "store", "drain", "--pool", host.pool, *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=100, check=False)


def drain(host):
    done = run_drain(host, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def read_until_copied(store, keys):
    wait_for(lambda: all(store.get_batch(keys)) and set(keys) <= set(store.keys()))


def test_a_hot_prefix_is_copied_and_outlives_its_host(cluster):
    a, b = cluster.hosts("ab", hot_reads=None)
    hot, cold = numbered("hot", 20), numbered("cold", 20)
    values = fill(a.store.namespace("team"), hot + cold)
    reader = b.store.namespace("team")
    wait_to_find(reader, hot + cold)
    for _ in range(3):
        assert all(reader.get_batch(cold))
    read_until_copied(reader, hot)
    assert sorted(reader.keys()) == sorted(hot) and b.store.keys() == []
    a.agent.kill()
    assert reader.get_batch(hot) == values[:20]


def test_a_removal_takes_hot_copies(cluster):
    a, b = cluster.hosts("ab", hot_reads=None)
    keys = numbered("hot", 5)
    fill(a.store, keys)
    read_until_copied(b.store, keys)
    a.store.remove_batch(keys)
    assert b.store.get_batch(keys) == [None] * 5


@pytest.mark.parametrize("change", ["removal", "lifetime"])
def test_a_host_with_no_disk_takes_copies_after_a_change(cluster, change):
    a, b = cluster.hosts("ab", hot_reads=None)
    if change == "removal":
        b.store.remove("absent")
    else:
        b.store.set_limits(ttl="1h")
        b.store.set_limits(ttl="2h")
    fill(a.store, ["hot", "cold"])
    read_until_copied(b.store, ["hot"])
    assert drain(a)["result"] == "done" and b.store.keys("cold") == ["cold"]


def test_hot_copies_can_be_turned_off(cluster):
    cluster.start_directory()
    a, b, c = cluster.start(
        *(
            cluster.host(name, hot_reads=reads)
            for name, reads in zip("abc", (0, 0, 15), strict=True)
        )
    )
    fill(a.store, ["key"])
    wait_to_find(b.store, ["key"])
    for _ in range(40):
        assert b.store.get("key")
    read_until_copied(c.store, ["key"])
    assert b.store.keys() == []


def test_a_drain_hands_over_all_namespaces_with_their_retention(cluster):
    a, b, c = cluster.hosts("abc")
    keys = numbered("key", 1500)
    values = fill(a.store, keys)
    fill(a.store.namespace("team"), ["kept"])
    a.store.namespace("team").retain(["kept"], 3600)
    report = drain(a)
    assert (report["result"], report["hosts"], report["left_objects"]) == ("done", 2, 0)
    assert (report["drained_objects"], report["drained_bytes"]) == (1501, 1501 * 4096)
    assert drain(a)["drained_objects"] == 1501
    a.agent.kill()
    assert b.store.stats().objects + c.store.stats().objects == 1501
    assert b.store.get_batch(keys) == values
    assert b.store.namespace("team").get("kept") == value_of("kept")
    spaces = [space for host in (b, c) for space in host.store.namespaces()]
    assert [space.name for space in spaces if space.retained_bytes] == ["team"]


def test_a_full_host_takes_the_most_valuable_and_keeps_its_share(cluster):
    a, b = cluster.hosts("ab", 200 * 4096)
    fill(b.store, numbered("own", 200))
    kept, read = numbered("kept", 20), numbered("read", 20)
    fill(a.store, kept + read)
    a.store.retain(kept, 3600)
    a.store.get_batch(read)
    fill(a.store, numbered("cold", 160))
    report = drain(a)
    assert (report["result"], report["drained_objects"]) == ("no_space", 100)
    assert set(kept + read) <= set(b.store.keys())
    assert len(b.store.keys("own")) >= 100
    before = sorted(b.store.keys())
    assert drain(a)["drained_objects"] == 100
    assert sorted(b.store.keys()) == before


def test_a_host_keeps_its_share_of_a_full_quota(cluster):
    cluster.start_directory()
    disk = {"disk": cluster.folder / "disk", "disk_size": "64M"}
    a, b = cluster.start(cluster.host("a", **disk), cluster.host("b"))
    spaces = [host.store.namespace("team") for host in (a, b)]
    spaces[0].set_limits(quota=200 * 4096)
    wait_for(lambda: spaces[1].namespace_stats().quota_bytes)
    for name, space in zip("ab", spaces, strict=True):
        fill(space, numbered(name, 200))
    fill(a.store, numbered("free", 300))
    a.store.evict(numbered("free", 150))
    report = drain(a)
    assert (report["result"], report["drained_objects"]) == ("no_space", 400)
    assert len(spaces[1].keys("b")) >= 100 and len(b.store.keys()) == 300


@pytest.mark.parametrize(("free", "result"), [(4000, "done"), (500, "no_space")])
def test_a_disks_values_take_only_free_memory(cluster, free, result):
    cluster.start_directory()
    disk = {"disk": cluster.folder / "disk", "disk_size": "256M"}
    a, b = cluster.start(
        cluster.host("a", size=400 * 4096, **disk), cluster.host("b", size=(100 + free) * 4096)
    )
    own, keys = numbered("own", 100), numbered("key", 2500)
    fill(b.store, own)
    for first in range(0, len(keys), 100):
        fill(a.store, keys[first : first + 100])
        a.store.evict(keys[first : first + 100])
    a.store.prefetch(keys[:50])
    a.store.remove(keys.pop())
    report = drain(a)
    taken = min(free, len(keys))
    assert (report["result"], report["drained_objects"]) == (result, taken)
    assert report["left_objects"] == len(keys) - taken
    assert sorted(a.store.keys()) == sorted(keys[:50])
    a.agent.kill()
    held = b.store.keys()
    assert len(held) == 100 + taken and set(own + keys[:50]) <= set(held)
    assert b.store.get_batch(held) == [value_of(key) for key in held]


def test_hosts_that_are_drained_in_turn_leave_all_to_the_last(cluster):
    a, b, c = cluster.hosts("abc")
    fill(a.store, numbered("a", 50))
    fill(b.store, numbered("b", 50))
    assert drain(a)["hosts"] == 2 and drain(b)["hosts"] == 1
    assert c.store.stats().objects == 100


@pytest.mark.parametrize("has_agent", [False, True])
def test_a_lone_host_has_nobody_to_drain_to(cluster, has_agent):
    host = cluster.hosts("a")[0] if has_agent else cluster.host("a")
    assert drain(host)["result"] == "done"
    fill(host.store, ["key"])
    done = run_drain(host)
    assert done.returncode == 0 and "no other host can take them" in done.stderr
    assert (drain(host)["result"], host.store.keys()) == ("no_other_host", ["key"])


def test_a_drain_fails_without_the_agent(cluster):
    a, _ = cluster.hosts("ab")
    fill(a.store, ["key"])
    a.agent.stop()
    done = run_drain(a)
    assert done.returncode == 1 and "its agent is not running" in done.stderr


def test_a_new_host_is_ready_with_the_retained_and_the_hottest(cluster):
    a, b = cluster.hosts("ab")
    kept, hot, warm = numbered("kept", 10), numbered("hot", 1200), numbered("warm", 30)
    fill(a.store, hot)
    fill(b.store, kept + warm)
    b.store.retain(kept, 3600)
    for _ in range(3):
        a.store.get_batch(hot)
    b.store.get_batch(warm)
    fill(a.store, numbered("cold", 100))
    small, large = cluster.host("c", warm_up=1215 * 4096), cluster.host("d", warm_up="1G")
    small.start()
    wait_for_causes(small)
    assert sorted(small.store.keys()) == sorted(kept + hot + warm[:5])
    assert small.store.namespaces()[0].retained_bytes == 10 * 4096
    large.start()
    wait_for(lambda: sorted(large.store.keys()) == sorted(kept + hot + warm))


def test_flags_that_make_no_sense_are_refused(cluster):
    host = cluster.host("a")
    assert "a warm-up needs a cluster" in host.refusal(warm_up="1M")
    assert "from 0 to 15" in host.refusal(hot_reads=16)
