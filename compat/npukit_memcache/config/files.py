"""Reads MemCache's configuration files."""

import json
import logging
import os
import re
from collections.abc import Collection, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import npukit

from npukit_memcache.config.kinds import KEY_PREFIX, Setting, fault
from npukit_memcache.config.settings import C, LocalConfig, MetaConfig, log_unused
from npukit_memcache.config.unknown import may_ask_for_tls, names_tls, nearest_key

_MAX_FILE_BYTES = 1 << 20
_MAX_SETTINGS = 1000
_MAX_KEY_CHARACTERS = 200
_UNDECODED = re.compile(r"[\udc80-\udcff]")  # What surrogateescape makes of a byte.

_ALL_KEYS = {setting.key for kind in (LocalConfig, MetaConfig) for setting in kind.settings()}

_log = logging.getLogger("npukit.memcache")


def load_local(path: str | os.PathLike[str]) -> LocalConfig:
    """Raises InvalidArgumentError, with the file and the line."""
    return _load(LocalConfig, Path(path), required=[LocalConfig.dram_size])


def load_meta(path: str | os.PathLike[str]) -> MetaConfig:
    """Raises InvalidArgumentError, with the file and the line."""
    return _load(MetaConfig, Path(path), required=[])


def _load(kind: type[C], path: Path, required: Collection[Setting[Any]]) -> C:
    config, keys = _read(kind, path)
    if not config.changed() and (original := _memcaches_copy(path)):
        # A script that asked the module for its folder meant the file that its user has edited.
        edited, its_keys = _read(kind, original)
        if edited.changed():
            _log.warning("npukit: reading %s, which is edited, instead of %s", original, path)
            config, keys, path = edited, its_keys, original

    for setting in required:
        if setting.key not in keys:
            raise npukit.InvalidArgumentError(f"{path} does not set {setting.key}")
    used = {setting.key for setting in kind.settings() if setting.used}
    log_unused(key for key in keys if key not in used)
    return config


def _read(kind: type[C], path: Path) -> tuple[C, list[str]]:
    """The configuration, and the keys that the file sets, but for those it has warned of."""
    config = kind()
    settings = {setting.key: setting for setting in kind.settings()}
    lines: dict[str, int] = {}
    skipped = set()
    for number, key, text in _assignments(path):
        place = f"{path}, line {number}"
        try:
            if key in lines:
                raise ValueError(f"is set twice, first in line {lines[key]}")
            if len(lines) == _MAX_SETTINGS:
                raise ValueError(f"is beyond the limit of {_MAX_SETTINGS} settings")
            lines[key] = number
            if setting := settings.get(key):
                bare = _bare(text, setting.comment)
                if _UNDECODED.search(bare):
                    raise ValueError("has a value that does not decode: save the file as UTF-8")
                setattr(config, setting.name, setting.checked(setting.parse(bare)))
            # One file may serve workers and the meta service.
            elif key not in _ALL_KEYS and (nearest := nearest_key(key, _ALL_KEYS)):
                _check_unknown(key, text, nearest, place)
                skipped.add(key)
        except ValueError as error:
            raise npukit.InvalidArgumentError(f"{place}: {fault(key, error)}") from None
    try:
        config.check_together()
    except npukit.InvalidArgumentError as error:
        raise npukit.InvalidArgumentError(f"{path}: {error}") from None
    return config, [key for key in lines if key not in skipped]


def _assignments(path: Path) -> Iterator[tuple[int, str, str]]:
    """Each line's number, key, and text after the `=`."""
    for number, line in enumerate(re.split(r"\r\n|\r|\n", _read_text(path)), start=1):
        key, equals, text = line.partition("=")
        if equals and not re.search(r"#|^\s*;", key):
            yield number, _UNDECODED.sub("?", key.strip()[:_MAX_KEY_CHARACTERS]), text
        elif (start := re.match(r"\s*([\w-]+[._][\w.-]+)", key)) and names_tls(start[1]):
            raise npukit.InvalidArgumentError(
                f"{path}, line {number}: it has no '=', and skipping it could leave TLS off"
            )
        elif key.lstrip().startswith(KEY_PREFIX):
            _log.warning("npukit: %s, line %d is skipped: it has no '='", path, number)


def _bare(text: str, comment: re.Pattern[str]) -> str:
    """A value without its spaces, quotes and trailing comment."""
    if quoted := re.fullmatch(r"""(["'])(.*?)\1\s*(?:[#;].*)?""", text.strip()):
        return quoted[2]
    return comment.split(text, maxsplit=1)[0].strip()


def _check_unknown(key: str, text: str, nearest: str, place: str) -> None:
    """Keys come and go between releases, so one is refused only if skipping it is unsafe."""
    if may_ask_for_tls(key, _bare(text, Setting.comment), nearest):
        raise ValueError(
            f"is not a setting, and skipping it could leave TLS off; the nearest is {nearest}"
        )
    _log.warning(
        "npukit: %s: the unknown key %s is skipped; the nearest is %s", place, key, nearest
    )


def _memcaches_copy(path: Path) -> Path | None:
    """For one of our packaged files, its namesake in MemCache's package, if that is installed."""
    if path.resolve().parent != Path(__file__).resolve().parent:
        return None
    spec = PathFinder.find_spec("memcache_hybrid")
    folders = (spec and spec.submodule_search_locations) or []
    return next(filter(Path.is_file, (Path(each, "config", path.name) for each in folders)), None)


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise npukit.InvalidArgumentError(f"cannot read {path}: {error.strerror}") from error
    if len(content) > _MAX_FILE_BYTES:
        raise npukit.InvalidArgumentError(f"{path} is over 1 MiB, too large for a configuration")
    encoding = json.detect_encoding(content)
    try:
        # Comments may be in any encoding that keeps ASCII, so only values are checked, later.
        text = content.decode(encoding, errors="surrogateescape")
    except UnicodeDecodeError as error:
        raise npukit.InvalidArgumentError(
            f"{path} does not decode as {encoding.upper()} at byte {error.start}: save it as UTF-8"
        ) from None
    if "\0" in text:
        raise npukit.InvalidArgumentError(f"{path} is not text: save it as UTF-8")
    return text
