"""Store calls that run in the background, so that copying overlaps with compute."""

import concurrent.futures
import os
from collections.abc import Callable, Generator
from typing import Any, Generic, Literal, TypeVar

T = TypeVar("T")
Lane = Literal["load", "save"]


class Future(concurrent.futures.Future[T], Generic[T]):
    """Poll it with `done()`, block on `result()`, or await it. Until then it owns its buffers."""

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio  # It is slow to import, and whoever awaits has it already.

        return asyncio.wrap_future(self).__await__()


def _new_lanes() -> dict[Lane, concurrent.futures.ThreadPoolExecutor]:
    # One thread each, so that layers land in the order asked for. Large copies have helpers of
    # their own. Two lanes, so that a load never waits behind a save.
    names: tuple[Lane, ...] = ("load", "save")
    return {name: concurrent.futures.ThreadPoolExecutor(1, f"npukit-{name}") for name in names}


_lanes = _new_lanes()
os.register_at_fork(after_in_child=lambda: _lanes.update(_new_lanes()))


def _run(job: Callable[[], T], future: Future[T]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    try:
        result = job()
    except BaseException as error:
        future.set_exception(error)
    else:
        future.set_result(result)


def submit(lane: Lane, job: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    _lanes[lane].submit(_run, job, future)
    return future
