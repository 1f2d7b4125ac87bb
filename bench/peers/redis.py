"""The system's Redis server on loopback, through redis-py with hiredis."""

import ctypes
import importlib
from functools import partial

from bench.harness.client import Client
from bench.peers.peer import Peer

_PORT = 6379

# EXISTS only counts its keys. A script answers for each, several times faster than a pipeline.
_EXISTS_EACH = """
local found = {}
for index, key in ipairs(KEYS) do found[index] = redis.call('EXISTS', key) end
return found
"""


def _connect(_lend: int) -> Client:
    server = importlib.import_module("redis").Redis(
        "127.0.0.1", _PORT, single_connection_client=True, socket_timeout=None
    )

    def put_values(keys: list[str], values: list[bytes]) -> int:
        return 0 if server.mset(dict(zip(keys, values, strict=True))) else -1

    def put_pieces(
        keys: list[str], addresses: list[list[int]], sizes: list[list[int]]
    ) -> list[int]:
        values = map(b"".join, map(partial(map, _bytes_at), addresses, sizes))
        return [put_values(keys, list(values))]

    def get_pieces(
        keys: list[str], addresses: list[list[int]], sizes: list[list[int]]
    ) -> list[int]:
        return list(map(_scatter, server.mget(keys), addresses, sizes))

    return Client(
        put_pieces=put_pieces,
        get_pieces=get_pieces,
        exists=server.register_script(_EXISTS_EACH),
        get=server.get,
        put_values=put_values,
        register=lambda _address, _size: 0,
        clear=lambda: 0 if server.flushall() else -1,
    )


def _bytes_at(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")


def _scatter(value: bytes | None, addresses: list[int], sizes: list[int]) -> int:
    if value is None or len(value) != sum(sizes):
        return -1
    rest = memoryview(value)
    for address, size in zip(addresses, sizes, strict=True):
        _bytes_at(address, size)[:] = rest[:size]
        rest = rest[size:]
    return 0


REDIS = Peer(
    name="Redis",
    folder="redis",
    requirements=["redis==8.2.1", "hiredis==3.5.0"],
    server=["redis-server", "--bind", "127.0.0.1", "--port", str(_PORT), "--save", ""],
    ports=[_PORT],
    connect=_connect,
)
