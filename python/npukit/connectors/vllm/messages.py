"""What the scheduler and the workers tell one another."""

from dataclasses import dataclass, field
from typing import NamedTuple

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorHandshakeMetadata,
    KVConnectorMetadata,
    KVConnectorWorkerMetadata,
)


@dataclass
class Shard(KVConnectorHandshakeMetadata):  # type: ignore[misc]
    """From each worker, once. Each part of a block is stored under the block's key + its suffix."""

    rank: int
    suffixes: dict[int, list[str]] = field(default_factory=dict)  # By group.
    # The suffixes cover these two. They are named for the log and for `npukit store why`.
    backends: str = ""
    is_tied_to_size: bool = False
    problem: str | None = None  # Why this worker cannot take part.


class Block(NamedTuple):
    end: int  # In tokens.
    group: int
    key: str
    id: int


@dataclass
class Retention:
    blocks: list[Block]
    seconds: float


@dataclass
class Transfer:
    request_id: str
    namespace: str
    blocks: list[Block]  # From first to last.
    retention: Retention | None = None  # It follows the save that completes a prompt.


@dataclass
class Step(KVConnectorMetadata):  # type: ignore[misc]
    """To every worker, with each step of the engine."""

    loads: list[Transfer] = field(default_factory=list)
    saves: dict[int, Transfer] = field(default_factory=dict)  # Complete once this step has run.
    runs_model: bool = False


@dataclass
class Report(KVConnectorWorkerMetadata):  # type: ignore[misc]
    """From the workers. Each gives one entry for each copy that has ended."""

    # A request, and the end of its first block that was not loaded, if any.
    loads: list[tuple[str, int | None]] = field(default_factory=list)
    # A save's number, and whether its blocks are stored.
    saves: list[tuple[int, bool]] = field(default_factory=list)

    def aggregate(self, other: "Report") -> "Report":
        return Report(self.loads + other.loads, self.saves + other.saves)
