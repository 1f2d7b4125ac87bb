"""Our side of a benchmark: the `npukit` command, and pools that are always destroyed."""

import importlib
import json
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bench.harness.client import Client, Service, memcache_client
from bench.harness.options import BUILD, ROOT, BenchError
from bench.harness.worker import Launcher

NPUKIT = BUILD / "npukit"


def run_program(command: Sequence[object], environment: Mapping[str, str] | None = None) -> str:
    """Runs a program to its end, and returns what it printed."""
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=ROOT, env=environment, capture_output=True, text=True)
    if done.returncode != 0:
        name = " ".join([Path(words[0]).name, *words[1:3]])
        raise BenchError(f"`{name}` exited with {done.returncode}: {done.stderr.strip()[-600:]}")
    return done.stdout


def run_json(
    command: Sequence[object], environment: Mapping[str, str] | None = None
) -> dict[str, Any]:
    answer: dict[str, Any] = json.loads(run_program(command, environment))
    return answer


def connect() -> Client:
    return memcache_client(importlib.import_module("memcache_hybrid").DistributedObjectStore())


@contextmanager
def our_store(size: int, *create_flags: object) -> Iterator[Service]:
    """A new pool of exactly this capacity, reached through `memcache_hybrid`."""
    environment = {**os.environ, "NPUKIT_POOL": f"bench-{os.getpid()}-{secrets.token_hex(4)}"}
    environment.pop("MMC_LOCAL_CONFIG_PATH", None)
    try:
        run_program([NPUKIT, "store", "create", "--size", size, *create_flags], environment)
        yield Service(Launcher([sys.executable], environment), connect, connect)
    finally:
        # In a session of its own, so that a second Ctrl-C does not stop it. If the pool was never
        # made this fails, which is as well.
        destroy = [str(NPUKIT), "store", "destroy", "--force"]
        subprocess.run(destroy, env=environment, capture_output=True, start_new_session=True)


def pool_stats(service: Service) -> dict[str, Any]:
    return run_json([NPUKIT, "store", "stats", "--json"], service.launcher.environment)
