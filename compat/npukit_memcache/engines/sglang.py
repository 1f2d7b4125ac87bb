"""SGLang's identity. Each rank works it out alone, and sees each change of weights by itself."""

import functools
import json
import os
import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch.distributed
from huggingface_hub import try_to_load_from_cache
from npukit.connectors.keys import Bypass
from npukit.connectors.namespaces import EngineIdentity, model_name
from npukit.connectors.weights import fingerprint, loaded_fingerprint

from npukit_memcache.client import client
from npukit_memcache.engines.callers import Callers, fields_or_reason, model_id, warn_of_privacy

_SETTINGS = (
    "c128_page_size",
    "dtype",
    "enable_deepseek_v4_fp4_indexer",
    "enable_dsa_fp4_indexer",
    "enable_fp4_indexer",
    "enable_int8_mamba_checkpoint",
    "enable_multi_layer_eagle",
    "indexer_kv_cache_dtype",
    "inkling2_loop_num_passes",
    "inkling2_loop_share_cache",
    "kv_cache_dtype",
    "mamba_ssm_dtype",
    "mm_process_config",
    "model_impl",
    "modelopt_quant",
    "qsa_indexer_dtype",
    "quantization",
    "rl_quant_profile",
    "speculative_draft_kv_cache_dtype",
    "speculative_draft_model_quantization",
    "training_free_loop",
)
_FILES = (
    "decrypted_config_file",
    "kt_weight_path",
    "modelopt_checkpoint_restore_path",
    "quantization_param_path",
)
_VARIABLES = ("SGLANG_PP_LAYER_PARTITION", "SGLANG_USE_FIA_NZ")
# These read the same files, in different ways.
_USUAL_FORMATS = {
    "auto",
    "fastsafetensors",
    "instanttensor",
    "layered",
    "runai_streamer",
    "safetensors",
}
_OTHER_FORMATS = {"bitsandbytes", "gguf", "mistral", "npcache", "pt", "sharded_state"}
# Every other update lies between the first two.
_UPDATES = (
    "begin_weight_update",
    "end_weight_update",
    "update_weights_from_disk",
    "update_weights_from_ipc",
)


class _Process:
    """It outlives the client, since a server can detach its storage and attach it again."""

    def __init__(self) -> None:
        self.identity = EngineIdentity("", {})
        self.has_seen_all_updates = False
        self._is_watching = False
        self._changes = 0
        self._secret = secrets.token_hex(16)

    def deployment(self) -> str:
        """The ranks meet in PyTorch's store, which spans their hosts and ends with them."""
        if not torch.distributed.is_initialized():
            return f"{self._secret}-{os.getpid()}"
        meeting = torch.distributed.distributed_c10d._get_default_store()
        return str(meeting.compare_set("npukit/deployment", "", secrets.token_hex(16)).decode())

    def apply(self) -> None:
        if self._changes:
            client.work_as(
                replace(self.identity, deployment=self.deployment(), changes=self._changes)
            )
        else:
            client.work_as(self.identity)

    def forget_blocks(self) -> bool:
        self._changes += 1
        self.apply()
        return True

    def watch_updates(self) -> None:
        from sglang.srt.model_executor.model_runner_components.weight_updater import WeightUpdater

        if not self._is_watching:
            for name in _UPDATES:
                setattr(WeightUpdater, name, self._with_new_keys(getattr(WeightUpdater, name)))
            self._is_watching = True

    def _with_new_keys(self, update: Callable[..., object]) -> Callable[..., object]:
        @functools.wraps(update)
        def wrapper(*arguments: object, **keywords: object) -> object:
            if not self._changes and not self.identity.deployment:
                warn_of_privacy("its weights have changed")
            try:
                return update(*arguments, **keywords)
            finally:  # A failed update may have written some weights.
                self.forget_blocks()

        return wrapper


_process = _Process()


def enter(callers: Callers) -> _Process:
    storage = callers.variable("storage_config")
    fields = fields_or_reason(lambda: _fields(callers, storage))
    if isinstance(fields, str):
        warn_of_privacy(fields)
        model = model_name(getattr(storage, "model_name", None) or "model")
        _process.identity = EngineIdentity(model, {}, _process.deployment())
    else:
        _process.identity = EngineIdentity(model_name(_setting("model_path")), fields)
    _process.apply()
    return _process


