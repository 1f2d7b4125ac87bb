"""Under vLLM's default policy, trouble on other hosts fails no request and delays no local hit."""

import threading
from functools import partial

import pytest
from npukit.connectors.vllm import worker
from rig import BLOCK_BYTES, prompt
from support.cluster import wait_to_find
from support.namespaces import engine_keys, engine_space
from support.processes import freeze, wait_for
from test_vllm_hybrids import MODELS
from vllm.v1.request import RequestStatus


def store_on(start, host, reader, prompts, **settings):
    engine = start(options={"pool": host.pool}, **settings)
    for tokens in prompts:
        engine.computes(tokens)
    name = engine_space(host.store).namespace_name
    wait_to_find(reader.store.namespace(name), engine_keys(host.store))


@pytest.mark.parametrize("is_killed", [True, False], ids=["killed", "frozen"])
@pytest.mark.parametrize("victim", ["agent", "peer", "directory"])
def test_no_request_fails(start, cluster, victim, is_killed):
    here, peer = cluster.hosts("ab", 40 * BLOCK_BYTES, lookup_timeout="200ms")
    settings = {"layers": MODELS["all three"], "blocks": 200}
    prompts = [prompt(100, seed) for seed in range(8)]
    store_on(start, peer, here, prompts, **settings)
    engine = start(options={"pool": here.pool}, **settings)
    wait_for(lambda: engine.computes(prompts[0]) == 4)
    harms = {
        "agent": (partial(freeze, here.agent.pid), here.agent.kill),
        "peer": (partial(freeze, peer.agent.pid), peer.agent.kill),
        "directory": (partial(freeze, cluster.directory.pid), cluster.kill_directory),
    }
    jobs = [engine.add(prompt(100, seed), new_tokens=8) for seed in range(1, 24)]
    engine.step(after_look_up=harms[victim][is_killed])
    assert jobs[0].request.status == RequestStatus.WAITING_FOR_REMOTE_KVS
    engine.finish()
    assert {job.request.status for job in jobs} == {RequestStatus.FINISHED_LENGTH_CAPPED}


def test_local_hits_run_while_loads_wait_for_a_frozen_peer(start, cluster, monkeypatch):
    here, peer = cluster.hosts("ab")
    far, near = [prompt(40, seed) for seed in range(6)], prompt(40, seed=9)
    store_on(start, peer, here, far)
    store_on(start, here, here, [near])
    engine = start(options={"pool": here.pool})
    # A read gives up on a silent host. Holding its thread after that takes the clock out.
    load, released = worker.WorkerSide._load, threading.Event()

    def load_and_linger(*arguments):
        failed_at = load(*arguments)
        return failed_at if failed_at is None else released.wait(20) and failed_at

    monkeypatch.setattr(worker.WorkerSide, "_load", load_and_linger)
    slow = [engine.add(tokens) for tokens in far]
    engine.step(after_look_up=lambda: freeze(peer.agent.pid))
    local = engine.add(near)
    wait_for(lambda: engine.step() or local.request.is_finished())
    assert local.computed == 8
    assert {job.request.status for job in slow} == {RequestStatus.WAITING_FOR_REMOTE_KVS}
    released.set()
    engine.finish()
    assert [job.computed for job in slow] == [40] * 6
