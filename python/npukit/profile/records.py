"""The profiler's enums and records, under the names that TTK gives them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from npukit import _profile

ACL_ERROR_DESC_DICT = _profile.error_names()


class AclProfType(IntEnum):
    """What to collect: CANN's ACL_PROF_ bits."""

    ACL_API = 0x1
    TASK_TIME = 0x2
    AICORE_METRICS = 0x4
    AICPU = 0x8
    L2CACHE = 0x10
    HCCL_TRACE = 0x20
    TRAINING_TRACE = 0x40
    MSPROFTX = 0x80
    RUNTIME_API = 0x100
    TASK_TIME_L0 = 0x800
    TASK_MEMORY = 0x1000
    OP_ATTR = 0x4000


class TtkMsProfType(IntEnum):
    """The usual sets of those bits."""

    NONE = 0
    OP = 0x16
    API = 0x7


class AiCoreProfMetrics(IntEnum):
    """Which counters AICORE_METRICS reads."""

    ARITHMETIC_UTILIZATION = 0
    PIPE_UTILIZATION = 1
    MEMORY_BANDWIDTH = 2
    L0B_AND_WIDTH = 3
    RESOURCE_CONFLICT_RATIO = 4
    MEMORY_UB = 5
    L2_CACHE = 6
    PIPE_EXECUTE_UTILIZATION = 7
    MEMORY_ACCESS = 8
    NONE = 0xFF


class MsprofTaskType(IntEnum):
    MSPROF_TASK_TYPE_AI_CORE = 0
    MSPROF_TASK_TYPE_AIV = 2
    MSPROF_TASK_TYPE_MIX_AIC = 4
    MSPROF_TASK_TYPE_MIX_AIV = 5


@dataclass
class MsProfOpDfx:
    """A kernel that the program launched by itself."""

    kernel_name: str
    block_dim: int
    core_type: str
    task_ration: Sequence[int] | None = None
    """For a mixed kernel, the ratio of cube to vector cores."""


def task_type_of(kernel: MsProfOpDfx) -> MsprofTaskType:
    if kernel.core_type in ("AiCore", "CubeCore"):
        return MsprofTaskType.MSPROF_TASK_TYPE_AI_CORE
    if kernel.core_type == "VectorCore":
        return MsprofTaskType.MSPROF_TASK_TYPE_AIV
    cube, vector = kernel.task_ration or (1, 1)
    if not vector:
        return MsprofTaskType.MSPROF_TASK_TYPE_AI_CORE
    return MsprofTaskType.MSPROF_TASK_TYPE_MIX_AIC if cube else MsprofTaskType.MSPROF_TASK_TYPE_AIV
