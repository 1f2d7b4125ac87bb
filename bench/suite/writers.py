"""What pins, a check, a death and other writers cost a put."""

import random
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

import npukit

from bench.harness.options import BUILD, GIB, KIB, BenchError, Options
from bench.harness.pool import NPUKIT, our_store, run_json
from bench.harness.report import Figure, Row, Target, paired

PROGRAM = BUILD / "bench/writers/writers_bench"
PINS = 100_000
LARGE_POOL_KEYS = 4_000_000
WORKERS, WORKER_BYTES_A_SECOND, VALUE_BYTES = 16, 10e9, 128 * KIB
BATCH = 64
STALL_TARGET = Target("figure", "<=", 0.25)

_numbers = count()


@contextmanager
def _full_pool(keys: int, value_bytes: int) -> Iterator[tuple[npukit.Store, dict[str, str]]]:
    with our_store(keys * value_bytes) as pool:
        environment = dict(pool.launcher.environment)
        with npukit.Store(environment["NPUKIT_POOL"], timeout=60) as store:
            while store.stats().evictions == 0:
                store.put_batch(_new_keys(10_000), [bytes(value_bytes)] * 10_000)
            yield store, environment


def _new_keys(number: int) -> list[str]:
    return [f"{next(_numbers):032x}" for _ in range(number)]


def _time_puts(store: npukit.Store) -> float:
    keys, value = _new_keys(2000), bytes(KIB)
    start = time.perf_counter()
    for key in keys:
        store.put(key, value)
    return (time.perf_counter() - start) / len(keys)


def _pins(options: Options) -> Row:
    pins = options.scaled(PINS)
    with _full_pool(5 * pins, KIB) as (store, environment):
        passes = []
        for _ in range(options.passes):
            with npukit.Store(environment["NPUKIT_POOL"]) as other:
                with other.reader(random.Random(1).sample(store.keys(), pins)):
                    pinned = _time_puts(store)
                store.stats()  # It counts the releases, which would otherwise slow the baseline.
            passes.append((pinned, _time_puts(store)))
    return paired(
        f"a put into a full pool with {pins:,} values pinned",
        passes,
        "us",
        "with none",
        Target("comparison", "<=", 2),
        scale=1e6,
        sense="the time",
    )


def _longest_put(store: npukit.Store, goes_on: Callable[[], bool]) -> Figure:
    longest = 0.0
    while longest == 0 or goes_on():
        start = time.perf_counter()
        store.put(_new_keys(1)[0], b"x")
        longest = max(longest, time.perf_counter() - start)
        time.sleep(0.002)
    return Figure(longest, "s")


def _lock_share(work: str, value_bytes: int, environment: dict[str, str]) -> Row:
    seconds = run_json([PROGRAM, "hold", value_bytes, BATCH], environment)["seconds_per_key"]
    share = seconds * WORKERS * WORKER_BYTES_A_SECOND / VALUE_BYTES
    return Row(
        f"time under the lock for each key, {work}",
        Figure(seconds * 1e9, "ns"),
        comparison=Figure(100 * share, "%", f"held by {WORKERS} workers"),
        target=Target("comparison", "<=", 50),
    )


def run(options: Options) -> Iterator[Row]:
    yield _pins(options)
    with our_store(options.scaled(4 * GIB)) as pool:
        yield _lock_share("128 KiB values", VALUE_BYTES, dict(pool.launcher.environment))

    keys = options.scaled(LARGE_POOL_KEYS)
    with _full_pool(keys, 64) as (store, environment):
        command = [str(NPUKIT), "store", "check"]
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as check:
            wait = _longest_put(store, lambda: check.poll() is None)
        if check.returncode != 0:
            raise BenchError("the check failed")
        yield Row(f"longest put during a check of {keys:,} keys", wait, target=STALL_TARGET)

        death = subprocess.run([PROGRAM, "die"], env=environment, check=False)
        if death.returncode != -signal.SIGKILL:
            raise BenchError("the writer did not die with the lock")
        end = time.monotonic() + 3
        wait = _longest_put(store, lambda: time.monotonic() < end)
        yield Row("longest put after a death with the lock", wait, target=STALL_TARGET)
        yield _lock_share(f"among {keys:,} small values", 64, environment)
