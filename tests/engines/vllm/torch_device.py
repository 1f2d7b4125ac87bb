"""The platform that `torch_platform` names."""

import torch_kernels
from vllm.platforms import CpuArchEnum
from vllm.platforms.cpu import CpuPlatform


class TorchPlatform(CpuPlatform):
    @classmethod
    def get_cpu_architecture(cls):
        return CpuArchEnum.OTHER  # On x86, vLLM would want Triton's CPU compiler.

    @classmethod
    def import_kernels(cls):
        torch_kernels.register()

    @classmethod
    def check_and_update_config(cls, vllm_config):
        super().check_and_update_config(vllm_config)
        if vllm_config.model_config and vllm_config.model_config.is_attention_free:
            from vllm.model_executor.layers.mamba import checkpoint

            checkpoint.store_cache_checkpoints_kernel = torch_kernels.StoreCheckpoints()

    @classmethod
    def get_attn_backend_cls(cls, *arguments, **more):
        return "torch_attention.TorchAttention"
