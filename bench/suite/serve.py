"""First-token time and requests a second of `vllm serve`, on conversations that overflow its cache.

A machine's speed drifts by more than the targets allow. So all the engines run at once, idle but
for one, and take turns at each round: the next request of each of two conversations. A
conversation's first turn is the case in which nothing hits.
"""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from math import log, sqrt
from operator import truediv
from statistics import fmean, geometric_mean, median, quantiles, stdev

from bench.harness.options import BenchError, Options
from bench.harness.report import OURS, Figure, Row, Target
from bench.harness.worker import Worker
from bench.serving import engines
from bench.serving.chat import Chat, Messages, Round
from bench.serving.engines import CONVERSATIONS, LIMIT, NO_STORE, NPUKIT, PEERS, Engine

AT_ONCE = 2
LATER_TURNS = 5
MORE_FIRST_TURNS = 12  # Rounds, for the two engines whose difference has a target.
DOCUMENT_SENTENCES, QUESTION_SENTENCES, ANSWER_TOKENS = 30, 2, 8

LATER, FIRST = "later turns", "first turns"

Rounds = dict[int, Round]  # By number. Rounds of one number had the same requests.


class Trial:
    """Gives the same rounds to each engine that still works, and keeps the results."""

    def __init__(self) -> None:
        self.chats: dict[str, Worker[Chat]] = {}
        self.errors: dict[str, str] = {}
        self.rounds: dict[tuple[str, str], Rounds] = defaultdict(dict)  # By case and engine.
        self._random = random.Random(0)
        self._number = 0

    def new_conversation(self) -> Messages:
        """It differs from every other within its first block."""
        document = f"{self._random.randrange(10**8):08} is the stock list."
        return [{"role": "system", "content": document + self._text(DOCUMENT_SENTENCES)}]

    def take_turn(self, case: str, conversations: Sequence[Messages], who: Sequence[str]) -> None:
        """The conversations go on with the answers of the first in `who`."""
        for messages in conversations:
            question = f"Now{self._text(QUESTION_SENTENCES)} Which shelf is the fullest?"
            messages.append({"role": "user", "content": question})
        self._number += 1
        names = [name for name in self.chats if name in who]
        first = self._number % len(names)
        for name in names[first:] + names[:first]:
            try:
                result = self.chats[name].call(Chat.ask_each, conversations)
                self.rounds[case, name][self._number] = result
            except BenchError as error:
                self.drop(name, error)
        replies = self.rounds[case, who[0]][self._number].replies
        for messages, reply in zip(conversations, replies, strict=True):
            messages.append({"role": "assistant", "content": reply.text})

    def drop(self, name: str, error: BenchError) -> None:
        """The run can go on without a peer."""
        if name in (OURS, LIMIT.name, NO_STORE.name):
            raise BenchError(f"{name}: {error}")
        self.chats.pop(name, None)
        self.errors[name] = str(error)

    def _text(self, sentences: int) -> str:
        draw = self._random.randrange
        return "".join(
            f" {draw(10, 100)} jars are on shelf {draw(10, 100)}." for _ in range(sentences)
        )


def _converse(trial: Trial, quick: bool) -> None:
    conversations = [trial.new_conversation() for _ in range(CONVERSATIONS)]
    groups = [conversations[at : at + AT_ONCE] for at in range(0, CONVERSATIONS, AT_ONCE)]
    caching = [LIMIT.name, *(name for name in trial.chats if name != NO_STORE.name)]
    for turn, case in enumerate([FIRST] + [LATER] * (1 if quick else LATER_TURNS)):
        for index, group in enumerate(groups):
            # The engine with no store keeps nothing and is slow, so one round a turn will do.
            has_all = case == FIRST or quick or index == turn % len(groups)
            who = [*caching, NO_STORE.name] if has_all else caching
            # The first round of each case pays for what an engine sets up on first use.
            trial.take_turn("warm-up" if turn < 2 and index == 0 else case, group, who)
    for _ in range(0 if quick else MORE_FIRST_TURNS):
        group = [trial.new_conversation() for _ in range(AT_ONCE)]
        trial.take_turn(FIRST, group, [NO_STORE.name, OURS])


def _shares(rounds: Rounds, baseline: Rounds) -> list[float]:
    return [baseline[number].seconds / result.seconds for number, result in rounds.items()]


