"""`vllm-router` in front of a prefiller and a decoder, each a real `vllm serve`."""

import json
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from small_engine import write_checkpoint
from support.processes import Process, free_port, wait_for

pytestmark = pytest.mark.timeout(900)

ENGINE = """--skip-tokenizer-init --served-model-name small --enable-prompt-tokens-details
--dtype float32 --block-size 16 --max-num-batched-tokens 128 --max-num-seqs 4 --enforce-eager
--kv-cache-memory-bytes 16777216 --compilation-config {"custom_ops":["none"]}
--kernel-config {"enable_jit_warmup":false} --disable-uvicorn-access-log"""
ENVIRONMENT = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # The worker stays in its core's process.
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    "OMP_NUM_THREADS": "1",
}


def call(url, body=None):
    data = body and json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return reply.read().decode()


@pytest.fixture
def serve(tmp_path):
    """Starts a module that serves HTTP on loopback. Gives its URL, and a call that waits for it."""

    def start_server(module, *arguments):
        port = free_port()
        command = [sys.executable, "-m", module, *arguments, "--host", "127.0.0.1", "--port", port]
        server = Process(command, tmp_path / f"{port}.log", environment=ENVIRONMENT)
        stack.callback(server.dispose)
        stack.callback(server.stop)
        url = f"http://127.0.0.1:{port}"

        def is_up():
            assert server.popen.poll() is None, server.log
            try:
                return call(f"{url}/health") is not None
            except OSError:
                return False

        return url, lambda: wait_for(is_up, 600)

    with ExitStack() as stack:
        yield start_server


def test_the_decoder_computes_only_the_last_block_of_every_prompt(tmp_path, documented_flag, serve):
    write_checkpoint(tmp_path / "small", seed=0)
    flag = json.dumps(documented_flag | {"kv_connector_extra_config": {"size": "64M"}})
    engine = ["serve", tmp_path / "small", *ENGINE.split(), "--kv-transfer-config", flag]
    (prefiller, first), (decoder, second) = (
        serve("vllm.entrypoints.cli.main", *engine) for _ in "pd"
    )
    first(), second()
    router, is_ready = serve(
        "vllm_router.launch_router",
        *("--vllm-pd-disaggregation", "--prefill", prefiller, "--decode", decoder),
        *("--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()),
        *("--worker-startup-check-interval", 1, "--log-level", "warning"),
    )
    is_ready()

    def complete(url, tokens, **more):
        body = {"model": "small", "prompt": tokens, "max_tokens": 4, "temperature": 0}
        body |= {"ignore_eos": True, "return_token_ids": True, **more}
        return json.loads(call(f"{url}/v1/completions", body))["choices"][0]["token_ids"]

    prompts = [[(i * seed) % 500 + seed for i in range(40 + 31 * seed)] for seed in range(1, 12)]
    with ThreadPoolExecutor(4) as clients:
        answers = list(clients.map(lambda tokens: complete(router, tokens), prompts))
    (hits,) = (
        float(line.split()[-1])
        for line in call(f"{decoder}/metrics").splitlines()
        if line.startswith("vllm:external_prefix_cache_hits_total")
    )
    assert hits == sum((len(tokens) - 1) // 16 * 16 for tokens in prompts)
    assert answers == [complete(decoder, tokens, cache_salt="fresh") for tokens in prompts]
