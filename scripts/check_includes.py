"""Fails unless every #include points down the layers of docs/contributing.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

PARTS = {"store", "snapshot", "bind", "hold", "profile"}
BELOW_PARTS = {"device", "topology", "base"}

# The layers that each may include, besides itself.
LAYERS: dict[str, set[str]] = {
    "base": set(),
    "topology": {"base"},
    "device": {"topology", "base"},
    **dict.fromkeys(PARTS, BELOW_PARTS),
    "cli": PARTS | BELOW_PARTS,
    "bindings": PARTS | BELOW_PARTS,
}

# All that these folders of src/store may include, besides themselves, base and public headers.
STORE_FOLDERS: dict[str, set[str]] = {
    "tier": set(),
    "net": set(),
    "transport": {"net", "tier"},
    "directory": {"net", "tier"},
    "disk": {"tier"},
    "replay": set(),
    "eviction": set(),
    "copy": {"device", "topology"},
    "pool": {"eviction", "copy", "tier", "topology"},
}

# A public header belongs to the layer that its name begins with, but for these.
PUBLIC_LAYERS = {"error": "base", "pool": "store", "cluster": "store"}

SOURCE_FOLDERS = ("include", "src", "python/bindings")


def is_public(file: Path) -> bool:
    return file.parts[0] == "include"


def layer_of(file: Path) -> str:
    if not is_public(file):
        return file.parts[1]
    name = file.stem.partition("_")[0]
    return PUBLIC_LAYERS.get(name, name)


def folder_of(file: Path) -> str:
    """The folder within src/store, or else the layer."""
    return file.parts[2] if Path("src/store") in file.parent.parents else layer_of(file)


def objection(file: Path, header: Path) -> str | None:
    own, other = layer_of(file), layer_of(header)
    if is_public(file) and not is_public(header):
        return "a public header includes only public headers"
    if own != other and other not in LAYERS[own]:
        return f"{other} is not below {own}"
    folder = folder_of(file)
    if folder in STORE_FOLDERS and not is_public(header):
        allowed = {folder, "base", *STORE_FOLDERS[folder]}
        if folder_of(header) not in allowed:
            return f"store/{folder} knows only {', '.join(sorted(allowed - {folder}))}"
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
