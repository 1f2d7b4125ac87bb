"""The time that `bind plan` takes, and how it grows with the CPUs."""

import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import npukit.bind

from bench.harness.clock import seconds_of
from bench.harness.options import Options
from bench.harness.pool import NPUKIT, run_program
from bench.harness.report import Figure, Row, Target, paired
from tests.bind.hosts import Chip, write_host, write_npu_smi

DEVICES, NODES = 16, 8
CALLS_PER_PASS = 5


def _host(root: Path, cpus: int, name: str) -> Path:
    size = cpus // NODES
    nodes = {node: f"{node * size}-{(node + 1) * size - 1}" for node in range(NODES)}
    chips = [Chip(at // 2, nodes[at // 4 * 2], at % 2) for at in range(DEVICES)]
    return write_host(root / f"{name}-{cpus}", nodes, chips, name=name, columns=cpus)


def _compare(
    work: str,
    ours: Callable[[], object],
    baseline: Callable[[], object],
    of: str,
    limit: float,
    options: Options,
) -> Row:
    pairs = [
        (seconds_of(ours), seconds_of(baseline)) for _ in range(options.passes * CALLS_PER_PASS)
    ]
    target = Target("comparison", "<=", limit)
    return paired(work, pairs, "ms", of, target, scale=1e3, sense="the time")


def _repeated_questions(host: Path) -> Row:
    path = f"{write_npu_smi(host)}:{os.environ['PATH']}"
    run_program([NPUKIT, "bind", "topology"], {**os.environ, "PATH": path})
    if not (host / "asked").exists():
        return Row("npu-smi questions asked twice", skipped="DCMI answered")
    asked = (host / "asked").read_text().splitlines()
    return Row(
        "npu-smi questions asked twice",
        Figure(len(asked) - len(set(asked))),
        Figure(len(asked), of="asked in all"),
        target=Target("figure", "<=", 0),
    )


def run(options: Options) -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        generated = _host(Path(folder), 320, "Ascend910")
        sample = Path(os.environ.get("NPUKIT_TEST_DATA", folder), "hosts/a3-320c-16d")
        a3, title = (sample, sample.name) if sample.is_dir() else (generated, "a generated A3 host")
        yield _compare(
            f"bind plan, {title}",
            partial(run_program, [NPUKIT, "bind", "plan", "--json", "--host", a3]),
            partial(run_program, [sys.executable, "-c", "import subprocess"]),
            "import subprocess",
            1,
            options,
        )
        # Within one process, so that its start does not hide the growth.
        for name, mode in (("Ascend910", "global_slice"), ("Ascend 910B4", "topo_affinity")):
            large, small = (
                partial(npukit.bind.plan, _host(Path(folder), cpus, name)) for cpus in (3200, 320)
            )
            yield _compare(f"plan(), {mode}, 3,200 CPUs", large, small, "320 CPUs", 12, options)
        yield _repeated_questions(generated)
