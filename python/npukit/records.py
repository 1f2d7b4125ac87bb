"""What npukit tells about pools."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ArenaStats:
    capacity_bytes: int
    free_bytes: int
    numa_node: int
    reserved_huge_pages: bool


@dataclass(frozen=True)
class PoolStats:
    objects: int
    used_bytes: int
    """The sum of the values' lengths."""
    capacity_bytes: int
    free_bytes: int
    index_bytes: int
    """Memory that the index has touched, keys included."""
    max_objects: int
    clients: int
    pinned_objects: int
    puts: int
    hits: int
    """Keys read since the pool was made. Look-ups count neither here nor as misses."""
    misses: int
    evictions: int
    recoveries: int
    """Times that a writer died holding the lock."""
    kept: bool
    arenas: tuple[ArenaStats, ...]


@dataclass(frozen=True)
class PoolListing:
    name: str
    state: Literal["active", "idle", "stale", "orphaned", "unusable"]
    kept: bool
    clients: int
    capacity_bytes: int
    problem: str
    """Why the pool is unusable."""
