"""Nothing that came of a failed load is answered or stored. `computed` checks every token."""

import re

import pytest
from deployment import BLOCK_TOKENS
from prompts import PLAIN, TAIL, in_both_modes, is_at_rest, observer, prompt
from releases import IS_STABLE
from support.namespaces import engine_keys, engine_space
from test_ascend_faults import remove_everything

WINDOWS = {
    "sliding_window": 2 * BLOCK_TOKENS,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
}
HEAD, WHOLE = prompt(1, blocks=3), prompt(1, blocks=14)

either_model = pytest.mark.parametrize(
    "model", [{}] if IS_STABLE else [{}, WINDOWS], ids=lambda model: "hybrid" if model else "full"
)


def lose_rank_0s_blocks():
    others = re.compile(r"rank:1|@1(@|$)|pp1")
    with observer() as store, engine_space(store) as space:
        keys = space.keys()
        lost = [key for key in keys if not others.search(key)]
        assert 0 < len(lost) < len(keys), keys
        for key in lost:
            space.remove(key)


def fail_every_load(worker):
    """As a host does that lists its values and never sends them."""
    worker.connector.connector_worker.m_store.get = lambda keys, *_: [-1] * len(keys)


@in_both_modes
@pytest.mark.parametrize("split", ["tensor_parallel_size", "pipeline_parallel_size"])
def test_no_rank_saves_what_came_of_another_ranks_failed_load(deploy, mode, split):
    engine = deploy(mode, **{split: 2})
    engine.computed(HEAD)
    assert engine.computed(WHOLE, after_look_up=lose_rank_0s_blocks)[0] > len(WHOLE)
    for _ in range(
        2
    ):  # The first saves what is missing, so that the second hits all that is there.
        engine.computed(WHOLE)
    with observer() as store:
        assert is_at_rest(store)


@in_both_modes
@either_model
@pytest.mark.parametrize("ranks", [1, 2])
def test_steps_under_way_when_a_load_fails_count_for_nothing(deploy, mode, model, ranks):
    """The second prompt shares the first's blocks in vLLM's own cache, and the third does not."""
    options = {"async_scheduling": True, "enable_prefix_caching": True, "model": model}
    engine = deploy(mode, tensor_parallel_size=ranks, kv_load_failure_policy="fail", **options)
    prompts = prompt(1, blocks=4), WHOLE, prompt(2, blocks=1)
    engine.computed(HEAD)
    computed = engine.computed(*prompts, after_look_up=remove_everything, max_tokens=4)
    assert computed[0] > len(prompts[0]) and computed[2] == len(prompts[2]) + 3
    [again] = engine.computed(WHOLE, max_tokens=4)
    # Layer-wise, release 0.23 never saves the removed head again.
    assert again < len(WHOLE) or (IS_STABLE and mode != PLAIN)


@either_model
def test_a_request_whose_loads_all_fail_is_computed(deploy, model):
    engine = deploy(PLAIN, model=model)
    engine.computed(HEAD)
    engine.on_workers(fail_every_load)
    assert engine.computed(HEAD) == [2 * TAIL + len(HEAD)]


def test_an_engine_that_only_loads_computes_what_it_has_lost(deploy):
    loads = {"consumer_is_to_load" if IS_STABLE else "enable_lookup": True}
    deploy(PLAIN).computed(HEAD)
    engine = deploy(loads, kv_role="kv_consumer")
    assert engine.computed(HEAD) == [TAIL]
    engine.on_workers(fail_every_load)
    assert engine.computed(HEAD)[0] > len(HEAD)


@pytest.mark.skipif(not IS_STABLE, reason="later releases report the failure")
@pytest.mark.parametrize("mode", [PLAIN, {"load_async": True}], ids=["plain", "plain_async"])
def test_release_0_23_bypasses_the_store_for_a_hybrid_model(deploy, mode):
    engine = deploy(mode, model=WINDOWS)
    assert engine.computed(HEAD) == [len(HEAD)]
    assert engine.computed(HEAD, after_look_up=remove_everything) == [len(HEAD)]
    engine.computed(HEAD)
    with observer() as store:
        assert engine_keys(store) == []
