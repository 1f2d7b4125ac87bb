"""Whole engines, each in a new process that starts with vLLM imported."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

from small_engine import SmallEngine

# What each engine would import as it starts. A module that a release lacks is skipped.
PRELOADED = [
    "small_engine",
    "vllm.v1.worker.cpu_worker",
    "vllm.entrypoints.common.cli_args",
    "vllm.model_executor.models.llama",
    "vllm.model_executor.models.transformers",
    "compressed_tensors",
    "pytest",
    "frozen_heap",
]


def _run(environment, model, flag, settings, scenario, arguments):
    os.environ.update(environment)
    settings.pop("before_start", lambda: None)()
    engine = SmallEngine(model, flag, **settings)
    try:
        return scenario(engine, *arguments)
    finally:
        engine.llm_engine.engine_core.shutdown()


def run_engine(model, flag, scenario, *arguments, in_process=True, **settings):
    """Gives what `scenario(engine, *arguments)` does."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    environment = os.environ | {
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0" if in_process else "1",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "OMP_NUM_THREADS": "1",
    }
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(
            _run, environment, model, flag, settings, scenario, arguments
        ).result()
