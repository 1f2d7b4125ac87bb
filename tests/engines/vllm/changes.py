"""Ways to change a whole engine's model, and to see what it then loads."""

import small_engine
import torch

SEEN, NEW = 7, 11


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


def ask_both(engine):
    return [engine.loads(seed) for seed in (SEEN, NEW)]


def ask_twice(engine):
    return [engine.loads(SEEN) for _ in range(2)]
