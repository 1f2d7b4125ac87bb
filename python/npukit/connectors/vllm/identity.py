"""What an engine's keys depend on, and which engines and requests must bypass the store."""

import re
import secrets

from vllm.config import VllmConfig
from vllm.lora.request import LoRARequest
from vllm.v1.kv_cache_interface import KVCacheConfig
from vllm.v1.request import Request

from npukit.connectors.keys import Bypass, KeyChain, Media, digest
from npukit.connectors.vllm import compat
from npukit.connectors.vllm.checkpoint import describe_checkpoint
from npukit.connectors.vllm.settings import draft_settings, engine_settings, lora_settings
from npukit.connectors.weights import fingerprint

_CONTENT_HASH = re.compile(r"[0-9a-f]{64}\Z")


def check_engine(config: VllmConfig, cache: KVCacheConfig) -> None:
    """Raises `Bypass` unless the first blocks of a request are all the state of its prefix."""
    if len(cache.kv_cache_groups) > 1:
        raise Bypass(
            "the model is hybrid. If it only mixes full and sliding-window attention, "
            "--disable-hybrid-kv-cache-manager lets it use the store"
        )
    if not cache.kv_cache_groups or not compat.keeps_every_block(cache):
        raise Bypass("the model does not keep the keys and values of every token")
    if not config.model_config.is_prefix_caching_supported:
        raise Bypass("vLLM cannot reuse this model's prefixes")
    parallel = config.parallel_config
    if parallel.decode_context_parallel_size > 1 or parallel.prefill_context_parallel_size > 1:
        raise Bypass("context parallelism is not supported")
    if compat.calculates_kv_scales(config):
        raise Bypass("with --calculate-kv-scales, no two engines scale a block alike")


def _started_ns(config: VllmConfig) -> int:
    """vLLM names an engine after the time when it was configured, which is before it loads."""
    return int(config.instance_id.partition("_dp")[0])


def _draft(config: VllmConfig, model_id: str | None) -> object:
    speculation = config.speculative_config
    draft = speculation and speculation.draft_model_config
    if not draft or draft is config.model_config:  # An n-gram method names the model itself.
        return None
    load = speculation.draft_load_config or config.load_config
    weights = describe_checkpoint(draft, load, model_id, _started_ns(config))
    return weights, draft.model if model_id else None, draft_settings(config)


class Identity:
    """Makes the key chains of one engine. What differs between its workers is in their suffixes."""

    def __init__(self, config: VllmConfig, cache: KVCacheConfig, model_id: str | None) -> None:
        self.block_size: int = compat.layer_specs(cache)[0].block_size
        model, draft = config.model_config, _draft(config, model_id)
        # A draft model's layers are in the same blocks, and have seen the tokens that follow.
        self.lookahead = compat.lookahead_tokens(config, has_draft=bool(draft))
        weights = describe_checkpoint(model, config.load_config, model_id, _started_ns(config))
        self._model = digest(weights, engine_settings(config), draft)
        self._lora_settings = lora_settings(config)
        self._adapters: dict[object, str | None] = {}
        # With both of its caches off, vLLM numbers media instead of hashing them.
        self._hashes_media = config.cache_config.enable_prefix_caching or bool(
            getattr(config.model_config.multimodal_config, "mm_processor_cache_gb", 0)
        )
        if config.weight_transfer_config:
            self.make_private()

    def add_code(self, libraries: object) -> None:
        """Counts the code that plugins have put into the model."""
        self._model = digest(self._model, libraries)

    def make_private(self) -> None:
        """The weights may no longer be those on disk: use keys that no engine has used."""
        self._model = secrets.token_hex(32)

    def chain(self, request: Request) -> tuple[KeyChain, int | None]:
        """The request's keys, and how many of its tokens they identify, if not all."""
        # First, since even a request that bypasses makes the workers load its adapter.
        adapter = self.adapter(request.lora_request) if request.lora_request else None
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
            adapter=adapter,
            salt=request.cache_salt or None,
            media=media,
            lookahead=self.lookahead,
        )
        return chain, min(unknown, default=None)

    def adapter(self, lora: LoRARequest) -> str:
        """Call it whenever the workers may load the adapter, so that a later change is seen."""
        handles = lora.lora_int_id, lora.lora_name
        try:
            content = fingerprint(lora.lora_path)
        except OSError as error:
            self._adapters.update(dict.fromkeys(handles))
            raise Bypass(f"adapter {lora.lora_name!r} is not in a local folder: {error}") from error
        # vLLM keeps an adapter's weights by id and its blocks by name. Once either has stood for
        # two contents, there is no telling which of them a request gets.
        if {self._adapters.setdefault(handle, content) for handle in handles} != {content}:
            self._adapters.update(dict.fromkeys(handles))
            raise Bypass(f"adapter {lora.lora_name!r} has changed: load it under a new name")
        return digest(content, self._lora_settings, lora.is_3d_lora_weight)
