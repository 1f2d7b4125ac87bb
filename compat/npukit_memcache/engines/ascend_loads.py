"""vLLM-Ascend's scheduler: computes again whatever came of a failed load.

Without `load_async` a load is part of a step, and the scheduler learns of its failure only with
that step's output. By then later steps may be under way, and other requests may share its blocks.
vLLM ignores such a failure for a hybrid model, and for others keeps the later steps' tokens.
"""

import secrets
import time
import weakref
from dataclasses import dataclass
from typing import Any

from npukit.connectors.vllm.engine_core import run_before
from vllm.v1.core.kv_cache_utils import get_block_hash
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.request import Request, RequestStatus

from npukit_memcache.engines import ascend_stable
from npukit_memcache.engines.ascend_saves import STEP_FIELD, StepLoads


@dataclass
class _Load:
    request: Request
    local_tokens: int
    blocks: set[int]


@dataclass
class _Step:
    output: SchedulerOutput
    requests: list[Request]
    loads: list[_Load]
    name: str


class LoadRecovery:
    """It lives in the wrappers that it puts around the schedulers' methods."""

    def __init__(self, scheduler: Any, pool_scheduler: Any, executor: Any) -> None:  # noqa: ANN401
        self._scheduler, self._pool, self._executor = scheduler, pool_scheduler, executor
        self._steps: list[_Step] = []
        """The steps under way, from the oldest that loads."""
        self._failures: weakref.WeakKeyDictionary[Request, int] = weakref.WeakKeyDictionary()
        self._look_up = pool_scheduler.get_num_new_matched_tokens
        self._build = pool_scheduler.build_connector_meta
        pool_scheduler.get_num_new_matched_tokens = self._get_num_new_matched_tokens
        pool_scheduler.build_connector_meta = self._build_connector_meta
        run_before(scheduler, "update_from_output", self._before_output)

    def _get_num_new_matched_tokens(self, request: Request, local_tokens: int) -> object:
        """A second look-up finds what is left. More could go on for ever."""
        retries = 1 if ascend_stable.loads_after_preemption(self._pool) else 0
        if self._failures.get(request, 0) > retries:
            return 0, False
        return self._look_up(request, local_tokens)

    def _build_connector_meta(self, output: SchedulerOutput) -> object:
        metadata, requests = self._build(output), self._scheduler.requests
        loads = [
            _Load(
                requests[one.req_id],
                one.load_spec.vllm_cached_tokens,
                {block for table in one.block_ids_by_group for block in table},
            )
            for one in metadata.requests
            if one.load_spec
            and one.load_spec.can_load
            and one.req_id in output.num_scheduled_tokens
        ]
        if loads or any(step.loads for step in self._steps):
            scheduled = [requests[name] for name in output.num_scheduled_tokens]
            self._steps.append(_Step(output, scheduled, loads, secrets.token_hex(8)))
            names = tuple(step.name for step in self._steps if step.loads)
            setattr(metadata, STEP_FIELD, StepLoads(names[-1] if loads else None, names))
        return metadata

    def _before_output(self, output: SchedulerOutput, result: Any) -> None:  # noqa: ANN401
        place = next((i for i, step in enumerate(self._steps) if step.output is output), None)
        if place is None:
            return
        del self._steps[:place]  # Those gave no output, as when a worker was restarted.
        if failed := self._take_failures(self._steps[0].loads, result.kv_connector_output):
            self._recompute(failed)
        del self._steps[0]

    def _take_failures(self, loads: list[_Load], report: Any) -> list[_Load]:  # noqa: ANN401
        if not loads:
            return []
        # Where there are several ranks, their reports get no further than this.
        aggregator = self._executor.kv_output_aggregator
        held: set[str] = getattr(aggregator, "_failed_recving_pending", set())
        names = held.union(getattr(report, "failed_recving", ()))
        invalid: set[int] = getattr(report, "invalid_block_ids", set())
        failed = [one for one in loads if one.request.request_id in names or one.blocks & invalid]
        for load in failed:
            held.discard(load.request.request_id)
            invalid -= load.blocks
        return failed

    def _recompute(self, failed: list[_Load]) -> None:
        """It goes by hashes, since a request that has lost its blocks leaves them in the cache."""
        blocks = self._scheduler.kv_cache_manager.block_pool
        requests, wrong = {load.request for load in failed}, set()
        for load in failed:
            wrong.update(load.request.block_hashes[load.local_tokens // blocks.hash_block_size :])
        for request in {request for step in self._steps for request in step.requests}:
            shared = next((i for i, one in enumerate(request.block_hashes) if one in wrong), None)
            if shared is not None:
                requests.add(request)
                wrong.update(request.block_hashes[shared:])
        cached = (block for block in blocks.blocks if block.block_hash is not None)
        blocks.evict_blocks({b.block_id for b in cached if get_block_hash(b.block_hash) in wrong})
        for request in sorted(requests, key=lambda one: one.arrival_time, reverse=True):
            self._failures[request] = self._failures.get(request, 0) + 1
            self._preempt(request)

    def _preempt(self, request: Request) -> None:
        """Also drops the tokens that the steps under way will give it."""
        if request.status == RequestStatus.RUNNING:
            self._scheduler.running.remove(request)
            self._scheduler._preempt_request(request, time.monotonic())
        if ascend_stable.IS_RUNNING:
            steps = [step.output for step in self._steps]
            ascend_stable.finish_preemption(self._scheduler, self._pool, request, steps)
        else:
            request.drop_stale_output = True
