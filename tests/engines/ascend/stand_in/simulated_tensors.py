"""torch tensors in simulated device memory, and the streams that run their kernels.

torch's own CPU kernels do the work, but only when their stream is waited for. `data_ptr` is the
device's address, which faults if the host reads it.
"""

import ctypes
import math
import threading
import time
from contextlib import contextmanager

import torch
import torch_npu

KERNELS = {"index_select", "index_copy_", "copy_"}
_current = threading.local()
allocated = {}
"""The device address and the size of each allocation, by the address of its bytes."""


class Stream:
    kernel_seconds = 0
    on_kernels = None

    def __init__(self, device=None):
        self.queued = []

    def record_event(self):
        return self

    def synchronize(self):
        _require_no_capture()
        if self.queued and Stream.on_kernels:
            Stream.on_kernels()
        while self.queued:
            time.sleep(self.kernel_seconds)
            with torch._C.DisableTorchFunctionSubclass(), torch.inference_mode():
                self.queued.pop(0)()


def _require_no_capture():
    acl, mode = torch_npu.acl(), ctypes.c_int(2)
    acl.aclmdlRICaptureThreadExchangeMode(ctypes.byref(mode))
    is_relaxed = mode.value == 2
    acl.aclmdlRICaptureThreadExchangeMode(ctypes.byref(mode))
    assert is_relaxed or not NpuTensor.is_capturing, "this would spoil the capture"


def current_stream(device=None):
    return vars(_current).setdefault("stream", Stream())


@contextmanager
def stream(chosen):
    previous, _current.stream = current_stream(), chosen
    try:
        yield
    finally:
        _current.stream = previous


class NpuTensor(torch.Tensor):
    is_capturing = False

    @classmethod
    def empty(cls, shape, dtype):
        _require_no_capture()
        acl, size, address = torch_npu.acl(), math.prod(shape) * dtype.itemsize, ctypes.c_void_p()
        assert acl.aclrtMalloc(ctypes.byref(address), ctypes.c_size_t(size), 0) == 0
        acl.npukit_sim_bytes.restype = ctypes.c_void_p
        start = acl.npukit_sim_bytes(address)
        allocated[start] = address.value, size
        memory = (ctypes.c_uint8 * size).from_address(start)
        return torch.frombuffer(memory, dtype=dtype).view(shape).as_subclass(cls)

    def new_empty(self, shape, dtype=None):
        return self.empty(shape, dtype or self.dtype)

    @property
    def device(self):
        return torch.device("npu", 0)

    def data_ptr(self):
        start = self.untyped_storage().data_ptr()
        return allocated[start][0] + super().data_ptr() - start

    def on_host(self):
        """The same bytes, for the test to read and write."""
        return self.as_subclass(torch.Tensor)

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function.__name__ not in KERNELS:
            return super().__torch_function__(function, types, args, kwargs)
        if function.__name__ == "index_select" and "out" not in kwargs:
            out = args[0].new_empty((len(args[2]), *args[0].shape[1:]))
            function, kwargs = torch.index_select, {"out": out}
        current_stream().queued.append(lambda: function(*args, **kwargs))
        return kwargs.get("out", args[0])


def install():
    torch_npu.set_device(0)
    torch_npu.get_npu_format = lambda tensor: 2
    vars(torch.npu).update(
        Stream=Stream,
        stream=stream,
        current_stream=current_stream,
        is_current_stream_capturing=lambda: False,
    )
