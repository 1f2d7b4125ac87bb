"""Runs the warm-up of vLLM-Ascend's own worker, which ends with its call to the binder.

Usage: warm_up_worker.py HOST [engram | pinned]. The model and the NPU's libraries are mocks.
"""

import functools
import importlib.machinery
import json
import os
import sys
from unittest.mock import MagicMock

import npukit.bind
import torch


class NpuModules:
    """Gives a mock for each module that needs the NPU's toolkit, or a worker's real model."""

    def find_spec(self, name, path=None, target=None):
        needed = ("worker", "worker.worker", "cpu_binding")
        package, _, module = name.partition(".")
        if package == "torch_npu" or (package == "vllm_ascend" and module not in ("", *needed)):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return MagicMock(__path__=[], __spec__=spec)

    def exec_module(self, module):
        pass


def main(host, memory=None):
    import vllm.platforms
    import vllm.v1.worker.gpu_worker
    from vllm.plugins import load_general_plugins

    sys.meta_path.insert(0, NpuModules())
    torch.npu = MagicMock(current_device=lambda: 0)
    vllm.platforms.current_platform.__class__.device_control_env_var = "ASCEND_RT_VISIBLE_DEVICES"
    bind = npukit.bind.bind_cpus = MagicMock(
        wraps=functools.partial(npukit.bind.bind_cpus, host=host)
    )
    load_general_plugins()

    from vllm_ascend import cpu_binding
    from vllm_ascend.worker import worker as module

    if memory == "pinned":
        cpu_binding.register_pinned_host_memory()
    worker = MagicMock(local_rank=0)
    worker.model_config.seed = 0
    worker.vllm_config.compilation_config.compile_sizes = []
    worker.vllm_config.kernel_config.enable_jit_warmup = False
    worker.vllm_config.engram_config.cpu_offload = memory == "engram"
    module.set_random_seed = MagicMock()
    module.NPUWorker.compile_or_warm_up_model(worker)
    cpus = sorted(os.sched_getaffinity(0))
    print("RESULT", json.dumps({"cpus": cpus, "migrate": bind.call_args.kwargs["migrate"]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
