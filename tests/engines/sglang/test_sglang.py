"""SGLang's `npu_memcache` back end, with its own host pools, saves and loads through npukit."""

import json
import multiprocessing
import socket
import sys
from contextlib import ExitStack

import npukit
import pytest
import torch
from sglang.srt.hardware_backend.npu.memory_pool_npu import NPUMLATokenToKVPool
from sglang.srt.mem_cache.hicache_storage import HiCacheStorageConfig
from sglang.srt.mem_cache.memory_pool import MHATokenToKVPool, MLATokenToKVPool
from sglang.srt.mem_cache.pool_host.mha import MHATokenToKVPoolHost
from sglang.srt.mem_cache.pool_host.mla import MLATokenToKVPoolHost
from sglang.srt.mem_cache.storage.backend_factory import StorageBackendFactory
from sglang.srt.runtime_context import get_parallel

PAGE_TOKENS = 16
PAGES = 64
LAYERS = 4
NPU_LAYOUT = "page_first_kv_split"

# As in SGLang's manual, but for the size.
SETTINGS = {
    "meta_service_url": "tcp://127.0.0.1:5000",
    "config_store_url": "tcp://127.0.0.1:6000",
    "log_level": "info",
    "world_size": 256,
    "protocol": "device_sdma",
    "dram_size": "4MB",
}

forking = multiprocessing.get_context("fork")


def host_pool(layout, mla, seed):
    """SGLang's second level of cache, full of noise. Its first level is on the CPU here."""
    size = PAGES * PAGE_TOKENS
    common = {"layer_num": LAYERS, "device": "cpu", "enable_memory_saver": False}
    if mla:
        device_kind = NPUMLATokenToKVPool if layout == NPU_LAYOUT else MLATokenToKVPool
        with get_parallel().override(attn_dcp_size=1, attn_dcp_rank=0):
            device = device_kind(size, PAGE_TOKENS, torch.float16, 96, 32, **common)
        kind, extra = MLATokenToKVPoolHost, {"target_layer_num": LAYERS}
    else:
        device = MHATokenToKVPool(size, PAGE_TOKENS, torch.float16, 4, 64, **common)
        kind, extra = MHATokenToKVPoolHost, {}
    host = kind(
        device.get_device_pool_infos()[0].buffer_info,
        host_to_device_ratio=2,
        host_size=0,
        page_size=PAGE_TOKENS,
        layout=layout,
        pin_memory=False,
        device_capacity_tokens=size,
        start_layer=0,
        end_layer=LAYERS,
        **extra,
    )
    noise = torch.Generator().manual_seed(seed)
    for buffer in (host.k_buffer, host.v_buffer) if layout == NPU_LAYOUT else [host.kv_buffer]:
        buffer.view(torch.uint8).random_(generator=noise)
    return host


def backend(*, layout="page_first", mla=False, rank=0, seed=0, **settings):
    config = HiCacheStorageConfig(
        tp_rank=rank,
        tp_size=2,
        pp_rank=0,
        pp_size=1,
        attn_cp_rank=0,
        attn_cp_size=1,
        is_mla_model=mla,
        enable_storage_metrics=True,
        is_page_first_layout=True,
        model_name="tiny",
        extra_config=SETTINGS | settings,
    )
    host = host_pool(layout, mla, seed)
    storage = StorageBackendFactory.create_backend("npu_memcache", config, host)
    storage.register_mem_pool_host(host)
    return storage


@pytest.fixture
def start():
    with ExitStack() as stack:

        def started(**options):
            storage = backend(**options)
            stack.callback(storage.close)
            return storage

        yield started


def keys(count, first=0):
    return [f"{number:064x}" for number in range(first, first + count)]


def slots(pages):
    return torch.cat([torch.arange(PAGE_TOKENS) + page * PAGE_TOKENS for page in pages])


def contents(host, pages):
    if host.layout == NPU_LAYOUT:
        tensors = [buffer[page] for page in pages for buffer in (host.k_buffer, host.v_buffer)]
    else:
        tensors = [host.get_data_page(page * PAGE_TOKENS) for page in pages]
    return [tensor.numpy().tobytes() for tensor in tensors]


def in_another_process(function):
    process = forking.Process(target=function)
    process.start()
    process.join(60)
    assert process.exitcode == 0


@pytest.mark.parametrize("size", ["4MB", 4 << 20])
def test_warm_up(start, size):
    start(dram_size=size)
    with npukit.Store(lend=0) as store:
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
        backend(protocol="sdma")
    assert "protocol is 'sdma', not one of" in caplog.text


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
