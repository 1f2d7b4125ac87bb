"""vLLM-Ascend's identity. The scheduler settles it, and tells the workers of each change."""

import functools
import secrets
import weakref
from contextlib import suppress
from dataclasses import replace
from typing import Any

from npukit.connectors.keys import Bypass, digest
from npukit.connectors.namespaces import EngineIdentity, model_name
from npukit.connectors.privacy import fields_or_reason, model_id, warn_of_privacy
from npukit.connectors.vllm.adapters import Adapters
from npukit.connectors.vllm.checkpoint import checkpoint_fields
from npukit.connectors.vllm.engine_core import calling_core, run_before
from npukit.connectors.vllm.model_watch import CALLS_THAT_ONLY_READ
from vllm.config import VllmConfig
from vllm.distributed.kv_transfer import get_kv_transfer_group, has_kv_transfer_group
from vllm.v1.engine import EngineCoreRequest
from vllm.v1.engine.core import EngineCore, EngineCoreProc

from npukit_memcache.client import client
from npukit_memcache.engines import ascend_stable
from npukit_memcache.engines.ascend_loads import LoadRecovery
from npukit_memcache.engines.ascend_saves import SaveGuard, wait_for_saves
from npukit_memcache.engines.ascend_settings import ascend_fields
from npukit_memcache.engines.callers import Callers

# Any other call to the workers may change the model.
_HARMLESS_CALLS = CALLS_THAT_ONLY_READ | {
    "checkpoint_prepare",
    "checkpoint_restore",
    "handle_ft_command",
    "init_weight_transfer_engine",
    "notify_kv_cache_ready",
    "profile_prefill_latency",
    "set_kv_cache_reclaimable",
    "set_metrics_level",
    "shutdown_weight_transfer_engine",
    "update_max_model_len",
}


class _Process:
    """It outlives the client, since a worker may call `init` late, on a thread with no settings."""

    def __init__(self) -> None:
        self.instance_id: str | None = None
        self.identity = EngineIdentity("", {}, secrets.token_hex(16))
        self.namespace: str | None = None
        self.cores: weakref.WeakSet[EngineCore] = weakref.WeakSet()

    def become(self, identity: EngineIdentity, namespace: str | None = None) -> None:
        self.identity = identity
        self.namespace = client.work_as(identity, namespace) or namespace

    def forget_blocks(self) -> bool:
        return False  # One process cannot speak for the others.


_process = _Process()


def enter(callers: Callers) -> _Process:
    config = callers.variable("vllm_config")
    core = calling_core() if callers.include("create_scheduler_client") else None
    if core is not None and core not in _process.cores:
        _process.cores.add(core)
        _process.instance_id = config.instance_id
        _Scheduler(core, config)
    elif config is not None and config.instance_id != _process.instance_id:
        _process.instance_id = config.instance_id
        _process.become(_identify(config)[0])
    elif client.identity != _process.identity:
        _process.become(_process.identity, _process.namespace)
    if core is not None and _is_store_connector(callers.owner_of("save_kv_layer")):
        pool_scheduler = callers.owner_of("get_num_new_matched_tokens")
        if ascend_stable.IS_RUNNING:
            ascend_stable.avoid_wrong_hits(pool_scheduler)
        LoadRecovery(callers.owner_of("update_from_output"), pool_scheduler, core.model_executor)
        core.model_executor.collective_rpc(_guard_saves)
    return _process


def _is_store_connector(connector: object) -> bool:
    is_that_class = any(kind.__name__ == "AscendStoreConnector" for kind in type(connector).__mro__)
    return is_that_class and getattr(connector, "backend_name", "").strip() == "memcache"


def _store_connectors() -> list[Any]:
    """Those of this worker."""
    group = get_kv_transfer_group() if has_kv_transfer_group() else None
    return [one for one in getattr(group, "_connectors", [group]) if _is_store_connector(one)]


