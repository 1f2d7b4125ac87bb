"""What an engine's keys depend on, and which engines and requests must bypass the store."""

import re
import secrets
from pathlib import Path

import vllm
from vllm.config import ModelConfig, VllmConfig
from vllm.lora.request import LoRARequest
from vllm.v1.kv_cache_interface import KVCacheConfig, KVCacheSpec
from vllm.v1.request import Request

from npukit.connectors.keys import (
    Bypass,
    KeyChain,
    Media,
    digest,
    rope_depends_on_length,
    without_provenance,
)
from npukit.connectors.weights import fingerprint

_ADVICE = "Give the weights a model_id in kv_connector_extra_config"
_CONTENT_HASH = re.compile(r"[0-9a-f]{64}\Z")
_MEDIA_SETTINGS = (
    "media_io_kwargs",
    "mm_processor_kwargs",
    "mm_encoder_attn_dtype",
    "video_pruning_rate",
    "video_pruning_method",
)


def layer_specs(cache: KVCacheConfig) -> list[KVCacheSpec]:
    """One for each layer of the only group. Older releases give a group one spec for all."""
    (group,) = cache.kv_cache_groups
    spec = getattr(group, "kv_cache_spec", group)
    by_layer = getattr(spec, "kv_cache_specs", None)
    return [spec] * len(group.layer_names) if by_layer is None else list(by_layer.values())


def _keeps_every_block(cache: KVCacheConfig) -> bool:
    (group,) = cache.kv_cache_groups
    if manager := getattr(group, "manager_cls", None):
        return bool(manager.__name__ == "FullAttentionManager")
    kinds = [{base.__name__ for base in type(spec).__mro__} for spec in layer_specs(cache)]
    return all("FullAttentionSpec" in k and "SinkFullAttentionSpec" not in k for k in kinds)


def check_engine(config: VllmConfig, cache: KVCacheConfig) -> None:
    """Raises `Bypass` unless the first blocks of a request are all the state of its prefix."""
    if len(cache.kv_cache_groups) > 1:
        raise Bypass(
            "the model is hybrid. If it only mixes full and sliding-window attention, "
            "--disable-hybrid-kv-cache-manager lets it use the store"
        )
    if not cache.kv_cache_groups or not _keeps_every_block(cache):
        raise Bypass("the model does not keep the keys and values of every token")
    if not config.model_config.is_prefix_caching_supported:
        raise Bypass("vLLM cannot reuse this model's prefixes")
    parallel = config.parallel_config
    if parallel.decode_context_parallel_size > 1 or parallel.prefill_context_parallel_size > 1:
        raise Bypass("context parallelism is not supported")
    if getattr(config.cache_config, "calculate_kv_scales", False):
        raise Bypass("with --calculate-kv-scales, no two engines scale a block alike")


def _weights(model: ModelConfig) -> object:
    source = model.model_weights or model.model
    if Path(source).exists():
        try:
            return fingerprint(source)
        except OSError as error:
            raise Bypass(f"{error}. {_ADVICE}") from error
    commit = getattr(model.revision, "resolved", None)
    commit = commit or getattr(model.hf_config, "_commit_hash", None)
    if not commit or model.model_weights:
        raise Bypass(f"the revision of {source} is not known. {_ADVICE}")
    return source, commit


def _model(model: ModelConfig, model_id: str | None) -> object:
    config = without_provenance(model.hf_config.to_dict())
    return (
        model_id or _weights(model),
        config,
        model.code_revision,
        model.dtype,
        model.quantization,
        getattr(model, "quantization_config", None),
        model.disable_sliding_window,
        model.max_model_len if rope_depends_on_length(config) else None,
        [getattr(model.multimodal_config, name, None) for name in _MEDIA_SETTINGS],
    )


class Identity:
    """Makes the key chains of one engine. What differs between its workers is in their suffixes."""

    def __init__(self, config: VllmConfig, cache: KVCacheConfig, model_id: str | None) -> None:
        self.block_size: int = layer_specs(cache)[0].block_size
        if config.load_config.load_format == "tensorizer" and not model_id:
            raise Bypass(f"tensorizer can load any weights under a model's name. {_ADVICE}")
        speculation = config.speculative_config
        draft = speculation and speculation.draft_model_config
        # A draft model's layers are in the same blocks, and have seen the tokens that follow.
        self.lookahead: int = getattr(config, "num_hash_lookahead_tokens", 1 if draft else 0)
        self._model = digest(
            "vllm",
            vllm.__version__,
            _model(config.model_config, model_id),
            (speculation.method, _model(draft, model_id), draft.model) if draft else None,
            config.load_config.load_format,
            config.cache_config.cache_dtype,
            config.parallel_config.tensor_parallel_size,
            config.parallel_config.pipeline_parallel_size,
        )
        self._lora_settings = [
            getattr(config.lora_config, name, None)
            for name in ("lora_dtype", "target_modules", "enable_tower_connector_lora")
        ]
        self._adapters: dict[object, str | None] = {}
        # With both of its caches off, vLLM numbers media instead of hashing them.
        self._hashes_media = config.cache_config.enable_prefix_caching or bool(
            getattr(config.model_config.multimodal_config, "mm_processor_cache_gb", 0)
        )
        if config.weight_transfer_config:
            self.make_private()

    def make_private(self) -> None:
        """The weights may no longer be those on disk: use keys that no engine has used."""
        self._model = secrets.token_hex(32)

    def chain(self, request: Request) -> tuple[KeyChain, int | None]:
        """The request's keys, and how many of its tokens they identify, if not all."""
        if request.prompt_embeds is not None:
            raise Bypass("they have prompt embeddings")
        if request.resumable:
            raise Bypass("their input is streamed")
        media = [
            Media(item.mm_position.offset, item.mm_position.length, item.identifier)
            for item in request.mm_features
        ]
        unknown = (
            item.offset
            for item in media
            if not (self._hashes_media and _CONTENT_HASH.search(item.content_hash))
        )
        chain = KeyChain(
            self._model,
            self.block_size,
            adapter=self._adapter(request.lora_request) if request.lora_request else None,
            salt=request.cache_salt or None,
            media=media,
            lookahead=self.lookahead,
        )
        return chain, min(unknown, default=None)

    def _adapter(self, lora: LoRARequest) -> str:
        try:
            content = fingerprint(lora.lora_path)
        except OSError as error:
            raise Bypass(f"adapter {lora.lora_name!r} is not in a local folder: {error}") from error
        # vLLM keeps an adapter's weights by id and its blocks by name. Once either has stood for
        # two contents, there is no telling which of them a request gets.
        handles = lora.lora_int_id, lora.lora_name
        if {self._adapters.setdefault(handle, content) for handle in handles} != {content}:
            self._adapters.update(dict.fromkeys(handles))
            raise Bypass(f"adapter {lora.lora_name!r} has changed: load it under a new name")
        return digest(content, self._lora_settings, getattr(lora, "is_3d_lora_weight", False))
