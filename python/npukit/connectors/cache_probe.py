"""Runs a Transformers model on a few tokens, since no configuration tells what it keeps."""

import inspect
from typing import Any

import torch
from transformers import DynamicCache, GenerationConfig, PreTrainedModel
from transformers.cache_utils import Cache

from npukit.connectors.cache_format import (
    CacheFormat,
    formats,
    full_tensors,
    state_tensors,
    window_tensors,
)
from npukit.connectors.keys import Bypass

_SAMPLE_TOKENS = 2
_CANNOT_GO_ON = "the model cannot go on from a stored window or recurrent state"


def probe_cache(model: PreTrainedModel) -> tuple[str, CacheFormat]:
    """Gives the name of the model's argument for its cache, and that cache's format."""
    tokens = torch.zeros((1, _SAMPLE_TOKENS), dtype=torch.long, device=model.device)
    with torch.no_grad():
        output = model(input_ids=tokens, use_cache=True, return_dict=True)
    name, cache = next(((k, v) for k, v in output.items() if isinstance(v, Cache)), ("", None))
    if cache is None or type(cache) is not DynamicCache:
        raise Bypass("the model has a cache of its own kind, or none")
    form = CacheFormat(cache, _SAMPLE_TOKENS)
    try:
        goes_on = not (form.windows or form.states) or _goes_on(model, name, form)
    except Exception as error:
        raise Bypass(f"{_CANNOT_GO_ON}: {error!r}") from error
    if not goes_on:
        raise Bypass(_CANNOT_GO_ON)
    return name, form


def forget_last_prompt(model: PreTrainedModel) -> None:
    """Qwen2-VL and its kin take any cache for their last call's, whose images shift positions."""
    for module in model.modules():
        if "rope_deltas" in vars(module):
            module.rope_deltas = None


def prefill(
    model: PreTrainedModel, cache_argument: str, cache: DynamicCache, tokens: torch.Tensor
) -> Any:  # noqa: ANN401
    """Runs those of `tokens` that the cache lacks, and gives the last one's logits."""
    start, tokens = int(cache.get_seq_length()), tokens.to(model.device)
    positions = torch.arange(start, tokens.shape[1], device=tokens.device)[None]
    base = model.get_base_model() if hasattr(model, "get_base_model") else model
    accepted = inspect.signature(base.forward).parameters
    optional = {"position_ids": positions, "logits_to_keep": 1}
    arguments = {name: value for name, value in optional.items() if name in accepted}
    arguments |= {cache_argument: cache, "use_cache": True, "return_dict": True}
    forget_last_prompt(model)
    with torch.no_grad():
        return model(input_ids=tokens[:, start:], **arguments).logits[0, -1].float()


def _goes_on(model: PreTrainedModel, name: str, form: CacheFormat) -> bool:
    """Some models start afresh when given several tokens, or keep a state outside their cache."""
    tokens, stop = torch.arange(3, 19, device=model.device)[None], 6
    first = DynamicCache(config=model.config)
    prefill(model, name, first, tokens[:, :stop])
    expected = prefill(model, name, DynamicCache(config=model.config), tokens)

    def restored(spoilt: tuple[int, ...] | None = None) -> DynamicCache:
        states = [t * torch.nan if t.shape == spoilt else t.clone() for t in state_tensors(first)]
        return form.restore(stop, full_tensors(first), window_tensors(first), states)

    cache = restored()
    if cache.get_seq_length() != stop or formats(state_tensors(first)) != form.states:
        return False
    # Rounding could hide that a kind of state is ignored, but this cannot.
    for shape in {kind.shape for kind in form.states if kind.dtype.is_floating_point}:
        if not prefill(model, name, restored(shape), tokens).isnan().any():
            return False
    prefill(model, name, cache, tokens[:, :11])
    forget_last_prompt(model)
    settings = GenerationConfig(
        max_new_tokens=1,
        do_sample=False,
        num_beams=1,
        use_cache=True,
        output_logits=True,
        return_dict_in_generate=True,
    )
    arguments = {"attention_mask": torch.ones_like(tokens), "generation_config": settings}
    logits = model.generate(input_ids=tokens, **arguments, **{name: cache}).logits[0][0]
    tolerance = 0.1 if model.dtype.itemsize < 4 else 0.005
    return bool((logits.to(expected) - expected).norm() <= tolerance * expected.norm())
