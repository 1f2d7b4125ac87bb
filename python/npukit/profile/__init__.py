"""Recording chosen steps with CANN's profiler. `npukit profile summary` explains the result.

with MsProfiler(0, "prof", TtkMsProfType.OP, start_step=2, steps=3) as profiler:
    for batch in batches:
        profiler.step()
        run(batch)
"""

from npukit.profile.profiler import MsProfiler, ProfilerError, export, trace_spans
from npukit.profile.records import (
    ACL_ERROR_DESC_DICT,
    AclProfType,
    AiCoreProfMetrics,
    MsProfOpDfx,
    MsprofTaskType,
    TtkMsProfType,
)
from npukit.profile.result import KernelDetails, KernelInfo, ProfileResult

__all__ = [
    "ACL_ERROR_DESC_DICT",
    "AclProfType",
    "AiCoreProfMetrics",
    "KernelDetails",
    "KernelInfo",
    "MsProfOpDfx",
    "MsProfiler",
    "MsprofTaskType",
    "ProfileResult",
    "ProfilerError",
    "TtkMsProfType",
    "export",
    "trace_spans",
]
