"""The prefix cache, on small random models."""

import copy
from contextlib import ExitStack

import npukit
import peft
import pytest
import torch
from npukit.connectors.transformers import PrefixCache, Usage
from small_models import GREEDY, SMALL, loads, make_model, prompt
from support.namespaces import engine_keys, engine_space
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    DynamicCache,
    GenerationConfig,
)

pytestmark = pytest.mark.usefixtures("store")

LATENT = {
    "num_key_value_heads": 4,
    "kv_lora_rank": 16,
    "q_lora_rank": 16,
    "qk_rope_head_dim": 4,
    "qk_nope_head_dim": 8,
    "v_head_dim": 6,
}


@pytest.mark.parametrize(
    ("kind", "settings"), [("llama", {}), ("gpt2", {}), ("qwen3", {}), ("deepseek_v3", LATENT)]
)
def test_a_prefix_is_loaded_and_the_output_is_the_same(kind, settings):
    model = make_model(kind, **settings)
    assert loads(model, prompt(100)) == 0
    assert loads(model, torch.cat([prompt(70), prompt(9, seed=1)], 1)) == 64


@pytest.mark.parametrize(("length", "loaded"), [(1, 0), (16, 0), (17, 16), (64, 48), (65, 64)])
def test_the_last_token_is_always_computed(length, loaded):
    loads(make_model(), prompt(100))
    assert loads(make_model(), prompt(length)) == loaded


def test_the_model_runs_only_the_new_tokens_and_the_answer_is_saved():
    model = make_model()
    cache = PrefixCache(model)
    answered = cache.generate(input_ids=prompt(30), max_new_tokens=40)
    assert cache.last == Usage(loaded_tokens=0, saved_tokens=64)
    with torch.profiler.profile(record_shapes=True) as profile:
        cache.generate(answered, max_new_tokens=1)
    embedded = [e.input_shapes[1] for e in profile.events() if e.name == "aten::embedding"]
    assert embedded == [[1, 6]]
    assert loads(model, answered, cache) == 64


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_loaded_tensors_are_bit_identical(dtype):
    cache = PrefixCache(make_model().to(dtype), block_size=5)
    saved = cache.generate(prompt(52), **GREEDY, return_dict_in_generate=True).cache
    loaded = cache.load(prompt(52))
    for ours, theirs in zip(loaded.layers, saved.layers, strict=True):
        assert torch.equal(ours.keys, theirs.keys[:, :, :50])
        assert torch.equal(ours.values, theirs.values[:, :, :50])


def test_models_that_differ_share_nothing(tmp_path):
    model = make_model()
    loads(model, prompt(40))
    assert loads(make_model(seed=1), prompt(40)) == 0
    assert loads(make_model(rms_norm_eps=0.1), prompt(40)) == 0
    assert loads(make_model().double(), prompt(40)) == 0
    assert loads(model, prompt(40), cache_salt="a") == 0
    assert loads(model, prompt(40), cache_salt="a") == 32
    for folder, loaded in [("one", 0), ("other", 32)]:
        make_model(seed=2).save_pretrained(tmp_path / folder)
        assert loads(AutoModelForCausalLM.from_pretrained(tmp_path / folder), prompt(40)) == loaded


def test_training_changes_the_keys():
    model = make_model()
    cache = PrefixCache(model)
    loads(model, prompt(40), cache)
    model(prompt(40), labels=prompt(40)).loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    assert [loads(model, prompt(40), cache) for _ in range(2)] == [0, 32]


