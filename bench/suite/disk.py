"""Gets of values that are only on disk, against fio in the same folder."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.harness.cluster import Agent, host
from bench.harness.options import MIB, ROOT, BenchError, Options
from bench.harness.pool import run_json
from bench.harness.report import Row, Target, paired
from bench.suite.kv_cache import Copier, Shape

SHAPES = (Shape("get of 16 x 8M", 16, (8 * MIB,)), Shape("get of 64 x 1M", 64, (MIB,)))
TARGET = Target("comparison", ">=", 0.8)


def _fio(folder: Path, size: int, block: int) -> float:
    """Bytes a second of direct reads of whole blocks in random order, eight at a time."""
    job = ["--name=read", f"--filename={folder / 'fio'}", f"--size={size}", f"--bs={block}"]
    method = ["--rw=randread", "--direct=1", "--ioengine=libaio", "--iodepth=8"]
    report = run_json(["fio", *job, *method, "--output-format=json"])
    return float(report["jobs"][0]["read"]["bw_bytes"])


def _empty_memory(agent: Agent) -> None:
    if not all(agent.store.evict(agent.store.keys())) or agent.store.keys():
        raise BenchError("some values stayed in memory")


def _measure(shape: Shape, options: Options) -> Row:
    size = shape.cache_bytes(options.working_set)
    with (
        tempfile.TemporaryDirectory(dir=ROOT / "build") as folder,
        host(3 * size // 2, disk=folder, disk_size=4 * size) as (pool, agent),
        pool.launcher.start(Copier, pool.as_owner, shape, options, seed=1) as copier,
    ):
        copier.call(Copier.put, 0)
        passes = []
        for _ in range(options.passes + 1):  # The first makes fio's file.
            agent.call(_empty_memory)
            agent.call(Agent.wait_until_quiet)
            passes.append(
                (copier.call(Copier.get, 0).store, _fio(Path(folder), size, shape.pieces[0]))
            )
    return paired(shape.name, passes[1:], "GB/s", "fio", TARGET, scale=1e-9)


def run(options: Options) -> Iterator[Row]:
    for shape in SHAPES:
        yield _measure(shape, options)
