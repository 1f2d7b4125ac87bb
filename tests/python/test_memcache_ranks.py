"""What vLLM-Ascend's ranks do with one value from several processes."""

import multiprocessing
from contextlib import ExitStack

import npukit
import numpy as np
import pytest
from memcache_hybrid import G2H, H2G, DistributedObjectStore

MIB = 1 << 20
KEY = "model@" + "f" * 248 + "@0"
LEASED_ELSEWHERE = 1

forking = multiprocessing.get_context("fork")


@pytest.fixture
def client():
    opened = DistributedObjectStore()
    with npukit.Store(size="96M"):
        assert opened.init(0) == 0
        yield opened
        opened.close()


def in_processes(function, arguments):
    processes = [forking.Process(target=function, args=[argument]) for argument in arguments]
    with ExitStack() as stack:
        for process in processes:
            process.start()
            stack.callback(process.kill)
        for process in processes:
            process.join(30)
    assert [process.exitcode for process in processes] == [0] * len(processes)


def shard(rank, size):
    return np.random.default_rng(rank).integers(1, 256, size, dtype=np.uint8)


def save_shard(client, rank, ranks, size, stride, before_finish=lambda: None):
    data = shard(rank, size)
    [gva] = client.batch_alloc([KEY], [ranks * stride])
    assert client.batch_copy([gva + rank * stride], [data.ctypes.data], [size], H2G) == 0
    before_finish()
    assert client.batch_write_finish([KEY], [0]) == [0]


def whole(ranks, size, stride):
    return b"".join(shard(rank, size).tobytes().ljust(stride, b"\0") for rank in range(ranks))


@pytest.mark.parametrize(
    ("size", "stride"), [(999, 2 * MIB), (2 * MIB, 2 * MIB), (3 * MIB, 4 * MIB)]
)
def test_shards_finished_together_make_one_value(client, size, stride):
    for _ in range(3):
        wait = forking.Barrier(3).wait
        in_processes(
            lambda rank, wait=wait: save_shard(client, rank, 3, size, stride, wait), range(3)
        )
        assert client.get(KEY) == whole(3, size, stride)
        assert client.remove_all() == 0


def test_a_value_is_a_miss_until_its_last_shard_comes(client):
    for rank in (2, 0, 0, 3, 1):
        assert client.is_exist(KEY) == 0
        in_processes(lambda rank: save_shard(client, rank, 4, 5000, 2 * MIB), [rank])
    assert client.get(KEY) == whole(4, 5000, 2 * MIB)
    with npukit.Store(lend=0) as store:
        assert store.keys() == [KEY] and store.check() == []


def test_a_shard_holds_no_evicted_bytes_where_it_was_not_written(client):
    assert client.put("old", b"\xff" * (90 * MIB)) == client.remove("old") == 0
    data = shard(0, 10)
    for start in (0, 2 * MIB):
        [gva] = client.batch_alloc([KEY], [4 * MIB])
        addresses = [gva + start + 10, gva + start + 30]
        assert client.batch_copy(addresses, [data.ctypes.data] * 2, [10, 10], H2G) == 0
        assert client.batch_write_finish([KEY], [0]) == [0]
    assert client.get(KEY) == ((bytes(10) + data.tobytes()) * 2).ljust(2 * MIB, b"\0") * 2


def test_a_shard_with_a_failed_write_is_not_left_for_the_others(client):
    data = shard(0, 10)
    [gva] = client.batch_alloc([KEY], [4 * MIB])
    assert client.batch_copy([gva, gva + 10], [data.ctypes.data, 0], [10, 10], H2G) != 0
    assert client.batch_write_finish([KEY], [0]) != [0]
    save_shard(client, 1, 2, 20, 2 * MIB)
    assert client.is_exist(KEY) == 0


def test_a_flag_reads_through_another_processs_lease(client):
    assert client.put_batch(["leased", "other"], [b"0123456789", b"abcdefghij"]) == 0
    leased, other = (info.gva_list()[0] for info in client.batch_get_key_info(["leased", "other"]))
    assert client.batch_add_lease(["leased"]) == [0]

    def read(address, size, flag):
        target = np.zeros(size, np.uint8)
        return client.batch_copy([address], [target.ctypes.data], [size], G2H, flag), bytes(target)

    def worker(_):
        assert read(leased + 4, 3, 0) == (-3102, bytes(3))
        assert read(leased + 4, 3, LEASED_ELSEWHERE) == (0, b"456")
        assert read(leased + 8, 3, LEASED_ELSEWHERE) == (-3102, bytes(3))
        assert read(other, 3, LEASED_ELSEWHERE) == (-3102, bytes(3))
        assert client.remove("leased") == client.put("leased", b"new value!") == 0
        assert read(leased, 3, LEASED_ELSEWHERE) == (-3102, bytes(3))

    in_processes(worker, [None])
