"""LMCache's server with shared memory, and the two adapters through which vLLM calls it."""

import importlib
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

from bench.harness.options import ENGINE_ENVS, GIB, BenchError
from bench.harness.worker import Launcher
from bench.peers import sandbox

NAME = "LMCache 0.5.7"
PYTHON = ENGINE_ENVS / "lmcache/bin/python"  # scripts/bench.sh installs it.

_PORT, _HTTP_PORT = 5555, 8080
_URL = f"tcp://127.0.0.1:{_PORT}"
PORTS = (_PORT, _HTTP_PORT)

# Without these, glibc maps and unmaps the temporary tensor of every chunk.
MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(GIB), "MALLOC_TRIM_THRESHOLD_": str(4 * GIB)}
ENVIRONMENT = {"LMCACHE_TRACK_USAGE": "false", "LMCACHE_LOG_LEVEL": "ERROR", **MALLOC}
SETTINGS = {"lmcache.mp.server_urls": _URL, "lmcache.mp.mp_transfer_mode": "engine_driven"}

_POLL_SECONDS = 20e-6  # A look-up's reply comes on another thread, which needs the GIL.

_Request = tuple[str, bytes, int]  # Its name, its packed tokens and their number.


def server(size: int, chunk_tokens: int) -> list[object]:
    """Its command line. Observability would cost time, and open a port on every address."""
    flags = f"""--host 127.0.0.1 --port {_PORT} --http-host 127.0.0.1 --http-port {_HTTP_PORT}
    --supported-transfer-mode engine_driven --shm-name bench --no-l1-use-lazy
    --l1-size-gb {size / GIB} --eviction-policy LRU --chunk-size {chunk_tokens}
    --disable-observability"""
    return [PYTHON.with_name("lmcache"), "server", *flags.split()]


@contextmanager
def store(size: int, chunk_tokens: int) -> Iterator[Launcher]:
    """The server, newly started, and a way to start its clients."""
    with sandbox.sandbox() as box:
        box.start_server(server(size, chunk_tokens), ENVIRONMENT)(PORTS)
        yield Launcher(box.command(PYTHON), sandbox.ENVIRONMENT | ENVIRONMENT)


class Prompts:
    """Makes the calls of its vLLM connector. `layers` have the axes block, token, head, data."""

    def __init__(self, layers: Sequence[Any]) -> None:
        import torch

        calls = importlib.import_module("lmcache.integration.vllm.vllm_multi_process_adapter")
        self._pack = importlib.import_module("lmcache.v1.multiprocess.token_codec").pack_token_ids
        self._operation = calls.LoadStoreOp
        one_rank = calls.ParallelStrategy(False, 1, 0, tp_size=1, pp_size=1, n_servers=1)
        common = importlib.import_module("zmq").Context(), "model", layers[0].shape[1], one_rank
        self._scheduler = calls.LMCacheMPSchedulerAdapter([_URL], *common, extra_config=SETTINGS)
        self._worker = calls.LMCacheMPWorkerAdapter(_URL, *common, extra_config=SETTINGS)
        caches = {str(index): torch.from_numpy(layer) for index, layer in enumerate(layers)}
        self._worker.register_kv_caches(caches, layout_hints={"kv_layout": "NHD"})
        transport = type(self._worker.transfer_ctx.engine_driven_context).__name__
        if transport != "EngineDrivenContextShm":
            raise BenchError(f"it fell back from shared memory to {transport}")
        self._requests = map(str, count())
        self._open: list[str] = []

    def _request(self, tokens: list[int]) -> _Request:
        self._open.append(next(self._requests))
        return self._open[-1], self._pack(tokens), len(tokens)

    def store(self, tokens: list[int], block_ids: list[int]) -> None:
        name, packed, end = self._request(tokens)
        self._worker.submit_store_request(name, self._operation(packed, [block_ids], 0, end), None)
        self._worker.store_futures.pop(name).result()

    def look_up(self, tokens: list[int]) -> tuple[int, _Request]:
        name, packed, _ = request = self._request(tokens)
        self._scheduler.maybe_submit_lookup_request(name, packed)
        while (hit := self._scheduler.check_lookup_result(name)) is None:
            time.sleep(_POLL_SECONDS)
        return hit, request

    def load(self, request: _Request, block_ids: list[int]) -> None:
        name, packed, end = request
        operation = self._operation(packed, [block_ids], 0, end)
        self._worker.submit_retrieve_request(name, operation, None)
        self._worker.retrieve_futures.pop(name)[0].result()

    def clear(self) -> None:
        while self._open:
            self._scheduler.end_session(self._open[-1])
            self._scheduler.cleanup_lookup_result(self._open.pop())
        if not self._scheduler.reset_cache():
            raise BenchError("it could not be cleared")
