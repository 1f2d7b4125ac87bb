import random
import signal
import subprocess
import sys
import threading
import time

import npukit
import numpy as np
import pytest
from memcache_hybrid import G2H, H2G, DistributedObjectStore

MIB = 1 << 20
NOT_FOUND, WRONG_STATE, EXPIRED = -3102, -3101, -3106


@pytest.fixture
def client(store):
    opened = DistributedObjectStore()
    assert opened.init(0) == 0
    yield opened
    assert opened.close() == 0


def write(client, gva, data):
    source = np.frombuffer(data, np.uint8)
    return client.batch_copy([gva], [source.ctypes.data], [len(data)], H2G)


def read(client, gva, size):
    """The bytes, or the code."""
    out = np.zeros(size, np.uint8)
    code = client.batch_copy([gva], [out.ctypes.data], [size], G2H)
    assert code == 0 or not out.any()
    return code or out.tobytes()


def gva_of(client, key):
    return client.get_key_info(key).gva_list()[0]


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_block_is_saved_and_loaded_layer_by_layer(client):
    kv = np.random.default_rng(1).integers(0, 256, (4, 2, 512), dtype=np.uint8)  # layer, block
    keys = ["a", "b"]
    gvas = np.array(client.batch_alloc(keys, [2048] * 2), np.int64)
    for layer in range(4):
        pointers = [block.ctypes.data for block in kv[layer]]
        assert client.batch_copy(gvas + 512 * layer, pointers, [512] * 2, 0) == 0
    assert client.batch_is_exist(keys) == [0, 0] and client.get_key_info("a").size() == 0
    assert client.batch_add_lease(["a"]) == [WRONG_STATE]
    assert read(client, gvas[0], 1) == WRONG_STATE
    assert client.batch_write_finish(keys, [0, 0]) == [0, 0]

    assert [info.gva_list() for info in client.batch_get_key_info(keys)] == [[gva] for gva in gvas]
    assert client.batch_add_lease([*keys, "absent", ""], 300_000) == [0, 0, NOT_FOUND, -3000]
    out = np.zeros_like(kv)
    pointers = [[layer[block].ctypes.data for layer in out] for block in range(2)]
    assert client.batch_copy_layers(gvas, pointers, [[512] * 4] * 2) == 0
    assert (out == kv).all()
    assert client.batch_remove_lease(keys) == 0
    assert client.batch_remove_lease(keys) == EXPIRED


def test_allocating_a_key_again_gives_its_address(client):
    (gva,) = client.batch_alloc(["key"], [4])
    assert client.batch_alloc(["key", "key"], [4, 5]) == [gva, 0]
    assert client.batch_write_finish(["key"], [-1]) == [0]  # The other writer goes on.
    assert write(client, gva, b"good") == 0
    assert client.batch_write_finish(["key"], [0]) == [0]

    assert client.batch_alloc(["key", "key"], [4, 5]) == [gva, 0]
    assert write(client, gva, b"late") == 0
    assert client.batch_write_finish(["key", "key", "other"], [0, -1, 0]) == [0, 0, NOT_FOUND]
    assert client.get("key") == b"good"


@pytest.mark.parametrize("is_stored_first", [True, False])
def test_a_second_writer_outlasts_the_eviction_of_its_key(client, is_stored_first):
    assert write(client, *client.batch_alloc(["key"], [4]), b"good") == 0
    if is_stored_first:
        client.batch_write_finish(["key"], [0])
    (gva,) = client.batch_alloc(["key"], [4])
    if not is_stored_first:
        client.batch_write_finish(["key"], [0])
    assert client.put("other", b"o" * 8 * MIB) == 0 and client.is_exist("key") == 0

    assert write(client, gva, b"late") == 0 and read(client, gva, 4) == NOT_FOUND
    assert client.batch_write_finish(["key"], [0]) == [0]
    assert write(client, gva, b"late") == NOT_FOUND
    assert client.get_batch(["key", "other"]) == [b"", b"o" * 8 * MIB]


def test_a_failed_finish_frees_the_room(client, store):
    (gva,) = client.batch_alloc(["key"], [8 * MIB])
    assert client.put("other", b"x") == -1 and client.batch_alloc(["other"], [1]) == [0]
    assert client.batch_write_finish(["key"], [7]) == [0]
    assert write(client, gva, b"x") == NOT_FOUND
    assert store.keys() == [] and store.stats().free_bytes == 8 * MIB


def test_a_value_with_a_gap_is_a_miss_and_a_failed_copy_an_error(client):
    gap, blank, spoiled = client.batch_alloc(["gap", "blank", "spoiled"], [6, 6, 6])
    assert write(client, gap + 2, b"ab") == 0
    assert write(client, spoiled + 2, b"too long") == NOT_FOUND
    assert client.batch_write_finish(["gap", "blank", "spoiled"], [0, 0, 0]) == [0, 0, -3000]
    assert client.batch_is_exist(["gap", "blank", "spoiled"]) == [0, 0, 0]
    assert read(client, gap, 6) == read(client, blank, 6) == NOT_FOUND


