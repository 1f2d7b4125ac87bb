"""Trouble in the pool costs hits, and nothing else."""

import os
import signal
import threading
import time
from contextlib import ExitStack

import npukit
import pytest
import torch
from npukit.connectors.vllm import worker as worker_module
from rig import BLOCK_BYTES, prompt
from support.namespaces import engine_keys, engine_space
from vllm.v1.request import RequestStatus

TOKENS = prompt(100)


@pytest.fixture
def store():
    with npukit.Store(size="8M", keep=True) as opened:
        yield opened


def keys_of_block(start, store, index, **settings):
    """Stores TOKENS, and gives every rank's key for one block."""
    start(**settings).computes(TOKENS[: index * 16 + 1])
    earlier = set(engine_keys(store))
    start(**settings).computes(TOKENS[: index * 16 + 17])
    keys = sorted(set(engine_keys(store)) - earlier)
    start(**settings).computes(TOKENS)
    return keys


@pytest.fixture
def slow_device(monkeypatch):
    """The device finishes its work only once this event is set."""
    done = threading.Event()
    monkeypatch.setattr(worker_module, "mark_stream", lambda device: lambda: done.wait(20))
    yield done
    done.set()


@pytest.mark.parametrize("settings", [{}, {"tp": 2, "pp": 2}, {"overlap": True}], ids=str)
@pytest.mark.parametrize("block", [0, 3, 5])
def test_a_block_evicted_after_the_look_up_is_recomputed(start, store, block, settings):
    key = keys_of_block(start, store, block, **settings)[-1]
    engine = start(**settings)
    job = engine.add(TOKENS)
    engine.step(after_look_up=lambda: engine_space(store).remove(key))
    engine.finish()
    assert job.request.status == RequestStatus.FINISHED_LENGTH_CAPPED
    assert job.computed == 100 - 16 * block
    assert start(**settings).computes(TOKENS) == 4  # It was saved again.


@pytest.mark.parametrize("policy", ["fail", "recompute"])
def test_no_policy_fails_a_request_whose_blocks_have_gone(start, store, policy):
    start().computes(TOKENS)
    engine = start(flag={"kv_load_failure_policy": policy})
    job = engine.add(TOKENS)
    engine.step(after_look_up=store.clear)
    engine.finish()
    assert (job.request.status, job.computed) == (RequestStatus.FINISHED_LENGTH_CAPPED, 100)


def test_a_block_that_one_rank_lacks_is_a_miss(start, store):
    for key in keys_of_block(start, store, 2, tp=2):
        engine_space(store).remove(key)
        assert start(tp=2).computes(TOKENS) == 100 - 32


def test_a_block_that_can_never_be_loaded_is_not_tried_for_ever(start, store, log):
    (key,) = keys_of_block(start, store, 0)
    engine_space(store).remove(key)
    engine_space(store).put(key, b"the wrong size")
    assert start().computes(TOKENS) == 100
    assert "could not load" in log.text


def test_a_full_pool_keeps_the_head_of_a_prefix(start):
    start(options={"size": 8 * BLOCK_BYTES}).computes(prompt(200))
    assert start().computes(prompt(200)) == 200 - 8 * 16


def test_a_wholly_pinned_pool_gives_misses(start, log):
    with npukit.Store(size=8 * BLOCK_BYTES) as store, ExitStack() as pins:
        for key in "abcdefgh":
            store.put(key, bytes(BLOCK_BYTES))
            pins.enter_context(store.view(key))
        for _ in range(2):
            assert start().computes(TOKENS) == 100
        assert "could not save" in log.text
        pins.close()
        start().computes(TOKENS)
        assert start().computes(TOKENS) == 4


def test_a_destroyed_pool_gives_misses(start):
    start().computes(TOKENS)
    engine = start()
    job = engine.add(TOKENS)
    engine.step(after_look_up=lambda: npukit.destroy_pool(force=True))
    engine.finish()
    assert job.request.status == RequestStatus.FINISHED_LENGTH_CAPPED
    assert engine.computes(prompt(100, seed=1)) == 100


@pytest.mark.filterwarnings("ignore:.*fork")
def test_engines_killed_while_they_save_leave_nothing_wrong(start, store):
    victim, survivor = start(tp=2), start(tp=2)
    prompts = [prompt(250, seed) for seed in range(40)]
    for round_number in range(10):
        store.clear()
        if (child := os.fork()) == 0:
            torch.set_num_threads(1)  # OpenMP would wait for its parent's threads.
            try:
                for tokens in prompts:
                    victim.computes(tokens)
            finally:
                os._exit(1)
        deadline = time.monotonic() + 20
        while store.stats().objects <= 15 * round_number and time.monotonic() < deadline:
            time.sleep(0.0002)
        os.kill(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        computed = [survivor.computes(tokens) for tokens in prompts[:7]]
        assert round_number < 2 or computed[0] == 10
        assert survivor.scheduler.reset_prefix_cache()
        assert store.check() == []
    assert [start(tp=2).computes(tokens) for tokens in prompts[:7]] == [10] * 7


def test_a_save_waits_for_the_device_and_holds_the_blocks(start, store, slow_device):
    engine = start()
    job = engine.add(TOKENS)
    for _ in range(5):
        engine.step()
        time.sleep(0.01)
    assert job.request.is_finished() and engine.scheduler.has_requests()
    assert engine.scheduler.kv_cache_manager.block_pool.get_num_free_blocks() == 63 - 6
    assert engine_keys(store) == []
    slow_device.set()
    engine.finish()
    assert start().computes(TOKENS) == 4


@pytest.mark.parametrize("abort", [False, True])
def test_a_load_waits_for_the_device_and_holds_the_blocks(start, store, slow_device, abort):
    slow_device.set()
    start().computes(TOKENS)
    slow_device.clear()
    engine = start()
    job = engine.add(TOKENS)
    engine.step()
    if abort:
        engine.abort(job.request.request_id)
    for _ in range(5):
        engine.step()
        time.sleep(0.01)
    assert store.stats().hits == 0 and job.request.request_id in engine.scheduler.requests
    slow_device.set()
    engine.finish()
    assert job.computed == (0 if abort else 4)
    store.clear()
    store.put("all of it", bytes(store.stats().capacity_bytes))  # So nothing is pinned.


def test_a_preempted_requests_blocks_are_not_saved_after_their_reuse(start, slow_device):
    engine = start(blocks=13, max_model_len=192, enable_prefix_caching=False)
    prompts = [prompt(96, seed) for seed in range(2)]
    jobs = [engine.add(tokens, new_tokens=90) for tokens in prompts]
    threading.Timer(2, slow_device.set).start()
    engine.finish()
    assert jobs[1].request.num_preemptions
    for job in jobs:
        assert start().computes(list(job.request.all_token_ids)) == 186 % 16
