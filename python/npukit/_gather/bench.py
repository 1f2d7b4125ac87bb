"""Measures both paths of a PagedBuffer of tensors, for `npukit store bench --device N`."""

from __future__ import annotations

import importlib
import json
import logging.handlers
import os
import random
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import npukit
from npukit._core import private_store

_PASSES = 5
_TORCH_NAMES = {"ascend": "npu", "cuda": "cuda"}


class _Options(NamedTuple):
    runtime: str
    device: int
    blocks: int
    pieces: int
    piece_size: int
    batch: int


class _NotMeasuredError(Exception):
    """Its message is what the command shows in place of a speed."""


def _import(name: str) -> Any:  # noqa: ANN401
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise _NotMeasuredError(f"{sys.executable} cannot import {name}: {error}") from error


class _Cache:
    """Has a tensor on the device for each piece, indexed by block."""

    def __init__(self, options: _Options) -> None:
        torch, kind = _import("torch"), _TORCH_NAMES[options.runtime]
        if kind == "npu":
            _import("torch_npu")
        self._torch, self._runtime = torch, getattr(torch, kind)
        if not self._runtime.is_available():
            raise _NotMeasuredError(
                f"torch {torch.__version__} in {sys.executable} has no {kind} device"
            )
        device = torch.device(kind, options.device)
        self._runtime.set_device(device)
        # A kernel's speed depends on the size of an element, which is 2 bytes in most caches.
        self._dtype = torch.uint8 if options.piece_size % 2 else torch.int16
        self._shape = options.blocks, options.piece_size // self._dtype.itemsize
        self.layers = [
            torch.empty(self._shape, dtype=self._dtype, device=device)
            for _ in range(options.pieces)
        ]

    def _contents(self, seed: int) -> Any:  # noqa: ANN401
        numbers = self._torch.empty(self._shape, dtype=self._dtype)
        return numbers.random_(generator=self._torch.Generator().manual_seed(seed))

    def _copy(self, target: Any, source: Any) -> None:  # noqa: ANN401
        target.copy_(source)
        self._runtime.current_stream().synchronize()

    def fill(self) -> None:
        for seed, layer in enumerate(self.layers):
            self._copy(layer, self._contents(seed))

    def wipe(self) -> None:
        zeros = self._torch.zeros(self._shape, dtype=self._dtype)
        for layer in self.layers:
            self._copy(layer, zeros)

    def count_corrupt(self) -> int:
        """Counts the blocks that differ from what `fill` wrote."""
        found = self._torch.empty(self._shape, dtype=self._dtype)
        differs = self._torch.zeros(len(found), dtype=self._torch.bool)
        for seed, layer in enumerate(self.layers):
            self._copy(found, layer)
            differs |= (found != self._contents(seed)).any(1)
        return int(differs.sum())


def _buffer(cache: _Cache, gathers: bool) -> npukit.PagedBuffer:
    os.environ["NPUKIT_GATHER"] = str(int(gathers))
    warnings = logging.handlers.BufferingHandler(sys.maxsize)
    logging.getLogger("npukit").addHandler(warnings)
    buffer = npukit.PagedBuffer(cache.layers)
    if gathers and not buffer._gathering:
        causes = [record.getMessage().removeprefix("npukit: ") for record in warnings.buffer]
        raise _NotMeasuredError("; ".join(causes) or "blocks of this shape are never gathered")
    return buffer


def _measure(options: _Options, cache: _Cache, buffer: npukit.PagedBuffer) -> dict[str, float]:
    ids = random.Random(0).sample(range(options.blocks), options.blocks)
    batches = [ids[first : first + options.batch] for first in range(0, len(ids), options.batch)]
    calls = [([f"{block:0100}" for block in batch], batch) for batch in batches]

    def rate(call: Callable[..., object], prepare: Callable[[], object]) -> float:
        seconds = []
        for _ in range(_PASSES):
            prepare()
            start = time.perf_counter()
            for keys, batch in calls:
                call(keys, buffer, batch)
            seconds.append(time.perf_counter() - start)
        return len(ids) * buffer.block_bytes / statistics.median(seconds)

    size = len(ids) * (buffer.block_bytes + 64)  # The pool rounds each value up to 64 bytes.
    with private_store(size, options.device, len(ids)) as store:
        cache.fill()
        put, get = rate(store.put_blocks, store.clear), rate(store.get_blocks, cache.wipe)
    return {"put": put, "get": get, "corrupt_blocks": cache.count_corrupt()}


def main() -> None:
    """Takes the options as arguments. It prints JSON, with the cause if it had to stop early."""
    options = _Options(sys.argv[1], *map(int, sys.argv[2:]))
    report: dict[str, object] = {}
    with os.fdopen(os.dup(1), "w") as output:
        os.dup2(2, 1)  # A device's libraries print what they like.
        try:
            cache = _Cache(options)
            for path in ("direct", "gathered"):
                report[path] = _measure(options, cache, _buffer(cache, path == "gathered"))
        except _NotMeasuredError as error:
            report["cause"] = str(error)
        except Exception as error:  # Such as no memory, or a kernel that the device lacks.
            report["cause"] = f"{type(error).__name__}: {error}"
        print(json.dumps(report), file=output)
