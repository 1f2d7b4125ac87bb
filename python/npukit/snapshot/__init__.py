"""PyTorch allocator snapshots: read one safely, walk its records, and replay its history.

The entity classes have the fields and methods of MindStudio's, so code written for those runs
after changing its import.
"""

from npukit._snapshot import ACTIONS, HOST
from npukit.snapshot.entities import Block, BlockState, DeviceSnapshot, Frame, Segment, TraceEntry
from npukit.snapshot.file import Snapshot, load, loads
from npukit.snapshot.replay import Replay
from npukit.snapshot.simulate import AllocatorHooker, SimulateDeviceSnapshot, SimulateHooker

__all__ = [
    "ACTIONS",
    "HOST",
    "AllocatorHooker",
    "Block",
    "BlockState",
    "DeviceSnapshot",
    "Frame",
    "Replay",
    "Segment",
    "SimulateDeviceSnapshot",
    "SimulateHooker",
    "Snapshot",
    "TraceEntry",
    "load",
    "loads",
]
