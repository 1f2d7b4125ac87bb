"""Runs a whole vLLM engine: whole_engine.py SETTINGS PROMPTS, both JSON. Prints one line of it."""

import json
import sys

from engine_arguments import ARGUMENTS
from vllm import LLM, SamplingParams


def main():
    settings, prompts = map(json.loads, sys.argv[1:])
    engine = LLM(kv_cache_memory_bytes=64 << 20, **ARGUMENTS, **settings)
    greedy = SamplingParams(temperature=0, max_tokens=12, ignore_eos=True)
    results = engine.generate(prompts, greedy, use_tqdm=False)
    answers = [
        {
            "cached": r.num_cached_tokens,
            "prompt": len(r.prompt_token_ids),
            "text": r.outputs[0].text,
        }
        for r in results
    ]
    print("\nANSWERS", json.dumps(answers), flush=True)


if __name__ == "__main__":
    main()
