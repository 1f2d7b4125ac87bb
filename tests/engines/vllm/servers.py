"""Real servers on loopback, such as `vllm serve` with a small random model."""

import json
import sys
import urllib.request
from contextlib import ExitStack, contextmanager

from support.processes import Process, free_port, wait_for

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


@contextmanager
def servers(tmp_path):
    def start_server(module, *arguments, **environment):
        port = free_port()
        command = [sys.executable, "-m", module, *arguments, "--host", "127.0.0.1", "--port", port]
        server = Process(command, tmp_path / f"{port}.log", environment=ENVIRONMENT | environment)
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


def complete(url, tokens, **more):
    body = {"model": "small", "prompt": tokens, "max_tokens": 4, "temperature": 0}
    body |= {"ignore_eos": True, "return_token_ids": True, **more}
    return json.loads(call(f"{url}/v1/completions", body))


def answer(url, tokens, **more):
    return complete(url, tokens, **more)["choices"][0]["token_ids"]


def metric(url, name):
    lines = call(f"{url}/metrics").splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(f"vllm:{name}{{"))
