"""SGLang's cache controller and host pools, built by its own code, as one rank of a server.

The pools that would be on the accelerator are on the CPU, and no page is copied to or from them.
"""

import hashlib
import os
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from unittest import mock

import torch
from back_end import PAGE_TOKENS, configure, forking
from sglang.srt.configs.mamba_utils import Mamba2CacheParams, Mamba2StateShape
from sglang.srt.mem_cache.allocator import PagedTokenToKVPoolAllocator
from sglang.srt.mem_cache.base_prefix_cache import CacheRequestHandle
from sglang.srt.mem_cache.hicache_storage import PoolHitPolicy, PoolName, PoolTransfer
from sglang.srt.mem_cache.hybrid_cache import hybrid_pool_assembler as assembler
from sglang.srt.mem_cache.hybrid_cache.hybrid_cache_controller import HybridCacheController
from sglang.srt.mem_cache.memory_pool import (
    DSATokenToKVPool,
    MambaPool,
    MHATokenToKVPool,
    MLATokenToKVPool,
)
from sglang.srt.mem_cache.memory_pool_host import DeepSeekV4PagedHostPool, LogicalHostPool
from sglang.srt.mem_cache.pool_host.base import host_memory_budget_scope
from sglang.srt.mem_cache.pool_host.group import HostPoolGroup
from sglang.srt.mem_cache.utils import get_storage_hash_str
from sglang.srt.runtime_context import get_parallel

BACK_END = {
    "backend_name": "npukit",
    "module_path": "npukit.connectors.sglang",
    "class_name": "NpukitStorage",
}
HEADS = 4
WINDOW_PAGES = 2
TRAILING = {PoolName.SWA: WINDOW_PAGES, PoolName.MAMBA: 1}
COMMON = {"layer_num": 2, "device": "cpu", "enable_memory_saver": False}


def entry(name, host, device=None):
    return assembler.build_pool_entry(
        name=name,
        host_pool=host,
        device_pool=device,
        layer_mapping={0: 0, 1: 1},
        transfer_layer_id_max=2,
        is_anchor=name == PoolName.KV,
    )


def attention(name, device):
    host = assembler.build_kv_host_pool(kv_pool=device, page_size=device.page_size)
    return entry(name, host, device)


