"""Entities from a file that the C++ reader holds, made only when they are asked for."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, MutableSequence, Sequence
from typing import Any, overload

from npukit import _snapshot
from npukit.snapshot.entities import Frame, Record, Segment, TraceEntry


class Records:
    def __init__(self, file: _snapshot.File) -> None:
        self.file = file
        self._frames: dict[int, Frame] = {}
        self._stacks: dict[int, list[Frame]] = {}
        self._details: dict[int, tuple[str, Record]] = {}

    def _frame(self, number: int) -> Frame:
        if number not in self._frames:
            self._frames[number] = Frame.from_dict(json.loads(self.file.frame(number)))
        return self._frames[number]

    def stack(self, number: int) -> list[Frame]:
        if number not in self._stacks:
            self._stacks[number] = [self._frame(frame) for frame in self.file.stack(number)]
        return self._stacks[number].copy()

    def _details_of(self, number: int) -> tuple[str, Record]:
        if number not in self._details:
            sample = TraceEntry.from_dict(json.loads(self.file.details(number)))
            if "pool_id" in sample.extra:
                sample.extra["pool_id"] = tuple(sample.extra["pool_id"])
            self._details[number] = sample.action, sample.extra
        return self._details[number]

    def event(self, source: _snapshot.Device, device: int, index: int) -> TraceEntry:
        code, addr, size, stream, device_free, time_us, stack, details = source.event(index)
        own_name, extra = self._details_of(details)
        extra = extra.copy() if time_us < 0 else {"time_us": time_us, **extra}
        action = _snapshot.ACTIONS[code] if own_name == "unknown" else own_name
        return TraceEntry(
            action, addr, self.stack(stack), size, stream, device_free, index, device, extra
        )

    def segments(
        self, source: _snapshot.Device, ignore_inactive_blocks: bool = False
    ) -> list[Segment]:
        records = json.loads(self.file.segments(source))
        segments = [Segment.from_dict(record, ignore_inactive_blocks) for record in records]
        for segment in segments:
            stack, born, died = segment.extra.pop("origin")
            segment.frames = self.stack(stack)
            segment.alloc_or_map_event_idx, segment.free_or_unmap_event_idx = born, died
            for block in segment.blocks:
                stack, block.alloc_event_idx, block.free_event_idx = block.extra.pop("origin")
                block.frames = self.stack(stack)
        return segments


class LazyEvents(MutableSequence[TraceEntry]):
    """A list whose entries are made on first use and then kept, so that edits to them last."""

    def __init__(self, count: int, make: Callable[[int], TraceEntry]) -> None:
        self._make = make
        self._made: dict[int, TraceEntry] = {}
        # An int stands for the event of that number. It stays a range until the list is changed.
        self._items: range | list[int | TraceEntry] = range(count)

    def _entry(self, item: int | TraceEntry) -> TraceEntry:
        if not isinstance(item, int):
            return item
        if item not in self._made:
            self._made[item] = self._make(item)
        return self._made[item]

    def _changeable(self) -> list[int | TraceEntry]:
        if isinstance(self._items, range):
            self._items = list(self._items)
        return self._items

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[TraceEntry]:
        return map(self._entry, self._items)

    @overload
    def __getitem__(self, index: int) -> TraceEntry: ...
    @overload
    def __getitem__(self, index: slice) -> list[TraceEntry]: ...
    def __getitem__(self, index: int | slice) -> TraceEntry | list[TraceEntry]:
        if isinstance(index, slice):
            return [self._entry(item) for item in self._items[index]]
        return self._entry(self._items[index])

    def __setitem__(self, index: Any, value: Any) -> None:  # noqa: ANN401
        self._changeable()[index] = value

    def __delitem__(self, index: int | slice) -> None:
        del self._changeable()[index]

    def insert(self, index: int, value: TraceEntry) -> None:
        self._changeable().insert(index, value)

    def sort(self, *, key: Callable[[TraceEntry], Any], reverse: bool = False) -> None:
        self[:] = sorted(self, key=key, reverse=reverse)

    def copy(self) -> list[TraceEntry]:
        return list(self)

    def __add__(self, other: Iterable[TraceEntry]) -> list[TraceEntry]:
        return [*self, *other]

    def __radd__(self, other: Iterable[TraceEntry]) -> list[TraceEntry]:
        return [*other, *self]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __repr__(self) -> str:
        return f"<{len(self)} trace entries>"
