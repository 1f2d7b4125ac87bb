"""Saves what this checkout's build writes. Run it once for each new format version:

    cd tests && ../.venv/bin/python -m compatibility.make_fixtures pool 2

It never replaces a fixture. Delete one first only if no release has had its version.
"""

import argparse
import os
import secrets
import shutil
import struct
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import npukit
from compatibility import contents
from compatibility.contents import DISK_SIZES, FIXTURES, POOL_SIZES, values, write_bind_host
from compatibility.segments import file_of, save_pool
from support.processes import wait_for

COMMAND = Path(sys.executable).with_name("npukit")


def require_version(path, written):
    if written != contents.version_of(path):
        sys.exit(f"This build writes version {written}, so it cannot make {path.name}.")


def put(store, named_values):
    for key, value in named_values.items():
        store.put(key, value)


def fill_namespaces(store):
    for name, (quota, ttl) in contents.LIMITS.items():
        with store.namespace(name) as space:
            # Until it is set again, a short ttl would take the values before they are saved.
            space.set_limits(quota=quota, ttl=0 if name == "expired" else ttl)
            if name != "only-settings":
                put(space, contents.values_in(name))


def expire_and_clear(store):
    with store.namespace("expired") as space:
        space.set_limits(*contents.LIMITS["expired"])
        wait_for(lambda: not any(space.exists_batch(contents.SHARED_KEYS)))
    with store.namespace("cleared") as space:
        space.clear()


def make_pool(path, _):
    """It has split buckets, evicted, shrunk and been read, and one value fills the holes of removed
    ones. Nothing follows the expiry and the clear, so their entries are still in the index.
    """
    npukit.create_pool(size="576K", max_objects=1000)
    with npukit.Store(create=False) as store:
        require_version(path, *struct.unpack_from("<I", file_of(store.pool).read_bytes(), 8))
        sizes = list(POOL_SIZES.items())
        put(store, values(dict(sizes[:-3])))
        store.resize("512K")
        keys = sorted(store.keys())
        store.get_batch(keys[::7])
        store.remove_batch(keys[::3])
        put(store, values(dict(sizes[-3:])) | {"removed": b"value"})
        store.remove("removed")
        fill_namespaces(store)
        for name in contents.FILLED:
            with store.namespace(name) as space:
                space.retain(["retained"], contents.RETAINED_UNTIL - time.time())
        with store.namespace("with-quota") as space:
            space.record_identity(*contents.IDENTITY)
            space.count_tokens(asked=48, served=32)
        kept = sorted(store.keys())
        expire_and_clear(store)
    save_pool(os.environ["NPUKIT_POOL"], path, keys=kept)


def make_disk(path, scratch):
    """It has several segments, erased records, and removals that the agent has yet to hear of."""
    npukit.create_pool(size="2M")
    with npukit.Store(create=False) as store:
        store.serve(disk=scratch, disk_size="4M")
        put(store, values({**DISK_SIZES, "erased": 5000, "removed later": 5000}))
        fill_namespaces(store)
        with store.namespace("cleared-later") as space:
            put(space, contents.values_in("cleared-later"))
        for listed in store.namespaces():
            with store.namespace(listed.name) as space:
                assert all(space.evict(space.keys()))
        store.remove("erased")
        expire_and_clear(store)
    with npukit.Store(create=False) as store, store.namespace("cleared-later") as space:
        store.remove("removed later")
        space.clear()
    require_version(path, int(next(scratch.glob("*.keys")).name.split("-")[1].removeprefix("v")))
    with tarfile.open(path, "w:xz") as archive:
        for file in sorted(scratch.iterdir()):
            archive.add(file, file.name)


def make_journal(path, scratch):
    os.environ["NPUKIT_BIND_JOURNAL"] = str(scratch / "journals")
    host = write_bind_host(scratch / "a host")
    os.sched_setaffinity(0, {0, 1})
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as worker:
        options = ["--pid", str(worker.pid), "--host", host, "--device", "0"]
        subprocess.run([COMMAND, "bind", "apply", *options], stdout=subprocess.DEVNULL, check=True)
    (journal,) = scratch.glob("journals/*.journal")
    require_version(path, int(journal.read_text().split()[1]))
    shutil.copy(journal, path)


MAKERS = {
    "pool": (make_pool, "json.xz"),
    "disk": (make_disk, "tar.xz"),
    "journal": (make_journal, "txt"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=MAKERS)
    parser.add_argument("version", type=int)
    arguments = parser.parse_args()
    make, suffix = MAKERS[arguments.kind]
    path = FIXTURES / f"{arguments.kind}-{arguments.version}.{suffix}"
    if path.exists():
        parser.error(f"{path} exists")
    os.environ["NPUKIT_POOL"] = f"fixture-{secrets.token_hex(6)}"
    try:
        with tempfile.TemporaryDirectory() as scratch:
            make(path, Path(scratch))
    finally:
        with suppress(npukit.NotFoundError):
            npukit.destroy_pool(force=True)


if __name__ == "__main__":
    main()
