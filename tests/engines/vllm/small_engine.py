"""A whole engine with a small random model, and ways to change that model."""

import secrets

import torch
from transformers import LlamaConfig, LlamaForCausalLM
from vllm import LLM, SamplingParams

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
        super().__init__(
            str(model),
            skip_tokenizer_init=True,
            dtype="float32",
            max_model_len=512,
            block_size=16,
            max_num_batched_tokens=128,
            max_num_seqs=4,
            kv_cache_memory_bytes=16 << 20,
            enforce_eager=True,
            compilation_config={"custom_ops": ["none"]},
            kernel_config={"enable_jit_warmup": False},
            kv_transfer_config=flag,
            worker_extension_cls="small_engine.Extension",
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


def count_parameters(model):
    return len(list(model.parameters()))


class Extension:
    """As a training framework adds to a worker."""

    def take_new_weights(self):
        negate_weights(self.get_model())

    def take_new_weights_on_last_rank(self):
        if self.rank == self.parallel_config.world_size - 1:
            self.get_model().model.layers[-1].self_attn.qkv_proj.weight.data.neg_()

    def lose_weights_in_sleep(self):
        """vLLM's CPU worker ignores a sleep, so this discards what an accelerator's would."""
        self.sleep = lambda level: negate_weights(self.get_model()) if level == 2 else None