@pytest.mark.parametrize("first_result", [0, -1])
@pytest.mark.parametrize("first_was_stored", [True, False])
def test_a_finish_leaves_another_writers_allocation_open(client, first_was_stored, first_result):
    if first_was_stored:
        client.put("key", b"whole!")
    client.batch_alloc(["key"], [6])
    if first_was_stored:
        client.remove("key")
    (gva,) = client.batch_alloc(["key"], [6])
    assert write(client, gva, b"who") == 0
    assert client.batch_write_finish(["key"], [first_result]) == [0]
    assert client.is_exist("key") == 0
    assert write(client, gva + 3, b"le!") == 0
    assert client.batch_write_finish(["key"], [0]) == [0]
    # Nothing tells whose bytes the first three were, so after a failure they do not count.
    assert client.get("key") == (b"whole!" if first_result == 0 else b"")


def test_a_key_that_is_listed_twice_keeps_its_first_value(client):
    first, second = (np.frombuffer(data, np.uint8) for data in (b"first", b"later"))
    pointers = [first.ctypes.data, second.ctypes.data]
    gvas = client.batch_alloc(["parts", "parts"], [5, 5])
    assert client.batch_copy(gvas, pointers, [5, 5], H2G) == 0
    assert client.batch_write_finish(["parts", "parts"], [0, -1]) == [0, 0]
    assert client.batch_put_from(["whole", "whole"], pointers, [5, 4]) == [0, 0]
    layers = [[pointer] for pointer in pointers]
    assert client.batch_put_from_layers(["layers", "layers"], layers, [[5], [4]]) == [0, 0]
    assert client.get_batch(["parts", "whole", "layers"]) == [b"first"] * 3


def test_the_first_bytes_stay_however_two_writers_split_theirs(client):
    first, second = client.batch_alloc(["key", "key"], [6, 4])
    assert write(client, first + 1, b"irs") == write(client, second, b"f###") == 0
    assert write(client, first + 2, b"##t!") == 0
    assert (
        client.batch_write_finish(["key"], [0]) == client.batch_write_finish(["key"], [-1]) == [0]
    )
    assert client.get("key") == b"first!"


@pytest.mark.parametrize("remove", ["remove", "clear"])
def test_a_removal_drops_a_finished_part_that_waits_for_this_process(client, store, remove):
    gva, _ = client.batch_alloc(["key", "key"], [6, 6])
    assert write(client, gva, b"old") == 0 and client.batch_write_finish(["key"], [0]) == [0]
    store.remove("key") if remove == "remove" else store.clear()
    assert write(client, gva + 3, b"new") == 0 and client.batch_write_finish(["key"], [0]) == [0]
    assert client.is_exist("key") == 0


def test_the_finish_of_a_lapsed_allocation_leaves_the_next_one_open(client, store):
    client.batch_alloc(["key"], [4 * MIB], 1, 1)
    eventually(lambda: store.stats().free_bytes == 8 * MIB)
    (gva,) = client.batch_alloc(["key"], [4 * MIB])
    for at, layer in enumerate([b"0", b"1"]):
        assert write(client, gva + at, layer) == write(client, gva + 2 * MIB + at, layer) == 0
        assert client.batch_write_finish(["key"], [0]) == [0]
    assert client.get("key") == b"01".ljust(2 * MIB, b"\0") * 2


def test_an_old_gva_never_reaches_another_value(client):
    (old,) = client.batch_alloc(["key"], [8 * MIB])
    write(client, old, b"o" * 8 * MIB)
    client.batch_write_finish(["key"], [0])
    assert read(client, old, 3) == b"ooo"
    client.put("other", b"x" * 8 * MIB)
    client.put("key", b"n" * 8 * MIB)
    assert client.batch_add_lease(["key"]) == [0] and gva_of(client, "key") != old
    assert read(client, old, 3) == write(client, old, b"bad") == NOT_FOUND
    assert client.get("key") == b"n" * 8 * MIB


def test_a_gva_of_a_pool_that_has_gone_reaches_nothing_in_the_next():
    client, gvas = DistributedObjectStore(), []
    for _ in range(2):
        with npukit.Store(size="8M"):
            assert client.init(0) == 0
            gvas += client.batch_alloc(["key"], [3])
            codes = [write(client, gva, b"new") for gva in gvas]
            client.close()
    assert codes == [NOT_FOUND, 0] and all(0 < gva < 2**62 for gva in gvas)


def test_every_valid_range_is_copied_before_the_error(client):
    client.put_batch(["a", "b", "unleased"], [b"a" * 64, b"b" * 64, b"u" * 64])
    a, b, unleased = (gva_of(client, key) for key in ("a", "b", "unleased"))
    client.batch_add_lease(["a", "b"])
    out = np.zeros((6, 4), np.uint8)
    gvas = [0, a, unleased, a + 62, -4096, b + 60]
    assert client.batch_copy(gvas, [row.ctypes.data for row in out], [4] * 6, 2) == NOT_FOUND
    assert [bytes(row).strip(b"\0") for row in out] == [b"", b"aaaa", b"", b"", b"", b"bbbb"]


