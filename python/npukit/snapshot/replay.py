"""Undoing a device's events, newest first."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from npukit import _snapshot
from npukit.snapshot.entities import Block, BlockState, DeviceSnapshot, Segment, TraceEntry
from npukit.snapshot.records import LazyEvents, Records

Hook = Callable[[TraceEntry, "Replay"], bool | None]


class Replay:
    """A cursor that moves backwards from the final state, and reads like a DeviceSnapshot.

    The totals cost nothing; `segments` and `state()` build objects for every block. The sizes of
    blocks that were freed within the trace are inferred from the allocator's rounding.
    """

    def __init__(
        self,
        records: Records,
        history: _snapshot.History,
        device: int,
        ignore_inactive_blocks: bool = False,
    ) -> None:
        self.device = device
        self._ignore_inactive_blocks = ignore_inactive_blocks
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

    def block_of(self, event: TraceEntry) -> Block | None:
        """The block that an event allocates or frees, if any. It has no `segment_ptr`."""
        found = self._history.block_of(event.idx)
        if found is None:
            return None
        size, requested_size, stack, pending, born, died = found
        return Block(
            size,
            requested_size,
            event.addr,
            BlockState.ACTIVE_PENDING_FREE if pending else BlockState.ACTIVE_ALLOCATED,
            self._records.stack(stack),
            alloc_event_idx=None if born < 0 else born,
            free_event_idx=None if died < 0 else died,
        )

    def to_dict(self) -> dict[str, Any]:
        return self.state().to_dict()

    def state(self) -> DeviceSnapshot:
        """The segments at this position, and the events that led to it."""
        if self._state is None:
            segments = self._records.segments(self._cursor.state(), self._ignore_inactive_blocks)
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
