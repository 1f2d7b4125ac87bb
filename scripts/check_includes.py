"""Fails unless every #include points down the layers of docs/contributing.md."""

import re
import sys
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

PARTS = {"store", "snapshot", "bind", "hold", "profile"}
BELOW_PARTS = {"device", "topology", "base"}

# The layers that each may include, besides itself.
LAYERS: dict[str, set[str]] = {
    "base": set(),
    "topology": {"base"},
    "device": {"topology", "base"},
    **dict.fromkeys(PARTS, BELOW_PARTS),
    "native": {"store", "base"},
    "cli": PARTS | BELOW_PARTS | {"native"},
    "bindings": PARTS | BELOW_PARTS | {"native"},
}

# The rows of src/store. A file may include its own folder and the rows above, but no other folder
# of its row. The empty name stands for the files of src/store itself.
STORE_ROWS = ("core", "tiers/pool", "tiers/*", "cache", "agent", "", "tools")

# These folders of src/store stand on less: all that they may include of it, besides themselves.
NARROW_FOLDERS: dict[str, tuple[str, ...]] = {
    "core/copy": ("core",),
    "core/net": ("core",),
    "core": (),
    "tiers/pool/eviction": (),
    "tiers/pool/index": ("core", "tiers/pool/eviction"),
    "tiers/pool/memory": ("core", "core/copy", "tiers/pool/index"),
    "tiers/disk/backend": ("core",),
    "tiers/remote/directory": ("core", "core/net", "core/transport"),
    "agent/http": ("core", "core/net", "core/transport"),
    "tools": (),
    "tools/replay": (),
}
STORE = Path("src/store")

# A public header belongs to the layer that its name begins with, but for these.
PUBLIC_LAYERS = {
    "error": "base",
    **dict.fromkeys(("pool", "cluster", "group", "namespace", "paged"), "store"),
}

SOURCE_FOLDERS = ("include", "src", "python/bindings", "compat")


def is_public(file: Path) -> bool:
    return file.parts[0] == "include"


def layer_of(file: Path) -> str:
    if file.is_relative_to("compat/native/bindings"):
        return "bindings"
    if not is_public(file):
        return file.parts[1]
    name = file.stem.partition("_")[0]
    return PUBLIC_LAYERS.get(name, name)


def row_of(file: Path) -> tuple[int, str]:
    """The row of a file of src/store, and its folder in that row. The row is -1 if it has none."""
    parts = file.parent.relative_to(STORE).parts
    folder = "/".join(parts[: 2 if parts[:1] == ("tiers",) else 1])
    rows = (number for number, row in enumerate(STORE_ROWS) if fnmatch(folder, row))
    return next(rows, -1), folder


def store_objection(file: Path, header: Path) -> str | None:
    (row, folder), (other_row, other) = row_of(file), row_of(header)
    if row < 0:
        return f"src/store has no row for {folder}"
    if folder != other and other_row >= row:
        return f"{other or 'the Store'} is not below {folder or 'the Store'}"
    own, its = (path.parent.relative_to(STORE).as_posix() for path in (file, header))
    if own in NARROW_FOLDERS and its not in (own, *NARROW_FOLDERS[own]):
        return f"{own} knows only {', '.join(NARROW_FOLDERS[own]) or 'itself'}"
    return None


def objection(file: Path, header: Path) -> str | None:
    own, other = layer_of(file), layer_of(header)
    if is_public(file) and not is_public(header):
        return "a public header includes only public headers"
    if own != other and other not in LAYERS[own]:
        return f"{other} is not below {own}"
    if file.is_relative_to(STORE) and header.is_relative_to(STORE):
        return store_objection(file, header)
    return None


def includes(root: Path, file: Path) -> Iterator[tuple[int, Path]]:
    """The line and the path of each header of ours, however it is spelt."""
    for number, line in enumerate((root / file).read_text().splitlines(), 1):
        if match := re.match(r'\s*#\s*include\s*(["<])(.+?)[">]', line):
            beside = [str(file.parent)] if match[1] == '"' else []
            paths = (root / folder / match[2] for folder in (*beside, *SOURCE_FOLDERS))
            if header := next(filter(Path.is_file, paths), None):
                yield number, header.resolve().relative_to(root)


def problems(root: Path) -> Iterator[str]:
    paths = (path for folder in SOURCE_FOLDERS for path in (root / folder).rglob("*"))
    for file in sorted(path.relative_to(root) for path in paths if path.suffix in (".h", ".cpp")):
        if layer_of(file) not in LAYERS:
            yield f"{file}: scripts/check_includes.py has no layer named {layer_of(file)}"
            continue
        for number, header in includes(root, file):
            if reason := objection(file, header):
                yield f"{file}:{number}: includes {header}, but {reason}"


if __name__ == "__main__":
    checkout = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent
    sys.exit("\n".join(problems(checkout.resolve())) or 0)
