"""All that a Transformers model computes from, but for its input: tensors, settings and code."""

from collections.abc import Mapping, Set
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import partial
from types import MethodType

import numpy as np
import torch
from transformers import PretrainedConfig, PreTrainedModel

from npukit.connectors import model_code
from npukit.connectors.keys import Bypass, digest, without_provenance

_SCALARS = (bool, int, float, str, bytes, type(None), Enum, torch.dtype)
# Attributes that say how or where a model was loaded, or that `generate` sets for each call.
_NOT_SETTINGS = {
    *vars(torch.nn.Module()),
    "_gradient_checkpointing_func",
    "_hf_hook",
    "_is_hf_initialized",
    "_kernel_funcs",
    "active_adapter",  # PEFT's layers go by `_active_adapter`.
    "all_tied_weights_keys",
    "generation_config",
    "gradient_checkpointing",
    "hf_device_map",
    "name_or_path",
    "rope_deltas",
    "warnings_issued",
}
_NOT_CONFIG_SETTINGS = {"architectures", "base_model_name_or_path", "inference_mode", "use_cache"}
# Most models leave these to `generate`, but a few find positions or images by them.
_TOKEN_SETTINGS = {"bos_token_id", "eos_token_id", "pad_token_id"}


class ModelState:
    """Reads no tensor's content. Raises `Bypass` if the model runs code of unknown effect."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self._code = model_code.ModelCode()
        self._paths = {id(module): name or "the model" for name, module in model.named_modules()}
        self._names_of_tensors: dict[int, str] = {}
        self._configs: dict[int, str] = {}
        self._own_config = model.config
        self.config: dict[str, object] = {}
        """The entries of the model's configuration that count in `settings`."""
        model_code.check_global_hooks()
        self._dtype = str(model.dtype).removeprefix("torch.")
        for module in model.modules():
            self._code.add_class(type(module))
        modules = [self._module(module) for module in model.modules()]
        self.settings = digest(modules, sorted(self._code.names))

    def _module(self, module: torch.nn.Module) -> str:
        path, kind = self._paths[id(module)], type(module)
        if module.training:
            raise Bypass(f"{path} is in training mode")
        model_code.check_hooks(module, path)
        hook = vars(module).get("_hf_hook")
        if hook and type(hook).__name__ != "AlignDevicesHook":  # That one only moves tensors.
            raise Bypass(f"{path} has a hook of Accelerate")
        attributes = {**module._parameters, **module._buffers, **module._modules}
        for name in vars(module).keys() - _NOT_SETTINGS:
            if _is_setting(module, name):
                attributes[name] = vars(module)[name]
        described = [(n, self._value(attributes[n], f"{path}.{n}")) for n in sorted(attributes)]
        return f"{path} {kind.__name__} {list(module._modules)} {described}"

    def _value(self, value: object, path: str) -> object:
        """Plain data, whose `repr` is the same in every process."""
        if isinstance(value, _SCALARS):
            return value
        if isinstance(value, torch.Tensor):
            return self._tensor(value, path)
        if id(value) in self._paths:
            return self._paths[id(value)]
        if isinstance(value, PretrainedConfig):
            return self._config(value)
        if isinstance(value, Mapping):
            return [(str(k), self._value(value[k], f"{path}.{k}")) for k in sorted(value, key=str)]
        if isinstance(value, list | tuple | Set):
            items = sorted(value, key=str) if isinstance(value, Set) else value
            return [self._value(item, f"{path}.{at}") for at, item in enumerate(items)]
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        if isinstance(value, torch.nn.Module):
            raise Bypass(f"{path} is a module that is not registered in the model")
        if callable(value):
            return model_code.describe_attribute(value, path), self._value(_bound(value), path)
        if is_dataclass(value):
            names = {field.name for field in fields(value)} - _NOT_CONFIG_SETTINGS
            return self._value({name: getattr(value, name) for name in names}, path)
        return type(value).__name__

    def _tensor(self, tensor: torch.Tensor, path: str) -> str:
        """Tied weights are listed once, under their first name."""
        if tensor.is_meta or type(tensor.data) is not torch.Tensor or not _is_dense(tensor):
            raise Bypass("the weights are offloaded, sharded or packed, and cannot be read")
        name = self._names_of_tensors.setdefault(id(tensor), path)
        self.tensors[name] = tensor
        return name

    def _config(self, config: PretrainedConfig) -> str:
        if id(config) not in self._configs:
            settings = without_provenance(config.to_dict())
            self._code.add_choices(config)
            ignored = _NOT_CONFIG_SETTINGS | (_TOKEN_SETTINGS - self._code.token_settings)
            if settings.get("dtype") in (None, self._dtype):  # `save_pretrained` fills it in.
                ignored |= {"dtype"}
            kept = {name: settings[name] for name in settings.keys() - ignored}
            choices = config._attn_implementation, config._experts_implementation
            self._configs[id(config)] = digest(kept, choices)
            if config is self._own_config:
                self.config = kept
        return self._configs[id(config)]


def _bound(function: object) -> object:
    """The arguments that come with a callable."""
    if isinstance(function, partial):
        return function.func, function.args, function.keywords
    return function.__self__ if isinstance(function, MethodType) else None


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_quantized


def _is_setting(module: torch.nn.Module, name: str) -> bool:
    value, method = vars(module)[name], getattr(type(module), name, None)
    if isinstance(value, MethodType) and value.__self__ is module and value.__func__ is method:
        return False  # A patch was undone by assigning the method back.
    if isinstance(module, PreTrainedModel) and name.startswith("_"):
        # These are notes on loading, which differ between `from_pretrained` and `from_config`.
        return callable(method) and value is not None
    return True
