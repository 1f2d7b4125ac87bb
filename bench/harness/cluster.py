"""A directory, and pools with agents, each in a process of its own."""

import ctypes
import ctypes.util
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import npukit

from bench.harness.client import Service
from bench.harness.options import BenchError
from bench.harness.pool import our_store
from bench.harness.worker import Worker

STREAMS = 4  # The default.


class Agent:
    """What `npukit serve` runs."""

    def __init__(self, **options: Any) -> None:  # noqa: ANN401
        self.store = npukit.Store(create=False, lend=0)
        self.store.serve(streams=STREAMS, **options)

    def stats(self) -> npukit.AgentStats:
        return self.store.agent_status().stats

    def wait_until_quiet(self, peers: int = 0) -> None:
        """Until it sees that many other hosts, and has nothing left to list or to write."""
        for _ in range(600):
            time.sleep(0.1)
            stats = self.stats()
            if (stats.peers, stats.pending_listings, stats.disk_queued) == (peers, 0, 0):
                return
        raise BenchError(f"the agent did not come to rest: {self.store.agent_status()}")


@contextmanager
def host(size: int, **options: Any) -> Iterator[tuple[Service, Worker[Agent]]]:  # noqa: ANN401
    with our_store(size) as pool, pool.launcher.start(Agent, **options) as agent:
        yield pool, agent


def server_counters(url: str) -> dict[str, int]:
    """The totals of the directory's INFO."""
    address = urlsplit(url)
    with socket.create_connection((address.hostname, address.port or 0)) as connection:
        reply = connection.makefile("rb")
        if address.password:
            connection.sendall(f"AUTH {address.password}\r\n".encode())
            reply.readline()
        connection.sendall(b"INFO everything\r\n")
        text = reply.read(int(reply.readline()[1:])).decode()
    fields = dict(line.split(":", 1) for line in text.splitlines() if ":" in line)
    return {name: int(value) for name, value in fields.items() if value.isdigit()}


class BareClient:
    """hiredis, with each command's arguments laid out before the clock starts."""

    def __init__(self, url: str) -> None:
        self._hiredis = ctypes.CDLL(ctypes.util.find_library("hiredis"))
        self._hiredis.redisConnect.restype = ctypes.c_void_p
        self._hiredis.redisCommandArgv.restype = ctypes.c_void_p
        address = urlsplit(url)
        connected = self._hiredis.redisConnect(str(address.hostname).encode(), address.port)
        self._context = ctypes.c_void_p(connected)
        if address.password:
            self.time(["AUTH", address.password])

    def time(self, words: Sequence[str]) -> float:
        encoded = [word.encode() for word in words]
        texts = (ctypes.c_char_p * len(words))(*encoded)
        sizes = (ctypes.c_size_t * len(words))(*map(len, encoded))
        start = time.perf_counter()
        reply = self._hiredis.redisCommandArgv(self._context, len(words), texts, sizes)
        is_error = not reply or ctypes.c_int.from_address(reply).value == 6  # REDIS_REPLY_ERROR
        self._hiredis.freeReplyObject(ctypes.c_void_p(reply))
        seconds = time.perf_counter() - start
        if is_error:
            raise BenchError(f"the directory refused {words[0]}")
        return seconds