def _guard_saves(_: object) -> None:
    """Runs in each worker."""
    for connector in _store_connectors():
        if "bind_connector_metadata" not in vars(connector):
            SaveGuard(connector)


def _identify(config: VllmConfig) -> tuple[EngineIdentity, str | None]:
    """Also gives the reason, if the identity is private."""
    model = model_name(config.model_config.model)
    fields = fields_or_reason(lambda: ascend_fields(config, checkpoint_fields(config, model_id())))
    if isinstance(fields, str):
        return EngineIdentity(model, {}, config.instance_id), fields
    return EngineIdentity(model, fields), None


def _weights_seen(worker: Any) -> str:  # noqa: ANN401
    """Runs in each worker, whose host may have other files at the same path."""
    found = fields_or_reason(lambda: checkpoint_fields(worker.vllm_config, model_id()))
    return found if isinstance(found, str) else digest(found["weights"], found.get("draft_weights"))


def _follow(worker: Any, identity: EngineIdentity, namespace: str | None) -> None:  # noqa: ANN401
    """Runs in each worker. A save that is under way belongs to the old keys."""
    for connector in _store_connectors():
        with suppress(Exception):  # The engine reports a failed save.
            wait_for_saves(connector.connector_worker)
    _process.instance_id = worker.vllm_config.instance_id
    _process.become(identity, namespace)


class _Scheduler:
    """It lives in the wrappers that it puts around the core's methods."""

    def __init__(self, core: EngineCore, config: VllmConfig) -> None:
        self._call_workers = core.model_executor.collective_rpc
        self._is_in_process = not isinstance(core, EngineCoreProc)
        self._adapters = Adapters(config)
        self._secret = secrets.token_hex(16)
        self._local_cache_is_stale = False
        self._identity, reason = _identify(config)
        if not reason and set(self._call_workers(_weights_seen)) != {_weights_seen(core)}:
            reason = "its workers do not all see the same checkpoint"
        if reason:
            warn_of_privacy(reason)
            self._identity = replace(self._identity, deployment=secrets.token_hex(16))
        self._tell_all()
        run_before(core, "collective_rpc", self._before_call)
        run_before(core, "add_lora", lambda lora_request: self._adapter(lora_request))
        run_before(core, "preprocess_add_request", self._add_adapter_to_salt)
        reset = core.reset_prefix_cache

        @functools.wraps(reset)
        def reset_prefix_cache(
            reset_running_requests: bool = False, reset_connector: bool = False
        ) -> object:
            succeeded = reset(reset_running_requests, reset_connector)
            # A program that holds the engine can write to its weights unseen.
            if (succeeded and self._local_cache_is_stale) or (
                reset_connector and self._is_in_process
            ):
                self._take_new_keys()
            self._local_cache_is_stale &= not succeeded
            return succeeded

        core.reset_prefix_cache = reset_prefix_cache

    def _tell_all(self) -> None:
        _process.become(self._identity)
        self._call_workers(_follow, args=(self._identity, _process.namespace))

    def _take_new_keys(self) -> None:
        if not self._identity.deployment:
            warn_of_privacy("its weights may have changed")
        self._identity = self._identity.private(secrets.token_hex(16))
        self._tell_all()

    def _before_call(self, method: object, *_: object, **__: object) -> None:
        if not (isinstance(method, str) and method in _HARMLESS_CALLS):
            self._take_new_keys()
            # Until it is reset, vLLM's own cache can pass the old model's blocks on to the store.
            self._local_cache_is_stale = True

    def _adapter(self, lora: object) -> str | None:
        with suppress(Bypass):
            return self._adapters.describe(lora)
        return None

    def _add_adapter_to_salt(self, request: EngineCoreRequest) -> None:
        """vLLM's block hashes have an adapter's name, and not its weights."""
        if lora := request.lora_request:
            request.cache_salt = digest(request.cache_salt, self._adapter(lora) or self._secret)
