"""The disk tier behind `npukit serve`: restarts, reboots, kills, damage and a full disk."""

import random
import shutil
import subprocess
import time

import npukit
import pytest
from support.cluster import fill, numbered, value_of, wait_to_find
from support.processes import freeze, thaw, timed, wait_for

BLOCK = 64 << 10
KEYS = numbered("block", 96)


@pytest.fixture
def host(cluster):
    """Its memory holds a third of KEYS."""
    host = cluster.host("a", "2M", disk=cluster.folder / "disk", disk_size="64M")
    host.start()
    return host


def spill(host, keys=KEYS):
    for start in range(0, len(keys), 8):
        some = keys[start : start + 8]
        fill(host.store, some, BLOCK)
        assert all(host.store.evict(some))


def readable(store, keys=KEYS):
    """Those that are hits. None may have a wrong byte."""
    hits = {key: value for key, value in zip(keys, store.get_batch(keys), strict=True) if value}
    assert [key for key, value in hits.items() if value != value_of(key, BLOCK)] == []
    return list(hits)


def reboot(host):
    host.agent.kill()
    host.lose_memory()
    host.start()


def files(host, suffix):
    return sorted(host.flags["disk"].glob(f"*.{suffix}"))


def test_values_go_to_disk_by_themselves_and_outlive_a_reboot(host, report):
    for start in range(0, len(KEYS), 16):
        fill(host.store, KEYS[start : start + 16], BLOCK)
        wait_for(lambda start=start: host.stats.disk_writes == start + 16)
    assert len(host.store.keys()) <= 32 and host.store.longest_prefix(KEYS) == len(KEYS)
    host.agent.kill()
    host.start()
    assert readable(host.store) == KEYS
    _, seconds = timed(reboot, host)
    assert host.store.keys() == [] and readable(host.store) == KEYS
    report(f"serving again after {seconds:.2f} s")


def test_another_host_reads_the_disk_after_a_reboot(cluster):
    cluster.start_directory()
    disk = {"disk": cluster.folder / "disk", "disk_size": "64M"}
    a, b = cluster.start(cluster.host("a", "2M", **disk), cluster.host("b"))
    spill(a)
    reboot(a)
    wait_for(lambda: readable(b.store) == KEYS)
    # More than the holder's memory is leased at once.
    outs = [bytearray(100) for _ in KEYS]
    with b.store.reader(KEYS) as parts:
        assert all(parts.read(outs, offset=BLOCK - 100))
    assert outs == [value_of(key, BLOCK)[-100:] for key in KEYS]
    wait_for(lambda: b.stats.peers == 1)  # The old pool is listed until its lease ends.
    assert b.store.remove(KEYS[0])
    reboot(a)
    wait_to_find(b.store, KEYS[1:])
    assert not b.store.exists(KEYS[0])


@pytest.mark.parametrize("everything", [False, True])
@pytest.mark.parametrize("memory", ["kept", "lost"])
@pytest.mark.parametrize("agent", ["running", "stopped", "killed", "frozen", "without the disk"])
def test_a_removed_key_stays_removed(host, agent, memory, everything):
    keys = KEYS[:8]
    spill(host, keys)
    assert host.store.prefetch(keys[:1]) == [True]
    if agent == "frozen":
        freeze(host.agent.pid)
    elif agent != "running":
        host.agent.kill() if agent == "killed" else host.agent.stop()
    if agent == "without the disk":
        host.start(disk=None, disk_size=None)
    host.store.clear() if everything else host.store.remove_batch(keys[:2])
    left = [] if everything else keys[2:]
    if agent == "frozen" and memory == "kept":
        thaw(host.agent.pid)
        assert readable(host.store, keys[:2]) == []
    host.agent.kill()
    if memory == "lost":
        host.lose_memory()
    host.start()
    assert readable(host.store, keys) == left

    spill(host, keys[:1])
    reboot(host)
    assert readable(host.store, keys) == keys[:1] + left


def test_many_removals_with_no_agent_take_nothing_else(host):
    spill(host, KEYS[:8])
    host.agent.stop()
    host.store.remove_batch([KEYS[0], *numbered("absent", 40_000)])
    host.start()
    assert readable(host.store) == KEYS[1:8]


