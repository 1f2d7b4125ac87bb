"""Wraps the calls of vLLM's engine core that a connector must know of, and is not told of."""

import functools
import inspect
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

from vllm.lora.request import LoRARequest
from vllm.v1.core.sched.interface import PauseState, SchedulerInterface
from vllm.v1.engine.core import EngineCore, EngineCoreProc

from npukit.connectors.vllm import compat
from npukit.connectors.vllm.model_watch import ModelWatch
from npukit.connectors.vllm.reloads import Reloads

# Another connector may hold blocks for minutes. The reset then fails, as it would without us.
_RELEASE_TIMEOUT_SECONDS = 30


class Listener(Protocol):
    def giving_up_loads(self) -> AbstractContextManager[None]: ...
    def local_cache_was_reset(self) -> None: ...
    def adapter_will_load(self, lora: LoRARequest) -> None: ...


def _caller(is_wanted: Callable[[type], bool]) -> Any:  # noqa: ANN401
    """The nearest object of such a class that has a method on the stack, or None."""
    frame = inspect.currentframe()
    while frame and not is_wanted(type(frame.f_locals.get("self"))):
        frame = frame.f_back
    return frame.f_locals["self"] if frame else None


def calling_core() -> EngineCore | None:
    """vLLM gives a connector no reference to its engine, but the engine makes the handshake."""
    return _caller(lambda kind: issubclass(kind, EngineCore))


def calling_scheduler() -> SchedulerInterface | None:
    """A scheduler makes its own connector."""
    return _caller(lambda kind: issubclass(kind, SchedulerInterface))


def is_called_by_multi_connector() -> bool:
    return _caller(lambda kind: kind.__name__.endswith("MultiConnector")) is not None


def other_connectors_layouts(ours: type) -> set[str]:
    """If a MultiConnector is asking its connectors for their layouts, what the others want."""
    frame = inspect.currentframe()
    while frame and not hasattr(frame.f_locals.get("cls"), "_get_connector_classes_and_configs"):
        frame = frame.f_back
    if frame is None:
        return set()
    multi, config = frame.f_locals["cls"], frame.f_locals["vllm_config"]
    others = [pair for pair in multi._get_connector_classes_and_configs(config) if pair[0] != ours]
    return {kind.get_required_kvcache_layout(config) for kind, config in others} - {None}


def run_around(
    owner: object, name: str, context: Callable[..., AbstractContextManager[object]]
) -> None:
    method = getattr(owner, name)

    @functools.wraps(method)  # The core reads a method's signature to decode its arguments.
    def wrapper(*arguments: object, **keywords: object) -> object:
        with context(*arguments, **keywords):
            return method(*arguments, **keywords)

    setattr(owner, name, wrapper)


def run_before(owner: object, name: str, action: Callable[..., object]) -> None:
    run_around(owner, name, lambda *values, **named: nullcontext(action(*values, **named)))


