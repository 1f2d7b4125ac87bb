"""A whole engine with a small random model, and ways to change that model."""

import copy
import secrets

import torch
from engine_arguments import ARGUMENTS, IS_OLDEST
from transformers import LlamaConfig, LlamaForCausalLM
from vllm import LLM, ModelRegistry, SamplingParams
from vllm.distributed.weight_transfer import WeightTransferEngineFactory
from vllm.v1.executor import uniproc_executor

HIT = 96  # Of a prompt's 100 tokens.


def write_checkpoint(folder, seed):
    torch.manual_seed(seed)
    config = LlamaConfig(
        vocab_size=512,
        hidden_size=128,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=512,
        initializer_range=0.2,
    )
    LlamaForCausalLM(config).save_pretrained(folder)


def prompt(seed):
    return {"prompt_token_ids": [(i * seed) % 500 + 3 for i in range(100)]}


def greedy(tokens=6):
    return SamplingParams(temperature=0, max_tokens=tokens, ignore_eos=True, detokenize=False)


class SmallEngine(LLM):
    def __init__(self, model, flag, **settings):
        if IS_OLDEST:  # It would meet itself at a TCP port, which PyTorch opens on every address.
            rendezvous = f"file://{model.parent}/{secrets.token_hex()}"
            uniproc_executor.get_distributed_init_method = lambda *_: rendezvous
        super().__init__(
            str(model),
            skip_tokenizer_init=True,
            kv_cache_memory_bytes=16 << 20,
            kv_transfer_config=flag,
            worker_extension_cls="small_engine.Extension",
            **ARGUMENTS,
            **settings,
        )

    def answer(self, request):
        (output,) = self.generate(request, greedy(), use_tqdm=False)
        return output.num_cached_tokens, list(output.outputs[0].token_ids)

    def loads(self, seed):
        """How many tokens come from the store. The answer must be that of a fresh computation."""
        assert self.reset_prefix_cache()
        loaded, tokens = self.answer(prompt(seed))
        assert self.answer(prompt(seed) | {"cache_salt": secrets.token_hex()}) == (0, tokens)
        return loaded


def negate_weights(model):
    model.model.layers[0].self_attn.qkv_proj.weight.data.neg_()


def scale_positions(model):
    (table, *_) = (buffer for name, buffer in model.named_buffers() if "rotary" in name)
    table.mul_(0.5)


def change_scale(model):
    model.model.layers[0].self_attn.attn.impl.scale *= 8


def add_hook(model):
    model.model.layers[0].mlp.register_forward_hook(lambda _, inputs, output: 4 * output)


def patch_forward(model):
    model.model.layers[0].mlp.forward = lambda hidden: hidden


def change_epsilon(model):
    model.model.layers[0].input_layernorm.variance_epsilon = 1.0


def replace_quant_method(model):
    projection = model.model.layers[0].mlp.down_proj

    class Rounding(type(projection.quant_method)):
        def apply(self, layer, hidden, bias=None):
            return torch.nn.functional.linear(hidden, layer.weight.round(), bias)

    projection.quant_method = copy.copy(projection.quant_method)
    projection.quant_method.__class__ = Rounding


def patch_attention(model):
    kernel = model.model.layers[0].self_attn.attn.impl
    forward = kernel.forward
    kernel.forward = lambda layer, query, *rest, **more: forward(layer, 8 * query, *rest, **more)


def register_steered_llama():
    from vllm.model_executor.models.llama import LlamaForCausalLM as Stock

    class Steered(Stock):
        def __init__(self, *, vllm_config, prefix=""):
            super().__init__(vllm_config=vllm_config, prefix=prefix)
            change_epsilon(self)

    ModelRegistry.register_model("LlamaForCausalLM", Steered)


def hook_every_layer():
    torch.nn.modules.module.register_module_forward_hook(lambda *_: None)


def count_parameters(model):
    return len(list(model.parameters()))


class Trainer:
    """A back end for weight transfer, whose every update negates a matrix."""

    supports_draft_weight_update = False

    def __init__(self, *configs_and_model):
        self._model = configs_and_model[-1]

    def update_weights(self, update_info):
        negate_weights(self._model)

    def _do_nothing(self):
        pass

    start_weight_update = finish_weight_update = reset_weight_update_target = shutdown = _do_nothing


WeightTransferEngineFactory.register_engine("trainer", Trainer)


class Extension:
    """As a training framework adds to a worker."""

    def take_new_weights(self):
        negate_weights(self.get_model())

    def take_new_weights_on_last_rank(self):
        if self.rank == self.parallel_config.world_size - 1:
            self.get_model().model.layers[-1].self_attn.qkv_proj.weight.data.neg_()

    def write_in_next_pause(self):
        self.sleep = lambda level: negate_weights(self.get_model())

    def write_before_next_pause(self):
        self.synchronize_device = lambda: negate_weights(self.get_model())

    def lose_weights_in_sleep(self):
        """vLLM's CPU worker ignores a sleep, so this discards what an accelerator's would."""
        self.sleep = lambda level: negate_weights(self.get_model()) if level == 2 else None
