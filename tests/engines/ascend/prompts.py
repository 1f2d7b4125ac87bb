"""What the tests have in common."""

import random

import npukit
import pytest
from deployment import BLOCK_TOKENS

PLAIN = {}
LAYERWISE = {"use_layerwise": True}
MODES = {
    "plain": PLAIN,
    "plain_async": {"load_async": True},
    "layerwise": LAYERWISE,
    "layerwise_leased_by_scheduler": LAYERWISE | {"use_scheduler_lookup": True},
}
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
