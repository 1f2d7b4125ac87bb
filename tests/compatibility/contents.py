"""What the fixtures hold. Saved fixtures depend on every line, so only add to this file."""

import hashlib
from pathlib import Path

from bind.hosts import Chip, write_host

FIXTURES = Path(__file__).parent / "fixtures"


def value_of(key, size):
    """It compresses well, but its period is odd, so bytes from a wrong offset differ."""
    pattern = hashlib.sha256(key.encode()).digest()[:31]
    return (pattern * (size // 31 + 1))[:size]


def values(sizes):
    return {key: value_of(key, size) for key, size in sizes.items()}


def small_sizes(count):
    """With keys for each length of entry."""
    return {
        f"{n}/".ljust((8, 64, 65, 150, 256)[n % 5], "k"): 1 + n * 37 % 3000 for n in range(count)
    }


POOL_SIZES = {**small_sizes(450), "scattered": 60_000, "empty": 0, "键/ü": 4096}
DISK_SIZES = {**small_sizes(70), "three stripes": 600_000, "empty": 0, "键/ü": 4096}


def write_bind_host(folder):
    """One device. Its SQ interrupt gets CPU 0, and its worker CPU 1."""
    cpus = "0,1,4000-4002"
    return write_host(folder, {0: cpus}, [Chip(0, cpus)], cores=[(0, 4000)])
