"""A prefix cache around `generate`, shared by all the processes that load the same model.

>>> with PrefixCache(model, size="4G") as cache:
...     output = cache.generate(**tokenizer(text, return_tensors="pt"), max_new_tokens=40)
"""

import logging
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from transformers import DynamicCache, GenerationConfig, PreTrainedModel

import npukit
from npukit.connectors.cache_blocks import CacheBlocks
from npukit.connectors.cache_format import full_tensors, recording_windows, state_tensors
from npukit.connectors.cache_probe import forget_last_prompt, prefill
from npukit.connectors.keys import Bypass, KeyChain
from npukit.connectors.loaded_model import Description, LoadedModel
from npukit.connectors.namespaces import EngineIdentity, is_named, model_name, open_namespace

_logger = logging.getLogger(__name__)

_CALLBACKS = ("logits_processor", "prefix_allowed_tokens_fn", "stopping_criteria", "streamer")
# The arguments of `generate`, other than its settings, that have no part in the KV cache.
_HARMLESS = {"attention_mask", "generation_config", "tokenizer", *_CALLBACKS}
# Settings that need a cache of another shape, change the prompt, or report on all its tokens.
_MUST_BE_OFF = (
    "assistant_early_exit",
    "cache_implementation",
    "constraints",
    "dola_layers",
    "force_words_ids",
    "output_attentions",
    "output_hidden_states",
    "penalty_alpha",
    "prefill_chunk_size",
    "prompt_lookup_num_tokens",
    "token_healing",
    "use_mtp",
)
_MUST_BE_ONE = ("guidance_scale", "num_beams", "num_return_sequences", "use_cache")
# A model in training changes for ever, and must not take all of a pool's namespaces.
_MAX_OWN_NAMESPACES = 64


@dataclass(frozen=True)
class Usage:
    """What the store did for one call."""

    loaded_tokens: int = 0
    saved_tokens: int = 0
    bypassed: str | None = None  # The reason, if the call was plain `model.generate`.


