"""Starts a directory and three agents on loopback, and shows a remote hit and a host's loss."""

import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import npukit
from npukit.directory import Directory

COMMAND = Path(sys.executable).with_name("npukit")
BLOCKS, BLOCK_BYTES = 32, 1 << 20


class Host:
    """A pool with its agent. The client needs only the pool's name to see the whole cluster."""

    def __init__(self, name: str, directory: Directory, stack: ExitStack) -> None:
        pool = f"demo-{os.getpid()}-{name}"
        self.client = stack.enter_context(npukit.Store(pool, size="128M"))
        stack.callback(npukit.destroy_pool, pool, force=True)
        flags = ["--pool", pool, "--name", name, "--cluster", directory.url]
        # A busy machine must not turn the demo's hits into misses.
        flags += ["--lookup-timeout", "1s"]
        self.agent = subprocess.Popen([COMMAND, "serve", *flags], stdout=subprocess.DEVNULL)
        stack.callback(self.kill)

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


def show(stack: ExitStack) -> bool:
    os.environ["NPUKIT_SECRET"] = secrets.token_hex(32)
    os.environ.pop("NPUKIT_SECRET_FILE", None)
    directory = stack.enter_context(Directory("127.0.0.1", 0))
    print(f"1. Three hosts join the directory at {directory.url}:")
    hosts = [Host(name, directory, stack) for name in ("alpha", "beta", "gamma")]
    alpha, _, gamma = hosts
    wait_for("the agents", lambda: all(h.client.agent_status().stats.peers == 2 for h in hosts))
    alpha.show_cluster()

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
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with ExitStack() as stack:
        try:
            succeeded = show(stack)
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
