"""The kinds of setting. Each is an attribute that knows its key, its default and its range.

As in MemCache, assigning checks only the type, and the range is checked when the value is used.
"""

from __future__ import annotations

import difflib
import logging
import operator
import re
from typing import Any, Generic, TypeVar, overload
from urllib.parse import urlsplit

import npukit

T = TypeVar("T")

KEY_PREFIX = "ock.mmc."

_log = logging.getLogger("npukit.memcache")


class Setting(Generic[T]):
    """`parse` and `checked` raise ValueError, which `fault` puts into words."""

    comment = re.compile(r"#|(?<!\S);")
    """Where a trailing comment starts in a value."""

    def __init__(self, key: str, default: T, *, used: bool = False) -> None:
        self.key = KEY_PREFIX + key
        self.default = default
        self.used = used

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, config: None, owner: type) -> Setting[T]: ...
    @overload
    def __get__(self, config: object, owner: type) -> T: ...
    def __get__(self, config: object, owner: type) -> Setting[T] | T:
        if config is None:
            return self
        value: T = vars(config).get(self.name, self.default)
        return value

    def __set__(self, config: object, value: T) -> None:
        try:
            vars(config)[self.name] = self._typed(value)
        except TypeError:
            wanted, given = type(self.default).__name__, type(value).__name__
            raise TypeError(f"{self.name} takes {wanted}, not {given}") from None

    def parse(self, text: str) -> T:
        """The value that a file's text stands for."""
        raise NotImplementedError

    def checked(self, value: T) -> T:
        """The value in its usual spelling."""
        return value

    def shown(self, value: T) -> str:
        return str(value)

    def _typed(self, value: Any) -> T:  # noqa: ANN401
        raise NotImplementedError


class Flag(Setting[bool]):
    def parse(self, text: str) -> bool:
        if text.lower() not in ("true", "false", "1", "0"):
            raise ValueError(f"is {text!r}, not true or false")
        return text.lower() in ("true", "1")

    def shown(self, value: bool) -> str:
        return str(value).lower()

    def _typed(self, value: int) -> bool:
        return bool(operator.index(value))


class Number(Setting[int]):
    def __init__(
        self, key: str, default: int, least: int, most: int = 2**31 - 1, *, used: bool = False
    ) -> None:
        super().__init__(key, default, used=used)
        self._least, self._most = least, most

    def parse(self, text: str) -> int:
        try:
            return int(text)
        except ValueError:
            raise ValueError(f"is {text!r}, not a whole number") from None

    def checked(self, value: int) -> int:
        if not self._least <= value <= self._most:
            raise ValueError(f"is {value}, not {self._least} to {self._most}")
        return value

    def _typed(self, value: int) -> int:
        return operator.index(value)


class NamedNumber(Number):
    """A word in a file, and that word's position as an attribute."""

    def __init__(self, key: str, default: int, words: str) -> None:
        self._words = words.split()
        super().__init__(key, default, 0, len(self._words) - 1)

    def parse(self, text: str) -> int:
        return self._words.index(_one_of(self._words, text))


class _String(Setting[str]):
    def parse(self, text: str) -> str:
        return text

    def _typed(self, value: object) -> str:
        if not isinstance(value, str):
            raise TypeError
        return value


class Text(_String):
    """A path or a label. It may hold a `#`, so a comment after it needs a space first."""

    comment = re.compile(r"(?<!\S)[#;]")

    def __init__(self, key: str, default: str = "", *, used: bool = False) -> None:
        super().__init__(key, default, used=used)


class Secret(Text):
    """Reads as stars. No secret has a use here, so none is kept."""

    def __init__(self, key: str) -> None:
        super().__init__(key, "***")

    def _typed(self, value: object) -> str:
        super()._typed(value)
        return self.default


class Choice(_String):
    def __init__(self, key: str, default: str, words: str, *, used: bool = False) -> None:
        super().__init__(key, default, used=used)
        self._words = words.split()

    def checked(self, value: str) -> str:
        return _one_of(self._words, value)


class Protocols(_String):
    """One or more, joined by colons. None is used here, so an unknown one only gets a warning."""

    def __init__(self, key: str, default: str, words: str) -> None:
        super().__init__(key, default)
        self._words = words.split()

    def checked(self, value: str) -> str:
        names = [name.strip() for name in value.lower().split(":")]
        for name in names:
            if name not in self._words:
                nearest = difflib.get_close_matches(name, self._words, n=1, cutoff=0)[0]
                _log.warning(
                    "npukit: %s has the unknown protocol %r; the nearest is %s",
                    self.key,
                    name,
                    nearest,
                )
        return ":".join(names)


class Address(_String):
    def checked(self, value: str) -> str:
        found = re.fullmatch(r"(?:\w+://)?[^\s/]+:(\d{1,5})(?:/\S*)?", value, re.ASCII)
        if found is None or int(found[1]) > 65535 or not _splits(value):
            raise ValueError(f"is {value!r}, not an address such as {self.default}")
        return value


class Size(_String):
    """Text such as `2.5GB`. An integer is taken as that many bytes."""

    def __init__(self, key: str, default: str, max_tb: int = 1, *, used: bool = False) -> None:
        super().__init__(key, default, used=used)
        self._max_tb = max_tb

    def checked(self, value: str) -> str:
        if npukit.parse_size(value) > self._max_tb << 40:
            raise ValueError(f"is {value}, and can be at most {self._max_tb} TB")
        return value

    def _typed(self, value: Any) -> str:  # noqa: ANN401
        return value if isinstance(value, str) else str(operator.index(value))


def fault(name: str, error: ValueError) -> str:
    """The sentence for what `parse` or `checked` raised. npukit's own errors are whole ones."""
    return f"{error} (in {name})" if isinstance(error, npukit.Error) else f"{name} {error}"


def _splits(url: str) -> bool:
    """False if its brackets hold no IPv6 address."""
    try:
        urlsplit("//" + url.split("://", 1)[-1])
    except ValueError:
        return False
    return True


def _one_of(words: list[str], text: str) -> str:
    if text.lower() not in words:
        raise ValueError(f"is {text!r}, not one of {', '.join(words)}")
    return text.lower()
