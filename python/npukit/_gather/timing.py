"""Times the direct copy and the gathered one, in a private pool. It never writes to the buffer."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Sequence

import npukit
from npukit._core import private_store
from npukit._gather.pipeline import Call, Pipeline

_ROUNDS = 3  # The first also pays for pages, registration and kernels.

_log = logging.getLogger("npukit")


def _seconds(action: Callable[[], object], prepare: Callable[[], object] = lambda: None) -> float:
    best = math.inf
    for _ in range(_ROUNDS):
        prepare()
        start = time.perf_counter()
        action()
        best = min(best, time.perf_counter() - start)
    return best


def break_even(direct: float, gathered: float, gathered_one: float, count: int) -> float:
    """From how many blocks gathering is faster, given the times for `count` blocks and for one."""
    if gathered >= direct:
        return math.inf
    each = max(0, gathered - gathered_one) / max(1, count - 1)
    return min(count, max(1, (gathered_one - each) / (direct / count - each)))


def least_blocks(buffer: npukit.PagedBuffer, saves: Pipeline) -> dict[bool, float]:
    """For each direction, the size from which a call should gather."""
    count = min(saves.capacity, buffer.num_blocks)
    with saves.staging.in_use():
        scratch = [layer.new_empty((count, *layer.shape[1:])) for layer in buffer.layers]
    loads = Pipeline(scratch, False)
    keys, stride = [str(i) for i in range(count)], buffer.num_blocks // count
    ids = range(0, count * stride, stride)
    size = count * (buffer.block_bytes + 4096)
    with private_store(size, buffer.layers[0].device.index, 8192) as store:

        def put(first: int, buffers: list[npukit.PagedBuffer], rows: list[int]) -> list[bool]:
            store.put_blocks(keys[first : first + len(rows)], buffers, rows)
            return [True] * len(rows)

        def get(first: int, buffers: list[npukit.PagedBuffer], rows: list[int]) -> list[bool]:
            return store.get_blocks(keys[first : first + len(rows)], buffers, rows)

        def gathered(way: Pipeline, rows: Sequence[int]) -> None:
            Call([way] * len(rows), [buffer] * len(rows), rows, put if way.to_pool else get).run()

        # A piece costs about the same in both directions, so this stands for loads too.
        direct = _seconds(lambda: store.put_blocks(keys, buffer, ids), store.clear)
        save_one = _seconds(lambda: gathered(saves, [0]), store.clear)
        save = _seconds(lambda: gathered(saves, ids), store.clear)
        load_one = _seconds(lambda: gathered(loads, [0]))
        load = _seconds(lambda: gathered(loads, range(count)))
    speeds = (count * buffer.block_bytes / 1e9 / taken for taken in (direct, save, load))
    _log.info("npukit: direct copies move %.1f GB/s, gathered %.1f and scattered %.1f", *speeds)
    return {
        True: break_even(direct, save, save_one, count),
        False: break_even(direct, load, load_one, count),
    }
