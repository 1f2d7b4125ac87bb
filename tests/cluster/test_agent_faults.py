"""A pool's own agent is frozen, killed or outrun, and its writers are killed."""

import random
import time

import npukit
import pytest
from support.cluster import HANG_SECONDS, fill, numbered, open_memcache, wait_to_find
from support.processes import freeze, thaw, timed, wait_for

RING = 65_536  # The changes that a pool notes for its agent.


def put_and_hit(here, keys):
    """The time of each round."""

    def one(key):
        assert here.client.put(key, b"value") == 0
        assert here.client.is_exist(key) == 1 and here.client.get(key) == b"value"

    return [timed(one, key)[1] for key in keys]


def test_a_frozen_agent_slows_no_local_hit_and_one_put(cluster, report):
    cluster.start_directory()
    disk = {"disk": cluster.folder / "disk", "disk_size": "64M", "lookup_timeout": "100ms"}
    a, b = cluster.start(cluster.host("a", **disk), cluster.host("b"))
    worker = a.worker(open_memcache)
    freeze(a.agent.pid)
    timeouts = a.store.traffic().directory_timeouts
    times = sorted(worker.run(put_and_hit, numbered("memcache", 200)))
    assert a.store.traffic().directory_timeouts <= timeouts + 1  # The first waited to be listed.

    _, first_miss = timed(a.store.exists, "absent")
    # Load only adds time, and a look-up that waited for the agent could not beat the timeout.
    next_miss = min(timed(a.store.exists, "absent")[1] for _ in range(5))
    assert first_miss < HANG_SECONDS and next_miss < 0.1
    for start in range(0, 10_000, 100):  # Five times the pool's size.
        keys = numbered(f"{start}-", 100)
        values, putting = timed(fill, a.store, keys)
        assert a.store.get_batch(keys) == values and putting < HANG_SECONDS
    thaw(a.agent.pid)
    wait_for(lambda: b.store.get_batch(keys) == values)
    report(
        f"with a look-up timeout of 100 ms, the first put {times[-1] * 1e3:.0f} ms and the median "
        f"{times[100] * 1e6:.0f} us; the first miss {first_miss * 1e3:.0f} ms and the next "
        f"{next_miss * 1e3:.2f} ms"
    )


def assert_listed_exactly(holder, reader, candidates):
    held = set(holder.store.keys())
    asked = list(held.union(candidates))
    expected = [key in held for key in asked]
    wait_for(lambda: reader.store.exists_batch(asked) == expected)
    wait_for(lambda: holder.stats.listed_keys == len(held))


def test_more_changes_than_the_ring_holds(cluster):
    a, b = cluster.hosts("ab", "1M")
    old = numbered("old", 200)
    fill(a.store, old)
    wait_to_find(b.store, old)
    freeze(a.agent.pid)
    keys = numbered("new", 2 * RING)
    for start in range(0, len(keys), 1024):
        a.store.put_batch(keys[start : start + 1024], [bytes(256)] * 1024)
    thaw(a.agent.pid)
    assert a.store.keys("old") == []
    assert_listed_exactly(a, b, old + keys)


CHURNED = numbered("churned", 3000)


def churn(here, seed):
    """It spends most of its time holding the pool's lock."""
    rng = random.Random(seed)
    batches = [rng.sample(CHURNED, 200) for _ in range(50)]
    puts = [(keys, [key.encode().ljust(256) for key in keys]) for keys in batches]
    while True:
        for keys, values in puts:
            here.client.put_batch(keys, values)


@pytest.mark.parametrize("victim", ["writer", "agent"])
def test_kills_while_the_agent_follows_changes(cluster, victim):
    a, b = cluster.hosts("ab", "256K")
    for seed in range(40 if victim == "writer" else 4):
        writer = a.worker()
        puts = a.store.stats().puts
        writer.begin(churn, seed)
        wait_for(lambda puts=puts: a.store.stats().puts > puts + 2000)
        for key, value in zip(CHURNED, b.store.get_batch(CHURNED), strict=True):
            assert value in (None, key.encode().ljust(256))
        if victim == "agent":
            a.agent.kill()
            a.start()
        writer.kill()
        a.store.put(f"after {seed}", b"")
        assert_listed_exactly(a, b, CHURNED)
        if a.store.stats().recoveries >= 3:
            break
    assert a.store.check() == [] and (victim == "agent" or a.store.stats().recoveries > 0)


def test_a_pool_whose_agent_has_died_keeps_its_own_hits(cluster):
    a, b = cluster.hosts("ab", lookup_timeout=None)
    (value,) = fill(a.store, ["local"])
    a.agent.kill()
    wait_for(lambda: b.stats.peers == 0)
    assert not a.status.running and a.status.directory == "down" and "died" in a.status.problem
    assert a.store.get_batch(["local", "absent"]) == [value, None]
    with pytest.raises(npukit.UnreachableError):
        a.store.clear()
    assert a.store.keys() == []


def test_an_agent_that_stops_leaves_at_once(cluster, report):
    a, b = cluster.hosts("ab")
    (value,) = fill(a.store, ["key"])
    wait_to_find(b.store, ["key"])
    status, stopping = timed(a.agent.stop)
    assert status == 0 and len(b.store.hosts()) == 1 and b.store.get("key") is None
    assert a.status.directory == "none" and a.store.get("key") == value
    report(f"it stopped in {stopping * 1e3:.0f} ms")


def test_an_agent_ends_with_its_pool(cluster):
    a, b = cluster.hosts("ab")
    npukit.destroy_pool(a.pool, force=True)
    a.agent.popen.wait(20)
    assert len(b.store.hosts()) == 1


def test_a_put_is_visible_elsewhere_within_50_ms(cluster, report):
    a, b = cluster.hosts("ab")
    delays = []
    for number, key in enumerate(numbered("key", 100)):
        time.sleep(0.04 * (number % 2))  # Long enough for the agent to doze.
        start = time.monotonic()
        a.store.put(key, b"x")
        while not b.store.exists(key):
            time.sleep(0.0002)
        delays.append(time.monotonic() - start)
    delays.sort()
    assert delays[90] < 0.05
    report(f"median {delays[50] * 1e3:.1f} ms, longest {delays[-1] * 1e3:.1f} ms")
