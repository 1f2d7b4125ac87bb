"""The tensors of a Transformers cache, and how a cache is made from them again.

Full attention keeps keys and values for every token, and a sliding window for the last ones. A
recurrent layer keeps only its state after the last token.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from transformers import DynamicCache, cache_utils
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from npukit.connectors.keys import Bypass

_RECURRENT = tuple(
    getattr(cache_utils, name)
    for name in (
        "LinearAttentionLayer",
        "LinearAttentionAndFullAttentionLayer",
        "LinearAttentionAndSlidingWindowAttentionLayer",
    )
    if hasattr(cache_utils, name)
)
LAYER_KINDS = (DynamicLayer, DynamicSlidingWindowLayer, *_RECURRENT)
_MAX_RECORDED_ON_DEVICE = 256  # Tokens. A copy to the host waits for the device.


class TensorFormat(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    def on_host(self, tokens: int | None = None) -> torch.Tensor:
        shape = self.shape if tokens is None else (*self.shape[:2], tokens, self.shape[3])
        return torch.empty(shape, dtype=self.dtype, device="cpu")


def formats(tensors: Sequence[torch.Tensor]) -> list[TensorFormat]:
    return [TensorFormat(tuple(tensor.shape), tensor.dtype, tensor.device) for tensor in tensors]


def _windows(cache: DynamicCache) -> list[DynamicSlidingWindowLayer]:
    return [layer for layer in cache.layers if isinstance(layer, DynamicSlidingWindowLayer)]


def full_tensors(cache: DynamicCache) -> list[torch.Tensor]:
    """The keys, then the values, of each layer that keeps all tokens."""
    layers = [one for one in cache.layers if isinstance(one, DynamicLayer) and not one.is_sliding]
    return [tensor for layer in layers for tensor in (layer.keys, layer.values)]


def window_tensors(cache: DynamicCache) -> list[torch.Tensor]:
    return [tensor for layer in _windows(cache) for tensor in (layer.keys, layer.values)]


def _state(layer: object) -> dict[str, object]:
    attributes = vars(layer) if isinstance(layer, _RECURRENT) else {}
    return {name: value for name, value in attributes.items() if name not in ("keys", "values")}


def state_tensors(cache: DynamicCache) -> list[torch.Tensor]:
    """All that the recurrent layers keep, their counts of tokens included."""
    return [t for t in tree_leaves([_state(layer) for layer in cache.layers]) if torch.is_tensor(t)]


class CacheFormat:
    def __init__(self, sample: DynamicCache, tokens: int) -> None:
        """`sample` is what the model made of so many tokens."""
        kinds = (*LAYER_KINDS, getattr(cache_utils, "DummyLayer", None))
        if others := [type(layer) for layer in sample.layers if type(layer) not in kinds]:
            raise Bypass(f"the model's cache has a {others[0].__name__}")
        entries = full_tensors(sample) + window_tensors(sample)
        if any(t is None or t.ndim != 4 or t.shape[::2] != (1, tokens) for t in entries):
            raise Bypass("the model does not keep one entry for each token in each layer")
        self._sample = sample
        self.full = formats(full_tensors(sample))
        self.windows = formats(window_tensors(sample))
        self.states = formats(state_tensors(sample))
        self.reach: int = max((layer.sliding_window - 1 for layer in _windows(sample)), default=0)
        """How many tokens the widest window keeps."""

    def restore(
        self,
        tokens: int,
        full: Sequence[torch.Tensor],
        windows: Sequence[torch.Tensor],
        states: Sequence[torch.Tensor],
    ) -> DynamicCache:
        """The cache after so many tokens, which is where `windows` end. It takes the tensors."""
        next_full = _placed([tensor[:, :, :tokens] for tensor in full], self.full).__next__
        next_window = _placed(windows, self.windows).__next__
        next_state = _placed(states, self.states).__next__
        cache = copy.copy(self._sample)
        cache.layers = [copy.copy(layer) for layer in cache.layers]
        for layer in cache.layers:
            vars(layer).update(tree_map_only(torch.Tensor, lambda _: next_state(), _state(layer)))
            if isinstance(layer, DynamicSlidingWindowLayer):
                kept = slice(1 - layer.sliding_window, None)
                layer.keys, layer.values = next_window()[:, :, kept], next_window()[:, :, kept]
                layer.cumulative_length = tokens
            elif isinstance(layer, DynamicLayer):
                layer.keys, layer.values = next_full(), next_full()
        return cache


def _placed(tensors: Sequence[torch.Tensor], kinds: list[TensorFormat]) -> Iterator[torch.Tensor]:
    return (tensor.to(kind.device) for tensor, kind in zip(tensors, kinds, strict=True))


class WindowRecord:
    """Stands for one layer's `update`, and keeps on the host what the window will drop."""

    def __init__(self, layer: DynamicSlidingWindowLayer) -> None:
        self._update = layer.update
        self._on_host: list[list[torch.Tensor]] = []
        self._on_device: list[list[torch.Tensor]] = []
        self._tokens_on_device = 0

    def __call__(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *rest: object, **named: object
    ) -> Any:  # noqa: ANN401
        self._on_device.append([key_states.clone(), value_states.clone()])
        self._tokens_on_device += key_states.shape[2]
        if self._tokens_on_device > _MAX_RECORDED_ON_DEVICE:
            self._move()
        return self._update(key_states, value_states, *rest, **named)

    def tensors(self) -> list[torch.Tensor]:
        """The keys and the values of all tokens since the record began."""
        self._move()
        return _joined(self._on_host)

    def _move(self) -> None:
        if self._on_device:
            self._on_host.append([tensor.cpu() for tensor in _joined(self._on_device)])
            self._on_device, self._tokens_on_device = [], 0


def _joined(steps: list[list[torch.Tensor]]) -> list[torch.Tensor]:
    return [torch.cat(parts, 2) for parts in zip(*steps, strict=True)]


@contextmanager
def recording_windows(cache: DynamicCache) -> Iterator[list[WindowRecord]]:
    layers = _windows(cache)
    for layer in layers:
        layer.update = WindowRecord(layer)
    try:
        yield [layer.update for layer in layers]
    finally:
        for layer in layers:
            del layer.update