def _setting(name: str) -> Any:  # noqa: ANN401
    """Gives None for one that this release does not have."""
    from sglang.srt.runtime_context import get_context

    context = get_context()
    return context.config_leaf(name) if hasattr(context.server_args, name) else None


def _fields(callers: Callers, storage: Any) -> dict[str, object] | str:  # noqa: ANN401
    _process.watch_updates()
    _process.has_seen_all_updates |= not callers.include("attach_hicache_storage_wrapped")
    if not _process.has_seen_all_updates:
        return "its weights may have changed before its storage was attached"
    host_pool = callers.variable("mem_pool")
    parts = storage.tp_lcm_size if storage.should_split_heads else storage.tp_size
    return {
        **_checkpoints(),
        **{name: _setting(name) for name in _SETTINGS},
        **{name: fingerprint(path) for name in _FILES if (path := _setting(name))},
        **{name: os.environ.get(name) or None for name in _VARIABLES},
        "json_model_override_args": json.loads(_setting("json_model_override_args") or "{}"),
        "hicache_mem_layout": getattr(host_pool, "layout", None),
        "page_size": getattr(host_pool, "page_size", None),
        "tp_size": None if storage.is_mla_model else parts,
        "pp_size": storage.pp_size,
        "attn_cp_size": storage.attn_cp_size,
        "dcp_size": storage.dcp_size,
        "sglang": version("sglang"),
    }


def _checkpoints() -> dict[str, object]:
    load_format, draft = _setting("load_format"), _setting("speculative_draft_model_path")
    started_ns = _started_ns()
    # An adapter that is loaded later has a random id in its keys. These have one from their paths.
    paths = (getattr(adapter, "lora_path", adapter) for adapter in _setting("lora_paths") or ())
    fields: dict[str, object] = {
        "adapters": [model_id() or loaded_fingerprint(path, started_ns) for path in paths] or None,
        "speculative_algorithm": _setting("speculative_algorithm") if draft else None,
    }
    if name := model_id():
        return fields | {"weights": (name, load_format == "dummy"), "draft_weights": draft}
    if _setting("weight_cache_mode") == "client":
        raise Bypass("its weights come from a daemon")
    source = _setting("model_path")
    fields["weights"] = _weights(source, _setting("revision"), load_format, started_ns)
    if draft:
        draft_format = _setting("speculative_draft_load_format") or load_format
        revision = _setting("speculative_draft_model_revision")
        fields["draft_weights"] = _weights(draft, revision, draft_format, started_ns)
    return fields


def _weights(source: str, revision: str | None, load_format: str, started_ns: int) -> object:
    if load_format not in _USUAL_FORMATS | _OTHER_FORMATS:
        raise Bypass(f"the load format {load_format} does not say which weights it loads")
    files = None if load_format in _USUAL_FORMATS else load_format
    if Path(source).exists():
        return loaded_fingerprint(source, started_ns), files
    return source, _commit(source, revision or "main", started_ns), files


def _commit(repository: str, revision: str, started_ns: int) -> str:
    """SGLang keeps no note of the commit that it loaded, but the hub's cache does."""
    config = try_to_load_from_cache(repository, "config.json", _setting("download_dir"), revision)
    if not isinstance(config, str):
        raise Bypass(f"the revision of {repository} is not known")
    snapshots = Path(config).parent.parent
    reference = snapshots.parent / "refs" / revision
    has_moved = reference.exists() and reference.stat().st_ctime_ns > started_ns
    if has_moved and len(list(snapshots.iterdir())) > 1:
        raise Bypass(f"{repository} changed while the engine started")
    return Path(config).parent.name


def _started_ns() -> int:
    """Gives a time before which this process read no weights. Ranks meet before they read any."""
    now = time.time_ns()
    if not torch.distributed.is_initialized():
        return now
    ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19]) + 1
    since_boot = ticks * 10**9 // os.sysconf("SC_CLK_TCK")
    return now - (time.clock_gettime_ns(time.CLOCK_BOOTTIME) - since_boot)
