"""The settings of an engine that decide the bytes of its KV blocks.

A choice between kernels that differ only in rounding does not count. What a worker can see in its
own tensors, such as their layout, is in that worker's suffix.
"""

import os
import re
from collections.abc import Iterable, Mapping
from importlib.metadata import version

import vllm
from vllm.config import ModelConfig, VllmConfig
from vllm.platforms import current_platform

from npukit.connectors.keys import rope_depends_on_length, without_provenance
from npukit.connectors.weights import fingerprint

# Each list has the names of every supported release.
_MODEL = (
    "architecture",
    "code_revision",
    "disable_sliding_window",
    "dtype",
    "model_class_overrides",
    "override_attention_dtype",
    "quantization",
    "quantization_config",
)
_MEDIA = (
    "media_io_kwargs",
    "mm_encoder_attn_dtype",
    "mm_processor_kwargs",
    "video_pruning_method",
    "video_pruning_rate",
)
_CACHE = (
    "cache_dtype",
    "kv_cache_dtype_skip_layers",
    "mamba_cache_dtype",
    "mamba_ssm_cache_dtype",
    "sliding_window_cache_dtype",
)
_ATTENTION = (
    "disable_flashinfer_q_quantization",
    "indexer_kv_dtype",
    "indexer_logits_dtype",
    "use_fp4_indexer_cache",
    "use_non_causal",
    "use_prefill_query_quantization",
)
_PARALLEL = ("pipeline_parallel_size", "worker_cls")
_DRAFT = ("draft_tensor_parallel_size", "kv_cache_dtype", "method", "parallel_drafting")
_LORA = (
    "enable_embedding_modules",
    "enable_mixed_moe_lora_format",
    "enable_moe_shared_loras",
    "enable_tower_connector_lora",
    "lora_dtype",
    "target_modules",
)
_VARIABLES = (
    "K_SCALE_CONSTANT",
    "Q_SCALE_CONSTANT",
    "V_SCALE_CONSTANT",
    "VLLM_BATCH_INVARIANT",
    "VLLM_HUMMING_INPUT_QUANT_CONFIG",
    "VLLM_HUMMING_ONLINE_QUANT_CONFIG",
    "VLLM_ROCM_MUSE_MOE_ONLINE_QUANT",
    "VLLM_ROCM_QUICK_REDUCE_QUANTIZATION",
    "VLLM_ROCM_SHUFFLE_KV_CACHE_LAYOUT",
    "VLLM_SSM_CONV_STATE_LAYOUT",
    "VLLM_VIDEO_LOADER_BACKEND",
)
# Plugins add to `additional_config` in every release, so an entry counts unless it is listed here.
# These are vLLM-Ascend's for scheduling, sampling, graphs, placement and diagnostics.
_ADDITIONAL_WITHOUT_EFFECT = re.compile(
    r"""ascend_(compilation|fusion|warmup)_config | ascend_log_path | dump_config(_path)?
    | enable_(async_exponential|balance_scheduling|cpu_binding|reduce_sample)
    | enable_(sleep_mode_extra_cleanup|transpose_kv_cache_by_block) | eplb_config
    | kv_pool_range_debug | msmonitor_use_daemon | multistream_\w+ | npu_op_timeout_seconds
    | pa_shape_list | profiling_chunk_config | recompute_scheduler_enable | refresh
    | rejection_sampler_config | runtime_(config\w*|dump_dir|report_dir) | scheduler_config
    | torch_npu_profiler_with_stack | weight_nz_mode | weight_prefetch_config""",
    re.VERBOSE,
)
_ADDITIONAL_OFF_BY_DEFAULT = re.compile(r"enable_kv_nz|enable_sparse_\w+")


def _pick(config: object, names: Iterable[str]) -> dict[str, object]:
    return {name: getattr(config, name, None) for name in names}


def _additional(settings: object) -> object:
    if not isinstance(settings, Mapping):
        return vars(settings)
    return {
        name: value
        for name, value in settings.items()
        if not _ADDITIONAL_WITHOUT_EFFECT.fullmatch(name)
        and (value or not _ADDITIONAL_OFF_BY_DEFAULT.fullmatch(name))
    }


def _platform() -> object:
    """A hardware plugin's release decides the layout as much as vLLM's does."""
    name = type(current_platform).__module__
    is_ascend = name.startswith("vllm_ascend.")
    return name, version("vllm-ascend") if is_ascend else None, current_platform.fp8_dtype()


def model_settings(model: ModelConfig) -> dict[str, object]:
    config = without_provenance(model.hf_config.to_dict())
    scales = getattr(model.multimodal_config, "mm_encoder_fp8_scale_path", None)
    return {
        **_pick(model, _MODEL),
        **_pick(model.multimodal_config, _MEDIA),
        "hf_config": config,
        "max_model_len": model.max_model_len if rope_depends_on_length(config) else None,
        "mm_encoder_fp8_scales": scales and fingerprint(scales),
    }


def engine_settings(config: VllmConfig) -> dict[str, object]:
    return {
        **model_settings(config.model_config),
        **_pick(config.cache_config, _CACHE),
        **_pick(config.attention_config, _ATTENTION),
        **_pick(config.parallel_config, _PARALLEL),
        **{name: os.environ.get(name) or None for name in _VARIABLES},
        "additional_config": _additional(config.additional_config),
        "platform": _platform(),
        "vllm": vllm.__version__,
    }


def draft_settings(config: VllmConfig) -> dict[str, object]:
    speculation = config.speculative_config
    return model_settings(speculation.draft_model_config) | _pick(speculation, _DRAFT)


def lora_settings(config: VllmConfig) -> dict[str, object]:
    return _pick(config.lora_config, _LORA)
