"""Checks the settings that an engine passes on to a connector."""

from collections.abc import Mapping, Sequence

import npukit


def check_options(
    settings: Mapping[str, object], known: Sequence[str], owner: str, where: str = ""
) -> None:
    """In messages, `owner` is what has the settings, and `where` follows a setting's name."""
    for name, value in settings.items():
        if name not in known:
            raise npukit.InvalidArgumentError(
                f"{owner} has no setting {name!r}: use {', '.join(known)}"
            )
        is_size = name in ("size", "lend")
        if not (value is None or isinstance(value, str) or (is_size and type(value) is int)):
            wanted = 'bytes, or text such as "28G"' if is_size else "text"
            raise npukit.InvalidArgumentError(f"{name}{where} must be {wanted}, not {value!r}")
