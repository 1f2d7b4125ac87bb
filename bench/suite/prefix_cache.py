"""Transformers' first token on a prefix that another process has stored, and the cost of a miss.

The two processes run in the engines' environment; only they import torch.
"""

import copy
import hashlib
import os
import random
import time
from collections.abc import Iterator
from dataclasses import replace
from statistics import median
from unittest.mock import patch

from bench.harness.options import MIB, ROOT, BenchError, Options
from bench.harness.pool import our_store
from bench.harness.report import Figure, Row, Target

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PREFIX_TOKENS = 1000  # Not a multiple of the block size: the rest of a block is computed again.
STORED_TOKENS = PREFIX_TOKENS // 16 * 16
QUESTION_TOKENS = 12
ANSWER_TOKENS = 24
PYTHON = ROOT / os.environ.get("NPUKIT_ENGINE_ENVS", "build/engines") / "vllm/bin/python"


class Chat:
    def __init__(self) -> None:
        import torch
        from npukit.connectors.transformers import PrefixCache
        from transformers import AutoModelForCausalLM, AutoTokenizer

        self._tensor, self._no_grad = torch.tensor, torch.no_grad
        self._tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self._model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
        self._cache = PrefixCache(self._model)

    def _text(self, seed: str, tokens: int) -> list[int]:
        draw = random.Random(seed).randrange
        text = "".join(f" {draw(100)} jars are on shelf {draw(100)}." for _ in range(tokens))
        return list(self._tokenizer.encode(text[: 6 * tokens])[:tokens])

    def _prompt(self, document: int, question: int) -> object:
        prefix = self._text(f"document {document}", PREFIX_TOKENS)
        return self._tensor([prefix + self._text(f"question {question}", QUESTION_TOKENS)])

    def ask(
        self, document: int, question: int, *, store: bool, new_tokens: int = 1
    ) -> tuple[float, list[int], int]:
        """The seconds of the whole call, saving included; its output; and the tokens it loaded."""
        prompt = self._prompt(document, question)
        generate = self._cache.generate if store else self._model.generate
        start = time.perf_counter()
        output = generate(prompt, max_new_tokens=new_tokens, do_sample=False)
        seconds = time.perf_counter() - start
        return seconds, output[0].tolist(), self._cache.last.loaded_tokens if store else 0

    def share_outside_model(self, document: int) -> float:
        """Of one call with the store, the time that is not the model's own, as a share of that."""
        plain, inside = self._model.generate, []

        def timed(*arguments: object, **keywords: object) -> object:
            start = time.perf_counter()
            output = plain(*arguments, **keywords)
            inside.append(time.perf_counter() - start)
            return output

        # With another `generate` on the model itself, the call would bypass the store.
        with patch.object(self._cache, "_model", copy.copy(self._model)) as stand_in:
            stand_in.generate = timed
            return self.ask(document, document, store=True)[0] / sum(inside) - 1

    def check_and_step(self) -> tuple[float, float]:
        """The seconds of the check for a changed model, and of decoding one token."""
        token, prefix = self._tensor([[1]]), self._cache.load(self._prompt(0, 0))
        start = time.perf_counter()
        self._cache.load(token)  # It checks the model, and has nothing to load.
        middle = time.perf_counter()
        with self._no_grad():
            self._model(token, cache=prefix)
        return middle - start, time.perf_counter() - middle

    def kv_hash(self, document: int, tokens: int, *, store: bool) -> str:
        """Of the document's first tokens: as loaded, or else as computed and saved."""
        prompt = self._prompt(document, 0)
        if store:
            cache = self._cache.load(prompt)
        else:
            output = self._cache.generate(prompt, max_new_tokens=1, return_dict_in_generate=True)
            cache = output.cache
        content = hashlib.sha256()
        for layer in cache.layers:
            for tensor in (layer.keys, layer.values):
                content.update(tensor[:, :, :tokens].contiguous().numpy())
        return content.hexdigest()


def run(options: Options) -> Iterator[Row]:
    hit = f"first token, {PREFIX_TOKENS:,} tokens stored and {QUESTION_TOKENS} new"
    if not PYTHON.exists():
        yield Row(hit, skipped="run `./run test engines transformers` first, to install it")
        return
    passes = 1 if options.quick else options.passes
    with our_store(256 * MIB) as pool:
        environment = {**pool.launcher.environment, "HF_HUB_DISABLE_TELEMETRY": "1"}
        launcher = replace(pool.launcher, python=[str(PYTHON)], environment=environment)
        with launcher.start(Chat) as writer:
            saved = writer.call(Chat.kv_hash, 0, STORED_TOKENS, store=False)
        with launcher.start(Chat) as chat:
            if chat.call(Chat.kv_hash, 0, STORED_TOKENS, store=True) != saved:
                raise BenchError("the loaded tensors are not those that were saved")
            outputs = [
                chat.call(Chat.ask, 0, 1, store=store, new_tokens=ANSWER_TOKENS)[1]
                for store in (False, True)
            ]
            if outputs[0] != outputs[1]:
                raise BenchError("the greedy output differs with the store")

            def pair(document: int, question: int) -> tuple[float, float]:
                """Seconds with and without the store, which take turns to go first."""
                seconds = {}
                for store in (True, False) if question % 2 else (False, True):
                    seconds[store], _, loaded = chat.call(Chat.ask, document, question, store=store)
                    if store and loaded != (0 if document else STORED_TOKENS):
                        raise BenchError(f"{loaded} tokens of document {document} were loaded")
                return seconds[True], seconds[False]

            hits = [pair(0, question) for question in range(2, 2 + passes)]
            # A prefill's own time varies by more than the target, so this needs more pairs.
            misses = [pair(document, document) for document in range(1, 1 + 3 * passes)]
            shares = [chat.call(Chat.share_outside_model, -1 - at) for at in range(passes)]
            checks = [chat.call(Chat.check_and_step) for _ in range(3 * passes)]

    sooner = Figure(median(plain / ours for ours, plain in hits), "x", "sooner")
    yield _row(hit, hits, sooner, Target("comparison", ">=", 10))
    longer = Figure(median(100 * (ours / plain - 1) for ours, plain in misses), "%", "longer")
    yield _row(
        "the same with nothing stored, saving included",
        misses,
        longer,
        Target("comparison", "<=", 5),
    )
    share = Figure(100 * median(shares), "%", "of the model's time")
    yield Row("its look-up and saving, timed directly", share, target=Target("figure", "<=", 5))
    check, step = (1e3 * median(seconds) for seconds in zip(*checks, strict=True))
    yield Row(
        "the check for a changed model",
        Figure(check, "ms"),
        Figure(step, "ms", "a decoding step"),
        Figure(check / step, "x", "a step"),
    )


def _row(work: str, pairs: list[tuple[float, float]], comparison: Figure, target: Target) -> Row:
    ours, plain = (1e3 * median(seconds) for seconds in zip(*pairs, strict=True))
    return Row(work, Figure(ours, "ms"), Figure(plain, "ms", "no store"), comparison, target)
