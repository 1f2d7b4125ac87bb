"""Turns an engine's KV tensors into a `PagedBuffer`, whatever the order of their axes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import npukit

if TYPE_CHECKING:
    import torch


class _Axis(NamedTuple):
    stride: int
    length: int


def _split_off_blocks(tensor: torch.Tensor, num_blocks: int) -> tuple[_Axis, list[_Axis]]:
    """The axis of the blocks, and those within a block."""
    axes = list(map(_Axis, tensor.stride(), tensor.shape))
    keys_and_values_first = len(axes) > 1 and axes[0].length == 2 and num_blocks > 2
    blocks = axes.pop(1 if keys_and_values_first else 0)
    # A kernel may divide each of the scheduler's blocks into several of its own.
    parts, rest = divmod(blocks.length, num_blocks)
    if rest or not parts:
        raise ValueError(f"a KV tensor of shape {tuple(tensor.shape)} has no {num_blocks} blocks")
    return _Axis(blocks.stride * parts, num_blocks), [_Axis(blocks.stride, parts), *axes]


def paged_buffer(
    tensors: Iterable[torch.Tensor], num_blocks: int
) -> tuple[npukit.PagedBuffer, list[object]]:
    """Also gives a format, which is equal for two caches whose blocks can be exchanged as bytes.

    A block's bytes count in the order of memory, so that they make as few runs as possible. The
    caller orders the copies after the engine's work.
    """
    views = []
    form: list[object] = []
    # Layers that share their KV are given the same tensor.
    for tensor in {tensor.data_ptr(): tensor for tensor in tensors}.values():
        blocks, axes = _split_off_blocks(tensor, num_blocks)
        order = sorted((i for i, axis in enumerate(axes) if axis.length > 1), key=axes.__getitem__)
        form.append((tensor.element_size(), [axis.length for axis in axes], order))
        strides, lengths = zip(blocks, *(axes[i] for i in reversed(order)), strict=True)
        views.append(tensor.as_strided(lengths, strides))
        if views[-1].data_ptr() != tensor.data_ptr():  # torch_npu may convert it, into a copy.
            raise ValueError("a KV tensor is in a private format of the device")
    return npukit.PagedBuffer(views, as_addresses=True), form
