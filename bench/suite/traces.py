"""Reads Mooncake's JSONL traces, and replays them with `npukit store replay`."""

import gzip
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.harness.options import KIB, BenchError
from bench.harness.pool import NPUKIT, run_json

BLOCK_BYTES = 4 * KIB
NO_TRACE = "needs a trace: give --trace, or set NPUKIT_TEST_DATA"


@dataclass(frozen=True)
class Replay:
    room: int
    blocks: int
    hit_blocks: int
    lru_hit_blocks: int
    clairvoyant_hit_blocks: int

    @property
    def hit_percent(self) -> float:
        return 100 * self.hit_blocks / self.blocks

    @property
    def lru_hit_percent(self) -> float:
        return 100 * self.lru_hit_blocks / self.blocks


def read_requests(trace: Path) -> list[list[int]]:
    data = trace.read_bytes()
    lines = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).splitlines()
    return [json.loads(line)["hash_ids"] for line in lines if line.strip()]


def replay(trace: Path, rooms: Sequence[int]) -> list[Replay]:
    command = [NPUKIT, "store", "replay", trace, "--blocks", *rooms]
    answer = run_json([*command, "--block-size", BLOCK_BYTES, "--json"])
    runs = answer.get("runs", [answer])
    if corrupt := sum(run["corrupt_blocks"] for run in runs):
        raise BenchError(f"the replay read {corrupt} corrupt blocks")
    if not all(run["blocks"] for run in runs):
        raise BenchError(f"{trace} has no blocks")
    return [
        Replay(
            room,
            run["blocks"],
            run["hit_blocks"],
            run["lru_hit_blocks"],
            run["clairvoyant_hit_blocks"],
        )
        for room, run in zip(rooms, runs, strict=True)
    ]
