"""The settings that decide the bytes of vLLM-Ascend's values.

Prefill and decode engines share a pool although they are set up differently. So the sizes that
count are those of the stored form, which one side may declare for the other.
"""

import os
import re
from importlib.metadata import version
from typing import Any

from npukit.connectors.vllm.settings import engine_settings, model_settings
from vllm.config import ModelConfig, VllmConfig

_ADDITIONAL_WITH_EFFECT = re.compile(r"enable_kv_nz|enable_sparse_\w+|fp8_mode|hamming_sparse")


def ascend_fields(config: VllmConfig, checkpoint: dict[str, Any]) -> dict[str, object]:
    encoder_cache = getattr(config, "ec_transfer_config", None)
    if "memcache" in str(getattr(encoder_cache, "ec_connector", "")).lower():
        # An encoder shares its outputs with engines whose KV caches it knows nothing of.
        model = config.model_config
        return {"weights": checkpoint["weights"], **model_settings(model), **_as_given(model)}
    extra = config.kv_transfer_config.kv_connector_extra_config
    fields: dict[str, Any] = {**checkpoint, **engine_settings(config)}
    fields.update(_as_given(config.model_config))
    fields["vllm_ascend"] = version("vllm-ascend")
    del fields["pipeline_parallel_size"]
    fields["additional_config"] = {
        name: value
        for name, value in fields["additional_config"].items()
        if value and _ADDITIONAL_WITH_EFFECT.fullmatch(name)
    }
    if "draft" in fields:
        fields["draft"] = fields["draft"] | {"draft_tensor_parallel_size": None, "hf_config": None}
    if "store_tp_size" not in extra:
        return fields | _layout(config, extra)
    # These keys describe their own layout, and a draft model's blocks are values of their own.
    fields.pop("draft", None)
    if fields.get("draft_weights", [None])[0] == fields["weights"]:
        del fields["draft_weights"]
    return fields


def _as_given(model: ModelConfig) -> dict[str, object]:
    """A model edits its configuration, and a scheduler sees that only if it shares the process."""
    if callable(model.hf_overrides) or model.hf_config_path:
        return {}
    return {"hf_config": model.hf_overrides}


def _layout(config: VllmConfig, extra: dict[str, Any]) -> dict[str, object]:
    model, parallel = config.model_config, config.parallel_config
    is_consumer = config.kv_transfer_config.kv_role == "kv_consumer"
    parts = parallel.tensor_parallel_size
    if not model.is_hybrid:
        peer = extra.get("prefill_tp_size" if is_consumer else "decode_tp_size")
        heads = 1 if model.use_mla else model.get_total_num_kv_heads()
        declared = max(parts, int(peer or 0))
        parts = min(heads, parts) if heads % declared else declared
    stages, partition = parallel.pipeline_parallel_size, os.environ.get("VLLM_PP_LAYER_PARTITION")
    if is_consumer and "prefill_pp_size" in extra:
        stages, partition = int(extra["prefill_pp_size"]), extra.get("prefill_pp_layer_partition")
    contexts = parallel.decode_context_parallel_size
    has_windows = model.get_sliding_window() or model.attention_chunk_size
    chosen = getattr(config.cache_config, "kv_cache_layout", None)
    order = chosen or os.environ.get("VLLM_KV_CACHE_LAYOUT")
    is_one_group = config.scheduler_config.disable_hybrid_kv_cache_manager
    return {
        "block_size": config.cache_config.block_size,
        "disable_hybrid_kv_cache_manager": bool(is_one_group) if has_windows else None,
        "is_head_major": None if model.use_mla else order in ("HND", "LBHNC", "BLHNC"),
        "tensor_parallel_size": parts,
        "pipeline_parallel_size": stages,
        "pipeline_partition": partition or None,
        "decode_context_parallel_size": contexts,
        "cp_kv_cache_interleave_size": parallel.cp_kv_cache_interleave_size
        if contexts > 1
        else None,
    }
