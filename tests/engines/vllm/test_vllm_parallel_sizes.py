"""An engine reads what one of another tensor-parallel size wrote, byte for byte."""

from dataclasses import replace

import npukit
import pytest
import torch
from rig import BLOCK, SPEC, prompt
from vllm.v1.core.single_type_kv_cache_manager import (
    FullAttentionManager,
    MambaManager,
    SlidingWindowManager,
)
from vllm.v1.kv_cache_interface import MambaSpec, MLAAttentionSpec

TOKENS = prompt(100)
HEAD_BYTES = SPEC.page_size_bytes // SPEC.num_kv_heads


def used_bytes():
    with npukit.Store(create=False) as store:
        return store.stats().used_bytes


def engine_of(tp, heads=4, layout="LBHNC", spec=SPEC, **more):
    spec = replace(spec, num_kv_heads=max(1, heads // tp))
    layers = [
        FullAttentionManager.layer_config(spec),
        SlidingWindowManager.layer_config(spec, sliding_window=32),
    ]
    return {"tp": tp, "kv_heads": heads, "layout": layout, "layers": layers * 2, **more}


@pytest.mark.parametrize("more", [{}, {"pp": 2}, {"layout": "BLHNC"}], ids=str)
@pytest.mark.parametrize("writer", [1, 2, 8])
def test_each_head_is_stored_once_and_any_size_reads_it(start, log, writer, more):
    start(**engine_of(writer, **more)).computes(TOKENS)
    for reader in (1, 2, 4, 8):
        assert start(**engine_of(reader, **more)).computes(TOKENS) == 4
    assert used_bytes() == (6 + 2) * 2 * 4 * HEAD_BYTES
    assert "shares them with engines of any tensor-parallel size" in log.text


def test_latent_attention_is_stored_once_for_all_ranks_and_sizes(start):
    spec = MLAAttentionSpec(
        block_size=BLOCK, num_kv_heads=1, head_size=24, dtype=torch.float16, max_tp_shards=1
    )
    settings = {"layers": [FullAttentionManager.layer_config(spec)] * 4, "replicated": True}
    start(tp=4, **settings).computes(prompt(200))
    assert [start(tp=tp, **settings).computes(prompt(200)) for tp in (1, 2, 4)] == [8] * 3
    assert used_bytes() == 12 * 4 * spec.page_size_bytes


@pytest.mark.parametrize(
    "more",
    [
        {"layout": "LBNHC"},
        {"spec": replace(SPEC, state_content_bytes=64)},
        {"hf_overrides": {"num_global_key_value_heads": 8}},
    ],
    ids=["heads within tokens", "packed", "layers differ"],
)
def test_what_cannot_be_cut_is_tied_to_its_size(start, log, more):
    runs = [start(**engine_of(tp, **more)).computes(TOKENS) for tp in (2, 1, 2)]
    assert runs == [100, 100, 4] and "of its own tensor-parallel size" in log.text


def test_recurrent_state_is_tied_to_its_size(start):
    def computes(tp):
        settings = engine_of(tp)
        state = MambaSpec(BLOCK, shapes=((2 * HEAD_BYTES // tp,),), dtypes=(torch.float16,))
        settings["layers"][1::2] = [
            MambaManager.layer_config(state, enable_prefix_caching=True)
        ] * 2
        return start(**settings).computes(TOKENS)

    assert [computes(tp) for tp in (2, 1, 2)] == [100, 100, 4]
