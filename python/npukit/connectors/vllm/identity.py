"""What an engine's keys depend on, and which engines and requests must bypass the store."""

import re
import secrets
from dataclasses import replace

from vllm.config import VllmConfig
from vllm.v1.kv_cache_interface import KVCacheConfig
from vllm.v1.request import Request

from npukit.connectors.keys import Bypass, KeyChain, Media
from npukit.connectors.namespaces import EngineIdentity, model_name
from npukit.connectors.vllm import compat
from npukit.connectors.vllm.adapters import Adapters
from npukit.connectors.vllm.checkpoint import checkpoint_fields
from npukit.connectors.vllm.groups import key_tokens, stored_groups
from npukit.connectors.vllm.settings import engine_settings

_ADVICE = "Give the weights a model_id in kv_connector_extra_config"
_CONTENT_HASH = re.compile(r"[0-9a-f]{64}\Z")


def check_engine(config: VllmConfig, cache: KVCacheConfig) -> None:
    """Raises `Bypass` unless the blocks that we store are all the state of a prefix."""
    stored_groups(cache)
    model = config.model_config
    # vLLM lists a model with no attention as unsupported, but keeps its states when asked to.
    is_only_recurrent = model.is_attention_free and not model.pooler_config
    if not (model.is_prefix_caching_supported or is_only_recurrent):
        raise Bypass("vLLM cannot reuse this model's prefixes")
    parallel = config.parallel_config
    if parallel.decode_context_parallel_size > 1 or parallel.prefill_context_parallel_size > 1:
        raise Bypass("context parallelism is not supported")
    if compat.calculates_kv_scales(config):
        raise Bypass("with --calculate-kv-scales, no two engines scale a block alike")


class Identity:
    """Makes the key chains of one engine. What differs between its workers is in their suffixes."""

    def __init__(self, config: VllmConfig, cache: KVCacheConfig, model_id: str | None) -> None:
        self.block_size: int = key_tokens(cache)
        try:
            fields = checkpoint_fields(config, model_id)
        except Bypass as reason:
            raise Bypass(f"{reason}. {_ADVICE}") from reason
        # A draft model's layers are in the same blocks, and have seen the tokens that follow.
        self.lookahead = compat.lookahead_tokens(config, has_draft="draft" in fields)
        fields |= engine_settings(config)
        fields |= {"block_size": self.block_size, "lookahead_tokens": self.lookahead}
        self._become(EngineIdentity(model_name(config.model_config.model), fields))
        self.adapters = Adapters(config)
        # With both of its caches off, vLLM numbers media instead of hashing them.
        self._hashes_media = config.cache_config.enable_prefix_caching or bool(
            getattr(config.model_config.multimodal_config, "mm_processor_cache_gb", 0)
        )
        self._never_shares = bool(config.weight_transfer_config)
        if self._never_shares:
            self.make_private()

    def add(self, **fields: object) -> None:
        """Counts what only the workers know."""
        self._become(replace(self.engine, fields={**self.engine.fields, **fields}))

    def make_private(self) -> None:
        """The weights may no longer be those on disk: use keys that no engine has used."""
        self._become(self.engine.private(secrets.token_hex(32)))

    def use_weights(self, weights: object | None) -> None:
        """Takes the keys of an engine that started with those, or private ones for None."""
        if weights is None or self._never_shares:
            self.make_private()
        else:
            fields = {**self.engine.fields, "weights": weights}
            self._become(EngineIdentity(self.engine.model, fields))

    def _become(self, engine: EngineIdentity) -> None:
        self.engine, self._digest = engine, engine.digest

    def chain(self, request: Request) -> tuple[KeyChain, int | None]:
        """The request's keys, and how many of its tokens they identify, if not all."""
        # First, since even a request that bypasses makes the workers load its adapter.
        adapter = self.adapters.describe(request.lora_request) if request.lora_request else None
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
            self._digest,
            self.block_size,
            adapter=adapter,
            salt=request.cache_salt or None,
            media=media,
            lookahead=self.lookahead,
        )
        return chain, min(unknown, default=None)
