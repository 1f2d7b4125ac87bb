"""Prefill and decode on separate engines, and the connector inside a MultiConnector."""

import threading

import npukit
import pytest
from npukit.connectors.vllm import handover, worker
from rig import parameters, prompt
from test_vllm_hybrids import MODELS
from vllm.distributed.kv_transfer.kv_connector.utils import get_kv_connector_cache_layout
from vllm.v1.request import RequestStatus

TOKENS = prompt(100)


@pytest.fixture
def slow_saves(monkeypatch):
    """No save goes on until this event is set."""
    done, put = threading.Event(), worker.WorkerSide._put
    monkeypatch.setattr(worker.WorkerSide, "_put", lambda *given: done.wait(20) and put(*given))
    yield done
    done.set()


def prefill(engine):
    job = engine.add(TOKENS, **parameters(do_remote_decode=True, do_remote_prefill=False))
    while not job.request.is_finished():
        engine.step()
    return job.reply


@pytest.mark.parametrize("name", ["window", "recurrent"])
def test_the_decoder_waits_for_the_prefillers_saves(start, slow_saves, monkeypatch, name):
    monkeypatch.setattr(handover, "WAIT_SECONDS", 60)
    prefiller, decoder = (start(layers=MODELS[name]) for _ in range(2))
    job = decoder.add(TOKENS, **parameters(**prefill(prefiller)))
    other = decoder.add(prompt(50, seed=1))
    for _ in range(5):
        decoder.step()
    assert job.computed == 0 and other.request.is_finished()
    slow_saves.set()
    decoder.finish()
    assert job.computed == 4


def test_it_computes_the_prompt_if_the_blocks_never_come(start, log, monkeypatch):
    monkeypatch.setattr(handover, "WAIT_SECONDS", 0.05)
    prefiller = start()
    reply = prefill(prefiller)
    prefiller.finish()
    with npukit.Store() as store:
        store.clear()
    assert start().computes(TOKENS, **parameters(**reply)) == 100
    assert "waited in vain" in log.text


def test_it_does_not_wait_for_a_prefiller_whose_saves_fail(start, monkeypatch):
    prefiller = start()
    with monkeypatch.context() as patch:
        patch.setattr(worker.WorkerSide, "_put", lambda *_: False)
        prefiller.computes(prompt(100, seed=1))
        assert not prefill(prefiller)
        prefiller.finish()
    prefiller.computes(prompt(100, seed=2))
    assert prefill(prefiller)


@pytest.mark.parametrize(
    ("settings", "more"), [({"dtype": "bfloat16"}, {}), ({}, {"do_remote_prefill": True})], ids=str
)
def test_it_does_not_wait_for_other_keys_or_another_connector(start, slow_saves, settings, more):
    reply, decoder = prefill(start()), start(**settings)
    job = decoder.add(TOKENS, **parameters(**reply, **more))
    decoder.step()
    assert job.computed == 100


@pytest.fixture
def multi(documented_flag):
    def flag(*children):
        return {
            "kv_connector": "MultiConnector",
            "kv_connector_module_path": None,
            "kv_connector_extra_config": {"connectors": list(children)},
        }

    flag.ours = documented_flag | {"kv_connector_extra_config": {"size": "8M"}}
    return flag


@pytest.mark.parametrize("is_first", [True, False])
def test_it_works_beside_another_connector_with_a_handshake(start, multi, pool, is_first):
    """The other is one of ours too, on a pool of its own."""
    options = {"pool": f"{pool}-other", "size": "8M"}
    children = [multi.ours, multi.ours | {"kv_connector_extra_config": options}]
    settings = {"layers": MODELS["all three"], "tp": 2}
    flag = multi(*(children if is_first else reversed(children)))
    try:
        start(**settings).computes(TOKENS)
        assert start(flag=flag, **settings).computes(TOKENS) == 4
        assert start(options=options, **settings).computes(TOKENS) == 4
        engine = start(flag=flag, **settings)
        job = engine.add(TOKENS)
        with npukit.Store(None if is_first else options["pool"]) as store:
            engine.step(after_look_up=store.clear)
        engine.finish()
        assert (job.request.status, job.computed) == (RequestStatus.FINISHED_LENGTH_CAPPED, 4)
    finally:
        npukit.destroy_pool(options["pool"], force=True)


@pytest.mark.parametrize(
    ("other", "layout"),
    [(None, "LBHNC"), ("NixlConnector", "LBHNC"), ("ExampleHiddenStatesConnector", "LBNHC")],
)
def test_another_connectors_layout_wins(start, multi, other, layout):
    config = start().config
    others = [{"kv_connector": other, "kv_role": "kv_both"}] if other else []
    vars(config.kv_transfer_config).update(multi(multi.ours, *others))
    assert get_kv_connector_cache_layout(config) == layout
