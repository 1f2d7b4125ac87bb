"""`npukit store remove --all` in a cluster."""

import json
import os
import pty
import subprocess

import pytest
from support.cluster import fill, numbered, wait_to_find
from support.processes import wait_for

KEYS = {name: numbered(name, 4) for name in "ab"}


@pytest.fixture
def hosts(cluster):
    cluster.start_directory()
    hosts = cluster.start(
        *(cluster.host(name, disk=cluster.folder / name, disk_size="64M") for name in KEYS)
    )
    for host in hosts:
        fill(host.store, KEYS[host.name])
        host.store.evict(KEYS[host.name][:2])
    for host in hosts:
        wait_to_find(host.store, KEYS["a"] + KEYS["b"])
    return hosts


def counts(host):
    return [sum(host.store.exists_batch(keys)) for keys in KEYS.values()]


def test_other_hosts_are_emptied_only_by_force(cli, hosts):
    refusal = cli("remove", "--all", "--pool", hosts[0].pool, status=2, stdin=b"yes\n").stderr
    assert b"1 other host" in refusal and b"--force" in refusal and b"--local" in refusal
    assert [counts(host) for host in hosts] == [[4, 4]] * 2
    cli("remove", "--all", "--force", "--pool", hosts[0].pool)
    assert [counts(host) for host in hosts] == [[0, 0]] * 2


@pytest.mark.parametrize(
    ("answer", "left"), [(b"y\n", 0), (b" YES\n", 0), (b"\n", 4), (b"no\n", 4)]
)
def test_a_terminal_is_asked(cli, hosts, answer, left):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    command = [cli.program, "store", "remove", "--all", "--pool", hosts[0].pool]
    done = subprocess.run(command, stdin=terminal, capture_output=True)
    os.close(keyboard)
    os.close(terminal)
    assert b"[y/N]" in done.stderr and done.returncode == (1 if left else 0)
    assert counts(hosts[1]) == [left, left]


@pytest.mark.parametrize("by_command", [True, False])
def test_one_host_is_emptied_alone_and_for_good(cli, hosts, by_command):
    a, b = hosts
    if by_command:
        wait_for(lambda: a.stats.disk_objects == 4)
        done = cli("remove", "--all", "--local", "--json", "--pool", a.pool)
        assert json.loads(done.stdout)["removed"] == 4
    else:
        a.store.clear(local=True)
    assert counts(a) == counts(b) == [0, 4]
    a.agent.kill()
    a.lose_memory()
    a.start()
    wait_to_find(a.store, KEYS["b"])
    assert counts(a) == [0, 4]


def test_a_host_that_is_away_counts(cli, hosts):
    a, b = hosts
    b.agent.stop()
    wait_for(lambda: a.stats.peers == 0)
    assert b"away" in cli("remove", "--all", "--pool", a.pool, status=2).stderr


def test_a_host_that_has_seen_no_other_needs_no_force_and_reaches_none(cli, cluster, hosts):
    for host in hosts:
        host.agent.stop()
    [alone] = cluster.hosts("c")
    alone.store.put("key", b"value")
    cli("remove", "--all", "--pool", alone.pool)
    assert alone.store.keys() == []
    hosts[1].start()
    wait_to_find(alone.store, KEYS["b"])
