"""What hot copies save and cost, and what a rolling replacement loses, on three hosts."""

import json
import os
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import count

import npukit
from npukit.directory import Directory

from bench.harness.options import BenchError, Options
from bench.harness.pool import NPUKIT, run_program
from bench.harness.report import Figure, Row, Target

HOSTS, BLOCK_BYTES = 3, 4096
CAPACITIES = (2001, 10_002, 30_000)  # These are in blocks, for all hosts together.
PREFIX_BLOCKS, OWN_BLOCKS = 64, 8
DEFAULT_HOT_READS = 4

Request = Sequence[int]


class Fleet(ExitStack):
    """The hosts' agents are threads of this process. They take the requests in turn."""

    def __init__(self, blocks: int, hot_reads: int = DEFAULT_HOT_READS) -> None:
        super().__init__()
        self._size, self._hot_reads = blocks // HOSTS * BLOCK_BYTES, hot_reads
        self._numbers, self._turns = count(), count()
        self.hosts: list[npukit.Store] = []

    def __enter__(self) -> "Fleet":
        self._url = self.enter_context(Directory("127.0.0.1", 0)).url
        self.hosts = [self._start_host() for _ in range(HOSTS)]
        self._wait_until_joined()
        return self

    def _start_host(self) -> npukit.Store:
        pool = f"npukit-bench-{os.getpid()}-{next(self._numbers)}"
        store = self.enter_context(npukit.Store(pool, size=self._size))
        store.serve(cluster=self._url, secret="bench", lookup_timeout=5, hot_reads=self._hot_reads)
        return store

    def _wait_until_joined(self) -> None:
        for _ in range(600):
            time.sleep(0.1)
            if all(host.agent_status().stats.peers == HOSTS - 1 for host in self.hosts):
                return
        raise BenchError("the hosts did not find one another")

    def replace(self, number: int, drains: bool) -> None:
        if drains:
            run_program([NPUKIT, "store", "drain", "--pool", self.hosts[number].pool])
        self.hosts[number].close()
        self.hosts[number] = self._start_host()
        self._wait_until_joined()

    def serve(self, requests: Sequence[Request]) -> int:
        """Returns the blocks that were hits. Each is read and checked."""
        hits = 0
        for ids in requests:
            host = self.hosts[next(self._turns) % HOSTS]
            keys = list(map(str, ids))
            values = [block.to_bytes(8, "little") * (BLOCK_BYTES // 8) for block in ids]
            read = host.get_batch(keys[: host.longest_prefix(keys)])
            found = [*read, None].index(None)
            if read[:found] != values[:found]:
                raise BenchError("a block had wrong bytes")
            host.put_batch(keys[found:], values[found:])
            hits += found
        return hits

    def sent_bytes(self) -> int:
        """Between hosts, for reads and for copies."""
        time.sleep(0.5)  # An agent's counts are a moment old.
        return sum(host.agent_status().stats.sent_bytes for host in self.hosts)


def _one_prefix(requests: int) -> list[Request]:
    """Nine in ten begin with one prefix, and the others with one of their own."""
    rng, ids = random.Random(1), count(PREFIX_BLOCKS)
    return [
        [block if shares else next(ids) for block in range(PREFIX_BLOCKS)]
        + [next(ids) for _ in range(OWN_BLOCKS)]
        for shares in (rng.random() < 0.9 for _ in range(requests))
    ]


def _hot_prefix(options: Options) -> Row:
    requests, sent = _one_prefix(options.scaled(2000)), []
    for hot_reads in (DEFAULT_HOT_READS, 0):
        with Fleet(CAPACITIES[1], hot_reads) as fleet:
            fleet.serve(requests)
            sent.append(fleet.sent_bytes() / (1 << 20))
    return Row(
        f"bytes between hosts, 90% of {len(requests):,} requests on one prefix",
        Figure(sent[0], "MiB"),
        Figure(sent[1], "MiB", "with no copies"),
        Figure(sent[1] / sent[0], "x", "fewer"),
        Target("comparison", ">=", 10),
    )


def _hit_rate(requests: Sequence[Request], blocks: int) -> Row:
    rates = []
    for hot_reads in (DEFAULT_HOT_READS, 0):
        with Fleet(blocks, hot_reads) as fleet:
            rates.append(100 * fleet.serve(requests) / sum(map(len, requests)))
    return Row(
        f"hit rate of the trace in {blocks:,} blocks",
        Figure(rates[0], "%"),
        Figure(rates[1], "%", "with no copies"),
        Figure(rates[0] - rates[1], "points"),
        Target("comparison", ">=", -1),
    )


def _rolling_replacement(requests: Sequence[Request]) -> Iterator[Row]:
    """A host is replaced after each quarter of the trace. Two hosts have space for all blocks."""
    blocks = 2 * len({block for ids in requests for block in ids})
    quarter = -(-len(requests) // (HOSTS + 1))

    def hits(replaces: bool, drains: bool) -> int:
        with Fleet(blocks) as fleet:
            total = fleet.serve(requests[:quarter])
            for number in range(HOSTS):
                if replaces:
                    fleet.replace(number, drains)
                total += fleet.serve(requests[(number + 1) * quarter :][:quarter])
            return total

    undisturbed = hits(replaces=False, drains=False)
    for drains in (True, False):
        kept = hits(replaces=True, drains=drains)
        yield Row(
            f"hits while all hosts are replaced, {'with' if drains else 'without'} drains",
            Figure(kept, "blocks"),
            Figure(undisturbed, "blocks", "with none replaced"),
            Figure(100 * (1 - kept / undisturbed), "%", "lost"),
            Target("comparison", "<=", 1) if drains else None,
        )


def run(options: Options) -> Iterator[Row]:
    yield _hot_prefix(options)
    if options.trace is None:
        yield Row("hit rates", skipped="there is no trace: give --trace")
        return
    lines = options.trace.read_text().splitlines()
    requests = [json.loads(line)["hash_ids"] for line in lines[: options.scaled(len(lines))]]
    for blocks in CAPACITIES:
        yield _hit_rate(requests, blocks)
    yield from _rolling_replacement(requests)
