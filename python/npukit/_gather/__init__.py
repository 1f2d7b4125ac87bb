"""Gathers a PagedBuffer's small pieces on the device, so that a block is one transfer.

A device moves a few large pieces many times faster than many small ones.
"""

from __future__ import annotations

import logging
import math
import os
import sys
from collections import Counter
from typing import Any, NamedTuple

import npukit
from npukit._gather import pipeline, timing
from npukit._gather.pipeline import Pipeline, Transfer
from npukit._torch import is_tensor

_LARGE_PIECE_BYTES = 1 << 20
_NPU_ROW_MAJOR_FORMATS = (0, 2, 30)  # These are NCHW, ND and NCDHW.

_log = logging.getLogger("npukit")
_timed: dict[object, dict[bool, float]] = {}


class Gathering(NamedTuple):
    pipeline: Pipeline
    least_blocks: float
    """A call with fewer is faster direct."""


def _can_gather(layer: Any) -> bool:  # noqa: ANN401
    if not is_tensor(layer) or layer.device.type == "cpu":
        return False
    if layer.device.type != "npu":
        return True
    # torch_npu may rewrite all of a strided tensor, and reorders the bytes of its own formats.
    format_of = sys.modules["torch_npu"].get_npu_format
    return bool(layer.is_contiguous()) and int(format_of(layer)) in _NPU_ROW_MAJOR_FORMATS


def _has_small_pieces(buffer: npukit.PagedBuffer) -> bool:
    if not all(layer[0].is_contiguous() for layer in buffer.layers):
        return True
    return len(buffer.layers) > 2 and buffer.block_bytes < len(buffer.layers) * _LARGE_PIECE_BYTES


def choose(buffer: npukit.PagedBuffer) -> dict[bool, Gathering]:
    """Gives the directions in which to gather, by whether they lead to the pool."""
    layers = buffer.layers
    try:
        if buffer.block_bytes > pipeline.SLOT_BYTES or not all(map(_can_gather, layers)):
            return {}
        setting = os.environ.get("NPUKIT_GATHER", "")
        if setting not in ("", "0", "1"):
            _log.warning("npukit: NPUKIT_GATHER is %r, not 0 or 1, so it is ignored", setting)
        if setting == "0" or not _has_small_pieces(buffer):
            return {}
        ways, least = {way: Pipeline(layers, way) for way in (True, False)}, {True: 1.0, False: 1.0}
        if setting != "1":
            # A program that makes a buffer for each prompt must not pay for timing each.
            forms = ((t.element_size(), t.shape[1:], t[0].is_contiguous()) for t in layers)
            layout = layers[0].device, buffer.num_blocks.bit_length(), *forms
            if layout not in _timed:
                _timed[layout] = timing.least_blocks(buffer, ways[True])
            least = _timed[layout]
        return {way: Gathering(ways[way], n) for way, n in least.items() if n < math.inf}
    except Exception as error:  # Such as no memory for staging, or a kernel that the device lacks.
        _log.warning("npukit: this buffer's pieces are copied one by one: %r", error)
        return {}


def copy(
    to_pool: bool, buffers: list[npukit.PagedBuffer], ids: list[int], transfer: Transfer
) -> None:
    """Does a call that has one buffer and one checked block id for each key."""
    ways: dict[npukit.PagedBuffer, Pipeline] = {}
    for buffer, count in Counter(buffers).items():
        if (way := buffer._gathering.get(to_pool)) and count >= way.least_blocks:
            # A call uses one device's slots, so the buffers of any other go direct.
            first = next(iter(ways.values()), way.pipeline)
            if way.pipeline.staging is first.staging:
                ways[buffer] = way.pipeline
    if ways:
        pipeline.Call([ways.get(buffer) for buffer in buffers], buffers, ids, transfer).run()
    else:
        transfer(0, buffers, ids)
