"""The process that times batched look-ups, in a store or in a Python set."""

import random
import time
from collections.abc import Callable, Sequence
from statistics import median

from bench.harness.client import Connect
from bench.harness.keys import block_key
from bench.harness.options import BenchError

BATCH_KEYS = 256
VALUE_BYTES = 32  # Look-ups never read a value.
CALLS_PER_PASS = 300


class Prober:
    """Looks up random keys of a store that `populate` has given `population` keys.

    Every call gets strings made just before it, as an engine's are. A batch's hits come first, as a
    stored prefix does. Each `time_` method returns the median seconds of a call.
    """

    def __init__(self, connect: Connect, population: int) -> None:
        self._exists = connect().exists
        self._population = population
        self._random = random.Random(population)
        self._set: set[str] = set()

    def time_store(self, hit_share: float) -> float:
        return self._time(self._exists, hit_share)

    def time_set(self, hit_share: float) -> float:
        a_set = self._set = self._set or set(map(block_key, range(self._population)))
        return self._time(lambda keys: [key in a_set for key in keys], hit_share)

    def _time(self, look_up: Callable[[list[str]], Sequence[int]], hit_share: float) -> float:
        hits = round(BATCH_KEYS * hit_share)
        expected = [1] * hits + [0] * (BATCH_KEYS - hits)
        times = []
        for _ in range(CALLS_PER_PASS):
            numbers = self._random.sample(range(self._population), hits)
            numbers += self._random.sample(range(self._population, 1 << 40), BATCH_KEYS - hits)
            keys = [block_key(number) for number in numbers]
            start = time.perf_counter_ns()
            found = look_up(keys)
            times.append(time.perf_counter_ns() - start)
            if found != expected:
                raise BenchError("a look-up gave a wrong answer")
            del found  # Or the next call would be timed freeing it.
        return median(times) / 1e9
