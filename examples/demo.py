"""Fills a kept pool from a chat workload, kills the writer, and reads it back in a new process."""

import argparse
import hashlib
import random
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import npukit
import numpy as np
from numpy.typing import NDArray

BLOCK_BYTES = 256 << 10
POOL_BLOCKS = 1024
SYSTEM_PROMPTS = 4
OPEN_CONVERSATIONS = 24
TURNS_BEFORE_THE_KILL = 400
TIMED_PASSES = 5

Blocks = NDArray[np.uint64]
_RAMP = np.arange(BLOCK_BYTES // 8, dtype=np.uint64)


def extend(prefix: list[str], text: str, count: int) -> list[str]:
    """A block's key is a hash of everything before it, as in an inference engine."""
    keys = list(prefix)
    for _ in range(count):
        keys.append(hashlib.sha256(f"{keys[-1:]}{text}".encode()).hexdigest())
    return keys


def chat_requests() -> Iterator[list[str]]:
    """Each request repeats its conversation so far and adds a turn. Both processes see the same."""
    rng = random.Random(7)
    conversations: list[list[str]] = [[] for _ in range(OPEN_CONVERSATIONS)]
    while True:
        which = rng.randrange(OPEN_CONVERSATIONS)
        history = conversations[which]
        if not history or rng.random() < 0.12:
            history = extend([], f"system prompt {rng.randrange(SYSTEM_PROMPTS)}", 6)
        conversations[which] = extend(history, str(rng.random()), rng.randint(2, 6))
        yield conversations[which]


def compute(keys: list[str]) -> Blocks:
    """Stands in for the prefill: every word of a block follows from its key and its place."""
    seeds = np.array([int(key[:16], 16) for key in keys], dtype=np.uint64)
    return seeds[:, None] + _RAMP


def write(pool: str) -> None:
    store = npukit.Store(pool, size=POOL_BLOCKS * BLOCK_BYTES, keep=True)
    for turn, keys in enumerate(chat_requests()):
        hits = store.longest_prefix(keys)
        for key in keys[:hits]:
            store.view(key)
        store.put_batch(keys[hits:], compute(keys[hits:]))
        if turn == TURNS_BEFORE_THE_KILL:
            print("ready", flush=True)


def speed(size: int, copy: Callable[[], object]) -> float:
    seconds = []
    for _ in range(TIMED_PASSES):
        start = time.perf_counter()
        copy()
        seconds.append(time.perf_counter() - start)
    return size / statistics.median(seconds) / 1e9


def read(pool: str) -> int:
    with npukit.Store(pool, create=False) as store:
        keys = store.keys()
        random.Random(7).shuffle(keys)
        expected = compute(keys)
        blocks = np.ones_like(expected)
        rows, expected_rows = list(blocks), list(expected)

        def get_all() -> None:
            store.get_into_batch(keys, rows)

        def memcpy_all() -> None:
            for row, source in zip(rows, expected_rows, strict=True):
                np.copyto(row, source)

        get_all()
        wrong = int((blocks != expected).any(axis=1).sum())
        problems = store.check()
        print(f"   {len(keys)} blocks ({blocks.nbytes >> 20} MiB), {wrong} with a wrong byte")
        print(f"   the pool's invariants: {'; '.join(problems) or 'all hold'}")

        ours, memcpy = speed(blocks.nbytes, get_all), speed(blocks.nbytes, memcpy_all)
        print(f"   get: {ours:.1f} GB/s, memcpy: {memcpy:.1f} GB/s ({ours / memcpy:.2f} x)")

        hits = references = 0
        for turn, request in zip(range(TURNS_BEFORE_THE_KILL + 25), chat_requests(), strict=False):
            if turn > TURNS_BEFORE_THE_KILL:
                hits += store.longest_prefix(request)
                references += len(request)
        print(f"   hit rate of the chat's next 24 requests: {hits / references:.1%}")
    return 1 if wrong or problems or not keys else 0


def main() -> int:
    pool = f"demo-{random.SystemRandom().getrandbits(48):x}"
    command = [sys.executable, __file__, "--pool", pool, "--role"]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        print(
            f"1. A writer serves {TURNS_BEFORE_THE_KILL} chat turns into a kept pool.", flush=True
        )
        with subprocess.Popen([*command, "writer"], stdout=subprocess.PIPE) as writer:
            try:
                assert writer.stdout is not None
                if not writer.stdout.readline():
                    return 1
            finally:
                writer.kill()
        print(f"2. The writer (pid {writer.pid}) was killed with SIGKILL in mid-work.")
        print("3. A new process reads the pool back:", flush=True)
        status = subprocess.run([*command, "reader"], check=False).returncode
    finally:
        with suppress(npukit.NotFoundError):
            npukit.destroy_pool(pool, force=True)
    print("4. The pool is destroyed, and nothing is left behind.")
    return status


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--role", choices=["writer", "reader"], help=argparse.SUPPRESS)
    parser.add_argument("--pool", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    try:
        if arguments.role == "writer":
            write(arguments.pool)
        sys.exit(read(arguments.pool) if arguments.role == "reader" else main())
    except npukit.Error as error:
        sys.exit(f"npukit: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
