"""The layers of the simulated model, with their caches as vLLM-Ascend's runner lays them out.

A head's bytes follow from the tokens so far, its layer and the weights, and not from its rank. So
a layer can check all that it did not compute, whichever engine did.
"""

import ctypes
import hashlib
import math
import os
from dataclasses import replace

import numpy as np
import torch
import torch_npu
from releases import IS_STABLE, AttentionSpec
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.kv_cache_interface import MambaSpec

TO_DEVICE, TO_HOST = 1, 2
RELAXED = 2


class DeviceCache:
    """One of a layer's tensors. `tensor` has the device's address, and faults if it is read."""

    def __init__(self, shape, dtype):
        self.size = math.prod(shape) * dtype.itemsize
        self.block_bytes = self.size // shape[0]
        pointer = ctypes.c_void_p()
        assert (
            torch_npu.acl().aclrtMalloc(ctypes.byref(pointer), ctypes.c_size_t(self.size), 0) == 0
        )
        memory = (ctypes.c_uint8 * self.size).from_address(pointer.value)
        self.tensor = torch.frombuffer(memory, dtype=dtype).view(shape)

    def address(self, block):
        return self.tensor.data_ptr() + block * self.block_bytes

    def write(self, block, content):
        _copy(self.address(block), content, len(content), TO_DEVICE)

    def read(self, block):
        content = ctypes.create_string_buffer(self.block_bytes)
        _copy(content, self.address(block), self.block_bytes, TO_HOST)
        return content.raw


def _copy(to, source, size, kind):
    """The model's own copies are exempt from a capture. The store's on this thread are not."""
    acl, mode, size = torch_npu.acl(), ctypes.c_int(RELAXED), ctypes.c_size_t(size)
    to, source = (ctypes.cast(each, ctypes.c_void_p) for each in (to, source))
    assert acl.aclmdlRICaptureThreadExchangeMode(ctypes.byref(mode)) == 0
    assert acl.aclrtMemcpy(to, size, source, size, kind) == 0
    assert acl.aclmdlRICaptureThreadExchangeMode(ctypes.byref(mode)) == 0


def _noise(size, *seed):
    return np.frombuffer(hashlib.shake_128(repr(seed).encode()).digest(size), np.uint8)


