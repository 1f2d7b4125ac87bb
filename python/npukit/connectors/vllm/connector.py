"""vLLM's connector interface, passed on to the scheduler's half or to a worker's."""

from collections.abc import Mapping

from vllm.config import KVTransferConfig, VllmConfig
from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorRole,
    SupportsHMA,
)
from vllm.logger import init_logger
from vllm.platforms import current_platform
from vllm.v1.core.kv_cache_manager import KVCacheBlocks
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.kv_cache_interface import KVCacheConfig
from vllm.v1.outputs import KVConnectorOutput
from vllm.v1.request import Request

from npukit.connectors.keys import Bypass
from npukit.connectors.vllm import compat
from npukit.connectors.vllm.engine_core import (
    calling_scheduler,
    is_called_by_multi_connector,
    other_connectors_layouts,
)
from npukit.connectors.vllm.identity import check_engine
from npukit.connectors.vllm.messages import Report, Shard, Step
from npukit.connectors.vllm.options import Options
from npukit.connectors.vllm.parts import LayerCaches, Parts
from npukit.connectors.vllm.scheduler import SchedulerSide
from npukit.connectors.vllm.worker import WorkerSide

_logger = init_logger("vllm.npukit")


class NpukitConnector(KVConnectorBase_V1, SupportsHMA):  # type: ignore[misc]
    """While neither half is set, as in an engine that bypasses the store, it does nothing."""

    requires_kv_delivery = False
    _cache_hit_source = compat.HOST_HIT_SOURCE

    def __init__(
        self, vllm_config: VllmConfig, role: KVConnectorRole, kv_cache_config: KVCacheConfig
    ) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        self._options = Options.parse(self._kv_transfer_config.kv_connector_extra_config)
        self._scheduler: SchedulerSide | None = None
        self._worker: WorkerSide | None = None
        self._shard: Shard | None = None
        # Under vLLM 0.23, a MultiConnector ends the engine if two connectors add to one reply.
        self._may_reply = not (compat.IS_OLDEST and is_called_by_multi_connector())
        self._vllm_scheduler = calling_scheduler()

    @classmethod
    def get_required_kvcache_layout(cls, vllm_config: VllmConfig) -> str | None:
        """In this one a head is one run, so that blocks can be stored by head."""
        model, is_ascend = vllm_config.model_config, current_platform.device_type == "npu"
        if compat.IS_OLDEST or is_ascend or model is None or model.use_mla:
            return None
        return None if other_connectors_layouts(cls) else "LBHNC"  # vLLM refuses two wishes.

    @classmethod
    def only_restores_canonical_kv(cls, kv_transfer_config: KVTransferConfig) -> bool:
        return True

    def shutdown(self) -> None:
        if side := self._scheduler or self._worker:
            side.close()

    # The scheduler's calls.

    def set_xfer_handshake_metadata_pp_aware(self, metadata: Mapping[object, object]) -> None:
        config, cache = self._vllm_config, self._kv_cache_config
        if self._scheduler:
            return
        try:
            check_engine(config, cache)
            if not hasattr(self._vllm_scheduler, "failed_recving_kv_req_ids"):
                raise Bypass("its scheduler is not derived from vLLM's")
            self._scheduler = SchedulerSide(
                config, cache, self._options, metadata.values(), self._vllm_scheduler
            )
        except Bypass as reason:
            _logger.warning("This engine bypasses npukit, because %s.", reason)

    set_xfer_handshake_metadata = set_xfer_handshake_metadata_pp_aware

    def may_load_async(self, request: Request) -> bool:
        return self._scheduler is not None

    def get_num_new_matched_tokens(
        self, request: Request, num_computed_tokens: int
    ) -> tuple[int | None, bool]:
        side = self._scheduler
        tokens = side.matched_tokens(request, num_computed_tokens) if side else 0
        return tokens, bool(tokens)

    def update_state_after_alloc(
        self, request: Request, blocks: KVCacheBlocks, num_external_tokens: int
    ) -> None:
        if self._scheduler:
            self._scheduler.count_admitted(request, num_external_tokens)
        if self._scheduler and num_external_tokens:
            self._scheduler.plan_load(request, blocks.get_block_ids(), num_external_tokens)

    def build_connector_meta(self, scheduler_output: SchedulerOutput) -> Step:
        return self._scheduler.plan_step(scheduler_output) if self._scheduler else Step()

    def update_connector_output(self, connector_output: KVConnectorOutput) -> None:
        if self._scheduler:
            self._scheduler.note_output(connector_output)

    def has_pending_push_work(self) -> bool:
        return self._scheduler is not None and self._scheduler.needs_steps()

    def has_pending_block_frees(self) -> bool:
        return self._scheduler is not None and self._scheduler.will_free_blocks()

    def request_finished(
        self, request: Request, block_ids: object
    ) -> tuple[bool, dict[str, str] | None]:
        reply = self._scheduler.finish(request) if self._scheduler else None
        return False, reply if reply and self._may_reply else None

    request_finished_all_groups = request_finished

    def reset_cache(self) -> bool:
        """Leaves the pool to the other engines, and never reads its present blocks again."""
        if self._scheduler:
            self._scheduler.reset()
        return True

    # A worker's calls.

    def register_kv_caches(self, kv_caches: LayerCaches) -> None:
        config, cache = self._vllm_config, self._kv_cache_config
        try:
            check_engine(config, cache)
            parts = Parts(config, cache, kv_caches)
            if self._worker:  # The scheduler still waits for its reports.
                self._worker.use(parts)
            else:
                self._worker = WorkerSide(parts, self._options)
            self._shard = parts.shard()
        except Bypass as reason:
            self._shard = Shard(config.parallel_config.rank, problem=str(reason))

    def unregister_kv_caches(self) -> None:
        if self._worker:
            self._worker.drain()

    def get_handshake_metadata(self) -> Shard | None:
        return self._shard

    def bind_connector_metadata(self, connector_metadata: Step) -> None:
        """vLLM calls start_load_kv only after the forward pass, which costs a hit a whole step."""
        super().bind_connector_metadata(connector_metadata)
        if self._worker:
            self._worker.start_loads(connector_metadata)

    def start_load_kv(self, forward_context: object, **kwargs: object) -> None:
        # Not every model runner calls wait_for_save in a step without a forward pass.
        if self._worker and not (step := self._get_connector_metadata()).runs_model:
            self._worker.start_saves(step)

    def wait_for_layer_load(self, layer_name: str) -> None:
        """A request runs only after its load has ended."""

    def save_kv_layer(self, *layer: object, **kwargs: object) -> None:
        """Blocks are saved whole, so that a step can run as one graph."""

    def wait_for_save(self) -> None:
        if self._worker and self.has_connector_metadata():
            self._worker.start_saves(self._get_connector_metadata())

    def get_finished(self, finished_req_ids: set[str]) -> tuple[set[str], set[str]]:
        return set(), self._worker.take_loaded() if self._worker else set()

    def build_connector_worker_meta(self) -> Report | None:
        return self._worker.take_report() if self._worker else None
