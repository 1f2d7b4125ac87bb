"""Dynamo's indexer follows a whole engine's events. `./run test engines dynamo` runs this."""

import json
import os
from contextlib import suppress
from itertools import count

import pytest
from servers import ENGINE, call, complete
from small_engine import write_checkpoint
from support.namespaces import engine_keys, engine_space
from support.processes import Process, free_port, wait_for

pytestmark = pytest.mark.timeout(900)

TOKENS = [(i * 7) % 500 + 3 for i in range(100)]
FILL = "import npukit; s = npukit.Store(); s.put('all', bytes(s.stats().capacity_bytes - 2048))"


@pytest.fixture
def matched(own_network, tmp_path):
    """Gives how many of a prompt's tokens the indexer finds up to the GPU, the CPU and the disk."""
    port = free_port()
    command = [os.environ["DYNAMO_PYTHON"], "-m", "dynamo.indexer", "--port", port]
    command += ["--block-size", 16, "--model-name", "small", "--threads", 1]
    indexer = Process([*command, "--workers", f"1=ipc://{tmp_path}/events"], tmp_path / "indexer")

    def query(tokens):
        body = {"token_ids": tokens, "model_name": "small"}
        found = json.loads(call(f"http://127.0.0.1:{port}/query", body))["instances"]
        return tuple(found.get("1", {}).get(tier, 0) for tier in ("gpu", "cpu", "disk"))

    yield query
    indexer.dispose()
    print(indexer.log)


def test_it_reports_what_the_store_holds(matched, serve, store, python, tmp_path, documented_flag):
    write_checkpoint(tmp_path / "small", seed=0)
    events = {"enable_kv_cache_events": True, "endpoint": f"ipc://{tmp_path}/events"}
    flag = documented_flag | {"kv_connector_extra_config": {}}
    engine, is_ready = serve(
        *("vllm.entrypoints.cli.main", "serve", tmp_path / "small", *ENGINE.split()),
        *("--kv-transfer-config", json.dumps(flag), "--kv-events-config", json.dumps(events)),
        VLLM_SERVER_DEV_MODE="1",
    )
    is_ready()
    others = ([token] * 17 for token in count(1))

    def hears_of_a_new_prompt():
        complete(engine, tokens := next(others))
        with suppress(AssertionError):
            return wait_for(lambda: matched(tokens) == (16, 16, 16), 2) >= 0

    def clear_the_engines_own_cache():
        call(f"{engine}/reset_prefix_cache", {"": ""})
        wait_for(hears_of_a_new_prompt)  # vLLM publishes a reset with its next step.

    wait_for(hears_of_a_new_prompt)
    complete(engine, TOKENS)
    wait_for(lambda: matched(TOKENS) == (96, 96, 96))
    clear_the_engines_own_cache()
    wait_for(lambda: matched(TOKENS) == (0, 96, 96))

    # The engine is idle while another process pushes the blocks out.
    python(FILL)
    assert engine_keys(store) == ["all"]
    wait_for(lambda: matched(TOKENS) == (0, 0, 0))

    store.serve(disk=tmp_path / "disk", disk_size="64M")
    complete(engine, TOKENS)
    clear_the_engines_own_cache()
    wait_for(lambda: matched(TOKENS) == (0, 96, 96))
    assert all(engine_space(store).evict(engine_space(store).keys()))
    wait_for(lambda: matched(TOKENS) == (0, 0, 96))
    assert complete(engine, TOKENS)["usage"]["prompt_tokens_details"]["cached_tokens"] == 96
