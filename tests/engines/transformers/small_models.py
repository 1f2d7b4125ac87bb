"""Small random models, and a call that checks the cache against plain `generate`."""

import torch
from npukit.connectors.transformers import PrefixCache
from transformers import AutoConfig, AutoModelForCausalLM

GREEDY = {"max_new_tokens": 6, "do_sample": False}
SMALL = {
    "vocab_size": 200,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}


def make_model(kind="llama", seed=0, **settings):
    torch.manual_seed(seed)
    config = AutoConfig.for_model(kind, **SMALL | settings)
    return AutoModelForCausalLM.from_config(config).eval()


def prompt(length, seed=0):
    return torch.randint(2, 200, (1, 200), generator=torch.manual_seed(seed))[:, :length]


def loads(model, tokens, cache=None, **arguments):
    """How many tokens a call loads. Its logits must be those of a call without the store."""
    cache = cache or PrefixCache(model)
    arguments |= GREEDY | {"return_dict_in_generate": True, "output_logits": True}
    output = cache.generate(tokens, **arguments)
    arguments.pop("cache_salt", None)
    expected = model.generate(inputs=tokens, **arguments)
    assert torch.equal(output.sequences, expected.sequences)
    torch.testing.assert_close(output.logits, expected.logits, atol=1e-4, rtol=1e-4)
    return cache.last.loaded_tokens
