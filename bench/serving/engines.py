"""The engines that are compared. They differ only in where a prefix can be kept."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bench.harness.options import ENGINE_ENVS, GIB, ROOT
from bench.harness.pool import run_program
from bench.harness.report import OURS
from bench.harness.worker import Launcher
from bench.peers import lmcache
from bench.peers.sandbox import ENVIRONMENT, sandbox

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PORT = 8000
CONVERSATIONS = 8
MAX_TOKENS = 768  # Of one conversation.
STORE_BYTES = GIB  # It holds every conversation of a run.

_TOKEN_BYTES = 30 * 3 * 2 * 64 * 4  # Layers, KV heads, key and value, head size, float32.
_TIME_LIMIT_SECONDS = 1800
_HOME = ROOT / "build" / "serving"

_FLAGS = f"""--host 127.0.0.1 --port {PORT} --dtype float32 --block-size 16 --enforce-eager
--max-model-len {MAX_TOKENS} --max-num-seqs 4 --enable-prompt-tokens-details
--compilation-config {{"custom_ops":["none"]}} --kernel-config {{"enable_jit_warmup":false}}
--generation-config vllm --disable-uvicorn-access-log"""
_STAND_IN = ("--worker-extension-cls", "bench.serving.stand_in.Extension")

_ENVIRONMENT = {
    "PYTHONPATH": os.pathsep.join(
        str(ROOT / folder) for folder in (".", "python", "compat", "tests/engines/vllm")
    ),
    "VLLM_PLUGINS": "torch_platform",
    "VLLM_CACHE_ROOT": str(_HOME / "vllm"),
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # The worker stays in its core's process.
    # The model has one CPU. As beside an accelerator, the rest of the server has another.
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    **lmcache.MALLOC,  # It speeds up PyTorch too, so every engine has it.
}


def _connector(name: str, settings: Mapping[str, object], **more: str) -> list[str]:
    config = {"kv_connector": name, "kv_role": "kv_both", "kv_connector_extra_config": settings}
    return ["--kv-transfer-config", json.dumps({**config, **more})]


@dataclass(frozen=True)
class Engine:
    name: str
    flags: Sequence[str] = ()
    room: int = 2  # For so many of the longest conversations, in its own cache.
    limit: "Engine | None" = None  # Its baseline, if it needs another release of vLLM.
    python: Path = ENGINE_ENVS / "vllm/bin/python"
    environment: Mapping[str, str] = field(default_factory=dict)
    store_server: Sequence[object] = ()

    @contextmanager
    def start(self, model: Path) -> Iterator[Callable[[], Launcher]]:
        """Gives a call that waits until it serves, so that several can start side by side."""
        environment = {**_ENVIRONMENT, **self.environment}
        serve = [self.python, "-m", "vllm.entrypoints.cli.main", "serve", model, *_FLAGS.split()]
        serve += ["--kv-cache-memory-bytes", self.room * MAX_TOKENS * _TOKEN_BYTES, *self.flags]
        with sandbox(_TIME_LIMIT_SECONDS) as box:
            if self.store_server:
                box.start_server(self.store_server, environment)(lmcache.PORTS)
            wait_for = box.start_server(serve, environment)

            def when_ready() -> Launcher:
                wait_for([PORT])
                return Launcher(box.command(self.python), ENVIRONMENT)

            yield when_ready


NO_STORE = Engine("no store")
LIMIT = Engine("the limit", room=CONVERSATIONS + 1)
NPUKIT = Engine(
    OURS,
    _connector(
        "NpukitConnector",
        {"size": str(STORE_BYTES)},
        kv_connector_module_path="npukit.connectors.vllm",
    ),
)
# The peers keep blocks as small as ours, and answers too. A token costs far more here than a copy.
PEERS = (
    Engine(
        "vLLM's offloading connector",
        [
            *_connector(
                "OffloadingConnector",
                {
                    "cpu_bytes_to_use": STORE_BYTES,
                    "offload_prompt_only": False,
                    "sync_load_budget_bytes": GIB,  # A request then loads and computes in one step.
                },
            ),
            *_STAND_IN,
        ],
    ),
    Engine(
        lmcache.NAME,
        [
            *_connector(
                "LMCacheMPConnector",
                {**lmcache.SETTINGS, "lmcache.mp.save_decode_cache": True},
                kv_connector_module_path="lmcache.integration.vllm.lmcache_mp_connector",
            ),
            *_STAND_IN,
        ],
        limit=Engine("the limit on LMCache's vLLM", _STAND_IN, LIMIT.room, python=lmcache.PYTHON),
        python=lmcache.PYTHON,
        environment=lmcache.ENVIRONMENT,
        store_server=lmcache.server(STORE_BYTES, chunk_tokens=16),
    ),
)


def fetch_model() -> Path:
    """Into the checkout, which a sandbox can see."""
    folder = _HOME / "model"
    download = [NO_STORE.python.with_name("hf"), "download", MODEL, "--local-dir", folder]
    run_program([*download, "--include", "*.json", "--include", "*.safetensors"])
    return folder
