"""The records of a snapshot. Fields that a class does not name are kept in its `extra`."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Mapping, MutableSequence, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

from npukit._snapshot import HOST

Record = dict[str, Any]

_SMALL_SEGMENT = 2 << 20
_LARGE_SEGMENT = 20 << 20


def _others(record: Mapping[str, Any], known: frozenset[str]) -> Record:
    return {key: value for key, value in record.items() if key not in known}


_FRAME_KEYS = frozenset(["filename", "line", "name"])
_EVENT_KEYS = frozenset(["action", "addr", "frames", "size", "stream", "device_free"])
_BLOCK_KEYS = frozenset(["size", "requested_size", "address", "state", "frames"])
_SEGMENT_KEYS = frozenset(
    ["address", "total_size", "stream", "segment_type", "allocated_size", "active_size", "blocks",
     "device", "frames", "is_expandable", "requested_size", "segment_pool_id"]
)  # fmt: skip


@dataclass(unsafe_hash=True)
class Frame:
    """One line of a call stack. The records of one snapshot share their equal frames."""

    filename: str = ""
    line: int = -1
    name: str = ""
    extra: Record = field(default_factory=dict, repr=False, hash=False)

    @classmethod
    def from_dict(cls, frame_dict: Mapping[str, Any]) -> Frame:
        get = frame_dict.get
        return cls(
            get("filename", ""), get("line", -1), get("name", ""), _others(frame_dict, _FRAME_KEYS)
        )

    def to_dict(self) -> Record:
        return {"filename": self.filename, "line": self.line, "name": self.name, **self.extra}

    def __str__(self) -> str:
        return f"{self.filename}:{self.line} {self.name}"


class _Sharing:
    """Converts each frame once, in either direction, however many records refer to it."""

    def __init__(self) -> None:
        # Each entry holds its source too, so that the id cannot be reused.
        self._by_identity: dict[int, tuple[object, Frame]] = {}
        self._by_value: dict[Frame, Frame] = {}
        self._records: dict[int, Record] = {}

    def frames(self, records: Iterable[Mapping[str, Any]] | None) -> list[Frame]:
        known = self._by_identity
        return [known[id(r)][1] if id(r) in known else self._add(r) for r in records or ()]

    def _add(self, record: Mapping[str, Any]) -> Frame:
        frame = Frame.from_dict(record)
        frame = self._by_value.setdefault(frame, frame)
        self._by_identity[id(record)] = record, frame
        return frame

    def records(self, frames: Iterable[Frame]) -> list[Record]:
        known = self._records
        return [known.get(id(f)) or known.setdefault(id(f), f.to_dict()) for f in frames]


@dataclass
class TraceEntry:
    """One thing that the allocator did. For a block, `size` is as requested."""

    action: str = ""
    addr: int = -1  # An oom has none.
    frames: list[Frame] = field(default_factory=list)  # Innermost first.
    size: int = 0
    stream: int = 0
    device_free: int = -1  # Only an oom has it.
    idx: int = -1
    device: int = field(default=0, compare=False)  # Of the trace that it was read from.
    extra: Record = field(default_factory=dict, repr=False)

    @classmethod
    def from_dict(
        cls, trace_dict: Mapping[str, Any], *, _sharing: _Sharing | None = None
    ) -> TraceEntry:
        get = trace_dict.get
        action = get("action", "unknown")
        return cls(
            action=action,
            addr=int(get("addr", -1 if action == "oom" else 0)),
            frames=(_sharing or _Sharing()).frames(get("frames")),
            size=int(get("size", 0)),
            stream=int(get("stream", 0)),
            device_free=int(get("device_free", -1)),
            extra=_others(trace_dict, _EVENT_KEYS),
        )

    def to_dict(self, *, _sharing: _Sharing | None = None) -> Record:
        record: Record = {
            "action": self.action,
            "addr": self.addr,
            "size": self.size,
            "stream": self.stream,
        }
        if self.action == "oom" and self.addr == -1:
            del record["addr"]
        if self.device_free != -1:
            record["device_free"] = self.device_free
        return {**record, **self.extra, "frames": (_sharing or _Sharing()).records(self.frames)}

    def get_callstack(self) -> str:
        """Lines of `file:line name`, outermost first."""
        return "\n".join(map(str, reversed(self.frames)))


class BlockState:
    ACTIVE_ALLOCATED: Final = "active_allocated"
    ACTIVE_PENDING_FREE: Final = "active_pending_free"
    INACTIVE: Final = "inactive"


@dataclass
class Block:
    """Part of a segment: in use, waiting for another stream, or cached."""

    size: int = 0
    requested_size: int = 0
    address: int = -1
    state: str = BlockState.INACTIVE
    frames: list[Frame] = field(default_factory=list)
    segment_ptr: Segment | None = field(default=None, repr=False, compare=False)
    free_event_idx: int | None = None
    alloc_event_idx: int | None = None
    extra: Record = field(default_factory=dict, repr=False)

    @classmethod
    def from_dict(cls, block_dict: Mapping[str, Any], *, _sharing: _Sharing | None = None) -> Block:
        get = block_dict.get
        # Old files keep the request and its stack in `history`, newest first.
        origin = (get("history") or [{}])[0]
        state = get("state", BlockState.INACTIVE)
        return cls(
            size=get("size", 0),
            requested_size=get("requested_size", origin.get("real_size", get("size", 0))),
            address=get("address", -1),
            state=BlockState.ACTIVE_PENDING_FREE if state == "active_awaiting_free" else state,
            frames=(_sharing or _Sharing()).frames(get("frames", origin.get("frames"))),
            extra=_others(block_dict, _BLOCK_KEYS | {"history"}),
        )

    @classmethod
    def build_from_event(cls, event: TraceEntry) -> Block:
        return cls(event.size, event.size, event.addr, frames=list(event.frames))

    def valid_sub_block(self, addr: int, size: int) -> bool:
        """Whether the range lies within this block."""
        return 0 <= addr - self.address <= self.size - size

    def to_dict(self, *, _sharing: _Sharing | None = None) -> Record:
        return {
            "address": self.address,
            "size": self.size,
            "requested_size": self.requested_size,
            "state": self.state,
            "frames": (_sharing or _Sharing()).records(self.frames),
            **self.extra,
        }


@dataclass
class Segment:
    """Memory that the allocator has reserved from the device."""

    address: int = -1
    total_size: int = 0
    stream: int = 0
    segment_type: str = ""
    allocated_size: int = 0
    active_size: int = 0
    blocks: list[Block] = field(default_factory=list)
    device: int = 0
    frames: list[Frame] = field(default_factory=list)
    is_expandable: bool = False
    free_or_unmap_event_idx: int | None = None
    alloc_or_map_event_idx: int | None = None
    requested_size: int = 0
    segment_pool_id: tuple[int, ...] = (0, 0)
    extra: Record = field(default_factory=dict, repr=False)

    @classmethod
    def from_dict(
        cls,
        segment_dict: Mapping[str, Any],
        ignore_inactive_blocks: bool = False,
        *,
        _sharing: _Sharing | None = None,
    ) -> Segment:
        get, sharing = segment_dict.get, _sharing or _Sharing()
        blocks = [Block.from_dict(block, _sharing=sharing) for block in get("blocks", ())]
        active = [block for block in blocks if block.state != BlockState.INACTIVE]
        allocated = sum(b.size for b in active if b.state == BlockState.ACTIVE_ALLOCATED)
        segment = cls(
            address=get("address", -1),
            total_size=get("total_size", 0),
            stream=get("stream", 0),
            segment_type=get("segment_type", ""),
            allocated_size=get("allocated_size", allocated),
            active_size=get("active_size", sum(block.size for block in active)),
            blocks=active if ignore_inactive_blocks else blocks,
            device=get("device", 0),
            frames=sharing.frames(get("frames")),
            is_expandable=get("is_expandable", False),
            requested_size=get("requested_size", sum(block.requested_size for block in active)),
            segment_pool_id=tuple(get("segment_pool_id", (0, 0))),
            extra=_others(segment_dict, _SEGMENT_KEYS),
        )
        following = segment.address
        for block in blocks:
            if block.address == -1:
                block.address = following
            following = block.address + block.size
            block.segment_ptr = segment
        return segment

    @classmethod
    def build_from_event(
        cls, event: TraceEntry, with_inactive_block: bool = False, device: int | None = None
    ) -> Segment:
        """The type is inferred from the size. The device is the event's, unless it is given."""
        expandable = event.action in ("segment_map", "segment_unmap")
        small = event.size % _LARGE_SEGMENT != 0 if expandable else event.size <= _SMALL_SEGMENT
        segment = cls(
            address=event.addr,
            total_size=event.size,
            stream=event.stream,
            segment_type="small" if small else "large",
            device=event.device if device is None else device,
            frames=list(event.frames),
            is_expandable=expandable,
            segment_pool_id=tuple(event.extra.get("pool_id", (0, 0))),
        )
        if with_inactive_block:
            segment.blocks.append(Block(event.size, event.size, event.addr, segment_ptr=segment))
        return segment

    def find_block_idx_by_block_addr(self, block_addr: int) -> int:
        """The block that contains the address, or -1."""
        index = bisect_right(self.blocks, block_addr, key=lambda block: block.address) - 1
        return index if index >= 0 and self.blocks[index].valid_sub_block(block_addr, 1) else -1

    def to_dict(self, *, _sharing: _Sharing | None = None) -> Record:
        sharing = _sharing or _Sharing()
        record = {key: getattr(self, key) for key in sorted(_SEGMENT_KEYS)}
        record["frames"] = sharing.records(self.frames)
        record["blocks"] = [block.to_dict(_sharing=sharing) for block in self.blocks]
        return {**record, **self.extra}