class Attention:
    def __init__(self, name, config, rank):
        model, parallel = config.model_config, config.parallel_config
        self.name = name
        self.spec = AttentionSpec(
            block_size=config.cache_config.block_size,
            num_kv_heads=model.get_num_kv_heads(parallel),
            head_size=model.get_head_size(),
            dtype=model.dtype,
        )
        self._widths = [self.spec.head_size] * 2
        self._is_head_major = os.environ.get("VLLM_KV_CACHE_LAYOUT") == "HND"
        # Ranks with the same KV head hold the same bytes, unless they share out its tokens.
        tp, dcp = parallel.tensor_parallel_size, parallel.decode_context_parallel_size
        first = rank % tp * model.get_total_num_kv_heads() // tp
        self._heads = range(first, first + self.spec.num_kv_heads)
        self._context, self._block_tokens = rank % dcp, self.spec.block_size * dcp
        self._reach = math.inf

    def layer_config(self):
        return _bridged(managers.FullAttentionManager.layer_config(self.spec))

    def allocate(self, blocks):
        axes = [self.spec.block_size, len(self._heads)][:: -1 if self._is_head_major else 1]
        self.caches = [DeviceCache((blocks, *axes, w), self.spec.dtype) for w in self._widths]
        return tuple(cache.tensor for cache in self.caches)

    def run(self, weights, tokens, blocks, start, end):
        """Checks the blocks before `start`, fills those up to `end`, and yields the wrong ones."""
        size, oldest = self._block_tokens, max(0, start - self._reach)
        for index in range(oldest // size, math.ceil(end / size)):
            first, last = index * size, (index + 1) * size
            for kind, cache in enumerate(self.caches):
                seed = self.name, kind, self._context, weights, tokens[:last]
                each = cache.block_bytes // len(self._heads)
                heads = [_noise(each, seed, head) for head in self._heads]
                rows = [head.reshape(self.spec.block_size, -1) for head in heads]
                content = np.stack(rows, 0 if self._is_head_major else 1).tobytes()
                if first < start and cache.read(blocks[index]) != content:
                    yield blocks[index]
                if last > start:
                    cache.write(blocks[index], content)


def _bridged(config):
    from vllm_ascend.core.kv_cache_compat import bridge_attention_layout

    return replace(config, spec=bridge_attention_layout(config))


class SlidingWindow(Attention):
    def __init__(self, name, config, rank):
        super().__init__(name, config, rank)
        self._reach = config.model_config.get_sliding_window() - 1
        if IS_STABLE:
            from vllm.v1.kv_cache_interface import SlidingWindowSpec

            fields = "block_size", "num_kv_heads", "head_size", "dtype"
            sizes = {field: getattr(self.spec, field) for field in fields}
            self.spec = SlidingWindowSpec(**sizes, sliding_window=self._reach + 1)

    def layer_config(self):
        manager = managers.SlidingWindowManager
        return _bridged(manager.layer_config(self.spec, sliding_window=self._reach + 1))


class LatentAttention(Attention):
    def __init__(self, name, config, rank):
        from vllm_ascend.core.kv_cache_interface import AscendMLAAttentionSpec

        super().__init__(name, config, rank)
        model = config.model_config.hf_text_config
        self._widths, self._heads = [model.kv_lora_rank, model.qk_rope_head_dim], [0]
        self.spec = AscendMLAAttentionSpec(
            block_size=self.spec.block_size,
            num_kv_heads=1,
            head_size=sum(self._widths),
            dtype=self.spec.dtype,
        )


class GatedDeltaNet:
    """Its page holds a convolution's last queries, keys and values, and then a matrix per head."""

    ROWS = 3

    def __init__(self, name, config, rank):
        from vllm.v1.attention.backends.registry import MambaAttentionBackendEnum

        model, tp = config.model_config.hf_text_config, config.parallel_config.tensor_parallel_size
        heads, self._width = model.linear_num_value_heads // tp, model.linear_value_head_dim
        self.name, self._heads = name, range(rank % tp * heads, (rank % tp + 1) * heads)
        self.spec = MambaSpec(
            block_size=config.cache_config.mamba_block_size,
            shapes=((self.ROWS, 3 * heads * self._width), (heads, self._width, self._width)),
            dtypes=(torch.float16, torch.float16),
            page_size_padded=Attention(name, config, rank).spec.page_size_bytes,
            mamba_type=MambaAttentionBackendEnum.GDN_ATTN,
        )

    def layer_config(self):
        return managers.MambaManager.layer_config(self.spec, enable_prefix_caching=True)

    def allocate(self, blocks):
        self.caches = [DeviceCache((blocks, self.spec.page_size_bytes // 2), torch.float16)]
        sizes = [math.prod(shape) for shape in self.spec.shapes]
        parts = self.caches[0].tensor[:, : sum(sizes)].split(sizes, 1)
        return tuple(p.unflatten(1, s) for p, s in zip(parts, self.spec.shapes, strict=True))

    def run(self, weights, tokens, blocks, start, end):
        [cache], size = self.caches, self.spec.block_size
        before = blocks[(start - 1) // size]
        if start and not cache.read(before).startswith(self._state(weights, tokens[:start])):
            yield before
        cache.write(blocks[(end - 1) // size], self._state(weights, tokens[:end]))

    def _state(self, *seed):
        row = 2 * self._width
        parts = [(row, (r, part)) for r in range(self.ROWS) for part in "qkv"]
        return b"".join(
            _noise(size, self.name, seed, part, head).tobytes()
            for size, part in [*parts, (row * self._width, "matrix")]
            for head in self._heads
        )


def make_layer(config, index, rank):
    model = config.model_config
    types = getattr(model.hf_text_config, "layer_types", None)
    kinds = {"sliding_attention": SlidingWindow, "linear_attention": GatedDeltaNet}
    kind = kinds.get(types and types[index], LatentAttention if model.use_mla else Attention)
    name = "linear_attn" if kind is GatedDeltaNet else "self_attn.attn"
    return kind(f"model.layers.{index}.{name}", config, rank)
