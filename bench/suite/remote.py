"""Two hosts on loopback: gets against iperf3 and Mooncake, look-ups against MGET, and puts."""

import random
import secrets
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import median

import npukit
from npukit.directory import Directory

from bench.harness.client import Service, populate, require_success
from bench.harness.cluster import STREAMS, Agent, BareClient, host
from bench.harness.keys import block_key
from bench.harness.options import MIB, BenchError, Options
from bench.harness.pool import connect, run_json
from bench.harness.report import Figure, Row, Target, or_error, paired
from bench.harness.worker import Worker
from bench.peers.mooncake import MOONCAKE
from bench.suite.kv_cache import Copier, Shape
from bench.suite.prober import BATCH_KEYS, CALLS_PER_PASS, VALUE_BYTES, Prober

SHAPE = Shape("get of 16 x 8M", 16, (8 * MIB,))
IPERF_TARGET = Target("comparison", ">=", 0.8)
MOONCAKE_TARGET = Target("comparison", ">=", 2)
MGET_TARGET = Target("comparison", "<=", 1.5)
VISIBLE_TARGET = Target("figure", "<=", 50)
PUTS = 300


@contextmanager
def _two_hosts(size: int) -> Iterator[tuple[str, Service, Service, Worker[Agent]]]:
    """The directory's URL, the holder, the reader, and the holder's agent."""
    with (
        Directory("127.0.0.1", 0, secrets.token_hex()) as directory,
        host(size, cluster=directory.url, secret="bench") as (holder, agent),
        host(8 * MIB, cluster=directory.url, secret="bench", hot_reads=0) as (reader, _),
    ):
        yield directory.url, holder, reader, agent


def _iperf() -> float:
    """Bytes a second on loopback, with as many streams as a get uses."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    serve = [
        "iperf3",
        "--server",
        "--one-off",
        "--forceflush",
        "--bind",
        "127.0.0.1",
        "--port",
        port,
    ]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stdout or () if "listening" in line)
            client = ["iperf3", "--client", "127.0.0.1", "--port", port, "--json", "--time", 1]
            report = run_json([*client, "--parallel", STREAMS])
        finally:
            server.kill()
    return float(report["end"]["sum_received"]["bits_per_second"]) / 8


@contextmanager
def _filled_reader(holder: Service, reader: Service, options: Options) -> Iterator[Worker[Copier]]:
    with holder.launcher.start(Copier, holder.as_owner, SHAPE, options, seed=1) as writer:
        writer.call(Copier.put, 0)
        with reader.launcher.start(Copier, reader.as_guest, SHAPE, options, seed=2) as copier:
            yield copier


def _gets(options: Options) -> Iterator[Row]:
    room = 3 * SHAPE.cache_bytes(options.working_set) // 2
    with _two_hosts(room) as (_, holder, reader, _), ExitStack() as stack:
        ours = stack.enter_context(_filled_reader(holder, reader, options))
        rivals = [(f"iperf3 -P {STREAMS}", _iperf, IPERF_TARGET)]
        if options.peers:
            store = stack.enter_context(MOONCAKE.store(room))
            theirs = stack.enter_context(_filled_reader(store, store, options))
            rivals.append(
                (MOONCAKE.name, lambda: theirs.call(Copier.get, 0).store, MOONCAKE_TARGET)
            )
        for name, rival, target in rivals:
            passes = [(ours.call(Copier.get, 0).store, rival()) for _ in range(options.passes)]
            yield paired(SHAPE.name, passes, "GB/s", name, target, scale=1e-9)


class BareProber:
    """MGET of the same keys, under the prefix that the directory allows, with values as long."""

    def __init__(self, url: str, population: int) -> None:
        self._client = BareClient(url)
        self._population = population
        self._random = random.Random(1)
        for number in range(population):
            self._client.time(["SET", self._name(number), "v" * 24])

    @staticmethod
    def _name(number: int) -> str:
        # As short as our own names, which are digests: the baseline gets that saving too.
        return f"npk2:b{block_key(number)[-16:]}"

    def time_mget(self, hit_share: float) -> float:
        numbers = range(self._population) if hit_share else range(self._population, 1 << 40)
        return median(
            self._client.time(["MGET", *map(self._name, self._random.sample(numbers, BATCH_KEYS))])
            for _ in range(CALLS_PER_PASS)
        )


def _look_ups(options: Options) -> Iterator[Row]:
    population = options.scaled(100_000)
    with (
        _two_hosts(64 * MIB) as (url, holder, reader, agent),
        holder.launcher.start(populate, holder.as_owner, population, VALUE_BYTES),
        reader.launcher.start(Prober, reader.as_guest, population) as ours,
        reader.launcher.start(BareProber, url, population) as bare,
    ):
        agent.call(Agent.wait_until_quiet, peers=1)
        for name, share in (("remote", 1.0), ("absent", 0.0)):
            passes = [
                (ours.call(Prober.time_store, share), bare.call(BareProber.time_mget, share))
                for _ in range(options.passes)
            ]
            yield paired(
                f"look-up of {BATCH_KEYS} {name} keys",
                passes,
                "us",
                "MGET by hiredis",
                MGET_TARGET,
                scale=1e6,
                sense="the time",
            )


class Party:
    """A process on one host. CLOCK_MONOTONIC is the same in all."""

    def __init__(self) -> None:
        self._store = npukit.Store(create=False, lend=0)
        self._memcache = connect()

    def put(self, key: str) -> float:
        self._store.put(key, b"value")
        return time.monotonic()

    def put_through_memcache(self, key: str) -> float:
        start = time.monotonic()
        require_success("put", [self._memcache.put_values([key], [b"value"])])
        return time.monotonic() - start

    def has(self, key: str) -> bool:
        return self._store.exists(key)

    def wait_for(self, key: str) -> float:
        deadline = time.monotonic() + 5
        while not self._store.exists(key):
            if time.monotonic() > deadline:
                raise BenchError("a put never became visible")
        return time.monotonic()


def _visibility() -> Iterator[Row]:
    with (
        _two_hosts(8 * MIB) as (_, holder, reader, _),
        holder.launcher.start(Party) as writer,
        reader.launcher.start(Party) as asker,
    ):
        delays, waits, unseen = [], [], 0
        for number in range(PUTS):
            if number % 10 == 0:
                time.sleep(0.05)  # So that some puts find the agent asleep.
            put_at = writer.call(Party.put, f"native{number}")
            delays.append(asker.call(Party.wait_for, f"native{number}") - put_at)
        for number in range(PUTS):
            waits.append(writer.call(Party.put_through_memcache, f"memcache{number}"))
            unseen += not asker.call(Party.has, f"memcache{number}")
    yield Row("a put is seen on another host: median", Figure(median(delays) * 1e3, "ms"))
    yield Row(f"the slowest of {PUTS}", Figure(max(delays) * 1e3, "ms"), target=VISIBLE_TARGET)
    yield Row("a put through memcache_hybrid takes: median", Figure(median(waits) * 1e3, "ms"))
    yield Row(
        f"of {PUTS}, not seen once it has returned",
        Figure(unseen),
        target=Target("figure", "<=", 0),
    )


def run(options: Options) -> Iterator[Row]:
    yield from or_error(_gets(options), SHAPE.name)
    yield from or_error(_look_ups(options), "look-ups")
    yield from or_error(_visibility(), "visibility")
