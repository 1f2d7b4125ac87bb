import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import memcache_hybrid
import npukit
import numpy as np
import pytest
from memcache_hybrid import AUTO, G2H, G2L, H2G, L2G, DistributedObjectStore, ReplicateConfig

SOURCE = np.arange(8, dtype=np.uint8)
POINTER = SOURCE.ctypes.data
LONG_KEY = "k" * 257


@pytest.fixture
def client(store):
    opened = DistributedObjectStore()
    assert opened.init(0) == 0
    yield opened
    assert opened.close() == 0


@pytest.fixture
def configure(tmp_path, monkeypatch):
    def write(content):
        path = tmp_path / "mmc-local.conf"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        monkeypatch.setenv("MMC_LOCAL_CONFIG_PATH", str(path))

    yield write
    DistributedObjectStore().close()


def replicas(count, preferred=()):
    config = ReplicateConfig()
    config.replicaNum = count
    config.preferredLocalServiceIDs = list(preferred)
    return config


def capacity(pool=None):
    with npukit.Store(pool, create=False, lend=0) as store:
        return store.stats().capacity_bytes


def test_directions_have_memcaches_numbers():
    assert (L2G, G2L, G2H, H2G, AUTO) == (0, 1, 2, 3, 9)


def test_the_import_hook_can_be_switched_off(python):
    assert memcache_hybrid.__name__ == "npukit_memcache"
    done = python("import memcache_hybrid", status=1, NPUKIT_MEMCACHE="0")
    assert "No module named 'memcache_hybrid'" in done.stderr


@pytest.mark.parametrize(("put", "get"), [(9, 9), (AUTO, AUTO), (H2G, G2H), (L2G, G2L)])
def test_blocks_of_a_layered_tensor(client, put, get):
    tensor = np.random.default_rng(1).integers(0, 256, (10, 10, 1024), dtype=np.uint8)
    expected = tensor.copy()
    expected[:, 4:6] = tensor[:, 2:4]

    def pointers(*blocks):
        return [[tensor[layer, block].ctypes.data for layer in range(10)] for block in blocks]

    sizes = [[1024] * 10] * 2
    assert client.batch_put_from_layers(["a", "b"], pointers(2, 3), sizes, put) == [0, 0]
    assert client.batch_get_into_layers(["a", "b"], pointers(4, 5), sizes, get) == [0, 0]
    assert (tensor == expected).all()


def test_ragged_values(client):
    sizes = [[2, 3], [3, 4, 5]]
    sources = [[np.full(size, size + row, np.uint8) for size in sizes[row]] for row in range(2)]
    targets = [[np.zeros_like(piece) for piece in value] for value in sources]

    def pointers(values):
        return [[piece.ctypes.data for piece in value] for value in values]

    assert client.batch_put_from_layers(["a", "b"], pointers(sources), sizes, 9) == [0, 0]
    assert client.batch_get_into_layers(["a", "b"], pointers(targets), sizes, 9) == [0, 0]
    assert [b"".join(value) for value in targets] == [b"".join(value) for value in sources]
    assert client.get("a") == b"\2\2\3\3\3"


def test_every_way_to_put_suits_every_way_to_get(client):
    assert client.register_buffer(buffer_ptr=POINTER, size=8) == 0
    assert client.put(key="0", buf=SOURCE.view(np.float32), replicateConfig=ReplicateConfig()) == 0
    assert client.put_batch(["1"], [SOURCE.tobytes()], replicas(1, [0])) == 0
    assert client.put_from("2", POINTER, 8) == 0
    assert client.batch_put_from(["3"], np.array([POINTER]), np.array([8])) == [0]
    assert client.put_from_layers("4", [POINTER, POINTER + 3], [3, 5], direct=9) == 0
    assert client.unregister_buffer(POINTER, 8) == 0
    for key in "01234":
        target = np.zeros((3, 8), np.uint8)
        rows = [row.ctypes.data for row in target]
        assert client.get_into(key, rows[0], 8) == 0
        assert client.batch_get_into([key], [rows[1]], [8]) == [0]
        assert client.get_into_layers(key, [rows[2], rows[2] + 7], [7, 1]) == 0
        assert (target == SOURCE).all()
        assert client.get_batch([key, "absent"]) == [SOURCE.tobytes(), b""]


def test_key_info(client):
    client.put("key", b"12345")
    hit, miss, invalid = client.batch_get_key_info(["key", "absent", ""])
    assert (hit.size(), hit.loc_list(), hit.type_list()) == (
        5,
        [client.get_local_service_id()],
        [1],
    )
    assert 0 < hit.gva_list()[0] < 2**63
    for info in (miss, invalid, client.get_key_info("absent", 0)):
        assert (info.size(), info.loc_list(), info.type_list(), info.gva_list()) == (0, [], [], [])


