"""Whole engines whose models change in memory, and whose caches are reset."""

import time

import pytest
import small_engine
import torch
from forked import run_engine
from npukit.connectors.keys import Bypass
from npukit.connectors.vllm import model_watch, worker
from safetensors.torch import load_file, save_file
from small_engine import HIT, greedy, prompt, write_checkpoint
from vllm.lora.request import LoRARequest

pytestmark = pytest.mark.timeout(900)

SEEN, NEW = 7, 11


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    for seed, name in enumerate(["old", "new"]):
        write_checkpoint(folder / name, seed)
    return folder


@pytest.fixture
def run(checkpoints, documented_flag):
    flag = documented_flag | {"kv_connector_extra_config": {"size": "32M"}}

    def run_scenario(*arguments, model="old", **settings):
        return run_engine(checkpoints / model, flag, *arguments, **settings)

    return run_scenario


def own_model(engine):
    """An in-process engine's model, reached as TRL reaches it."""
    return engine.llm_engine.model_executor.driver_worker.model_runner.model


def sleep_and_wake(engine, level):
    engine.collective_rpc("lose_weights_in_sleep")
    engine.loads(SEEN)
    engine.sleep(level, reset_connector=False)
    engine.wake_up()


def reload(engine, folder):
    engine.collective_rpc("reload_weights", kwargs={"weights_path": str(folder)})


CHANGES = {
    "reload from a path": lambda engine, folder: reload(engine, folder / "new"),
    "reset of the connector": lambda engine, _: engine.reset_prefix_cache(reset_connector=True),
    "reload from tensors": lambda engine, _: engine.collective_rpc(
        "reload_weights", args=([("model.embed_tokens.weight", torch.randn(512, 128))], None, False)
    ),
    "reset_weights": lambda engine, _: engine.collective_rpc("reset_weights"),
    "apply_model": lambda engine, _: engine.apply_model(small_engine.negate_weights),
    "buffer": lambda engine, _: engine.apply_model(small_engine.scale_positions),
    "setting": lambda engine, _: engine.apply_model(small_engine.change_scale),
    "function": lambda engine, _: engine.collective_rpc(
        lambda worker: small_engine.negate_weights(worker.get_model())
    ),
    "extension": lambda engine, _: engine.collective_rpc("take_new_weights"),
    "last rank": lambda engine, _: engine.collective_rpc("take_new_weights_on_last_rank"),
    "direct": lambda engine, _: small_engine.negate_weights(own_model(engine)),
    "deep sleep": lambda engine, _: sleep_and_wake(engine, 2),
    "hook": lambda engine, _: engine.apply_model(small_engine.add_hook),
    "direct hook": lambda engine, _: small_engine.add_hook(own_model(engine)),
    "forward": lambda engine, _: engine.apply_model(small_engine.patch_forward),
    "quantisation": lambda engine, _: engine.apply_model(small_engine.replace_quant_method),
    "attention": lambda engine, _: engine.apply_model(small_engine.patch_attention),
    "direct buffer": lambda engine, _: small_engine.scale_positions(own_model(engine)),
    "direct setting": lambda engine, _: small_engine.change_epsilon(own_model(engine)),
}
UNKNOWN_CODE = ["hook", "direct hook", "forward", "quantisation", "attention"]


def change_after_a_request(engine, change, folder):
    assert [engine.loads(SEEN) for _ in range(2)] == [0, HIT]
    CHANGES[change](engine, folder)
    return [engine.loads(seed) for seed in (SEEN, NEW, NEW)]


def ask_both(engine):
    return [engine.loads(seed) for seed in (SEEN, NEW)]


@pytest.mark.parametrize("change", [name for name in CHANGES if name != "last rank"])
def test_a_changed_engine_gets_no_stale_block_and_spoils_none(run, checkpoints, change):
    own_hit = 0 if change in UNKNOWN_CODE else HIT
    assert run(change_after_a_request, change, checkpoints) == [0, 0, own_hit]
    assert run(ask_both) == [HIT, 0]


@pytest.mark.parametrize(
    ("change", "settings"),
    [("extension", {"in_process": False}), ("last rank", {"pipeline_parallel_size": 2})],
)
def test_a_change_in_another_process_is_seen(run, checkpoints, change, settings):
    assert run(change_after_a_request, change, checkpoints, **settings) == [0, 0, HIT]


def update_twice(engine):
    loaded = []
    for _ in range(2):
        loaded += [engine.loads(SEEN), engine.loads(SEEN)]
        engine.start_weight_update()
        engine.update_weights({"update_info": {}})
        engine.finish_weight_update()
    return [*loaded, engine.loads(SEEN)]


def test_each_weight_transfer_gives_new_keys(run):
    assert run(update_twice, weight_transfer_config={"backend": "trainer"}) == [0, HIT, 0, HIT, 0]
    assert run(ask_both) == [0, 0]


def change_at_once(engine):
    small_engine.negate_weights(own_model(engine))
    engine.loads(NEW)


def test_a_change_before_the_first_request_spoils_nothing(run):
    run(change_at_once)
    assert run(ask_both) == [0, 0]


