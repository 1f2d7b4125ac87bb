"""A worker's half: copies blocks on threads of its own, while the engine goes on."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import compress
from typing import NamedTuple

import torch
from vllm.logger import init_logger

import npukit
from npukit.connectors.vllm.messages import Block, Report, Retention, Step, Transfer
from npukit.connectors.vllm.options import Options
from npukit.connectors.vllm.parts import Parts

_logger = init_logger("vllm.npukit")

# Each load has a thread, so that none waits behind one from a slow disk or a frozen host. Threads
# start only when all are busy.
_MAX_LOADS_AT_ONCE = 1024
# Saves pause after one fails, so that a pool in trouble takes a tenth of the time at most.
_PAUSE_PER_SECOND_LOST = 10
_SECONDS_BETWEEN_WARNINGS = 60


def mark_stream(device: torch.device) -> Callable[[], None]:
    """A function that waits, on any thread, for what this thread has so far given the device."""
    if device.type == "cpu":
        return lambda: None
    runtime = torch.get_device_module(device)
    event = runtime.Event()
    event.record(runtime.current_stream(device))

    def wait_for_mark() -> None:
        runtime.set_device(device)  # Or a new thread would open device 0.
        event.synchronize()

    return wait_for_mark


class _Values(NamedTuple):
    """The parts of some blocks. They go block by block, so that a prefix loses its tail first."""

    keys: list[str]
    buffers: list[npukit.PagedBuffer]
    ids: list[int]

    def without(self, unwanted: list[bool]) -> "_Values":
        kept = [not is_unwanted for is_unwanted in unwanted]
        keys, buffers, ids = self
        return _Values([*compress(keys, kept)], [*compress(buffers, kept)], [*compress(ids, kept)])


class WorkerSide:
    def __init__(self, parts: Parts, options: Options) -> None:
        self._parts, self._device = parts.by_group, parts.device
        self._space = self._store = options.worker_store(self._device.index)
        self._loader = ThreadPoolExecutor(_MAX_LOADS_AT_ONCE, "npukit-load")
        self._saver = ThreadPoolExecutor(1, "npukit-save")
        self._loads: dict[str, Future[int | None]] = {}
        self._saves: dict[int, Future[bool]] = {}
        self._ended_loads: list[tuple[str, int | None]] = []
        self._paused_until = 0.0
        self._quiet_until: dict[object, float] = {}
        if self._device.type != "cpu":
            # Registering a large pool takes seconds. If it fails, the first copy will say why.
            self._saver.submit(self._store.prepare, (parts.address, 1))

    def use(self, parts: Parts) -> None:
        """Call it when the KV cache has moved."""
        self.drain()
        self._parts = parts.by_group

    def start_loads(self, step: Step) -> None:
        loads, step.loads = step.loads, []
        if loads:
            # An earlier step may still be writing to these blocks, for their last owner.
            engine_done = mark_stream(self._device)
            for load in loads:
                self._loads[load.request_id] = self._loader.submit(self._load, load, engine_done)

    def start_saves(self, step: Step) -> None:
        saves, step.saves = step.saves, {}
        if saves:
            engine_done = mark_stream(self._device)
            for number, save in saves.items():
                self._saves[number] = self._saver.submit(self._save, save, engine_done)

    def take_loaded(self) -> set[str]:
        """The requests whose loads have ended. The next report says how."""
        loaded = {request for request, load in self._loads.items() if load.done()}
        self._ended_loads += [(request, self._loads.pop(request).result()) for request in loaded]
        return loaded

    def take_report(self) -> Report | None:
        loads, self._ended_loads = self._ended_loads, []
        saved = [number for number, save in self._saves.items() if save.done()]
        saves = [(number, self._saves.pop(number).result()) for number in saved]
        return Report(loads, saves) if loads or saves else None

    def drain(self) -> None:
        wait(self._loads.values())
        wait(self._saves.values())

    def close(self) -> None:
        self._loader.shutdown()
        self._saver.shutdown()
        self._space.close()
        self._store.close()

    def _space_of(self, transfer: Transfer) -> npukit.Store:
        """The handle that it replaces closes once the other threads are done with it."""
        space = self._space
        if space.namespace_name != transfer.namespace:
            space = self._space = self._store.namespace(transfer.namespace)
        return space

    def _values(self, blocks: list[Block]) -> _Values:
        keys: list[str] = []
        buffers: list[npukit.PagedBuffer] = []
        ids: list[int] = []
        for _, group, key, id in blocks:
            parts = self._parts[group].buffers
            keys += [key + suffix for suffix in parts]
            buffers += parts.values()
            ids += [id] * len(parts)
        return _Values(keys, buffers, ids)

    def _ours_to_save(self, blocks: list[Block]) -> list[Block]:
        return [block for block in blocks if self._parts[block.group].is_ours_to_save(block.key)]

    def _missing(self, blocks: list[Block], found: Sequence[object]) -> list[Block]:
        """Those of which a part was not found."""
        if found.count(True) == len(found):
            return []
        owners = [block for block in blocks for _ in self._parts[block.group].buffers]
        outcomes = zip(owners, found, strict=True)
        return list(dict.fromkeys(block for block, hit in outcomes if hit is not True))

    def _load(self, load: Transfer, engine_done: Callable[[], None]) -> int | None:
        """Gives the end of the first block that was not loaded, if any."""
        values = self._values(load.blocks)
        found: Sequence[object]
        try:
            engine_done()
            found = self._space_of(load).get_blocks(*values)
        except Exception as error:  # Whatever it was, the engine can compute the blocks.
            self._report("load", error)
            found = getattr(error, "results", None) or [False] * len(values.keys)
        return next((block.end for block in self._missing(load.blocks, found)), None)

    def _save(self, save: Transfer, engine_done: Callable[[], None]) -> bool:
        is_stored = time.monotonic() >= self._paused_until and self._put(save, engine_done)
        if save.retention:
            self._retain(save, save.retention)
        return is_stored

    def _put(self, save: Transfer, engine_done: Callable[[], None]) -> bool:
        began = time.monotonic()
        try:
            space, values = self._space_of(save), self._values(self._ours_to_save(save.blocks))
            stored = space.exists_batch(values.keys)
            values = values.without(stored) if any(stored) else values
            if values.keys:
                engine_done()
                began = time.monotonic()
                space.put_blocks(*values)
        except Exception as error:  # A lost save is only a later miss.
            now = time.monotonic()
            self._paused_until = now + (now - began) * _PAUSE_PER_SECOND_LOST
            self._report("save", error)
            return False
        return True

    def _retain(self, save: Transfer, retention: Retention) -> None:
        blocks = self._ours_to_save(retention.blocks)
        try:
            found = self._space_of(save).retain(self._values(blocks).keys, retention.seconds)
            missing = self._missing(blocks, found)
            problem = f"{len(missing)} of its blocks are not stored" if missing else None
        except Exception as error:  # The request itself needs nothing of this.
            problem = str(error)
        if problem and retention.seconds:
            _logger.warning("npukit could not retain request %s: %s", save.request_id, problem)

    def _report(self, action: str, error: Exception) -> None:
        now, kind = time.monotonic(), (action, type(error))
        if now >= self._quiet_until.get(kind, 0):
            self._quiet_until[kind] = now + _SECONDS_BETWEEN_WARNINGS
            _logger.warning("npukit could not %s some blocks: %s", action, error)
