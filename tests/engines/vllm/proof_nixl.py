"""Whole engines with NIXL's connector before ours. `./run test engines nixl` runs this."""

import json

import pytest
from servers import ENGINE, answer, call, complete, metric
from small_engine import write_checkpoint
from support.processes import free_port

pytestmark = pytest.mark.timeout(900)

SENT, STORED = ([(i * seed) % 500 + 3 for i in range(100)] for seed in (7, 11))
NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_both", "kv_buffer_device": "cpu"}


def test_nixl_sends_a_prefill_and_we_serve_the_rest(own_network, serve, tmp_path, documented_flag):
    write_checkpoint(tmp_path / "small", seed=0)
    ours = documented_flag | {"kv_connector_extra_config": {"size": "32M"}}
    flag = {"kv_connector": "MultiConnector", "kv_role": "kv_both"}
    flag["kv_connector_extra_config"] = {"connectors": [NIXL, ours]}
    (prefiller, first), (decoder, second) = (
        serve(
            *("vllm.entrypoints.cli.main", "serve", tmp_path / "small", *ENGINE.split()),
            *("--kv-transfer-config", json.dumps(flag)),
            VLLM_NIXL_SIDE_CHANNEL_HOST="127.0.0.1",
            VLLM_NIXL_SIDE_CHANNEL_PORT=str(free_port()),
            VLLM_SERVER_DEV_MODE="1",
        )
        for _ in "pd"
    )
    first(), second()

    def decode(tokens, **more):
        """Gives how many tokens were loaded, and whether NIXL sent any."""
        hits = metric(decoder, "external_prefix_cache_hits_total")
        transfers = metric(decoder, "nixl_bytes_transferred_count")
        assert answer(decoder, tokens, **more) == answer(prefiller, tokens, cache_salt="fresh")
        loaded = metric(decoder, "external_prefix_cache_hits_total") - hits
        return loaded, metric(decoder, "nixl_bytes_transferred_count") > transfers

    asked = {"do_remote_decode": True, "do_remote_prefill": False}
    given = complete(prefiller, SENT, max_tokens=1, kv_transfer_params=asked)["kv_transfer_params"]
    assert given["do_remote_prefill"] and given["npukit_prefilled_by"]
    cached, is_sent = decode(SENT, kv_transfer_params=given)
    assert cached >= 99 and is_sent

    complete(prefiller, STORED)
    call(f"{prefiller}/reset_prefix_cache", {"": ""})  # It waits for the saves.
    assert decode(STORED) == (96, False)
