"""Writing and reading a batch of values in parts, such as one layer of each block at a time."""

from __future__ import annotations

import concurrent.futures
import os
from collections.abc import Iterable
from types import TracebackType
from typing import TYPE_CHECKING

from npukit._core import Drafts, Leases
from npukit.futures import Future, submit

if TYPE_CHECKING:
    from npukit._core import _Job, _SomeBlockIds, _Value
    from npukit.paged import PagedBuffer


class _Pending:
    """The parts that were asked for. A forked child has none: no thread there would do them."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._futures: list[Future[list[bool]]] = []

    @property
    def futures(self) -> list[Future[list[bool]]]:
        if self._pid != os.getpid():
            self._pid, self._futures = os.getpid(), []
        return self._futures

    def add(self, future: Future[list[bool]]) -> Future[list[bool]]:
        self.futures.append(future)
        return future

    def wait(self) -> None:
        concurrent.futures.wait(self.futures)


class Writer:
    """From `Store.writer`. A `with` block commits it, or after an exception discards it."""

    def __init__(self, drafts: Drafts) -> None:
        self._drafts = drafts
        self._pending = _Pending()
        self._is_open = True
        self.wanted: list[bool] = drafts.wanted()
        """False for a key that is stored already, or got no space. Its parts may be None."""

    def write(self, values: Iterable[_Value | None], offset: int | None = None) -> list[bool]:
        """Writes one part of each value, at `offset` or else after its last part."""
        return self._drafts.prepare(values, offset)()

    def write_async(
        self, values: Iterable[_Value | None], offset: int | None = None
    ) -> Future[list[bool]]:
        return self._pending.add(submit("save", self._drafts.prepare(values, offset)))

    def write_blocks(
        self, buffer: PagedBuffer, block_ids: _SomeBlockIds, layer: int | range
    ) -> list[bool]:
        """Writes that layer of each block, or those layers, at their place in the value."""
        return self._drafts.prepare_blocks(buffer, block_ids, layer)()

    def write_blocks_async(
        self, buffer: PagedBuffer, block_ids: _SomeBlockIds, layer: int | range
    ) -> Future[list[bool]]:
        job = self._drafts.prepare_blocks(buffer, block_ids, layer)
        return self._pending.add(submit("save", job))

    def commit(self) -> None:
        """Stores the values that are whole. Then, as `put_batch` does, it raises for any other."""
        self._pending.wait()
        failures = [write.exception() for write in self._pending.futures if not write.cancelled()]
        try:
            self._drafts.commit()
        except Exception as error:
            raise error from next(filter(None, failures), None)
        finally:
            self.discard()

    def discard(self) -> None:
        """Gives the space back, once no write is under way."""
        for write in self._pending.futures:
            write.cancel()
        self._pending.wait()
        self._pending.futures.clear()
        self._drafts.close()
        self._is_open = False

    def __enter__(self) -> Writer:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if error is None and self._is_open:
            self.commit()
        else:
            self.discard()


class Reader:
    """From `Store.reader`. Until it is closed, the values cannot be evicted or change."""

    def __init__(self, leases: Leases) -> None:
        self._leases = leases
        self._pending = _Pending()
        self.sizes: list[int | None] = leases.sizes()
        self.found = [size is not None for size in self.sizes]
        """False for a miss, whose buffers may be None."""

    def read(self, outs: Iterable[_Value | None], offset: int | None = None) -> list[bool]:
        """Reads one part of each value, from `offset` or else after its last part.

        False for a miss, and for a value whose host has been lost.
        """
        return self._leases.prepare(outs, offset)()

    def read_async(
        self, outs: Iterable[_Value | None], offset: int | None = None
    ) -> Future[list[bool]]:
        return self._submit(self._leases.prepare(outs, offset))

    def read_blocks(
        self, buffer: PagedBuffer, block_ids: _SomeBlockIds, layer: int | range
    ) -> list[bool]:
        """Reads that layer of each block, or those layers, from their place in the value."""
        return self._leases.prepare_blocks(buffer, block_ids, layer)()

    def read_blocks_async(
        self, buffer: PagedBuffer, block_ids: _SomeBlockIds, layer: int | range
    ) -> Future[list[bool]]:
        return self._submit(self._leases.prepare_blocks(buffer, block_ids, layer))

    def _submit(self, job: _Job) -> Future[list[bool]]:
        self._pending.futures[:] = [read for read in self._pending.futures if not read.done()]
        return self._pending.add(submit("load", job))

    def close(self) -> None:
        """Waits for the reads that were asked for, and lets the values go."""
        self._pending.wait()
        self._leases.close()

    def __enter__(self) -> Reader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
