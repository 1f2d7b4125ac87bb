"""torch's own operations fill or empty one staging slot while the store copies the other."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

import npukit
from npukit._core import exchange_capture_mode

Transfer = Callable[[Sequence[int], "npukit.PagedBuffer", Sequence[int]], list[bool]]
"""Copies the call's keys at these places to or from these blocks, and tells which succeeded."""

_Chunks = list[tuple[Sequence[int], Sequence[int]]]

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
        self._torch, self._to_pool = sys.modules["torch"], to_pool
        key = layers[0].device, to_pool
        self.staging = _stagings.get(key) or _stagings.setdefault(key, Staging(layers[0]))
        # Not every element type has these kernels.
        self._layers = [t.view(getattr(self._torch, _INTEGERS[t.element_size()])) for t in layers]
        sizes = [layer[0].nbytes for layer in layers]
        self.capacity = min(SLOT_BYTES // sum(sizes), _MAX_SLOT_BLOCKS)
        self._slots: list[npukit.PagedBuffer] = []
        self._parts: list[list[Any]] = []
        for slot in self.staging.slots:
            rows = slot[: self.capacity * sum(sizes)].view(self.capacity, -1)
            self._slots.append(npukit.PagedBuffer([rows], as_addresses=True))
            parts = zip(rows.split(sizes, 1), self._layers, strict=True)
            self._parts.append([p.view(t.dtype).view(len(p), *t.shape[1:]) for p, t in parts])

    def copy(self, places: Sequence[int], ids: Sequence[int], transfer: Transfer) -> None:
        starts = range(0, len(ids), self.capacity)
        chunks = [(places[i : i + self.capacity], ids[i : i + self.capacity]) for i in starts]
        with self.staging.in_use():
            (self._save if self._to_pool else self._load)(chunks, transfer)

    def _start(self, turn: int, chunks: _Chunks, transfer: Transfer) -> Future[list[bool]]:
        places, slot = chunks[turn][0], self._slots[turn % 2]
        return self.staging.start(lambda: transfer(places, slot, range(len(places))))

    def _gather(self, turn: int, ids: Sequence[int]) -> None:
        blocks = self.staging.indices(0, ids)
        for layer, part in zip(self._layers, self._parts[turn % 2], strict=True):
            self._torch.index_select(layer, 0, blocks, out=part[: len(ids)])
        self.staging.stream.synchronize()

    def _scatter(self, turn: int, ids: Sequence[int], are_hits: list[bool]) -> None:
        """A block that missed is left as it was."""
        hits = [row for row, is_hit in enumerate(are_hits) if is_hit]
        if not hits:
            return
        blocks = self.staging.indices(0, [ids[row] for row in hits])
        rows = None if hits[-1] == len(hits) - 1 else self.staging.indices(1, hits)
        for layer, part in zip(self._layers, self._parts[turn % 2], strict=True):
            loaded = part[: len(hits)] if rows is None else part.index_select(0, rows)
            layer.index_copy_(0, blocks, loaded)
        self.staging.stream.synchronize()

    def _save(self, chunks: _Chunks, transfer: Transfer) -> None:
        self._gather(0, chunks[0][1])
        for turn in range(len(chunks)):
            under_way = self._start(turn, chunks, transfer)
            if turn + 1 < len(chunks):
                self._gather(turn + 1, chunks[turn + 1][1])
            under_way.result()

    def _load(self, chunks: _Chunks, transfer: Transfer) -> None:
        under_way = self._start(0, chunks, transfer)
        for turn, (_, ids) in enumerate(chunks):
            are_hits = under_way.result()
            if turn + 1 < len(chunks):
                under_way = self._start(turn + 1, chunks, transfer)
            self._scatter(turn, ids, are_hits)
