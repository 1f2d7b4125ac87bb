"""Stands in for the NPU worker: a model whose KV cache is in simulated device memory.

A block's bytes follow from the tokens up to its end, its layer, its rank and the weights. So the
model can check every block that it did not compute, at the moment when attention would read it.
"""

import ctypes
import hashlib
import math
from pathlib import Path

import torch
import torch_npu
from releases import IS_STABLE, AttentionSpec, attention_transfer_window
from vllm.config import set_current_vllm_config
from vllm.distributed import get_tp_group, init_distributed_environment, initialize_model_parallel
from vllm.distributed.kv_transfer import ensure_kv_transfer_initialized, get_kv_transfer_group
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.worker.gpu.kv_connector import ActiveKVConnector
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

TO_DEVICE, TO_HOST = 1, 2
RELAXED = 2


class DeviceCache:
    """One layer's keys or values. `tensor` has the device's address, and faults if it is read."""

    def __init__(self, shape, dtype):
        self.size = math.prod(shape) * dtype.itemsize
        self.block_bytes = self.size // shape[0]
        pointer = ctypes.c_void_p()
        assert (
            torch_npu.acl().aclrtMalloc(ctypes.byref(pointer), ctypes.c_size_t(self.size), 0) == 0
        )
        memory = (ctypes.c_uint8 * self.size).from_address(pointer.value)
        self.tensor = torch.frombuffer(memory, dtype=dtype).view(shape)

    def address(self, block):
        return self.tensor.data_ptr() + block * self.block_bytes

    def write(self, block, content):
        _copy(self.address(block), content, len(content), TO_DEVICE)

    def read(self, block):
        content = ctypes.create_string_buffer(self.block_bytes)
        _copy(content, self.address(block), self.block_bytes, TO_HOST)
        return content.raw


def _copy(to, source, size, kind):
    """The model's own copies are exempt from a capture. The store's on this thread are not."""
    acl, mode, size = torch_npu.acl(), ctypes.c_int(RELAXED), ctypes.c_size_t(size)
    to, source = (ctypes.cast(each, ctypes.c_void_p) for each in (to, source))
    assert acl.aclmdlRICaptureThreadExchangeMode(ctypes.byref(mode)) == 0
    assert acl.aclrtMemcpy(to, size, source, size, kind) == 0
    assert acl.aclmdlRICaptureThreadExchangeMode(ctypes.byref(mode)) == 0


