"""Whole engines whose models change in memory."""

import logging
from functools import partial

import pytest
import small_engine
import torch
from changes import CHANGES, NEW, SEEN, ask_both, ask_twice, own_model
from npukit.connectors.keys import Bypass
from npukit.connectors.vllm import model_watch
from small_engine import HIT, greedy, prompt
from support.namespaces import engine_space
from vllm.lora.request import LoRARequest

pytestmark = pytest.mark.timeout(900)

UNKNOWN_CODE = ["hook", "direct hook", "forward", "quantisation", "attention"]


def change_after_a_request(engine, change, folder):
    assert [engine.loads(SEEN) for _ in range(2)] == [0, HIT]
    CHANGES[change](engine, folder)
    return [engine.loads(seed) for seed in (SEEN, NEW, NEW)]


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


_LOG = []


def keep_log(then=lambda: None):
    """vLLM removes a logger's handlers as it starts, but not its filters."""
    logging.getLogger("vllm.npukit").addFilter(lambda record: _LOG.append(record) or True)
    then()


def ask_twice_after_log(engine):
    at_start = [record.getMessage() for record in _LOG]
    return ask_twice(engine), at_start


@pytest.mark.parametrize(
    "before_start", [small_engine.register_steered_llama, small_engine.hook_every_layer]
)
def test_unknown_code_that_is_there_from_the_start_bypasses(run, before_start):
    loaded, (message,) = run(ask_twice_after_log, before_start=partial(keep_log, before_start))
    assert loaded == [0, 0] and message.startswith("This engine bypasses npukit, because ")


def test_an_engine_that_uses_the_store_logs_its_namespace_as_it_starts(run, store):
    _, (message,) = run(ask_twice_after_log, before_start=keep_log)
    assert f"pool {store.pool}, namespace {engine_space(store).namespace_name}, and" in message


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
