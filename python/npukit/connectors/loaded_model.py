"""What a Transformers model in memory is, and what its KV cache looks like.

The weights are hashed as they are in memory. That covers the revision, local files, a merged
adapter and any later training alike, which no name could.
"""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
import transformers
from transformers import PreTrainedModel

from npukit.connectors.cache_format import CacheFormat
from npukit.connectors.cache_probe import probe_cache
from npukit.connectors.checksum import checksum
from npukit.connectors.keys import Bypass, digest, rope_depends_on_length
from npukit.connectors.model_state import ModelState


@dataclass(frozen=True)
class Description:
    fields: dict[str, object]  # They decide the bytes of the cache.
    format: CacheFormat = field(compare=False)
    cache_argument: str  # `generate` has renamed it.


def _hash_tensor(tensor: torch.Tensor) -> object:
    data = tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
    return tensor.dtype, list(tensor.shape), hashlib.sha256(data).hexdigest()


def _hash_weights(tensors: dict[str, torch.Tensor]) -> str:
    with ThreadPoolExecutor(8) as threads:
        return digest(list(tensors), list(threads.map(_hash_tensor, tensors.values())))


def _check_config(model: PreTrainedModel) -> None:
    if model.config.is_encoder_decoder:
        raise Bypass("the model has an encoder")
    both_ways = getattr(model.config.get_text_config(), "use_bidirectional_attention", None)
    if not getattr(model.config, "is_causal", True) or both_ways in (True, "all"):
        raise Bypass("the model's tokens attend to later ones")
    if rope_depends_on_length(model.config.to_dict()):
        raise Bypass("the model encodes a position by the length of the whole sequence")
    for adapter in getattr(model, "peft_config", {}).values():
        if adapter.is_prompt_learning or getattr(adapter, "alora_invocation_tokens", None):
            raise Bypass("an adapter adds tokens, or applies to only some")


class _Reading(NamedTuple):
    state: ModelState
    checksum: str

    @property
    def summary(self) -> tuple[str, str]:
        return self.state.settings, self.checksum


class LoadedModel:
    """Describes a model as it is now. The slow parts are repeated only after a change."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        self._known: tuple[object, Description | str] = None, ""
        self._hashed: tuple[str | None, str] = None, ""  # A checksum, and those weights' hash.

    def describe(self) -> Description:
        """Raises `Bypass` if the model's prefixes cannot be stored."""
        if torch.is_autocast_enabled(self._model.device.type):
            raise Bypass("autocast is on")
        _check_config(self._model)
        reading = self._read()
        if reading.summary != self._known[0]:
            self._known = self._examine(reading)
        if isinstance(known := self._known[1], str):
            raise Bypass(known)
        return known

    def _read(self) -> _Reading:
        # Version counters would not do: fused optimisers, `.data` and NumPy all write past them.
        state = ModelState(self._model)
        return _Reading(state, checksum(state.tensors))

    def _examine(self, reading: _Reading) -> tuple[object, Description | str]:
        try:
            cache_argument, form = probe_cache(self._model)
        except Bypass as reason:
            return reading.summary, str(reason)
        if reading.checksum != self._hashed[0]:
            weights = _hash_weights(reading.state.tensors)
            if self._read().checksum != reading.checksum:
                return None, "the weights changed while they were hashed"
            self._hashed = reading.checksum, weights
        fields = {
            "transformers": transformers.__version__,
            "weights": self._hashed[1],
            "config": reading.state.config,
            "layers_and_code": reading.state.settings,
            "attention": self._model.config._attn_implementation,
            "dtype": str(self._model.dtype),
            "layout": [(kind.shape, kind.dtype) for kind in form.full + form.windows + form.states],
        }
        return reading.summary, Description(fields, form, cache_argument)