class PrefixCache:
    """Loads the longest stored prefix of each prompt, and stores what the model then computes.

    The pool is kept when this closes. `pool`, `size` and `namespace` are as for `npukit.Store`.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        pool: str | None = None,
        *,
        size: int | str | None = None,
        block_size: int = 16,
        namespace: str | None = None,
    ) -> None:
        if type(block_size) is not int or block_size < 1:
            raise npukit.InvalidArgumentError(f"block_size must be 1 or more, not {block_size!r}")
        self.last = Usage()
        self._model = model
        self._loaded_model = LoadedModel(model)
        self._block_size = block_size
        self._warned: set[object] = set()
        with suppress(Bypass):
            self._loaded_model.describe()  # Now, so that the first request does not wait for it.
        self._store = npukit.Store(pool, size=size, keep=True, namespace=namespace)
        self._named = self._store.namespace_name if is_named(namespace) else None
        self._space = self._store.namespace(self._store.namespace_name)
        self._described: Description | None = None
        self._digest = ""
        self._digests_with_namespace: set[str] = set()

    def generate(
        self,
        inputs: torch.Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        *,
        cache_salt: str | None = None,
        **arguments: Any,  # noqa: ANN401
    ) -> Any:  # noqa: ANN401
        """As `model.generate`. Calls share blocks only if they have the same `cache_salt`."""
        if inputs is not None:
            arguments["inputs"] = inputs
        if generation_config is not None:
            arguments["generation_config"] = generation_config
        try:
            prompt = _plain_prompt(self._model, arguments)
            model = self._loaded_model.describe()
        except Bypass as reason:
            self._warn_once(str(reason), f"generate bypasses npukit, because {reason}")
            self.last = Usage(bypassed=str(reason))
            return self._model.generate(**arguments)

        chain = self._chain(model, cache_salt)
        # The last token is always computed, for its logits.
        keys = chain.keys(prompt[0, :-1].tolist())
        cache, seen = self._load(model, keys)
        loaded = int(cache.get_seq_length())
        first = loaded // self._block_size
        with suppress(npukit.Error):
            self._space.count_tokens(prompt.shape[1], loaded)
        # `generate` skips the cached tokens only if it has a mask as long as the prompt.
        if arguments.get("attention_mask") is None:
            arguments["attention_mask"] = torch.ones_like(prompt)
        # A recurrent state is kept where this prompt ends, and where it leaves the earlier ones.
        stops = sorted({seen, len(keys)} - {0, first}) if model.format.states else []
        with recording_windows(cache) as records:
            states = {keys[n - 1]: self._state_after(model, cache, prompt, n) for n in stops}
            if loaded or stops:
                forget_last_prompt(self._model)
            output = self._model.generate(**arguments, **{model.cache_argument: cache})

        if not model.format.states:  # Else no hit could use the answer's blocks.
            sequence = output if torch.is_tensor(output) else output.sequences
            keys = chain.keys(sequence[0, :-1][: cache.get_seq_length()].tolist())
        keys, saved = keys[first:], 0
        if keys and (not _other_code_may_have_run(arguments) or self._still_is(model)):
            # `cpu` waits for the model's stream, on whichever device a layer is.
            full = [tensor[:, :, loaded:].cpu() for tensor in full_tensors(cache)]
            windows = [tensor for record in records for tensor in record.tensors()]
            saved = self._save(model, keys, full, windows, states)
        self.last = Usage(loaded, saved * self._block_size)
        return output

    def load(self, input_ids: torch.Tensor, *, cache_salt: str | None = None) -> DynamicCache:
        """The cache that `generate` would start from: the stored prefix, which may be empty."""
        try:
            prompt = _plain_prompt(self._model, {"inputs": input_ids})
            model = self._loaded_model.describe()
        except Bypass:
            return DynamicCache(config=self._model.config)
        chain = self._chain(model, cache_salt)
        return self._load(model, chain.keys(prompt[0, :-1].tolist()))[0]

    def close(self) -> None:
        self._space.close()
        self._store.close()

    def __enter__(self) -> "PrefixCache":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _chain(self, model: Description, salt: str | None) -> KeyChain:
        if model is not self._described:
            source = self._model.config.name_or_path or self._model.config.model_type
            fields = model.fields | {"block_size": self._block_size}
            identity = EngineIdentity(model_name(str(source)), fields)
            self._described, self._digest = model, identity.digest
            self._enter_namespace(identity)
        return KeyChain(self._digest, self._block_size, salt=salt)

    def _enter_namespace(self, identity: EngineIdentity) -> None:
        name, known = self._named, self._digests_with_namespace
        if len(known) < _MAX_OWN_NAMESPACES:
            known.add(self._digest)
        if self._digest not in known:
            name = name or f"{identity.model}-changing"
        with suppress(npukit.Error):  # The keys name the model in the old namespace too.
            space = open_namespace(self._store, identity, name)
            self._space.close()
            self._space = space

    def _still_is(self, model: Description) -> bool:
        try:
            return self._loaded_model.describe() == model
        except Bypass:
            return False

    def _load(self, model: Description, keys: list[str]) -> tuple[DynamicCache, int]:
        """Also gives how many blocks an earlier prompt shared, which may be more than it loads."""
        cache, seen = None, 0
        try:
            seen = self._space.longest_prefix(keys)
            cache = CacheBlocks(self._space, model.format, self._block_size).load(keys[:seen])
        except npukit.Error as error:
            self._warn_once(type(error), f"npukit could not load a prefix: {error}")
        return DynamicCache(config=self._model.config) if cache is None else cache, seen

    def _state_after(
        self, model: Description, cache: DynamicCache, prompt: torch.Tensor, blocks: int
    ) -> list[torch.Tensor]:
        prefill(self._model, model.cache_argument, cache, prompt[:, : blocks * self._block_size])
        return [tensor.to("cpu", copy=True) for tensor in state_tensors(cache)]

    def _save(
        self,
        model: Description,
        keys: list[str],
        full: list[torch.Tensor],
        windows: list[torch.Tensor],
        states: Mapping[str, list[torch.Tensor]],
    ) -> int:
        """Gives how many blocks the pool took."""
        blocks = CacheBlocks(self._space, model.format, self._block_size)
        try:
            blocks.save(keys, full, windows, states)
        except npukit.Error as error:
            self._warn_once(type(error), f"npukit could not save a prefix: {error}")
            return sum(not isinstance(result, Exception) for result in error.results[: len(keys)])
        return len(keys)

    def _warn_once(self, kind: object, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            _logger.warning(message)


def _other_code_may_have_run(arguments: Mapping[str, Any]) -> bool:
    """Whether a callback or another thread could have changed the model during `generate`."""
    # A progress bar, such as that of loading a model, leaves an idle thread behind.
    threads = [t for t in threading.enumerate() if not type(t).__module__.startswith("tqdm.")]
    return len(threads) > 1 or any(arguments.get(name) is not None for name in _CALLBACKS)


def _plain_prompt(model: PreTrainedModel, arguments: Mapping[str, Any]) -> torch.Tensor:
    """The prompt, if it is one sequence whose tokens alone decide the KV cache."""
    given = {name: value for name, value in arguments.items() if value is not None}
    configs = [given.get("generation_config"), model.generation_config]

    def setting(name: str) -> Any:  # noqa: ANN401
        values = [given.get(name), *(getattr(config, name, None) for config in configs)]
        return next((value for value in values if value is not None), None)

    prompt = given.pop("inputs" if "inputs" in given else "input_ids", None)
    for name in given:
        if name not in _HARMLESS and not hasattr(model.generation_config, name):
            raise Bypass(f"it was given {name}")
    for name in (*_MUST_BE_OFF, *_MUST_BE_ONE):
        if setting(name) not in (None, name in _MUST_BE_ONE):
            raise Bypass(f"{name} is {setting(name)!r}")
    if not torch.is_tensor(prompt) or prompt.ndim != 2 or len(prompt) != 1:
        raise Bypass("the input is not a batch of one sequence")
    if prompt.is_floating_point():
        raise Bypass("the input is not tokens")

    mask = given.get("attention_mask")
    if mask is None:
        # `generate` then takes a padding token for padding, unless it also ends sequences.
        pad, ends = setting("pad_token_id"), setting("eos_token_id")
        is_end = ends is not None and pad in torch.as_tensor(ends).flatten().tolist()
        padded = pad is not None and not is_end and bool((prompt == pad).any())
    else:
        padded = mask.shape != prompt.shape or not bool((mask == 1).all())
    if padded:
        raise Bypass("the prompt is padded")
    return prompt
