"""Each identity has a namespace, unless the user names one."""

import re

import pytest
import torch
from npukit.connectors import transformers as connector
from npukit.connectors.transformers import PrefixCache
from small_models import loads, make_model, prompt
from support.namespaces import engine_namespaces, fill_namespace_table

TOKENS = prompt(40)


def train(model):
    with torch.no_grad():
        model.model.layers[0].self_attn.k_proj.weight.mul_(1.1)


def test_each_model_has_a_readable_namespace_that_counts_its_tokens(store):
    model, other = make_model(), make_model(rms_norm_eps=0.5)
    assert [loads(model, TOKENS), loads(model, TOKENS), loads(other, TOKENS)] == [0, 32, 0]
    spaces = engine_namespaces(store)
    assert all(re.fullmatch("llama-[0-9a-f]{16}", space.name) for space in spaces)
    assert sorted((s.asked_tokens, s.served_tokens) for s in spaces) == [(40, 0), (80, 32)]
    assert {known.fields["config.rms_norm_eps"] for known in store.identities()} == {"0.5", "1e-06"}


@pytest.mark.parametrize("by_variable", [False, True])
def test_models_in_a_named_namespace_stay_apart(store, monkeypatch, by_variable):
    if by_variable:
        monkeypatch.setenv("NPUKIT_NAMESPACE", "team-a")
    named = {} if by_variable else {"namespace": "team-a"}
    models = [make_model(seed=seed) for seed in (0, 1, 0)]
    assert [loads(model, TOKENS, PrefixCache(model, **named)) for model in models] == [0, 0, 32]
    assert [space.name for space in engine_namespaces(store)] == ["team-a"]


def test_a_model_in_training_takes_few_namespaces_and_holds_one(store, monkeypatch):
    monkeypatch.setattr(connector, "_MAX_OWN_NAMESPACES", 3)
    model = make_model()
    with PrefixCache(model) as cache:
        for _ in range(6):
            train(model)
            assert [loads(model, TOKENS, cache) for _ in range(2)] == [0, 32]
        assert len(engine_namespaces(store)) == 4
        store.clear()
        assert [space.name for space in engine_namespaces(store)] == ["llama-changing"]


def test_a_full_table_of_namespaces_costs_no_hits(store):
    others, model = fill_namespace_table(store), make_model()
    with PrefixCache(model) as cache:
        for _ in range(2):
            train(model)
            assert [loads(model, TOKENS, cache) for _ in range(2)] == [0, 32]
    assert len(store.keys()) == 4 and others
