"""All that a worker's model computes from, but for its input: tensors, settings and code."""

import sys
from collections.abc import Iterable, Mapping, Set
from enum import Enum
from functools import partial
from types import FunctionType, MethodType, ModuleType

import numpy as np
import torch
from vllm.platforms import current_platform

from npukit.connectors.code_origin import functions, library_source, module_name, torch_operators
from npukit.connectors.weights import fingerprint

_STOCK_PACKAGES = {"builtins", "torch", "torch_npu", "transformers", "vllm", "vllm_ascend"}
_SCALARS = (bool, int, float, str, bytes, type(None), Enum, torch.dtype, torch.device, np.generic)
# Layers refer to these parts of the engine, which change as it runs and are no part of the model.
_MACHINERY = (
    "logging",
    "torch.",
    "triton.",
    "vllm.compilation.",
    "vllm.config.",
    "vllm.distributed.",
    "vllm.v1.worker.",
    "vllm_ascend.distributed.",
    "vllm_ascend.worker.",
)
_DEPTH = 3  # Enough for a layer's quantisation method, its scheme and that scheme's kernel.
_NOT_SETTINGS = {*vars(torch.nn.Module()), "kv_cache"} - {"training"}


def _storages(value: object) -> set[int]:
    if isinstance(value, list | tuple):
        return {address for item in value for address in _storages(item)}
    # A subclass, such as a quantised weight, may have no storage of its own.
    if isinstance(value, torch.Tensor) and value.__class__ is torch.Tensor:
        return {value.untyped_storage().data_ptr()}
    return set()


class ModelSurvey:
    """Reads no tensor's content."""

    def __init__(self, models: list[torch.nn.Module]) -> None:
        self.parameters = dict(torch.nn.ModuleList(models).named_parameters())
        self.other_tensors: dict[str, torch.Tensor] = {}
        self.facts: list[object] = []
        """Settings, and the addresses of code. They can be compared only within one process."""
        self.libraries: set[str] = set()
        """The hashes of the files whose code is neither vLLM's nor its platform's."""
        self.unknown_code: str | None = None
        self._stock = _STOCK_PACKAGES | {type(current_platform).__module__.partition(".")[0]}
        self._seen: dict[int, object] = {id(p): p for p in self.parameters.values()}
        self._classes: set[type] = set()

        modules = [
            (f"{'draft' if index else 'model'}.{name}".rstrip("."), module)
            for index, model in enumerate(models)
            for name, module in model.named_modules()
        ]
        self._seen.update({id(module): module for _, module in modules})
        self._kv_cache = _storages([vars(module).get("kv_cache") for _, module in modules])
        # The engine was configured to use its attention back ends, wherever their files lie.
        self._backends = {
            backend.__module__
            for _, module in modules
            if isinstance(backend := vars(module).get("attn_backend"), type)
        }
        shared = torch.nn.modules.module
        self._hooks([shared._global_forward_pre_hooks, shared._global_forward_hooks], "every layer")
        for name, operator in torch_operators():
            self._code(operator, name)
        for path, module in modules:
            self._module(module, path)

    def _is_new(self, value: object) -> bool:
        is_new = id(value) not in self._seen
        self._seen[id(value)] = value  # While it is held, no other object can take its address.
        return is_new

    def _module(self, module: torch.nn.Module, path: str) -> None:
        self.facts += path, [id(child) for child in module._modules.values()]
        self._class(type(module))
        self._hooks([module._forward_pre_hooks, module._forward_hooks], path)
        for name, value in {**module._parameters, **module._buffers, **vars(module)}.items():
            if name not in _NOT_SETTINGS:
                self._value(value, f"{path}.{name}", _DEPTH)

    def _value(self, value: object, path: str, depth: int) -> None:
        if isinstance(value, _SCALARS):
            self.facts += path, value
        elif isinstance(value, torch.Tensor):
            self._tensor(value, path)
        elif isinstance(value, np.ndarray):
            self.facts += path, hash(value.tobytes())
        elif isinstance(value, Mapping | list | tuple | Set):
            if not isinstance(value, dict | list) or self._is_new(value):
                for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                    self._value(item, f"{path}.{key}", depth)
        elif isinstance(value, MethodType):
            self._code(value, path)
            self._value(value.__self__, f"{path}.self", depth)
        else:
            self.facts += path, id(value)
            if self._is_new(value):
                self._object(value, path, depth)

    def _object(self, value: object, path: str, depth: int) -> None:
        if isinstance(value, torch.nn.Module):
            for name, module in value.named_modules(prefix=path):
                if module is value or self._is_new(module):
                    self._module(module, name)
            return
        self._code(value, path)
        if isinstance(value, partial):
            self._value((value.func, value.args, value.keywords), path, depth)
        is_code = isinstance(value, type | FunctionType | ModuleType)
        if depth and not is_code and not type(value).__module__.startswith(_MACHINERY):
            self._class(type(value))
            for name, item in list(getattr(value, "__dict__", {}).items()):
                self._value(item, f"{path}.{name}", depth - 1)

    def _tensor(self, tensor: torch.Tensor, path: str) -> None:
        if id(tensor) in self._seen or tensor.is_meta or tensor.layout != torch.strided:
            self.facts += path, id(tensor)
        elif not _storages(tensor) & self._kv_cache and self._is_new(tensor):
            self.facts += path, id(tensor)
            self.other_tensors[path] = tensor

    def _hooks(self, tables: Iterable[Mapping[int, object]], path: str) -> None:
        for hook in (hook for table in tables for hook in table.values()):
            self.facts += path, id(hook)
            authors = {module_name(function).partition(".")[0] for function in functions(hook)}
            if not authors or authors - self._stock:
                self.unknown_code = f"{path} has a forward hook"

    def _class(self, kind: type) -> None:
        """Covers its methods, and the functions beside it, which they may call."""
        self.facts.append(id(kind))
        for base in kind.__mro__:
            if base in self._classes or base.__module__ == "builtins":
                continue
            self._classes.add(base)
            home = sys.modules.get(base.__module__)
            # A compiled class may name a module that does not exist.
            if (file := getattr(home, "__file__", "")) or base.__module__ == "__main__":
                self._origin(base.__module__, file, base, base.__name__)
            for name, value in list(vars(base).items()):
                if not name.startswith("__") or name in ("__call__", "__init__", "__getattr__"):
                    self._code(value, f"{base.__name__}.{name}")
                    if isinstance(value, _SCALARS):
                        self.facts.append(value)
            if home and self._is_new(home):
                for name, value in list(vars(home).items()):
                    # PyTorch's compiler leaves its own functions here, under such names.
                    if isinstance(value, FunctionType | partial) and not name.startswith("__"):
                        self._code(value, f"{base.__module__}.{name}")

    def _code(self, value: object, role: str) -> None:
        for function in functions(value):
            code = function.__code__
            self.facts += id(function), id(code)
            file = code.co_filename
            if file.startswith("<eval_with_key>"):  # PyTorch writes these as it traces a model.
                continue
            if file.startswith("<"):  # Generated, as a dataclass's methods are.
                file = function.__globals__.get("__file__") or file
            self._origin(module_name(function), file, code, role)

    def _origin(self, module: str, file: str, edition: object, role: str) -> None:
        if module.partition(".")[0] in self._stock:
            return
        source = library_source(module, file, edition)
        if source is None and module in self._backends:
            source = fingerprint(file)
        if source:
            self.libraries.add(source)
        elif source is None and not self.unknown_code:
            self.unknown_code = f"{role} is from {module}, which is not an installed library"