def write_for_ever(here, keys):
    while True:
        for start in range(0, len(keys), 4):
            fill(here.client, keys[start : start + 4], BLOCK)
            time.sleep(0.001)


def test_a_kill_in_mid_write_costs_only_the_newest_blocks(host):
    spill(host)
    reboot(host)
    rng = random.Random(5)
    for attempt in range(6):
        fresh = numbered(f"attempt{attempt}-", 120)
        writer = host.worker()
        writer.begin(write_for_ever, fresh)
        wait_for(lambda: host.stats.disk_writes > 0)
        time.sleep(rng.random() / 50)
        host.agent.kill()
        writer.kill()
        reboot(host)
        assert readable(host.store) == KEYS and readable(host.store, fresh)


@pytest.mark.parametrize(
    ("suffix", "damage", "lost"),
    [
        ("values", "altered", 1),
        ("keys", "altered", 1),
        ("state", "altered", 0),
        ("values", "truncated", 2),
        ("keys", "truncated", 2),
        ("state", "truncated", 0),
    ],
)
def test_damage_costs_only_the_blocks_concerned(host, suffix, damage, lost):
    spill(host)
    assert host.agent.stop() == 0
    path = files(host, suffix)[0]
    content = bytearray(path.read_bytes().rstrip(b"\0"))
    if damage == "altered":
        content[len(content) // 2] ^= 1
    else:
        del content[-{"values": BLOCK + 9, "keys": 329, "state": 9}[suffix] :]
    path.write_bytes(content)
    reboot(host)
    hits = readable(host.store)
    assert len(KEYS) - len(hits) == lost
    assert host.store.exists_batch(KEYS) == [key in hits for key in KEYS]


def test_files_altered_under_a_running_agent_give_misses(host):
    spill(host)
    for path in files(host, "values"):
        path.write_bytes(bytes(path.stat().st_size // 2))
    assert readable(host.store) == []
    wait_for(lambda: host.stats.disk_damaged == len(KEYS))
    spill(host)
    assert readable(host.store) == KEYS


def test_a_full_disk_slows_no_put_and_recovers(cluster, report):
    folder = cluster.folder / "small"
    folder.mkdir()
    mount = f'mount -t tmpfs -o size=4M small "{folder}" && echo && exec cat'
    keeper = cluster.process(["unshare", "--mount", "sh", "-c", mount])
    if not keeper.popen.stdout.readline():
        pytest.skip(f"there are no mount namespaces: {keeper.log}")
    inside = ["nsenter", f"--mount=/proc/{keeper.pid}/ns/mnt"]
    host = cluster.host("a", "2M", inside=inside, disk=folder, disk_size="64M")
    host.start()
    spill(host, KEYS[:16])

    longest = 0
    for key in KEYS[16:]:
        longest = max(longest, timed(host.store.put, key, value_of(key, BLOCK))[1])
        time.sleep(0.003)
    wait_for(lambda: host.stats.disk_write_errors > 0)
    assert longest < 0.1 and readable(host.store)[:16] == KEYS[:16]
    assert host.store.remove(KEYS[0])
    reboot(host)
    assert readable(host.store)[:15] == KEYS[1:16]
    subprocess.run([*inside, "mount", "-o", "remount,size=64M", folder], check=True)
    spill(host)
    assert readable(host.store) == KEYS
    report(f"the longest put took {longest * 1e3:.2f} ms")


def test_values_that_come_and_go_unseen_are_counted_as_missed(host):
    freeze(host.agent.pid)
    fill(host.store, KEYS, BLOCK)
    in_memory = len(host.store.keys())
    thaw(host.agent.pid)
    wait_for(lambda: host.stats.disk_objects == in_memory)
    assert host.stats.disk_missed == len(KEYS) - in_memory > 0


def test_a_deleted_folder_is_made_again(host):
    shutil.rmtree(host.flags["disk"])
    spill(host, KEYS[:1])
    reboot(host)
    assert readable(host.store) == KEYS[:1]


def test_a_prefetch_of_more_than_memory_holds_says_so(host):
    spill(host)
    with pytest.raises(npukit.Error, match="96 values do not fit in memory together"):
        host.store.prefetch(KEYS)
    assert host.store.keys() and readable(host.store) == KEYS
