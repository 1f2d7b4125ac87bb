"""MsProfiler, and the calls beside it."""

import ctypes
import logging
import math
import operator
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import SupportsIndex

from npukit import _profile
from npukit.errors import Error, InvalidArgumentError
from npukit.profile.records import (
    ACL_ERROR_DESC_DICT,
    AclProfType,
    AiCoreProfMetrics,
    MsProfOpDfx,
    TtkMsProfType,
    task_type_of,
)
from npukit.profile.result import ProfileResult, median_task, sum_of_operator_means

_log = logging.getLogger("npukit.profile")

_Path = str | os.PathLike[str]
_EXPORT_TIMEOUT = 1800.0
_MAX_NUMBER = 2**32 - 1


class ProfilerError(Error, RuntimeError):
    """CANN's profiler could not be loaded, or one of its calls failed."""


@contextmanager
def _as_profiler_error() -> Iterator[None]:
    """TTK's callers catch RuntimeError."""
    try:
        yield
    except InvalidArgumentError:
        raise
    except Error as error:
        raise ProfilerError(str(error)) from None


def _whole(name: str, value: SupportsIndex, least: int = 0) -> int:
    number = operator.index(value)
    if not least <= number <= _MAX_NUMBER:
        raise InvalidArgumentError(f"{name} must be from {least} to {_MAX_NUMBER}, not {number}")
    return number


def _milliseconds(seconds: float) -> int:
    if not seconds > 0:
        raise InvalidArgumentError(f"the export timeout must be above 0, not {seconds}")
    return math.ceil(min(seconds, _MAX_NUMBER) * 1000)


class MsProfiler:
    """Records from the `step()` call with index `start_step`, and exports when its block ends.

    Earlier results in `result_path` are renamed to `result_path.N`. It does nothing at all if
    `is_model` is set, or if there is nothing to collect. `prof_type` is the name that later
    releases of TTK give to `ttk_prof_type`.

    `device_id` may be several devices. `steps` stops recording that many `step()` calls after it
    started. `ranges` allows `range()`, and `store_spans` shows the store's look-ups, copies and
    evictions as ranges too. `export_timeout` is in seconds.
    """

    def __init__(
        self,
        device_id: int | Iterable[int],
        result_path: _Path,
        ttk_prof_type: TtkMsProfType | None = None,
        extra_acl_prof_type: Iterable[AclProfType] | None = None,
        start_step: int = 1,
        is_model: bool = False,
        *,
        prof_type: TtkMsProfType | None = None,
        steps: int | None = None,
        metrics: AiCoreProfMetrics = AiCoreProfMetrics.PIPE_UTILIZATION,
        ranges: bool = False,
        store_spans: bool = False,
        export_timeout: float = _EXPORT_TIMEOUT,
    ) -> None:
        kind = prof_type if ttk_prof_type is None else ttk_prof_type
        if kind is None or (ttk_prof_type is not None and prof_type is not None):
            raise TypeError("MsProfiler needs either ttk_prof_type or prof_type")
        collect: int = getattr(kind, "value", kind)
        self._times_one_kernel = collect == TtkMsProfType.OP
        for extra in extra_acl_prof_type or ():
            collect |= getattr(extra, "value", extra)
        self._session: _profile.Session | None = None
        self._folder: Path | None = None
        if is_model or not collect:
            return
        if ranges:
            collect |= AclProfType.MSPROFTX
        devices = device_id if isinstance(device_id, Iterable) else [device_id]
        with _as_profiler_error():
            self._session = _profile.open_session(
                result_path,
                [_whole("device_id", device) for device in devices],
                int(collect),
                AiCoreProfMetrics(metrics).value,
                _whole("start_step", start_step),
                0 if steps is None else _whole("steps", steps, least=1),
                bool(store_spans),
                _milliseconds(export_timeout),
            )
        self._folder = Path(os.fsdecode(result_path)).resolve()

    def __enter__(self) -> "MsProfiler":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            self.close()
        except ProfilerError as failure:
            if error is None:
                raise
            _log.error("%s", failure)  # The block's own exception matters more.

    def close(self) -> None:
        """Stops and exports. A failed stop raises, once all else is done; a failed export logs."""
        session, self._session = self._session, None
        if session is None:
            return
        try:
            with _as_profiler_error():
                session.stop()
        finally:
            try:
                session.finish()
            except Error as failure:
                _log.error("The profile was not exported: %s", failure)

    @property
    def recording(self) -> bool:
        return self._session is not None and self._session.recording()

    def step(self) -> None:
        """Call it before each step of the work."""
        if session := self._session:
            with _as_profiler_error():
                session.step()

    def report_op_dfx(self, op_dfx: MsProfOpDfx) -> None:
        """Names the kernel that this thread has just launched. It does nothing unless recording."""
        session = self._session
        if session and session.recording():
            block_dim = _whole("block_dim", op_dfx.block_dim)
            with _as_profiler_error():
                session.report(op_dfx.kernel_name, task_type_of(op_dfx).value, block_dim)

    def result(self, repeat_count: int = 1) -> ProfileResult:
        """The device time of one round of the work, once the profiler is closed.

        For `OP` that is the median AI Core task. Otherwise it is the sum of each operator's mean.
        """
        if self._folder is None:
            return ProfileResult(source="disabled")
        if self._times_one_kernel:
            return median_task(self._folder)
        return sum_of_operator_means(self._folder, repeat_count)

    @contextmanager
    def range(self, name: str) -> Iterator[None]:
        """Shows the block on the timeline, if it begins while recording. Needs `ranges=True`."""
        with _as_profiler_error():
            opened = self._session.range(name) if self._session else None
        try:
            yield
        finally:
            if opened:
                opened.end()

    @staticmethod
    def parse_error(acl_ret: int | ctypes.c_uint64, api_name: str, extra_info: str) -> None:
        """Raises RuntimeError unless the code is 0. Only its low 32 bits are CANN's."""
        code = ctypes.c_int32(acl_ret.value if hasattr(acl_ret, "value") else acl_ret).value
        if code != 0:
            name = ACL_ERROR_DESC_DICT.get(code, "unknown")
            raise ProfilerError(f"{api_name} failed with error {code} ({name}): {extra_info}")


def export(folder: _Path, timeout: float = _EXPORT_TIMEOUT) -> None:
    """Turns raw data into CSV files and a timeline, as `npukit profile export` does."""
    _profile.export_profile(folder, _milliseconds(timeout))


@contextmanager
def trace_spans(file: _Path) -> Iterator[None]:
    """Writes the store's look-ups, copies and evictions in the block as a Chrome trace."""
    trace = _profile.start_span_trace(file)
    try:
        yield
    finally:
        trace.finish()
