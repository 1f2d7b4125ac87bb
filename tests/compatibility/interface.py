"""Lists npukit's public names. Run it to add the new ones to interface.txt. It removes none.

A line is a name, and then its flags or parameters. `2:size=` is the third, and has a default.
"""

import ast
import dataclasses
import importlib
import inspect
import re
import secrets
import subprocess
import sys
import tempfile
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from unittest import mock

import npukit
import npukit.http

LIST = Path(__file__).with_suffix(".txt")
ROOT = Path(__file__).parents[2]
ROUTES = [ROOT / folder / "http/routes.cpp" for folder in ("src/store/agent", "compat/native")]
COMMAND = Path(sys.executable).parent / "npukit"

MODULES = (
    "npukit",
    "npukit.bind",
    "npukit.bind.vllm_plugin",
    "npukit.connectors.transformers",
    "npukit.directory",
    "npukit.hold",
    "npukit.http",
    "npukit.profile",
    "npukit.snapshot",
    "memcache_hybrid",
)
ENGINE_MODULES = ("torch", "transformers", "transformers.cache_utils")
PROTOCOLS = re.compile("__(init|call|enter|exit|len|iter|next|getitem|contains|await)__")


def commands(path=()):
    text = subprocess.check_output([COMMAND, *path, "--help"], text=True)
    spellings = ",".join(re.findall(r"^  (-\S+)", text, re.MULTILINE)).split(",")
    yield " ".join(["command npukit", *path]), [x for x in spellings if x not in ("-h", "--help")]
    below = text.partition("\nSubcommands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  (\S+)", below, re.MULTILINE):
        yield from commands((*path, name))


def served():
    """A server's metrics with their labels, and those routes in its source that it answers."""

    def ask(method, target):
        with closing(HTTPConnection(server.url.removeprefix("http://"), timeout=30)) as connection:
            connection.request(method, target)
            response = connection.getresponse()
            return response.status, response.read().decode()

    with (
        tempfile.TemporaryDirectory() as disk,
        npukit.Store(f"interface-{secrets.token_hex(6)}", size="1M") as store,
        npukit.http.HttpServer(store) as server,
    ):
        store.serve(disk=disk, disk_size="1M")
        _, page = ask("GET", "/metrics")
        for name, labels in re.findall(r"^(\w+)(\{.*\})? ", page, re.MULTILINE):
            yield f"metric {name}", re.findall(r'(\w+)="', labels)
        for method, target in re.findall(
            r'\{"([A-Z]+)", "(/.*?)"', "".join(map(Path.read_text, ROUTES))
        ):
            if ask(method, target)[0] not in (404, 405):
                yield f"route {method} {target}", []


def signatures(function):
    """Those of nanobind's functions are text, one for each overload."""
    if not hasattr(function, "__nb_signature__"):
        return [inspect.signature(function)]
    found = []
    for text, *_ in function.__nb_signature__:
        node = ast.parse(re.sub(r"\\=?\d+", "0", text) + ": ...").body[0]
        for argument in ast.walk(node.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        found.append(inspect.signature(eval(f"lambda {ast.unparse(node.args)}: 0")))
    return found


def parameters(function):
    for signature in signatures(function):
        own = (each for each in signature.parameters.values() if each.name not in ("self", "cls"))
        for place, each in enumerate(own):
            if each.name.startswith("_") and each.kind == each.KEYWORD_ONLY:
                continue
            word = {
                each.POSITIONAL_ONLY: f"{place}:",
                each.POSITIONAL_OR_KEYWORD: f"{place}:{each.name}",
                each.VAR_POSITIONAL: "*",
                each.KEYWORD_ONLY: each.name,
                each.VAR_KEYWORD: "**",
            }[each.kind]
            yield word if each.default is each.empty else word + "="


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("npukit")


def described(name, thing):
    if inspect.isclass(thing):
        bases = [base for base in thing.__mro__ if is_ours(base)]
        fields = [field for base in bases for field in inspect.get_annotations(base)]
        yield name, [f".{field}" for field in fields if not field.startswith("_")]
        if issubclass(thing, Exception):
            yield name, [f"<{base.__name__}>" for base in thing.__mro__[1:-3]]
        for member in sorted({member for base in bases for member in vars(base)} - set(fields)):
            if not member.startswith("_") or PROTOCOLS.fullmatch(member):
                yield from described_member(name, thing, member)
    elif inspect.isfunction(thing) or inspect.ismethod(thing) or hasattr(thing, "__nb_signature__"):
        yield name, list(parameters(thing))
    else:
        yield name, []


def described_member(name, owner, member):
    thing = getattr(owner, member, None)
    if not callable(thing):
        yield name, [f".{member}"]
    elif member not in ("__init__", "__call__") and PROTOCOLS.fullmatch(member):
        yield f"{name}.{member}", []
    elif member != "__init__" or not is_result(owner):
        yield from described(f"{name}.{member}", thing)


def is_result(kind):
    """Only npukit makes these, so their constructors are not public."""
    is_record = dataclasses.is_dataclass(kind) and not kind.__init__.__defaults__
    return is_record or kind.__name__ in ("Future", "Reader", "Writer", "Replay", "Snapshot")


def python_names():
    sys.modules.update({engine: mock.MagicMock() for engine in ENGINE_MODULES})
    for name in MODULES:
        module = importlib.import_module(name)
        defined = [
            member
            for member, thing in vars(module).items()
            if not member.startswith("_") and getattr(thing, "__module__", None) == name
        ]
        for member in getattr(module, "__all__", defined):
            yield from described(f"python {name}.{member}", getattr(module, member))


def merged(*sources):
    names = {}
    for source in sources:
        for name, words in source:
            names[name] = list(dict.fromkeys([*names.get(name, ()), *words]))
    return names


def promises(names):
    """Each thing that a caller may rely on. So making a parameter optional takes none away."""
    found = set(names)
    for name, words in names.items():
        for word in words:
            required = word.removesuffix("=")
            keyword = required.rpartition(":")[2]
            found |= {f"{name} {part}" for part in (word, required, keyword) if part}
            if keyword and word != required:
                found.add(f"{name} {keyword}=")
    return found


def parse(text):
    lines = (line.partition("  ") for line in text.splitlines())
    return {name: words.split() for name, _, words in lines}


def as_text(names):
    return "".join(f"{name}  {' '.join(names[name])}".rstrip() + "\n" for name in sorted(names))


if __name__ == "__main__":
    current = merged(commands(), served(), python_names())
    if sys.argv[1:] == ["--print"]:
        print(as_text(current), end="")
    else:
        LIST.write_text(as_text(merged(parse(LIST.read_text()).items(), current.items())))
