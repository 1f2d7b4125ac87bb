"""Guards vLLM-Ascend 0.35 against a block that is evicted between its look-up and its load."""

import time
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

from npukit.connectors.vllm.engine_core import run_before

from npukit_memcache.client import client

_STORE = "vllm_ascend.distributed.kv_transfer.kv_pool.ascend_store"
_RETAIN_SECONDS = 10  # The load comes within two steps of the look-up.


def recompute_failed_loads(scheduler: Any, executor: Any) -> None:  # noqa: ANN401
    """vLLM ignores that a hybrid model's load has failed, unless the request was waiting for it.

    The request would go on with whatever its blocks held. It is preempted instead.
    """

    def blocks_of(request: Any) -> set[int]:  # noqa: ANN401
        tables = scheduler.kv_cache_manager.get_block_ids(request.request_id)
        return {block for table in tables for block in table} - {0}

    def preempt(_: object, output: Any) -> None:  # noqa: ANN401
        # Where there are several ranks, their reports get no further than this.
        held: set[str] = getattr(executor.kv_output_aggregator, "_failed_recving_pending", set())
        reported = held.union(getattr(output.kv_connector_output, "failed_recving", ()))
        if not reported:
            return
        failed = [request for request in scheduler.running if request.request_id in reported]
        held.difference_update(request.request_id for request in failed)
        wrong = {block for request in failed for block in blocks_of(request)}
        # Others may have found these blocks in vLLM's own cache.
        for request in [one for one in reversed(scheduler.running) if blocks_of(one) & wrong]:
            scheduler.kv_cache_manager.evict_blocks(blocks_of(request))
            scheduler.running.remove(request)
            scheduler._preempt_request(request, time.monotonic(), drop_stale_output=True)

    run_before(scheduler, "update_from_output", preempt)


def retain_hits(transfer: Any) -> None:  # noqa: ANN401
    """With `store_tp_size`, a failed load ends the engine. So only what is retained is a hit."""
    if "lookup" in vars(transfer):
        return
    look_up = transfer.lookup

    def lookup(length: int, hashes: Sequence[bytes], draft_suffixes: object = ()) -> int:
        hit: int = look_up(length, hashes, draft_suffixes)
        keys = list(_keys(transfer, hit, hashes, draft_suffixes)) if hit else []
        return hit if keys and client.retain(keys, _RETAIN_SECONDS) else 0

    transfer.lookup = lookup


def _keys(
    transfer: Any,  # noqa: ANN401
    hit: int,
    hashes: Sequence[bytes],
    draft_suffixes: object,
) -> Iterator[str]:
    engine = import_module(f"{_STORE}.shared_transfer")
    for _, layout, is_draft in transfer.prefix_layouts():
        for end in [hit] if layout.state else range(layout.chunk_size, hit + 1, layout.chunk_size):
            index = end // layout.hash_block_size - 1
            if is_draft:
                block = engine.draft_block_digest(hashes, index, draft_suffixes)
            else:
                block = engine.block_hash_to_str(hashes[index])
            yield from (layout.key(shard, block) for shard in range(layout.store_tp))
