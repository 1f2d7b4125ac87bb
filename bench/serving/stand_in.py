"""What the peers need of an accelerator, beyond the tests' stand-in for one.

vLLM's offloading connector needs a platform that says it is one, a device's events, and its batched
copy, which is `memcpy` here and ends before the call returns. vLLM 0.33 needs one more kernel.
An engine imports this as a worker extension, after its CPU worker.
"""

import sys
import time

import torch
from vllm.platforms import current_platform

from bench.harness.memory import copy_pieces


class Extension:
    """vLLM wants a class to mix in. Importing this module is all that is needed."""


class _Event:
    def __init__(self, *_: object, **__: object) -> None:
        self.record()

    def record(self, *_: object) -> None:
        self.milliseconds = 1e3 * time.perf_counter()

    def elapsed_time(self, end: "_Event") -> float:
        return end.milliseconds - self.milliseconds

    def query(self, *_: object) -> bool:
        return True

    wait = synchronize = query


def _is_cuda_alike() -> bool:
    """Only to the connector. The rest of the engine must go on computing on the CPU."""
    return bool(sys._getframe(1).f_globals["__name__"] == "vllm.v1.kv_offload.cpu.spec")


def _swap_blocks_batch(
    sources: torch.Tensor, targets: torch.Tensor, sizes: torch.Tensor, _in_any_order: bool
) -> None:
    table = torch.stack([targets, sources, sizes], dim=1)
    copy_pieces(table.data_ptr(), len(table))


current_platform.is_cuda_alike = _is_cuda_alike
torch.Event = _Event
torch.ops._C_cache_ops.swap_blocks_batch = _swap_blocks_batch
torch.ops._C.greedy_argmax = lambda logits: logits.argmax(-1)
