"""Starts a directory and three agents on loopback, and shows a remote hit and a host's loss."""

import argparse
import json
import os
import random
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

import npukit
from npukit.directory import Directory

COMMAND = Path(sys.executable).with_name("npukit")
BLOCKS, BLOCK_BYTES = 32, 1 << 20


class Host:
    """A pool with its agent. The client needs only the pool's name to see the whole cluster."""

    def __init__(self, name: str, directory: Directory, stack: ExitStack, *more: str) -> None:
        pool = f"demo-{os.getpid()}-{name}"
        self.client = stack.enter_context(npukit.Store(pool, size="128M"))
        stack.callback(npukit.destroy_pool, pool, force=True)
        flags = ["--pool", pool, "--name", name, "--cluster", directory.url]
        # A busy machine must not turn the demo's hits into misses.
        flags += ["--lookup-timeout", "1s", "--http", "127.0.0.1:0", "--json", *more]
        self.agent = subprocess.Popen([COMMAND, "serve", *flags], stdout=subprocess.PIPE)
        stack.callback(self.kill)
        assert self.agent.stdout is not None
        if not (started := self.agent.stdout.readline()):
            raise npukit.Error(f"the agent of {name} did not start")
        self.name, self.http = name, json.loads(started)["http"]

    def kill(self) -> None:
        self.agent.kill()
        self.agent.wait()

    def read(self, prefix: dict[str, bytes]) -> int:
        """Reports a read of the blocks, and gives the number that came back right."""
        outs = [bytearray(BLOCK_BYTES) for _ in prefix]
        start = time.perf_counter()
        hits = sum(self.client.get_into_batch(prefix, outs))
        milliseconds = (time.perf_counter() - start) * 1e3
        right = sum(out == block for out, block in zip(outs, prefix.values(), strict=True))
        print(f"   {hits} of {len(prefix)} blocks in {milliseconds:.1f} ms, {hits - right} wrong")
        return right

    def show_cluster(self) -> None:
        for host in self.client.hosts():
            print(f"   {host.name}: rank {host.rank} at {host.address}")


def wait_for(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 30
    while not condition():
        if time.monotonic() > deadline:
            raise npukit.TimedOutError(f"waited in vain for {what}")
        time.sleep(0.02)


def compute(name: str) -> dict[str, bytes]:
    return {f"{name}/{number}": os.urandom(BLOCK_BYTES) for number in range(BLOCKS)}


def start(stack: ExitStack) -> list[Host]:
    os.environ["NPUKIT_SECRET"] = secrets.token_hex(32)
    os.environ.pop("NPUKIT_SECRET_FILE", None)
    directory = stack.enter_context(Directory("127.0.0.1", 0))
    print(f"1. Three hosts join the directory at {directory.url}, pid {directory.pid}:")
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="npukit-demo-"))
    hosts = [Host(name, directory, stack) for name in ("alpha", "beta")]
    hosts.append(Host("gamma", directory, stack, "--disk", folder, "--disk-size", "64M"))
    wait_for("the agents", lambda: all(h.client.agent_status().stats.peers == 2 for h in hosts))
    hosts[0].show_cluster()
    return hosts


def answer(model: npukit.Store, prompt: int) -> None:
    """Does what an engine's connector does for a prompt of 8 blocks of 128 tokens."""
    keys = [f"{prompt}/{number}" for number in range(8)]
    blocks = [bytearray(64 << 10) for _ in keys]
    found = model.longest_prefix(keys)
    loaded = [*model.get_into_batch(keys[:found], blocks[:found]), False].index(False)
    model.put_batch(keys[loaded:], blocks[loaded:])
    model.count_tokens(128 * len(keys), 128 * loaded)


def keep_running(hosts: list[Host], stack: ExitStack) -> NoReturn:
    print("2. Two models take made-up prompts until Ctrl-C. Let Prometheus scrape:")
    models = []
    for host in hosts:
        print(f"   {host.name}: http://{host.http}/metrics, pid {host.agent.pid}", flush=True)
        models += [stack.enter_context(host.client.namespace(name)) for name in ("chat", "code")]
    models[1].set_limits(quota="2M")  # It is too small, so that `code` misses by eviction.
    while True:
        answer(random.choice(models), int(random.expovariate(1 / 20)))
        time.sleep(0.02)


def show(hosts: list[Host]) -> bool:
    alpha, _, gamma = hosts
    print("2. alpha stores two prefixes: a chat once, and a system prompt with a replica on beta.")
    chat, prompt = compute("chat"), compute("prompt")
    beta_rank = hosts[1].client.agent_status().rank
    alpha.client.put_batch(chat, chat.values())
    alpha.client.put_batch(prompt, prompt.values(), replicas=2, preferred_ranks=[beta_rank])
    wait_for("the keys", lambda: gamma.client.longest_prefix(chat) == BLOCKS)
    print("3. gamma has neither, and reads the chat from alpha's memory:")
    results = [gamma.read(chat)]

    print("4. alpha's agent is killed. gamma gets the prompt from beta, and the chat is a miss:")
    alpha.kill()
    results += [gamma.read(prompt), gamma.read(chat)]
    print("5. Within three seconds the directory drops alpha:")
    wait_for("alpha's lease to end", lambda: len(gamma.client.hosts()) == 2)
    gamma.show_cluster()
    return results == [BLOCKS, BLOCKS, 0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traffic", action="store_true", help="run on, for a dashboard to watch")
    has_traffic = parser.parse_args().traffic
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with ExitStack() as stack:
        try:
            hosts = start(stack)
            if has_traffic:
                keep_running(hosts, stack)
            succeeded = show(hosts)
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # Cleaning up takes only a moment.
    print("6. The agents, the directory and the pools are gone.")
    return 0 if succeeded else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except npukit.Error as error:
        sys.exit(f"npukit: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
