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

# The rest is in the fixtures from version 2 on. They must hold on any date, so a namespace with a
# ttl has no value that is to be found.
QUOTA = 128 << 10
LONG_NAME = "team/a@1".ljust(128, "n")
# These are each namespace's quota and ttl.
LIMITS = {
    "with-quota": (QUOTA, 0),
    LONG_NAME: (0, 0),
    "only-settings": (QUOTA, 3600),
    "expired": (0, 0.001),
    "cleared": (2 * QUOTA, 0),
}
FILLED = ["with-quota", LONG_NAME]
RETAINED_UNTIL = 2_080_000_000  # It is late in 2035, since a retention lasts 10 years at most.
SHARED_KEYS = {"键/ü": 700, "retained": 3000, "k" * 256: 65}
IDENTITY = ("a model", {"dtype": "bfloat16", "block_size": "16"})


def values_in(namespace):
    """Every namespace has the same keys, with bytes of its own."""
    return {key: value_of(namespace + key, size) for key, size in SHARED_KEYS.items()}


def version_of(fixture):
    return int(fixture.name.partition("-")[2].partition(".")[0])


def write_bind_host(folder):
    """One device. Its SQ interrupt gets CPU 0, and its worker CPU 1."""
    cpus = "0,1,4000-4002"
    return write_host(folder, {0: cpus}, [Chip(0, cpus)], cores=[(0, 4000)])
