"""vLLM's scheduler and its workers' connector hooks, around a stand-in for the model.

The stand-in writes, for each token, bytes that depend on every earlier token, the layer, the rank
and whatever else makes two models differ. Before it does, it checks all the bytes that attention
would read. So a wrong block fails the test in the step that would have used it.
"""

import copy
import json
import pickle
import random
import time
import zlib
from dataclasses import dataclass, field
from itertools import accumulate, count

import torch
from vllm import SamplingParams
from vllm.config import KVTransferConfig
from vllm.distributed.kv_transfer import kv_transfer_state
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.distributed.kv_transfer.kv_connector.utils import KVOutputAggregator
from vllm.distributed.kv_transfer.kv_connector.v1 import KVConnectorRole
from vllm.engine.arg_utils import EngineArgs
from vllm.utils.hashing import sha256
from vllm.v1.core import kv_cache_planning, kv_cache_utils
from vllm.v1.core.encoder_cache_manager import EncoderCacheManager
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager, MambaManager
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus
from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.worker.gpu.kv_connector import ActiveKVConnector
from vllm.v1.worker.utils import allocate_kv_cache

IS_0_35 = not hasattr(kv_cache_planning, "plan_kv_cache")
BLOCK = 16
SPEC = AttentionSpec(block_size=BLOCK, num_kv_heads=2, head_size=8, dtype=torch.float16)
FULL_ATTENTION = [FullAttentionManager.layer_config(SPEC)] * 4
BLOCK_BYTES = 4 * SPEC.page_size_bytes


def prompt(length, seed=0):
    return random.Random(seed).choices(range(1000), k=length)


