"""The few calls that the benchmarks make, the same for our store and for each peer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from bench.harness.keys import block_key
from bench.harness.options import BenchError
from bench.harness.worker import Launcher

# Takes keys, and for each the addresses and the sizes of its pieces. Negative results are failures.
BatchCopy = Callable[[list[str], list[list[int]], list[list[int]]], list[int]]


@dataclass(frozen=True)
class Client:
    """A store's own bound methods where it has them, so that no wrapper is timed."""

    put_pieces: BatchCopy
    get_pieces: BatchCopy
    exists: Callable[[list[str]], list[int]]
    get: Callable[[str], bytes]
    put_values: Callable[[list[str], list[bytes]], int]
    register: Callable[[int, int], int]
    clear: Callable[[], int]


Connect = Callable[[], Client]


@dataclass(frozen=True)
class Service:
    """A running store. Its workers call `as_owner` or `as_guest` to reach it.

    The peers keep values in the memory of the owner, which must therefore outlive the guests.
    """

    launcher: Launcher
    as_owner: Connect
    as_guest: Connect


def require_success(call: str, results: Iterable[int]) -> None:
    for result in results:
        if result < 0:
            raise BenchError(f"{call} returned {result}")


def memcache_client(store: Any, metadata_only: bool = False) -> Client:  # noqa: ANN401
    """For a DistributedObjectStore, ours or MemCache's. The default directions are host memory."""
    require_success("init", [store.init(0, init_bm=not metadata_only)])
    return Client(
        put_pieces=store.batch_put_from_layers,
        get_pieces=store.batch_get_into_layers,
        exists=store.batch_is_exist,
        get=store.get,
        put_values=store.put_batch,
        register=store.register_buffer,
        clear=store.remove_all,
    )


def numbered_value(number: int, size: int) -> bytes:
    return (number + 1).to_bytes(8, "little") * (size // 8)


def populate(connect: Connect, count: int, value_bytes: int) -> Client:
    """Stores `numbered_value(n)` under `block_key(n)` for each n below `count`."""
    client = connect()
    for first in range(0, count, 512):
        numbers = range(first, min(first + 512, count))
        keys = [block_key(number) for number in numbers]
        values = [numbered_value(number, value_bytes) for number in numbers]
        require_success("put", [client.put_values(keys, values)])
    return client