def test_adapters_count_by_content_and_by_state():
    lora = peft.LoraConfig(target_modules=["k_proj", "v_proj"], init_lora_weights=False)

    def adapted(seed):
        base = make_model()
        torch.manual_seed(seed)
        return peft.get_peft_model(base, copy.deepcopy(lora)).eval()

    assert [loads(adapted(seed), prompt(40)) for seed in (1, 2, 1)] == [0, 0, 32]

    model = adapted(3)
    model.add_adapter("second", copy.deepcopy(lora))
    cache = PrefixCache(model.eval())
    assert loads(model, prompt(40), cache) == 0
    with model.disable_adapter():
        assert loads(model, prompt(40), cache) == 0
    model.set_adapter("second")
    assert loads(model, prompt(40), cache) == 0
    model.set_adapter("default")
    assert loads(model, prompt(40), cache) == 32
    model.merge_adapter()
    assert loads(model, prompt(40), cache) == 0


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"inputs": prompt(40).repeat(2, 1)}, "batch"),
        ({"inputs": prompt(40) * (torch.arange(40) > 2)}, "padded"),
        ({"attention_mask": (torch.arange(40) > 2).long()[None]}, "padded"),
        ({"inputs_embeds": torch.ones(1, 40, 32)}, "inputs_embeds"),
        ({"position_ids": torch.arange(40)[None] * 2}, "position_ids"),
        ({"cache": DynamicCache()}, "given cache"),
        ({"num_beams": 2}, "num_beams"),
        ({"generation_config": GenerationConfig(num_beams=2)}, "num_beams"),
        ({"use_cache": False}, "use_cache"),
        ({"prefill_chunk_size": 8}, "prefill_chunk_size"),
        ({"prompt_lookup_num_tokens": 2}, "prompt_lookup"),
        ({"cache_implementation": "static"}, "cache_implementation"),
    ],
)
def test_calls_that_bypass(store, caplog, arguments, reason):
    model = make_model()
    cache = PrefixCache(model)
    arguments = {"inputs": prompt(40), **GREEDY, **arguments}
    for _ in range(2):
        output = cache.generate(**copy.deepcopy(arguments))
        assert torch.equal(output, model.generate(**copy.deepcopy(arguments)))
    assert reason in cache.last.bypassed and caplog.text.count("bypasses npukit") == 1
    assert engine_keys(store) == []


@pytest.mark.parametrize(
    ("kind", "settings", "reason"),
    [
        ("gemma3_text", {"use_bidirectional_attention": True}, "later ones"),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, "length"),
    ],
)
def test_models_that_bypass(store, kind, settings, reason):
    model = make_model(kind, **settings)
    cache = PrefixCache(model)
    assert loads(model, prompt(40), cache) == 0
    assert reason in cache.last.bypassed and engine_keys(store) == []


def test_a_block_evicted_after_the_look_up_is_computed(store):
    model = make_model()
    cache = PrefixCache(model)
    loads(model, prompt(100), cache)

    space = engine_space(store)

    class Evicting:
        def __getattr__(self, name):
            return getattr(space, name)

        def get_blocks(self, keys, *blocks):
            space.remove(keys[3])
            return space.get_blocks(keys, *blocks)

    cache._space = Evicting()
    assert loads(model, prompt(100), cache) == 48
    assert loads(model, prompt(100)) == 96


def test_a_pinned_or_destroyed_pool_gives_misses(store, caplog):
    model = make_model()
    cache = PrefixCache(model)
    with ExitStack() as pins:
        store.put("all", bytes(1 << 20))
        pins.enter_context(store.view("all"))
        assert [loads(model, prompt(40), cache) for _ in range(2)] == [0, 0]
        assert cache.last.saved_tokens == 0 and caplog.text.count("could not save") == 1
    assert [loads(model, prompt(40), cache) for _ in range(2)] == [0, 32]
    npukit.destroy_pool(force=True)
    assert loads(model, prompt(40), cache) == 0


@pytest.mark.parametrize("block_size", [0, -1, 1.5])
def test_a_wrong_block_size_is_refused(block_size):
    with pytest.raises(npukit.InvalidArgumentError, match="block_size"):
        PrefixCache(make_model(), block_size=block_size)


def test_text_after_an_image_does_not_take_the_images_positions():
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [1, 1, 2]}
    config = AutoConfig.for_model(
        "qwen2_vl",
        text_config=SMALL | {"vocab_size": 204, "rope_parameters": rope},
        vision_config={"depth": 1, "embed_dim": 16, "hidden_size": 32, "num_heads": 2},
        image_token_id=200,
    )
    model = AutoModelForImageTextToText.from_config(config).eval()
    cache = PrefixCache(model)
    assert loads(model, prompt(40), cache) == 0
    tokens = torch.cat([torch.full((1, 16), 200), prompt(4)], 1)
    cache.generate(
        tokens,
        pixel_values=torch.zeros(64, 3 * 2 * 14 * 14),
        image_grid_thw=torch.tensor([[1, 8, 8]]),
        mm_token_type_ids=(tokens == 200).int(),
        **GREEDY,
    )
    assert cache.last.bypassed and loads(model, prompt(60), cache) == 32


def test_a_generation_config_may_be_the_second_argument():
    cache = PrefixCache(make_model())
    assert cache.generate(prompt(40), GenerationConfig(max_new_tokens=3)).shape == (1, 43)
    assert cache.last == Usage(saved_tokens=32)
