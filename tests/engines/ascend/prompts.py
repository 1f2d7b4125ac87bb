"""What the tests have in common."""

import random
import time

import npukit
import pytest
from deployment import BLOCK_TOKENS
from releases import IS_STABLE

PLAIN = {}
LAYERWISE = {"use_layerwise": True}
MODES = {
    "plain": PLAIN,
    "plain_async": {"load_async": True},
    "layerwise": LAYERWISE,
}
if not IS_STABLE:
    MODES["layerwise_leased_by_scheduler"] = LAYERWISE | {"use_scheduler_lookup": True}
TAIL = 5
"""The tokens after a prompt's last full block, which are always computed."""

in_every_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
in_both_modes = pytest.mark.parametrize("mode", [PLAIN, LAYERWISE], ids=["plain", "layerwise"])


def prompt(seed, blocks):
    """Prompts with one seed share a prefix."""
    numbers = random.Random(seed)
    return [numbers.randrange(1000) for _ in range(blocks * BLOCK_TOKENS + TAIL)]


def observer():
    return npukit.Store(create=False, lend=0)


def is_at_rest(store):
    """Sound, and without pins. Those of a prefix that one batch has leased twice last 2 s more."""
    deadline = time.monotonic() + 10
    while store.stats().pinned_objects and time.monotonic() < deadline:
        time.sleep(0.1)
    return store.stats().pinned_objects == 0 and store.check() == []
