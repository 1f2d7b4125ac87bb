"""Whole engines with small random models answer from the store as they would without it."""

import pytest
import torch
import transformers
import vllm
from forked import run_engine
from small_engine import greedy

pytestmark = pytest.mark.timeout(900)

SHAPE = {"vocab_size": 512, "hidden_size": 64, "num_hidden_layers": 4, "initializer_range": 0.2}
ATTENTION = SHAPE | {"intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
CONFIGS = {
    "gemma3": lambda: transformers.Gemma3TextConfig(
        head_dim=16,
        tie_word_embeddings=False,  # Or it would only repeat its last token.
        sliding_window=24,
        layer_types=["sliding_attention", "full_attention"] * 2,
        **ATTENTION,
    ),
    "lfm2": lambda: transformers.Lfm2Config(
        conv_dim=64, block_dim=64, layer_types=["conv", "full_attention"] * 2, **ATTENTION
    ),
    "mamba2": lambda: transformers.Mamba2Config(
        num_heads=8, head_dim=16, state_size=8, n_groups=2, chunk_size=16, **SHAPE
    ),
}
FIRST = [(i * 7) % 500 + 3 for i in range(200)]
SECOND = [*FIRST, 5, 6, 7]


def write_model(config, folder):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.save_pretrained(folder)
    return model


def ask(engine, tokens):
    sampling = greedy(4)
    sampling.logprobs = 0
    (result,) = engine.generate({"prompt_token_ids": tokens}, sampling, use_tqdm=False)
    answer = result.outputs[0]
    chances = [step[t].logprob for t, step in zip(answer.token_ids, answer.logprobs, strict=True)]
    return result.num_cached_tokens, list(answer.token_ids), chances


@pytest.fixture
def flag(documented_flag):
    return documented_flag | {"kv_connector_extra_config": {"size": "32M"}}


@pytest.mark.parametrize("name", CONFIGS)
def test_a_second_engine_hits_and_answers_as_one_with_no_connector(tmp_path, flag, name):
    if name == "mamba2" and vllm.__version__.startswith("0.35."):
        pytest.skip("this release's scan for CPUs gives no state from the middle of a prefill")
    reference = write_model(CONFIGS[name](), tmp_path)
    settings = {"enable_prefix_caching": True}
    assert run_engine(tmp_path, flag, ask, FIRST, **settings)[0] == 0
    cached, tokens, chances = run_engine(tmp_path, flag, ask, SECOND, **settings)
    plain = run_engine(tmp_path, None, ask, SECOND, **settings)
    assert (cached, tokens, chances) == (192, plain[1], pytest.approx(plain[2], abs=1e-4))
    assert min(chances) < -0.1
    # Transformers agrees, so the tests' kernels do depend on the window and the state.
    with torch.no_grad():
        logits = reference(torch.tensor([SECOND + tokens[:-1]])).logits[0, -4:]
    assert chances == pytest.approx(logits.log_softmax(-1)[range(4), tokens].tolist(), abs=1e-3)


@pytest.mark.parametrize("heads", [2, 1])
def test_one_rank_and_two_read_each_others_blocks(tmp_path, flag, heads):
    config = CONFIGS["gemma3"]()
    config.num_key_value_heads = heads
    reference, prompt = write_model(config, tmp_path), []
    for turn, ranks in enumerate([1, 2, 1]):
        prompt += FIRST[turn : turn + 50]
        cached, tokens, chances = run_engine(
            tmp_path, flag, ask, prompt, tensor_parallel_size=ranks
        )
        with torch.no_grad():
            logits = reference(torch.tensor([prompt + tokens[:-1]])).logits[0, -4:]
        assert (cached, tokens) == (48 * turn, logits.argmax(-1).tolist())
        assert chances == pytest.approx(logits.log_softmax(-1).amax(-1).tolist(), abs=1e-3)
