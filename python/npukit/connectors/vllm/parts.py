"""Cuts a worker's share of each block into the values that are stored.

A value is what the model means, such as one KV head, so that any tensor-parallel size can read it.
A share that cannot be cut is one value, tied to its rank and size.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from vllm.config import VllmConfig
from vllm.v1.kv_cache_interface import KVCacheConfig, KVCacheSpec

import npukit
from npukit.connectors.keys import Bypass, part_suffix
from npukit.connectors.paged import paged_buffer
from npukit.connectors.vllm import compat
from npukit.connectors.vllm.groups import stored_groups
from npukit.connectors.vllm.messages import Shard

# vLLM-Ascend gives a layer's keys and values as separate tensors.
LayerCaches = Mapping[str, torch.Tensor | Sequence[torch.Tensor | None]]

_HEAD_COUNT = re.compile(r"(key_value|kv)_heads?|heads_in_group|query_groups|attention_groups")


@dataclass(frozen=True)
class Share:
    """A worker's parts of each block of one group."""

    buffers: dict[str, npukit.PagedBuffer]  # By the suffix of their keys.
    # Ranks that hold the same bytes take turns to save them, and all load that one copy.
    turn: int = 0
    turns: int = 1

    def is_ours_to_save(self, key: str) -> bool:
        return self.turns == 1 or int(key[:8], 16) % self.turns == self.turn


class Parts:
    def __init__(self, config: VllmConfig, cache: KVCacheConfig, caches: LayerCaches) -> None:
        self._config, self._num_blocks = config, cache.num_blocks
        self._is_tied_to_size = False
        tensors = _tensors(caches)
        if len({tensor.device for tensor in tensors}) != 1:
            raise Bypass("a worker's KV cache is not on exactly one device")
        self.device: torch.device = tensors[0].device
        self.address: int = tensors[0].data_ptr()
        self._backends = {name: _backend(config, name) for name in caches}
        layers = _layers_by_group(cache, caches)
        self.by_group = {
            group.id: self._cut(layers[group.id], compat.layer_specs(cache, group.id))
            for group in stored_groups(cache)
        }

    def shard(self) -> Shard:
        return Shard(
            self._config.parallel_config.rank,
            {group: list(share.buffers) for group, share in self.by_group.items()},
            " ".join(sorted(set(filter(None, self._backends.values())))),
            self._is_tied_to_size,
        )

    def _cut(self, layers: LayerCaches, specs: list[KVCacheSpec]) -> Share:
        tensors = _tensors(layers)
        if not tensors:  # A pipeline stage may have none of a group's layers.
            return Share({})
        ranks: int = self._config.parallel_config.tensor_parallel_size
        rank: int = self._config.parallel_config.rank % ranks
        facts = (
            [(name, self._backends[name]) for name in layers],
            [tensor.dtype for tensor in tensors],
            self.device.type,
            getattr(self._config.cache_config, "kv_cache_layout", None),
        )

        def part(
            kind: str, number: int, count: int, views: list[torch.Tensor]
        ) -> tuple[str, npukit.PagedBuffer]:
            try:
                buffer, form = paged_buffer(views, self._num_blocks)
            except ValueError as error:
                raise Bypass(str(error)) from error
            return part_suffix((kind, facts, form), number, count), buffer

        suffix, whole = part("rank", rank, ranks, tensors)
        if whole.block_bytes > sum(spec.page_size_bytes for spec in specs):
            raise Bypass("a worker's KV tensors are larger than vLLM's description of them")
        if all(map(compat.is_replicated, specs)):
            return Share(dict([part("all", 0, 1, tensors)]), rank, ranks)
        if heads := _plain_heads(self._config, layers, specs):
            first, copies = rank * heads // ranks, max(1, ranks // heads)
            parts = (
                part("head", first + head, heads, [t[:, head : head + 1] for t in tensors])
                for head in range(max(1, heads // ranks))
            )
            return Share(dict(parts), rank % copies, copies)
        self._is_tied_to_size = True
        return Share({suffix: whole})


def _plain_heads(config: VllmConfig, layers: LayerCaches, specs: list[KVCacheSpec]) -> int | None:
    """Gives the model's KV heads, if it is certain which of them each rank has in these layers."""
    heads: int = config.model_config.get_total_num_kv_heads()
    ranks: int = config.parallel_config.tensor_parallel_size
    ours = max(1, heads // ranks)
    # A rank with one head cannot tell how many a layer has, so all layers must have the same.
    draft = config.speculative_config and config.speculative_config.draft_model_config
    if (
        compat.IS_OLDEST
        or (draft and draft is not config.model_config)
        or any(
            count != heads for count in _head_counts(config.model_config.hf_text_config.to_dict())
        )
        or (heads % ranks and ranks % heads)
    ):
        return None
    is_plain = all(
        type(spec).__name__ == "AttentionSpec"
        and spec.num_kv_heads == ours
        and spec.max_tp_shards is spec.num_head_slots is spec.state_content_bytes is None
        and spec.kv_quant_mode.name in ("NONE", "FP8_PER_TENSOR")
        for spec in specs
    )
    # In other layouts a head is a run for each token, which is too small to copy at speed.
    are_runs = all(
        isinstance(layer, torch.Tensor)
        and layer.dim() == 4
        and layer.shape[1] == ours
        and layer[0, 0].is_contiguous()
        for layer in layers.values()
    )
    return heads if is_plain and are_runs else None


def _head_counts(settings: object) -> Iterator[object]:
    if isinstance(settings, Mapping):
        for name, value in settings.items():
            if value is not None and _HEAD_COUNT.search(str(name)):
                yield value
            yield from _head_counts(value)
    elif isinstance(settings, list | tuple):
        for item in settings:
            yield from _head_counts(item)


def _layers_by_group(cache: KVCacheConfig, caches: LayerCaches) -> list[LayerCaches]:
    if len(cache.kv_cache_groups) == 1:
        return [caches]
    names = [name for group in cache.kv_cache_groups for name in group.layer_names]
    # A layer that shares another's KV may be in no group, but its tensor is.
    known = {t.data_ptr() for t in _tensors({n: caches[n] for n in names if n in caches})}
    if not caches.keys() >= set(names) or any(t.data_ptr() not in known for t in _tensors(caches)):
        raise Bypass("a worker's KV tensors are not those of vLLM's groups")
    return [{name: caches[name] for name in group.layer_names} for group in cache.kv_cache_groups]


def _tensors(caches: LayerCaches) -> list[torch.Tensor]:
    layers = (cache if isinstance(cache, Sequence) else [cache] for cache in caches.values())
    return [part for layer in layers for part in layer if part is not None and part.numel()]


def _backend(config: VllmConfig, layer_name: str) -> str | None:
    """Back ends can arrange a block differently in tensors of the same shape."""
    layer = config.compilation_config.static_forward_context.get(layer_name)
    return layer.get_attn_backend().__name__ if hasattr(layer, "get_attn_backend") else None
