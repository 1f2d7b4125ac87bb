"""Scenarios on simulated device memory. test_devices.py runs each in a process of its own."""

import ctypes
import os
import sys
import threading

import npukit
import numpy as np
import pytest
from memcache_hybrid import DistributedObjectStore

acl = ctypes.CDLL(os.environ["ASCEND_HOME_PATH"] + "/lib64/libascendcl.so")
DRIVER_ERROR = 507899


class DeviceArray:
    def __init__(self, values):
        self.shape, self.size = values.shape, values.nbytes
        pointer = ctypes.c_void_p()
        assert acl.aclrtMalloc(ctypes.byref(pointer), ctypes.c_size_t(self.size), 0) == 0
        self.address = pointer.value
        self._copy(self.address, values.ctypes.data, 1)

    def _copy(self, to, source, kind):
        size = ctypes.c_size_t(self.size)
        assert acl.aclrtMemcpy(ctypes.c_void_p(to), size, ctypes.c_void_p(source), size, kind) == 0

    def read(self):
        values = np.empty(self.shape, np.uint8)
        self._copy(values.ctypes.data, self.address, 2)
        return values


def start(init_bm=True):
    """As a framework would, before the store is there."""
    assert acl.aclInit(None) == 0 and acl.aclrtSetDevice(1) == 0
    client = DistributedObjectStore()
    assert client.init(1, init_bm) == 0
    values = np.random.default_rng(1).integers(0, 256, (10, 10, 1024), dtype=np.uint8)
    return client, values, DeviceArray(values)


def layers(tensor, *blocks):
    pointers = [
        [tensor.address + (10 * layer + block) * 1024 for layer in range(10)] for block in blocks
    ]
    return pointers, [[1024] * 10] * len(blocks)


def blocks_round_trip():
    client, values, tensor = start()
    results = [client.batch_put_from_layers(["a", "b"], *layers(tensor, 2, 3), 9)]
    # An engine's transfer thread has no context.
    thread = threading.Thread(
        target=lambda: results.append(
            client.batch_get_into_layers(["a", "b"], *layers(tensor, 4, 5), 9)
        )
    )
    thread.start()
    thread.join()
    assert results == [[0, 0], [0, 0]]
    assert client.get("a") == values[:, 2].tobytes()
    values[:, 4:6] = values[:, 2:4]
    assert (tensor.read() == values).all()

    ragged = [[tensor.address, tensor.address + 9], [tensor.address + 20 * i for i in (1, 2, 3)]]
    host = np.zeros(17, np.uint8)
    assert client.batch_put_from_layers(["c", "d"], ragged, [[2, 3], [3, 4, 5]], 9) == [0, 0]
    targets = [[host.ctypes.data], [host.ctypes.data + 5]]
    assert client.batch_get_into_layers(["c", "d"], targets, [[5], [12]], 9) == [0, 0]
    assert (host == values.ravel()[np.r_[0:2, 9:12, 20:23, 40:44, 60:65]]).all()

    with npukit.Store() as store, pytest.raises(npukit.InvalidArgumentError, match="all in host"):
        store.put("mixed", [b"header", (tensor.address, 8)])

    device = ctypes.c_int()
    assert acl.aclrtGetDevice(ctypes.byref(device)) == 0 and device.value == 1
    client.close()
    assert acl.npukit_sim_count(b"registrations") == acl.npukit_sim_count(b"violations") == 0


def staged_round_trip():
    acl.npukit_sim_refuse_registration(1)
    acl.npukit_sim_fail(b"aclrtMemcpyBatch", 1, 1, DRIVER_ERROR)
    blocks_round_trip()


def blocks_cross_hosts():
    """In a pool that has no memory, so that every byte goes to another host and back."""
    client, values, tensor = start(init_bm=False)
    keys = ["sim-0", "sim-1", "sim-2"]
    assert client.batch_put_from_layers(keys[:2], *layers(tensor, 0, 1), 0) == [0, 0]
    (pointers,), (sizes,) = layers(tensor, 2)
    offsets = 1024 * np.arange(10)
    (gva,) = client.batch_alloc(keys[2:], [10 * 1024])
    assert client.batch_copy(gva + offsets, pointers, sizes, 0) == 0
    assert client.batch_write_finish(keys[2:], [0]) == [0]

    assert client.batch_get_into_layers(keys[1:], *layers(tensor, 5, 6), 1) == [0, 0]
    (gva,) = client.get_key_info(keys[0]).gva_list()
    assert client.batch_add_lease(keys[:1]) == [0]
    assert client.batch_copy(gva + offsets, layers(tensor, 4)[0][0], sizes, 1) == 0
    values[:, 4:7] = values[:, 0:3]
    assert (tensor.read() == values).all()
    client.close()
    assert acl.npukit_sim_count(b"violations") == 0


