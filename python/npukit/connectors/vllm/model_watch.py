"""Notices a change to an engine's model, of which vLLM tells a connector nothing.

A served model can be reached only by a call to its workers, so it is compared before and after
each. An in-process engine's model is an object of the user's program, so its weights are compared
for each new batch of requests too.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from vllm.v1.worker.worker_base import WorkerBase

from npukit.connectors.checksum import checksum
from npukit.connectors.keys import Bypass, digest

# vLLM makes these calls by itself, some of them for every request or health check.
_CALLS_THAT_ONLY_READ = {
    "compute_weight_checksums",
    "get_encoder_timing_stats",
    "get_model_inspection",
    "has_incomplete_weight_update",
    "release_late_interaction_query_cache",
    "synchronize_device",
}
# A worker may keep weights outside its parameters, so these count whatever a checksum says.
_CALLS_THAT_WRITE = {"finish_weight_update", "reload_weights", "update_config", "update_weights"}
_SCALARS = (bool, int, float, str)


class Snapshot(NamedTuple):
    """Of one worker's model."""

    parameters: str
    code: str  # Its hooks and `forward` functions.
    others: str | None  # Its buffers and settings, some of which the engine changes as it runs.


def _scalars(owner: object) -> list[object]:
    attributes = getattr(owner, "__dict__", {})
    return [(name, value) for name, value in attributes.items() if isinstance(value, _SCALARS)]


def _code(modules: list[torch.nn.Module]) -> str:
    shared = torch.nn.modules.module
    hooks = [shared._global_forward_pre_hooks, shared._global_forward_hooks]
    hooks += [table for m in modules for table in (m._forward_pre_hooks, m._forward_hooks)]
    forwards = [getattr(module.forward, "__func__", module.forward) for module in modules]
    return digest([list(table) for table in hooks], [id(forward) for forward in forwards])


def _take_snapshot(worker: WorkerBase, whole: bool) -> Snapshot | str:
    """Runs in each worker. It gives an error as text, since raising would end the engine."""
    try:
        draft = worker.get_draft_model() if hasattr(worker, "get_draft_model") else None
        models = torch.nn.ModuleList([worker.get_model(), draft])
        modules = list(models.modules())
        others = None
        if whole:
            # An attention layer keeps its scale in a plain object.
            settings = [_scalars(o) for m in modules[1:] for o in (m, getattr(m, "impl", None))]
            others = digest(checksum(dict(models.named_buffers())), settings)
        return Snapshot(checksum(dict(models.named_parameters())), _code(modules), others)
    except Exception as error:
        return repr(error)


class ModelWatch:
    """`call_workers` is the executor's `collective_rpc`."""

    def __init__(self, call_workers: Callable[..., list[Snapshot | str]]) -> None:
        self._call_workers = call_workers
        self._first: list[Snapshot] = []
        self._last: list[Snapshot] = []
        self._due = False
        self._written = False
        self._problem: str | None = None

    def remember(self) -> None:
        """Takes the weights as they are now for those that the engine started with."""
        self._last = self._snapshots(whole=False)

    def expect_change(self) -> None:
        """Call it when the user's own code may have run since `remember`."""
        self._due = True

    def before_call(self, method: object, *, asleep: bool) -> None:
        """Call it before the workers run `method`, a name or a function."""
        name = method if isinstance(method, str) else None
        if name in _CALLS_THAT_ONLY_READ:
            return
        self._due = True
        if name in _CALLS_THAT_WRITE:
            self._written = True
        if self._last and self._last[0].others is not None:
            return  # The model has not run since an earlier call, whose snapshot stands.
        if asleep:  # Its memory may not be mapped.
            self._written = True
            return
        now = self._snapshots(whole=True)
        self._written |= self._differs(now)
        self._last = now

    def has_changed(self) -> bool:
        """Whether the model differs from when it last ran. Call it before the model runs again."""
        if not self._due:
            return False
        now = self._snapshots(whole=bool(self._last) and self._last[0].others is not None)
        changed = self._written or self._differs(now)
        self._last = [snapshot._replace(others=None) for snapshot in now]
        self._due = self._written = False
        return changed

    def check_code(self) -> None:
        """Raises `Bypass` while no key can stand for what the model computes."""
        if self._problem:
            raise Bypass(self._problem)

    def _differs(self, now: list[Snapshot]) -> bool:
        return any(
            (old.parameters, old.code) != (new.parameters, new.code)
            or old.others not in (None, new.others)
            for old, new in zip(self._last, now, strict=False)
        )

    def _snapshots(self, *, whole: bool) -> list[Snapshot]:
        """One for each worker, or none if a worker's model cannot be read."""
        answers = self._call_workers(_take_snapshot, args=(whole,))
        now = [answer for answer in answers if not isinstance(answer, str)]
        if len(now) < len(answers):
            error = next(answer for answer in answers if isinstance(answer, str))
            self._problem = f"the weights may have changed, and cannot be read: {error}"
            self._written = True
            return []
        self._first = self._first or now
        is_patched = [s.code for s in now] != [s.code for s in self._first]
        self._problem = "the model was given a hook or another forward" if is_patched else None
        return now
