"""SGLang's identity. Each rank works it out alone, and sees each change of weights by itself."""

import functools
import json
import os
import re
import secrets
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch.distributed
from huggingface_hub import try_to_load_from_cache

from npukit.connectors.keys import Bypass
from npukit.connectors.namespaces import EngineIdentity, model_name
from npukit.connectors.privacy import fields_or_reason, model_id, warn_of_privacy
from npukit.connectors.weights import fingerprint, loaded_fingerprint

_SETTINGS = (
    "attention_backend",
    "c128_page_size",
    "decode_attention_backend",
    "device",
    "dsv4_attn_backend",
    "dtype",
    "enable_deepseek_v4_fp4_indexer",
    "enable_decoder_swa_bounded_replay",
    "enable_dsa_fp4_indexer",
    "enable_encoder_swa_bounded_replay",
    "enable_fp4_indexer",
    "enable_int8_mamba_checkpoint",
    "enable_multi_layer_eagle",
    "indexer_kv_cache_dtype",
    "inkling2_loop_num_passes",
    "inkling2_loop_share_cache",
    "kv_cache_dtype",
    "linear_attn_backend",
    "linear_attn_decode_backend",
    "linear_attn_prefill_backend",
    "mamba_backend",
    "mamba_ssm_dtype",
    "mm_process_config",
    "model_impl",
    "modelopt_quant",
    "prefill_attention_backend",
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


Follower = Callable[[EngineIdentity], None]


class Process:
    """It outlives the back end, since a server can detach its storage and attach it again."""

    def __init__(self) -> None:
        self.has_seen_all_updates = False
        self._followers: dict[Follower, EngineIdentity] = {}
        self._is_watching = False
        self._changes = 0
        self._has_flushed = False  # Since the last change.
        self._secret = secrets.token_hex(16)

    def follow(self, storage: Any, host_pool: object, follower: Follower) -> None:  # noqa: ANN401
        """Calls `follower` with the server's identity, now and whenever that changes."""
        fields = fields_or_reason(lambda: self._fields(storage, host_pool))
        if isinstance(fields, str):
            warn_of_privacy(fields)
            model = model_name(getattr(storage, "model_name", None) or "model")
            identity = EngineIdentity(model, {}, self._deployment())
        else:
            identity = EngineIdentity(model_name(_setting("model_path")), fields)
        follower(self._current(identity))
        self._followers[follower] = identity

    def unfollow(self, follower: Follower) -> None:
        self._followers.pop(follower, None)

    def forget_blocks(self) -> bool:
        self._changes += 1
        self._has_flushed = False
        self._announce()
        return True

    def _deployment(self) -> str:
        """The ranks meet in PyTorch's store, which spans their hosts and ends with them."""
        if not torch.distributed.is_initialized():
            return f"{self._secret}-{os.getpid()}"
        meeting = torch.distributed.distributed_c10d._get_default_store()
        return str(meeting.compare_set("npukit/deployment", "", secrets.token_hex(16)).decode())

    def _current(self, identity: EngineIdentity) -> EngineIdentity:
        if not self._changes:
            return identity
        # A flush can fail in some data-parallel groups only, so it must not count as an update.
        changes = 2 * self._changes + self._has_flushed
        return replace(identity, deployment=self._deployment(), changes=changes)

    def _announce(self) -> None:
        for follower, identity in self._followers.items():
            follower(self._current(identity))

    def _after_update(self) -> None:
        if not self._changes and not all(known.deployment for known in self._followers.values()):
            warn_of_privacy("its weights have changed")
        self.forget_blocks()

    def _after_resume(self) -> None:
        """Released weights have been given memory again, which may hold anything."""
        if _setting("enable_memory_saver") and not _setting("enable_weights_cpu_backup"):
            self._after_update()

    def _after_flush(self) -> None:
        """Until the flush, the server may have saved pages of its old weights under new keys."""
        if self._changes and not self._has_flushed:
            self._has_flushed = True
            self._announce()

    def _watch(self) -> None:
        from sglang.srt.managers.cache_controller import HiCacheController
        from sglang.srt.managers.scheduler_components import weight_updater
        from sglang.srt.model_executor.model_runner_components.weight_updater import WeightUpdater

        for name in _UPDATES:
            _call_after(WeightUpdater, name, self._after_update)
        _call_after(HiCacheController, "reset", self._after_flush)
        _call_after(weight_updater, "_import_static_state", self._after_resume)

    def _fields(self, storage: Any, host_pool: object) -> dict[str, object] | str:  # noqa: ANN401
        if not self._is_watching:
            self._watch()
            self._is_watching = True
        callers = {frame.f_code.co_name for frame, _ in traceback.walk_stack(None)}
        self.has_seen_all_updates |= "attach_hicache_storage_wrapped" not in callers
        if not self.has_seen_all_updates:
            return "its weights may have changed before its storage was attached"
        return _fields(storage, host_pool)


process = Process()


def _call_after(owner: object, name: str, then: Callable[[], None]) -> None:
    function = getattr(owner, name)

    @functools.wraps(function)
    def wrapper(*arguments: object, **keywords: object) -> object:
        try:
            return function(*arguments, **keywords)
        finally:  # A failed update may have written some weights.
            then()

    setattr(owner, name, wrapper)


def _setting(name: str) -> Any:  # noqa: ANN401
    """Gives None for one that this release does not have."""
    from sglang.srt.runtime_context import get_context

    context = get_context()
    return context.config_leaf(name) if hasattr(context.server_args, name) else None


def _fields(storage: Any, host_pool: object) -> dict[str, object]:  # noqa: ANN401
    # SGLang ends the name with the dtype that `auto` stands for.
    resolved = re.search(r"dtype_(\w+)$", storage.model_name or "")
    parts = storage.tp_lcm_size if storage.should_split_heads else storage.tp_size
    return {
        **_checkpoints(),
        **{name: _setting(name) for name in _SETTINGS},
        **{name: fingerprint(path) for name in _FILES if (path := _setting(name))},
        **{name: os.environ.get(name) or None for name in _VARIABLES},
        "json_model_override_args": json.loads(_setting("json_model_override_args") or "{}"),
        "hicache_mem_layout": getattr(host_pool, "layout", None),
        "resolved_kv_cache_dtype": resolved and resolved[1],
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
