"""vLLM-Ascend's workers: no rank stores what may have come of any rank's failed load.

A rank whose load fails says so in torch.distributed's key-value store before it computes from the
wrong bytes. So a rank that has received anything wrong from it finds that mark, and no rank waits
for another. The scheduler names the loads that each step may depend on.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from npukit.connectors.vllm.engine_core import run_around
from torch.distributed.distributed_c10d import _get_default_store

from npukit_memcache.engines.ascend_shared_pool import TolerantIO

STEP_FIELD = "npukit_loads"
_WRITE_FAILED = -1

# The model computes from what was loaded as soon as one of these returns.
_CALLS_THAT_LOAD = (
    "start_load_kv",
    "wait_for_layer_load",
    "wait_for_layer_load_ready",
    "finish_forward",
)


class StepLoads(NamedTuple):
    own: str | None = None
    """The step's name, if it loads."""
    unconfirmed: tuple[str, ...] = ()
    """The steps that load, up to this one, whose outputs the scheduler had not yet seen."""


def wait_for_saves(worker: Any) -> None:  # noqa: ANN401
    if hasattr(worker, "wait_for_previous_save"):  # In 0.23 each step waits for its own.
        worker.wait_for_previous_save()


class SaveGuard:
    """It lives in the wrappers that it puts around the connector's and the back end's methods."""

    def __init__(self, connector: Any) -> None:  # noqa: ANN401
        self._worker, self._loads = connector.connector_worker, StepLoads()
        self._marks = _get_default_store()
        backend = self._worker.m_store
        self._put, self._finish = backend.put, backend.batch_write_finish
        backend.put, backend.batch_write_finish = self._put_unless_wrong, self._finish_unless_wrong
        self._shared_pool = getattr(self._worker, "shared_pool", None)
        if self._shared_pool:
            self._shared_pool.io = TolerantIO(self._shared_pool.io)
        run_around(connector, "bind_connector_metadata", self._binding)
        for name in _CALLS_THAT_LOAD:
            if hasattr(connector, name):
                run_around(connector, name, self._loading)

    @contextmanager
    def _binding(self, connector_metadata: object) -> Iterator[None]:
        loads = getattr(connector_metadata, STEP_FIELD, StepLoads())
        if self._loads.unconfirmed:
            wait_for_saves(self._worker)  # They must be judged by their own step's loads.
        self._loads = loads
        with self._loading():
            yield

    @contextmanager
    def _loading(self, *_: object, **__: object) -> Iterator[None]:
        yield
        if self._loads.own and self._has_failed():
            self._marks.add(f"npukit/{self._loads.own}", 1)  # Unlike `set`, it awaits the answer.

    def _has_failed(self) -> bool:
        worker = self._worker
        if self._shared_pool:
            for request, session in self._shared_pool.loads:
                if TolerantIO.has_failed(session):
                    worker._record_failed_request(request)
        return bool(
            worker._invalid_block_ids
            or getattr(worker, "_failed_requests", None)
            or getattr(worker.kv_recv_thread, "failed_requests", None)
        )

    def _may_be_wrong(self) -> bool:
        """Call it only once the device has computed the bytes."""
        return any(self._marks.check([f"npukit/{name}"]) for name in self._loads.unconfirmed)

    def _put_unless_wrong(self, keys: list[str], *arguments: object, **keywords: object) -> object:
        if self._may_be_wrong():
            return [False] * len(keys)
        return self._put(keys, *arguments, **keywords)

    def _finish_unless_wrong(self, keys: list[str], results: list[int]) -> object:
        if self._may_be_wrong():
            results = [_WRITE_FAILED] * len(keys)
            for key in keys:  # Or release 0.23 would never save it again.
                getattr(self._worker, "_allocated_gvas", {}).pop(key, None)
        return self._finish(keys, results)
