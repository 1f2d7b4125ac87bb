"""What vLLM-Ascend's ranks do with one value from several processes."""

import multiprocessing
import random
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


def save_ranges(client, value, ranges, key=KEY):
    [gva] = client.batch_alloc([key], [len(value)])
    for start, end in ranges:
        assert (
            client.batch_copy([gva + start], [value[start:].ctypes.data], [end - start], H2G) == 0
        )
    assert client.batch_write_finish([key], [0]) == [0]


def test_padding_holds_no_evicted_bytes(client):
    assert client.put("old", b"\xff" * (90 * MIB)) == client.remove("old") == 0
    for rank in (0, 1):
        save_shard(client, rank, 2, 10, 2 * MIB)
    assert client.get(KEY) == whole(2, 10, 2 * MIB)


@pytest.mark.parametrize(
    ("size", "ranges"),
    [
        (4 * MIB, [(0, MIB)]),
        (2 * MIB, [(0, 10), (MIB, MIB + 10)]),
        (4 * MIB, [(0, 10), (2 * MIB, 2 * MIB + 11)]),
        (4 * MIB, [(1, 10), (2 * MIB + 1, 2 * MIB + 10)]),
        (4 * MIB, [(0, 10), (20, 30), (2 * MIB, 2 * MIB + 10), (2 * MIB + 20, 2 * MIB + 30)]),
        (6 * MIB, [(0, 10), (2 * MIB, 2 * MIB + 10)]),
        (8 * MIB, [(0, 10), (4 * MIB, 4 * MIB + 10)]),
        (4 * MIB + 1, [(0, 10), (2 * MIB, 2 * MIB + 10)]),
    ],
)
def test_no_other_gap_passes_for_padding(client, size, ranges):
    save_ranges(client, shard(0, size), ranges, "at once")
    for one in ranges:
        save_ranges(client, shard(0, size), [one], "in turn")
    assert client.batch_is_exist(["at once", "in turn"]) == [0, 0]


def test_shards_that_are_both_half_written_do_not_pass_for_padded_ones(client):
    value = shard(0, 4 * MIB)
    [gva], _ = client.batch_alloc([KEY], [4 * MIB]), client.batch_alloc([KEY], [4 * MIB])
    for start in (0, 100):
        assert client.is_exist(KEY) == 0
        offsets = [start, 2 * MIB + start]
        pointers = [value[offset:].ctypes.data for offset in offsets]
        assert client.batch_copy([gva + at for at in offsets], pointers, [100, 100], H2G) == 0
        assert client.batch_write_finish([KEY], [0]) == [0]
    value[200 : 2 * MIB] = value[2 * MIB + 200 :] = 0
    assert client.get(KEY) == value.tobytes()


@pytest.mark.parametrize("seed", range(10))
def test_a_key_is_a_hit_exactly_when_its_writers_have_covered_it(client, seed):
    chance, value = random.Random(seed), shard(seed, 400)
    covered = np.zeros(len(value), bool)
    while not covered.all():
        assert client.is_exist("k") == 0
        starts = [chance.randrange(-20, len(value)) for _ in range(chance.randrange(4))]
        ranges = [(max(start, 0), min(start + 21, len(value))) for start in starts]
        save_ranges(client, value, ranges, "k")
        for start, end in ranges:
            covered[start:end] = True
    assert client.get("k") == value.tobytes()
    with npukit.Store(lend=0) as store:
        assert store.keys() == ["k"] and store.stats().pinned_objects == 0


def test_more_writers_than_one_group_of_parts_finish_together(client):
    value, wait = shard(0, 20 * 50), forking.Barrier(20).wait

    def save(rank):
        wait()
        save_ranges(client, value, [(at, at + 1) for at in range(rank, len(value), 20)])

    in_processes(save, range(20))
    assert client.get(KEY) == value.tobytes()


@pytest.mark.parametrize("by_native_client", [True, False])
def test_a_removal_drops_the_parts_that_wait(client, by_native_client):
    old, new = shard(1, 100), shard(2, 100)
    save_ranges(client, old, [(0, 50)])
    with npukit.Store(lend=0) as store:
        (store if by_native_client else client).remove(KEY)
        assert store.keys() == []
    save_ranges(client, new, [(50, 100)])
    assert client.is_exist(KEY) == 0
    save_ranges(client, new, [(0, 50)])
    assert client.get(KEY) == new.tobytes()


def test_parts_of_another_size_are_not_joined(client):
    save_ranges(client, shard(1, 200), [(0, 50)])
    save_ranges(client, shard(2, 100), [(50, 100)])
    assert client.is_exist(KEY) == 0


def test_a_part_that_gets_no_space_costs_only_a_miss(client):
    save_shard(client, 0, 2, 47 * MIB, 48 * MIB)
    assert client.is_exist(KEY) == 0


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
