"""Stands in for the NPU worker: a model whose KV cache is in simulated device memory.

It checks every block that it did not compute, at the moment when a layer would read it. Wrong
bytes spread as in a real model: to all ranks, to the later layers' caches and to the output.
"""

import os
from pathlib import Path

import torch
import torch_npu
from releases import IS_STABLE, attention_transfer_window
from simulated_layers import make_layer
from torch.distributed import ReduceOp
from vllm.config import set_current_vllm_config
from vllm.distributed import (
    get_pp_group,
    get_tp_group,
    init_distributed_environment,
    initialize_model_parallel,
)
from vllm.distributed.kv_transfer import ensure_kv_transfer_initialized, get_kv_transfer_group
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.worker.gpu.kv_connector import ActiveKVConnector
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

RIGHT, WRONG = 0, 1
"""The only tokens that the model gives."""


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
        if not step.total_num_scheduled_tokens:
            return self._hooks.no_forward(step)
        work = list(self._work_of(step))
        self._hooks.pre_forward(step)
        stages, outputs = get_pp_group(), torch.full([len(work)], RIGHT)
        if not stages.is_first_rank:
            torch.distributed.recv(outputs, stages.prev_rank, stages.cpu_group)
        for layer in self._layers:
            name = layer.name
            self.connector.wait_for_layer_load(name)
            for place, (request, start, end) in enumerate(work):
                prompt, tables = self._requests[request]
                tokens, table = prompt + [RIGHT] * 64, tables[self._groups[name]]
                weights = self._weights if outputs[place] == RIGHT else b"wrong"
                if list(layer.run(weights, tokens, table, start, end)):
                    outputs[place] = WRONG
            with attention_transfer_window():
                pass
            self.connector.save_kv_layer(name, None, None)
            torch.distributed.all_reduce(outputs, ReduceOp.MAX, get_tp_group().cpu_group)
        if not stages.is_last_rank:
            torch.distributed.send(outputs, stages.next_rank, stages.cpu_group)
        if not IS_STABLE:
            self._hooks.finish_forward()
        transfers = self._hooks.post_forward(step.finished_req_ids)
        requests = [request for request, _, _ in work]
        places = {"req_id_to_index": {r: i for i, r in enumerate(requests)}} if IS_STABLE else {}
        return ModelRunnerOutput(
            req_ids=requests,
            sampled_token_ids=[
                [token] * (end >= len(self._requests[request][0]))
                for token, (request, _, end) in zip(outputs.tolist(), work, strict=True)
            ],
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
                table[0 if IS_STABLE and request in old.resumed_req_ids else len(table) :] = more
            starts[request] = start
        for request, start in starts.items():
            yield request, start, start + step.num_scheduled_tokens[request]