class CoreHooks:
    """`fields` are those of the engine's identity at its start."""

    def __init__(self, core: EngineCore, listener: Listener, fields: Mapping[str, object]) -> None:
        self._core, self._listener = core, listener
        self._in_process = not isinstance(core, EngineCoreProc)
        executor = core.model_executor
        is_exposed = self._in_process and hasattr(executor, "driver_worker")
        self.watch = ModelWatch(executor.collective_rpc, is_exposed=is_exposed)
        self._reloads = Reloads(core.vllm_config, fields, self.watch, executor.collective_rpc)
        self.is_pausing = False
        """Whether a reset is only that which vLLM makes with every pause and sleep."""
        self._turns = 0
        for name in ("add_lora", "remove_lora", "pin_lora", "execute_dummy_batch"):
            run_before(core, name, self._before_own_change)
            setattr(core, name, self._turn()(getattr(core, name)))
        run_around(core, "collective_rpc", self._calling)
        run_around(core, "_reset_caches", self._pausing)
        run_before(core, "add_lora", lambda lora_request: listener.adapter_will_load(lora_request))
        run_before(executor, "sleep", self._before_sleep)
        self._reset, core.reset_prefix_cache = core.reset_prefix_cache, self._reset_prefix_cache
        if self._in_process:
            self._unread: deque[object] = deque()
        if is_exposed:
            for name in ("step", "step_with_batch_queue"):
                setattr(core, name, self._turn()(getattr(core, name)))
            self._join_steps_of_generate()

    def prepare_to_share(self) -> object | None:
        """Gives the weights, if they are known. Call it only while no request has blocks."""
        weights = self._reloads.weights
        if weights is not None and self._core.vllm_config.model_config.is_multimodal_model:
            self._core.reset_encoder_cache()  # It may hold what other weights made of an image.
        return weights

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """A time in which the engine runs, and the user's program does not."""
        if not self._turns:
            self.watch.before_turn()
        self._turns += 1
        try:
            yield
        finally:
            self._turns -= 1
            if not self._turns and not self._core.model_executor.is_sleeping:
                self.watch.after_turn()

    def _join_steps_of_generate(self) -> None:
        """`LLM.generate` runs none of the user's code between steps, so one check serves all."""
        llm = _caller(lambda kind: hasattr(kind, "_run_engine"))
        if llm is not None:
            # A cycle would keep a deleted engine's memory until the next garbage collection.
            run = functools.partial(type(llm)._run_engine, weakref.proxy(llm))
            llm._run_engine = self._turn()(run)

    def _before_own_change(self, *_: object, **__: object) -> None:
        if not self._core.model_executor.is_sleeping:
            self.watch.before_own_change()

    def _calling(
        self,
        method: object,
        timeout: float | None = None,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> AbstractContextManager[None]:
        given = dict(zip(("weights_iterator", "weights_path"), args, strict=False), **kwargs or {})
        if method == "reload_weights" and given.get("weights_iterator") is None:
            # Trainers wake the weights alone, reload them, and only then wake the KV cache.
            if "weights" not in self._core.model_executor.sleeping_tags:
                return self._reloads.reloading(given.get("weights_path"))
            method = "update_config"  # It may change the model's path, and cannot be followed.
        self._before_call(method)
        return nullcontext()

    @contextmanager
    def _pausing(self, *_: object, **__: object) -> Iterator[None]:
        """A trainer may write to the model's memory in a pause, so it is checked after one."""
        self._before_call("pause")
        self.is_pausing = True
        try:
            yield
        finally:
            self.is_pausing = False

    def _before_call(self, method: object) -> None:
        self.watch.before_call(method, asleep=self._core.model_executor.is_sleeping)

    def _before_sleep(self, *_: object, **__: object) -> None:
        self._before_call("sleep")
        compat.end_copies_before_sleep(self._core)

    def _reset_prefix_cache(
        self, reset_running_requests: bool = False, reset_connector: bool = False
    ) -> bool:
        # vLLM preempts the requests that run, but not those that wait for a load.
        with self._listener.giving_up_loads() if reset_running_requests else nullcontext():
            self._release_finished_requests()
        if succeeded := bool(self._reset(reset_running_requests, reset_connector)):
            self._listener.local_cache_was_reset()
        return succeeded

    def _release_finished_requests(self) -> None:
        """Steps, with nothing scheduled, until the workers have given back their blocks.

        A reset fails while any block is held, and only a step tells the scheduler of a copy's end.
        """
        core, scheduler = self._core, self._core.scheduler
        step = self._step_and_keep_outputs if self._in_process else core._process_engine_step
        deadline = time.monotonic() + _RELEASE_TIMEOUT_SECONDS
        state = scheduler.pause_state
        scheduler.set_pause_state(PauseState.PAUSED_ALL)
        try:
            while (scheduler.has_requests() or core.batch_queue) and time.monotonic() < deadline:
                step()
        finally:
            scheduler.set_pause_state(state)

    def _step_and_keep_outputs(self) -> None:
        """A batch that was in flight has tokens, which the user's next step must return."""
        core = self._core
        if core.step_fn != self._next_outputs:  # The core had no `step_fn` yet at the handshake.
            self._step, core.step_fn = core.step_fn, self._next_outputs
        outputs, model_executed = self._step()
        core.post_step(model_executed)
        if outputs and any(batch.outputs for batch in outputs.values()):
            self._unread.append(outputs)
        time.sleep(0.001)  # Lets the copying threads run.

    def _next_outputs(self) -> object:
        return (self._unread.popleft(), False) if self._unread else self._step()
