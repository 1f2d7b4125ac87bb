"""Wall time, for work that is long enough not to feel a Python call."""

import time
from collections.abc import Callable


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start
