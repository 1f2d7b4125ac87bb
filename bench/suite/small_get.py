"""One 4 KiB `get` of a random key of the working set, against Redis on loopback."""

import random
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import median

from bench.harness.client import Connect, Service, numbered_value, populate
from bench.harness.keys import block_key
from bench.harness.options import KIB, BenchError, Options
from bench.harness.pool import our_store
from bench.harness.report import Figure, Row, Target, or_error, paired
from bench.harness.worker import Worker
from bench.peers import PEERS
from bench.peers.peer import Peer
from bench.peers.redis import REDIS

VALUE_BYTES = 4 * KIB
GETS_PER_PASS = 5000
WORK = "get of 4 KiB"
TARGET = Target("comparison", ">=", 50)


class Reader:
    def __init__(self, connect: Connect, population: int) -> None:
        self._get = connect().get
        self._population = population
        self._random = random.Random(1)

    def time_gets(self) -> float:
        """The median microseconds of a get. Each is timed alone, so one clock reading is in it."""
        get, clock = self._get, time.perf_counter_ns
        times = []
        for number in self._random.choices(range(self._population), k=GETS_PER_PASS):
            key = block_key(number)
            start = clock()
            value = get(key)
            end = clock()
            times.append(end - start)
            if value != numbered_value(number, VALUE_BYTES):
                raise BenchError("get missed, or returned wrong bytes")
            del value  # Or the next call would be timed freeing it.
        return median(times) / 1e3


@contextmanager
def _reader(store: Service, options: Options) -> Iterator[Worker[Reader]]:
    population = options.working_set // VALUE_BYTES
    with (
        store.launcher.start(populate, store.as_owner, population, VALUE_BYTES),
        store.launcher.start(Reader, store.as_guest, population) as reader,
    ):
        yield reader


def _store_bytes(options: Options) -> int:
    return options.working_set * 3 // 2  # Well under every peer's eviction watermark.


def _ours(options: Options) -> Iterator[Row]:
    with (
        our_store(_store_bytes(options)) as pool,
        _reader(pool, options) as ours,
        ExitStack() as stack,
    ):
        try:
            server = stack.enter_context(REDIS.store(_store_bytes(options)))
            redis = stack.enter_context(_reader(server, options))
        except BenchError as error:
            alone = median(ours.call(Reader.time_gets) for _ in range(options.passes))
            yield Row(WORK, Figure(alone, "us"))
            yield Row(WORK, store=REDIS.name, error=str(error))
            return
        passes = [
            (ours.call(Reader.time_gets), redis.call(Reader.time_gets))
            for _ in range(options.passes)
        ]
    yield paired(WORK, passes, "us", REDIS.name, TARGET, sense="as fast")


def _theirs(peer: Peer, options: Options) -> Iterator[Row]:
    with peer.store(_store_bytes(options)) as store, _reader(store, options) as reader:
        times = [reader.call(Reader.time_gets) for _ in range(options.passes)]
    yield Row(WORK, Figure(median(times), "us"))


def run(options: Options) -> Iterator[Row]:
    yield from _ours(options)
    for peer in PEERS if options.peers else ():
        if peer is not REDIS:
            yield from or_error(_theirs(peer, options), WORK, peer.name)
