"""A Transformers cache as values in the store.

A block's key holds its part of the full-attention layers. Further keys hold its part of the
sliding windows, and the recurrent state at its end, since a hit needs only the last of those.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from transformers import DynamicCache

import npukit
from npukit.connectors.cache_format import CacheFormat

_Values = dict[str, tuple[npukit.PagedBuffer, int]]  # A key's buffer, and its block there.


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
        found = self.space.get_blocks(keys[:count], self._paged(full, count), range(count))
        # A block may have been evicted since the look-up.
        if not all(found) and not (count := self._servable(keys[: found.index(False)])):
            return None
        first = self._window_start(count)
        windows = [kind.on_host((count - first) * size) for kind in form.windows]
        states = [kind.on_host() for kind in form.states]
        more = self._values(keys[first:count], windows, {keys[count - 1]: states})
        if more and not all(self.space.get_blocks(more, *_columns(more))):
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
        values = self._blocks(keys, full) | self._values(keys, windows, states)
        self.space.put_blocks(values, *_columns(values))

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
    ) -> _Values:
        values = self._blocks([f"{key}-window" for key in keys], windows) if windows else {}
        for key, tensors in states.items():
            if layers := [tensor.reshape(1, -1) for tensor in tensors if tensor.numel()]:
                values[f"{key}-state"] = npukit.PagedBuffer(layers), 0
        return values

    def _blocks(self, keys: list[str], tensors: Sequence[torch.Tensor]) -> _Values:
        if not keys:
            return {}
        buffer = self._paged(tensors, len(keys))
        return {key: (buffer, block) for block, key in enumerate(keys)}

    def _paged(self, tensors: Sequence[torch.Tensor], count: int) -> npukit.PagedBuffer:
        """Views tensors of [1, head, token, width] as [block, head, token, width]."""
        size, layers = self.block_size, []
        for tensor in (tensor[0, :, : count * size] for tensor in tensors if tensor.numel()):
            # Those that are loaded into are dense. Others may lie in too many runs.
            dense = tensor if tensor[0].is_contiguous() else tensor.contiguous()
            layers.append(dense.unflatten(1, (count, size)).transpose(0, 1))
        # With no layers, one byte says that the block has been seen.
        return npukit.PagedBuffer(layers or [bytearray(count)])


def _columns(values: _Values) -> tuple[list[npukit.PagedBuffer], list[int]]:
    return [buffer for buffer, _ in values.values()], [block for _, block in values.values()]
