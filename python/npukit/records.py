"""What npukit tells about pools, namespaces and clusters."""

from dataclasses import dataclass
from os import PathLike
from typing import Literal, TypeAlias

StrPath: TypeAlias = str | PathLike[str]
KeyState: TypeAlias = Literal["stored", "evicted", "expired", "removed", "unreachable", "unknown"]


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
    lookup_keys: int
    """Keys that look-ups asked about since the pool was made."""
    lookup_hits: int
    """Those that were found, in any tier."""
    evictions: int
    recoveries: int
    """Times that a writer died holding the lock."""
    kept: bool
    arenas: tuple[ArenaStats, ...]


@dataclass(frozen=True)
class NamespaceStats:
    """The counts are one pool's, from the namespace's first use there."""

    name: str
    objects: int
    used_bytes: int
    """The sum of the values' lengths."""
    retained_bytes: int
    disk_objects: int
    disk_used_bytes: int
    quota_bytes: int
    """0 without a quota."""
    ttl_seconds: float
    """0 if values do not expire."""
    lookup_keys: int
    lookup_hits: int
    evictions: int
    asked_tokens: int
    """The sum of what `count_tokens` was given."""
    served_tokens: int
    recent_misses: dict[KeyState, int]
    """By reason, over the last 5 to 10 minutes. Under load they are sampled."""


@dataclass(frozen=True)
class ModelIdentity:
    """What decides an engine's bytes. Engines of one model share nothing if any field differs."""

    namespace: str
    model: str
    fields: dict[str, str]


@dataclass(frozen=True)
class PoolListing:
    name: str
    state: Literal["active", "idle", "stale", "orphaned", "unusable"]
    kept: bool
    clients: int
    capacity_bytes: int
    problem: str
    """Why the pool is unusable."""


@dataclass(frozen=True)
class TlsFiles:
    """Paths of PEM files. Both ends must show a certificate that the authority signed.

    Only the link to a directory can do without some of the first three.
    """

    authority: StrPath | None = None
    certificate: StrPath | None = None
    key: StrPath | None = None
    key_password: StrPath | None = None
    """A file that holds it."""
    revocations: StrPath | None = None


@dataclass(frozen=True)
class Replica:
    rank: int
    tier: Literal["memory", "disk"]
    size: int


@dataclass(frozen=True)
class HostInfo:
    rank: int
    name: str
    address: str
    local: bool
    reachable: bool
    """False from a failed transfer until it answers again."""
    objects: int
    used_bytes: int
    capacity_bytes: int
    disk_objects: int
    disk_used_bytes: int
    disk_capacity_bytes: int


@dataclass(frozen=True)
class AgentStats:
    """As of a moment ago. Totals count from the agent's start."""

    peers: int
    connections: int
    refused_connections: int
    sent_bytes: int
    received_bytes: int
    listed_keys: int
    pending_listings: int
    republications: int
    disk_objects: int
    disk_used_bytes: int
    disk_capacity_bytes: int
    disk_queued: int
    disk_writes: int
    disk_written_bytes: int
    disk_reads: int
    disk_read_bytes: int
    disk_missed: int
    """Values that left memory before the disk could take them."""
    disk_damaged: int
    disk_write_errors: int
    disk_losses: int = 0
    """Times that the disk's folder, or files in it, were found gone."""
    disk_state: Literal["none", "ok", "recovered", "failing", "missing"] = "none"


@dataclass(frozen=True)
class AgentStatus:
    running: bool
    directory: Literal["none", "waiting", "up", "down"]
    """While "waiting" it has never answered, and the pool behaves as a single host."""
    directory_url: str
    problem: str
    """Why the directory is not up."""
    name: str
    address: str
    rank: int
    cluster_name: str
    stats: AgentStats


@dataclass(frozen=True)
class Flow:
    values: int
    bytes: int


@dataclass(frozen=True)
class Traffic:
    """Counted since the pool first had an agent, or was first asked for this."""

    memory_hits: Flow
    disk_hits: Flow
    remote_hits: Flow
    puts: Flow
    """Into memory, those from peers and from the disk included."""
    misses: int
    directory_timeouts: int
