"""SGLang's `npu_memcache` back end and host pools, as one rank of a server has them."""

import multiprocessing

import torch
from sglang.srt.hardware_backend.npu.memory_pool_npu import NPUMLATokenToKVPool
from sglang.srt.mem_cache.hicache_storage import HiCacheStorageConfig
from sglang.srt.mem_cache.memory_pool import MHATokenToKVPool, MLATokenToKVPool
from sglang.srt.mem_cache.pool_host.mha import MHATokenToKVPoolHost
from sglang.srt.mem_cache.pool_host.mla import MLATokenToKVPoolHost
from sglang.srt.mem_cache.storage.backend_factory import StorageBackendFactory
from sglang.srt.runtime_context import get_context, get_parallel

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


def configure(folder, weights=b"a", **settings):
    """Publishes a server's settings, as each of its ranks does before it loads the model."""
    folder.mkdir(exist_ok=True)
    (folder / "model.safetensors").write_bytes(weights)
    return get_context().override_server_args(model_path=str(folder), **settings)
