"""What each key must hold. A value is a function of its key's number and of its first byte, which
is its version, so any process can check any value without having seen the put."""

import functools
import hashlib
import time

import npukit
import numpy as np

# Keys are drawn from a window that moves on, so whatever is kept for each key ever seen shows.
WINDOW = 6000
NEW_KEYS_A_SECOND = 50

# Each is the largest size of its class. The mean is about 46 KiB, so a window is about 270 MiB.
_SIZE_CLASSES = [64] * 8 + [4 << 10] * 20 + [32 << 10] * 24 + [128 << 10] * 11 + [2 << 20]
_NOISE = np.random.default_rng(0).integers(1 << 64, size=1 << 19, dtype=np.uint64)


def _digest(*numbers):
    return int.from_bytes(hashlib.blake2b(repr(numbers).encode(), digest_size=8).digest(), "little")


def oldest_key(began):
    return int((time.monotonic() - began) * NEW_KEYS_A_SECOND)


def name_of(number):
    """From 6 to about 250 bytes, since the index keeps keys by their length. Half are in groups."""
    if number % 8 < 4:
        return npukit.group_keys(f"soak-group-{number // 8}", 4)[number % 8]
    return f"soak-{number}" + "." * (number % 5 * 60)


@functools.lru_cache(maxsize=256)
def size_of(number):
    rest, kind = divmod(_digest(number), len(_SIZE_CLASSES))
    largest = _SIZE_CLASSES[kind]
    return largest - rest % (largest // 2) if rest % 3 else largest


def is_mutable(number):
    """Such a key is put with other bytes each time. The rest have only version 0."""
    return number % 4 == 0


def value_of(number, version):
    size, tag = size_of(number), _digest(number, version)
    start = tag % (len(_NOISE) // 2)
    value = (_NOISE[start : start + (size + 7) // 8] ^ np.uint64(tag)).view(np.uint8)[:size]
    value[0] = version
    return value


def fault_in(number, data, size=None):
    """None if `data` is one version of the key's value, or the first `size` bytes of one."""
    data = np.frombuffer(data, np.uint8)
    size = size_of(number) if size is None else size
    if len(data) != size:
        return f"key {number} gave {len(data)} bytes instead of {size}"
    expected = value_of(number, int(data[0]) if is_mutable(number) else 0)[:size]
    if np.array_equal(data, expected):
        return None
    wrong = np.flatnonzero(data != expected)
    return f"key {number} has {len(wrong)} wrong bytes of {size}, from {wrong[0]} to {wrong[-1]}"
