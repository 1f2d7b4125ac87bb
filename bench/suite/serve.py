"""First-token time and requests a second of `vllm serve`, on conversations that overflow its cache.

A machine's speed drifts by more than the targets allow. So all the engines run at once, idle but
for one, and take turns at each round: the next request of two conversations, sent together. A
conversation's first turn is the case in which nothing hits.
"""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from statistics import median, quantiles

from bench.harness.options import BenchError, Options
from bench.harness.report import OURS, Figure, Row, Target, paired
from bench.harness.worker import Worker
from bench.serving import engines
from bench.serving.chat import Chat, Messages, Round
from bench.serving.engines import CONVERSATIONS, LIMIT, NO_STORE, NPUKIT, PEERS, Engine

AT_ONCE = 2
LATER_TURNS = 6
MORE_FIRST_TURNS = 16  # Rounds, for the two engines whose difference has a target.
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

    def take_turn(
        self, case: str, conversations: Sequence[Messages], only: Sequence[str] = ()
    ) -> None:
        for messages in conversations:
            question = f"Now{self._text(QUESTION_SENTENCES)} Which shelf is the fullest?"
            messages.append({"role": "user", "content": question})
        self._number += 1
        names = [name for name in self.chats if name in only or not only]
        first = self._number % len(names)
        for name in names[first:] + names[:first]:
            try:
                result = self.chats[name].call(Chat.ask_together, conversations)
                self.rounds[case, name][self._number] = result
            except BenchError as error:
                self.drop(name, error)
        replies = self.rounds[case, NO_STORE.name][self._number].replies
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
    # The first round of each case pays for what an engine sets up on first use.
    for turn, case in enumerate([FIRST] + [LATER] * (1 if quick else LATER_TURNS)):
        for index, group in enumerate(groups):
            trial.take_turn("warm-up" if turn < 2 and index == 0 else case, group)
    for _ in range(0 if quick else MORE_FIRST_TURNS):
        group = [trial.new_conversation() for _ in range(AT_ONCE)]
        trial.take_turn(FIRST, group, only=[NO_STORE.name, OURS])


def _speeds(trial: Trial, case: str, engine: Engine) -> dict[int, float]:
    return {n: AT_ONCE / result.seconds for n, result in trial.rounds[case, engine.name].items()}


def _shares_of_limit(trial: Trial, engine: Engine) -> list[float]:
    limit = _speeds(trial, LATER, engine.limit or LIMIT)
    return [speed / limit[n] for n, speed in _speeds(trial, LATER, engine).items()]


def _rows(trial: Trial, engine: Engine) -> Iterator[Row]:
    name = engine.name
    for case, base, least in (LATER, LIMIT, 0.9), (FIRST, NO_STORE, 0.97):
        base = engine.limit or base  # Where nothing hits, a limit is an engine with no store.
        rounds, baseline = trial.rounds[case, name], _speeds(trial, case, base)
        pairs = [(speed, baseline[n]) for n, speed in _speeds(trial, case, engine).items()]
        if engine is base:
            yield Row(f"{case}: throughput", Figure(median(baseline.values()), "requests/s"))
        else:
            target = Target("comparison", ">=", least) if name == OURS else None
            yield paired(f"{case}: throughput", pairs, "requests/s", base.name, target)
            low, _, high = quantiles((ours / theirs for ours, theirs in pairs), method="inclusive")
            spread = Figure(100 * (high - low), "%", f"in {len(pairs)} rounds")
            yield Row(f"{case}: interquartile range of that ratio", spread)

        replies = [reply for result in rounds.values() for reply in result.replies]
        waits = [1e3 * reply.first_token_seconds for reply in replies]
        yield Row(f"{case}: first token, median", Figure(median(waits), "ms"))
        slowest = quantiles(waits, n=100, method="inclusive")[-1]
        yield Row(f"{case}: first token, 99th percentile", Figure(slowest, "ms"))
        prompt = sum(reply.prompt_tokens for reply in replies)
        cached = 100 * sum(reply.cached_tokens for reply in replies) / prompt
        if cached and (case == FIRST or name == NO_STORE.name):
            raise BenchError(f"{name} had {cached:.1f}% hits in {case}, where none should be")
        mean = Figure(prompt / len(replies), "tokens", "a prompt")
        yield Row(f"{case}: tokens not computed", Figure(cached, "%"), mean)

    same = [
        reply.text == plain.text
        for number, result in trial.rounds[LATER, name].items()
        for reply, plain in zip(
            result.replies, trial.rounds[LATER, NO_STORE.name][number].replies, strict=True
        )
    ]
    # Batches of other shapes round differently, which can tip a near tie between two tokens.
    if sum(same) < 0.8 * len(same):
        raise BenchError(f"only {sum(same)} of {len(same)} answers of {name} are right")
    yield Row("answers that are those of no store", Figure(sum(same), of=f"of {len(same)}"))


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
        for peer in working if engine is NPUKIT else ():
            if peer in PEERS:
                shares = zip(*(_shares_of_limit(trial, e) for e in (engine, peer)), strict=True)
                work, level = f"{LATER}: share of the limit", Target("comparison", ">=", 1)
                yield paired(work, list(shares), "", peer.name, level)
    for name, message in trial.errors.items():
        yield Row("serving", store=name, error=message)
