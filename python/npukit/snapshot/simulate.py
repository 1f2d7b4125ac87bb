"""Replay and its hooks under MindStudio's names."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from itertools import count
from typing import Any

from npukit import _snapshot
from npukit.snapshot.entities import Block, Segment, TraceEntry
from npukit.snapshot.records import Records
from npukit.snapshot.replay import Replay

# What undoing each action does, as the allocator hooks name it.
_UNDOING = {
    "alloc": "free_block",
    "free": "alloc_block",
    "free_completed": "alloc_block",
    "segment_alloc": "unmap_or_free_segment",
    "segment_map": "unmap_or_free_segment",
    "segment_free": "map_or_alloc_segment",
    "segment_unmap": "map_or_alloc_segment",
}


class SimulateHooker:
    """Override either method. Returning False stops the replay."""

    def pre_undo_event(self, event: TraceEntry, snapshot: Replay, /) -> bool | None:
        return True

    def post_undo_event(self, event: TraceEntry, snapshot: Replay, /) -> bool | None:
        return True


class AllocatorHooker:
    """Override any method. Each is named for what the replay does: undoing a free allocates."""

    def pre_replay_alloc_block(self, block: Block, snapshot: Replay, /) -> None: ...
    def post_replay_alloc_block(self, block: Block, snapshot: Replay, /) -> None: ...
    def pre_replay_free_block(self, block: Block, snapshot: Replay, /) -> None: ...
    def post_replay_free_block(self, block: Block, snapshot: Replay, /) -> None: ...
    def pre_replay_map_or_alloc_segment(self, segment: Segment, snapshot: Replay, /) -> None: ...
    def post_replay_map_or_alloc_segment(self, segment: Segment, snapshot: Replay, /) -> None: ...
    def pre_replay_unmap_or_free_segment(self, segment: Segment, snapshot: Replay, /) -> None: ...
    def post_replay_unmap_or_free_segment(self, segment: Segment, snapshot: Replay, /) -> None: ...


class SimulateDeviceSnapshot:
    """A Replay with registered hooks. As in MindStudio, its segments list no inactive blocks."""

    def __init__(self, snapshot_dict: Mapping[str, Any], device: int = 0) -> None:
        file = _snapshot.parse(pickle.dumps(snapshot_dict), _snapshot.DEFAULT_MAX_UNPACKED, "")
        history = _snapshot.History(file, file.device(device))
        self.device_snapshot = Replay(Records(file), history, device, ignore_inactive_blocks=True)
        self.hookers: dict[int, SimulateHooker] = {}
        self._allocator_hookers: dict[int, AllocatorHooker] = {}
        self._subject: Block | Segment | None = None  # Of the event that is being undone.
        self._numbers = count()

    def register_hooker(self, hooker: SimulateHooker) -> int:
        number = next(self._numbers)
        self.hookers[number] = hooker
        return number

    def unregister_hooker(self, hooker_id: int) -> None:
        self.hookers.pop(hooker_id, None)

    def register_allocator_hooker(self, hooker: AllocatorHooker) -> int:
        number = next(self._numbers)
        self._allocator_hookers[number] = hooker
        return number

    def unregister_allocator_hooker(self, hooker_id: int) -> None:
        self._allocator_hookers.pop(hooker_id, None)

    def replay(self) -> bool:
        """Undoes every event. False if a hook stopped it."""
        return self.device_snapshot.rewind(pre_undo_event=self._before, post_undo_event=self._after)

    def _before(self, event: TraceEntry, replay: Replay) -> bool:
        if any(h.pre_undo_event(event, replay) is False for h in list(self.hookers.values())):
            return False
        self._subject = self._subject_of(event) if self._allocator_hookers else None
        self._tell_allocator_hookers("pre", event)
        return True

    def _after(self, event: TraceEntry, replay: Replay) -> bool:
        self._tell_allocator_hookers("post", event)
        hookers = list(self.hookers.values())
        return all(h.post_undo_event(event, replay) is not False for h in hookers)

    def _tell_allocator_hookers(self, when: str, event: TraceEntry) -> None:
        if self._subject is not None:
            name = f"{when}_replay_{_UNDOING[event.action]}"
            for hooker in list(self._allocator_hookers.values()):
                getattr(hooker, name)(self._subject, self.device_snapshot)

    def _subject_of(self, event: TraceEntry) -> Block | Segment | None:
        replay, undoing = self.device_snapshot, _UNDOING.get(event.action)
        if undoing is None:
            return None
        if undoing.endswith("block"):
            return replay.block_of(event)
        segment = Segment.build_from_event(event)
        if undoing == "map_or_alloc_segment":
            segment.free_or_unmap_event_idx = event.idx
            return segment
        index = replay.find_segment_idx_by_addr(event.addr, event.stream)
        if index < 0:
            return None
        whole = replay.segments[index]
        segment.segment_type, segment.segment_pool_id = whole.segment_type, whole.segment_pool_id
        segment.alloc_or_map_event_idx = event.idx
        if not whole.is_expandable:  # A mapped range may have been unmapped in several pieces.
            segment.free_or_unmap_event_idx = whole.free_or_unmap_event_idx
        return segment
