"""Prefix hit rates on real traces: by `store replay`, and as a two-rank engine calls the store."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.harness.client import BatchCopy, Connect, require_success
from bench.harness.keys import block_key
from bench.harness.options import BenchError, Options
from bench.harness.pool import our_store
from bench.harness.report import Figure, Row, Target
from bench.suite.traces import BLOCK_BYTES, NO_TRACE, read_requests, replay

TARGET_TRACE = "conversation_trace.jsonl"
AGENT_TRACE = "agent_trace.jsonl.gz"
# For each trace: blocks of room, and the hit rate (%) to reach there.
TARGETS = {
    TARGET_TRACE: {2_000: 10.0, 5_000: 16.0, 10_000: 22.5, 30_000: 32.6},
    AGENT_TRACE: {1_000: 9.0, 2_000: 27.0, 4_000: 54.0, 8_000: 78.0},
}
ENGINE_ALLOWANCE_POINTS = 1.0
RANKS = 2
LOOK_UP_REPEATS = 3

Blocks = NDArray[np.uint64]


class Engine:
    """A scheduler and its ranks. Each rank stores its own part of a block under its own key."""

    def __init__(self, connect: Connect) -> None:
        self._client = connect()

    def hit_percent(self, trace: Path, room: int) -> float:
        requests = read_requests(trace)
        hits = sum(self._serve(request[:room]) for request in requests)
        return 100 * hits / sum(map(len, requests))

    def _serve(self, blocks: list[int]) -> int:
        keys = [[block_key(block, rank) for block in blocks] for rank in range(RANKS)]
        found = self._look_up([key for rank_keys in keys for key in rank_keys])
        on_every_rank = [all(found[index :: len(blocks)]) for index in range(len(blocks))]
        hits = [*on_every_rank, False].index(False)
        for rank in range(RANKS):
            self._load(keys[rank][:hits], _contents(blocks[:hits], rank))
        for rank in range(RANKS):
            self._save(keys[rank][hits:], blocks[hits:], rank)
        return hits

    def _look_up(self, keys: list[str]) -> list[int]:
        return [self._client.exists(keys) for _ in range(LOOK_UP_REPEATS)][-1]

    def _load(self, keys: list[str], expected: Blocks) -> None:
        loaded = np.zeros_like(expected)
        _copy("get", self._client.get_pieces, keys, loaded)
        if not np.array_equal(loaded, expected):
            raise BenchError("get returned wrong bytes")

    def _save(self, keys: list[str], blocks: list[int], rank: int) -> None:
        missing = [index for index, found in enumerate(self._look_up(keys)) if not found]
        contents = _contents([blocks[index] for index in missing], rank)
        _copy("put", self._client.put_pieces, [keys[index] for index in missing], contents)


def _contents(blocks: list[int], rank: int) -> Blocks:
    words = np.array([(block * RANKS + rank + 1) % 2**64 for block in blocks], dtype=np.uint64)
    return np.repeat(words, BLOCK_BYTES // 8)


def _copy(name: str, call: BatchCopy, keys: list[str], blocks: Blocks) -> None:
    first = blocks.ctypes.data
    addresses = [[first + index * BLOCK_BYTES] for index in range(len(keys))]
    require_success(name, call(keys, addresses, [[BLOCK_BYTES]] * len(keys)))


def run(options: Options) -> Iterator[Row]:
    trace = options.trace
    if trace is None:
        yield Row("hit rates", skipped=NO_TRACE)
        return
    yield from _measure(trace, options.quick)
    if trace.name == TARGET_TRACE and (agents := trace.with_name(AGENT_TRACE)).is_file():
        yield from _measure(agents, options.quick)


def _measure(trace: Path, is_quick: bool) -> Iterator[Row]:
    targets = TARGETS.get(trace.name, {})
    name = trace.name.partition(".")[0]

    def target(room: int, allowance: float = 0) -> Target | None:
        return Target("figure", ">=", targets[room] - allowance) if targets else None

    replays = replay(trace, list(targets or TARGETS[TARGET_TRACE])[: 1 if is_quick else None])
    for result in replays:
        bound = f"(clairvoyant {100 * result.clairvoyant_hit_blocks / result.blocks:.2f}%)"
        yield Row(
            f"{name}, store replay, {result.room:,} blocks",
            Figure(result.hit_percent, "%"),
            Figure(result.lru_hit_percent, "%", "LRU"),
            Figure(result.hit_percent - result.lru_hit_percent, "points", bound),
            target(result.room),
        )
    for result in replays:
        with (
            our_store(RANKS * result.room * BLOCK_BYTES) as pool,
            pool.launcher.start(Engine, pool.as_owner) as engine,
        ):
            percent = engine.call(Engine.hit_percent, trace, result.room)
        yield Row(
            f"{name}, two ranks, {result.room:,} blocks",
            Figure(percent, "%"),
            Figure(result.hit_percent, "%", "store replay"),
            Figure(percent - result.hit_percent, "points"),
            target(result.room, ENGINE_ALLOWANCE_POINTS),
        )
