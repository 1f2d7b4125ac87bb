"""`vllm-router` in front of a prefiller and a decoder, each a real `vllm serve`."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from servers import ENGINE, answer, metric
from small_engine import write_checkpoint
from support.processes import free_port

pytestmark = pytest.mark.timeout(900)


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

    prompts = [[(i * seed) % 500 + seed for i in range(40 + 31 * seed)] for seed in range(1, 12)]
    with ThreadPoolExecutor(4) as clients:
        answers = list(clients.map(lambda tokens: answer(router, tokens), prompts))
    hits = metric(decoder, "external_prefix_cache_hits_total")
    assert hits == sum((len(tokens) - 1) // 16 * 16 for tokens in prompts)
    assert answers == [answer(decoder, tokens, cache_salt="fresh") for tokens in prompts]
