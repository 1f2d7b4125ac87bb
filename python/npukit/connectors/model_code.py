"""Which code a Transformers model runs.

Code from an installed library is taken to compute from the model and its input alone. A program's
own code, such as a hook, may read anything else, so no key can stand for it.
"""

import inspect
import sysconfig
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType

import torch
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from npukit.connectors.keys import Bypass
from npukit.connectors.weights import fingerprint

_CORE_PACKAGES = {"torch", "transformers", "peft", "accelerate"}
_REMOTE_CODE_PACKAGE = "transformers_modules"
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
# Transformers leaves these hooks on a model. They only collect outputs, or ask for gradients.
_MODULES_OF_HARMLESS_HOOKS = {"transformers.utils.output_capturing", "transformers.modeling_utils"}
_ENTRY_POINTS = ("forward", "__call__", "generate", "prepare_inputs_for_generation")


def _functions(value: object) -> list[FunctionType]:
    """The Python functions that calling this runs first: wrappers, and what they wrap."""
    if isinstance(value, MethodType | staticmethod | classmethod):
        return _functions(value.__func__)
    if isinstance(value, partial):
        return _functions(value.func)
    if isinstance(value, FunctionType):
        return [value, *_functions(vars(value).get("__wrapped__"))]
    if callable(value) and not isinstance(value, type):
        call = inspect.getattr_static(type(value), "__call__")
        return _functions(call) if isinstance(call, FunctionType) else []
    return []


def _module_name(function: FunctionType) -> str:
    """`functools.wraps` copies `__module__`, so that does not tell who wrote a function."""
    return str(function.__globals__.get("__name__"))


def _name(function: FunctionType) -> str:
    return f"{_module_name(function)}.{function.__code__.co_name}"


def _is_core(function: FunctionType) -> bool:
    return _module_name(function).partition(".")[0] in _CORE_PACKAGES


@lru_cache(maxsize=4096)
def _library_source(module: str, file: str, code: CodeType) -> str | None:
    """What stands for the code of a library outside the core, or None if it is no library's.

    `code` is an argument so that a file is read again after it was edited and imported anew.
    """
    path, package = Path(file), module.partition(".")[0]
    if package == _REMOTE_CODE_PACKAGE or {"site-packages", "dist-packages"} & set(path.parts):
        return fingerprint(path) if path.is_file() else None
    is_standard = path.is_relative_to(_STANDARD_LIBRARY) or file.startswith("<frozen ")
    return "" if is_standard and package != "unittest" else None


def check_hooks(module: torch.nn.Module, path: str) -> None:
    for hook in (*module._forward_pre_hooks.values(), *module._forward_hooks.values()):
        if not isinstance(hook, FunctionType) or (
            _module_name(hook) not in _MODULES_OF_HARMLESS_HOOKS
        ):
            raise Bypass(f"{path} has a forward hook")


def check_global_hooks() -> None:
    hooks = torch.nn.modules.module
    if hooks._global_forward_hooks or hooks._global_forward_pre_hooks:
        raise Bypass("all modules have a forward hook")
    modes = torch.overrides._get_current_function_mode_stack()
    if torch._C._len_torch_dispatch_stack() or any(
        not isinstance(mode, torch.utils._device.DeviceContext) for mode in modes
    ):
        raise Bypass("a torch function mode or dispatch mode is on")


def describe_attribute(value: Callable[..., object], path: str) -> object:
    """For a callable that is set on one module, such as its activation or another `forward`."""
    functions = _functions(value)
    if not all(map(_is_core, functions)):
        raise Bypass(f"{path} is set to code whose effect is not known")
    return [_name(f) for f in functions] or getattr(value, "__name__", type(value).__name__)


class ModelCode:
    """Follows classes' `forward` methods to the methods and functions that they name."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        """Of all that was found. A function from outside the core has its file's hash too."""
        self._seen: set[object] = set()

    def add_class(self, kind: type) -> None:
        if kind not in self._seen:
            self._seen.add(kind)
            for name in _ENTRY_POINTS:
                self._add_method(kind, name)

    def add_attention(self, implementation: str | None) -> None:
        self._add(
            ALL_ATTENTION_FUNCTIONS.get(implementation), object, f"{implementation} attention"
        )

    def _add_method(self, kind: type, name: str) -> None:
        # A method may call the one that it overrides.
        for base in kind.__mro__:
            if name in vars(base):
                self._add(vars(base)[name], kind, f"{base.__name__}.{name}")

    def _add(self, value: object, kind: type, role: str) -> None:
        for function in _functions(value):
            name, source = _name(function), None
            if not _is_core(function):
                code = function.__code__
                source = _library_source(_module_name(function), code.co_filename, code)
                if source is None:
                    raise Bypass(f"{role} is {name}, which is not from an installed library")
                name = code.co_name  # Remote code's module is named after its folder.
            if source != "":  # The standard library differs between versions of Python.
                self.names.add(f"{role} {name} {source}")
            if (function, kind) not in self._seen and self._is_layer_code(function, kind):
                self._seen.add((function, kind))
                self._add_callees(function, kind)
                self._add_neighbours(function)

    @staticmethod
    def _is_layer_code(function: FunctionType, kind: type) -> bool:
        """Whether it lies beside the class. The search stops short of the frameworks' insides."""
        module = _module_name(function)
        frameworks = ("torch.", "transformers.generation", "transformers.modeling_utils")
        return not module.startswith(frameworks) and any(
            base.__module__ == module for base in kind.__mro__
        )

    def _add_callees(self, function: FunctionType, kind: type) -> None:
        names = function.__code__.co_names
        # `nn.functional.silu` is three names, each of them in the module that the last one gives.
        spaces = [function.__globals__]
        for space in spaces:
            for name in space.keys() & names:
                value = space[name]
                if not isinstance(value, ModuleType):
                    self._add(value, kind, name)
                elif all(vars(value) is not known for known in spaces):
                    spaces.append(vars(value))
        for name in names:
            self._add_method(kind, name)

    def _add_neighbours(self, function: FunctionType) -> None:
        """Its file's other functions, since a wrapper for kernels hides which of them it calls."""
        if (module := _module_name(function)) not in self._seen:
            self._seen.add(module)
            for name, value in list(function.__globals__.items()):
                if isinstance(value, FunctionType) and not name.startswith("__"):
                    self._add(value, object, name)
