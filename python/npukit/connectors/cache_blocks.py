"""A Transformers cache as values in the store.

A block's key holds its part of the full-attention layers. Further keys hold its part of the
sliding windows, and the recurrent state at its end, since a hit needs only the last of those.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import DynamicCache

import npukit
from npukit.connectors.cache_format import CacheFormat

_Value = list[NDArray[np.uint8]]


@dataclass(frozen=True)
class CacheBlocks:
    space: npukit.Store
    form: CacheFormat
    block_size: int

    def load(self, keys: list[str]) -> DynamicCache | None:
        """The longest prefix of these stored blocks that all layers can go on from."""
        form, size = self.form, self.block_size
        if not (count := self._servable(keys)):
            return None
        full = [kind.on_host(count * size) for kind in form.full]
        found = self.space.get_into_batch(keys[:count], self._blocks(full, count))
        # A block may have been evicted since the look-up.
        if not all(found) and not (count := self._servable(keys[: found.index(False)])):
            return None
        first = self._window_start(count)
        windows = [kind.on_host((count - first) * size) for kind in form.windows]
        states = [kind.on_host() for kind in form.states]
        more = self._values(keys[first:count], windows, {keys[count - 1]: states})
        if more and not all(self.space.get_into_batch(more, more.values())):
            return None
        return form.restore(count * size, full, windows, states)

    def save(
        self,
        keys: list[str],
        full: Sequence[torch.Tensor],
        windows: Sequence[torch.Tensor],
        states: Mapping[str, list[torch.Tensor]],
    ) -> None:
        """The tensors are on the host, and begin at the first key. `states` are by their blocks."""
        values = dict(zip(keys, self._blocks(full, len(keys)), strict=True))
        values |= self._values(keys, windows, states)
        self.space.put_batch(values, values.values())

    def _servable(self, keys: list[str]) -> int:
        windows = states = [True] * len(keys)
        if self.form.windows:
            windows = self.space.exists_batch([f"{key}-window" for key in keys])
        if self.form.states:
            states = self.space.exists_batch([f"{key}-state" for key in keys])
        counts = (count for count in range(len(keys), 0, -1) if states[count - 1])
        return next((n for n in counts if all(windows[self._window_start(n) : n])), 0)

    def _window_start(self, blocks: int) -> int:
        return max(0, blocks * self.block_size - self.form.reach) // self.block_size

    def _values(
        self,
        keys: list[str],
        windows: Sequence[torch.Tensor],
        states: Mapping[str, list[torch.Tensor]],
    ) -> dict[str, _Value]:
        blocks = zip(keys, self._blocks(windows, len(keys)), strict=True) if windows else ()
        return {f"{key}-window": block for key, block in blocks} | {
            f"{key}-state": [tensor.reshape(-1).view(torch.uint8).numpy() for tensor in tensors]
            for key, tensors in states.items()
            if tensors
        }

    def _blocks(self, tensors: Sequence[torch.Tensor], count: int) -> list[_Value]:
        """Each block's part of every tensor, in place. NumPy slices faster than torch does."""
        if not tensors:  # One byte then says that the block has been seen.
            return [[np.zeros(1, np.uint8)] for _ in range(count)]
        arrays = [tensor[0].view(torch.uint8).numpy() for tensor in tensors]
        size = self.block_size
        return [[array[:, i * size : (i + 1) * size] for array in arrays] for i in range(count)]