@pytest.mark.parametrize("removal", ["remove", "clear"])
def test_a_gva_reaches_no_value_that_was_removed_after_its_lease_ended(client, store, removal):
    client.put("key", b"kk")
    gva = gva_of(client, "key")
    assert client.batch_add_lease(["key"]) == [0] and client.batch_remove_lease(["key"]) == 0
    assert read(client, gva, 2) == b"kk"
    store.remove("key") if removal == "remove" else store.clear()
    assert read(client, gva, 2) == NOT_FOUND


def test_a_lease_holds_a_removed_value_until_it_expires(client, store):
    client.put("key", b"k" * 8 * MIB)
    gva = gva_of(client, "key")
    assert client.batch_add_lease(["key"], 300_000) == [0]
    assert client.put("other", b"x") == -1
    assert client.remove("key") == 0 and client.is_exist("key") == 0
    assert read(client, gva, 2) == b"kk"
    assert client.batch_remove_lease(["key"]) == 0
    assert read(client, gva, 2) == NOT_FOUND

    client.put("brief", b"value")
    client.batch_add_lease(["brief"], 20)
    eventually(lambda: store.stats().pinned_objects == 0)
    assert read(client, gva_of(client, "brief"), 5) == EXPIRED
    assert client.batch_add_lease(["brief"]) == [0]
    assert read(client, gva_of(client, "brief"), 5) == b"value"


def test_a_process_forgets_idle_values_but_never_leased_ones(pool):
    with npukit.Store(size="32M") as store:
        client, keys = DistributedObjectStore(), [str(number) for number in range(200_000)]
        store.put_batch(keys, [b"value"] * len(keys))
        assert client.init(0) == 0 and client.batch_add_lease(keys[:1], 300_000) == [0]
        for first in range(1, len(keys), 1000):
            client.batch_add_lease(keys[first : first + 1000])
            assert client.batch_remove_lease(keys[first : first + 1000]) == 0
        leased, old, recent = (read(client, gva_of(client, keys[at]), 5) for at in (0, 1, -65_536))
        client.close()
    assert (leased, old, recent) == (b"value", NOT_FOUND, b"value")


def test_an_allocation_that_is_left_alone_lapses(client, store):
    (gva,) = client.batch_alloc(["key"], [MIB], 1, 20)
    eventually(lambda: store.stats().free_bytes == 8 * MIB)
    assert write(client, gva, b"x") == EXPIRED
    assert client.batch_write_finish(["key"], [0]) == [EXPIRED]


def test_a_dead_workers_leases_and_allocations_end_at_once(client):
    client.put("leased", bytes(4 * MIB))
    program = f"""
import sys
from memcache_hybrid import DistributedObjectStore
client = DistributedObjectStore()
client.init(0)
assert client.batch_add_lease(["leased"], 300_000) == [0]
print(client.batch_alloc(["open"], [{4 * MIB}])[0], flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as worker:
        assert write(client, int(worker.stdout.readline()), b"x") == NOT_FOUND
        assert client.put("key", b"x") == -1
        worker.send_signal(signal.SIGKILL)
    assert client.put("open", b"o" * 8 * MIB) == 0


@pytest.mark.parametrize(
    ("call", "arguments", "result"),
    [
        ("batch_alloc", (["a", "b"], [1]), [0, 0]),
        ("batch_alloc", (["", "a"], [1, 2**63]), [0, 0]),
        ("batch_alloc", ([], []), []),
        ("batch_copy", ([], [], []), 0),
        ("batch_copy", ([1], [], []), -1),
        ("batch_copy", ([1], [1], [1], 9), -1),
        ("batch_copy_layers", ([1], [[1, 2]], [[1]]), -1),
        ("batch_write_finish", (["a", "b"], [0]), [-1, -1]),
        ("batch_add_lease", ([],), []),
        ("batch_remove_lease", ([],), 0),
    ],
)
def test_edge_cases(client, call, arguments, result):
    assert getattr(client, call)(*arguments) == result


def test_concurrent_saves_loads_and_evictions_never_give_wrong_bytes(client, store):
    layers, piece = 4, 64 << 10
    loaded, wrong = [], []

    def layer_of(number, layer):
        return bytes([number * layers + layer]) * piece

    def work(seed):
        chance = random.Random(seed)
        for _ in range(400):
            number = chance.randrange(60)
            keys = [str(number)]
            gvas = client.get_key_info(keys[0]).gva_list()
            if not gvas:
                (gva,) = client.batch_alloc(keys, [layers * piece])
                codes = [write(client, gva + i * piece, layer_of(number, i)) for i in range(layers)]
                client.batch_write_finish(keys, [min(codes)])
            elif client.batch_add_lease(keys) == [0]:
                for layer in range(layers):
                    got = read(client, gvas[0] + layer * piece, piece)
                    if got != NOT_FOUND:
                        (loaded if got == layer_of(number, layer) else wrong).append(number)
                client.batch_remove_lease(keys)

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert loaded and not wrong and store.stats().evictions > 0 and store.check() == []
    assert store.stats().pinned_objects == 0