def one_call_per_4096_pieces():
    client, _, tensor = start()
    assert client.register_buffer(tensor.address, tensor.size) == 0
    acl.npukit_sim_reset()
    keys = [str(number) for number in range(100)]
    pointers = [[tensor.address + 16 * piece for piece in range(100)]] * 100
    assert client.batch_put_from_layers(keys, pointers, [[8] * 100] * 100, 0) == [0] * 100
    assert acl.npukit_sim_calls(b"aclrtMemcpyBatch") == 3
    for call in (b"aclrtMalloc", b"aclrtMallocHost", b"aclrtHostRegister", b"aclrtHostRegisterV2"):
        assert acl.npukit_sim_calls(call) == 0


def prepare_registers_the_arena_early():
    _, _, tensor = start()
    npukit.Store().prepare(b"host memory needs nothing")
    assert acl.npukit_sim_count(b"registrations") == 0
    with npukit.Store() as store:
        store.prepare((tensor.address, 1))
        assert acl.npukit_sim_count(b"registrations") == 1


def a_resized_arena_is_registered_again():
    _, values, tensor = start()
    store = npukit.Store()
    size = store.stats().capacity_bytes
    store.put("filler", bytes(size - 1024))
    store.put("moved", (tensor.address, 1024))
    store.remove("filler")

    def registered_so_far():
        assert store.get_into("moved", (tensor.address + 1024, 1024))
        return acl.npukit_sim_calls(b"aclrtHostRegister")

    assert registered_so_far() == 1
    store.resize(size // 2)
    assert registered_so_far() == registered_so_far() == 2
    # The size is the same again, but the pages are not.
    with npukit.Store() as other:
        other.resize(size // 4)
        other.resize(size // 2)
    assert registered_so_far() == 3
    assert (tensor.read()[0, 1] == values[0, 0]).all()
    assert acl.npukit_sim_count(b"registrations") == 1 and acl.npukit_sim_count(b"violations") == 0


def a_failed_call_publishes_nothing():
    client, values, tensor = start()
    store = npukit.Store()
    acl.npukit_sim_fail(b"aclrtMemcpyBatch", 1, 0, DRIVER_ERROR)
    assert client.batch_put_from_layers(["a", "b"], *layers(tensor, 2, 3), 0) == [-1, -1]
    with pytest.raises(npukit.DeviceError, match=str(DRIVER_ERROR)) as raised:
        store.put_batch(["device", "host"], [(tensor.address, 100), b"host"])
    assert raised.value.results[1] is True and store.keys() == ["host"]
    with pytest.raises(npukit.DeviceError):
        store.get_into("host", (tensor.address, 4))

    acl.npukit_sim_reset()
    store.remove("host")
    assert store.stats().free_bytes == store.stats().capacity_bytes
    store.put("a", (tensor.address + 1024, 1024))
    assert store.get("a") == values[0, 1].tobytes()


def a_layer_that_failed_to_copy_must_be_written_again():
    client, values, tensor = start()
    keys = ["lost", "retried"]
    gvas = np.array(client.batch_alloc(keys, [2048] * 2))
    pointers = np.array([tensor.address, tensor.address + 2048])
    assert client.batch_copy(gvas, pointers, [1024] * 2, 0) == 0
    acl.npukit_sim_fail(b"aclrtMemcpyBatch", 1, 0, DRIVER_ERROR)
    assert client.batch_copy(gvas + 1024, pointers + 1024, [1024] * 2, 0) == -1
    acl.npukit_sim_reset()
    assert client.batch_copy(gvas[1:] + 1024, pointers[1:] + 1024, [1024], 0) == 0
    # vLLM-Ascend only logs the failure, and reports success for both.
    assert client.batch_write_finish(keys, [0, 0]) == [-3000, 0]
    assert client.get_batch(keys) == [b"", values[0, 2:4].tobytes()]


def space_that_a_device_may_still_write_is_quarantined():
    _, _, tensor = start()
    store = npukit.Store()
    acl.npukit_sim_fail(b"aclrtSynchronizeStream", 1, 0, DRIVER_ERROR)
    with pytest.raises(npukit.DeviceError):
        store.put("key", (tensor.address, 1024))
    capacity = store.stats().capacity_bytes
    assert store.keys() == [] and store.stats().free_bytes == capacity - 1024
    store.put("key", bytes(capacity))  # It waits for the quarantine to end.
    assert store.check() == []


if __name__ == "__main__":
    globals()[sys.argv[1]]()
