"""Keys shaped like vLLM-Ascend's: a long shared prefix, then a block's hash."""

KEY_BYTES = 100

# Odd, so that multiplying by it maps distinct numbers to distinct hashes.
_SCRAMBLE = 0x9E3779B97F4A7C15F39CC0605CEDC8341082276BF3A27251F86C6A11D0C18E95
_HASH_MASK = (1 << 256) - 1


def block_key(number: int, rank: int = 0) -> str:
    """A new string of KEY_BYTES on each call, so Python has not hashed it. `rank` is one digit."""
    return f"DeepSeek-V3@pcp0@dcp0@tp_rank:{rank}@pp0@{(number + 1) * _SCRAMBLE & _HASH_MASK:064x}"
