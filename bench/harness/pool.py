"""Our side of a benchmark: the `npukit` command, and pools that are always destroyed."""

import importlib
import json
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from bench.harness.client import Client, Service, memcache_client
from bench.harness.options import BUILD, ROOT, BenchError
from bench.harness.worker import Launcher

NPUKIT = BUILD / "npukit"


def run_program(command: Sequence[object], environment: Mapping[str, str] | None = None) -> str:
    """Runs a program to its end, even after one Ctrl-C, and returns what it printed."""
    words = [str(word) for word in command]
    process = subprocess.Popen(
        words,
        cwd=ROOT,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        output, errors = process.communicate()
    except KeyboardInterrupt:
        process.communicate()  # Killed halfway, it could leave a pool behind.
        raise
    if process.returncode != 0:
        name = " ".join([Path(words[0]).name, *words[1:3]])
        raise BenchError(f"`{name}` exited with {process.returncode}: {errors.strip()[-600:]}")
    return output


def run_json(
    command: Sequence[object], environment: Mapping[str, str] | None = None
) -> dict[str, Any]:
    answer: dict[str, Any] = json.loads(run_program(command, environment))
    return answer


def new_store() -> Any:  # noqa: ANN401
    return importlib.import_module("memcache_hybrid").DistributedObjectStore()


def connect() -> Client:
    return memcache_client(new_store())


@contextmanager
def our_store(size: int, *create_flags: object, checkout: Path = ROOT) -> Iterator[Service]:
    """A new pool of exactly this capacity, reached through `memcache_hybrid`."""
    environment = {**os.environ, "NPUKIT_POOL": f"bench-{os.getpid()}-{secrets.token_hex(4)}"}
    environment.pop("MMC_LOCAL_CONFIG_PATH", None)
    npukit = checkout / NPUKIT.relative_to(ROOT)
    python = sys.executable if checkout == ROOT else str(checkout / ".venv/bin/python")
    try:
        run_program([npukit, "store", "create", "--size", size, *create_flags], environment)
        yield Service(Launcher([python], environment), connect, connect)
    finally:
        with suppress(BenchError):  # The pool was never made.
            run_program([npukit, "store", "destroy", "--force"], environment)


def pool_stats(service: Service) -> dict[str, Any]:
    return run_json([NPUKIT, "store", "stats", "--json"], service.launcher.environment)
