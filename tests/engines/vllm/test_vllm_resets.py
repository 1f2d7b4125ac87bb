"""Whole engines that are paused, put to sleep, reloaded and reset."""

import time

import pytest
import small_engine
from changes import CHANGES, NEW, SEEN, ask_both, ask_twice, reload, sleep_and_wake
from npukit.connectors.vllm import worker
from safetensors.torch import load_file, save_file
from small_engine import HIT, greedy, prompt

pytestmark = pytest.mark.timeout(900)


def only_read(engine):
    assert engine.apply_model(small_engine.count_parameters)[0] > 0
    sleep_and_wake(engine, 1)
    engine.loads(NEW)


def test_an_engine_that_is_only_read_or_put_to_sleep_goes_on_sharing(run):
    run(only_read)
    assert run(ask_both) == [HIT, HIT]


def pause_and_sleep(engine):
    engine.loads(SEEN)
    core = engine.llm_engine.engine_core.engine_core
    core.pause_scheduler()
    core.resume_scheduler()
    engine.sleep(1)
    engine.wake_up()
    return ask_both(engine)


def test_an_engine_shares_after_a_pause_and_a_sleep(run):
    assert run(pause_and_sleep) == [HIT, 0]
    assert run(ask_both) == [HIT, HIT]


def write_unseen(engine, in_pause):
    """As a trainer does that has mapped the worker's memory."""
    engine.collective_rpc("write_in_next_pause" if in_pause else "write_before_next_pause")
    engine.loads(SEEN)
    engine.sleep(1)
    engine.wake_up()
    return ask_both(engine)


@pytest.mark.parametrize("in_pause", [True, False])
def test_a_pause_finds_a_write_that_no_call_made(run, in_pause):
    assert run(write_unseen, in_pause, in_process=False) == [0, 0]
    assert run(ask_both) == [HIT, 0]


def reload_after_a_deep_sleep(engine, folders):
    engine.collective_rpc("lose_weights_in_sleep")
    loaded = [engine.loads(SEEN)]
    for folder in folders:
        engine.sleep(2)
        engine.wake_up(["weights"])
        reload(engine, folder)
        engine.wake_up()
        loaded.append(ask_both(engine))
    return loaded


def test_a_reloaded_engine_shares_with_those_that_started_from_its_checkpoint(run, checkpoints):
    folders = [checkpoints / "new", checkpoints / "old"]
    assert run(reload_after_a_deep_sleep, folders, in_process=False) == [0, [0, 0], [HIT, 0]]
    assert run(ask_both, model="new") == [HIT, HIT]


def reload_after(engine, change, folder):
    CHANGES[change](engine, folder)
    engine.loads(SEEN)
    reload(engine, folder)
    engine.answer(prompt(NEW))  # vLLM's own cache still has blocks of the changed model.
    return ask_both(engine)


@pytest.mark.parametrize(("change", "loaded"), [("apply_model", HIT), ("setting", 0)])
def test_a_reload_puts_back_only_parameters(run, checkpoints, change, loaded):
    run(ask_twice)
    assert run(reload_after, change, checkpoints / "old") == [loaded, 0]


def test_engines_that_reload_a_part_of_the_weights_share_nothing(
    run, checkpoints, tmp_path, monkeypatch
):
    monkeypatch.setenv("VLLM_RELOAD_MODE", "layerwise")  # The default of 0.36 refuses a part.
    weights = load_file(checkpoints / "new" / "model.safetensors")
    save_file({"lm_head.weight": weights["lm_head.weight"]}, tmp_path / "model.safetensors")
    for change in ("apply_model", "reset of the connector"):
        assert run(reload_after, change, tmp_path) == [0, 0]


def slow_down_copies(_worker):
    worker.mark_stream = lambda device: lambda: time.sleep(0.05)


def reset_after_each_request(engine):
    resets = [
        lambda: engine.reset_prefix_cache(),
        lambda: engine.reset_prefix_cache(reset_connector=True),
        lambda: engine.reset_prefix_cache(reset_running_requests=True),
        lambda: engine.sleep(1) or engine.wake_up() or True,
    ]
    engine.collective_rpc(slow_down_copies)
    for seed, reset in enumerate(resets * 2, 20):
        engine.answer(prompt(seed))
        assert reset()
    return engine.loads(SEEN), engine.loads(SEEN)


@pytest.mark.parametrize("in_process", [True, False])
def test_resets_and_sleep_wait_for_saves(run, monkeypatch, in_process):
    monkeypatch.setenv("VLLM_ALLOW_INSECURE_SERIALIZATION", "1")  # To send a function to a core.
    assert run(reset_after_each_request, in_process=in_process) == (0, HIT)


def sleep_during_a_load(engine):
    engine.loads(SEEN)
    engine.collective_rpc(slow_down_copies)
    assert engine.reset_prefix_cache()
    engine.llm_engine.add_request("loading", prompt(SEEN), greedy())
    engine.llm_engine.step()
    engine.sleep(1)
    return engine.llm_engine.is_sleeping()


def test_sleep_waits_for_the_load_of_a_request_that_it_aborts(run):
    assert run(sleep_during_a_load)


def reset_during_a_load(engine):
    _, expected = engine.answer(prompt(SEEN))
    engine.collective_rpc(slow_down_copies)
    assert engine.reset_prefix_cache()
    core = engine.llm_engine
    core.add_request("loading", prompt(SEEN), greedy())
    core.step()
    for _ in range(2):
        assert engine.reset_prefix_cache(reset_running_requests=True)
    while core.has_unfinished_requests():
        outputs = core.step()
    return list(outputs[0].outputs[0].token_ids) == expected, engine.loads(SEEN)


def test_a_reset_of_running_requests_restarts_one_that_is_loading(run):
    assert run(reset_during_a_load) == (True, HIT)


def reset_in_mid_request(engine):
    (expected,) = engine.generate(prompt(NEW), greedy(20), use_tqdm=False)
    core = engine.llm_engine
    core.add_request("long", prompt(NEW), greedy(20))
    for _ in range(10):
        core.step()
    assert engine.reset_prefix_cache(reset_running_requests=True)
    while core.has_unfinished_requests():
        outputs = core.step()
    return outputs[0].outputs[0].token_ids == expected.outputs[0].token_ids


def test_a_reset_loses_no_token_of_a_batch_in_flight(run):
    assert run(reset_in_mid_request, pipeline_parallel_size=2)
