"""The small types that MemCache's calls take and give."""

from dataclasses import dataclass, field
from enum import IntEnum

from npukit._core import KeyInfo

__all__ = ["BmCopyType", "KeyInfo", "ReplicateConfig"]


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
