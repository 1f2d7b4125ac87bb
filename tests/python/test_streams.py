"""Copies wait for a tensor's stream. PyTorch and its device are stood in for, in host memory."""

import ctypes
import sys
import threading
from types import SimpleNamespace

import npukit
import numpy as np
import pytest

EXTENSION_DEVICE = 12


class Device:
    type, index = "npu", 0


class Stream:
    """Its kernels run only when somebody waits for them."""

    def __init__(self):
        self.kernels, self.waiters, self.is_capturing = [], [], False

    def record_event(self):
        kernels, self.kernels = self.kernels, []

        def synchronize():
            self.waiters.append(threading.current_thread())
            for kernel in kernels:
                kernel()

        return SimpleNamespace(synchronize=synchronize)


class Tensor:
    device = Device()

    def __init__(self, size):
        self.values = np.zeros(size, np.uint8)

    def __dlpack__(self, **_):
        capsule = self.values.__dlpack__()
        address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = address_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_int32.from_address(address + 8).value = EXTENSION_DEVICE
        return capsule


class Layer(Tensor):
    """It has one block, and tells where that lies as torch does."""

    layout, shape = "strided", (1, 4)

    def __init__(self):
        super().__init__(4)
        self.data_ptr, self.storage_offset = lambda: self.values.ctypes.data, lambda: 0
        self.untyped_storage = lambda: SimpleNamespace(nbytes=lambda: 4)
        self.element_size, self.stride = lambda: 1, lambda: (4, 1)
        self.is_conj = self.is_neg = lambda: False


@pytest.fixture
def stream(monkeypatch):
    made = Stream()
    runtime = SimpleNamespace(
        current_stream=lambda _: made, is_current_stream_capturing=lambda: made.is_capturing
    )
    torch = SimpleNamespace(Tensor=Tensor, npu=runtime, strided="strided")
    monkeypatch.setitem(sys.modules, "torch", torch)
    return made


def write(store, parts):
    with store.writer(["key"], 4) as writer:
        writer.write_async([parts])


def read(store, parts):
    with store.reader(["key"]) as reader:
        reader.read([parts])


@pytest.mark.parametrize(
    "put",
    [
        lambda store, parts: store.put("key", parts),
        lambda store, parts: store.put_batch(["key"], [parts]),
        lambda store, parts: store.put_batch_async(["key"], [parts]).result(),
        write,
    ],
)
def test_a_put_stores_what_queued_kernels_write(store, stream, put):
    parts = [Tensor(2), Tensor(2)]
    stream.kernels.append(lambda: parts[1].values.fill(7))
    put(store, parts)
    assert store.get("key") == b"\0\0\7\7" and len(stream.waiters) == 1


@pytest.mark.parametrize(
    "get",
    [
        lambda store, parts: store.get_into("key", parts),
        lambda store, parts: store.get_into_batch_async(["key"], [parts]).result(),
        read,
    ],
)
def test_a_queued_kernel_does_not_overwrite_a_get(store, stream, get):
    store.put("key", b"good")
    out = Tensor(4)
    stream.kernels.append(lambda: out.values.fill(0))
    get(store, out)
    stream.record_event().synchronize()
    assert out.values.tobytes() == b"good"


def test_each_call_on_a_paged_buffer_waits_for_its_own_kernels(store, stream):
    layer = Layer()
    buffer = npukit.PagedBuffer([layer])
    stream.kernels.append(lambda: layer.values.fill(7))
    store.put_blocks_async(["key"], buffer, [0]).result()
    stream.kernels.append(lambda: layer.values.fill(0))
    with store.reader(["key"]) as reader:
        reader.read_blocks(buffer, [0], 0)
    assert layer.values.tobytes() == b"\7" * 4 and len(stream.waiters) == 2

    store.get_blocks(["key"], npukit.PagedBuffer([layer], as_addresses=True), [0])
    assert len(stream.waiters) == 2
    with pytest.raises(ValueError, match="layer 1 is on the host, but layer 0 is on device 0"):
        npukit.PagedBuffer([layer, np.zeros((1, 4))])


def test_a_background_call_waits_in_the_background(store, stream):
    store.put_batch_async(["key"], [Tensor(4)]).result()
    assert [thread is threading.current_thread() for thread in stream.waiters] == [False]


def test_a_graph_capture_is_left_alone(store, stream):
    stream.is_capturing = True
    store.put("key", Tensor(4))
    assert stream.waiters == []