def _ratio(ratios: Sequence[float]) -> Figure:
    """The geometric mean, with two standard errors."""
    mean = geometric_mean(ratios)
    return Figure(mean, "x", f"+- {2 * mean * stdev(map(log, ratios)) / sqrt(len(ratios)):.3f}")


def _speed(results: Sequence[Round], of: str = "") -> Figure:
    return Figure(AT_ONCE / fmean(result.seconds for result in results), "requests/s", of)


def _rows(trial: Trial, engine: Engine) -> Iterator[Row]:
    name = engine.name
    for case, base, least in (LATER, LIMIT, 0.9), (FIRST, NO_STORE, 0.97):
        base = engine.limit or base  # Where nothing hits, a limit is an engine with no store.
        rounds, baseline = trial.rounds[case, name], trial.rounds[case, base.name]
        row = Row(f"{case}: {len(rounds)} rounds", _speed(list(rounds.values())))
        if engine is not base:
            row = replace(
                row,
                baseline=_speed([baseline[number] for number in rounds], base.name),
                comparison=_ratio(_shares(rounds, baseline)),
                target=Target("comparison", ">=", least) if name == OURS else None,
            )
        yield row

        replies = [reply for result in rounds.values() for reply in result.replies]
        waits = [1e3 * reply.first_token_seconds for reply in replies]
        yield Row("  first token, median", Figure(median(waits), "ms"))
        slowest = quantiles(waits, n=100, method="inclusive")[-1]
        yield Row("  first token, 99th percentile", Figure(slowest, "ms"))
        prompt = sum(reply.prompt_tokens for reply in replies)
        cached = 100 * sum(reply.cached_tokens for reply in replies) / prompt
        if cached and (case == FIRST or engine is NO_STORE):
            raise BenchError(f"{name} had {cached:.1f}% hits in {case}, where none should be")
        mean = Figure(prompt / len(replies), "tokens", "a prompt")
        yield Row("  tokens not computed", Figure(cached, "%"), mean)

    right = trial.rounds[LATER, LIMIT.name]
    same = [
        reply.text == other.text
        for number, result in trial.rounds[LATER, name].items()
        for reply, other in zip(result.replies, right[number].replies, strict=True)
    ]
    # Batches of other shapes round differently, which can tip a near tie between two tokens.
    if sum(same) < 0.8 * len(same):
        raise BenchError(f"only {sum(same)} of {len(same)} answers of {name} are right")
    yield Row("answers that are the limit's", Figure(sum(same), of=f"of {len(same)}"))


def _against(trial: Trial, peer: Engine) -> Row:
    """Each counts as a share of the limit on its own release of vLLM."""
    ours, theirs = (
        _shares(trial.rounds[LATER, engine.name], trial.rounds[LATER, (engine.limit or LIMIT).name])
        for engine in (NPUKIT, peer)
    )
    return Row(
        f"{LATER}: share of the limit",
        Figure(geometric_mean(ours)),
        Figure(geometric_mean(theirs), of=peer.name),
        _ratio(list(map(truediv, ours, theirs))),
        Target("comparison", ">=", 1),
    )


def run(options: Options) -> Iterator[Row]:
    chosen = [NPUKIT, LIMIT, NO_STORE]
    for engine in [NPUKIT, *(PEERS if options.peers else ())]:
        if not engine.python.exists():
            yield Row("serving", store=engine.name, skipped="`./run bench serve` installs vLLM")
            if engine is NPUKIT:
                return
        elif engine in PEERS:
            chosen += filter(None, [engine, engine.limit])
    model, trial = engines.fetch_model(), Trial()
    with ExitStack() as stack:
        starting = {}
        for engine in chosen:
            try:
                starting[engine.name] = stack.enter_context(engine.start(model))
            except BenchError as error:
                trial.drop(engine.name, error)
        for name, when_ready in starting.items():
            try:
                chat = when_ready().start(Chat, engines.PORT, ANSWER_TOKENS)
                trial.chats[name] = stack.enter_context(chat)
            except BenchError as error:
                trial.drop(name, error)
        _converse(trial, options.quick)

    working = [e for e in chosen if {e.name, (e.limit or LIMIT).name}.isdisjoint(trial.errors)]
    for engine in working:
        yield from (replace(row, store=engine.name) for row in _rows(trial, engine))
        if engine is NPUKIT:
            yield from (_against(trial, peer) for peer in working if peer in PEERS)
    for name, message in trial.errors.items():
        yield Row("serving", store=name, error=message)
