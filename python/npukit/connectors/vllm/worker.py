"""A worker's half: copies blocks on two threads of its own, while the engine goes on."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

import torch
from vllm.config import VllmConfig
from vllm.logger import init_logger
from vllm.v1.kv_cache_interface import KVCacheConfig

import npukit
from npukit.connectors.keys import Bypass, digest
from npukit.connectors.paged import PagedCache
from npukit.connectors.vllm.compat import layer_specs
from npukit.connectors.vllm.messages import Retention, Step, Transfer
from npukit.connectors.vllm.options import Options

_logger = init_logger("vllm.npukit")

# vLLM-Ascend gives a layer's keys and values as separate tensors.
LayerCaches = Mapping[str, torch.Tensor | Sequence[torch.Tensor | None]]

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


def _tensors(caches: LayerCaches) -> list[torch.Tensor]:
    layers = (cache if isinstance(cache, Sequence) else [cache] for cache in caches.values())
    return [part for layer in layers for part in layer if part is not None and part.numel()]


def _backend(config: VllmConfig, layer_name: str) -> str | None:
    """Back ends can arrange a block differently in tensors of the same shape."""
    layer = config.compilation_config.static_forward_context.get(layer_name)
    return layer.get_attn_backend().__name__ if hasattr(layer, "get_attn_backend") else None


class WorkerSide:
    def __init__(
        self, config: VllmConfig, cache: KVCacheConfig, options: Options, caches: LayerCaches
    ) -> None:
        tensors, specs = _tensors(caches), layer_specs(cache)
        if len({tensor.device for tensor in tensors}) != 1:
            raise Bypass("a worker's KV cache is not on exactly one device")
        try:
            self._cache = PagedCache(tensors, cache.num_blocks)
        except ValueError as error:
            raise Bypass(str(error)) from error
        if self._cache.block_bytes > sum(spec.page_size_bytes for spec in specs):
            raise Bypass("a worker's KV tensors are larger than vLLM's description of them")
        self._device = tensors[0].device

        # With latent attention all tensor-parallel ranks hold the same bytes. They take turns to
        # save them, and all load that one copy.
        ranks: int = config.parallel_config.tensor_parallel_size
        rank: int = config.parallel_config.rank % ranks
        replicated = all(type(spec).__name__.endswith("MLAAttentionSpec") for spec in specs)
        self._turn, self._turns = (rank, ranks) if replicated else (0, 1)
        backends = {name: _backend(config, name) for name in caches}
        self.backends = " ".join(sorted(set(filter(None, backends.values()))))
        part = digest(
            None if replicated else rank,
            list(backends.items()),
            [tensor.dtype for tensor in tensors],
            self._device.type,
            self._cache.format,
        )
        self.suffix = f".{part[:32]}"

        # vLLM clears such a cache's new blocks before it tells us whom it took them from.
        self._must_save_within_step = cache.needs_kv_cache_zeroing
        self._space = self._store = options.worker_store(self._device.index)
        self._loader = ThreadPoolExecutor(1, "npukit-load")
        self._saver = ThreadPoolExecutor(1, "npukit-save")
        self._loads: dict[str, Future[list[int]]] = {}
        self._saves: dict[str, list[Future[None]]] = {}
        self._finished: set[str] = set()
        self._failed_blocks: set[int] = set()
        self._paused_until = 0.0
        self._quiet_until: dict[object, float] = {}
        if self._device.type != "cpu":
            # Registering a large pool takes seconds. If it fails, the first copy will say why.
            self._saver.submit(self._store.prepare, (tensors[0].data_ptr(), 1))

    def give_up_blocks(self, step: Step) -> None:
        """Returns once no save reads the blocks of the requests that were preempted."""
        saves = [save for request in step.preempted for save in self._saves.pop(request, ())]
        wait([save for save in saves if not save.cancel()])

    def start_loads(self, step: Step) -> None:
        self._finished.update(step.finished)
        if step.loads:
            # An earlier step may still be writing to these blocks, for their last owner.
            engine_done = mark_stream(self._device)
            for load in step.loads:
                self._loads[load.request_id] = self._loader.submit(self._load, load, engine_done)

    def start_saves(self, step: Step) -> None:
        if not step.saves:
            return
        engine_done = mark_stream(self._device)
        for save in step.saves:
            running = [s for s in self._saves.get(save.request_id, ()) if not s.done()]
            started = self._saver.submit(self._save, save, engine_done)
            self._saves[save.request_id] = [*running, started]
        if self._must_save_within_step:
            wait([started])

    def take_done(self) -> tuple[set[str], set[str]]:
        """The finished requests whose saves have ended, and the requests whose loads have."""
        saved = {r for r in self._finished if all(s.done() for s in self._saves.get(r, ()))}
        self._finished -= saved
        for request in saved:
            self._saves.pop(request, None)
        loaded = {request for request, load in self._loads.items() if load.done()}
        for request in loaded:
            self._failed_blocks.update(self._loads.pop(request).result())
        return saved, loaded

    def take_failed_blocks(self) -> set[int]:
        failed, self._failed_blocks = self._failed_blocks, set()
        return failed

    def drain(self) -> None:
        wait(self._loads.values())
        wait([save for saves in self._saves.values() for save in saves])

    def close(self) -> None:
        self._loader.shutdown()
        self._saver.shutdown()
        self._space.close()
        self._store.close()

    def _space_of(self, transfer: Transfer) -> npukit.Store:
        """The handle that it replaces closes once the other thread is done with it."""
        space = self._space
        if space.namespace_name != transfer.namespace:
            space = self._space = self._store.namespace(transfer.namespace)
        return space

    def _is_our_turn(self, key: str) -> bool:
        return int(key[:8], 16) % self._turns == self._turn

    def _load(self, load: Transfer, engine_done: Callable[[], None]) -> list[int]:
        """Gives the blocks that were not loaded."""
        found: Sequence[object]
        try:
            keys = [key + self.suffix for key in load.keys]
            targets = [self._cache.pieces(block) for block in load.block_ids]
            engine_done()
            found = self._space_of(load).get_into_batch(keys, targets)
        except Exception as error:  # Whatever it was, the engine can compute the blocks.
            self._report("load", error)
            found = getattr(error, "results", None) or [False] * len(load.block_ids)
        return [block for block, hit in zip(load.block_ids, found, strict=True) if hit is not True]

    def _save(self, save: Transfer, engine_done: Callable[[], None]) -> None:
        if save.keys and time.monotonic() >= self._paused_until:
            self._put(save, engine_done)
        if save.retention:
            self._retain(save, save.retention)

    def _put(self, save: Transfer, engine_done: Callable[[], None]) -> None:
        began = time.monotonic()
        try:
            space = self._space_of(save)
            ours = {
                key + self.suffix: block
                for key, block in zip(save.keys, save.block_ids, strict=True)
                if self._is_our_turn(key)
            }
            stored = space.exists_batch(list(ours))
            keys = [key for key, is_stored in zip(ours, stored, strict=True) if not is_stored]
            if keys:
                sources = [self._cache.pieces(ours[key]) for key in keys]
                engine_done()
                began = time.monotonic()
                space.put_batch(keys, sources)
        except Exception as error:  # A lost save is only a later miss.
            now = time.monotonic()
            self._paused_until = now + (now - began) * _PAUSE_PER_SECOND_LOST
            self._report("save", error)

    def _retain(self, save: Transfer, retention: Retention) -> None:
        keys = [key + self.suffix for key in retention.keys if self._is_our_turn(key)]
        try:
            missing = self._space_of(save).retain(keys, retention.seconds).count(False)
            problem = f"{missing} of its blocks are not stored" if missing else None
        except Exception as error:  # The request itself needs nothing of this.
            problem = str(error)
        if problem and retention.seconds:
            _logger.warning("npukit could not retain request %s: %s", save.request_id, problem)

    def _report(self, action: str, error: Exception) -> None:
        now, kind = time.monotonic(), (action, type(error))
        if now >= self._quiet_until.get(kind, 0):
            self._quiet_until[kind] = now + _SECONDS_BETWEEN_WARNINGS
            _logger.warning("npukit could not %s some blocks: %s", action, error)
