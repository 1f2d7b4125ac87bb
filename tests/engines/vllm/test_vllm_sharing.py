"""What one engine has computed, another loads, byte for byte."""

import random

import npukit
import pytest
from rig import BLOCK_BYTES, prompt
from vllm.v1.kv_cache_layout import KVCacheLayout


def stats():
    with npukit.Store(create=False) as store:
        return store.stats()


@pytest.mark.parametrize(
    "settings",
    [
        *({"layout": layout.name} for layout in KVCacheLayout),
        {"kernel_block_size": 4},
        {"split_kv": True},
        {"tp": 2},
        {"pp": 2},
        {"tp": 2, "pp": 2, "layout": "BHLNC"},
        {"overlap": True},
        {"enable_prefix_caching": False},
        {"max_num_batched_tokens": 24},
    ],
    ids=str,
)
def test_a_later_engine_loads_the_prefix(start, settings):
    first = start(**settings)
    assert first.computes(prompt(100)) == 100
    first.close()
    assert stats().used_bytes == 6 * BLOCK_BYTES * settings.get("tp", 1)

    second = start(blocks=40, **settings)
    second.computes(prompt(50, seed=1))  # So that the prefix goes to other blocks.
    assert second.computes(prompt(100) + prompt(7, seed=2)) == 4 + 7
    assert start(**settings).computes(prompt(40) + prompt(40, seed=3)) == 8 + 40


@pytest.mark.parametrize(("length", "computed"), [(1, 1), (16, 16), (17, 1), (64, 16), (65, 1)])
def test_the_last_token_is_always_computed(start, length, computed):
    start().computes(prompt(100))
    assert start().computes(prompt(length)) == computed


@pytest.mark.parametrize("overlap", [False, True])
def test_generated_tokens_are_saved_for_the_next_turn(start, overlap):
    first = start(overlap=overlap)
    job = first.add(prompt(20), new_tokens=50)
    first.finish()
    assert start().computes([*job.request.all_token_ids, 5]) == 71 - 64


def test_a_load_follows_on_from_the_engines_own_cache(start):
    second = start()
    second.computes(prompt(40))
    start().computes(prompt(100))
    hits = stats().hits
    assert second.computes(prompt(100)) == 4
    assert stats().hits == hits + 4


def test_blocks_that_only_the_engine_still_has_are_saved_again(start):
    first = start()
    first.computes(prompt(100))
    with npukit.Store() as store:
        store.clear()
    assert first.computes(prompt(100)) == 4
    assert start().computes(prompt(100)) == 4


def test_a_block_waits_for_the_token_that_a_draft_model_looks_ahead_to(start):
    start(lookahead=1).computes(prompt(65))
    assert start(lookahead=1).computes(prompt(70)) == 70 - 64
    assert start(lookahead=1).computes(prompt(64) + prompt(6, seed=1)) == 70 - 48


def test_roles(start):
    assert start(flag={"kv_role": "kv_consumer"}).computes(prompt(100)) == 100
    assert stats().objects == 0
    for _ in range(2):
        assert start(flag={"kv_role": "kv_producer"}).computes(prompt(100)) == 100
    assert start(flag={"kv_role": "kv_consumer"}).computes(prompt(100)) == 4


def test_a_request_for_prompt_logprobs_is_computed_whole(start):
    start().computes(prompt(100))
    assert start().computes(prompt(100), sampling={"prompt_logprobs": 1}) == 100


def test_workers_can_lend_the_pool_its_memory(start):
    start(tp=2, options={"lend": "4M"}).computes(prompt(100))
    assert stats().capacity_bytes == 8 << 20
    assert start(tp=2, options={}).computes(prompt(100)) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [({"sise": "1G"}, "no setting 'sise'"), ({"size": 1.5}, "must be"), ({"size": "big"}, "big")],
)
def test_a_wrong_setting_stops_the_start(start, options, message):
    with pytest.raises(npukit.InvalidArgumentError, match=message):
        start(options=options)


@pytest.mark.parametrize("seed", range(4))
def test_engines_under_pressure_never_see_a_wrong_byte(start, seed):
    """Few blocks and a small pool: preemptions, aborts and evictions among loads and saves."""
    rng = random.Random(seed)
    settings = {"blocks": 24, "tp": 2, "max_num_batched_tokens": 48, "overlap": seed % 2 == 1}
    engines = [start(options={"size": 64 * BLOCK_BYTES}, **settings) for _ in range(2)]
    jobs = []
    for _ in range(300):
        engine = rng.choice(engines)
        live = [name for name, job in engine.jobs.items() if not job.request.is_finished()]
        if len(live) < 6 and rng.random() < 0.5:
            tokens = prompt(rng.randrange(20, 100), seed=rng.randrange(8))
            jobs.append(engine.add(tokens, new_tokens=rng.randrange(1, 60)))
        if live and rng.random() < 0.05:
            engine.abort(rng.choice(live))
        engine.step()
    for engine in engines:
        engine.finish()
    assert all(job.request.is_finished() for job in jobs)
    assert stats().hits and stats().evictions
    assert any(job.request.num_preemptions for job in jobs)
