"""vLLM-Ascend's AscendStoreConnector, with `backend: memcache`, saves and loads through npukit."""

import npukit
import pytest
import torch_npu
from deployment import BLOCK_TOKENS
from prompts import (
    LAYERWISE,
    PLAIN,
    TAIL,
    in_both_modes,
    in_every_mode,
    is_at_rest,
    observer,
    prompt,
)
from support.namespaces import engine_keys

ONE_KV_HEAD = {"num_key_value_heads": 1}


def is_connected(worker):
    return worker.connector.connector_worker.m_store.store is not None


def capture_a_graph(worker):
    torch_npu.acl().npukit_sim_capture(1)


@in_every_mode
def test_a_second_engine_loads_what_the_first_has_saved(deploy, mode):
    first, second = (deploy(mode, tensor_parallel_size=2, pipeline_parallel_size=2) for _ in "12")
    long, short = prompt(1, blocks=11), prompt(2, blocks=3)
    assert first.computed(long, short) == [len(long), len(short)]
    with observer() as store:
        assert len(engine_keys(store)) == (11 + 3) * 4
        assert store.stats().capacity_bytes == 8 * (8 << 20)
    first.call("shutdown")
    first.kill()

    longer, whole_blocks = prompt(1, blocks=14), short[:-TAIL]
    assert second.computed(long, longer, short) == [TAIL, 3 * BLOCK_TOKENS + TAIL, TAIL]
    if mode != PLAIN:  # There the engine saves nothing in a step that loads.
        assert second.computed(longer) == [TAIL]
    assert 0 < second.computed(whole_blocks)[0] <= BLOCK_TOKENS
    with observer() as store:
        assert is_at_rest(store)


@in_every_mode
def test_ranks_with_one_head_read_one_copy(deploy, mode):
    engine, tokens = deploy(mode, model=ONE_KV_HEAD, tensor_parallel_size=2), prompt(1, blocks=5)
    assert engine.computed(tokens, tokens) == [len(tokens)] * 2
    with observer() as store:
        assert len(engine_keys(store)) == 5
    assert engine.computed(tokens, tokens) == [TAIL] * 2


@in_both_modes
def test_ranks_that_share_out_the_context(deploy, mode):
    """Layer-wise, both ranks allocate the same key, and each writes only its own part of it."""
    options = {"tensor_parallel_size": 2, "decode_context_parallel_size": 2}
    engine, tokens = deploy(mode, model=ONE_KV_HEAD, lend="32MB", **options), prompt(1, blocks=6)
    assert engine.computed(tokens) == [len(tokens)]
    assert engine.computed(tokens) == [TAIL]


def test_late_init(deploy):
    model = {"compress_ratios": [1] * 4}
    engine = deploy(PLAIN, protocol="device_sdma", model=model, tensor_parallel_size=2)
    tokens = prompt(1, blocks=4)
    with observer() as store:
        assert engine.on_workers(is_connected) == [False] * 2 and store.stats().capacity_bytes == 0
        assert engine.computed(tokens) == [len(tokens)]
        assert store.stats().capacity_bytes == 2 * (8 << 20)
    assert engine.computed(tokens) == [TAIL]


@in_both_modes
def test_workers_that_lend_nothing_use_a_standalone_lender(deploy, mode):
    engine, tokens = deploy(mode, lend="0GB"), prompt(1, blocks=4)
    with npukit.Store(lend="4M"):
        assert engine.computed(tokens) == [len(tokens)]
        assert engine.computed(tokens) == [TAIL]


@pytest.mark.parametrize("mode", [PLAIN, {"load_async": True}, LAYERWISE])
def test_copies_go_on_while_a_graph_is_captured(deploy, mode):
    engine, tokens = deploy(mode), prompt(1, blocks=4)
    engine.on_workers(capture_a_graph)
    assert engine.computed(tokens) == [len(tokens)]
    assert engine.computed(tokens) == [TAIL]
