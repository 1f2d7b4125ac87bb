"""Causal and sliding-window attention over vLLM's paged cache, in PyTorch and for any layout."""

import torch
from vllm.v1.attention.backend import AttentionBackend, AttentionImpl, AttentionMetadataBuilder


class TorchAttention(AttentionBackend):
    supported_dtypes = (torch.float32, torch.bfloat16)

    @staticmethod
    def get_name():
        return "CUSTOM"

    @staticmethod
    def get_impl_cls():
        return Kernel

    @staticmethod
    def get_builder_cls():
        return Builder

    @staticmethod
    def get_kv_cache_shape(num_blocks, block_size, num_kv_heads, head_size, **more):
        """Release 0.23 asks a back end for the shape that later ones give to all."""
        return num_blocks, num_kv_heads, block_size, 2 * head_size


class Builder(AttentionMetadataBuilder):
    def __init__(self, kv_cache_spec, layer_names, vllm_config, device):
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)

    def build(self, common_prefix_len, common_attn_metadata, fast_build=False):
        return common_attn_metadata


class Kernel(AttentionImpl):
    def __init__(self, num_heads, head_size, scale, num_kv_heads, slopes, window, *rest, **more):
        self.window, self.num_kv_heads = window, num_kv_heads
        self.num_heads, self.head_size, self.scale = num_heads, head_size, scale

    def forward(self, layer, query, key, value, kv_cache, attn_metadata, output, **more):
        batch = attn_metadata
        if batch is None:
            return output
        block_size = kv_cache.shape[2]
        slots = batch.slot_mapping[: batch.num_actual_tokens]
        new = torch.cat([key, value], -1)[: len(slots)]
        kv_cache[slots // block_size, :, slots % block_size] = new
        for index in range(batch.num_reqs):
            begin, end = batch.query_start_loc[index : index + 2].tolist()
            length = int(batch.seq_lens[index])
            window = self.window or length
            positions = torch.arange(max(0, length - (end - begin) - window + 1), length)
            distances = positions[begin - end :, None] - positions
            blocks = batch.block_table_tensor[index, positions // block_size]
            keys, values = kv_cache[blocks, :, positions % block_size].transpose(0, 1).chunk(2, -1)
            output[begin:end] = torch.nn.functional.scaled_dot_product_attention(
                query[begin:end].transpose(0, 1),
                keys,
                values,
                attn_mask=(distances >= 0) & (distances < window),
                scale=self.scale,
                enable_gqa=True,
            ).transpose(0, 1)
        return output
