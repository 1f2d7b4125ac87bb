"""Fingerprints of the weights in a file or a folder. Every byte counts; the path does not."""

import fcntl
import hashlib
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path

from npukit.connectors.keys import Bypass, digest

_WEIGHTS = {".safetensors", ".bin", ".pt", ".pth", ".gguf", ".tensors"}
_SETTINGS = {".json", ".py"}
# Tokens are in the keys themselves, and sampling has no part in a block.
_NOT_OF_THE_MODEL = {
    "added_tokens.json",
    "chat_template.json",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
}
# A file written this recently could change again and keep its time stamps.
_SETTLED_AFTER_NS = 2 * 10**9
_WORTH_A_NOTE_BYTES = 16 << 20


def _hash_file(path: Path) -> str:
    content = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(1 << 20):
            content.update(chunk)
    return content.hexdigest()


@lru_cache(maxsize=4096)
def _hash_settled_file(path: Path, size: int, *stamps: int) -> str:
    """Reads a large file once: a note in the user's cache folder spares later processes that."""
    if size < _WORTH_A_NOTE_BYTES:
        return _hash_file(path)
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    note = Path(cache, "npukit", "fingerprints", digest(path, size, stamps))
    with ExitStack() as turn:
        with suppress(OSError):
            note.parent.mkdir(parents=True, exist_ok=True)
            # An engine's ranks start together, and one of them reads the file for all.
            fcntl.flock(turn.enter_context(note.open("a")), fcntl.LOCK_EX)
        with suppress(OSError, ValueError):
            if len(known := bytes.fromhex(note.read_text())) == hashlib.sha256().digest_size:
                return known.hex()
        content = _hash_file(path)
        with suppress(OSError):
            note.write_text(content)
        return content


def _file_fingerprint(path: Path) -> str:
    status = path.stat()
    if time.time_ns() - status.st_ctime_ns < _SETTLED_AFTER_NS:
        return _hash_file(path)
    stamps = status.st_ino, status.st_mtime_ns, status.st_ctime_ns
    return _hash_settled_file(path.resolve(), status.st_size, *stamps)


def _model_files(folder: Path) -> list[Path]:
    files = (f for f in folder.iterdir() if f.suffix in _WEIGHTS | _SETTINGS and f.is_file())
    return sorted(file for file in files if file.name not in _NOT_OF_THE_MODEL)


def _changed_since(path: str, time_ns: int) -> bool:
    """Whether what `fingerprint` reads was written, or put in another's place, after that time."""

    def is_new(place: Path) -> bool:
        return place.stat().st_ctime_ns > time_ns

    root = Path(path).expanduser().absolute()
    files = _model_files(root) if root.is_dir() else [root]
    links = [place for place in (*files, root, *root.parents) if place.is_symlink()]
    if any(map(is_new, files)) or any(link.lstat().st_ctime_ns > time_ns for link in links):
        return True
    if not is_new(root):
        return False
    # A new log or lock file changes the folder too. A swap of folders changes their parent.
    has_new_entry = any(entry.lstat().st_ctime_ns > time_ns for entry in root.iterdir())
    return is_new(root.resolve().parent) or not has_new_entry


def loaded_fingerprint(path: str, started_ns: int) -> str:
    """Of the weights that an engine read after `started_ns`. Raises `Bypass` if it is not known."""
    try:
        content = fingerprint(path)
        if _changed_since(path, started_ns):
            raise Bypass(f"{path} changed while the engine started")
    except OSError as error:
        raise Bypass(str(error)) from error
    return content


def fingerprint(path: str | os.PathLike[str]) -> str:
    """Hashes a file, or the weights, JSON and code at the top of a folder.

    Raises `OSError` if one cannot be read, or if there are no weights.
    """
    root = Path(path).expanduser()
    if not root.is_dir():
        return _file_fingerprint(root)
    files = _model_files(root)
    weights = sum(file.suffix in _WEIGHTS for file in files)
    if not weights:
        raise FileNotFoundError(f"there is no file of weights in {root}")
    if weights == 1:
        hashes = list(map(_file_fingerprint, files))
    else:
        with ThreadPoolExecutor() as threads:
            hashes = list(threads.map(_file_fingerprint, files))
    return digest([file.name for file in files], hashes)
