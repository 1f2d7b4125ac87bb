"""Stands in for the NPU platform, whose checks and kernels need the hardware.

Import this before the rest of vLLM.
"""

import torch_npu  # noqa: F401
import vllm.platforms
from vllm.platforms.interface import Platform, PlatformEnum


class SimulatedPlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = device_type = "cpu"
    dist_backend = "gloo"

    @classmethod
    def support_hybrid_kv_cache(cls):
        return True


vllm.platforms.current_platform = SimulatedPlatform()
