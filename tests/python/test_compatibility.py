"""What earlier releases wrote still opens."""

import os
import re
import subprocess
import tarfile
import time
from pathlib import Path

import npukit
import pytest
from bind.driving import report
from compatibility import contents
from compatibility.contents import DISK_SIZES, FIXTURES, POOL_SIZES, values, write_bind_host
from compatibility.segments import restore_pool


def each_fixture(kind, since=1):
    paths = [
        path for path in sorted(FIXTURES.glob(f"{kind}-*")) if contents.version_of(path) >= since
    ]
    assert paths
    return pytest.mark.parametrize("saved", paths, ids=[path.name for path in paths])


def assert_holds(store, expected):
    assert store.get_batch(expected) == list(expected.values())
    assert store.check() == []


def open_restored_pool():
    store = npukit.Store(create=False)
    # If this machine's date is before the fixture's, a write makes the pool's clock catch up.
    store.remove("absent")
    return store


def values_in_namespaces(saved):
    names = contents.LIMITS if contents.version_of(saved) >= 2 else ()
    return {name: contents.values_in(name) if name in contents.FILLED else {} for name in names}


def assert_namespaces_hold(store, expected):
    # They are listed first, since opening a namespace would give back a name that was lost.
    listed = {each.name: (each.quota_bytes, each.ttl_seconds) for each in store.namespaces()}
    for name, held in expected.items():
        assert listed[name] == contents.LIMITS[name]
        with store.namespace(name) as space:
            assert space.get_batch(contents.SHARED_KEYS) == list(
                map(held.get, contents.SHARED_KEYS)
            )


@each_fixture("pool")
def test_a_saved_pool_opens_whole_and_goes_on_working(saved, pool, tmp_path):
    expected = values({key: POOL_SIZES[key] for key in restore_pool(saved, pool)})
    others = values_in_namespaces(saved)
    stored = [value for held in (expected, *others.values()) for value in held.values()]
    with open_restored_pool() as store:
        assert sorted(store.keys()) == sorted(expected)
        assert_namespaces_hold(store, others)
        stats = store.stats()
        assert (stats.objects, stats.capacity_bytes) == (len(stored), 512 << 10)
        assert stats.used_bytes == sum(map(len, stored))
        assert stats.evictions > 0
        assert_holds(store, expected)

        assert store.remove("scattered")
        del expected["scattered"]
        added = values({"added": 50_000})
        store.put_batch(added, added.values())
        assert_holds(store, expected | added)

        # An agent must find the old values too, to move them to its disk.
        store.serve(disk=tmp_path, disk_size="8M")
        assert all(store.evict(expected | added))
        later = values({f"later {number}": 5000 for number in range(50)})
        store.put_batch(later, later.values())
        for key, value in (expected | added).items():
            assert store.get(key) == value
        assert store.traffic().disk_hits.values == len(expected | added)
        assert store.check() == []


@each_fixture("pool", since=2)
def test_a_saved_pool_keeps_its_history_counts_and_identities(saved, pool):
    restore_pool(saved, pool)
    with open_restored_pool() as store:
        assert store.why("removed") == "removed"
        for name, reason in {"expired": "expired", "cleared": "removed"}.items():
            with store.namespace(name) as space:
                assert space.why("retained") == reason
        with store.namespace("with-quota") as space:
            stats = space.namespace_stats()
        assert (stats.asked_tokens, stats.served_tokens) == (48, 32)
        assert store.identities() == [npukit.ModelIdentity("with-quota", *contents.IDENTITY)]


@pytest.mark.skipif(time.time() > contents.RETAINED_UNTIL - 3600, reason="the retention has ended")
@each_fixture("pool", since=2)
def test_a_saved_pools_quota_and_retention_still_hold(saved, pool):
    restore_pool(saved, pool)
    flood = values({f"flood {number}": 8192 for number in range(200)})
    with open_restored_pool() as store:
        for name in contents.FILLED:
            with store.namespace(name) as space:
                for key, value in flood.items():
                    space.put(key, value)
                assert space.get("retained") == contents.values_in(name)["retained"]
                stats = space.namespace_stats()
                assert stats.retained_bytes >= contents.SHARED_KEYS["retained"]
                assert (stats.used_bytes <= contents.QUOTA) == (name == "with-quota")
        store.resize("256K")
        assert store.check() == []


@each_fixture("disk")
def test_a_saved_disk_folder_opens_whole_and_goes_on_working(saved, tmp_path):
    with tarfile.open(saved) as archive:
        for member in archive:
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    expected = values(DISK_SIZES)
    for added in (values({"added": 5000}), {}):
        with npukit.Store(size="2M") as store:
            store.serve(disk=tmp_path, disk_size="4M")
            assert_holds(store, expected)
            assert_namespaces_hold(store, values_in_namespaces(saved))
            assert store.exists_batch(["erased", "removed later"]) == [False, False]
            with store.namespace("cleared-later") as space:
                assert not any(space.exists_batch(contents.SHARED_KEYS))
            assert store.agent_status().stats.disk_damaged == 0
            store.put_batch(added, added.values())
            expected |= added


def as_journal_of(pid, host, text):
    """The file's name and text, had it been written in this boot for that process and host."""
    started = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19]
    namespace = os.stat("/proc/self/ns/pid").st_ino
    for old, new in {
        r"^boot \S+": "boot " + Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        r"^process \d+ \d+ \d+": f"process {namespace} {pid} {started}",
        r"^thread \d+ \d+": f"thread {pid} {started}",
        r"\S+/a%20host": str(host).replace(" ", "%20"),
    }.items():
        text = re.sub(old, new, text, flags=re.MULTILINE)
    return f"{pid}-{started}-{namespace}.journal", text


@pytest.mark.skipif(not {0, 1} <= os.sched_getaffinity(0), reason="it names CPUs 0 and 1")
@each_fixture("journal")
def test_a_saved_bind_journal_is_undone(saved, tmp_path, monkeypatch):
    monkeypatch.setenv("NPUKIT_BIND_JOURNAL", str(tmp_path))
    host = write_bind_host(tmp_path / "a host")
    interrupt = host / "proc/irq/101/smp_affinity"
    interrupt.write_text("1\n")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as worker:
        os.sched_setaffinity(worker.pid, {1})
        name, text = as_journal_of(worker.pid, host, saved.read_text())
        (tmp_path / name).write_text(text)
        assert report("undo")["pids"] == [worker.pid]
        assert os.sched_getaffinity(worker.pid) == {0, 1}
    assert int(interrupt.read_text(), 16) == 0xFF
    assert not (tmp_path / name).exists()
