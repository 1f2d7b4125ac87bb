"""What the scheduler and the workers tell one another."""

from dataclasses import dataclass, field

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorHandshakeMetadata,
    KVConnectorMetadata,
)


@dataclass
class Shard(KVConnectorHandshakeMetadata):  # type: ignore[misc]
    """From each worker, once: its part of every block is stored under the block's key + suffix."""

    rank: int
    suffix: str = ""
    backends: str = ""  # The suffix covers them. They are named for `npukit store why`.
    problem: str | None = None  # Why this worker cannot take part.


@dataclass
class Retention:
    keys: list[str]
    seconds: float


@dataclass
class Transfer:
    request_id: str
    namespace: str
    keys: list[str]
    block_ids: list[int]
    retention: Retention | None = None  # It follows the save that completes a prompt.


@dataclass
class Step(KVConnectorMetadata):  # type: ignore[misc]
    """To every worker, with each step of the engine."""

    loads: list[Transfer] = field(default_factory=list)
    saves: list[Transfer] = field(default_factory=list)  # Complete once this step has run.
    preempted: list[str] = field(default_factory=list)  # This step may overwrite their blocks.
    finished: list[str] = field(default_factory=list)  # Their blocks are held until saved.
