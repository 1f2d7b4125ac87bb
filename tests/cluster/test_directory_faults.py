"""The directory is killed, frozen, restarted empty or failed over."""

import time

import npukit
import pytest
from support.cluster import HANG_SECONDS, fill, numbered, open_memcache, wait_to_find
from support.processes import free_port, freeze, thaw, timed, wait_for
from support.servers import ask, start_server

KEYS = numbered("key", 2000)


def longest_call(store, seconds):
    """While looking up keys that the pool does not have."""
    end, longest = time.monotonic() + seconds, 0
    while time.monotonic() < end:
        longest = max(longest, timed(store.exists_batch, KEYS[:256])[1])
        time.sleep(0.005)
    return longest


@pytest.mark.parametrize("fault", ["killed", "frozen", "frozen past the lease"])
def test_local_hits_go_on_and_every_key_returns(cluster, report, fault):
    a, b = cluster.hosts("ab", "16M", lookup_timeout=None)
    values = fill(a.store, KEYS[:1000])
    wait_to_find(b.store, KEYS[:1000])
    cluster.kill_directory() if fault == "killed" else freeze(cluster.directory.pid)

    found, first = timed(b.store.exists_batch, KEYS[:256])
    assert not any(found) and first < HANG_SECONDS
    timeouts = b.store.traffic().directory_timeouts
    value, get = timed(b.store.get, KEYS[0])
    assert value is None and get < HANG_SECONDS
    values += fill(a.store, KEYS[1000:])
    assert a.store.get_batch(KEYS) == values
    later = longest_call(b.store, 4 if "lease" in fault else 1.5)
    assert b.store.traffic().directory_timeouts <= timeouts + 2
    assert b.status.directory == "down"
    for call in (b.store.hosts, b.store.clear, lambda: b.store.remove(KEYS[0])):
        with pytest.raises(npukit.UnreachableError):
            call()

    cluster.start_directory() if fault == "killed" else thaw(cluster.directory.pid)
    back = wait_to_find(b.store, KEYS)
    wait_for(lambda: b.store.get_batch(KEYS) == values)
    report(
        f"first look-up {first * 1e3:.1f} ms, first get {get * 1e3:.1f} ms, later look-ups "
        f"{later * 1e3:.1f} ms at most, every key found {back:.2f} s after its return"
    )


def test_a_frozen_directory_holds_up_one_memcache_put(cluster):
    a, _ = cluster.hosts("ab", lookup_timeout="100ms")
    worker = a.worker(open_memcache)
    freeze(cluster.directory.pid)
    timeouts = a.store.traffic().directory_timeouts
    assert [worker.put(key, b"x") for key in KEYS[:50]] == [0] * 50
    assert a.store.traffic().directory_timeouts <= timeouts + 2
    assert a.store.longest_prefix(KEYS) == 50


def test_agents_wait_for_a_directory_that_starts_late(cluster):
    cluster.start_directory()
    cluster.kill_directory()
    a, b = cluster.host("a"), cluster.host("b")
    for host in (a, b):
        host.start()
    assert a.status.directory == "waiting" and a.status.problem
    a.store.put("removed", b"x")
    a.store.clear()
    a.store.put("kept", b"x")
    assert a.store.remove("absent") is False and len(a.store.hosts()) == 1
    cluster.start_directory()
    wait_to_find(b.store, ["kept"])


def test_a_new_agent_does_not_claim_to_have_removed_what_it_cannot_reach(cluster):
    a, b = cluster.hosts("ab")
    fill(b.store, ["key"])
    cluster.kill_directory()
    a.agent.stop()
    a.start()
    for call in (a.store.clear, lambda: a.store.remove("key")):
        with pytest.raises(npukit.UnreachableError, match="directory"):
            call()
    cluster.start_directory()
    wait_to_find(a.store, ["key"])
    assert a.store.remove("key") and b.store.keys() == []


def test_an_acl_user_needs_only_the_documented_rules(cluster):
    rules = " ".join(f"+{command}" for command in npukit.directory.ACL_COMMANDS.split())
    users = f"user default off\nuser kv on >p@ss/word {npukit.directory.ACL_KEYS} {rules}"
    port = start_server(cluster, f'save ""\n{users}').port
    cluster.url = f"redis://kv:p%40ss%2Fword@127.0.0.1:{port}/3"
    a, b = cluster.hosts("ab")
    values = fill(a.store, KEYS[:10])
    wait_for(lambda: b.store.get_batch(KEYS[:10]) == values)
    b.store.clear()
    assert a.store.keys() == []


def test_sentinel_fails_over(cluster, report):
    login = 'save ""\nrequirepass sesame\nmasterauth sesame\nrepl-diskless-sync-delay 0'
    master = start_server(cluster, login)
    replica = start_server(cluster, f"{login}\nreplicaof 127.0.0.1 {master.port}")
    wait_for(lambda: "master_link_status:up" in ask(replica.port, "INFO replication", "sesame"))
    watch = [f"monitor kv 127.0.0.1 {master.port} 1", "auth-pass kv sesame"]
    watch += ["down-after-milliseconds kv 1000", "failover-timeout kv 3000"]
    sentinel = start_server(cluster, "\n".join(f"sentinel {line}" for line in watch), "--sentinel")
    wait_for(lambda: "master-link-status\n$2\nok" in ask(sentinel.port, "SENTINEL REPLICAS kv"))

    cluster.url = f"redis+sentinel://:sesame@127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}/kv"
    a, b = cluster.hosts("ab", "16M", lookup_timeout=None)
    values = fill(a.store, KEYS[:1000])
    wait_to_find(b.store, KEYS[:1000])
    master.kill()
    values += fill(a.store, KEYS[1000:])
    assert a.store.get_batch(KEYS) == values and longest_call(b.store, 0.5) < HANG_SECONDS
    named = "SENTINEL GET-MASTER-ADDR-BY-NAME kv"
    promoted = 0.5 + wait_for(lambda: str(replica.port) in ask(sentinel.port, named), 60)
    back = wait_to_find(b.store, KEYS)
    assert "sesame" not in cluster.logs
    wait_for(lambda: b.store.get_batch(KEYS) == values)
    report(f"promotion took {promoted:.1f} s, and every key was found {back:.2f} s later")
