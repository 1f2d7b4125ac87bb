"""An engine never gets the blocks of other weights. `computed` checks every byte that it reads."""

from pathlib import Path
from types import SimpleNamespace

import npukit
import pytest
from prompts import LAYERWISE, PLAIN, TAIL, in_both_modes, prompt
from releases import IS_STABLE
from support.namespaces import engine_keys, engine_namespaces, fill_namespace_table
from support.processes import wait_for
from vllm.lora.request import LoRARequest

TOKENS = prompt(1, blocks=4)
MISS, HIT = [len(TOKENS)], [TAIL]
TWO_RANKS = {"tensor_parallel_size": 2}


@pytest.fixture
def kept():
    with npukit.Store(size="8M", keep=True) as store:
        yield store


def run_once(engine):
    computed = engine.computed(TOKENS)
    engine.kill()
    return computed


@in_both_modes
@pytest.mark.parametrize("team", [None, "team-a"])
def test_two_checkpoints_at_one_path_on_a_kept_pool_with_a_disk(
    deploy, kept, tmp_path, monkeypatch, mode, team
):
    kept.serve(disk=tmp_path / "disk", disk_size="64M")
    if team:
        monkeypatch.setenv("NPUKIT_NAMESPACE", team)

    def run(weights):
        return run_once(deploy(mode, path=tmp_path / "tiny", weights=weights, **TWO_RANKS))

    assert [run(b"old"), run(b"new")] == [MISS, MISS]
    spaces = engine_namespaces(kept)
    if team:
        assert [(space.name, space.objects) for space in spaces] == [(team, 16)]
    else:
        assert [(space.name[:5], space.objects) for space in spaces] == [("tiny-", 8)] * 2
    for listed in spaces:
        with kept.namespace(listed.name) as space:
            assert all(space.evict(space.keys()))
    wait_for(lambda: kept.stats().objects == 0)
    assert [run(b"new"), run(b"old")] == [HIT, HIT]
    first, second = (identity.fields for identity in kept.identities())
    assert {name for name in first | second if first.get(name) != second.get(name)} == {"weights"}


@in_both_modes
def test_unknown_weights_are_shared_only_within_their_deployment(deploy, kept, mode):
    def start():
        return deploy(mode, load_format="dummy", **TWO_RANKS)

    first, second = start(), start()
    assert [first.computed(TOKENS) for _ in range(2)] == [MISS, HIT]
    assert [second.computed(TOKENS) for _ in range(2)] == [MISS, HIT]
    assert ["-private-" in space.name for space in engine_namespaces(kept)] == [True] * 2
    if not IS_STABLE:  # That release never closes its client.
        first.call("shutdown")
        assert len(engine_keys(kept)) == 8


def test_a_model_id_stands_for_unknown_weights(deploy, kept, monkeypatch):
    def run(name):
        monkeypatch.setenv("NPUKIT_MODEL_ID", name)
        return run_once(deploy(PLAIN, load_format="dummy"))

    assert [run("v1"), run("v2"), run("v1")] == [MISS, MISS, HIT]


def test_workers_that_start_late_have_the_schedulers_namespace(deploy, kept):
    def run(weights):
        model = {"compress_ratios": [1] * 4}
        engine = deploy(PLAIN, protocol="device_sdma", model=model, weights=weights)
        engine.computed(prompt(2, blocks=1))  # Its first save connects it.
        return run_once(engine)

    assert [run(b"old"), run(b"new"), run(b"old")] == [MISS, MISS, HIT]


def test_a_worker_with_another_checkpoint_makes_the_engine_private(
    deploy, kept, tmp_path, monkeypatch
):
    from simulated_worker import SimulatedWorker

    stale = tmp_path / "other-host/tiny"
    stale.mkdir(parents=True)
    (stale / "model.safetensors").write_bytes(b"stale")
    start_worker = SimulatedWorker.__init__

    def start_on_other_host(worker, config, rank, rendezvous):
        if rank == 1:
            config.model_config.model = str(stale)
        start_worker(worker, config, rank, rendezvous)

    with monkeypatch.context() as patch:
        patch.setattr(SimulatedWorker, "__init__", start_on_other_host)
        assert run_once(deploy(PLAIN, **TWO_RANKS)) == MISS
    assert run_once(deploy(PLAIN, **TWO_RANKS)) == MISS


def reload_weights(core, weights):
    Path(core.vllm_config.model_config.model, "model.safetensors").write_bytes(weights)
    core.collective_rpc("reload_weights")
    assert core.reset_prefix_cache()


@in_both_modes
def test_an_engine_whose_weights_change_takes_new_keys(deploy, kept, mode):
    engine = deploy(mode, **TWO_RANKS)
    assert engine.computed(TOKENS) == MISS
    for seed in range(2, 5):
        engine.call("on_core", reload_weights, bytes([seed]))
        assert engine.computed(TOKENS) == MISS
        # Layer-wise, release 0.23 saves each key only once.
        fresh = prompt(seed, blocks=4)
        assert [engine.computed(fresh) for _ in range(2)] == [MISS, HIT]
    assert len(engine_namespaces(kept)) == 2
    assert deploy(mode, **TWO_RANKS).computed(TOKENS, prompt(2, blocks=4)) == HIT + MISS


def test_a_layout_that_differs_is_a_miss_and_is_recorded(deploy, kept):
    assert run_once(deploy(LAYERWISE)) == MISS
    assert run_once(deploy(LAYERWISE, **TWO_RANKS)) == MISS
    assert {known.fields["tensor_parallel_size"] for known in kept.identities()} == {"1", "2"}


def test_prefill_and_decode_share_whatever_else_differs(deploy, kept):
    model = {"num_key_value_heads": 1}
    assert run_once(deploy(PLAIN, model=model, **TWO_RANKS)) == MISS
    tuning = {"additional_config": {"enable_shared_expert_dp": True}}
    assert run_once(deploy(PLAIN, model=model, **tuning)) == HIT
    assert run_once(deploy(PLAIN, model=model, additional_config={"enable_kv_nz": True})) == MISS


def test_a_full_table_of_namespaces_keeps_models_apart(deploy, kept):
    others = fill_namespace_table(kept)
    runs = [run_once(deploy(LAYERWISE, weights=weights)) for weights in (b"a", b"b", b"a")]
    assert runs == [MISS, MISS, HIT] and len(kept.keys()) == 8 and others


def salt_for(core, folder):
    request = SimpleNamespace(lora_request=LoRARequest("a", 1, folder), cache_salt=None)
    with pytest.raises(AttributeError):  # vLLM wants more of a request, but the salt comes first.
        core.preprocess_add_request(request)
    return request.cache_salt


def test_an_adapters_weights_enter_its_block_hashes(deploy, tmp_path):
    def salt(engine, weights):
        (tmp_path / "adapter_model.safetensors").write_bytes(weights)
        return engine.call("on_core", salt_for, str(tmp_path))

    first, second, third = (deploy(PLAIN) for _ in range(3))
    old, new = salt(first, b"old"), salt(second, b"new")
    assert old != new and salt(third, b"old") == old
    assert salt(first, b"new") not in (old, new)  # Its workers may have either.
