"""Made-up jobs with the stacks that PyTorch records."""

from collections.abc import Iterator
from contextlib import contextmanager

from bench.snapshot.allocator import MIB, Allocator, Block, Record, Stack

TORCH = "/venv/site-packages/torch"
MODULE_CALL = (f"{TORCH}/nn/modules/module.py", 1750, "_call_impl")
MAIN = ("/job/train.py", 90, "<module>")
ENGINE = ("??", 0, "torch::autograd::Engine::evaluate_function(GraphTask&)")
LAYERS = 12
Caller = tuple[str, int, str]


def inside(*callers: Caller) -> Stack:
    """A stack of (file, line, name), innermost first."""
    return [dict(zip(("filename", "line", "name"), caller, strict=True)) for caller in callers]


def in_loop(line: int, *inner: Caller) -> Stack:
    return inside(*inner, ("/job/train.py", line, "train"), MAIN)


class Job:
    """Each layer has 4 MiB of weights, 2 MiB of activations and 8 MiB of optimizer state."""

    def __init__(self, *, cpp_frames: bool = False) -> None:
        self.allocator = Allocator(npu=False, expandable=True)
        self.engine = inside(ENGINE) if cpp_frames else []
        self.annotations: list[Record] = []
        self.gradients: list[Block] = []
        self.state: list[Block] = []
        for _ in range(LAYERS):
            self.take(4, inside((MODULE_CALL[0], 900, "_apply"), ("/job/train.py", 80, "<module>")))

    def take(self, mib: int, frames: Stack) -> Block:
        block = self.allocator.allocate(mib * MIB, frames)
        assert block is not None
        return block

    def free(self, *blocks: Block) -> None:
        for block in blocks:
            self.allocator.free(block)

    @contextmanager
    def marked(self, name: str) -> Iterator[None]:
        """As record_function. Event N has the time 10 N."""
        for stage, early in (("START", 2), ("END", 5)):
            time = 10 * len(self.allocator.events) - early + 100
            self.annotations.append({"name": name, "stage": stage, "device": 0, "time_us": time})
            if stage == "START":
                yield

    def forward(self, line: int = 11) -> list[Block]:
        activations = [self.take(2, in_loop(line, ("/job/model.py", 40, "forward"), MODULE_CALL))]
        layer = [MODULE_CALL, ("/job/model.py", 42, "forward"), MODULE_CALL]
        for _ in range(LAYERS - 1):
            scratch = self.take(2, in_loop(line, ("/job/model.py", 20, "forward"), *layer))
            activations.append(
                self.take(2, in_loop(line, ("/job/model.py", 21, "forward"), *layer))
            )
            self.free(scratch)
        return activations

    def backward(self, activations: list[Block]) -> None:
        flowing = self.take(2, in_loop(13, (f"{TORCH}/_tensor.py", 626, "backward")))
        for activation in reversed(activations):
            self.gradients.append(self.take(4, self.engine))
            earlier, flowing = flowing, self.take(2, self.engine)
            self.free(activation, earlier)
        self.free(flowing)

    def optimize(self) -> None:
        step = in_loop(14, (f"{TORCH}/optim/adam.py", 150, "step"))
        self.state = self.state or [self.take(8, step) for _ in range(LAYERS)]
        self.free(self.take(6, step))

    def zero_grad(self) -> None:
        self.free(*self.gradients)
        self.gradients = []

    def step(self, *, leak: bool = False, calls: int = 1) -> None:
        batch = self.take(2, in_loop(10))
        self.zero_grad()
        with self.marked("forward"):
            activations = []
            for _ in range(calls):
                activations += self.forward()
                activations.append(self.take(2, in_loop(12)))
        self.backward(activations)
        self.optimize()
        if leak:
            self.take(2, in_loop(15))
        self.free(batch)

    def snapshot(self, *, annotated: bool = False) -> Record:
        snapshot = self.allocator.snapshot()
        if annotated:
            for index, event in enumerate(self.allocator.events):
                event["time_us"] = 10 * index + 100
            snapshot["external_annotations"] = self.annotations
        return snapshot


def trained(steps: int, *, leak: bool = False, annotated: bool = False, **options: bool) -> Record:
    job = Job(**options)
    for number in range(steps):
        with job.marked(f"ProfilerStep#{number + 5}"):
            job.step(leak=leak)
    return job.snapshot(annotated=annotated)


def pinned(sizes: list[int]) -> Record:
    """The host's part of a snapshot, after a loop that pins and keeps a buffer of each size."""
    segments: list[Record] = []
    events: list[Record] = []

    def pin(address: int, size: int, line: int, *actions: str) -> Record:
        block = {"address": address, "size": size, "frames": in_loop(line)}
        events.extend(
            {**block, "action": action, "addr": address, "stream": 0} for action in actions
        )
        return {"device": -1, "address": address, "total_size": size, "blocks": [block]}

    for index, size in enumerate(sizes):
        first = ["segment_alloc"] if index == 0 else []
        staging = pin(4096, 64, 30, *first, "alloc", "free_requested", "free_completed")
        segments.append(pin((index + 1) << 32, size, 31, "segment_alloc", "alloc"))
        segments[-1]["blocks"][0]["state"] = "active_allocated"
    staging["blocks"][0]["state"] = "inactive"
    return {"host_segments": [staging, *segments], "host_traces": events}
