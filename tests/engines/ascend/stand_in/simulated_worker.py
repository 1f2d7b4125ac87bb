"""Stands in for the NPU worker: a model whose KV cache is in simulated device memory.

It checks every block that it did not compute, at the moment when a layer would read it.
"""

import os
from pathlib import Path

import torch
import torch_npu
from releases import IS_STABLE, attention_transfer_window
from simulated_layers import make_layer
from vllm.config import set_current_vllm_config
from vllm.distributed import get_tp_group, init_distributed_environment, initialize_model_parallel
from vllm.distributed.kv_transfer import ensure_kv_transfer_initialized, get_kv_transfer_group
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.worker.gpu.kv_connector import ActiveKVConnector
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase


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
        self._layers = [make_layer(config, index, rank) for index in layers]
        self._requests = {}
        self.reload_weights()
        self.wrong_blocks = []
        """Each block that was read with other bytes than its own, for an output that was kept."""

    def reload_weights(self):
        self._weights = Path(self.model_config.model, "model.safetensors").read_bytes()

    def get_kv_cache_layer_configs(self):
        return {layer.name: layer.layer_config() for layer in self._layers}

    def get_kv_cache_spec(self):
        return {layer.name: layer.spec for layer in self._layers}

    def get_supported_kv_cache_layouts(self):
        return ["LBHNC" if os.environ.get("VLLM_KV_CACHE_LAYOUT") == "HND" else "LBNHC"]

    def determine_available_memory(self):
        return 64 * sum(layer.spec.page_size_bytes for layer in self._layers)

    def initialize_from_config(self, kv_cache_configs):
        config = kv_cache_configs[self.rank]
        tensors = {layer.name: layer.allocate(config.num_blocks) for layer in self._layers}
        self.caches = {layer.name: layer.caches for layer in self._layers}
        groups = enumerate(config.kv_cache_groups)
        self._groups = {name: index for index, group in groups for name in group.layer_names}
        ensure_kv_transfer_initialized(self.vllm_config, config)
        self.connector = get_kv_transfer_group()
        self._hooks = ActiveKVConnector(self.vllm_config, tensors)

    def compile_or_warm_up_model(self):
        return CompilationTimes(0, 0)

    def get_kv_connector_handshake_metadata(self):
        return None

    def execute_model(self, step):
        # A preempted request starts again, without what it has read.
        dropped = step.preempted_req_ids or ()
        self.wrong_blocks = [wrong for wrong in self.wrong_blocks if wrong[1] not in dropped]
        if not step.total_num_scheduled_tokens:
            return self._hooks.no_forward(step)
        work = list(self._work_of(step))
        self._hooks.pre_forward(step)
        wrong = []
        for layer in self._layers:
            name = layer.name
            self.connector.wait_for_layer_load(name)
            for request, start, end in work:
                tokens, tables = self._requests[request]
                found = layer.run(self._weights, tokens, tables[self._groups[name]], start, end)
                wrong += [(request, name, block) for block in found]
            with attention_transfer_window():
                pass
            self.connector.save_kv_layer(name, None, None)
            get_tp_group().barrier()  # A layer's all-reduce keeps its ranks in step.
        if not IS_STABLE:
            self._hooks.finish_forward()
        transfers = self._hooks.post_forward(step.finished_req_ids)
        self.wrong_blocks += [
            (self.rank, request, name, block)
            for request, name, block in wrong
            if block not in transfers.invalid_block_ids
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
            self._requests[new.req_id] = (new.prompt_token_ids, [*map(list, new.block_ids)])
            starts[new.req_id] = new.num_computed_tokens
        old = step.scheduled_cached_reqs
        for request, blocks, start in zip(
            old.req_ids, old.new_block_ids, old.num_computed_tokens, strict=True
        ):
            for table, more in zip(self._requests[request][1], blocks or (), strict=False):
                table += more
            starts[request] = start
        for request, start in starts.items():
            yield request, start, start + step.num_scheduled_tokens[request]
