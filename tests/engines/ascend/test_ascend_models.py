"""Latent attention, hybrid models and `store_tp_size`. `computed` checks every byte it reads."""

import pytest
from deployment import BLOCK_TOKENS
from prompts import LAYERWISE, MODES, PLAIN, TAIL, is_at_rest, observer, prompt
from releases import IS_STABLE
from support.namespaces import engine_keys
from test_ascend_faults import evict_everything, remove_everything
from vllm import ModelRegistry

if IS_STABLE:
    pytest.skip("the simulated layers are those of the newest release", allow_module_level=True)

from vllm.model_executor.models.deepseek_v2 import DeepseekV2ForCausalLM
from vllm.model_executor.models.qwen3_next import Qwen3NextForCausalLM

for kind in (DeepseekV2ForCausalLM, Qwen3NextForCausalLM):
    ModelRegistry.register_model(kind.__name__, kind)

LATENT = {"kv_lora_rank": 64, "qk_rope_head_dim": 16, "qk_nope_head_dim": 32, "v_head_dim": 32}
LINEAR = {f"linear_num_{part}_heads": 4 for part in ("key", "value")} | {
    f"linear_{part}_head_dim": 8 for part in ("key", "value")
}
MODELS = {
    "full": {},
    "mla": {
        "model": LATENT | {"architectures": ["DeepseekV2ForCausalLM"], "model_type": "deepseek_v2"}
    },
    "window": {
        "model": {
            "sliding_window": 2 * BLOCK_TOKENS,
            "layer_types": ["sliding_attention", "full_attention"] * 2,
        }
    },
    "recurrent": {
        "model": LINEAR
        | {
            "architectures": ["Qwen3NextForCausalLM"],
            "model_type": "qwen3_next",
            "head_dim": 64,
            "layer_types": ["linear_attention", "full_attention"] * 2,
        },
        # vLLM-Ascend insists on both.
        "enable_prefix_caching": True,
        "kv_load_failure_policy": "fail",
    },
}
SHARED = {"store_tp_size": 4, "cache_prefix": "tiny"}
TOKENS = prompt(1, blocks=6)
LONGER = prompt(1, blocks=8)
MISS, HIT = [len(TOKENS)], [TAIL]


def fail_a_copy(worker, direction):
    """The last rank's next in that direction, as when the value's host is lost."""
    store = worker.connector.connector_worker.m_store.store

    def batch_copy(*arguments):
        if arguments[3] != direction:
            return type(store).batch_copy(store, *arguments)
        del store.batch_copy
        return -1

    if worker.rank == 1:
        store.batch_copy = batch_copy


@pytest.fixture
def head_major(monkeypatch):
    monkeypatch.setenv("VLLM_KV_CACHE_LAYOUT", "HND")


@pytest.mark.parametrize("mode", ["plain", "plain_async", "layerwise"])
@pytest.mark.parametrize("model", ["mla", "window", "recurrent"])
def test_a_second_engine_loads_what_the_first_has_saved(deploy, model, mode):
    first, second = (deploy(MODES[mode], tensor_parallel_size=2, **MODELS[model]) for _ in "12")
    long = prompt(2, blocks=11)
    assert first.computed(TOKENS, long) == [*MISS, len(long)]
    assert second.computed(TOKENS, long) == HIT * 2
    assert second.computed(prompt(1, blocks=8)) == [2 * BLOCK_TOKENS + TAIL]
    with observer() as store:
        assert is_at_rest(store)


def test_latent_attention_is_stored_once_for_any_number_of_ranks(deploy):
    two, one = (deploy(PLAIN, tensor_parallel_size=n, **MODELS["mla"]) for n in (2, 1))
    assert [two.computed(TOKENS), one.computed(TOKENS)] == [MISS, HIT]
    with observer() as store:
        assert len(engine_keys(store)) == 6


@pytest.mark.parametrize("mode", [PLAIN, LAYERWISE], ids=["plain", "layerwise"])
@pytest.mark.parametrize("model", ["full", "mla", "recurrent"])
def test_store_tp_size_joins_engines_of_different_sizes(deploy, monkeypatch, model, mode):
    if model != "mla":
        monkeypatch.setenv("VLLM_KV_CACHE_LAYOUT", "HND")
    one, two = (deploy(SHARED | mode, tensor_parallel_size=n, **MODELS[model]) for n in (1, 2))
    other = prompt(2, blocks=6)
    assert [one.computed(TOKENS), two.computed(other)] == [MISS, MISS]
    assert [two.computed(TOKENS), one.computed(other)] == [HIT, HIT]


@pytest.mark.parametrize("mode", [PLAIN, LAYERWISE], ids=["plain", "layerwise"])
@pytest.mark.parametrize("model", ["full", "recurrent"])
def test_with_store_tp_size_the_engine_outlasts_the_store(deploy, head_major, model, mode):
    engine = deploy(SHARED | mode, lend="2MB", tensor_parallel_size=2, **MODELS[model])
    engine.computed(TOKENS)
    assert engine.computed(LONGER, after_look_up=remove_everything)[0] >= len(LONGER)
    assert engine.computed(LONGER) == HIT

    engine.on_workers(fail_a_copy, 1)
    assert engine.computed(LONGER) == [2 * TAIL]
    engine.on_workers(fail_a_copy, 0)
    other = prompt(2, blocks=6)
    assert [engine.computed(other) for _ in range(3)] == [MISS, MISS, HIT]

    with observer() as store:
        store.put("pinned", bytes(store.stats().capacity_bytes - (100 << 10)))
        with store.view("pinned"):
            assert [engine.computed(TOKENS) for _ in range(2)] == [MISS, MISS]
        assert is_at_rest(store)
    evict_everything()  # No allocation is left open.


@pytest.mark.parametrize("mode", [PLAIN, LAYERWISE], ids=["plain", "layerwise"])
@pytest.mark.parametrize("model", ["window", "recurrent"])
def test_a_hybrid_model_computes_what_was_evicted_after_the_look_up(deploy, model, mode):
    engine = deploy(mode, lend="2MB", **MODELS[model])
    engine.computed(TOKENS)
    computed = engine.computed(TOKENS, TOKENS, after_look_up=evict_everything)
    assert computed[0] >= len(TOKENS)


def test_engines_that_group_layers_differently_share_nothing(deploy):
    for is_one_group in (True, False):
        engine = deploy(PLAIN, disable_hybrid_kv_cache_manager=is_one_group, **MODELS["window"])
        assert [engine.computed(TOKENS), engine.computed(TOKENS)] == [MISS, HIT]


def test_engines_that_order_heads_and_tokens_differently_share_nothing(deploy, monkeypatch):
    assert deploy(PLAIN).computed(TOKENS) == MISS
    monkeypatch.setenv("VLLM_KV_CACHE_LAYOUT", "HND")
    assert deploy(PLAIN).computed(TOKENS) == MISS


@pytest.mark.parametrize(("peer", "computed"), [(2, HIT), (4, MISS)])
def test_a_declared_peer_shares_only_if_the_engine_splits_its_heads(deploy, peer, computed):
    """With more ranks than heads it does not, and its values have another size."""
    one, two = deploy({"decode_tp_size": peer}), deploy(PLAIN, tensor_parallel_size=2)
    assert two.computed(TOKENS) == MISS
    assert one.computed(TOKENS) == computed
