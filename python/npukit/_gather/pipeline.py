"""torch's own operations fill or empty one staging slot while the store copies the other."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import npukit
from npukit._core import exchange_capture_mode

Transfer = Callable[[int, list["npukit.PagedBuffer"], list[int]], list[bool]]
"""Copies the call's keys, from this place on, to or from these blocks. It tells which succeeded."""

SLOT_BYTES = 32 << 20  # A slot costs a kernel for each layer, so it must hold many blocks.
_MAX_SLOT_BLOCKS = 4096
_RELAXED = 2
_INTEGERS = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}


@contextmanager
def _beside_captures() -> Iterator[None]:
    """Or an allocation or a wait on this thread would spoil another thread's graph capture."""
    previous = exchange_capture_mode(_RELAXED)
    try:
        yield
    finally:
        exchange_capture_mode(previous)


class Staging:
    """Two slots, a stream and a thread. All buffers of a device share one for each direction."""

    def __init__(self, layer: Any) -> None:  # noqa: ANN401
        self._torch = sys.modules["torch"]
        self._runtime = getattr(self._torch, layer.device.type)
        self._lock = threading.Lock()
        self._transfers: list[Future[list[bool]]] = []
        self._thread = ThreadPoolExecutor(
            1, "npukit-gather", self._runtime.set_device, (layer.device,)
        )
        with _beside_captures():
            self.stream = self._runtime.Stream(layer.device)
        with self.in_use():
            self.slots = layer.new_empty((2, SLOT_BYTES), dtype=self._torch.uint8)
            self._indices = layer.new_empty((2, _MAX_SLOT_BLOCKS), dtype=self._torch.int64)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Nothing is under way once it ends, whatever was raised."""
        with self._lock, _beside_captures(), self._runtime.stream(self.stream):
            try:
                with self._torch.inference_mode():  # An engine's tensors allow no other writes.
                    yield
            finally:
                wait(self._transfers)
                self._transfers.clear()
                self.stream.synchronize()

    def indices(self, which: int, numbers: Sequence[int]) -> Any:  # noqa: ANN401
        on_host = self._torch.tensor(numbers, dtype=self._torch.int64, device="cpu")
        return self._indices[which, : len(numbers)].copy_(on_host)

    def start(self, transfer: Callable[[], list[bool]]) -> Future[list[bool]]:
        try:
            future = self._thread.submit(transfer)
        except RuntimeError:  # The interpreter is ending, and finishes its background saves.
            future = Future()
            future.set_result(transfer())
        self._transfers.append(future)
        return future


_stagings: weakref.WeakValueDictionary[object, Staging] = weakref.WeakValueDictionary()


class Pipeline:
    """Moves blocks of these layers in one direction."""

    def __init__(self, layers: Sequence[Any], to_pool: bool) -> None:
        self._torch, self.to_pool = sys.modules["torch"], to_pool
        key = layers[0].device, to_pool
        self.staging = _stagings.get(key) or _stagings.setdefault(key, Staging(layers[0]))
        # Not every element type has these kernels.
        self._layers = [t.view(getattr(self._torch, _INTEGERS[t.element_size()])) for t in layers]
        sizes = [layer[0].nbytes for layer in layers]
        self.capacity = min(SLOT_BYTES // sum(sizes), _MAX_SLOT_BLOCKS)
        self.row_bytes = sum(sizes)
        self.slots: list[npukit.PagedBuffer] = []
        self._parts: list[list[Any]] = []
        for slot in self.staging.slots:
            rows = slot[: len(slot) - len(slot) % self.row_bytes].view(-1, self.row_bytes)
            self.slots.append(npukit.PagedBuffer([rows], as_addresses=True))
            parts = zip(rows.split(sizes, 1), self._layers, strict=True)
            self._parts.append([p.view(t.dtype).view(len(p), *t.shape[1:]) for p, t in parts])

    def gather(self, slot: int, first_row: int, ids: Sequence[int]) -> None:
        blocks = self.staging.indices(0, ids)
        for layer, part in zip(self._layers, self._parts[slot], strict=True):
            self._torch.index_select(layer, 0, blocks, out=part[first_row : first_row + len(ids)])

    def scatter(self, slot: int, rows: Sequence[int], ids: Sequence[int]) -> None:
        blocks = self.staging.indices(0, ids)
        picked = None if rows[-1] - rows[0] == len(rows) - 1 else self.staging.indices(1, rows)
        for layer, part in zip(self._layers, self._parts[slot], strict=True):
            loaded = (
                part[rows[0] : rows[-1] + 1] if picked is None else part.index_select(0, picked)
            )
            layer.index_copy_(0, blocks, loaded)


class _Step(NamedTuple):
    """Keys that follow one another in a call, and share a slot."""

    places: range
    gathered: list[tuple[Pipeline, int, list[int]]]  # Each has its first row, and its keys' places.


def _step_before(end: int, ways: Sequence[Pipeline | None]) -> _Step:
    groups: dict[Pipeline, list[int]] = {}
    start, free_bytes = end, SLOT_BYTES
    while start > max(0, end - _MAX_SLOT_BLOCKS):
        if way := ways[start - 1]:
            # A further buffer's rows begin at a multiple of their size, which can waste one.
            free_bytes -= way.row_bytes * (2 if groups and way not in groups else 1)
            if free_bytes < 0:
                break
            groups.setdefault(way, []).append(start - 1)
        start -= 1
    gathered, used = [], 0
    for way, places in groups.items():
        first_row = -(-used // way.row_bytes)
        gathered.append((way, first_row, places[::-1]))
        used = (first_row + len(places)) * way.row_bytes
    return _Step(range(start, end), gathered)


class Call:
    """Has a buffer and a block for each key, and a pipeline for those that are gathered.

    The pipelines share one `Staging`. The end of the call goes first, as in a direct one, so that
    the head of a prefix is the last to be evicted.
    """

    def __init__(
        self,
        ways: Sequence[Pipeline | None],
        buffers: Sequence[npukit.PagedBuffer],
        ids: Sequence[int],
        transfer: Transfer,
    ) -> None:
        self._buffers, self._ids, self._transfer = buffers, ids, transfer
        self._any = next(filter(None, ways))
        self._staging = self._any.staging
        self._steps = [_step_before(len(ids), ways)]
        while end := self._steps[-1].places.start:
            self._steps.append(_step_before(end, ways))

    def run(self) -> None:
        with self._staging.in_use():
            (self._save if self._any.to_pool else self._load)()

    def _start(self, turn: int) -> Future[list[bool]]:
        every, gathered = self._steps[turn]
        buffers, ids = [self._buffers[i] for i in every], [self._ids[i] for i in every]
        for way, first_row, places in gathered:
            for row, place in enumerate(places, first_row):
                buffers[place - every.start], ids[place - every.start] = way.slots[turn % 2], row
        return self._staging.start(partial(self._transfer, every.start, buffers, ids))

    def _gather(self, turn: int) -> None:
        for way, first_row, places in self._steps[turn].gathered:
            way.gather(turn % 2, first_row, [self._ids[place] for place in places])
        self._staging.stream.synchronize()

    def _scatter(self, turn: int, are_hits: list[bool]) -> None:
        """A block that missed is left as it was."""
        every, gathered = self._steps[turn]
        for way, first_row, places in gathered:
            rows = enumerate(places, first_row)
            if hits := {row: self._ids[at] for row, at in rows if are_hits[at - every.start]}:
                way.scatter(turn % 2, list(hits), list(hits.values()))
        self._staging.stream.synchronize()

    def _save(self) -> None:
        self._gather(0)
        for turn in range(len(self._steps)):
            under_way = self._start(turn)
            if turn + 1 < len(self._steps):
                self._gather(turn + 1)
            under_way.result()

    def _load(self) -> None:
        under_way = self._start(0)
        for turn in range(len(self._steps)):
            are_hits = under_way.result()
            if turn + 1 < len(self._steps):
                under_way = self._start(turn + 1)
            self._scatter(turn, are_hits)