@pytest.mark.parametrize(
    ("call", "arguments", "result"),
    [
        ("put", ("key", b"longer than the first"), 0),
        ("get_into", ("absent", POINTER, 8), -1),
        ("get_into", ("key", POINTER, 4), -1),
        ("get_into", ("key", POINTER, 6), -1),
        ("batch_get_into_layers", (["absent"], [[POINTER]], [[8]]), [-1]),
        ("remove", ("absent",), -3102),
        ("put", ("huge", bytes(9 << 20)), -1),
        ("put_batch", (["huge", ""], [bytes(9 << 20), b""]), -1),
        # Keys of a wrong length.
        ("put", ("", b"x"), -3000),
        ("put_from", (LONG_KEY, POINTER, 8), -3000),
        ("get_into", (LONG_KEY, POINTER, 8), -3000),
        ("put_from_layers", ("", [POINTER], [8]), -3000),
        ("is_exist", ("",), -3000),
        ("remove", (LONG_KEY,), -3000),
        ("get", (LONG_KEY,), b""),
        ("batch_is_exist", (["key", "", "absent"],), [1, -3000, 0]),
        ("remove_batch", (["absent", LONG_KEY],), [-3102, -3000]),
        ("batch_put_from", (["a", ""], [POINTER] * 2, [8, 8]), [-1, -1]),
        ("batch_get_into", (["key", ""], [POINTER] * 2, [5, 5]), [-1, -1]),
        ("batch_put_from_layers", (["a", ""], [[POINTER]] * 2, [[8]] * 2), [-3000, -3000]),
        # Lists of different lengths, and bad pieces.
        ("put_batch", (["a", "b"], [b"x"]), -3000),
        ("batch_put_from", (["a", "b"], [POINTER], [8, 8]), [-1, -1]),
        ("batch_get_into", (["key"], [POINTER], []), [-1]),
        ("put_from_layers", ("a", [POINTER], [4, 4]), -3000),
        ("get_into_layers", ("key", [], []), -3000),
        ("batch_put_from_layers", (["a", "b"], [[POINTER]], [[8]]), [-3000, -3000]),
        ("batch_put_from_layers", (["a"], [[POINTER] * 2], [[8, 0]]), [-3000]),
        ("put_from", ("a", 0, 8), -3000),
        # Wrong directions.
        ("put_from", ("a", POINTER, 8, 2), -1),
        ("put_from", ("a", POINTER, 8, 9), -1),
        ("get_into", ("key", POINTER, 5, 3), -1),
        ("batch_get_into", (["key"], [POINTER], [5], 9), [-1]),
        ("put_from_layers", ("a", [POINTER], [8], 1), -3000),
        ("batch_get_into_layers", (["key"], [[POINTER]], [[5]], 0), [-3000]),
        # Replicas: malformed, or more than one host can give.
        ("put", ("a", b"x", replicas(0)), -1),
        ("put", ("a", b"x", replicas(2)), -1),
        ("put", ("a", b"x", replicas(1, [5])), -1),
        ("batch_put_from", (["a"], [POINTER], [8], 3, replicas(9)), [-1]),
        ("put_batch", (["a"], [b"x"], replicas(9)), -3000),
        ("put_batch", (["a"], [b"x"], replicas(2, [0, 0])), -3000),
        ("put_batch", (["a"], [b"x"], replicas(2)), -1),
        ("batch_put_from_layers", (["a"], [[POINTER]], [[8]], 3, replicas(0)), [-3000]),
        # Empty batches.
        ("put_batch", ([], []), 0),
        ("get_batch", ([],), []),
        ("batch_is_exist", ([],), []),
        ("batch_put_from", ([], [], []), []),
        ("batch_get_into_layers", ([], [], []), []),
        ("register_buffer", (0, 8), -3000),
        ("unregister_buffer", (POINTER, 0), -3000),
        ("evict", (["key"],), -3020),
        ("prefetch", (["key"], 0, 1), -3000),
        ("init", (384,), -3000),
        ("init", (0,), 0),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_edge_cases_give_memcaches_codes_and_change_nothing(client, store, call, arguments, result):
    client.put("key", b"value")
    assert getattr(client, call)(*arguments) == result
    assert store.keys() == ["key"] and client.get("key") == b"value"
    assert list(SOURCE) == list(range(8))


def test_init_starts_afresh_after_the_pool_was_destroyed(client):
    npukit.destroy_pool(force=True)
    assert client.put("key", b"value") == -1
    npukit.create_pool(size="1M")
    assert client.init(0) == client.put("key", b"value") == 0


def test_calls_before_init():
    client = DistributedObjectStore()
    assert client.put("a", b"x") == client.is_exist("a") == client.remove_all() == -3019
    assert client.get_into("a", POINTER, 8) == client.remove("a") == -3019
    assert client.batch_is_exist(["a"]) == client.remove_batch(["a"]) == [-3019]
    assert client.batch_put_from(["a"], [POINTER], [8]) == [-1]
    assert client.put_from_layers("a", [POINTER], [8]) == -3000
    assert client.batch_get_into_layers(["a"], [[POINTER]], [[8]]) == []
    assert client.get("a") == b"" and client.batch_get_key_info(["a"]) == []
    assert client.get_local_service_id() == 2**32 - 1
    assert client.close() == client.close() == 0


def test_batches_and_pieces_have_no_small_limit(client):
    keys = [str(number) for number in range(20_000)]
    assert client.batch_put_from(keys, [POINTER] * len(keys), [8] * len(keys)) == [0] * len(keys)
    assert client.batch_is_exist(keys) == [1] * len(keys)
    assert client.put_from_layers("long", [POINTER] * 10_000, [2] * 10_000) == 0
    assert client.get("long") == b"\0\1" * 10_000
    assert client.remove_all() == 0 and client.is_exist("long") == 0


def test_a_failure_is_logged_with_its_cause(store, python):
    program = """
from memcache_hybrid import DistributedObjectStore
client = DistributedObjectStore()
client.init(0)
assert client.put("key", bytes(9 << 20)) == -1
"""
    assert "is larger than pool" in python(program).stderr


@pytest.mark.parametrize(
    "call",
    [
        lambda client: client.get("key"),
        lambda client: client.get_batch(["key"]),
        lambda client: client.put("key", b""),
        lambda client: client.batch_is_exist(["key"] * 10_000),
    ],
)
def test_calls_release_the_gil(client, call):
    client.put("key", bytes(4 << 20))
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    # Now the other thread can run only if this one lets go of the GIL by itself.
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        for _ in range(1_000_000):
            call(client)
            if ran:
                break
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_init_needs_no_config_and_leaves_signal_handlers_alone(python):
    program = """
import re
def handled():
    mask = int(re.search(r"SigCgt:\\s*(\\w+)", open("/proc/self/status").read())[1], 16)
    return mask & 0x7FFFFFFF
before = handled()
from memcache_hybrid import DistributedObjectStore
import npukit
client = DistributedObjectStore()
assert client.init(0) == 0 and client.put("key", b"value") == 0
assert DistributedObjectStore().get("key") == b"value"
assert 0 < npukit.Store().stats().capacity_bytes <= 256 << 20
assert handled() == before
"""
    python(program)


@pytest.mark.parametrize(
    "content",
    [
        "ock.mmc.local_service.dram.size = 3MB\n",
        "\ufeffock.mmc.local_service.dram.size=2.5 m # lent\r\n\r\nubsio.x = 1\r\nstray\r\n",
        "# 配置\n\tock.mmc.local_service.dram.size = 4MB".encode("gbk"),
        "ock.mmc.local_service.dram.size = 4MB\r\n".encode("utf-16"),
    ],
)
def test_the_config_says_how_much_to_lend(configure, content):
    configure(content)
    assert DistributedObjectStore().init(0) == 0
    assert capacity() == 4 << 20


def test_zero_and_metadata_only_clients_lend_nothing(configure):
    client = DistributedObjectStore()
    configure("ock.mmc.local_service.dram.size = 0GB")
    assert client.init(0) == 0 and capacity() == 0
    assert client.put("key", b"x") == -1
    client.close()

    configure("ock.mmc.local_service.dram.size = 2MB")
    assert client.init(0, init_bm=False) == 0 and capacity() == 0
    assert client.remove_all() == 0
    assert client.init(0, init_bm=True) == client.init(0) == 0 and capacity() == 2 << 20


def test_a_config_names_the_pool_after_its_meta_service(configure, monkeypatch):
    monkeypatch.delenv("NPUKIT_POOL")
    configure("ock.mmc.local_service.dram.size = 2MB\nock.mmc.meta_service_url = tcp://test:77")
    assert DistributedObjectStore().init(0) == 0
    assert [pool.capacity_bytes for pool in npukit.list_pools() if "-test-77-" in pool.name] == [
        2 << 20
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\nock.mmc.local_service.dram.size = much", "line 2: 'much' is not a size"),
        ("ock.mmc.local_service.dram.size = 17TB", "at most 16 TB"),
        ("a = 1\na = 2", "line 2: a is set twice"),
        ("", "does not set ock.mmc.local_service.dram.size"),
    ],
)
def test_a_bad_config_fails_init_with_its_cause(configure, caplog, content, cause):
    configure(content)
    assert DistributedObjectStore().init(0) == -3000
    assert cause in caplog.text


def test_a_get_that_another_thread_closes_on_is_a_miss(store):
    client, stop = DistributedObjectStore(), threading.Event()
    store.put("key", b"value")

    def read():
        seen = set()
        while not stop.is_set():
            seen.update(client.get_batch(["key"] * 2000), [client.get("key")])
        return seen

    with ThreadPoolExecutor(1) as threads:
        reading = threads.submit(read)
        for _ in range(30):
            assert client.init(0) == 0
            time.sleep(0.002)
            client.close()
        stop.set()
    assert reading.result() <= {b"value", b""}


def test_key_info_can_be_sent_to_another_process(client):
    client.put("key", b"value")
    for info in client.batch_get_key_info(["key", "absent"]):
        sent = pickle.loads(pickle.dumps(info))
        assert (repr(sent), sent.gva_list()) == (repr(info), info.gva_list())
