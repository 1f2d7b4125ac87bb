"""A model that changes in memory gets no stale block, and gives none to an untouched twin."""

import copy
import functools
import threading

import peft
import pytest
import torch
from npukit.connectors.transformers import PrefixCache
from small_models import GREEDY, loads, make_model, prompt
from support.namespaces import engine_keys
from torch.nn.modules.module import register_module_forward_hook
from transformers import (
    AttentionInterface,
    AttentionMaskInterface,
    AutoModelForCausalLM,
    DynamicCache,
    DynamicLayer,
    StoppingCriteriaList,
)
from transformers.integrations import sdpa_attention
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS
from transformers.models.llama import modeling_llama

pytestmark = pytest.mark.usefixtures("store")

SEEN, NEW = prompt(40), prompt(40, seed=1)


def layer(model):
    return model.model.layers[0]


def weight(model):
    return layer(model).self_attn.k_proj.weight


def train(model, **settings):
    optimiser = torch.optim.AdamW(model.train().parameters(), lr=0.02, **settings)
    model(SEEN, labels=SEEN).loss.backward()
    optimiser.step()
    model.eval()


def write_in_inference_mode(model):
    with torch.inference_mode():
        weight(model).mul_(2)


def add_adapter(model):
    model.add_adapter(peft.LoraConfig(target_modules=["k_proj"], init_lora_weights=False))
    model.eval()


