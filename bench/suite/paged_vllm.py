"""The vLLM connector: its worker's copies in each layout, and its scheduler's look-up.

vLLM's own scheduler and allocator run in the engines' environment, in the rig of its tests.
"""

import gc
import os
import random
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

from bench.harness.clock import seconds_of
from bench.harness.memory import Buffer, Region, time_memcpy
from bench.harness.options import KIB, ROOT, BenchError, Options
from bench.harness.pool import our_store
from bench.harness.report import Figure, Row, Target, or_error, paired
from bench.harness.worker import Worker
from bench.suite.kv_cache import Speeds
from bench.suite.prefix_cache import PYTHON

BLOCK_TOKENS, BLOCK_BYTES, BATCH_BLOCKS = 16, 512 * KIB, 256
PROMPT_TOKENS = 128_000
COPY_TARGET = Target("comparison", ">=", 1.5)
LOOK_UP_TARGET = Target("comparison", "<=", 1)


@dataclass(frozen=True)
class Case:
    """A block has 512 KiB, of which one head of one layer has 4 KiB, as in Llama 3.2 1B."""

    layout: str
    layers: int = 16
    heads: int = 8

    def __str__(self) -> str:
        is_cut = self.heads > 1 and "NH" not in self.layout
        return f"{self.layout}, {self.layers} layers, {'by head' if is_cut else 'whole'}"


ONE_HEAD, BY_HEAD = Case("LBHNC", layers=128, heads=1), Case("LBHNC")
CASES = (ONE_HEAD, BY_HEAD, *map(Case, ("LHBNC", "BLHNC", "BHLNC", "LBNHC", "BLNHC")))


class Rig:
    def __init__(self, blocks: int, options: Options) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._random = random.Random(1)
        self._numbers = count()
        self._blocks = blocks
        self._values = Buffer(options.working_set, huge_pages=False)
        self._engine: Any = None
        self._worker: Any = None

    def start(self, case: Case) -> None:
        import rig
        import torch

        if self._engine:
            self._engine.close()
            self._engine = self._worker = None
            gc.collect()
        spec = rig.AttentionSpec(
            block_size=BLOCK_TOKENS, num_kv_heads=case.heads, head_size=64, dtype=torch.float16
        )
        tokens = (self._blocks - 1) * BLOCK_TOKENS
        self._engine = rig.Engine(
            rig.write_model(Path(self._folder.name, "model")),
            {
                "kv_connector": "NpukitConnector",
                "kv_connector_module_path": "npukit.connectors.vllm",
                "kv_role": "kv_both",
            },
            layers=[rig.FullAttentionManager.layer_config(spec)] * case.layers,
            layout=case.layout,
            blocks=self._blocks,
            kv_heads=case.heads,
            max_model_len=tokens,
            hf_overrides={"max_position_embeddings": tokens},
        )
        [worker] = self._engine.workers
        self._worker = worker.connector._worker
        storages = (tensor.untyped_storage() for [tensor] in worker.caches.values())
        self._storages = [Region(*s) for s in {(s.data_ptr(), s.nbytes()) for s in storages}]
        for storage in self._storages:
            storage.write_pattern()

    def round_trip(self) -> tuple[Speeds, Speeds]:
        """Saves every block under a new key, and loads it again in another order."""
        size = self._blocks * BLOCK_BYTES
        keys = [self._random.randbytes(32).hex() for _ in range(self._blocks)]
        order = self._random.sample(range(self._blocks), self._blocks)
        save = sum(self._time_save(keys, ids) for ids in _batches(order))
        gather = time_memcpy(self._gathers(order))

        self._random.shuffle(order)
        self._erase()
        load = sum(self._time_load(keys, ids) for ids in _batches(order))
        self._verify("the load")
        self._erase()
        scatter = time_memcpy((run, value, n) for value, run, n in self._gathers(order))
        self._verify("memcpy")
        return Speeds(size / save, size / gather), Speeds(size / load, size / scatter)

    def look_up_and_load(self, passes: int) -> list[tuple[float, float]]:
        """Stores one long prompt. Each pass gives the seconds for a new request with it."""
        import rig

        blocks = self._blocks - 2
        # It is a little longer than its blocks, since the last token is never loaded.
        prompt = self._random.choices(range(128_000), k=blocks * BLOCK_TOKENS + 1)
        connector = self._engine.scheduler.connector

        def request() -> Any:  # noqa: ANN401
            return rig.Request(str(next(self._numbers)), prompt, rig.SamplingParams(), None)

        connector._scheduler._store.clear()
        keys = connector._scheduler._identity.chain(request())[0].keys(prompt)
        for ids in _batches(list(range(blocks))):
            self._time_save(keys, ids)
        times = []
        for asked in (request() for _ in range(passes)):
            start = time.perf_counter()
            tokens, _ = connector.get_num_new_matched_tokens(asked, 0)
            look_up = time.perf_counter() - start
            if tokens != blocks * BLOCK_TOKENS:
                raise BenchError(f"the look-up found {tokens} tokens")
            connector._scheduler.finish(asked)
            times.append((look_up, self._time_load(keys, list(range(blocks)))))
        return times

    def _transfer(self, keys: list[str], ids: list[int]) -> Any:  # noqa: ANN401
        from npukit.connectors.vllm.messages import Block, Transfer

        space = self._engine.scheduler.connector._scheduler._space.namespace_name
        blocks = [Block((n + 1) * BLOCK_TOKENS, 0, keys[id], id) for n, id in enumerate(ids)]
        return Transfer("request", space, blocks)

    def _time_save(self, keys: list[str], ids: list[int]) -> float:
        from npukit.connectors.vllm.messages import Step

        worker, step = self._worker, Step(saves={0: self._transfer(keys, ids)})
        seconds = seconds_of(lambda: (worker.start_saves(step), worker.drain()))
        if worker.take_report().saves != [(0, True)]:
            raise BenchError("a save was dropped")
        return seconds

    def _time_load(self, keys: list[str], ids: list[int]) -> float:
        from npukit.connectors.vllm.messages import Step

        worker, step = self._worker, Step(loads=[self._transfer(keys, ids)])
        seconds = seconds_of(lambda: (worker.start_loads(step), worker.drain()))
        worker.take_loaded()
        if worker.take_report().loads != [("request", None)]:
            raise BenchError("a load failed")
        return seconds

    def _gathers(self, order: list[int]) -> Iterator[tuple[int, int, int]]:
        """The runs that the worker copies, each with its place in a buffer of whole values."""
        runs: list[list[int]] = []  # The address in block 0, the size, and the step.
        for buffer in self._worker._parts[0].buffers.values():
            first = len(runs)
            for layer in buffer.layers:
                if len(runs) > first and sum(runs[-1][:2]) == layer.data_ptr():
                    runs[-1][1] += layer[0].nbytes
                else:
                    runs.append(
                        [layer.data_ptr(), layer[0].nbytes, layer.stride(0) * layer.itemsize]
                    )
        for block in order:
            value = self._values.address + block * BLOCK_BYTES
            for address, size, step in runs:
                yield value, address + block * step, size
                value += size

    def _erase(self) -> None:
        for storage in self._storages:
            storage.erase()

    def _verify(self, copy: str) -> None:
        if not all(storage.holds_pattern() for storage in self._storages):
            raise BenchError(f"{copy} gave wrong bytes")


