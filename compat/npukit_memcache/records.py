"""The small types that MemCache's calls take and give."""

from dataclasses import dataclass, field
from enum import IntEnum

LOCAL_RANK = 0
"""A rank is a pool, and there is one."""
DRAM = 1
SSD = 2


class BmCopyType(IntEnum):
    """L is the device, H the host and G the pool. No call takes the directions 4 to 8."""

    L2G = 0
    G2L = 1
    G2H = 2
    H2G = 3
    L2GH = 4
    GH2L = 5
    GH2H = 6
    H2GH = 7
    G2G = 8
    AUTO = 9


@dataclass
class ReplicateConfig:
    replicaNum: int = 1
    preferredLocalServiceIDs: list[int] = field(default_factory=list)


class KeyInfo:
    """Where a key's replicas are. A miss has size 0 and empty lists."""

    def __init__(self, size: int = 0, gva: int | None = None) -> None:
        self._size = size
        self._gvas = [] if gva is None else [gva]

    def size(self) -> int:
        return self._size

    def loc_list(self) -> list[int]:
        return [LOCAL_RANK] * len(self._gvas)

    def type_list(self) -> list[int]:
        return [DRAM] * len(self._gvas)

    def gva_list(self) -> list[int]:
        return list(self._gvas)

    def __repr__(self) -> str:
        return f"KeyInfo(size={self._size}, loc={self.loc_list()}, type={self.type_list()})"