def mha(ranks):
    return MHATokenToKVPool(1024, PAGE_TOKENS, torch.float16, HEADS // ranks, 16, **COMMON)


def mla():
    return MLATokenToKVPool(1024, PAGE_TOKENS, torch.float16, 96, 32, **COMMON)


def mamba(ranks):
    sizes = {"intermediate_size": 32, "n_groups": 2, "num_heads": 4, "head_dim": 8}
    shape = Mamba2StateShape.create(tp_world_size=ranks, state_size=8, conv_kernel=4, **sizes)
    device = MambaPool(
        size=16,
        spec_state_size=0,
        cache_params=Mamba2CacheParams(shape=shape, layers=[0, 1]),
        mamba_layer_ids=[0, 1],
        device="cpu",
    )
    info = device.get_device_pool_infos()[0]
    host = assembler.build_mamba_host_pool(device, info, host_size=0, layout="page_first")
    return entry(PoolName.MAMBA, host, device)


def sparse():
    device = DSATokenToKVPool(
        4096, 64, 96, torch.float16, 32, index_head_dim=128, kv_cache_dim=128, **COMMON
    )
    config = assembler.prepare_host_pool_config(
        root=device,
        full_layer_mapping={0: 0, 1: 1},
        transfer_layer_id_max=2,
        transfer_page_size=64,
        packed_draft_device_pools=(),
    )
    return assembler.build_host_pool_group(config=config).entries


def compressed():
    layers = [torch.zeros(64, 256, dtype=torch.uint8) for _ in range(2)]
    side = DeepSeekV4PagedHostPool("c4", layers, 256, 64, PAGE_TOKENS, "page_first")
    main = LogicalHostPool(1024, PAGE_TOKENS, "page_first")
    return [entry(PoolName.KV, main, mla()), entry(PoolName.DEEPSEEK_V4_C4, side)]


MODELS = {
    "full": lambda ranks: [attention(PoolName.KV, mha(ranks))],
    "mla": lambda ranks: [attention(PoolName.KV, mla())],
    "window": lambda ranks: [attention(name, mha(ranks)) for name in (PoolName.KV, PoolName.SWA)],
    "mamba": lambda ranks: [attention(PoolName.KV, mha(ranks)), mamba(ranks)],
    "mla_mamba": lambda ranks: [attention(PoolName.KV, mla()), mamba(ranks)],
    "mla_draft": lambda ranks: [
        attention(PoolName.KV, mla()),
        attention(PoolName.DRAFT, mha(ranks)),
    ],
    "sparse": lambda ranks: sparse(),
    "compressed": lambda ranks: compressed(),
}


class Server:
    """Plays the scheduler's part. `weights` decides the bytes that the model would compute."""

    def __init__(self, model, weights, rank, ranks, options):
        self.weights, self.rank, self.ranks = weights, rank, ranks
        self.pools = HostPoolGroup(MODELS[model](ranks))
        self.is_latent = isinstance(self.pools.anchor_entry.device_pool, MLATokenToKVPool)
        self.page = self.pools.page_size
        device = self.pools.anchor_entry.device_pool
        allocator = PagedTokenToKVPoolAllocator(
            device.size, self.page, device.dtype, "cpu", device, need_sort=False
        )
        self.controller = HybridCacheController(
            allocator,
            self.pools,
            self.page,
            torch.distributed.group.WORLD,
            threading.Event(),
            io_backend="kernel",
            storage_backend="dynamic",
            model_name="tiny",
            storage_backend_extra_config=BACK_END | options,
        )
        self.sides = [name for name in self.pools.entry_map if name != PoolName.KV]

    def save(self, pages, start=0):
        """Saves a node of the prefix tree: these pages, and the window or state at their end."""
        tokens = list(range(pages * self.page))
        hashes = get_storage_hash_str(tokens, page_size=self.page)[start:]
        slots = self.pools.get_pool(PoolName.KV).alloc(len(hashes) * self.page)
        transfers = [self._transfer(name, hashes) for name in self.sides]
        for name, keys, indices in self._parts(hashes, slots, transfers):
            host = self.pools.get_pool(name)
            for key, index in zip(keys, indices[:: host.page_size].tolist(), strict=True):
                host.set_from_flat_data_page(index, self._computed(name, key))
        self.controller.write_storage(slots, tokens, hashes, extra_pools=transfers or None)
        return self.controller.ack_backup_queue.get(timeout=30).completed_tokens // self.page

    def load(self, pages, request="request", before_read=None):
        """Gives how many pages of the prompt arrive, and checks all their bytes."""
        controller, tokens = self.controller, list(range(pages * self.page))
        transfers = [self._transfer(name, ["__placeholder__"] * pages) for name in self.sides]
        controller.prefetch(CacheRequestHandle(request, 0), tokens, extra_pools=transfers or None)
        operation = controller.prefetch_hit_queue.get(timeout=30)
        if not (found := operation.storage_hit_count):
            return 0
        if before_read:
            before_read()
        self.pools.get_pool(PoolName.KV).alloc(3 * self.page)  # So that the slots differ.
        operation.host_indices = controller.alloc_prefetch_host_buffers(operation, found)
        controller.prefetch_buffer.put(operation)
        loaded, hits = 0, {}
        while not (ack := controller.ack_prefetch_queue.get(timeout=30)).completed_req:
            loaded = loaded if ack.completed_tokens is None else ack.completed_tokens
            hits = ack.pool_hits or hits
        own = [transfer for transfer in transfers if not transfer.indices_from_pool]
        if loaded < found or any(hits.get(t.name) != len(t.keys) for t in own):
            return 0
        parts = self._parts(operation.hash_value, operation.host_indices, transfers)
        for name, keys, indices in parts:
            host = self.pools.get_pool(name)
            for key, index in zip(keys, indices[:: host.page_size].tolist(), strict=True):
                got, expected = host.get_data_page(index), self._computed(name, key)
                assert torch.equal(got.view(torch.uint8), expected.view(torch.uint8)), name
        return found // self.page

    def _transfer(self, name, hashes):
        if name not in TRAILING:
            return PoolTransfer(name, indices_from_pool=PoolName.KV)
        host, keys = self.pools.get_pool(name), hashes[-TRAILING[name] :]
        slots = host.alloc(len(keys) * host.page_size)
        return PoolTransfer(name, slots, keys=keys, hit_policy=PoolHitPolicy.TRAILING_PAGES)

    def _parts(self, hashes, slots, transfers):
        if not isinstance(self.pools.get_pool(PoolName.KV), LogicalHostPool):
            yield PoolName.KV, hashes, slots
        for side in transfers:
            is_own = not side.indices_from_pool
            yield side.name, side.keys if is_own else hashes, side.host_indices if is_own else slots

    def _computed(self, name, key):
        host = self.pools.get_pool(name)
        like = host.get_data_page(0)
        if host.layout == "page_head":
            heads = range(self.rank * host.head_num, (self.rank + 1) * host.head_num)
            parts = [(side, head) for side in "KV" for head in heads]
        else:
            is_same = self.is_latent and name not in (PoolName.MAMBA, PoolName.DRAFT)
            parts = [None if is_same else (self.rank, self.ranks)]
        seeds = [repr((self.weights, str(name), key, part)).encode() for part in parts]
        data = b"".join(hashlib.shake_128(s).digest(like.nbytes // len(parts)) for s in seeds)
        return torch.frombuffer(bytearray(data), dtype=like.dtype)


def _rank(script, model, weights, rank, ranks, meeting, options):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=ranks)
    place = {"pp_rank": 0, "pp_size": 1}
    for group in ("tp", "attn_tp", "moe_tp"):
        place |= {f"{group}_rank": rank, f"{group}_size": ranks}
    with ExitStack() as stack:
        stack.enter_context(get_parallel().override(attn_dcp_size=1, attn_dcp_rank=0, **place))
        stack.enter_context(host_memory_budget_scope(1 << 30))  # Or it wants 10 GiB to spare.
        # Only an accelerator's driver can pin memory.
        driver = stack.enter_context(mock.patch("torch.cuda.cudart"))()
        driver.cudaHostRegister.return_value = driver.cudaHostUnregister.return_value = 0
        server = Server(model, weights, rank, ranks, options)
        result = script(server)
        torch.distributed.barrier()
        server.controller.detach_storage_backend()
        return result


def serve(folder, script, model="full", *, weights=1, ranks=1, options=None, **settings):
    """Runs `script` in each rank of a new server, and gives what they all return."""
    meeting = folder / f"meeting-{os.urandom(4).hex()}"
    settings = {"hicache_mem_layout": "page_first", "hicache_ratio": 2} | settings
    with (
        configure(folder / "tiny", bytes([weights]), **settings),
        mock.patch.dict(globals(), _script=script),  # A fork can run a lambda, which has no pickle.
        ProcessPoolExecutor(ranks, forking) as processes,
    ):
        arguments = [(model, weights, rank, ranks, meeting, options or {}) for rank in range(ranks)]
        first, *others = [r.result(60) for r in [processes.submit(_run, *a) for a in arguments]]
    assert all(other == first for other in others)
    return first


def _run(*arguments):
    return _rank(globals()["_script"], *arguments)
