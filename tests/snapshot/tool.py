"""Running `npukit snapshot` on made-up files."""

import json
import pickle
import subprocess

from bench.harness.options import BUILD
from bench.snapshot.allocator import MIB, Allocator

HOSTILE = "=cmd|'/c x'!A1\"; DROP TABLE stack;--</script><img src=x onerror=alert(1)>\n\x1b[2J模型"


def save(folder, snapshot, name="job.pickle"):
    path = folder / name
    path.write_bytes(snapshot if isinstance(snapshot, bytes) else pickle.dumps(snapshot))
    return path


def run(*arguments, status=0, **options):
    command = [BUILD / "npukit", "snapshot", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def answer(*arguments, status=0):
    return json.loads(run(*arguments, "--json", status=status).stdout)


def first_device(*arguments, status=0):
    return answer(*arguments, status=status)["devices"][0]


def with_hostile_frame():
    allocator = Allocator(capacity=20 * MIB)
    frames = [{"filename": HOSTILE + ".py", "line": 1, "name": HOSTILE}]
    allocator.allocate(15 * MIB, frames)
    allocator.allocate(15 * MIB, frames)
    return allocator.snapshot()
