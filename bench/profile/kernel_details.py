"""Generates a kernel_details.csv with the columns and the row length of a torch_npu Level1 one."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

COUNTERS = (
    "aicore_time(us),aic_total_cycles,aic_mac_time(us),aic_mac_ratio,aic_scalar_time(us),"
    "aic_scalar_ratio,aic_mte1_time(us),aic_mte1_ratio,aic_mte2_time(us),aic_mte2_ratio,"
    "aic_fixpipe_time(us),aic_fixpipe_ratio,aic_icache_miss_rate,aiv_time(us),aiv_total_cycles,"
    "aiv_vec_time(us),aiv_vec_ratio,aiv_scalar_time(us),aiv_scalar_ratio,aiv_mte2_time(us),"
    "aiv_mte2_ratio,aiv_mte3_time(us),aiv_mte3_ratio,aiv_icache_miss_rate,cube_utilization(%)"
)
HEADER = (
    "Step Id,Device_id,Model ID,Task ID,Stream ID,Name,Type,OP State,Accelerator Core,"
    "Start Time(us),Duration(us),Wait Time(us),Block Dim,Mix Block Dim,HF32 Eligible,Input Shapes,"
    "Input Data Types,Input Formats,Output Shapes,Output Data Types,Output Formats,Context ID,"
    f"{COUNTERS}\n"
)
KERNELS = 400
ROWS_PER_COLLECTIVE = 150
ROWS_PER_STEP = 2500


@dataclass(frozen=True)
class Kernel:
    name: str
    op_type: str
    core: str
    shape: str = ""
    counters: str = ""


def _kernel(number: int, rng: random.Random) -> Kernel:
    op_type = f"Operator{number % 60}"
    return Kernel(
        f"aclnn{op_type}_{op_type}AiCore{number}_{op_type}",
        op_type,
        ("AI_CORE", "AI_VECTOR_CORE", "MIX_AIC")[number % 3],
        f"4096,{rng.randint(1, 8)},{128 * rng.randint(1, 64)}",
        ",".join(rng.choice(["0.0", f"{rng.random() * 40:.3f}"]) for _ in range(25)),
    )


def tasks(rows: int) -> Iterator[tuple[Kernel, int, int, int]]:
    """Each has its wait, its start and its duration, in nanoseconds."""
    rng = random.Random(7)
    kernels = [_kernel(number, rng) for number in range(KERNELS)]
    now = 1_764_000_000_000_000_000
    for row in range(rows):
        if row % ROWS_PER_COLLECTIVE:
            kernel = rng.choice(kernels)
        else:  # Each collective has a name of its own.
            kernel = Kernel(f"hcom_allReduce__170_{row}_1", "hcom_allReduce_", "COMMUNICATION")
        wait, duration = rng.randrange(5_000), rng.randrange(1_000, 200_000)
        yield kernel, wait, now + wait, duration
        now += wait + duration


def write(path: Path, rows: int) -> None:
    with path.open("w") as file:
        file.write(HEADER)
        for row, (kernel, wait, start, duration) in enumerate(tasks(rows)):
            state, rest = "N/A", "0" + ",N/A" * 34
            if shape := kernel.shape:
                state = "dynamic"
                rest = (
                    f'40,0,NO,"""{shape};{shape}""",DT_BF16;DT_BF16,ND;ND,"""{shape}""",DT_BF16,ND,'
                    f"N/A,{kernel.counters}"
                )
            file.write(
                f"{row // ROWS_PER_STEP},0,4294967295,{row % 65536},2,{kernel.name},"
                f"{kernel.op_type},{state},{kernel.core},{start // 1000}.{start % 1000:03}\t,"
                f"{duration / 1000:.3f},{wait / 1000},{rest}\n"
            )
