"""Which checkpoint an engine's parameters hold, as it reloads them."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from vllm.config import VllmConfig
from vllm.v1.worker.worker_base import WorkerBase

from npukit.connectors.keys import Bypass
from npukit.connectors.vllm.checkpoint import describe_folder
from npukit.connectors.vllm.model_watch import ModelWatch


def _record_loads(worker: WorkerBase) -> None:
    model, loaded = worker.get_model(), set[str]()
    # vLLM 0.36 has a wrapper of its own there, and puts another around ours.
    worker.npukit_reload = loaded, vars(model).get("load_weights")
    if load := getattr(model, "load_weights", None):

        def load_and_record(*arguments: object, **keywords: object) -> object:
            names = load(*arguments, **keywords)
            loaded.update(names or ())
            return names

        model.load_weights = load_and_record


def _loaded_every_parameter(worker: WorkerBase) -> bool:
    """vLLM may only warn of a checkpoint that leaves some parameters as they were."""
    model = worker.get_model()
    loaded, wrapper = vars(worker).pop("npukit_reload")
    vars(model).pop("load_weights", None)
    if wrapper:
        model.load_weights = wrapper
    return all(name.replace(".base_layer.", ".") in loaded for name, _ in model.named_parameters())


class Reloads:
    """`fields` are those of the engine's identity at its start."""

    def __init__(
        self,
        config: VllmConfig,
        fields: Mapping[str, object],
        watch: ModelWatch,
        call_workers: Callable[..., list[bool]],
    ) -> None:
        self._watch, self._call_workers = watch, call_workers
        self._load = config.load_config
        self._source: str = config.model_config.model_weights or config.model_config.model
        # A reload leaves out a draft model, whose weights a deep sleep discards.
        self._has_draft = "draft" in fields
        self._parameters = watch.parameters
        self._seen = {watch.parameters: fields["weights"]}

    @property
    def weights(self) -> object | None:
        """The last checkpoint loaded, if it is known and the model was just that at its check."""
        is_unchanged = self._parameters and self._parameters == self._watch.parameters
        return self._seen.get(self._parameters) if is_unchanged else None

    @contextmanager
    def reloading(self, path: str | None) -> Iterator[None]:
        """Wraps a reload from files."""
        self._source = path or self._source
        self._parameters, started_ns = None, time.time_ns()
        with self._watch.reloading():
            self._call_workers(_record_loads)
            try:
                yield
            finally:
                is_whole = all(self._call_workers(_loaded_every_parameter))
        self._parameters = self._watch.parameters
        if is_whole and not self._has_draft and Path(self._source).exists():
            with suppress(Bypass):
                weights = describe_folder(self._source, self._load, started_ns)
                # If the same files once gave other parameters, they do not decide them.
                if weights not in self._seen.values():
                    self._seen.setdefault(self._parameters, weights)
