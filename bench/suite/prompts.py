"""Storing, finding and loading whole prompts in a paged cache, against LMCache.

Each side starts from token ids, so making keys is part of a store and of a look-up.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any, Protocol

from bench.harness.memory import Buffer
from bench.harness.options import KIB, BenchError, Options
from bench.harness.pool import our_store
from bench.harness.report import Figure, Row, Target, paired
from bench.peers import lmcache

# A quarter of an 8B model's heads: 32 layers, and 2 heads with a key and a value of 128 x 2 bytes.
LAYERS, BLOCK_TOKENS, HEADS, HEAD_ELEMENTS = 32, 16, 2, 256
BLOCK_BYTES = 512 * KIB
PROMPT_TOKENS = (4096, 32768)
CHUNK_TOKENS = (256, 16)  # LMCache's default, and one that gives hits as fine as ours.
TARGETS = {"store": 4, "look-up": 10, "load": 4}


class Prompts(Protocol):
    def store(self, tokens: list[int], block_ids: list[int]) -> None: ...

    def look_up(self, tokens: list[int]) -> tuple[int, Any]:
        """Gives the tokens found, and what a load needs."""

    def load(self, found: Any, block_ids: list[int], /) -> None: ...  # noqa: ANN401

    def clear(self) -> None: ...


class OurPrompts:
    """Makes the calls of our vLLM connector."""

    def __init__(self, layers: Sequence[Any]) -> None:
        import npukit
        from npukit.connectors.keys import KeyChain, digest, keys_of

        self._chain = partial(KeyChain, digest("model"), BLOCK_TOKENS)
        self._keys_of = keys_of
        self._store, self._buffer = npukit.Store(), npukit.PagedBuffer(layers)

    def store(self, tokens: list[int], block_ids: list[int]) -> None:
        self._store.put_blocks(self._chain().keys(tokens), self._buffer, block_ids)

    def look_up(self, tokens: list[int]) -> tuple[int, bytes]:
        links = self._chain().links(tokens, 0, None)
        return BLOCK_TOKENS * self._store._longest_whole_prefix(links, [""]), links

    def load(self, links: bytes, block_ids: list[int]) -> None:
        self._store.get_blocks(self._keys_of(links), self._buffer, block_ids)

    def clear(self) -> None:
        self._store.clear()


class Engine:
    """A paged cache, which each pass divides at random among new prompts."""

    def __init__(self, connect: Callable[[Sequence[Any]], Prompts], size: int) -> None:
        import numpy as np

        self._cache = Buffer(size, huge_pages=False)
        self._cache.write_pattern()
        memory = np.frombuffer(self._cache.mapping, np.float16)
        self._prompts = connect(
            list(memory.reshape(LAYERS, -1, BLOCK_TOKENS, HEADS, HEAD_ELEMENTS))
        )
        self._random = random.Random(0)

    def time_pass(self, tokens: int) -> dict[str, float]:
        """The mean seconds of each work, for one prompt."""
        blocks, each = self._cache.size // BLOCK_BYTES, tokens // BLOCK_TOKENS
        order = self._random.sample(range(blocks), blocks)
        tables = [order[first : first + each] for first in range(0, blocks, each)]
        prompts = [self._random.choices(range(128_000), k=tokens) for _ in tables]
        self._prompts.clear()
        seconds: dict[str, float] = {}

        def timed(work: str, call: Callable[..., Any], *arguments: Sequence[object]) -> list[Any]:
            start = perf_counter()
            results = list(map(call, *arguments))
            seconds[work] = (perf_counter() - start) / len(results)
            return results

        timed("store", self._prompts.store, prompts, tables)
        self._cache.erase()
        hits, found = zip(*timed("look-up", self._prompts.look_up, prompts), strict=True)
        if set(hits) != {tokens}:
            raise BenchError(f"it found only {min(hits)} of {tokens} tokens")
        timed("load", self._prompts.load, found, tables)
        if not self._cache.holds_pattern():
            raise BenchError("it loaded wrong bytes")
        return seconds


def _rows(tokens: int, passes: dict[str, list[dict[str, float]]]) -> Iterator[Row]:
    """The first of `passes` are ours. A target is against LMCache's faster setting."""
    for work, least in TARGETS.items():
        title = f"{work} of {tokens:,} tokens"
        ours, *theirs = ([seconds[work] for seconds in each] for each in passes.values())
        if not theirs:
            yield Row(title, Figure(1e3 * median(ours), "ms"))
        for name, times in zip(list(passes)[1:], theirs, strict=True):
            target = Target("comparison", ">=", least) if times is min(theirs, key=median) else None
            pairs = list(zip(ours, times, strict=True))
            yield paired(title, pairs, "ms", name, target, scale=1e3, sense="as fast")


def run(options: Options) -> Iterator[Row]:
    size, has_peer = options.working_set, options.peers and lmcache.PYTHON.exists()
    with ExitStack() as stack:
        pool = stack.enter_context(our_store(2 * size))
        engines = {"": stack.enter_context(pool.launcher.start(Engine, OurPrompts, size))}
        for chunk in CHUNK_TOKENS if has_peer else ():
            launcher = stack.enter_context(lmcache.store(2 * size, chunk))
            engine = stack.enter_context(launcher.start(Engine, lmcache.Prompts, size))
            engines[f"{lmcache.NAME}, chunks of {chunk}"] = engine
        for tokens in map(options.scaled, PROMPT_TOKENS):
            passes: dict[str, list[dict[str, float]]] = {name: [] for name in engines}
            for _ in range(1 + options.passes):
                for name, engine in engines.items():
                    passes[name].append(engine.call(Engine.time_pass, tokens))
            # The first pass has the page faults.
            yield from _rows(tokens, {name: each[1:] for name, each in passes.items()})
    if options.peers and not has_peer:
        yield Row("prompts", store=lmcache.NAME, skipped="`./run bench prompts` installs it")
