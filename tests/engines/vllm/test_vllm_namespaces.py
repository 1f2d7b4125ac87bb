"""The connector's namespace, its counts of tokens, and `retain_seconds`."""

import re

import npukit
import pytest
import torch
from rig import BLOCK_BYTES, parameters, prompt, write_model
from support.namespaces import engine_namespaces, engine_space, fill_namespace_table
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import MLAAttentionSpec

TOKENS = prompt(100)
MISS, HIT = 100, 4


@pytest.fixture
def store():
    with npukit.Store(size=64 * BLOCK_BYTES, keep=True) as opened:
        yield opened


def retaining(seconds):
    return parameters(retain_seconds=seconds)


def retained_blocks(store):
    return sum(space.retained_bytes for space in engine_namespaces(store)) / BLOCK_BYTES


def test_each_identity_has_a_readable_namespace_and_says_how_it_differs(start, store):
    start().computes(TOKENS)
    start(tp=2, additional_config={"api": "hunter2"}).computes(TOKENS)
    names = [space.name for space in engine_namespaces(store)]
    assert len(names) == 2 and all(re.fullmatch("model-[0-9a-f]{16}", name) for name in names)
    first, second = (known.fields for known in store.identities())
    differing = {name for name in first | second if first.get(name) != second.get(name)}
    assert differing >= {"tensor_parallel_size", "additional_config.api"}
    assert not differing & {"weights", "dtype"} and "hunter2" not in repr((first, second))


@pytest.mark.parametrize("by_variable", [False, True])
def test_models_in_a_named_namespace_stay_apart(start, store, model, monkeypatch, by_variable):
    if by_variable:
        monkeypatch.setenv("NPUKIT_NAMESPACE", "team-a")
    options = {} if by_variable else {"namespace": "team-a"}
    runs = [
        start(write_model(model, weights), options=options).computes(TOKENS)
        for weights in (b"old", b"new", b"old")
    ]
    assert runs == [MISS, MISS, HIT]
    assert [(space.name, space.objects) for space in engine_namespaces(store)] == [("team-a", 12)]


@pytest.mark.parametrize("is_full", [False, True])
def test_an_engine_that_changes_again_and_again_holds_one_namespace(start, store, is_full):
    others = fill_namespace_table(store) if is_full else []
    engine = start(enable_prefix_caching=False)
    for _ in range(4):
        assert [engine.computes(TOKENS) for _ in range(2)] == [MISS, HIT]
        engine.scheduler.connector.reset_cache()
    assert len(engine_namespaces(store)) == (len(others) or 2)
    engine.close()
    assert store.stats().objects == (24 if is_full else 6)  # Nobody can read the private ones.
    assert start().computes(TOKENS) == HIT


def test_a_request_counts_once_however_often_it_is_looked_up(start, store):
    start(tp=2).computes(prompt(60))
    engine = start(tp=2, blocks=13, max_model_len=192)
    jobs = [engine.add(prompt(96, seed), new_tokens=90) for seed in (0, 1, 2)]
    engine.finish()
    assert any(job.request.num_preemptions for job in jobs)
    counts = engine_space(store).namespace_stats()
    assert (counts.asked_tokens, counts.served_tokens) == (60 + 3 * 96, 48)


@pytest.mark.parametrize(
    "settings", [{}, {"tp": 2, "pp": 2}, {"max_num_batched_tokens": 24}, {"overlap": True}], ids=str
)
def test_a_retained_prompt_outlasts_a_flood(start, store, settings):
    engine = start(**settings)
    engine.computes(TOKENS[:20])  # One block is a local hit, two are loaded and three computed.
    start(**settings).computes(TOKENS[:50])
    engine.add(TOKENS, new_tokens=40, **retaining(600))
    engine.finish()
    assert retained_blocks(store) == 6 * settings.get("tp", 1)
    for seed in range(1, 30):
        for _ in range(2):
            engine.computes(prompt(100, seed))
            assert engine.scheduler.reset_prefix_cache()
    assert start(**settings).computes(TOKENS) == HIT
    engine.computes(TOKENS, **retaining(0))
    assert retained_blocks(store) == 0


def test_ranks_with_one_copy_retain_all_of_it(start, store):
    spec = MLAAttentionSpec(
        block_size=16, num_kv_heads=1, head_size=32, dtype=torch.float16, max_tp_shards=1
    )
    layers = [FullAttentionManager.layer_config(spec)] * 4
    start(tp=4, layers=layers, replicated=True).computes(prompt(200), **retaining(600))
    counts = engine_space(store).namespace_stats()
    assert counts.objects == 12 and counts.retained_bytes == counts.used_bytes


def test_an_engine_that_only_loads_retains_its_hits(start, store, log):
    start().computes(TOKENS[:50])
    start(flag={"kv_role": "kv_consumer"}).computes(TOKENS, **retaining(600))
    assert retained_blocks(store) == 3 and "3 of its blocks are not stored" in log.text


@pytest.mark.parametrize(
    "seconds", [-1, "60", True, float("nan"), 2**63, [1] * 9999], ids=lambda value: str(value)[:5]
)
def test_a_bad_time_is_answered_and_the_request_runs(start, store, log, monkeypatch, seconds):
    engine, replies = start(), []
    free = engine.scheduler._free_request
    monkeypatch.setattr(
        engine.scheduler, "_free_request", lambda r: replies.append(free(r)) or replies[-1]
    )
    assert engine.computes(TOKENS, **retaining(seconds)) == MISS
    error = replies[0][0]["retain_error"]
    assert "retain_seconds must be a number" in error and len(error) < 200 and error in log.text
    assert retained_blocks(store) == 0 and start().computes(TOKENS) == HIT


def test_a_request_past_the_cap_is_refused_and_harms_no_other(start, store, log):
    engine = start()
    for seed in range(6):
        assert engine.computes(prompt(100, seed), **retaining(600)) == MISS
    assert retained_blocks(store) == 30
    assert set(re.findall(r"could not retain request (.*?): .*at most half", log.text)) == {
        "request-5"
    }
    assert [start().computes(prompt(100, seed)) for seed in range(6)] == [HIT] * 6
