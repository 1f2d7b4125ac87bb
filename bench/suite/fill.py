"""How much of a full pool holds values, when their sizes run from 32 B to 1 MiB."""

import random
from collections.abc import Callable, Iterator

from bench.harness.client import Connect, require_success
from bench.harness.keys import block_key
from bench.harness.options import MIB, BenchError, Options
from bench.harness.pool import our_store, pool_stats
from bench.harness.report import Figure, Row, Target

SMALLEST, LARGEST = 32, MIB
POOL_BYTES = 256 * MIB  # In a larger pool, the largest value would matter less.
TURNOVERS = 8
SAMPLES_PER_TURNOVER = 8
TARGET = Target("figure", ">", 90)

SIZES: dict[str, Callable[[random.Random], int]] = {
    "log-uniform": lambda draw: round(SMALLEST * (LARGEST / SMALLEST) ** draw.random()),
    "uniform": lambda draw: draw.randint(SMALLEST, LARGEST),
}


class Churner:
    """Puts new values and reads old ones. Reads keep scattered values alive, which fragments."""

    def __init__(self, connect: Connect, distribution: str) -> None:
        self._client = connect()
        self._draw_size = SIZES[distribution]
        self._random = random.Random(1)
        self._noise = self._random.randbytes(2 * LARGEST)
        self._sizes: list[int] = []

    def write(self, total_bytes: int) -> None:
        while total_bytes > 0:
            number = len(self._sizes)
            self._sizes.append(self._draw_size(self._random))
            total_bytes -= self._sizes[number]
            result = self._client.put_values([block_key(number)], [self._value(number)])
            require_success("put", [result])
            self._read_older()

    def _read_older(self) -> None:
        age = int(len(self._sizes) * self._random.random() ** 3)  # Mostly recent.
        number = len(self._sizes) - 1 - age
        if self._client.get(block_key(number)) not in (b"", self._value(number)):
            raise BenchError("get returned wrong bytes")

    def _value(self, number: int) -> bytes:
        start = number % LARGEST
        return self._noise[start : start + self._sizes[number]]


def run(options: Options) -> Iterator[Row]:
    turnovers = 2 if options.quick else TURNOVERS
    for distribution in SIZES:
        shares = []
        with (
            our_store(POOL_BYTES) as pool,
            pool.launcher.start(Churner, pool.as_owner, distribution) as churner,
        ):
            churner.call(Churner.write, POOL_BYTES)
            for _ in range(turnovers * SAMPLES_PER_TURNOVER):
                churner.call(Churner.write, POOL_BYTES // SAMPLES_PER_TURNOVER)
                stats = pool_stats(pool)
                shares.append(100 * stats["used_bytes"] / stats["capacity_bytes"])
        work = f"{distribution} sizes, lowest in {turnovers} turnovers of {POOL_BYTES // MIB} MiB"
        yield Row(work, Figure(min(shares), "%", "of capacity"), target=TARGET)
