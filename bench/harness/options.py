"""What one run measures, and where it finds the programs that it needs."""

import os
from dataclasses import dataclass
from pathlib import Path

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "release"
ENGINE_ENVS = ROOT / os.environ.get("NPUKIT_ENGINE_ENVS", "build/engines")


@dataclass(frozen=True)
class Options:
    passes: int
    peers: bool
    quick: bool
    huge_pages: bool
    trace: Path | None
    before: Path | None = None  # It is another checkout, built, to compare with.

    def scaled(self, size: int) -> int:
        """`size`, or a small part of it in a quick run."""
        return size // 16 if self.quick else size

    @property
    def working_set(self) -> int:
        return self.scaled(GIB)


class BenchError(Exception):
    """A measurement could not be made, or read wrong bytes. The message goes into the report."""
