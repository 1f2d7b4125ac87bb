"""vLLM's KV cache groups, and which of each one's blocks a hit needs."""

import math
from dataclasses import dataclass

from vllm.v1.kv_cache_interface import KVCacheConfig

from npukit.connectors.keys import Bypass
from npukit.connectors.vllm import compat


@dataclass(frozen=True)
class Group:
    """Layers that share a block table. By default they attend to every earlier token."""

    id: int
    block_size: int
    window: int | None = None  # How many earlier tokens they keep.
    chunk: int | None = None
    is_recurrent: bool = False  # A block is the state after its last token.

    @property
    def is_full(self) -> bool:
        return self.window is None and self.chunk is None

    def needed(self, tokens: int, start: int = 0) -> range:
        """The blocks that a hit of `tokens` needs, of those past the first `start` tokens."""
        if self.window is not None:
            start = max(start, tokens - self.window)
        if self.chunk is not None:
            start = max(start, tokens - tokens % self.chunk)
        return range(start // self.block_size, -(-tokens // self.block_size))


def stored_groups(cache: KVCacheConfig) -> list[Group]:
    """Leaves out those that vLLM rebuilds after any hit. Raises `Bypass` for an unknown kind."""
    if not cache.kv_cache_groups:
        raise Bypass("the model has no KV cache")
    if compat.IS_OLDEST:
        if len(cache.kv_cache_groups) > 1 or not compat.keeps_every_block(cache):
            raise Bypass(
                "the model is hybrid, which needs vLLM 0.35. If it only mixes full and "
                "sliding-window attention, --disable-hybrid-kv-cache-manager lets it use the store"
            )
        return [Group(0, compat.layer_specs(cache)[0].block_size)]
    groups = [_group(cache, id) for id, g in enumerate(cache.kv_cache_groups) if g.prefix_cacheable]
    if not groups:
        raise Bypass("vLLM cannot reuse this model's prefixes")
    return groups


def key_tokens(cache: KVCacheConfig) -> int:
    """A key for every so many tokens gives one for the end of every block."""
    return math.gcd(*(group.block_size for group in stored_groups(cache)))


def _group(cache: KVCacheConfig, id: int) -> Group:
    group = cache.kv_cache_groups[id]
    size, parameters = group.block_size, group.manager_config.params
    if group.host_resident or not group.enable_kv_transfer:
        raise Bypass("vLLM keeps a part of this model's KV cache from connectors")
    # A subclass may keep other blocks, so only these very classes are known.
    match group.manager_cls.__name__:
        case "FullAttentionManager":
            return Group(id, size)
        case "SlidingWindowManager":
            return Group(id, size, window=group.sliding_window_reach)
        case "ChunkedLocalAttentionManager":
            return Group(id, size, chunk=parameters.attention_chunk_size)
        case "MambaManager" if parameters.enable_prefix_caching:
            return Group(id, size, window=1, is_recurrent=True)
        case "MambaManager":
            raise Bypass("vLLM keeps a recurrent model's states only with --enable-prefix-caching")
        case other:
            raise Bypass(f"the model has layers of an unknown kind, under vLLM's {other}")
