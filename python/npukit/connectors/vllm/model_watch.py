"""Notices a change to an engine's model, of which vLLM tells a connector nothing.

A served model can be reached only by a call to its workers, so it is compared before and after
each. An in-process engine's model is an object of the user's program, so it is also compared each
time that program has had its turn.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from vllm.v1.worker.worker_base import WorkerBase

from npukit.connectors.checksum import checksum
from npukit.connectors.keys import Bypass, digest
from npukit.connectors.vllm.model_survey import ModelSurvey

# vLLM makes these calls by itself, some of them for every request or health check.
CALLS_THAT_ONLY_READ = {
    "compute_weight_checksums",
    "get_encoder_timing_stats",
    "get_model_inspection",
    "has_incomplete_weight_update",
    "release_late_interaction_query_cache",
    "synchronize_device",
}
# A worker may keep weights outside its parameters, so these count whatever a checksum says.
_CALLS_THAT_WRITE = {"finish_weight_update", "reload_weights", "update_config", "update_weights"}


class Snapshot(NamedTuple):
    """Of one worker's model. A part that was not read is None."""

    parameters: str | None
    others: str | None  # Its other tensors, settings and code, which may change as it runs.
    libraries: list[str]
    unknown_code: str | None


def _take_snapshot(worker: WorkerBase, parameters: bool, others: bool) -> Snapshot | str:
    """Runs in each worker. It gives an error as text, since raising would end the engine."""
    try:
        draft = worker.get_draft_model() if hasattr(worker, "get_draft_model") else None
        survey = ModelSurvey([model for model in (worker.get_model(), draft) if model is not None])
        return Snapshot(
            checksum(survey.parameters) if parameters else None,
            digest(checksum(survey.other_tensors), repr(survey.facts)) if others else None,
            sorted(survey.libraries),
            survey.unknown_code,
        )
    except Exception as error:
        return repr(error)


def _others(snapshots: list[Snapshot]) -> list[str | None]:
    return [snapshot.others for snapshot in snapshots]


class ModelWatch:
    """`call_workers` is the executor's `collective_rpc`.

    `is_exposed` says that the user's program can reach the model without calling the workers.
    """

    def __init__(
        self, call_workers: Callable[..., list[Snapshot | str]], *, is_exposed: bool
    ) -> None:
        self._call_workers = call_workers
        self._is_exposed = is_exposed
        self._due = False
        self._written = False
        self._needs_reload = False  # The parameters may not be all of the weights.
        self._is_edited = False  # Something has changed that no reload puts back.
        self._problem: str | None = None
        self._last = self._snapshots(parameters=True, others=is_exposed)
        self.libraries = [snapshot.libraries for snapshot in self._last]
        """Stands in keys for the code that plugins had put into the model at the start."""

    @property
    def parameters(self) -> tuple[str | None, ...] | None:
        """Each worker's last checksum, or None if more than the parameters may have changed."""
        if self._needs_reload or self._is_edited:
            return None
        return tuple(snapshot.parameters for snapshot in self._last)

    def assume_written(self) -> None:
        """Counts the weights as changed, whatever a checksum says, until they are reloaded."""
        self._due = self._written = self._needs_reload = True

    @contextmanager
    def reloading(self) -> Iterator[None]:
        """Wraps a reload from files, which also renews the tensors made from the parameters."""
        self.before_call("reload_weights", asleep=False)
        ran_with, before = self._last, self._snapshots(parameters=False, others=True)
        yield
        self._last = self._snapshots(parameters=True, others=True)
        # A deep sleep discards those tensors, and the reload then restores them.
        self._is_edited |= _others(ran_with) not in (_others(before), _others(self._last))
        self._needs_reload = False

    def before_turn(self) -> None:
        """Call it when the user's program lets an in-process engine run."""
        self._due |= self._is_exposed

    def after_turn(self) -> None:
        """Notes what the engine has changed by itself, before the user's program goes on."""
        if self._is_exposed and self._last and not self._is_whole:
            now = self._snapshots(parameters=False, others=True)
            self._last = [
                new._replace(parameters=old.parameters)
                for old, new in zip(self._last, now, strict=False)
            ]

    def before_own_change(self) -> None:
        """Call it before the engine writes to the model outside a step, as to load an adapter."""
        if self._is_whole:
            self.before_turn()
            self._written = self.has_changed()
            self._due = self._written

    def before_call(self, method: object, *, asleep: bool) -> None:
        """Call it before the workers run `method`, a name or a function."""
        name = method if isinstance(method, str) else None
        if name in CALLS_THAT_ONLY_READ:
            return
        self._due = True
        if name in _CALLS_THAT_WRITE:
            self.assume_written()
            self._is_edited |= name == "update_config"
        if self._is_whole:
            return  # The model has not run since an earlier call, whose snapshot stands.
        if asleep:  # Its memory may not be mapped.
            self._written = self._is_edited = True
            return
        now = self._snapshots(parameters=True, others=True)
        self._written |= self._differs(now)
        self._last = now

    def has_changed(self) -> bool:
        """Whether the model differs from when it last ran. Call it before the model runs again."""
        if not self._due:
            return False
        now = self._snapshots(parameters=True, others=self._is_whole)
        changed = self._differs(now) or self._written
        self._last = [snapshot._replace(others=None) for snapshot in now]
        self._due = self._written = False
        return changed

    def check_code(self) -> None:
        """Raises `Bypass` while no key can stand for what the model computes."""
        if self._problem:
            raise Bypass(self._problem)

    @property
    def _is_whole(self) -> bool:
        return bool(self._last) and self._last[0].others is not None

    def _differs(self, now: list[Snapshot]) -> bool:
        pairs = list(zip(self._last, now, strict=False))
        is_edited = any(old.others not in (None, new.others) for old, new in pairs)
        self._is_edited |= is_edited
        return is_edited or any(old.parameters != new.parameters for old, new in pairs)

    def _snapshots(self, *, parameters: bool, others: bool) -> list[Snapshot]:
        """One for each worker, or none if a worker's model cannot be read."""
        answers = self._call_workers(_take_snapshot, args=(parameters, others))
        now = [answer for answer in answers if not isinstance(answer, str)]
        if len(now) < len(answers):
            error = next(answer for answer in answers if isinstance(answer, str))
            self._problem = f"the weights may have changed, and cannot be read: {error}"
            self._written = self._due = self._is_edited = True
            return []
        self._problem = next((s.unknown_code for s in now if s.unknown_code), None)
        return now