def write_model(folder, weights=b"weights"):
    folder.mkdir(exist_ok=True)
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": 1000}
    config |= {
        "dtype": "float16",
        "hidden_size": 64,
        "num_attention_heads": 8,
        "num_hidden_layers": 4,
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").write_bytes(weights)
    return folder


@dataclass
class Job:
    request: Request
    flavour: int  # Stands for what the tokens do not show: the weights, an adapter, an image.
    computed: int = 0  # Tokens that the model has run, in all.
    tables: list = field(default_factory=list)
    tokens: list = field(default_factory=list)
    reply: dict | None = None  # Its `kv_transfer_params`.


def parameters(**given):
    """The arguments for a request with these `kv_transfer_params`."""
    return {"sampling": {"extra_args": {"kv_transfer_params": given}}}


class Worker:
    def __init__(self, config, cache, rank, first_head, split_kv, kernel_block_size):
        config = copy.copy(config)
        config.parallel_config = copy.copy(config.parallel_config)
        config.parallel_config.rank = rank
        self.first_head, self.groups = first_head, cache.kv_cache_groups
        layout = config.cache_config.get_resolved_kv_cache_layout()
        sizes = kernel_block_size and [kernel_block_size]
        registered = allocate_kv_cache(cache, torch.device("cpu"), layout, sizes)
        self.caches = {name: [tensor] for name, tensor in registered.items()}
        if split_kv:  # [block, token, head, width] for each of K and V, as vLLM-Ascend has them.
            registered = {
                name: tuple(half.transpose(1, 2).contiguous() for half in tensor.chunk(2, -1))
                for name, tensor in registered.items()
            }
            self.caches = {
                name: [half.transpose(1, 2) for half in halves]
                for name, halves in registered.items()
            }
        self.connector = KVConnectorFactory.create_connector(config, KVConnectorRole.WORKER, cache)
        kv_transfer_state._KV_CONNECTOR_AGENT = self.connector  # One per process, in an engine.
        given = (registered,) if IS_0_35 else (cache, registered, None)
        self.hooks = ActiveKVConnector(config, *given)
        kv_transfer_state._KV_CONNECTOR_AGENT = None

    def forward(self, job, start, stop):
        history = accumulate(job.tokens[:stop], _mix, initial=job.flavour)
        states = torch.tensor(list(history)[1:])[:, None, None]
        for group, table in zip(self.groups, job.tables, strict=True):
            if not group.prefix_cacheable:
                continue
            read, written = _positions(group, start, stop)
            for name, spec in group.kv_cache_specs.items():
                for half, tensor in enumerate(self.caches[name]):
                    cache = tensor.view(torch.int16)
                    _, heads, _, width = cache.shape
                    place = self.first_head * width + torch.arange(heads * width).view(heads, width)
                    place += zlib.crc32(repr((name, half)).encode())
                    old, right = _slots(cache, spec, table, read)
                    assert torch.equal(cache[old], (states[right] * place % 32749).short()), name
                    new, right = _slots(cache, spec, table, written)
                    cache[new] = (states[right] * place % 32749).short()


def _positions(group, start, stop):
    """The tokens whose bytes a step reads, and those whose bytes it writes."""
    parameters, first = group.manager_config.params, 0
    if group.manager_cls is MambaManager:
        return torch.arange(max(0, start - 1), start), torch.tensor([stop - 1])
    if window := getattr(parameters, "sliding_window", None):
        first = max(0, start - window + 1)
    if chunk := getattr(parameters, "attention_chunk_size", None):
        first = start - start % chunk
    return torch.arange(first, start), torch.arange(start, stop)


def _slots(cache, spec, table, positions):
    """An index into the cache, and the tokens that it holds: a compressed one skips some."""
    size, tokens_each = cache.shape[2], spec.tokens_per_state
    if tokens_each > 0:
        positions = positions[(positions + 1) % tokens_each == 0]
    within = positions % spec.block_size // tokens_each if tokens_each > 0 else 0
    blocks = torch.tensor(table)[positions // spec.block_size]
    assert blocks.all(), "the null block"
    slots = blocks * spec.num_states + within
    return (slots // size, slice(None), slots % size), positions


def _mix(state, token):
    return (state * 31 + token + 1) % 1_000_003


def _plan_caches(*arguments):
    """Gives the scheduler's, and each worker's."""
    if not IS_0_35:
        return kv_cache_planning.plan_kv_cache(*arguments)
    caches = kv_cache_planning.get_kv_cache_configs(*arguments)
    return kv_cache_utils.generate_scheduler_kv_cache_config(caches), caches


class Engine:
    def __init__(
        self,
        model,
        flag,
        *,
        layers=FULL_ATTENTION,
        layout="LBNHC",
        blocks=64,
        tp=1,
        pp=1,
        overlap=False,
        lookahead=0,
        replicated=False,
        kv_heads=None,
        split_kv=False,
        kernel_block_size=None,
        after_loading=lambda: None,
        **arguments,
    ):
        arguments = {"max_model_len": 256, "dtype": "float16", "max_num_seqs": 8, **arguments}
        if kv_heads:
            arguments["hf_overrides"] = {"num_key_value_heads": kv_heads} | arguments.get(
                "hf_overrides", {}
            )
        self.config = config = EngineArgs(
            model=str(model),
            skip_tokenizer_init=True,
            enforce_eager=True,
            block_size=BLOCK,
            num_gpu_blocks_override=blocks,
            tensor_parallel_size=tp,
            pipeline_parallel_size=pp,
            kv_transfer_config=KVTransferConfig(**flag),
            **arguments,
        ).create_engine_config()
        config.cache_config.kv_cache_layout = layout
        config.num_hash_lookahead_tokens = lookahead
        config.scheduler_config.async_scheduling = overlap
        self.flavour = sum(zlib.crc32(file.read_bytes()) for file in model.glob("*.safetensors"))
        after_loading()

        named = [(f"model.layers.{i}.attn", layer) for i, layer in enumerate(layers)]
        each = len(named) // pp
        by_rank = [dict(named[s * each : (s + 1) * each]) for s in range(pp) for _ in range(tp)]
        groups = kv_cache_planning.get_global_kv_cache_groups(config, by_rank)
        cache, caches = _plan_caches(config, by_rank, [1 << 30] * tp * pp, groups)
        heads = 0 if replicated else kv_heads or 100 * tp
        self.workers = [
            Worker(config, own, rank, rank % tp * heads // tp, split_kv, kernel_block_size)
            for rank, own in enumerate(caches)
        ]
        config.cache_config.num_gpu_blocks = cache.num_blocks
        block_size, self.hash_size = kv_cache_utils.resolve_kv_cache_block_sizes(cache, config)
        self.scheduler = (AsyncScheduler if overlap else Scheduler)(
            vllm_config=config,
            kv_cache_config=cache,
            structured_output_manager=StructuredOutputManager(config),
            block_size=block_size,
            hash_block_size=self.hash_size,
        )
        # Room for images, which a text model's scheduler does not have.
        self.scheduler.max_num_encoder_input_tokens = 256
        self.scheduler.encoder_cache_manager = EncoderCacheManager(256)
        shards = [worker.connector.get_handshake_metadata() for worker in self.workers]
        self.scheduler.connector.set_xfer_handshake_metadata_pp_aware(
            {divmod(rank, tp): _sent(shard) for rank, shard in enumerate(shards)}
        )
        self.aggregator = KVOutputAggregator.from_connector(self.scheduler.connector, tp * pp)
        kv_cache_utils.init_none_hash(sha256)
        self.jobs, self.ids, self.in_flight, self.depth = {}, count(), [], int(overlap)

    def add(self, tokens, new_tokens=1, flavour=0, sampling=None, **arguments):
        request = Request(
            f"request-{next(self.ids)}",
            tokens,
            SamplingParams(max_tokens=new_tokens, ignore_eos=True, **(sampling or {})),
            None,
            block_hasher=kv_cache_utils.get_request_block_hasher(
                self.hash_size, sha256, self.config.num_hash_lookahead_tokens
            ),
            **arguments,
        )
        job = Job(request, self.flavour + flavour, tokens=list(request.all_token_ids))
        self.jobs[request.request_id] = job
        self.scheduler.add_request(request)
        return job

    def abort(self, request_id):
        self.scheduler.finish_requests(request_id, RequestStatus.FINISHED_ABORTED)

    def step(self, after_look_up=lambda: None):
        plan = self.scheduler.schedule()
        after_look_up()
        self.in_flight.append((plan, self._execute(plan)))
        while len(self.in_flight) > (self.depth if plan.total_num_scheduled_tokens else 0):
            for batch in self.scheduler.update_from_output(*self.in_flight.pop(0)).values():
                for output in batch.outputs:
                    self.jobs[output.request_id].reply = output.kv_transfer_params

    def finish(self):
        """Steps until nothing is left to do, and checks that every block has come back."""
        deadline = time.monotonic() + 30
        while self.scheduler.has_requests() or self.in_flight:
            assert time.monotonic() < deadline, "the engine hangs"
            self.step()
            time.sleep(0)
        blocks = self.scheduler.kv_cache_manager.block_pool
        assert blocks.get_num_free_blocks() == blocks.num_gpu_blocks - 1

    def computes(self, tokens, **arguments):
        """Runs one request to its first new token, and gives how many tokens the model ran."""
        job = self.add(tokens, **arguments)
        self.finish()
        assert job.request.num_output_tokens == 1
        return job.computed

    def close(self):
        self.scheduler.shutdown()
        for worker in self.workers:
            worker.connector.shutdown()

    def _execute(self, plan):
        starts = {}
        for new in plan.scheduled_new_reqs:
            self.jobs[new.req_id].tables = copy.deepcopy(new.block_ids)
            starts[new.req_id] = new.num_computed_tokens
        cached = plan.scheduled_cached_reqs
        for index, request_id in enumerate(cached.req_ids):
            starts[request_id] = cached.num_computed_tokens[index]
            for group, added in enumerate(cached.new_block_ids[index] or ()):
                self.jobs[request_id].tables[group].extend(added)
        # In the scheduler's order, since a request may read what an earlier one writes this step.
        scheduled = plan.num_scheduled_tokens
        work = [(self.jobs[r], starts[r], starts[r] + tokens) for r, tokens in scheduled.items()]

        sent = copy.copy(plan)
        results = []
        for worker in self.workers:
            sent.kv_connector_metadata = _sent(plan.kv_connector_metadata)
            worker.hooks.pre_forward(sent)
            for job, start, stop in work:
                worker.forward(job, start, stop)
            worker.hooks.finish_forward()
            results.append(worker.hooks.post_forward(plan.finished_req_ids))

        sampled = []
        for job, start, stop in work:
            job.computed += stop - start
            if stop == len(job.tokens):
                job.tokens.append(sum(job.tokens) % 1000)
            sampled.append(job.tokens[stop : stop + 1] if stop >= job.request.num_tokens else [])
        outputs = [
            ModelRunnerOutput(
                req_ids=list(scheduled), sampled_token_ids=sampled, kv_connector_output=r
            )
            for r in results
        ]
        return self.aggregator.aggregate(outputs)


def _sent(message):
    return pickle.loads(pickle.dumps(message))
