"""Loads that are under way, and the restart of a request whose load has failed.

vLLM's default policy ends such a request with an error, and no pin could rule a failure out, since
the host that holds a block can die. So the workers never tell vLLM of one. They tell us, and we
put the request back in the queue as the policy `recompute` would. Other connectors' loads stay
under the policy that the user chose.
"""

import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request


@dataclass
class _Load:
    request: Request
    answers: list[int | None] = field(default_factory=list)


class Loads:
    def __init__(self, scheduler: Scheduler, workers: int) -> None:
        self._scheduler, self._workers = scheduler, workers
        self._loads: dict[str, _Load] = {}
        self._ended: weakref.WeakSet[Request] = weakref.WeakSet()

    def __bool__(self) -> bool:
        return bool(self._loads)

    def start(self, request: Request, *, is_possible: bool) -> None:
        self._loads[request.request_id] = _Load(request, [] if is_possible else [0])

    def note(self, answers: Iterable[tuple[str, int | None]]) -> None:
        for request_id, failed_at in answers:
            if load := self._loads.get(request_id):
                load.answers.append(failed_at)

    def restart_failed(self, ended: Iterable[str]) -> Iterator[tuple[Request, int]]:
        """Gives each such request, and the end of its first block that was not loaded."""
        for request_id in ended:
            load = self._loads.pop(request_id, None)
            if load is None or load.request.is_finished():
                continue
            self._ended.add(load.request)
            if load.answers != [None] * self._workers:
                self._restart(load.request)
                yield load.request, min((end for end in load.answers if end is not None), default=0)

    def free_blocks(self) -> None:
        """Restarts the requests whose loads have ended and that have not run since."""
        for request in self._ended:
            is_waiting = request.request_id in self._scheduler.finished_recving_kv_req_ids
            if is_waiting and not request.is_finished():
                self._restart(request)
                self._scheduler.kv_cache_manager.free(request)

    def _restart(self, request: Request) -> None:
        request.num_computed_tokens = 0
        self._scheduler.failed_recving_kv_req_ids.add(request.request_id)
