"""Saves what a release's own command writes. Run it once for each new format version:

    cd tests && ../.venv/bin/python -m compatibility.make_fixtures pool 2 ../.venv/bin/npukit

It never replaces a fixture.
"""

import argparse
import os
import secrets
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from compatibility.contents import DISK_SIZES, FIXTURES, POOL_SIZES, values, write_bind_host
from compatibility.segments import save_pool


def run(*command, stdin=b""):
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout


def put(npukit, sizes):
    for key, value in values(sizes).items():
        run(npukit, "store", "put", key, stdin=value)


def make_pool(npukit, path, _):
    """It has split buckets, evicted, and been read. One value fills the holes of removed ones."""
    run(npukit, "store", "create", "--size", "512K", "--max-objects", "1000")
    sizes = list(POOL_SIZES.items())
    put(npukit, dict(sizes[:-3]))
    keys = run(npukit, "store", "keys").decode().splitlines()
    for key in keys[::7]:
        run(npukit, "store", "get", key)
    run(npukit, "store", "remove", *keys[::5])
    put(npukit, dict(sizes[-3:]))
    kept = run(npukit, "store", "keys").decode().splitlines()
    save_pool(os.environ["NPUKIT_POOL"], path, keys=kept)


def make_disk(npukit, path, scratch):
    """It has several segments, erased records, and a removal that the agent has yet to hear of."""
    command = [npukit, "serve", "--size", "2M", "--disk", scratch, "--disk-size", "4M"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as agent:
        try:
            assert agent.stdout.readline()
            put(npukit, {**DISK_SIZES, "erased": 5000, "removed later": 5000})
            run(npukit, "store", "evict", "--all")
            run(npukit, "store", "remove", "erased")
        finally:
            agent.terminate()
    subprocess.run([npukit, "store", "remove", "removed later"], check=False)
    with tarfile.open(path, "w:xz") as archive:
        for file in sorted(scratch.iterdir()):
            archive.add(file, file.name)


def make_journal(npukit, path, scratch):
    os.environ["NPUKIT_BIND_JOURNAL"] = str(scratch / "journals")
    host = write_bind_host(scratch / "a host")
    os.sched_setaffinity(0, {0, 1})
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as worker:
        run(npukit, "bind", "apply", "--pid", str(worker.pid), "--host", host, "--device", "0")
    shutil.copy(next(scratch.glob("journals/*.journal")), path)


MAKERS = {
    "pool": (make_pool, "json.xz"),
    "disk": (make_disk, "tar.xz"),
    "journal": (make_journal, "txt"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=MAKERS)
    parser.add_argument("version", type=int)
    parser.add_argument("npukit", help="the release's command")
    arguments = parser.parse_args()
    make, suffix = MAKERS[arguments.kind]
    path = FIXTURES / f"{arguments.kind}-{arguments.version}.{suffix}"
    if path.exists():
        parser.error(f"{path} exists")
    os.environ["NPUKIT_POOL"] = f"fixture-{secrets.token_hex(6)}"
    try:
        with tempfile.TemporaryDirectory() as scratch:
            make(arguments.npukit, path, Path(scratch))
    finally:
        subprocess.run([arguments.npukit, "store", "destroy", "--force"], capture_output=True)


if __name__ == "__main__":
    main()