def _batches(ids: list[int]) -> list[list[int]]:
    return [ids[first : first + BATCH_BLOCKS] for first in range(0, len(ids), BATCH_BLOCKS)]


def _copies(rig: Worker[Rig], options: Options) -> Iterator[Row]:
    for case in CASES:
        rig.call(Rig.start, case)
        rounds = [rig.call(Rig.round_trip) for _ in range(options.passes + 2)][2:]
        for way, passes in zip(("save", "load"), zip(*rounds, strict=True), strict=True):
            pairs = [(speeds.store, speeds.memcpy) for speeds in passes]
            yield paired(f"{case}: {way}", pairs, "GB/s", "memcpy", COPY_TARGET, scale=1e-9)


def _look_ups(rig: Worker[Rig], options: Options) -> Iterator[Row]:
    tokens = options.scaled(PROMPT_TOKENS)
    for case in (ONE_HEAD, BY_HEAD):
        rig.call(Rig.start, case)
        times = rig.call(Rig.look_up_and_load, options.passes + 1)[1:]
        yield Row(
            f"{case}: look-up of {tokens:,} tokens",
            Figure(median(look_up for look_up, _ in times) * 1e3, "ms"),
            Figure(median(load for _, load in times) * 1e3, "ms", "to load"),
            Figure(median(100 * look_up / load for look_up, load in times), "%"),
            LOOK_UP_TARGET,
        )


def _measure(options: Options) -> Iterator[Row]:
    cached = options.working_set // BLOCK_BYTES
    prompt = options.scaled(PROMPT_TOKENS) // BLOCK_TOKENS + 2
    for blocks, room, rows in (cached, 2 * cached, _copies), (prompt, prompt + 128, _look_ups):
        with our_store(room * BLOCK_BYTES) as pool:
            environment = {
                **pool.launcher.environment,
                "PYTHONPATH": os.pathsep.join(
                    str(ROOT / p) for p in ("python", "tests/engines/vllm")
                ),
                "VLLM_PLUGINS": "torch_platform",
                "VLLM_NO_USAGE_STATS": "1",
                "VLLM_HOST_IP": "127.0.0.1",
            }
            launcher = replace(pool.launcher, python=[str(PYTHON)], environment=environment)
            with launcher.start(Rig, blocks, options) as rig:
                yield from rows(rig, options)


def run(options: Options) -> Iterator[Row]:
    if PYTHON.exists():
        yield from or_error(_measure(options), "the vLLM connector")
    else:
        yield Row("the vLLM connector", skipped="./run test engines vllm installs vLLM")
