"""A PagedBuffer of device tensors is gathered with torch's operations, on the simulated NPU."""

import functools
import os
import random
import signal
import threading

import npukit
import pytest
import simulated_tensors
import torch
import torch_npu
from deployment import Child
from npukit._gather import pipeline
from simulated_tensors import NpuTensor, Stream, allocated

DRIVER_ERROR = 507899


def in_own_process(test):
    """The other tests fork their engines, which must not inherit a runtime."""

    @functools.wraps(test)
    def run(**arguments):
        def scenario():
            os.environ.update(NPUKIT_RUNTIME="ascend", NPUKIT_GATHER="1")
            simulated_tensors.install()
            test(**arguments)
            assert count("violations") == 0

        child = Child(scenario)
        try:
            child.call(repr)
        except (BrokenPipeError, ConnectionResetError):
            child.result()
        finally:
            os.kill(child.pid, signal.SIGKILL)
            os.waitpid(child.pid, 0)

    return pytest.mark.usefixtures("pool")(run)


def count(what):
    return torch_npu.acl().npukit_sim_count(what.encode())


def transfers_of(action):
    before = count("transfers")
    action()
    return count("transfers") - before


def cache(layers=8, blocks=40, shape=(4, 16), dtypes=(torch.bfloat16,)):
    """Its bytes are random, so many are not numbers."""
    torch.manual_seed(layers)
    with torch.inference_mode():
        made = [NpuTensor.empty((blocks, *shape), dtypes[i % len(dtypes)]) for i in range(layers)]
        for layer in made:
            layer.on_host().view(torch.uint8).random_(0, 256)
    return made


def block(layers, number):
    return b"".join(t.on_host().view(torch.uint8)[number].numpy().tobytes() for t in layers)


def keys_of(ids):
    return [f"block {number}" for number in ids]


@in_own_process
def test_256_blocks_of_128_pieces_take_one_transfer_each():
    layers = cache(layers=128, blocks=512, shape=(2048,))
    buffer, store = npukit.PagedBuffer(layers), npukit.Store(size="160M")
    saved, loaded = range(0, 512, 2), range(511, 0, -2)
    assert transfers_of(lambda: store.put_blocks(keys_of(saved), buffer, saved)) == 256
    assert transfers_of(lambda: store.get_blocks(keys_of(saved), buffer, loaded)) == 256
    for key, source, target in zip(keys_of(saved), saved, loaded, strict=True):
        assert store.get(key) == block(layers, source) == block(layers, target)
    staging = sum(size for _, size in allocated.values()) - 512 * buffer.block_bytes
    assert staging <= 129 << 20


@in_own_process
def test_misses_and_failures_leave_their_blocks_as_they_were():
    pipeline.SLOT_BYTES = 8 << 10
    layers = cache(dtypes=(torch.float32, torch.bfloat16, torch.float8_e4m3fn))
    buffer, store = npukit.PagedBuffer(layers), npukit.Store(size="1M")
    stored = [0, 1, 3, 4, 5, 6, 7, 19]
    store.put_blocks_async(keys_of(stored), buffer, stored).result()
    store.put("block 9", b"another size")
    before = [block(layers, number) for number in range(40)]
    with pytest.raises(npukit.SizeMismatchError) as raised:
        store.get_blocks(keys_of(range(20)), buffer, range(20, 40))
    assert [i for i, result in enumerate(raised.value.results) if result is True] == stored
    for i in range(20):
        assert block(layers, 20 + i) == before[i if i in stored else 20 + i]

    torch_npu.acl().npukit_sim_fail(b"aclrtMemcpyBatch", 1, 0, DRIVER_ERROR)
    with pytest.raises(npukit.DeviceError):
        store.get_blocks(keys_of(stored), buffer, range(8, 16))
    assert [block(layers, number) for number in range(20)] == before[:20]


@in_own_process
def test_one_call_takes_gathered_and_direct_buffers():
    caches = cache(), cache(layers=1), [layer[:, :2] for layer in cache(layers=4)]
    buffers, store = [npukit.PagedBuffer(one) for one in caches] * 2, npukit.Store(size="1M")
    keys = keys_of(range(6))
    assert transfers_of(lambda: store.put_blocks(keys, buffers, range(6))) == 2 * (1 + 1 + 4)
    assert store.get_batch(keys) == [block(caches[i % 3], i) for i in range(6)]


def gathered_and_direct(caches):
    gathered = [npukit.PagedBuffer(one) for one in caches]
    os.environ["NPUKIT_GATHER"] = "0"
    return gathered, [npukit.PagedBuffer(one) for one in caches]


