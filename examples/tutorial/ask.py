"""Asks a vLLM server on this machine about a long text, and says how much of it was cached."""

import argparse
import json
import time
from http.client import HTTPConnection
from pathlib import Path

START_SECONDS = 300
TEXT = (Path(__file__).parents[2] / "LICENSE").read_text()[:5000]


def connect(port: int) -> HTTPConnection:
    """Waits until the engine has started."""
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        connection = HTTPConnection("127.0.0.1", port)
        try:
            connection.request("GET", "/health")
            connection.getresponse().read()
            return connection
        except ConnectionError:
            time.sleep(0.5)
    raise SystemExit(f"No engine answers on port {port}. Its log may say why.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    connection = connect(parser.parse_args().port)
    question = {"role": "user", "content": f"{TEXT}\n\nWhich licence is this?"}
    body = json.dumps({"messages": [question], "max_tokens": 1, "temperature": 0})

    started = time.monotonic()
    connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
    reply = json.load(connection.getresponse())
    seconds = time.monotonic() - started
    if "usage" not in reply:
        raise SystemExit(f"The engine refused: {reply}")
    usage = reply["usage"]
    cached = (usage["prompt_tokens_details"] or {}).get("cached_tokens", 0)
    print(f"{cached} of {usage['prompt_tokens']} prompt tokens came from the cache")
    print(f"The first token took {seconds:.2f} s")


if __name__ == "__main__":
    main()
