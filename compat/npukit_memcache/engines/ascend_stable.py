"""What only vLLM-Ascend 0.23 needs."""

import logging
from collections.abc import Iterable
from typing import Any

from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.request import Request, RequestStatus
from vllm.version import __version_tuple__

IS_RUNNING = __version_tuple__[:2] == (0, 23)

_log = logging.getLogger("npukit.memcache")


def avoid_wrong_hits(pool_scheduler: Any) -> None:  # noqa: ANN401
    if len(pool_scheduler.kv_cache_config.kv_cache_groups) > 1:
        _log.warning(
            "npukit: this engine bypasses the store, because vLLM-Ascend 0.23 would answer from "
            "a hybrid model's failed load. Release 0.35 caches this model."
        )
        pool_scheduler.kv_role = "kv_consumer"
        pool_scheduler.consumer_is_to_load = pool_scheduler.consumer_is_to_put = False
    elif pool_scheduler.use_layerwise:
        _hit_whole_blocks(pool_scheduler)


def _hit_whole_blocks(pool_scheduler: Any) -> None:  # noqa: ANN401
    """A prompt that is all stored hits but for one token, and the worker skips that block."""
    look_up = pool_scheduler.get_num_new_matched_tokens

    def get_num_new_matched_tokens(request: Request, local_tokens: int) -> tuple[int, bool]:
        tokens, is_async = look_up(request, local_tokens)
        if tokens:
            load = pool_scheduler.load_specs[request.request_id]
            part = min(
                tokens, load.kvpool_cached_tokens % pool_scheduler.cache_transfer_granularity
            )
            load.kvpool_cached_tokens -= part
            tokens -= part
        return tokens, is_async

    pool_scheduler.get_num_new_matched_tokens = get_num_new_matched_tokens


def loads_after_preemption(pool_scheduler: Any) -> bool:  # noqa: ANN401
    """An engine that saves nothing counts a resumed request's hit, and never loads it."""
    only_loads = pool_scheduler.kv_role == "kv_consumer"
    return not (IS_RUNNING and only_loads and not pool_scheduler.consumer_is_to_put)


def finish_preemption(
    scheduler: Any,  # noqa: ANN401
    pool_scheduler: Any,  # noqa: ANN401
    request: Request,
    steps_under_way: Iterable[SchedulerOutput],
) -> None:
    """The release expects a preemption only while it schedules, and keeps the request's tokens."""
    name = request.request_id
    for step in steps_under_way:
        step.num_scheduled_tokens.pop(name, None)
    request.num_output_placeholders = 0
    if request.status == RequestStatus.PREEMPTED:
        scheduler.prev_step_scheduled_req_ids.discard(name)
        pool_scheduler._request_trackers.pop(name, None)
        pool_scheduler._unfinished_requests.pop(name, None)
        if not scheduler.use_v2_model_runner:  # That one resumes it as a new request.
            pool_scheduler._preempted_req_ids.add(name)