@pytest.mark.parametrize("kinds", [1, 3])
@in_own_process
def test_a_prefix_loses_its_tail_first_as_after_a_direct_call(kinds):
    pipeline.SLOT_BYTES = 8 << 10
    caches = [cache(), cache(layers=4, shape=(8, 16)), cache(layers=2, shape=(16, 16))][:kinds]
    keys = keys_of(range(40))

    def kept(buffers, room, others, is_read=False):
        each = (buffers * 40)[:40]
        with npukit.Store(size=room << 10) as store:
            store.put_blocks(keys, each, range(40))
            if is_read:
                assert all(store.get_blocks(keys, each, range(40)))
            store.put_batch(keys_of(range(100, 100 + others)), [bytes(1024)] * others)
            return store.exists_batch(keys)

    gathered, direct = gathered_and_direct(caches)
    for case in [(20, 0), (40, 11), (40, 11, True)]:
        found = kept(gathered, *case)
        assert found == kept(direct, *case) == sorted(found, reverse=True)
        assert found[0] and not found[-1]


@in_own_process
def test_any_mix_of_buffers_and_repeated_keys_gives_what_a_direct_call_does():
    pipeline.SLOT_BYTES = 4 << 10
    caches = cache(), cache(layers=3, shape=(5,)), cache(layers=5, shape=(3, 50)), cache(layers=1)
    buffers, store = [npukit.PagedBuffer(one) for one in caches], npukit.Store(size="1M")
    rng = random.Random(1)
    for _ in range(5):
        store.clear()
        keys, kinds = keys_of(rng.choices(range(14), k=20)), rng.choices(range(4), k=20)
        store.put_blocks(keys, [buffers[kind] for kind in kinds], range(20))
        firsts = [keys.index(key) for key in keys]
        values = [block(caches[kinds[first]], first) for first in firsts]
        assert store.get_batch(keys) == values

        hits, kinds = [rng.random() < 0.7 for _ in keys], [kinds[first] for first in firsts]
        before = [block(caches[kind], 20 + i) for i, kind in enumerate(kinds)]
        asked = [key if is_hit else "absent" for key, is_hit in zip(keys, hits, strict=True)]
        assert store.get_blocks(asked, [buffers[kind] for kind in kinds], range(20, 40)) == hits
        for i, kind in enumerate(kinds):
            assert block(caches[kind], 20 + i) == (values if hits[i] else before)[i]


@pytest.mark.parametrize(
    ("to_pool", "first_place", "kernel_turn"), [(True, 8, 1), (False, 0, 0)], ids=["save", "load"]
)
@in_own_process
def test_kernels_overlap_transfers(to_pool, first_place, kernel_turn):
    """One slot's transfer and the other's kernels wait for each other."""
    pipeline.SLOT_BYTES = 8 << 10
    both, met = threading.Barrier(2, timeout=20), []

    def transfer(first, slots, rows):
        if first == first_place:
            both.wait()
        return [True] * len(rows)

    Stream.on_kernels = lambda: met.append(len(met) == kernel_turn and both.wait() >= 0)
    pipeline.Call(
        [pipeline.Pipeline(cache(), to_pool)] * 16, [None] * 16, range(16), transfer
    ).run()
    assert met == [turn == kernel_turn for turn in range(2)]


@in_own_process
def test_it_works_while_another_thread_captures_a_graph():
    layers, store = cache(), npukit.Store(size="1M")
    NpuTensor.is_capturing = True
    torch_npu.acl().npukit_sim_capture(1)
    buffer = npukit.PagedBuffer(layers, as_addresses=True)
    assert transfers_of(lambda: store.put_blocks(["a", "b"], buffer, [0, 1])) == 2
    assert store.get_blocks(["missing", "b"], buffer, [2, 3]) == [False, True]
    assert block(layers, 3) == block(layers, 1)
    with pytest.raises(AssertionError, match="spoil"):  # The thread's mode is as it was.
        Stream().synchronize()


@pytest.mark.parametrize(("slow", "transfers"), [("pieces", 16), ("kernels", 16 * 32)])
@in_own_process
def test_timing_at_start_chooses_the_faster_path_and_changes_nothing(slow, transfers):
    del os.environ["NPUKIT_GATHER"]
    if slow == "pieces":
        torch_npu.acl().npukit_sim_transfer_time(1_000_000)
    else:
        Stream.kernel_seconds = 0.003
    layers, store = cache(layers=32, blocks=16), npukit.Store(size="1M")
    before, ids = [block(layers, number) for number in range(16)], range(16)
    buffer = npukit.PagedBuffer(layers)
    assert transfers_of(lambda: store.put_blocks(keys_of(ids), buffer, ids)) == transfers
    assert transfers_of(lambda: store.get_blocks(keys_of(ids), buffer, ids)) == transfers
    assert store.get_batch(keys_of(ids)) == before
    assert transfers_of(lambda: npukit.PagedBuffer(layers)) == 0, "a layout is timed once"


@in_own_process
def test_a_buffer_that_cannot_be_gathered_is_copied_directly():
    layers, store = cache(), npukit.Store(size="1M")
    torch_npu.acl().npukit_sim_fail(b"aclrtMalloc", 1, 1, 207001)
    no_memory = npukit.PagedBuffer(layers)
    torch_npu.get_npu_format = lambda tensor: 29  # This is NZ.
    for key, buffer in {"a": no_memory, "b": npukit.PagedBuffer(layers)}.items():
        assert transfers_of(functools.partial(store.put_blocks, [key], buffer, [5])) == 8
        assert store.get(key) == block(layers, 5)
