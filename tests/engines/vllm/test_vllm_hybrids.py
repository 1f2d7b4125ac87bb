"""Models with windows, chunks and recurrent state, through the scheduler, every byte checked."""

import random
from dataclasses import replace

import npukit
import pytest
import torch
from npukit.connectors.vllm.identity import check_engine
from rig import BLOCK, IS_0_35, SPEC, parameters, prompt
from support.namespaces import engine_keys, engine_space
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.kv_cache_interface import MambaSpec, MLAAttentionSpec
from vllm.v1.request import RequestStatus


def window(tokens, spec=SPEC, **more):
    return managers.SlidingWindowManager.layer_config(spec, sliding_window=tokens, **more)


def latent(block_size, width, **more):
    shape = {"num_kv_heads": 1, "head_size": width, "dtype": torch.float16, "max_tp_shards": 1}
    return MLAAttentionSpec(block_size=block_size, **shape, **more)


PAGE = SPEC.page_size_bytes
STATE = MambaSpec(BLOCK, shapes=((PAGE // 2,),), dtypes=(torch.float16,))
FULL = managers.FullAttentionManager.layer_config(SPEC)
WINDOW = window(32)
CHUNKED = managers.ChunkedLocalAttentionManager.layer_config(SPEC, attention_chunk_size=64)
MAMBA = managers.MambaManager.layer_config(STATE, enable_prefix_caching=True)
COMPRESSED = managers.FullAttentionManager.layer_config(latent(32, 64, tokens_per_state=4))
MODELS = {
    "window": [FULL, WINDOW] * 2,
    "two windows": [FULL, window(20), window(50), WINDOW],
    "only windows": [WINDOW] * 4,
    "chunked": [FULL, CHUNKED] * 2,
    "recurrent": [FULL, MAMBA] * 2,
    "only recurrent": [MAMBA] * 4,
    "all three": [FULL, MAMBA, WINDOW, MAMBA],
    "two block sizes": [FULL, window(24, replace(SPEC, block_size=32, head_size=4, head_size_v=4))]
    * 2,
    "compressed latent": [COMPRESSED, window(24, latent(16, 32)), window(8, latent(8, 64))] * 2,
}
every_model = pytest.mark.parametrize("layers", MODELS.values(), ids=MODELS)
with_full_attention = pytest.mark.parametrize("name", ["window", "recurrent", "all three"])
TOKENS = prompt(100)


@every_model
@pytest.mark.parametrize(
    "settings", [{}, {"tp": 2, "pp": 2, "overlap": True, "max_num_batched_tokens": 40}], ids=str
)
def test_a_later_engine_loads_the_prompt(start, layers, settings):
    settings = settings | {"layers": layers, "blocks": 96, "replicated": COMPRESSED in layers}
    assert start(**settings).computes(TOKENS) == 100
    second = start(**settings)
    second.computes(prompt(50, seed=1))  # So that the prefix goes to other blocks.
    assert second.computes(TOKENS + prompt(70, seed=2)) == 4 + 70
    assert start(**settings).computes(TOKENS + prompt(70, seed=2)) == 10


@pytest.mark.parametrize("settings", [{"split_kv": True}, {"layout": "BLHNC"}], ids=str)
def test_other_layouts_do_too(start, settings):
    assert [start(layers=MODELS["all three"], **settings).computes(TOKENS) for _ in "12"] == [
        100,
        4,
    ]


@pytest.mark.parametrize(
    ("name", "pages"), [("window", 12 + 2), ("recurrent", 12 + 1), ("chunked", 12 + 0)]
)
def test_only_what_a_hit_can_use_is_saved(start, store, name, pages):
    start(layers=MODELS[name], max_num_batched_tokens=32).computes(prompt(200))
    assert store.stats().used_bytes == pages * 2 * PAGE


def test_no_generated_block_is_saved_past_the_last_state(start, store):
    engine = start(layers=MODELS["recurrent"])
    engine.add(TOKENS, new_tokens=60)
    engine.finish()
    assert store.stats().used_bytes == (6 + 1) * 2 * PAGE


@with_full_attention
def test_a_shared_start_is_a_hit_once_two_prompts_have_parted_there(start, name):
    runs = [
        start(layers=MODELS[name]).computes(prompt(70) + prompt(50, seed)) for seed in (1, 2, 3)
    ]
    assert runs == [120, 120, 120 - 64]


def test_a_model_with_no_attention_does_not_bypass(start, monkeypatch):
    engine = start(layers=MODELS["only recurrent"])
    model = engine.config.model_config
    monkeypatch.setattr(type(model), "is_attention_free", True)
    assert not model.is_prefix_caching_supported
    check_engine(engine.config, engine.scheduler.kv_cache_config)


def interval(tokens, name):
    """For a model with states, vLLM 0.36 takes only 0 or None, which means every step's end."""
    return tokens if IS_0_35 or MAMBA not in MODELS[name] else None


@with_full_attention
def test_the_retention_interval_adds_places_to_hit(start, name):
    settings = {"layers": MODELS[name], "max_num_batched_tokens": 64}
    start(prefix_cache_retention_interval=interval(64, name), **settings).computes(prompt(200))
    assert start(**settings).computes(prompt(190) + prompt(9, seed=1)) == 199 - 128


@pytest.mark.parametrize("overlap", [False, True])
def test_a_conversation_goes_on_from_the_window_of_its_last_answer(start, overlap):
    first = start(layers=MODELS["window"], overlap=overlap)
    job = first.add(prompt(20), new_tokens=100)
    first.finish()
    assert start(layers=MODELS["window"]).computes([*job.request.all_token_ids, 5]) == 121 - 112


@with_full_attention
def test_a_load_follows_a_local_hit_and_a_lost_prefix_is_saved_again(start, store, name):
    engine = start(layers=MODELS[name])
    engine.computes(TOKENS[:90])
    start(layers=MODELS[name]).computes(TOKENS)
    assert engine.computes(TOKENS) == 4
    store.clear()
    assert engine.computes(TOKENS) == 4
    assert start(layers=MODELS[name]).computes(TOKENS) == 4


@pytest.mark.parametrize("is_late", [False, True])
def test_whichever_value_is_lost_the_hit_is_one_that_every_group_serves(start, store, is_late):
    settings = {"layers": MODELS["all three"]}
    start(**settings).computes(TOKENS[:40])
    early = set(engine_keys(store))
    engine = start(**settings)
    engine.computes(TOKENS)
    space, reader = engine_space(store), start(flag={"kv_role": "kv_consumer"}, **settings)
    later = set(engine_keys(store)) - early
    assert len(later) == 4 + 2 + 2
    for key in later:
        value = space.get(key)
        job = reader.add(TOKENS)
        if is_late:
            reader.step(after_look_up=lambda key=key: space.remove(key))
        space.remove(key)
        reader.finish()
        assert (job.request.status, job.computed) == (RequestStatus.FINISHED_LENGTH_CAPPED, 68)
        assert reader.scheduler.reset_prefix_cache()
        space.put(key, value)


@with_full_attention
def test_a_draft_models_look_ahead_keeps_the_hit(start, name):
    settings = {"layers": MODELS[name], "lookahead": 1}
    start(**settings).computes(TOKENS)
    assert start(**settings).computes(TOKENS) == 4


def test_a_window_that_vllm_replays_is_not_stored(start, store):
    layers = [FULL, window(32, bounded_replay=True)] * 2
    start(layers=layers).computes(TOKENS)
    assert store.stats().used_bytes == 6 * 2 * PAGE
    assert start(layers=layers).computes(TOKENS) == 4 + 32


def test_a_retained_prompt_has_its_windows_and_states(start, store):
    start(layers=MODELS["all three"]).computes(TOKENS, **parameters(retain_seconds=600))
    counts = engine_space(store).namespace_stats()
    assert counts.retained_bytes == counts.used_bytes == (6 + 2 + 2) * PAGE


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (managers.MambaManager.layer_config(STATE), "only with --enable-prefix-caching"),
        (managers.RSWAManager.layer_config(SPEC, rswa_window=32), "RSWAManager"),
    ],
    ids=["no states", "unknown"],
)
def test_other_layers_bypass_with_the_reason(start, log, pool, layer, reason):
    for _ in range(2):
        assert start(layers=[FULL, layer], enable_prefix_caching=False).computes(TOKENS) == 100
    assert "This engine bypasses npukit" in log.text and reason in log.text
    assert pool not in [listed.name for listed in npukit.list_pools()]


@pytest.mark.parametrize(
    ("seed", "name"), list(enumerate(["chunked", "all three", "compressed latent"]))
)
def test_under_pressure_no_request_fails_or_sees_a_wrong_byte(start, seed, name):
    """Few blocks, and a pool that turns over and loses values between a look-up and its load."""
    rng = random.Random(seed)
    settings = {
        "layers": MODELS[name],
        "blocks": 72,
        "max_model_len": 160,
        "overlap": seed % 2 == 1,
    }
    settings["max_num_batched_tokens"] = 48
    settings["prefix_cache_retention_interval"] = interval(seed % 3 * 32, name)
    with npukit.Store(size=200 * PAGE) as store:
        engines = [start(options={}, **settings) for _ in range(2)]

        def lose_some():
            if rng.random() < 0.2 and (keys := engine_keys(store)):
                engine_space(store).remove_batch(rng.choices(sorted(keys), k=3))

        for _ in range(200):
            engine = rng.choice(engines)
            live = [name for name, job in engine.jobs.items() if not job.request.is_finished()]
            if len(live) < 8 and rng.random() < 0.6:
                tokens = prompt(rng.choice([40, 70, 100]), seed=rng.randrange(6))
                engine.add(tokens, new_tokens=rng.randrange(1, 40))
            if live and rng.random() < 0.05:
                engine.abort(rng.choice(live))
            engine.step(after_look_up=lose_some)
        for engine in engines:
            engine.finish()
        ends = {job.request.status for engine in engines for job in engine.jobs.values()}
        assert ends == {RequestStatus.FINISHED_LENGTH_CAPPED, RequestStatus.FINISHED_ABORTED}
        assert store.stats().hits