def reset_late(engine):
    engine.answer(prompt(SEEN))
    engine.apply_model(small_engine.negate_weights)
    assert engine.answer(prompt(SEEN))[0] == HIT  # From vLLM's own cache, which is stale.
    return engine.loads(SEEN)


def test_stale_blocks_of_vllms_own_cache_do_not_outlive_its_reset(run):
    assert run(reset_late) == 0


def change_in_mid_request(engine, how):
    core = engine.llm_engine
    core.add_request("long", prompt(SEEN), greedy(60))
    for _ in range(3):
        core.step()
    if how == "apply_model":
        engine.apply_model(small_engine.negate_weights)
    else:
        small_engine.negate_weights(own_model(engine))
    if how == "for one step":
        core.step()
        small_engine.negate_weights(own_model(engine))
    while core.has_unfinished_requests():
        outputs = core.step()
    return prompt(SEEN)["prompt_token_ids"] + list(outputs[0].outputs[0].token_ids)


def cached_tokens(engine, tokens):
    return engine.answer({"prompt_token_ids": tokens})[0]


@pytest.mark.parametrize("how", ["apply_model", "direct", "for one step"])
def test_a_request_that_spans_a_change_saves_no_more(run, how):
    assert run(cached_tokens, run(change_in_mid_request, how)) == HIT


def test_an_engine_in_another_process_has_the_same_keys(run):
    assert run(ask_both, in_process=False) == [0, 0]
    assert run(ask_both) == [HIT, HIT]


def ask_twice(engine):
    return [engine.loads(SEEN) for _ in range(2)]


@pytest.mark.parametrize(
    "before_start", [small_engine.register_steered_llama, small_engine.hook_every_layer]
)
def test_unknown_code_that_is_there_from_the_start_bypasses(run, before_start):
    assert run(ask_twice, before_start=before_start) == [0, 0]


def change_each_kind_of_attribute(engine):
    layer = own_model(engine).model.layers[0]
    layer.table, layer.sizes, layer.activation = torch.ones(4), (1, [2]), torch.tanh
    changes = [
        lambda: layer.table.mul_(2),
        lambda: layer.sizes[1].append(3),
        lambda: setattr(layer, "activation", torch.relu),
        lambda: setattr(layer.mlp.down_proj.quant_method, "bits", 4),
    ]
    loaded = [ask_twice(engine)]
    for change in changes:
        change()
        loaded.append(ask_twice(engine))
    return loaded


def test_every_kind_of_attribute_counts(run):
    assert run(change_each_kind_of_attribute) == [[0, HIT]] * 5


def count_checks(engine):
    engine.loads(SEEN)
    checks, checksum = [], model_watch.checksum
    model_watch.checksum = lambda tensors: checks.append(None) or checksum(tensors)
    engine.generate(prompt(NEW), greedy(60), use_tqdm=False)
    return len(checks)


def test_generate_checks_the_model_once_and_not_at_each_step(run):
    assert run(count_checks) == 3  # The parameters before, and the other tensors before and after.


def run_with_scratch_space(engine):
    runner = engine.llm_engine.model_executor.driver_worker.model_runner
    execute = runner.execute_model

    def execute_and_leave_a_trace(plan, *arguments, **keywords):
        if plan.total_num_scheduled_tokens:
            runner.model.scratch = torch.rand(4)
        return execute(plan, *arguments, **keywords)

    runner.execute_model = execute_and_leave_a_trace
    engine.loads(SEEN)
    engine.llm_engine.add_request("stepped", prompt(NEW), greedy())
    while engine.llm_engine.has_unfinished_requests():
        engine.llm_engine.step()
    return ask_both(engine)


def test_what_the_engine_changes_as_it_runs_keeps_the_keys(run):
    assert run(run_with_scratch_space) == [HIT, HIT]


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


def test_engines_that_reload_a_part_of_the_weights_share_nothing(run, checkpoints, tmp_path):
    weights = load_file(checkpoints / "new" / "model.safetensors")
    save_file({"lm_head.weight": weights["lm_head.weight"]}, tmp_path / "model.safetensors")
    for change in ("apply_model", "reset of the connector"):
        assert run(reload_after, change, tmp_path) == [0, 0]


def overwrite_a_loaded_adapter(engine, folder):
    """The CPU worker has no kernels for adapters, so it only says that it has loaded this one."""
    core = engine.llm_engine.engine_core.engine_core
    core.model_executor.add_lora = lambda lora: True
    adapter = LoRARequest("chat", 1, str(folder))
    (folder / "adapter_model.safetensors").write_bytes(b"loaded")
    assert engine.llm_engine.add_lora(adapter)
    (folder / "adapter_model.safetensors").write_bytes(b"newer")
    with pytest.raises(Bypass, match="has changed"):
        core.scheduler.connector._scheduler._identity.adapters.describe(adapter)


def test_an_adapter_that_is_overwritten_before_its_first_request_bypasses(run, tmp_path):
    run(overwrite_a_loaded_adapter, tmp_path)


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
