"""Gives each NPU worker its own CPUs, memory node and interrupts. See docs/bind.md."""

import logging
import operator
import os
from collections.abc import Iterable
from typing import Literal

from npukit import _bind
from npukit.bind.records import Binding, Change, DevicePlan, Plan, Skipped
from npukit.errors import InvalidArgumentError

__all__ = ["Binding", "Change", "DevicePlan", "Plan", "Skipped", "bind_cpus", "plan"]

Mode = Literal["auto", "topo_affinity", "global_slice"]

_logger = logging.getLogger(__name__)


def _folder(host: str | os.PathLike[str] | None) -> bytes:
    return b"" if host is None else os.fsencode(host) or b"."


def _cpu_list(cpus: str | Iterable[int] | None) -> str:
    if cpus is None:
        return ""
    text = cpus if isinstance(cpus, str) else ",".join(map(str, cpus))
    if not text:
        raise InvalidArgumentError("cpus is empty; pass None for the whole cpuset")
    return text


def _id(name: str, value: int) -> int:
    number = operator.index(value)
    if not 0 <= number < 2**31:
        raise InvalidArgumentError(f"{name} {number} is out of range; ids and ranks count from 0")
    return number


def plan(
    host: str | os.PathLike[str] | None = None,
    *,
    mode: Mode = "auto",
    cpus: str | Iterable[int] | None = None,
) -> Plan:
    """The plan of every device in ASCEND_RT_VISIBLE_DEVICES. Changes nothing.

    `host` is a folder from `npukit bind capture`. `cpus` narrows the cpuset, as in "0-95".
    """
    return _bind.plan(_folder(host), mode, _cpu_list(cpus))


def bind_cpus(
    rank_id: int,
    npu_id: int | None = None,
    *,
    migrate: bool = True,
    host: str | os.PathLike[str] | None = None,
    mode: Mode = "auto",
    cpus: str | Iterable[int] | None = None,
) -> Binding:
    """Binds this process for the `rank_id`-th visible device, or for the device `npu_id`.

    Call it once the runtime has started its threads. A second call gives the same binding.
    What may not be moved is logged, and listed in the result. A device that gets no CPUs is an
    error. After an error nothing has changed.
    """
    rank, device = (_id("rank", rank_id), None) if npu_id is None else (None, _id("device", npu_id))
    binding = _bind.bind_self(_folder(host), mode, _cpu_list(cpus), device, rank, bool(migrate))
    for warning in binding.warnings:
        _logger.warning("npukit bind: %s", warning)
    for skipped in binding.skipped:
        _logger.warning("npukit bind: skipped %s: %s", skipped.what, skipped.why)
    return binding
