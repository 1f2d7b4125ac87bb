"""A client of one engine's chat route. It runs in that engine's sandbox."""

import json
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.client import HTTPConnection
from itertools import count

from bench.harness.options import BenchError

Messages = list[dict[str, str]]

# As on a busy server, a request then arrives in the middle of another's step. Requests that are
# sent at once race for the first batch, which a slower look-up wins.
_SECONDS_APART = 0.1


@dataclass(frozen=True)
class Reply:
    first_token_seconds: float
    text: str
    prompt_tokens: int
    cached_tokens: int  # From the engine's own cache or from a store.


@dataclass(frozen=True)
class Round:
    seconds: float
    replies: list[Reply]


class Chat:
    def __init__(self, port: int, answer_tokens: int) -> None:
        self._port = port
        self._settings = {
            "max_tokens": answer_tokens,
            "ignore_eos": True,
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True},
            "return_token_ids": True,
        }

    def ask_each(self, conversations: Sequence[Messages]) -> Round:
        with ThreadPoolExecutor(len(conversations)) as users:
            start = time.perf_counter()
            delays = count(0, _SECONDS_APART)
            replies = list(users.map(self._ask, conversations, delays))
            return Round(time.perf_counter() - start, replies)

    def _ask(self, messages: Messages, delay: float) -> Reply:
        time.sleep(delay)
        body = json.dumps({"messages": messages, **self._settings})
        connection = HTTPConnection("127.0.0.1", self._port)
        start = time.perf_counter()
        connection.request(
            "POST", "/v1/chat/completions", body, {"Content-Type": "application/json"}
        )
        with connection.getresponse() as response:
            lines = [(time.perf_counter() - start, line) for line in response if line.strip()]
        connection.close()
        events = [(at, json.loads(line[6:])) for at, line in lines if line.startswith(b"data: {")]
        if not events or not (usage := events[-1][1].get("usage")):
            raise BenchError(f"a request failed: {b''.join(line for _, line in lines[-2:])!r}")
        choices = [(at, choice) for at, event in events for choice in event["choices"]]
        return Reply(
            next(at for at, choice in choices if choice.get("token_ids")),
            "".join(choice["delta"].get("content") or "" for _, choice in choices),
            usage["prompt_tokens"],
            (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
        )
