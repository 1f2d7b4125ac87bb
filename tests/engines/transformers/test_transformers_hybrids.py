"""Models with sliding windows or recurrent layers. `loads` compares each call's logits."""

import npukit
import pytest
import torch
from npukit.connectors.cache_format import state_tensors, window_tensors
from npukit.connectors.cache_probe import prefill
from npukit.connectors.transformers import PrefixCache, Usage
from small_models import GREEDY, loads, make_model, prompt
from support.namespaces import engine_keys, engine_space
from transformers import DynamicCache


@pytest.fixture(autouse=True)
def store():
    with npukit.Store(size="16M") as opened:
        yield opened


SLIDING = {"sliding_window": 20, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 1}
WINDOWS = {
    "mistral": {"sliding_window": 8},
    "gemma3_text": SLIDING | {"head_dim": 8},
    "gpt_oss": SLIDING | EXPERTS | {"head_dim": 8},
    "llama4_text": EXPERTS
    | {"attention_chunk_size": 24, "head_dim": 8, "intermediate_size_mlp": 64},
}
MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 8, "mamba_d_state": 8, "mamba_chunk_size": 8}
RECURRENT = {
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention"],
        "head_dim": 32,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
    "mamba2": {"num_heads": 8, "head_dim": 8, "state_size": 8, "n_groups": 1, "chunk_size": 8},
    "falcon_h1": MAMBA | {"mamba_d_ssm": 64},
    "bamba": MAMBA | {"attn_layer_indices": [1]},
}


def model_of(kind):
    return make_model(kind, **(WINDOWS | RECURRENT)[kind])


def question(seed):
    return torch.cat([prompt(70), prompt(30, seed)], 1)


@pytest.mark.parametrize("kind", WINDOWS)
def test_a_window_is_restored_after_any_block(kind):
    model = model_of(kind)
    cache = PrefixCache(model)
    asked = [question(1), question(2), question(2), prompt(17)]
    assert [loads(model, tokens, cache) for tokens in asked] == [0, 64, 96, 16]
    answered = cache.generate(prompt(30, seed=3), max_new_tokens=40)
    assert loads(model, answered, cache) == 64


def test_a_long_prompt_is_saved_though_its_window_is_short():
    model, tokens = model_of("mistral"), prompt(200).repeat(1, 2)
    assert [loads(model, tokens[:, :length]) for length in (300, 400, 400)] == [0, 288, 384]


@pytest.mark.parametrize("kind", RECURRENT)
def test_a_state_is_kept_at_a_prompts_end_and_where_prompts_part(kind):
    model = model_of(kind)
    cache = PrefixCache(model)
    asked = [question(1), question(1), question(2), question(3), question(3), prompt(65)]
    assert [loads(model, tokens, cache) for tokens in asked] == [0, 96, 0, 64, 96, 64]
    assert cache.last == Usage(loaded_tokens=64)
    assert [loads(model, prompt(length), cache) for length in (64, 64, 9)] == [0, 48, 0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("kind", "tensors"), [("gemma3_text", window_tensors), ("qwen3_5_text", state_tensors)]
)
def test_loaded_windows_and_states_are_bit_identical(kind, tensors, dtype):
    model = model_of(kind).to(dtype)
    cache, computed = PrefixCache(model), DynamicCache(config=model.config)
    cache.generate(prompt(48 + (tensors is state_tensors)), **GREEDY)
    prefill(model, cache._described.cache_argument, computed, prompt(48))
    torch.testing.assert_close(tensors(cache.load(prompt(49))), tensors(computed), atol=0, rtol=0)


def test_a_hit_needs_only_the_blocks_in_its_window(store):
    model = model_of("gemma3_text")
    cache = PrefixCache(model)
    loads(model, prompt(100), cache)
    keys = cache._chain(cache._described, None).keys(prompt(100)[0].tolist())
    for block, loaded in [(0, 96), (4, 64), (3, 48), (1, 0)]:
        assert engine_space(store).remove(f"{keys[block]}-window")
        assert cache.load(prompt(100)).get_seq_length() == loaded
    assert [loads(model, prompt(100), cache) for _ in range(2)] == [0, 96]


def test_a_state_evicted_after_the_look_up_is_computed(store):
    model = model_of("lfm2")
    cache = PrefixCache(model)
    loads(model, prompt(100), cache)
    space = engine_space(store)

    class Evicting:
        def __getattr__(self, name):
            return getattr(space, name)

        def get_blocks(self, keys, *blocks):
            space.remove_batch([key for key in keys if key.endswith("-state")])
            return space.get_blocks(keys, *blocks)

    cache._space = Evicting()
    assert [loads(model, prompt(100), cache), loads(model, prompt(100))] == [0, 96]


def test_a_model_that_drops_its_state_before_several_tokens_bypasses(store):
    model = make_model("mamba")
    cache = PrefixCache(model)
    assert [loads(model, prompt(40), cache) for _ in range(2)] == [0, 0]
    assert "cannot go on" in cache.last.bypassed and engine_keys(store) == []