class SimulatedWorker(WorkerBase):
    def __init__(self, config, rank, rendezvous):
        super().__init__(config, rank, rank, rendezvous)
        parallel = config.parallel_config
        torch.npu.set_device(rank)
        with set_current_vllm_config(config):
            init_distributed_environment(parallel.world_size, rank, rendezvous, rank, "gloo")
            initialize_model_parallel(
                parallel.tensor_parallel_size,
                parallel.pipeline_parallel_size,
                decode_context_model_parallel_size=parallel.decode_context_parallel_size,
            )
        layers = range(*self.model_config.get_layers_start_end_indices(parallel))
        self._layers = [f"model.layers.{layer}.self_attn.attn" for layer in layers]
        self._spec = AttentionSpec(
            block_size=self.cache_config.block_size,
            num_kv_heads=self.model_config.get_num_kv_heads(parallel),
            head_size=self.model_config.get_head_size(),
            dtype=self.model_config.dtype,
        )
        # Ranks with the same KV head hold the same bytes, unless they share out its tokens.
        tp, dcp = parallel.tensor_parallel_size, parallel.decode_context_parallel_size
        self._shard = (rank % tp * self.model_config.get_total_num_kv_heads() // tp, rank % dcp)
        self._block_tokens = self._spec.block_size * dcp
        self._requests = {}
        self.reload_weights()
        self.wrong_blocks = []
        """Each block that was read with other bytes than its own, and not reported as failed."""

    def reload_weights(self):
        self._weights = Path(self.model_config.model, "model.safetensors").read_bytes()

    def get_kv_cache_layer_configs(self):
        return dict.fromkeys(self._layers, FullAttentionManager.layer_config(self._spec))

    def get_kv_cache_spec(self):
        return dict.fromkeys(self._layers, self._spec)

    def get_supported_kv_cache_layouts(self):
        return ["LBNHC"]

    def determine_available_memory(self):
        return 64 * len(self._layers) * self._spec.page_size_bytes

    def initialize_from_config(self, kv_cache_configs):
        config, spec = kv_cache_configs[self.rank], self._spec
        shape = (config.num_blocks, spec.block_size, spec.num_kv_heads, spec.head_size)
        self.caches = {
            name: [DeviceCache(shape, spec.dtype) for _ in "kv"] for name in self._layers
        }
        tensors = {name: tuple(c.tensor for c in pair) for name, pair in self.caches.items()}
        ensure_kv_transfer_initialized(self.vllm_config, config)
        self.connector = get_kv_transfer_group()
        self._hooks = ActiveKVConnector(self.vllm_config, tensors)

    def compile_or_warm_up_model(self):
        return CompilationTimes(0, 0)

    def get_kv_connector_handshake_metadata(self):
        return None

    def execute_model(self, step):
        if not step.total_num_scheduled_tokens:
            return self._hooks.no_forward(step)
        work = list(self._work_of(step))
        self._hooks.pre_forward(step)
        wrong = []
        for name in self._layers:
            self.connector.wait_for_layer_load(name)
            for request, start, end in work:
                wrong += self._attend(name, request, start, end)
            with attention_transfer_window():
                pass
            self.connector.save_kv_layer(name, None, None)
            get_tp_group().barrier()  # A layer's all-reduce keeps its ranks in step.
        if not IS_STABLE:
            self._hooks.finish_forward()
        transfers = self._hooks.post_forward(step.finished_req_ids)
        failed = () if IS_STABLE else transfers.failed_recving
        self.wrong_blocks += [
            (self.rank, request, name, block)
            for request, name, block in wrong
            if block not in transfers.invalid_block_ids and request not in failed
        ]
        requests = [request for request, _, _ in work]
        places = {"req_id_to_index": {r: i for i, r in enumerate(requests)}} if IS_STABLE else {}
        return ModelRunnerOutput(
            req_ids=requests,
            sampled_token_ids=[[0] * (end >= len(self._requests[r][0])) for r, _, end in work],
            kv_connector_output=transfers,
            **places,
        )

    def settle(self):
        """Waits for the last step's saves, then spoils the cache, so that only a load can hit."""
        if not IS_STABLE:  # There each step waits for its own.
            self.connector.connector_worker.wait_for_previous_save()
        for pair in self.caches.values():
            for cache in pair:
                cache.write(0, b"\xee" * cache.size)
        assert torch_npu.acl().npukit_sim_count(b"violations") == 0
        return self.wrong_blocks

    def shutdown(self):
        self.connector.shutdown()

    def _work_of(self, step):
        """Each request, with the first token that it computes now and the one past its last."""
        starts = {}
        for new in step.scheduled_new_reqs:
            self._requests[new.req_id] = (new.prompt_token_ids, list(new.block_ids[0]))
            starts[new.req_id] = new.num_computed_tokens
        old = step.scheduled_cached_reqs
        for request, blocks, start in zip(
            old.req_ids, old.new_block_ids, old.num_computed_tokens, strict=True
        ):
            self._requests[request][1].extend(blocks[0] if blocks else [])
            starts[request] = start
        for request, start in starts.items():
            yield request, start, start + step.num_scheduled_tokens[request]

    def _attend(self, name, request, start, end):
        """Checks the blocks before `start`, fills those up to `end`, and yields the wrong ones."""
        tokens, blocks = self._requests[request]
        for index, block in enumerate(blocks[: math.ceil(end / self._block_tokens)]):
            first, last = index * self._block_tokens, (index + 1) * self._block_tokens
            for kind, cache in zip("kv", self.caches[name], strict=True):
                seed = repr((name, kind, self._shard, self._weights, tokens[:last])).encode()
                content = hashlib.shake_128(seed).digest(cache.block_bytes)
                if first < start and cache.read(block) != content:
                    yield request, name, block
                if last > start:
                    cache.write(block, content)