CHANGES = {
    "fused optimiser": functools.partial(train, fused=True),
    "foreach optimiser": functools.partial(train, foreach=True),
    "data": lambda m: weight(m).data.mul_(2),
    "inference mode": write_in_inference_mode,
    "numpy": lambda m: weight(m).detach().numpy().fill(0.1),
    "rows swapped": lambda m: weight(m).data.copy_(weight(m).data.flip(0)),
    "transposed": lambda m: layer(m).self_attn.q_proj.weight.data.copy_(
        layer(m).self_attn.q_proj.weight.data.T.clone()
    ),
    "state dict": lambda m: m.load_state_dict(make_model(seed=1).state_dict()),
    "buffer": lambda m: m.model.rotary_emb.inv_freq.data.mul_(2),
    "type": lambda m: m.double(),
    "config": lambda m: setattr(m.config, "num_hidden_layers", 1),
    "attention": lambda m: m.set_attn_implementation("eager"),
    "setting of a layer": lambda m: setattr(layer(m).self_attn, "scaling", 2.0),
    "activation": lambda m: setattr(layer(m).mlp, "act_fn", torch.nn.Tanh().eval()),
    "forward of another module": lambda m: setattr(layer(m).mlp.act_fn, "forward", torch.tanh),
    "adapter": add_adapter,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_model_has_keys_of_its_own(change):
    model, twin = make_model(), make_model()
    cache, twins_cache = PrefixCache(model), PrefixCache(twin)
    loads(model, SEEN, cache)
    CHANGES[change](model)
    assert [loads(model, tokens, cache) for tokens in (SEEN, NEW, NEW)] == [0, 0, 32]
    assert [loads(twin, tokens, twins_cache) for tokens in (SEEN, NEW)] == [32, 0]


def test_a_change_that_is_undone_finds_the_old_blocks():
    model = make_model()
    cache = PrefixCache(model)
    loads(model, SEEN, cache)
    for loaded in (0, 32):
        weight(model).data.neg_()
        assert loads(model, SEEN, cache) == loaded


def test_load_sees_a_change_too():
    model = make_model()
    cache = PrefixCache(model)
    loads(model, SEEN, cache)
    weight(model).data.neg_()
    assert cache.load(SEEN).get_seq_length() == 0


def test_a_model_made_in_inference_mode():
    with torch.inference_mode():
        model = make_model()
        cache = PrefixCache(model)
        assert [loads(model, SEEN, cache) for _ in range(2)] == [0, 32]
        weight(model).neg_()
        assert loads(model, SEEN, cache) == 0


def doubled(function):
    @functools.wraps(function)
    def wrapper(*arguments, **keywords):
        result = function(*arguments, **keywords)
        return 2 * result if torch.is_tensor(result) else tuple(2 * part for part in result)

    return wrapper


def patch_doubled(patch, owner, name):
    patch.setattr(owner, name, doubled(getattr(owner, name)))


def double_output(module, inputs, output):
    return 2 * output if isinstance(module, modeling_llama.LlamaMLP) else None


class Doubling(torch.nn.Module):
    def forward(self, hidden):
        return 2 * hidden


def own_attention(model, patch):
    def attend(module, query, key, value, mask, **_):
        return query.transpose(1, 2), None

    patch.setitem(AttentionInterface._global_mapping, "sdpa", attend)


def own_mask(model, patch):
    masks = AttentionMaskInterface._global_mapping
    patch.setitem(masks, "sdpa", lambda *a, stock=masks["sdpa"], **k: stock(*a, **k))


def own_partial_method(model, patch):
    def steer(self, hidden, scale, forward=modeling_llama.LlamaMLP.forward):
        return scale * forward(self, hidden)

    patch.setattr(modeling_llama.LlamaMLP, "forward", functools.partialmethod(steer, scale=2))


def own_descriptor(model, patch):
    class Identity:
        def __get__(self, module, kind):
            return torch.clone

    patch.setattr(modeling_llama.LlamaMLP, "forward", Identity())


def doubling(owner, name):
    return lambda _, patch: patch_doubled(patch, owner, name)


# Each gives a handle that undoes it, or is undone with `patch`.
UNKNOWN_CODE = {
    "hook": lambda m, _: layer(m).mlp.register_forward_hook(double_output),
    "pre-hook": lambda m, _: layer(m).mlp.register_forward_pre_hook(lambda _, x: (2 * x[0],)),
    "global hook": lambda m, _: register_module_forward_hook(double_output),
    "forward of a module": lambda m, patch: patch_doubled(patch, layer(m).mlp, "forward"),
    "forward of a class": lambda m, patch: patch_doubled(patch, type(layer(m).mlp), "forward"),
    "function of the model": lambda m, patch: patch_doubled(patch, modeling_llama, "rotate_half"),
    "function of torch": lambda m, patch: patch_doubled(patch, torch.nn.functional, "silu"),
    "module": lambda m, patch: patch.setitem(layer(m).mlp._modules, "act_fn", Doubling().eval()),
    "attention": own_attention,
    "attention of torch": doubling(torch.nn.functional, "scaled_dot_product_attention"),
    "function of a torch layer": doubling(torch.nn.functional, "linear"),
    "operator of torch": doubling(torch, "embedding"),
    "method of tensors": doubling(torch.Tensor, "pow"),
    "helper of attention": doubling(sdpa_attention, "repeat_kv"),
    "cache": doubling(DynamicCache, "update"),
    "layer of the cache": doubling(DynamicLayer, "update"),
    "mask": own_mask,
    "partial method": own_partial_method,
    "descriptor": own_descriptor,
    "training mode of a layer": lambda m, patch: patch.setattr(layer(m).mlp, "training", True),
}


@pytest.mark.parametrize("code", UNKNOWN_CODE)
def test_code_of_unknown_effect_bypasses_until_it_is_removed(store, code):
    model = make_model()
    cache = PrefixCache(model)
    loads(model, SEEN, cache)
    keys = set(engine_keys(store))
    with pytest.MonkeyPatch.context() as patch:
        handle = UNKNOWN_CODE[code](model, patch)
        try:
            assert [loads(model, tokens, cache) for tokens in (SEEN, NEW)] == [0, 0]
        finally:
            if handle:
                handle.remove()
    assert cache.last.bypassed and set(engine_keys(store)) == keys
    assert loads(model, SEEN, cache) == 32


def test_the_implementation_of_experts_counts(monkeypatch):
    model = make_model("mixtral", num_local_experts=4, sliding_window=None)
    cache = PrefixCache(model)
    for implementation in ("eager", "batched_mm"):
        model.set_experts_implementation(implementation)
        assert [loads(model, SEEN, cache) for _ in range(2)] == [0, 32]
    experts = ALL_EXPERTS_FUNCTIONS._global_mapping
    monkeypatch.setitem(experts, "mine", doubled(experts["batched_mm"]))
    model.set_experts_implementation("mine")
    assert loads(model, SEEN, cache) == 0 and cache.last.bypassed


def test_a_torch_function_mode_bypasses():
    class Rounding(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **keywords or {})
            return result.round() if function is torch.nn.functional.linear else result

    model = make_model()
    cache = PrefixCache(model)
    loads(model, SEEN, cache)
    with Rounding():
        assert loads(model, SEEN, cache) == 0
    with torch.device("cpu"):
        assert loads(model, SEEN, cache) == 32


def test_a_change_by_a_callback_saves_nothing(store):
    model = make_model()

    def change(tokens, scores):
        weight(model).data.mul_(1.5)
        return torch.tensor([False])

    stopping = StoppingCriteriaList([change])
    PrefixCache(model).generate(SEEN, max_new_tokens=20, stopping_criteria=stopping)
    assert engine_keys(store) == []


def test_a_change_by_another_thread_saves_nothing(store, monkeypatch):
    model = make_model()
    cache = PrefixCache(model)
    loading, changed, ended = threading.Event(), threading.Event(), threading.Event()

    def trainer():
        loading.wait()
        weight(model).data.neg_()
        changed.set()
        ended.wait()

    def load_slowly(*arguments, load=cache._load):
        loading.set()
        changed.wait()
        return load(*arguments)

    monkeypatch.setattr(cache, "_load", load_slowly)
    threading.Thread(target=trainer, daemon=True).start()
    cache.generate(SEEN, **GREEDY)
    ended.set()
    assert engine_keys(store) == []


def test_an_adapters_scale_and_weights_count():
    lora = peft.LoraConfig(target_modules=["k_proj"], init_lora_weights=False)
    model = peft.get_peft_model(make_model(), lora).eval()
    adapted = layer(model.base_model.model).self_attn.k_proj
    cache = PrefixCache(model)
    assert [loads(model, SEEN, cache) for _ in range(2)] == [0, 32]
    adapted.set_scale("default", 3)
    assert loads(model, SEEN, cache) == 0
    adapted.lora_B["default"].weight.data.neg_()
    assert [loads(model, SEEN, cache) for _ in range(2)] == [0, 32]


def test_what_leaves_the_blocks_alone_keeps_the_keys(tmp_path):
    model = make_model()
    cache = PrefixCache(model)
    loads(model, SEEN, cache)
    model.save_pretrained(tmp_path)
    model(SEEN, labels=SEEN, output_hidden_states=True).loss.backward()
    model.gradient_checkpointing_enable()
    model.generation_config.temperature = 0.5
    model.train().eval().requires_grad_(False)
    assert loads(model, SEEN, cache) == 32
    assert loads(copy.deepcopy(model), SEEN) == 32
    assert loads(AutoModelForCausalLM.from_pretrained(tmp_path), SEEN) == 32
    model.config.update({"bos_token_id": 3, "eos_token_id": 4, "pad_token_id": 4})
    assert loads(model, SEEN, cache) == 32


@pytest.mark.parametrize("how", ["model", "forward"])
def test_a_compiled_model_is_cached(how):
    model = make_model()
    if how == "model":
        model = torch.compile(model, backend="eager")
    else:
        model.forward = torch.compile(model.forward, backend="eager")
    cache = PrefixCache(model)
    assert [loads(model, SEEN, cache) for _ in range(2)] == [0, 32]


REMOTE_CODE = """
from transformers import LlamaForCausalLM
from transformers.models.llama.modeling_llama import LlamaMLP

class Scaled(LlamaMLP):
    def forward(self, hidden):
        return {} * super().forward(hidden)

class Model(LlamaForCausalLM):
    def __init__(self, config):
        super().__init__(config)
        self.model.layers[0].mlp = Scaled(config)
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path))

    def load(folder, scale):
        model = make_model(auto_map={"AutoModelForCausalLM": "code.Model"})
        model.save_pretrained(tmp_path / folder)
        (tmp_path / folder / "code.py").write_text(REMOTE_CODE.format(scale))
        return AutoModelForCausalLM.from_pretrained(tmp_path / folder, trust_remote_code=True)

    return load


def test_a_checkpoints_own_code_counts_by_content(load):
    models = [load("one", 2), load("other", 3), load("copy", 2)]
    assert [loads(model, SEEN) for model in models] == [0, 0, 32]


def test_a_special_token_counts_if_a_layer_reads_it(load):
    model = load("padding", "(1 + self.config.pad_token_id)")
    assert [loads(model, SEEN) for _ in range(2)] == [0, 32]
    model.config.pad_token_id = 1
    assert loads(model, SEEN) == 0
