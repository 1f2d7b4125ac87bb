"""Undoing a device's events, newest first."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping
from functools import partial
from itertools import count
from typing import Any

from npukit import _snapshot
from npukit.snapshot.entities import DeviceSnapshot, Segment, TraceEntry
from npukit.snapshot.records import LazyEvents, Records

Hook = Callable[[TraceEntry, "Replay"], bool | None]


class Replay:
    """A cursor that moves backwards from the final state, and reads like a DeviceSnapshot.

    The totals cost nothing; `segments` and `state()` build objects for every block. The sizes of
    blocks that were freed within the trace are inferred from the allocator's rounding.
    """

    def __init__(self, records: Records, history: _snapshot.History, device: int) -> None:
        self.device = device
        self._records = records
        self._history = history
        self._cursor = _snapshot.Replay(history)
        self._event = partial(records.event, records.file.device(device), device)
        self._state: DeviceSnapshot | None = None

    @property
    def position(self) -> int:
        """How many events have not been undone."""
        return self._cursor.position

    @property
    def total_reserved(self) -> int:
        return self._cursor.totals()[0]

    @property
    def total_allocated(self) -> int:
        return self._cursor.totals()[1]

    @property
    def total_activated(self) -> int:
        return self._cursor.totals()[2]

    @property
    def mismatch_count(self) -> int:
        """How many events of the whole trace contradict the state."""
        return self._history.mismatch_count

    @property
    def mismatches(self) -> list[tuple[int, str]]:
        """(event, message) for the newest 100 of those."""
        return self._history.mismatches()

    @property
    def segments(self) -> list[Segment]:
        return self.state().segments

    @property
    def trace_entries(self) -> LazyEvents:
        return LazyEvents(self.position, self._event)

    def find_segment_idx_by_addr(self, addr: int, stream: int | None = None) -> int:
        return self.state().find_segment_idx_by_addr(addr, stream)

    def to_dict(self) -> dict[str, Any]:
        return self.state().to_dict()

    def state(self) -> DeviceSnapshot:
        """The segments at this position, and the events that led to it."""
        if self._state is None:
            segments = self._records.segments(self._cursor.state())
            self._state = DeviceSnapshot.of(self.device, segments, self.trace_entries)
        return self._state

    def _move(self, position: int) -> None:
        self._cursor.rewind(position)
        self._state = None

    def rewind(
        self,
        position: int = 0,
        *,
        pre_undo_event: Hook | None = None,
        post_undo_event: Hook | None = None,
    ) -> bool:
        """Undoes events until `position` remain. A hook that returns False stops it."""
        if not 0 <= position <= self.position:
            raise IndexError(f"cannot rewind from position {self.position} to {position}")
        if pre_undo_event is None and post_undo_event is None:
            self._move(position)
        while self.position > position:
            event = self._event(self.position - 1)
            if pre_undo_event is not None and pre_undo_event(event, self) is False:
                return False
            self._move(event.idx)
            if post_undo_event is not None and post_undo_event(event, self) is False:
                return False
        return True


class SimulateHooker:
    """Override either method. Returning False stops the replay."""

    def pre_undo_event(self, event: TraceEntry, snapshot: Replay, /) -> bool | None:
        return True

    def post_undo_event(self, event: TraceEntry, snapshot: Replay, /) -> bool | None:
        return True


class SimulateDeviceSnapshot:
    """A Replay under MindStudio's names."""

    def __init__(self, snapshot_dict: Mapping[str, Any], device: int = 0) -> None:
        file = _snapshot.parse(pickle.dumps(snapshot_dict))
        history = _snapshot.History(file, file.device(device))
        self.device_snapshot = Replay(Records(file), history, device)
        self._hookers: dict[int, SimulateHooker] = {}
        self._numbers = count()

    def register_hooker(self, hooker: SimulateHooker) -> int:
        number = next(self._numbers)
        self._hookers[number] = hooker
        return number

    def unregister_hooker(self, hooker_id: int) -> None:
        self._hookers.pop(hooker_id, None)

    def _call(self, name: str, event: TraceEntry, replay: Replay) -> bool:
        hookers = list(self._hookers.values())
        return all(getattr(hooker, name)(event, replay) is not False for hooker in hookers)

    def replay(self) -> bool:
        """Undoes every event. False if a hook stopped it."""
        return self.device_snapshot.rewind(
            pre_undo_event=partial(self._call, "pre_undo_event"),
            post_undo_event=partial(self._call, "post_undo_event"),
        )
