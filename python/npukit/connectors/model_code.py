"""Which code a Transformers model runs."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial, partialmethod
from types import CodeType, FunctionType, ModuleType

import torch
from transformers import DynamicCache, GenerationMixin, PretrainedConfig, masking_utils
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from npukit.connectors.cache_format import LAYER_KINDS
from npukit.connectors.code_origin import functions, library_source, module_name, torch_operators
from npukit.connectors.keys import Bypass

_CORE_PACKAGES = {"torch", "transformers", "peft", "accelerate"}
# Transformers leaves these hooks on a model. They only collect outputs, or ask for gradients.
_MODULES_OF_HARMLESS_HOOKS = {"transformers.utils.output_capturing", "transformers.modeling_utils"}
_ENTRY_POINTS = ("forward", "__call__", "generate", "prepare_inputs_for_generation")
_FRAMEWORKS = ("torch.", "transformers.generation", "transformers.modeling_utils")
# Every model runs their methods, though no `forward` names them.
_CACHE_CLASSES = (base for kind in (DynamicCache, *LAYER_KINDS) for base in kind.__mro__)
_SHARED_CLASSES = (*dict.fromkeys(_CACHE_CLASSES), GenerationMixin)


def _name(function: FunctionType) -> str:
    return f"{module_name(function)}.{function.__code__.co_name}"


def _is_core(function: FunctionType) -> bool:
    return module_name(function).partition(".")[0] in _CORE_PACKAGES


def _words(code: CodeType) -> set[str]:
    """The names and strings in a function, and in those inside it."""
    inner = (_words(value) for value in code.co_consts if isinstance(value, CodeType))
    return {*code.co_names, *(v for v in code.co_consts if isinstance(v, str))}.union(*inner)


@lru_cache(maxsize=4096)
def _token_settings(code: CodeType) -> set[str]:
    return {word for word in _words(code) if word.endswith("_token_id")}


def _fixed_arguments(value: object, role: str) -> str:
    """Those that come with a function that is set on a class or in a file."""
    if not isinstance(value, partial | partialmethod):
        return ""
    arguments = [*enumerate(value.args), *sorted(value.keywords.items())]
    if not all(isinstance(item, bool | int | float | str | None) for _, item in arguments):
        raise Bypass(f"{role} is given arguments whose effect is not known")
    return repr(arguments)


def check_hooks(module: torch.nn.Module, path: str) -> None:
    for hook in (*module._forward_pre_hooks.values(), *module._forward_hooks.values()):
        if not isinstance(hook, FunctionType) or (
            module_name(hook) not in _MODULES_OF_HARMLESS_HOOKS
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
    found = functions(value)
    if not all(map(_is_core, found)):
        raise Bypass(f"{path} is set to code whose effect is not known")
    return [_name(f) for f in found] or getattr(value, "__name__", type(value).__name__)


class ModelCode:
    """Follows classes' `forward` methods to the methods and functions that they name."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        """Of all that was found. A function from outside the core has its file's hash too."""
        self.token_settings: set[str] = set()
        """Those that the layers' code names, such as `pad_token_id`."""
        self._seen: set[object] = set()
        self._add_shared(dict(torch_operators()), "")
        self._add_file(vars(masking_utils))
        for kind in _SHARED_CLASSES:
            self._add_shared(vars(kind), f"{kind.__name__}.")
        self._add_shared({"_call_impl": torch.nn.Module._call_impl}, "Module.")

    def add_class(self, kind: type) -> None:
        if kind in self._seen:
            return
        self._seen.add(kind)
        for name in _ENTRY_POINTS:
            self._add_method(kind, name)
        # One layer may call any method of another.
        for base in kind.__mro__:
            home = base.__module__
            if home.startswith(("transformers.models.", "transformers_modules.")):
                methods = {n: v for n, v in vars(base).items() if n != "__init__"}
                self._add_shared(methods, f"{base.__name__}.")
                for function in (f for value in methods.values() for f in functions(value)):
                    self.token_settings |= _token_settings(function.__code__)

    def add_choices(self, config: PretrainedConfig) -> None:
        """The functions that a configuration picks from Transformers' registries."""
        attention, experts = config._attn_implementation, config._experts_implementation
        masks = masking_utils.ALL_MASK_ATTENTION_FUNCTIONS
        # `generate` may decode with `batched_mm` in place of `grouped_mm`.
        decoding = "batched_mm" if experts == "grouped_mm" else experts
        chosen = {
            f"{attention} attention": ALL_ATTENTION_FUNCTIONS.get(attention),
            f"the {attention} mask": masks.get(attention),
            f"the registered {attention} mask": masks._global_mapping.get(attention),
            f"{experts} for experts": ALL_EXPERTS_FUNCTIONS.get(experts),
            f"{decoding} for experts": ALL_EXPERTS_FUNCTIONS.get(decoding),
        }
        for role, value in chosen.items():
            self._add(value, object, role)
            for function in functions(value):
                self._add_file(function.__globals__)

    def _add_file(self, space: Mapping[str, object]) -> None:
        if id(space) not in self._seen:
            self._seen.add(id(space))
            found = {n: v for n, v in space.items() if isinstance(v, FunctionType | partial)}
            self._add_shared(found, "")

    def _add_shared(self, space: Mapping[str, object], prefix: str) -> None:
        """Counts only replacements, since the frameworks wrap some of their own as they run."""
        for name, value in list(space.items()):
            if not all(map(_is_core, functions(value))) or isinstance(
                value, partialmethod | partial
            ):
                self._add(value, object, prefix + name)
            elif callable(value) and not name.rpartition(".")[2].startswith("__"):
                own_name = getattr(value, "__name__", name)
                if own_name != name.rpartition(".")[2]:
                    self.names.add(f"{prefix}{name} {own_name}")

    def _add_method(self, kind: type, name: str) -> None:
        # A method may call the one that it overrides.
        for base in kind.__mro__:
            if name in vars(base):
                self._add(vars(base)[name], kind, f"{base.__name__}.{name}")

    def _add(self, value: object, kind: type, role: str) -> None:
        if arguments := _fixed_arguments(value, role):
            self.names.add(f"{role} {arguments}")
        for function in functions(value):
            name, source = _name(function), None
            if not _is_core(function):
                code = function.__code__
                source = library_source(module_name(function), code.co_filename, code)
                if source is None:
                    raise Bypass(f"{role} is {name}, which is not from an installed library")
                name = code.co_name  # Remote code's module is named after its folder.
            if source != "":  # The standard library differs between versions of Python.
                self.names.add(f"{role} {name} {source}")
            if (function, kind) not in self._seen and self._is_layer_code(function, kind):
                self._seen.add((function, kind))
                self.token_settings |= _token_settings(function.__code__)
                self._add_callees(function, kind)
                self._add_neighbours(function)

    @staticmethod
    def _is_layer_code(function: FunctionType, kind: type) -> bool:
        """Whether it lies beside the class. The search stops short of the frameworks' insides."""
        module = module_name(function)
        return not module.startswith(_FRAMEWORKS) and any(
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
        if (module := module_name(function)) not in self._seen:
            self._seen.add(module)
            for name, value in list(function.__globals__.items()):
                if isinstance(value, FunctionType) and not name.startswith("__"):
                    self._add(value, object, name)
                    self.token_settings |= _token_settings(value.__code__)
