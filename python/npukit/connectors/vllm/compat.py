"""Where vLLM 0.23 differs from the current release. The stable vLLM-Ascend needs 0.23."""

from collections.abc import Callable, Mapping, Sequence

from vllm.config import VllmConfig
from vllm.distributed.kv_transfer import get_kv_transfer_group
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1
from vllm.v1.core import kv_cache_utils
from vllm.v1.core.block_pool import BlockPool
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine.core import EngineCore
from vllm.v1.kv_cache_interface import KVCacheConfig, KVCacheSpec
from vllm.v1.request import Request
from vllm.v1.worker.worker_base import WorkerBase

try:
    from vllm.v1.metrics.cache_hit_source import CacheHitSource

    HOST_HIT_SOURCE = CacheHitSource.HOST
except ImportError:  # 0.23 has no metrics by tier.
    HOST_HIT_SOURCE = None

# It has no hooks for the blocks of a hybrid model, nor one form for every back end's tensors.
IS_OLDEST = not hasattr(KVCacheConfig, "prefix_cacheable_group_ids")


def layer_specs(cache: KVCacheConfig, group_id: int = 0) -> list[KVCacheSpec]:
    """Gives one for each layer of the group. 0.23 may give a group one spec for all."""
    group = cache.kv_cache_groups[group_id]
    spec = getattr(group, "kv_cache_spec", group)
    by_layer = getattr(spec, "kv_cache_specs", None)
    return [spec] * len(group.layer_names) if by_layer is None else list(by_layer.values())


def keeps_every_block(cache: KVCacheConfig) -> bool:
    """0.23 tells the kind of attention by the spec's class, and not by a manager."""
    kinds = [{base.__name__ for base in type(spec).__mro__} for spec in layer_specs(cache)]
    return all("FullAttentionSpec" in k and "SinkFullAttentionSpec" not in k for k in kinds)


def is_replicated(spec: KVCacheSpec) -> bool:
    """Whether all tensor-parallel ranks hold the same bytes. 0.23 tells that by the class."""
    if IS_OLDEST:
        return type(spec).__name__.endswith("MLAAttentionSpec")
    return getattr(spec, "max_tp_shards", None) == 1 or getattr(spec, "tp_replicated", False)


def calculates_kv_scales(config: VllmConfig) -> bool:
    """Only 0.23 has this option."""
    return getattr(config.cache_config, "calculate_kv_scales", False)


def lookahead_tokens(config: VllmConfig, has_draft: bool) -> int:
    """0.23 does not say how many following tokens a draft model's blocks have seen."""
    return getattr(config, "num_hash_lookahead_tokens", int(has_draft))


def hashed_ahead(pool: BlockPool) -> int:
    """How many following tokens vLLM's own hash of a block covers. In 0.23 it covers none."""
    return getattr(pool, "num_hash_lookahead_tokens", 0)


def event_extra_keys(pool: BlockPool, request: Request, start: int, end: int) -> object:
    """What a block's hash covers beside tokens. 0.23 has the same form in hashes and events."""
    if IS_OLDEST:
        return kv_cache_utils.generate_block_hash_extra_keys(request, start, end, 0)[0]
    keys, _ = pool.generate_event_extra_keys(request, start, end, 0)
    return kv_cache_utils.to_event_extra_keys([keys])[0]


def skips_prefix_cache(request: Request) -> bool:
    """0.23 asks a connector even for a request that must be computed whole."""
    names = "skip_reading_prefix_cache", "skip_reading_external_kv"
    return any(getattr(request, name, False) for name in names)


def offered_states(output: SchedulerOutput) -> Mapping[str, Sequence[tuple[int, int, int]]]:
    """0.23 offers no recurrent states."""
    state = getattr(output, "kv_connector_block_state", None)
    return state.boundary_state_offloads if state else {}


def step_while(scheduler: Scheduler, has_work: Callable[[], bool]) -> None:
    """0.23 does not ask a connector whether an idle engine must go on stepping."""
    if not hasattr(KVConnectorBase_V1, "has_pending_push_work"):
        has_finished = scheduler.has_finished_requests
        scheduler.has_finished_requests = lambda: has_finished() or has_work()


def _end_copies(worker: WorkerBase) -> None:
    group = get_kv_transfer_group()
    for connector in getattr(group, "_connectors", [group]):  # A MultiConnector has several.
        if hasattr(connector, "unregister_kv_caches"):
            connector.unregister_kv_caches()


def end_copies_before_sleep(core: EngineCore) -> None:
    """0.23 frees the KV cache for a sleep without telling the connector."""
    if not hasattr(KVConnectorBase_V1, "unregister_kv_caches"):
        core.model_executor.collective_rpc(_end_copies)
