"""The baseline of `store replay`: a plain LRU cache that copies and checks every block.

Usage: python_lru.py TRACE BLOCKS BLOCK_BYTES. It prints the number of hits. Like `store replay`, it
writes a block once to store it, and copies and compares it to read it. It imports nothing of ours,
as its start-up is timed too.
"""

import json
import sys
from collections import OrderedDict


def replay(trace: str, room: int, block_bytes: int) -> int:
    cache: OrderedDict[int, bytes] = OrderedDict()
    loaded = bytearray(block_bytes)
    words = block_bytes // 8
    hit_blocks = 0
    with open(trace, encoding="utf-8-sig") as lines:
        for line in filter(str.strip, lines):
            blocks = json.loads(line)["hash_ids"]
            hits = 0
            for block in blocks:
                if block not in cache:
                    break
                cache.move_to_end(block)
                loaded[:] = cache[block]
                if loaded != block.to_bytes(8, "little") * words:
                    sys.exit(f"block {block} is corrupt")
                hits += 1
            for block in blocks[hits:]:
                if block not in cache:
                    if len(cache) == room:
                        cache.popitem(last=False)
                    cache[block] = block.to_bytes(8, "little") * words
            hit_blocks += hits
    return hit_blocks


if __name__ == "__main__":
    print(replay(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
