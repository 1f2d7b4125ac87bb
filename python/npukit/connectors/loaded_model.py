"""What a Transformers model in memory is, and what its KV cache looks like.

The weights are hashed as loaded. That covers the revision, local files, a merged adapter and any
later training alike, which no name could.
"""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import torch
import transformers
from transformers import DynamicCache, PreTrainedModel
from transformers.cache_utils import Cache, DynamicLayer

from npukit.connectors.keys import Bypass, digest, rope_depends_on_length, without_provenance


class TensorFormat(NamedTuple):
    heads: int
    width: int
    dtype: torch.dtype
    device: torch.device


@dataclass(frozen=True)
class Description:
    identity: str
    tensors: list[TensorFormat]  # Each layer's keys, then its values.
    cache_argument: str  # `generate` has renamed it.


def cache_tensors(cache: DynamicCache) -> list[torch.Tensor]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def _hash_tensor(tensor: torch.Tensor) -> object:
    if tensor.is_meta or type(tensor.data) is not torch.Tensor:
        raise Bypass("the weights are offloaded, sharded or packed, and cannot be read")
    data = tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
    return tensor.dtype, list(tensor.shape), hashlib.sha256(data).hexdigest()


def _hash_weights(model: PreTrainedModel) -> str:
    tensors = {**dict(model.named_buffers()), **model.state_dict()}
    tensors = {name: value for name, value in tensors.items() if torch.is_tensor(value)}
    with ThreadPoolExecutor(8) as threads:
        return digest(list(tensors), list(threads.map(_hash_tensor, tensors.values())))


def _check_config(model: PreTrainedModel) -> None:
    if model.config.is_encoder_decoder:
        raise Bypass("the model has an encoder")
    if not getattr(model.config, "is_causal", True):
        raise Bypass("the model's tokens attend to later ones")
    if rope_depends_on_length(model.config.to_dict()):
        raise Bypass("the model encodes a position by the length of the whole sequence")
    for adapter in getattr(model, "peft_config", {}).values():
        if adapter.is_prompt_learning or getattr(adapter, "alora_invocation_tokens", None):
            raise Bypass("an adapter adds tokens, or applies to only some")


def _probe_cache(model: PreTrainedModel) -> tuple[str, list[TensorFormat]]:
    """Runs two tokens, since a configuration does not tell what every kind of model keeps."""
    tokens = torch.zeros((1, 2), dtype=torch.long, device=model.device)
    with torch.no_grad():
        output = model(input_ids=tokens, use_cache=True, return_dict=True)
    name, cache = next(((k, v) for k, v in output.items() if isinstance(v, Cache)), ("", None))
    if cache is None or type(cache) is not DynamicCache:
        raise Bypass("the model has a cache of its own kind, or none")
    if any(type(layer) is not DynamicLayer for layer in cache.layers):
        raise Bypass("the model has sliding-window, recurrent or other special layers")
    tensors = cache_tensors(cache)
    if any(t is None or t.ndim != 4 or (t.shape[0], t.shape[2]) != (1, 2) for t in tensors):
        raise Bypass("the model does not keep one entry for each token in each layer")
    return name, [TensorFormat(t.shape[1], t.shape[3], t.dtype, t.device) for t in tensors]


class LoadedModel:
    """Describes a model, and does so again when its tensors or its adapters change."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        self._known: tuple[object, Description | str] = None, ""

    def describe(self) -> Description:
        """Raises `Bypass` if the model's prefixes cannot be stored."""
        if self._model.training:
            raise Bypass("the model is in training mode")
        if torch.is_autocast_enabled(self._model.device.type):
            raise Bypass("autocast is on")
        state, adapters = self._state()
        known_state, known = self._known
        if state != known_state:
            try:
                known = self._examine()
            except Bypass as reason:
                known = str(reason)
            self._known = state, known
        if isinstance(known, str):
            raise Bypass(known)
        return Description(digest(known.identity, adapters), known.tensors, known.cache_argument)

    def _state(self) -> tuple[list[object], list[object]]:
        """What changes with the weights, and which adapters PEFT applies. Both are quick to get."""
        state: list[object] = []
        adapters: list[object] = []
        for module in self._model.modules():
            for tensor in (*module._parameters.values(), *module._buffers.values()):
                if tensor is not None:
                    version = None if tensor.is_inference() else tensor._version
                    state.append((tensor.data_ptr(), version))
            settings = vars(module)
            if "_disable_adapters" in settings or "_active_adapter" in settings:
                # Merging writes to the weights behind the back of their version counters.
                state.append(list(settings.get("merged_adapters", ())))
                scaling = settings.get("scaling")
                adapters.append((module.active_adapters, module.disable_adapters, scaling))
        return state, adapters

    def _examine(self) -> Description:
        model = self._model
        _check_config(model)
        weights = _hash_weights(model)
        cache_argument, tensors = _probe_cache(model)
        identity = digest(
            "transformers",
            transformers.__version__,
            weights,
            without_provenance(model.config.to_dict()),
            {name: vars(config) for name, config in getattr(model, "peft_config", {}).items()},
            [(tensor.heads, tensor.width, tensor.dtype) for tensor in tensors],
        )
        return Description(identity, tensors, cache_argument)
