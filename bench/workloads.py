"""Seeded synthetic workloads for judging the eviction policy.

A workload is a list of requests, and a request is the ids of its prompt's blocks, first to last.
`python bench/workloads.py NAME FILE` writes one as a trace for `npukit store replay`.
"""

import argparse
import heapq
import itertools
import json
import random
from collections.abc import Callable, Iterator
from pathlib import Path

Requests = list[list[int]]

# Pool sizes, in blocks: from a few requests' worth to most of a workload's reusable blocks.
ROOMS: tuple[int, ...] = (200, 1_000, 4_000, 16_000)


class _Source:
    """Random numbers, and block ids that have not been used before."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self._ids = itertools.count()

    def blocks(self, fewest: int, most: int) -> list[int]:
        return list(itertools.islice(self._ids, self.random.randint(fewest, most)))

    def popular(self, items: Requests, count: int, skew: float = 0.9) -> Requests:
        """Draws from `items` by Zipf's law."""
        weights = [rank**-skew for rank in range(1, len(items) + 1)]
        return self.random.choices(items, weights, k=count)


def _interleave(
    count: int, start: Callable[[], Iterator[list[int]]], pause: Callable[[], float]
) -> Requests:
    """Merges sessions. Each pauses between its requests, and a new one starts when none is due."""
    requests: Requests = []
    waiting: list[tuple[float, int, Iterator[list[int]]]] = []
    while len(requests) < count:
        now = len(requests)
        session = heapq.heappop(waiting)[2] if waiting and waiting[0][0] <= now else start()
        if (request := next(session, None)) is not None:
            requests.append(request)
            heapq.heappush(waiting, (now + pause(), now, session))
    return requests


def _chat(source: _Source, count: int, prompts: Requests, stay: float, pause: float) -> Requests:
    """Each turn repeats the history. `stay` is the chance of another turn."""

    def conversation() -> Iterator[list[int]]:
        history = source.popular(prompts, 1)[0] + source.blocks(1, 12)
        yield history
        while source.random.random() < stay:
            history = history + source.blocks(1, 4)
            yield history

    return _interleave(count, conversation, lambda: pause * source.random.lognormvariate(0, 1))


def _used_twice(source: _Source, count: int, longest_pause: float) -> Requests:
    """Pure recency: a block that has been reused is worthless."""
    return _interleave(
        count,
        lambda: itertools.repeat(source.blocks(4, 12), 2),
        lambda: source.random.uniform(1, longest_pause),
    )


def _documents(source: _Source, count: int) -> Requests:
    """Pure frequency: questions, never repeated, about documents of fixed popularity."""
    library = [source.blocks(4, 16) for _ in range(2_000)]
    return [document + source.blocks(1, 8) for document in source.popular(library, count)]


def chat() -> Requests:
    return _chat(_Source(1), 6_000, [[]], stay=0.7, pause=100)


def system_prompts() -> Requests:
    source = _Source(2)
    prompts = [source.blocks(4, 30) for _ in range(100)]
    return _chat(source, 4_000, prompts, stay=0.4, pause=60)


def agents() -> Requests:
    """A few long sessions at a time, each dead for good once it ends."""
    source = _Source(3)
    return _chat(source, 2_000, [source.blocks(8, 8)], stay=0.93, pause=10)


def _paced_agents(source: _Source, count: int, blocks: int, quick: float, slow: float) -> Requests:
    """Sessions that now and then change between running tools and waiting for their user."""

    def session() -> Iterator[list[int]]:
        history, pace = source.blocks(blocks // 2, 2 * blocks), quick
        while source.random.random() < 0.97:
            history = history + source.blocks(1, 3)
            if source.random.random() < 0.2:
                pace = source.random.choice((quick, slow))
            pauses.append(pace * source.random.lognormvariate(0, 0.6))
            yield history

    pauses: list[float] = []
    return _interleave(count, session, pauses.pop)


def few_long_agents() -> Requests:
    return _paced_agents(_Source(13), 2_500, blocks=100, quick=5, slow=60)


def many_short_agents() -> Requests:
    return _paced_agents(_Source(14), 8_000, blocks=10, quick=40, slow=250)


def documents() -> Requests:
    return _documents(_Source(4), 8_000)


def zipf() -> Requests:
    source = _Source(5)
    return source.popular([source.blocks(1, 1) for _ in range(50_000)], 60_000)


def scans() -> Requests:
    """Chat, interrupted by batch jobs whose blocks are never seen again."""
    source = _Source(6)
    requests: Requests = []
    for index, request in enumerate(_chat(source, 4_000, [[]], stay=0.7, pause=60), start=1):
        requests.append(request)
        if index % 500 == 0:
            requests += [source.blocks(20, 40) for _ in range(150)]
    return requests


def loop() -> Requests:
    source = _Source(7)
    return [source.blocks(5, 15) for _ in range(500)] * 16


def _sweeps(prompts: Requests, laps: int) -> Requests:
    """Forwards and backwards in turn, which looks like one long prompt that is put in chunks."""
    return (prompts + prompts[::-1]) * (laps // 2)


def key_sweeps() -> Requests:
    source = _Source(15)
    return _sweeps([source.blocks(1, 1) for _ in range(3_000)], 30)


def document_sweeps() -> Requests:
    source = _Source(16)
    return _sweeps([source.blocks(2, 30) for _ in range(600)], 20)


def used_twice() -> Requests:
    return _used_twice(_Source(8), 10_000, longest_pause=500)


def frequency_then_recency() -> Requests:
    source = _Source(9)
    return _documents(source, 3_000) + _used_twice(source, 6_000, longest_pause=500)


def recency_then_frequency() -> Requests:
    source = _Source(10)
    return _used_twice(source, 6_000, longest_pause=500) + _documents(source, 3_000)


def moving_favourites() -> Requests:
    """What was popular is dropped all at once, five times."""
    source = _Source(11)
    return [request for _ in range(6) for request in _documents(source, 1_200)]


def short_chat() -> Requests:
    """Over before there is much to learn from."""
    return _chat(_Source(12), 500, [[]], stay=0.7, pause=30)


WORKLOADS: dict[str, Callable[[], Requests]] = {
    workload.__name__: workload
    for workload in (
        chat,
        system_prompts,
        agents,
        few_long_agents,
        many_short_agents,
        documents,
        zipf,
        scans,
        loop,
        key_sweeps,
        document_sweeps,
        used_twice,
        frequency_then_recency,
        recency_then_frequency,
        moving_favourites,
        short_chat,
    )
}


def write_trace(requests: Requests, path: Path | str) -> None:
    """Writes Mooncake's JSONL, with the one field that a replay reads."""
    with open(path, "w", encoding="utf-8") as trace:
        trace.writelines(json.dumps({"hash_ids": request}) + "\n" for request in requests)


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a synthetic workload as a trace.")
    parser.add_argument("name", choices=WORKLOADS)
    parser.add_argument("file", type=Path)
    arguments = parser.parse_args()
    write_trace(WORKLOADS[arguments.name](), arguments.file)


if __name__ == "__main__":
    main()
