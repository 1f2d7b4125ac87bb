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

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import DynamicCache, GenerationConfig, PreTrainedModel

import npukit
from npukit.connectors.keys import Bypass, KeyChain
from npukit.connectors.loaded_model import Description, LoadedModel, cache_tensors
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
        cache = self._load(model, chain.keys(prompt[0, :-1].tolist()))
        loaded = cache.get_seq_length()
        with suppress(npukit.Error):
            self._space.count_tokens(prompt.shape[1], loaded)
        if loaded:
            _forget_last_prompt(self._model)
        # `generate` skips the cached tokens only if it has a mask as long as the prompt.
        if arguments.get("attention_mask") is None:
            arguments["attention_mask"] = torch.ones_like(prompt)
        output = self._model.generate(**arguments, **{model.cache_argument: cache})

        sequence = output if torch.is_tensor(output) else output.sequences
        tokens = sequence[0, :-1][: cache.get_seq_length()].tolist()
        first = loaded // self._block_size
        keys = chain.keys(tokens, first)
        if keys and _other_code_may_have_run(arguments) and not self._still_is(model):
            keys = []
        saved = self._save(cache, keys, first)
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
        return self._load(model, chain.keys(prompt[0, :-1].tolist()))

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

    def _load(self, model: Description, keys: list[str]) -> DynamicCache:
        cache = DynamicCache(config=self._model.config)
        try:
            blocks = self._space.longest_prefix(keys)
            if not blocks:
                return cache
            tokens = blocks * self._block_size
            tensors = [
                torch.empty((1, kind.heads, tokens, kind.width), dtype=kind.dtype, device="cpu")
                for kind in model.tensors
            ]
            found = self._space.get_into_batch(keys[:blocks], self._blocks(tensors, blocks))
        except npukit.Error as error:
            self._warn_once(type(error), f"npukit could not load a prefix: {error}")
            return cache
        # A block may have been evicted since the look-up.
        if tokens := [*found, False].index(False) * self._block_size:
            parts = [
                tensor[:, :, :tokens].to(kind.device)
                for tensor, kind in zip(tensors, model.tensors, strict=True)
            ]
            for index, (key, value) in enumerate(zip(parts[::2], parts[1::2], strict=True)):
                cache.update(key[:, :, :0], value[:, :, :0], index)  # Given all, it would copy.
                cache.layers[index].keys, cache.layers[index].values = key, value
        return cache

    def _save(self, cache: DynamicCache, keys: list[str], first: int) -> int:
        """Stores the blocks from `first` on under these keys, and gives how many the pool took."""
        if not keys:
            return 0
        # `cpu` waits for the model's stream, on whichever device a layer is.
        start = first * self._block_size
        tensors = [tensor[:, :, start:].cpu() for tensor in cache_tensors(cache)]
        try:
            self._space.put_batch(keys, self._blocks(tensors, len(keys)))
        except npukit.Error as error:
            self._warn_once(type(error), f"npukit could not save a prefix: {error}")
            return sum(not isinstance(result, Exception) for result in error.results)
        return len(keys)

    def _blocks(self, tensors: list[torch.Tensor], count: int) -> list[list[NDArray[np.uint8]]]:
        """Each block's part of every tensor, in place. NumPy slices faster than torch does."""
        arrays = [tensor[0].view(torch.uint8).numpy() for tensor in tensors]
        size = self._block_size
        return [[array[:, i * size : (i + 1) * size] for array in arrays] for i in range(count)]

    def _warn_once(self, kind: object, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            _logger.warning(message)


def _other_code_may_have_run(arguments: Mapping[str, Any]) -> bool:
    """Whether a callback or another thread could have changed the model during `generate`."""
    # A progress bar, such as that of loading a model, leaves an idle thread behind.
    threads = [t for t in threading.enumerate() if not type(t).__module__.startswith("tqdm.")]
    return len(threads) > 1 or any(arguments.get(name) is not None for name in _CALLBACKS)


def _forget_last_prompt(model: PreTrainedModel) -> None:
    """Qwen2-VL and its kin take any cache for their last call's, whose images shift positions."""
    for module in model.modules():
        if "rope_deltas" in vars(module):
            module.rope_deltas = None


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
