"""`batch_is_exist` of 256 fresh keys, against a Python set of the same keys and against peers."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from bench.harness.client import Service, populate
from bench.harness.options import KIB, MIB, Options
from bench.harness.pool import our_store
from bench.harness.report import Figure, Row, Target, or_error, paired
from bench.peers import PEERS
from bench.peers.memcache import MEMCACHE_METADATA_ONLY
from bench.suite.prober import BATCH_KEYS, VALUE_BYTES, Prober

SET_TARGET = Target("comparison", "<=", 0.6)
PEER_TARGET = Target("comparison", ">=", 20)


@dataclass(frozen=True)
class Case:
    population: int
    hit_share: float

    def __str__(self) -> str:
        return f"{BATCH_KEYS} keys of {self.population:,} stored, {self.hit_share:.0%} hits"


def _measure(
    start: Callable[[int], AbstractContextManager[Service]],
    case: Case,
    options: Options,
    target: Target | None = None,
) -> Iterator[Row]:
    with (
        start(64 * MIB + case.population * 6 * KIB) as store,  # MemCache rounds up to 4 KiB.
        store.launcher.start(populate, store.as_owner, case.population, VALUE_BYTES),
        store.launcher.start(Prober, store.as_guest, case.population) as prober,
    ):
        passes = [
            (
                prober.call(Prober.time_store, case.hit_share),
                prober.call(Prober.time_set, case.hit_share),
            )
            for _ in range(options.passes)
        ]
    yield paired(str(case), passes, "us", "Python set", target, scale=1e6, sense="the time")


def _against_best_peer(ours: Row, rows: list[Row]) -> Iterator[Row]:
    """Compares like with like: only peers that did the same work."""
    times = [(row.figure.value, row.store) for row in rows if row.figure and row.work == ours.work]
    if times and ours.figure:
        time, peer = min(times)
        speed_up = Figure(time / ours.figure.value, "x", "as fast")
        yield replace(
            ours, baseline=Figure(time, "us", peer), comparison=speed_up, target=PEER_TARGET
        )


def run(options: Options) -> Iterator[Row]:
    main = Case(options.scaled(100_000), 0.5)
    empty = Case(0, 0.0)  # All that MemCache can do on a host with no Ascend driver.
    # A set is fastest when it fits the CPU's cache, so the smallest cases are the hard ones.
    cases = [empty, Case(BATCH_KEYS, 1.0), Case(10_000, 1.0), replace(main, hit_share=1.0), main]
    ours = [
        row
        for case in cases
        for row in or_error(
            _measure(lambda _: our_store(64 * MIB), case, options, SET_TARGET), str(case)
        )
    ]
    yield from ours
    if options.peers:
        trials = [*((peer, main) for peer in PEERS), (MEMCACHE_METADATA_ONLY, empty)]
        theirs = [
            row
            for peer, case in trials
            for row in or_error(_measure(peer.store, case, options), str(case), peer.name)
        ]
        for row in ours:
            yield from _against_best_peer(row, theirs)
        yield from theirs
