"""What npukit tells about plans and bindings. CPUs are listed in ascending order."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class DevicePlan:
    device: int
    irq: tuple[int, ...]
    """The CPUs of the SQ and CQ interrupts. On an Ascend 950, only `main` has any."""
    main: tuple[int, ...]
    acl: tuple[int, ...]
    release: tuple[int, ...]
    numa_node: int
    """Where memory goes: the node of the first CPU, which need not be the card's."""
    sq_irq: int | None
    cq_irq: int | None
    reason: str


@dataclass(frozen=True)
class Skipped:
    what: str
    why: str


@dataclass(frozen=True)
class Plan:
    mode: Literal["topo_affinity", "global_slice"]
    mode_reason: str
    devices: tuple[DevicePlan, ...]
    """The visible devices, in ascending order."""
    uvb: tuple[int, ...]
    """The CPUs of an Ascend 950's polling threads."""
    skipped: tuple[Skipped, ...]
    """The Ascend 950 devices that get no CPUs."""
    warnings: tuple[str, ...]

    @property
    def complete(self) -> bool:
        """Whether every visible device has a plan."""
        return not self.skipped


@dataclass(frozen=True)
class Change:
    role: Literal["main", "acl", "release", "uvb", "sq", "cq"]
    id: int
    """Of the thread or interrupt."""
    name: str
    before: tuple[int, ...]
    after: tuple[int, ...]


@dataclass(frozen=True)
class Binding:
    plan: DevicePlan
    changes: tuple[Change, ...]
    migrated_bytes: int
    skipped: tuple[Skipped, ...]
    warnings: tuple[str, ...]
