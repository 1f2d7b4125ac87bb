"""What a put and a look-up cost the directory, with 4 hosts and with 40, in network namespaces."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import npukit
from npukit.directory import Directory

from bench.harness.cluster import Agent, server_counters
from bench.harness.keys import block_key
from bench.harness.options import BenchError, Options
from bench.harness.pool import run_program
from bench.harness.report import Figure, Row, Target
from bench.harness.worker import Launcher

FEW, MANY = 4, 40
BLOCKS, BATCH, ROOM = 40_960, 64, 64  # Each host's room is one batch, so every put evicts.
FLAT = Target("comparison", "<=", 1.1)
HUB = "10.77.0.254"


class Hub:
    def __init__(self) -> None:
        self.directory = Directory(HUB, 6379, insecure=True)

    def counters(self) -> list[float]:
        """Commands, bytes and the server's CPU seconds so far, and the time."""
        totals = server_counters(self.directory.url)
        traffic = totals["total_net_input_bytes"] + totals["total_net_output_bytes"]
        with open(f"/proc/{self.directory.pid}/schedstat") as times:
            cpu_seconds = int(times.read().split()[0]) / 1e9
        return [totals["total_commands_processed"], traffic, cpu_seconds, time.monotonic()]


class Host(Agent):
    def __init__(self) -> None:
        self.store = npukit.Store(size=ROOM * 64)
        self.store.serve(cluster=f"redis://{HUB}", listen="auto", secret="bench", lookup_timeout=5)

    def put(self, first: int) -> None:
        self.store.put_batch(map(block_key, range(first, first + BATCH)), [bytes(64)] * BATCH)
        time.sleep(0.003)  # Or the agent would skip values that came and went between two polls.

    def look_up(self, first: int) -> None:
        if not all(self.store.exists_batch(map(block_key, range(first, first + BATCH)))):
            raise BenchError(f"a key on another host was not found: {self.store.agent_status()}")


@contextmanager
def _namespace(name: str, hub: str | None = None, number: int = 0) -> Iterator[Launcher]:
    """The hub has a bridge, and each other namespace a link to it. None reaches any further."""
    run_program(["ip", "netns", "add", name])
    try:
        commands = [f"-n {name} link set lo up"]
        if hub is None:
            # Without an address of its own, a bridge takes another as links are added.
            commands += [f"-n {name} link add net address 02:00:00:00:00:fe type bridge"]
        else:
            commands += [
                f"-n {name} link add net type veth peer name to{number} netns {hub}",
                f"-n {hub} link set to{number} master net up",
            ]
        address = HUB if hub is None else f"10.77.0.{number}"
        commands += [f"-n {name} address add {address}/24 dev net", f"-n {name} link set net up"]
        for command in commands:
            run_program(["ip", *command.split()])
        yield Launcher(
            ["ip", "netns", "exec", name, sys.executable], {**os.environ, "NPUKIT_POOL": name}
        )
    finally:
        run_program(["ip", "netns", "delete", name])
        with suppress(npukit.NotFoundError):  # It is there only if its host was killed.
            npukit.destroy_pool(name, force=True)


def _costs(count: int, blocks: int) -> dict[str, list[float]]:
    """Commands, bytes and CPU seconds for each unit of work, less the idle hosts' share."""
    prefix = f"npukit-bench-{os.getpid()}"
    with ExitStack() as stack:
        hub = stack.enter_context(stack.enter_context(_namespace(prefix)).start(Hub))
        hosts = []
        for number in range(1, count + 1):
            launcher = stack.enter_context(_namespace(f"{prefix}-{number}", prefix, number))
            hosts.append(stack.enter_context(launcher.start(Host)))
        hosts[0].call(Host.wait_until_quiet, peers=count - 1)

        def spent(work: Callable[[], object]) -> list[float]:
            before = hub.call(Hub.counters)
            work()
            time.sleep(1)  # Retractions are batched.
            return [now - then for now, then in zip(hub.call(Hub.counters), before, strict=True)]

        def put_all() -> None:
            for turn in range(blocks // BATCH):
                hosts[turn % count].call(Host.put, turn * BATCH)

        def look_up_all() -> None:
            for turn in range(blocks // BATCH):
                hosts[turn % (count - 1)].call(Host.look_up, blocks - BATCH)

        *idle, idle_seconds = spent(lambda: time.sleep(3))
        costs = {"a host's idle second": [amount / idle_seconds / count for amount in idle]}
        for name, work in (("a key put and evicted", put_all), ("a key looked up", look_up_all)):
            *busy, seconds = spent(work)
            costs[name] = [
                (amount - rest * seconds / idle_seconds) / blocks
                for amount, rest in zip(busy, idle, strict=True)
            ]
        return costs


def run(options: Options) -> Iterator[Row]:
    if os.geteuid() != 0:
        yield Row(f"{FEW} and {MANY} hosts", skipped="making network namespaces needs root")
        return
    blocks = 4 * MANY * BATCH if options.quick else BLOCKS
    few, many = _costs(FEW, blocks), _costs(MANY, blocks)
    for work in few:
        for at, (unit, scale) in enumerate((("commands", 1), ("bytes", 1), ("us of CPU", 1e6))):
            yield Row(
                f"{work}, {MANY} hosts",
                Figure(many[work][at] * scale, unit),
                Figure(few[work][at] * scale, unit, f"with {FEW}"),
                Figure(many[work][at] / few[work][at], "x"),
                FLAT if at < 2 else None,
            )
