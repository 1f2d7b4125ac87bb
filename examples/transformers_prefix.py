"""One process reads a long document; another answers a new question about it without rereading it.

Needs `pip install '.[transformers]'`. Run: python examples/transformers_prefix.py [MODEL]
"""

import argparse
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import npukit
import torch
from npukit.connectors.transformers import PrefixCache
from transformers import AutoModelForCausalLM, AutoTokenizer

CITIES = ["Lisbon", "Oslo", "Nairobi", "Lima", "Hanoi", "Quebec", "Tunis"]
DOCUMENT = "".join(
    f"Crate {number} goes to {CITIES[number * 3 % 7]} and weighs {number * 37 % 90 + 10} kg.\n"
    for number in range(1, 58)
)


def prompt(model_name: str, question: str) -> dict[str, torch.Tensor]:
    tokenizer = AutoTokenizer.from_pretrained(model_name)
    return dict(tokenizer(f"{DOCUMENT}\nQuestion: {question}\nAnswer:", return_tensors="pt"))


def first_process(model_name: str, pool: str) -> None:
    model = AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.float32)
    with PrefixCache(model, pool, size="512M") as cache:
        cache.generate(**prompt(model_name, "How heavy is crate 9?"), max_new_tokens=1)
        print(f"Process {os.getpid()} saved {cache.last.saved_tokens} tokens.")


def second_process(model_name: str, pool: str) -> bool:
    model = AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.float32)
    inputs = prompt(model_name, "Where does crate 2 go?")

    def seconds_to_first_token(generate: Callable[..., object]) -> float:
        start = time.perf_counter()
        generate(**inputs, max_new_tokens=1, do_sample=False)
        return time.perf_counter() - start

    with PrefixCache(model, pool) as cache:
        expected = model.generate(**inputs, max_new_tokens=12, do_sample=False)
        plain, cached = map(seconds_to_first_token, (model.generate, cache.generate))
        print(f"Process {os.getpid()} loaded {cache.last.loaded_tokens} tokens.")
        output = cache.generate(**inputs, max_new_tokens=12, do_sample=False)

    answer = AutoTokenizer.from_pretrained(model_name).decode(output[0, -12:])
    same = bool(torch.equal(output, expected))
    print(f"First token: {cached:.2f} s, against {plain:.2f} s without the store.")
    print(f"The answer is {'the same' if same else 'DIFFERENT'}: {answer!r}")
    return same


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    model_name, pool = parser.parse_args().model, f"example-{os.getpid()}"
    try:
        spawn = multiprocessing.get_context("spawn")
        first = spawn.Process(target=first_process, args=(model_name, pool))
        first.start()
        first.join()
        return 0 if first.exitcode == 0 and second_process(model_name, pool) else 1
    finally:
        with suppress(npukit.NotFoundError):
            npukit.destroy_pool(pool, force=True)  # A connector keeps its pool.


if __name__ == "__main__":
    sys.exit(main())
