"""Page-aligned buffers, and the memcpy baseline."""

import ctypes
import mmap
import time
from array import array
from collections.abc import Iterable
from functools import cache
from itertools import chain

from bench.harness.options import BUILD


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(BUILD / "bench" / "libbench_baseline.so"))
    for function in (library.copy_pieces, library.write_pattern, library.holds_pattern):
        function.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
        function.restype = None
    library.holds_pattern.restype = ctypes.c_bool
    return library


class Region:
    """Memory that something else keeps alive."""

    def __init__(self, address: int, size: int) -> None:
        self.address, self.size = address, size

    def erase(self) -> None:
        ctypes.memset(self.address, 0, self.size)

    def write_pattern(self) -> None:
        """Fills the buffer with bytes that are the same in every process."""
        _library().write_pattern(self.address, self.size // 8)

    def holds_pattern(self) -> bool:
        return bool(_library().holds_pattern(self.address, self.size // 8))


class Buffer(Region):
    """Private memory, page-aligned and already touched."""

    def __init__(self, size: int, huge_pages: bool) -> None:
        self.mapping = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        if huge_pages:
            self.mapping.madvise(mmap.MADV_HUGEPAGE)
        super().__init__(ctypes.addressof(ctypes.c_char.from_buffer(self.mapping)), size)
        self.erase()


def copy_pieces(table: int, count: int) -> None:
    """`table` is the address of so many (to, from, size), of 64 bits each."""
    _library().copy_pieces(table, count)


def time_memcpy(copies: Iterable[tuple[int, int, int]]) -> float:
    """The seconds that one thread takes for these (to, from, size), with no Python in the loop."""
    table = array("Q", chain.from_iterable(copies))
    address, words = table.buffer_info()
    _library()  # Loading it is not timed.
    start = time.perf_counter()
    copy_pieces(address, words // 3)
    return time.perf_counter() - start