@dataclass
class DeviceSnapshot:
    """One device's segments, by (address, stream), and the events that led to them."""

    device: int = 0
    segments: list[Segment] = field(default_factory=list, repr=False)
    trace_entries: MutableSequence[TraceEntry] = field(default_factory=list, repr=False)
    total_reserved: int = 0
    total_allocated: int = 0
    total_activated: int = 0

    @classmethod
    def of(
        cls, device: int, segments: Iterable[Segment], trace_entries: MutableSequence[TraceEntry]
    ) -> DeviceSnapshot:
        """Sorts the segments and sums their sizes."""
        ordered = sorted(segments, key=lambda segment: (segment.address, segment.stream))
        return cls(
            device,
            ordered,
            trace_entries,
            total_reserved=sum(segment.total_size for segment in ordered),
            total_allocated=sum(segment.allocated_size for segment in ordered),
            total_activated=sum(segment.active_size for segment in ordered),
        )

    @classmethod
    def from_dict(
        cls,
        snapshot_dict: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        device: int = 0,
        ignore_inactive_blocks: bool = False,
    ) -> DeviceSnapshot:
        """From a whole snapshot, or from a bare list of segments."""
        whole: Mapping[str, Any] = (
            snapshot_dict if isinstance(snapshot_dict, Mapping) else {"segments": snapshot_dict}
        )
        sharing = _Sharing()
        if device == HOST:
            own = [{**record, "device": HOST} for record in whole.get("host_segments") or ()]
            records = whole.get("host_traces") or ()
        else:
            own = [one for one in whole.get("segments") or () if one.get("device", 0) == device]
            traces = whole.get("device_traces") or ()
            records = traces[device] if 0 <= device < len(traces) else ()
        segments = [Segment.from_dict(one, ignore_inactive_blocks, _sharing=sharing) for one in own]
        events = [TraceEntry.from_dict(record, _sharing=sharing) for record in records]
        for index, event in enumerate(events):
            event.idx, event.device = index, device
        return cls.of(device, segments, events)

    def to_dict(self) -> Record:
        sharing = _Sharing()
        events = [event.to_dict(_sharing=sharing) for event in self.trace_entries]
        segments = [segment.to_dict(_sharing=sharing) for segment in self.segments]
        if self.device == HOST:
            return {"segments": [], "host_segments": segments, "host_traces": events}
        return {"segments": segments, "device_traces": [*([] for _ in range(self.device)), events]}

    def find_segment_idx_by_addr(self, addr: int, stream: int | None = None) -> int:
        """The segment that contains the address, or -1."""
        after = bisect_right(self.segments, addr, key=lambda segment: segment.address)
        # Ranges on different streams may overlap, so the nearest start need not be the one.
        for index in reversed(range(after)):
            segment = self.segments[index]
            if addr < segment.address + segment.total_size and stream in (None, segment.stream):
                return index
        return -1
