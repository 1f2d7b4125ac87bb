"""Keys that no known release has. They may be newer ones, or slips."""

import difflib
import re
from collections.abc import Collection

from npukit_memcache.config.kinds import KEY_PREFIX

_OFF = ("", "false", "0")


def nearest_key(key: str, known: Collection[str]) -> str | None:
    """None for a plug-in's key, which is outside MemCache's prefix and unlike its own keys."""
    key = key.lower()
    if KEY_PREFIX + key in known:
        return KEY_PREFIX + key
    is_ours = key.startswith(KEY_PREFIX) or (names_tls(key) and not key.startswith("ubsio."))
    cutoff = 0 if is_ours else 0.8
    return next(iter(difflib.get_close_matches(key, known, n=1, cutoff=cutoff)), None)


def names_tls(key: str) -> bool:
    return any(re.match("m?(tls|ssl)", word) or word.endswith("tls") for word in _words(key))


def may_ask_for_tls(key: str, value: str, nearest: str) -> bool:
    """Whether skipping the setting could leave a link less protected than its author meant."""
    if value.lower() in _OFF:
        return False
    words = _words(key)
    # A switch for the metrics themselves would be spelt like their TLS switch without that word.
    lacks_the_word = ".tls." in nearest and _words(nearest.replace(".tls.", ".")) == words
    if names_tls(key) or (lacks_the_word and "metrics" not in words):
        return True
    # A slip in that very word, such as "tsl".
    return (
        ".tls." in nearest
        and _likeness(key.lower(), nearest) > 0.9
        and any(_likeness(word, "tls") > 0.6 for word in words)
    )


def _words(key: str) -> list[str]:
    return re.findall("[a-z]+", key.lower())


def _likeness(first: str, second: str) -> float:
    return difflib.SequenceMatcher(None, first, second).ratio()
