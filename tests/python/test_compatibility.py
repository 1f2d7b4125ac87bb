"""What earlier releases wrote still opens."""

import os
import re
import subprocess
import tarfile
from pathlib import Path

import npukit
import pytest
from bind.driving import report
from compatibility.contents import DISK_SIZES, FIXTURES, POOL_SIZES, values, write_bind_host
from compatibility.segments import restore_pool


def each_fixture(kind):
    paths = sorted(FIXTURES.glob(f"{kind}-*"))
    assert paths
    return pytest.mark.parametrize("saved", paths, ids=[path.name for path in paths])


def assert_holds(store, expected):
    assert store.get_batch(expected) == list(expected.values())
    assert store.check() == []


@each_fixture("pool")
def test_a_saved_pool_opens_whole_and_goes_on_working(saved, pool, tmp_path):
    expected = values({key: POOL_SIZES[key] for key in restore_pool(saved, pool)})
    with npukit.Store(create=False) as store:
        assert sorted(store.keys()) == sorted(expected)
        stats = store.stats()
        assert (stats.objects, stats.capacity_bytes) == (len(expected), 512 << 10)
        assert stats.used_bytes == sum(map(len, expected.values()))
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
            assert store.exists_batch(["erased", "removed later"]) == [False, False]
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
