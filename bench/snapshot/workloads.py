"""Made-up jobs. `python -m bench.snapshot.workloads EVENTS FILE` writes the benchmark's."""

import pickle
import random
import sys
from pathlib import Path

from bench.snapshot.allocator import MIB, Allocator, Block, Record, Stack

_PACKAGES = "/opt/venv/lib/python3.11/site-packages"


def called_from(name: str, line: int) -> Stack:
    """A stack whose own frame is `/job/train.py:LINE NAME`."""
    return [
        {"filename": f"{_PACKAGES}/torch/nn/functional.py", "line": 2450, "name": "linear"},
        {"filename": "/job/train.py", "line": line, "name": name},
        {"filename": "/job/main.py", "line": 12, "name": "<module>"},
    ]


def training(
    *, steps: int = 30, leak: int = 0, weights: int = 40, capacity: int = 1 << 50
) -> Record:
    """Weights, optimizer state, a cache that warms up, and activations. It ends within a step."""
    allocator = Allocator(capacity=capacity)
    for _ in range(weights):
        allocator.allocate(4 * MIB, called_from("build_model", 20))
    for step in range(steps):
        activations = [
            allocator.allocate((3 + step % 3) * MIB, called_from("forward", 41)) for _ in range(12)
        ]
        if None in activations or step == steps - 1:
            break
        if leak and not allocator.allocate(leak, called_from("log_loss", 77)):
            break
        for block in reversed(activations):
            assert block is not None
            allocator.free(block)
        for _ in range(10 if step == 0 else 0):
            allocator.allocate(2 * MIB, called_from("optimizer_step", 55))
        if step < steps // 3:
            allocator.allocate(MIB // 2, called_from("warm_up", 63))
    return allocator.snapshot()


def fragmenting() -> Record:
    """Every other block is freed, and then a request fits in none of the holes."""
    allocator = Allocator(capacity=400 * MIB)
    blocks = [allocator.allocate(4 * MIB - 512, called_from("batch", 30)) for _ in range(100)]
    for block in filter(None, blocks[::2]):
        allocator.free(block)
    allocator.allocate(64 * MIB, called_from("attention", 90))
    return allocator.snapshot()


def _call_tree(rng: random.Random, count: int) -> list[Stack]:
    """Stacks of 20 to 40 frames that share their outer frames, as a model's do."""

    def frame() -> Record:
        package = rng.choice(["torch/nn/modules", "torch_npu/npu", "server/model", "server/sched"])
        filename = f"{_PACKAGES}/{package}/part{rng.randrange(8)}.py"
        return {
            "filename": filename,
            "line": rng.randrange(1, 3000),
            "name": rng.choice(["forward", "run", "call"]),
        }

    stacks = [[frame() for _ in range(40)]]
    while len(stacks) < count:
        depth = rng.randint(20, 40)
        outer = rng.choice(stacks)[-(depth - rng.randint(1, 4)) :]
        stacks.append([frame() for _ in range(depth - len(outer))] + outer)
    return stacks


def serving(events: int) -> Record:
    """Decoding steps of varying batch size on two streams, until there are about `events`."""
    rng = random.Random(0)
    allocator = Allocator()
    stacks = _call_tree(rng, 250)
    for _ in range(300):
        allocator.allocate(
            rng.choice([16384, 4 * MIB, 24 * MIB, 96 * MIB]), rng.choice(stacks[:10])
        )
    operators = [(stack, 1 << rng.randint(2, 16)) for stack in stacks[50:]]
    live: list[Block] = []
    while len(allocator.events) < events:
        tokens = rng.choice([1, 4, 16, 64, 256, rng.randint(1, 4096)])
        for stack, width in operators:
            live += filter(
                None, [allocator.allocate(tokens * width, stack, stream=rng.random() < 0.05)]
            )
            if len(live) > 60:
                allocator.free(live.pop(rng.randrange(60)), rng.choice(stacks[10:50]))
        if rng.random() < 0.05:
            allocator.empty_cache()
    return allocator.snapshot()


if __name__ == "__main__":
    Path(sys.argv[2]).write_bytes(pickle.dumps(serving(int(sys.argv[1])), protocol=4))
