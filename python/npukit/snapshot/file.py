"""A loaded snapshot."""

from __future__ import annotations

import json
import os
import pickle
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from npukit import _snapshot
from npukit._core import parse_size
from npukit.snapshot.entities import DeviceSnapshot, Frame, Record
from npukit.snapshot.records import LazyEvents, Records
from npukit.snapshot.replay import Replay

if TYPE_CHECKING:
    from numpy.typing import NDArray


def _findings(text: str) -> list[Record]:
    return cast("list[Record]", json.loads(text))


def _bytes(size: int | str | None) -> int | None:
    return None if size is None else parse_size(str(size))


class Snapshot:
    """All devices of one file. The analyses give the same fields as the command's `--json`.

    They describe the file as it was read: edits to entities do not reach them. Pinned host memory
    is the device `HOST`.
    """

    def __init__(self, file: _snapshot.File) -> None:
        self._file = file
        self._records = Records(file)
        self._histories: dict[int, _snapshot.History] = {}
        self._devices: dict[tuple[int, bool], DeviceSnapshot] = {}

    @classmethod
    def from_dict(cls, snapshot_dict: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> Snapshot:
        """From the result of `torch_npu.npu.memory._snapshot()`, or of a `to_dict()`."""
        return loads(pickle.dumps(snapshot_dict))

    @property
    def devices(self) -> list[int]:
        """The numbers of the devices that have segments or events."""
        return self._file.devices()

    @property
    def has_host(self) -> bool:
        """Whether the file records pinned host memory."""
        return self._file.has_host()

    @property
    def allocator_settings(self) -> Record:
        return cast("Record", json.loads(self._file.allocator_settings or "{}"))

    @property
    def annotations(self) -> list[Record]:
        return [
            {"name": name, "stage": "START" if start else "END", "device": device, "time_us": time}
            for name, start, device, time in self._file.annotations()
        ]

    def _all(self) -> list[int]:
        return [*self.devices, _snapshot.HOST] if self.has_host else self.devices

    def _number(self, device: int | None) -> int:
        return next(iter(self._all()), 0) if device is None else device

    def _history(self, device: int | None) -> _snapshot.History:
        number = self._number(device)
        if number not in self._histories:
            self._histories[number] = _snapshot.History(self._file, self._file.device(number))
        return self._histories[number]

    def device(
        self, device: int | None = None, ignore_inactive_blocks: bool = False
    ) -> DeviceSnapshot:
        """The final state and the events of a device: by default, here and below, the first."""
        number = self._number(device)
        key = number, ignore_inactive_blocks
        if key not in self._devices:
            source = self._file.device(number)
            events = LazyEvents(len(source), partial(self._records.event, source, number))
            segments = self._records.segments(source, ignore_inactive_blocks)
            self._devices[key] = DeviceSnapshot.of(number, segments, events)
        return self._devices[key]

    def columns(self, device: int | None = None) -> dict[str, NDArray[Any]]:
        """The events as read-only NumPy arrays, with the totals after each event.

        `action` indexes ACTIONS, and `stack` is for `stack()`. An absent value is -1.
        """
        import numpy as np  # Nothing else needs it.

        raw = self._file.device(self._number(device)).columns()
        columns = {name: np.frombuffer(data, dtype) for name, (data, dtype) in raw.items()}
        totals = np.frombuffer(self._history(device).totals(), np.int64).reshape(-1, 3)
        return columns | dict(zip(("reserved", "allocated", "active"), totals.T, strict=True))

    def stack(self, number: int) -> list[Frame]:
        """The frames of a value in the `stack` column, innermost first."""
        return self._records.stack(int(number))

    def replay(self, device: int | None = None) -> Replay:
        """A new cursor at the final state."""
        return Replay(self._records, self._history(device), self._number(device))

    def state_at(self, event: int | str, device: int | None = None) -> DeviceSnapshot:
        """The state just after an event, or at a moment as for `top`. -1 is before the first."""
        if isinstance(event, str):
            event = self._history(device).position(event) - 1
        replay = self.replay(device)
        if not -1 <= event < replay.position:
            raise IndexError(f"there is no event {event}: the device has {replay.position}")
        replay.rewind(event + 1)
        return replay.state()

    def summary(self) -> list[Record]:
        """One record for each device, and a last one for pinned host memory if there is any."""
        return [json.loads(self._history(device).summary()) for device in self._all()]

    def steps(self, device: int | None = None) -> Record:
        """The `steps` and the `annotations`, each with its events and its allocated bytes."""
        return cast("Record", json.loads(self._history(device).steps()))

    def top(
        self, device: int | None = None, *, at: int | str = "end", by: str = "frame", own: str = ""
    ) -> list[Record]:
        """`at` and `by` take what the command's `--at` and `--by` do."""
        return _findings(self._history(device).holders(str(at), by, own))

    def ooms(
        self,
        device: int | None = None,
        *,
        capacity: int | str | None = None,
        request: int | str | None = None,
        own: str = "",
    ) -> list[Record]:
        """Each recorded failure, and then `request`, unless it fits in the final state."""
        return _findings(self._history(device).ooms(_bytes(capacity), _bytes(request), own))

    def leak_report(self, device: int | None = None, *, own: str = "") -> Record:
        """The `leaks`, and a `verdict`: "leak", "no_leak", or "cannot_tell" with a `reason`."""
        return cast("Record", json.loads(self._history(device).leaks(own)))

    def leaks(self, device: int | None = None, *, own: str = "") -> list[Record]:
        """It is also empty if the history is too short to tell: see `leak_report`."""
        return cast("list[Record]", self.leak_report(device, own=own)["leaks"])


def load(
    path: str | bytes | os.PathLike[str],
    *,
    max_unpacked: int | str = _snapshot.DEFAULT_MAX_UNPACKED,
    encoding: str | None = None,
) -> Snapshot:
    """Reads a pickle or JSON, plain or gzipped, and never executes anything in it.

    `encoding` is that of JSON with no byte order mark, if it is not UTF-8.

    Raises npukit.CorruptError if it is damaged, is no snapshot, or is gzip data that unpacks to
    more than `max_unpacked` or needs over a quarter of that in memory.
    """
    return Snapshot(
        _snapshot.load(os.fsencode(path), parse_size(str(max_unpacked)), encoding or "")
    )


def loads(
    content: bytes,
    *,
    max_unpacked: int | str = _snapshot.DEFAULT_MAX_UNPACKED,
    encoding: str | None = None,
) -> Snapshot:
    """As `load`, from memory."""
    return Snapshot(_snapshot.parse(bytes(content), parse_size(str(max_unpacked)), encoding or ""))
