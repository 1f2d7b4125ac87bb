"""SGLang's `npu_memcache` back end, with its own host pools, saves and loads through npukit."""

import json
import socket
import sys
from contextlib import ExitStack

import npukit
import pytest
import torch
from back_end import (
    NPU_LAYOUT,
    backend,
    configure,
    contents,
    forking,
    host_pool,
    in_another_process,
    keys,
    slots,
)
from support.namespaces import engine_space


@pytest.fixture(autouse=True)
def server(tmp_path):
    with configure(tmp_path / "tiny"):
        yield


@pytest.fixture
def start():
    with ExitStack() as stack:

        def started(**options):
            storage = backend(**options)
            stack.callback(storage.close)
            return storage

        yield started


@pytest.mark.parametrize("size", ["4MB", 4 << 20])
def test_warm_up(start, size):
    start(dram_size=size)
    with npukit.Store(lend=0) as pool, engine_space(pool) as store:
        [key] = store.keys()
        assert "warmup" in key and store.get(key) == bytes(4096)
        assert store.stats().capacity_bytes == 4 << 20


@pytest.mark.parametrize(
    ("layout", "mla"),
    [
        ("page_first", False),
        ("page_first_direct", False),
        ("page_head", False),
        ("page_first", True),
        ("page_first_direct", True),
        (NPU_LAYOUT, True),
    ],
)
def test_pages_saved_by_other_processes_load_into_other_slots(start, layout, mla):
    saved, loaded = [3, 9, 4, 20], [7, 0, 30, 8]

    def save(rank):
        writer = backend(layout=layout, mla=mla, rank=rank, seed=0 if mla else rank)
        assert writer.batch_set_v1(keys(4), slots(saved)) == [True] * 4

    with npukit.Store(lend=0):
        in_another_process(lambda: save(0))
        in_another_process(lambda: save(1))
        reader = start(layout=layout, mla=mla, rank=1, seed=7)
    host = reader.mem_pool_host
    untouched = contents(host, [1])
    assert reader.batch_exists(keys(6)) == 4
    assert reader.batch_get_v1(keys(5), slots([*loaded, 1])) == [True] * 4 + [False]
    assert contents(host, loaded) == contents(host_pool(layout, mla, 0 if mla else 1), saved)
    assert contents(host, [1]) == untouched


def test_flat_calls_with_nothing_left_to_put(start):
    storage, data = start(), torch.arange(256, dtype=torch.uint8).view(2, 128)
    for _ in range(2):
        assert storage.batch_set(keys(2), None, [row.data_ptr() for row in data], [128] * 2)
    target = torch.zeros_like(data)
    assert storage.batch_get(keys(2), [row.data_ptr() for row in target], [128] * 2) == 1
    assert torch.equal(target, data)


def test_a_full_pool_drops_old_pages_and_never_mixes_them_up(start):
    storage = start(dram_size="2MB")
    host, spare = storage.mem_pool_host, 100
    for first in range(0, 96, 8):
        assert all(storage.batch_set_v1(keys(8, first), slots(range(first, first + 8))))
    hits = [p for p in range(96) if storage.batch_exists(keys(1, p))]
    assert set(range(88, 96)) <= set(hits) and len(hits) <= 32
    for page in hits:
        assert storage.batch_get_v1(keys(1, page), slots([spare])) == [True]
        assert contents(host, [spare]) == contents(host, [page])


def test_clear(start):
    storage = start()
    assert all(storage.batch_set_v1(keys(4), slots(range(4))))
    storage.clear()
    assert storage.batch_exists(keys(4)) == 0
    assert all(storage.batch_set_v1(keys(4), slots(range(4))))
    assert storage.batch_exists(keys(4)) == 4


def test_a_bad_setting_stops_the_start_with_its_cause(caplog):
    with pytest.raises(RuntimeError, match="setup failed"):
        backend(dram_size="plenty")
    assert "plenty" in caplog.text


def test_its_meta_service_holds_the_pool_and_answers_check_server(start, tmp_path):
    from sglang.srt.mem_cache.storage.npu_memcache.start_meta_service import launch_meta_service

    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        meta, config_store, metrics = (f"127.0.0.1:{s.getsockname()[1]}" for s in listeners)
    urls = {"meta_service_url": f"tcp://{meta}", "config_store_url": f"tcp://{config_store}"}
    path = tmp_path / "metaservice_config.json"
    path.write_text(json.dumps(urls | {"metrics_url": f"http://{metrics}", "log_level": "info"}))
    settings = urls | {"check_server": True, "metrics_url": f"http://{metrics}/metrics"}

    def save():
        assert all(backend(**settings).batch_set_v1(keys(4), slots(range(4))))

    service = forking.Process(target=lambda: sys.exit(launch_meta_service(str(path))))
    service.start()
    try:
        in_another_process(save)
        assert start(**settings).batch_exists(keys(4)) == 4
    finally:
        service.terminate()
        service.join(10)
        service.kill()
    assert service.exitcode == 0
