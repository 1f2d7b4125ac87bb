"""Stands in for torch_npu and `torch.npu`, on top of the simulated AscendCL."""

import ctypes
import functools
import os
import types

import torch

# vLLM-Ascend names these data types as it is imported.
float4_e2m1fn_x2 = object()
float8_e8m0fnu = object()
hifloat8 = object()


@functools.cache
def acl():
    """Loaded on first use, so that each forked worker has a runtime of its own."""
    library = ctypes.CDLL(os.environ["ASCEND_HOME_PATH"] + "/lib64/libascendcl.so")
    assert library.aclInit(None) == 0
    return library


def set_device(device):
    assert acl().aclrtSetDevice(getattr(device, "index", device)) == 0


def current_device():
    device = ctypes.c_int()
    return device.value if acl().aclrtGetDevice(ctypes.byref(device)) == 0 else 0


class Done:
    """An event or a stream. The simulated model has finished each step before it returns."""

    def record(self, stream=None):
        pass

    def synchronize(self):
        pass


class NoHardware(torch._C._acc.PrivateUse1Hooks):
    def is_available(self):
        return False

    def is_built(self):
        return False

    def has_primary_context(self, device):
        return False


# Release 0.23 makes a `torch.device("npu:0")`.
torch.utils.rename_privateuse1_backend("npu")
torch._C._acc.register_python_privateuseone_hook(NoHardware())
torch.npu = types.SimpleNamespace(
    is_available=lambda: False,  # Or Transformers looks for the NPU's kernels.
    set_device=set_device,
    current_device=current_device,
    current_stream=Done,
    Event=Done,
    Stream=Done,
)
