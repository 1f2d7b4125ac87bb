"""vLLM's connector interface, passed on to the scheduler's half or to a worker's."""

from collections.abc import Mapping

from vllm.config import KVTransferConfig, VllmConfig
from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorRole,
    SupportsHMA,
)
from vllm.logger import init_logger
from vllm.v1.core.kv_cache_manager import KVCacheBlocks
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.kv_cache_interface import KVCacheConfig
from vllm.v1.request import Request

from npukit.connectors.keys import Bypass
from npukit.connectors.vllm import compat
from npukit.connectors.vllm.engine_core import is_called_by_multi_connector
from npukit.connectors.vllm.identity import check_engine
from npukit.connectors.vllm.messages import Shard, Step
from npukit.connectors.vllm.options import Options
from npukit.connectors.vllm.scheduler import SchedulerSide
from npukit.connectors.vllm.worker import LayerCaches, WorkerSide

_logger = init_logger("vllm.npukit")


# Without SupportsHMA, vLLM would turn its hybrid allocator off even for a model that bypasses us.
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
        self._may_reply = not is_called_by_multi_connector()
        policy = self._kv_transfer_config.kv_load_failure_policy
        if role == KVConnectorRole.SCHEDULER and policy != "recompute":
            _logger.warning(
                "A request will fail if npukit evicts a block between its look-up and its load. "
                'Add "kv_load_failure_policy": "recompute" to --kv-transfer-config.'
            )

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
            self._scheduler = SchedulerSide(config, cache, self._options, metadata.values())
        except Bypass as reason:
            _logger.warning("This engine bypasses npukit, because %s.", reason)

    set_xfer_handshake_metadata = set_xfer_handshake_metadata_pp_aware

    def may_load_async(self, request: Request) -> bool:
        return self._scheduler is not None

    def get_num_new_matched_tokens(
        self, request: Request, num_computed_tokens: int
    ) -> tuple[int, bool]:
        side = self._scheduler
        tokens = side.matched_tokens(request, num_computed_tokens) if side else 0
        return tokens, tokens > 0

    def update_state_after_alloc(
        self, request: Request, blocks: KVCacheBlocks, num_external_tokens: int
    ) -> None:
        if self._scheduler:
            self._scheduler.count_admitted(request, num_external_tokens)
        if self._scheduler and num_external_tokens:
            self._scheduler.plan_load(request, blocks.get_block_ids()[0], num_external_tokens)

    def build_connector_meta(self, scheduler_output: SchedulerOutput) -> Step:
        return self._scheduler.plan_step(scheduler_output) if self._scheduler else Step()

    def request_finished(
        self, request: Request, block_ids: object
    ) -> tuple[bool, dict[str, str] | None]:
        if self._scheduler is None:
            return False, None
        error = self._scheduler.retain_error(request)
        reply = {"retain_error": error} if error and self._may_reply else None
        return self._scheduler.finish(request), reply

    request_finished_all_groups = request_finished

    def reset_cache(self) -> bool:
        """Leaves the pool to the other engines, and never reads its present blocks again."""
        if self._scheduler:
            self._scheduler.reset()
        return True

    # A worker's calls.

    def register_kv_caches(self, kv_caches: LayerCaches) -> None:
        config, cache = self._vllm_config, self._kv_cache_config
        if self._worker:
            self._worker.close()
            self._worker = None
        try:
            check_engine(config, cache)
            worker = self._worker = WorkerSide(config, cache, self._options, kv_caches)
            self._shard = Shard(config.parallel_config.rank, worker.suffix, worker.backends)
        except Bypass as reason:
            self._shard = Shard(config.parallel_config.rank, problem=str(reason))

    def unregister_kv_caches(self) -> None:
        if self._worker:
            self._worker.drain()

    def get_handshake_metadata(self) -> Shard | None:
        return self._shard

    def handle_preemptions(self, kv_connector_metadata: Step) -> None:
        if self._worker:
            self._worker.give_up_blocks(kv_connector_metadata)

    def start_load_kv(self, forward_context: object, **kwargs: object) -> None:
        if self._worker:
            step = self._get_connector_metadata()
            self._worker.give_up_blocks(step)  # Not every model runner calls handle_preemptions.
            self._worker.start_loads(step)

    def wait_for_layer_load(self, layer_name: str) -> None:
        """A request runs only after its load has ended."""

    def save_kv_layer(self, *layer: object, **kwargs: object) -> None:
        """Blocks are saved whole, so that a step can run as one graph."""

    def wait_for_save(self) -> None:
        if self._worker and self.has_connector_metadata():
            self._worker.start_saves(self._get_connector_metadata())

    def get_finished(self, finished_req_ids: set[str]) -> tuple[set[str], set[str]]:
        return self._worker.take_done() if self._worker else (set(), set())

    def get_block_ids_with_load_errors(self) -> set[int]:
        return self._worker.take_failed_blocks() if self._worker else set()
