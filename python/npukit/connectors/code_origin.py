"""Who wrote the code that a model runs.

Code from an installed library is taken to compute from the model and its input alone. A program's
own code, such as a hook, may read anything else, so no key can stand for it.
"""

import inspect
import sysconfig
from collections.abc import Iterator
from functools import cached_property, lru_cache, partial, partialmethod, singledispatchmethod
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, MethodType

import torch

from npukit.connectors.weights import fingerprint

_REMOTE_CODE_PACKAGE = "transformers_modules"
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_CACHED_FUNCTION = type(lru_cache(len))
_OPERATORS = sorted(
    name for name in vars(torch).keys() & dir(torch._C._VariableFunctions) if name[0] != "_"
)


def functions(value: object) -> list[FunctionType]:
    """The Python functions that calling this runs first: wrappers, and what they wrap."""
    if isinstance(value, FunctionType):
        wrapped = vars(value).get("__wrapped__")
        return [value, *functions(wrapped)] if wrapped is not None else [value]
    if value is None or isinstance(value, type | BuiltinFunctionType):
        return []
    if isinstance(value, MethodType | staticmethod | classmethod):
        return functions(value.__func__)
    if isinstance(value, partial | partialmethod):
        arguments = filter(callable, (*value.args, *value.keywords.values()))
        return [function for part in (value.func, *arguments) for function in functions(part)]
    if isinstance(value, cached_property | singledispatchmethod):
        return functions(value.func)
    if isinstance(value, property):
        return functions(value.fget)
    if isinstance(value, _CACHED_FUNCTION):
        return functions(value.__wrapped__)
    # Any other object in a class becomes a method through its `__get__`.
    spaces = [vars(base) for base in type(value).__mro__]
    found = [space.get(name) for space in spaces for name in ("__get__", "__call__")]
    found = [method for method in found if isinstance(method, FunctionType)]
    wrapped = inspect.getattr_static(value, "__wrapped__", None) if found else None
    return [function for part in (*found, wrapped) for function in functions(part)]


def module_name(function: FunctionType) -> str:
    """`functools.wraps` copies `__module__`, so that does not tell who wrote a function."""
    return str(function.__globals__.get("__name__"))


@lru_cache(maxsize=4096)
def library_source(module: str, file: str, edition: object) -> str | None:
    """What stands for a library's code, or None if it is no library's.

    `edition` is a function's code or a class, so that a file is read again after it was edited and
    imported anew. The standard library gives "", since it differs between versions of Python.
    """
    path, package = Path(file), module.partition(".")[0]
    if package == _REMOTE_CODE_PACKAGE or {"site-packages", "dist-packages"} & set(path.parts):
        return fingerprint(path) if path.is_file() else None
    is_standard = path.is_relative_to(_STANDARD_LIBRARY) or file.startswith("<frozen ")
    return "" if is_standard and package != "unittest" else None


def torch_operators() -> Iterator[tuple[str, object]]:
    """What any layer may call, by name. A compiled operator in its own place is left out."""
    spaces = {
        "torch": {name: vars(torch).get(name) for name in _OPERATORS},
        "torch.nn.functional": vars(torch.nn.functional),
        "torch.Tensor": vars(torch.Tensor),
    }
    for owner, space in spaces.items():
        for name, value in list(space.items()):
            if type(value) is BuiltinFunctionType and value.__name__ == name:
                continue
            if callable(value) or isinstance(value, partialmethod):
                yield f"{owner}.{name}", value
