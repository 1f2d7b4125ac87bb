"""Prints the interface of whichever module `memcache_hybrid` is, as JSON. It starts nothing."""

import ast
import inspect
import json
import re

import memcache_hybrid as module


def public(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


def parameters(function):
    """Each parameter's name and default. A name that cannot be used as a keyword is None."""
    if inspect.isfunction(function):
        text = "f" + str(inspect.signature(function))
    else:
        text = function.__doc__.strip().splitlines()[0]
    arguments = ast.parse(f"def {re.sub(r'<[^<>]+>', 'None', text)}: ...").body[0].args
    names = [each.arg for each in arguments.posonlyargs + arguments.args]
    defaults = [None] * len(names) + [getattr(each, "value", None) for each in arguments.defaults]
    return [
        [None if re.fullmatch(r"arg\d*", name) else name, default]
        for name, default in zip(names, defaults[-len(names) :], strict=False)
        if name != "self"
    ]


def methods(kind):
    return {name: parameters(getattr(kind, name)) for name in public(kind)}


def attributes(config):
    values = {name: getattr(config, name) for name in public(config)}
    return {name: "method" if callable(value) else value for name, value in values.items()}


interface = {
    "exports": dict.fromkeys(module.__all__, True),
    "directions": {name: int(each) for name, each in type(module.L2G).__members__.items()},
}
for name in ("LocalConfig", "MetaConfig", "ReplicateConfig"):
    interface[name] = attributes(getattr(module, name)())
for name in ("DistributedObjectStore", "KeyInfo", "MetaService"):
    interface[name] = methods(getattr(module, name, object))
print(json.dumps(interface))
