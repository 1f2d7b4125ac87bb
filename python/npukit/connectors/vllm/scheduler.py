"""The scheduler's half: finds stored prefixes, and plans each step's loads and saves.

Loads are asynchronous, so vLLM learns of a failed one before anything is computed from its blocks.
A synchronous load would let that step compute, and save, blocks that follow from garbage.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from vllm.config import VllmConfig
from vllm.logger import init_logger
from vllm.lora.request import LoRARequest
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.kv_cache_interface import KVCacheConfig
from vllm.v1.request import Request

import npukit
from npukit.connectors.keys import Bypass, KeyChain
from npukit.connectors.namespaces import close_namespace, is_named, open_namespace
from npukit.connectors.vllm import compat
from npukit.connectors.vllm.engine_core import CoreHooks, calling_core
from npukit.connectors.vllm.identity import Identity
from npukit.connectors.vllm.messages import Retention, Shard, Step, Transfer
from npukit.connectors.vllm.options import Options
from npukit.connectors.vllm.retention import retain_seconds

_logger = init_logger("vllm.npukit")  # vLLM shows the messages of its own loggers only.


@dataclass
class _Tracked:
    request: Request
    chain: KeyChain
    token_limit: int | None
    block_ids: list[int] = field(default_factory=list)
    next_to_save: int = 0
    first_to_load: int = 0
    loaded_in_run: int | None = None  # Runs are counted by preemptions.
    retained_in_run: int | None = None


@dataclass
class _Account:
    """What is kept of a request whatever happens to its keys."""

    asked_tokens: int = 0
    is_counted: bool = False
    retain_seconds: float | None = None
    retain_error: str | None = None


class SchedulerSide:
    def __init__(
        self, config: VllmConfig, cache: KVCacheConfig, options: Options, shards: Iterable[object]
    ) -> None:
        workers = [shard for shard in shards if isinstance(shard, Shard)]
        self._suffixes = _suffixes(config, workers)
        self._identity = Identity(config, cache, options.model_id)
        self._store = options.scheduler_store()
        self._loads = config.kv_transfer_config.kv_role != "kv_producer"
        self._saves = config.kv_transfer_config.kv_role != "kv_consumer"
        self._tracked: dict[str, _Tracked | None] = {}  # None for a request that bypasses.
        self._accounts: dict[str, _Account] = {}
        self._saving: dict[str, tuple[Request, int]] = {}  # With the run whose blocks are read.
        self._step = Step()
        self._local_cache_is_empty = True
        self._local_cache_is_stale = False  # It may hold blocks of an earlier model.
        core = calling_core()
        self._hooks = CoreHooks(core, self, self._identity.engine.fields) if core else None
        self._watch = self._hooks.watch if self._hooks else None
        self._identity.add(
            attention_backend=" ".join(sorted({worker.backends for worker in workers})),
            layout=self._suffixes,
            plugin_code=self._watch and self._watch.libraries,
        )
        self._named = self._store.namespace_name if is_named(options.namespace) else None
        self._space = open_namespace(self._store, self._identity.engine, self._named)
        _logger.info(
            "npukit keeps KV blocks in pool %s, namespace %s",
            self._store.pool,
            self._space.namespace_name,
        )

    def matched_tokens(self, request: Request, computed_tokens: int) -> int:
        self._check_model()
        self._account(request).asked_tokens = request.num_tokens - computed_tokens
        tracked = self._track(request)
        if tracked is None or not self._loads or compat.skips_prefix_cache(request):
            return 0
        # Being asked again after a load means that it failed, and it could fail for ever.
        if tracked.loaded_in_run == request.num_preemptions:
            return 0
        size = self._identity.block_size
        if computed_tokens % size:
            return 0
        tracked.first_to_load = computed_tokens // size
        # The last token is always computed, for its logits.
        keys = self._keys(tracked, tracked.first_to_load, request.num_tokens - 1)
        return self._stored_blocks(keys) * size

    def count_admitted(self, request: Request, served_tokens: int) -> None:
        """Counts as vLLM does: when a request first gets blocks, and past its local hit."""
        account = self._accounts.get(request.request_id)
        if account and not account.is_counted:
            account.is_counted = True
            with suppress(npukit.Error):
                self._space.count_tokens(account.asked_tokens, served_tokens)

    def plan_load(self, request: Request, block_ids: list[int], tokens: int) -> None:
        tracked = self._tracked[request.request_id]
        assert tracked is not None
        tracked.loaded_in_run = request.num_preemptions
        first, size = tracked.first_to_load, self._identity.block_size
        stop = first + -(-tokens // size)
        keys = tracked.chain.keys(request.all_token_ids, first, stop)
        self._step.loads.append(self._transfer(request, keys, block_ids[first:stop]))

    def plan_step(self, output: SchedulerOutput) -> Step:
        if output.num_scheduled_tokens or self._step.loads:
            self._check_model()
            self._local_cache_is_empty = False
        for request_id, (request, run) in list(self._saving.items()):
            if request.num_preemptions != run:
                del self._saving[request_id]
                self._step.preempted.append(request_id)
        self._follow_block_tables(output)
        for request_id, tokens in output.num_scheduled_tokens.items():
            if tracked := self._tracked.get(request_id):
                self._plan_save(tracked, tokens)
        step, self._step = self._step, Step()
        return step

    def retain_error(self, request: Request) -> str | None:
        account = self._accounts.get(request.request_id)
        return account.retain_error if account else None

    def finish(self, request: Request) -> bool:
        """Whether the request's blocks must be held until the workers release it."""
        self._tracked.pop(request.request_id, None)
        self._accounts.pop(request.request_id, None)
        if request.request_id not in self._saving:
            return False
        _, run = self._saving.pop(request.request_id)
        holds_blocks = bool(run == request.num_preemptions)
        (self._step.finished if holds_blocks else self._step.preempted).append(request.request_id)
        return holds_blocks

    def reset(self) -> None:
        if self._hooks and self._hooks.is_pausing:
            return
        if self._watch:
            self._watch.assume_written()
        self._take_new_keys()

    def local_cache_was_reset(self) -> None:
        self._local_cache_is_empty = True
        if self._local_cache_is_stale:  # Its blocks may have been saved under the present keys.
            self._local_cache_is_stale = False
            self._take_new_keys()

    def adapter_will_load(self, lora: LoRARequest) -> None:
        with suppress(Bypass):
            self._identity.adapters.describe(lora)

    def close(self) -> None:
        close_namespace(self._space, self._identity.engine)
        self._store.close()

    def _check_model(self) -> None:
        if self._watch and self._watch.has_changed():
            _logger.info("npukit: the engine's model has changed")
            self._local_cache_is_stale = not self._local_cache_is_empty
            self._take_new_keys()

    def _take_new_keys(self) -> None:
        """They are private, unless the weights are known and vLLM holds no block of others."""
        hooks, old = self._hooks, self._identity.engine
        may_share = not self._local_cache_is_stale
        self._identity.use_weights(hooks.prepare_to_share() if hooks and may_share else None)
        self._tracked.clear()
        with suppress(npukit.Error):  # The keys alone keep blocks apart, in any namespace.
            space = open_namespace(self._store, self._identity.engine, self._named)
            if space.namespace_name == self._space.namespace_name:
                self._space.close()
            else:
                close_namespace(self._space, old)
            self._space = space
        _logger.info("npukit: the engine now uses namespace %s", self._space.namespace_name)

    def _account(self, request: Request) -> _Account:
        if request.request_id not in self._accounts:
            account = self._accounts[request.request_id] = _Account()
            try:
                account.retain_seconds = retain_seconds(request)
            except ValueError as error:
                self._refuse_retention(request, str(error))
        return self._accounts[request.request_id]

    def _refuse_retention(self, request: Request, reason: str) -> None:
        self._account(request).retain_error = reason
        _logger.warning("npukit could not retain request %s: %s", request.request_id, reason)

    def _track(self, request: Request) -> _Tracked | None:
        if request.request_id not in self._tracked:
            try:
                if self._watch:
                    self._watch.check_code()
                tracked = _Tracked(request, *self._identity.chain(request))
            except Bypass as reason:
                _logger.warning_once("Some requests bypass npukit, because %s", str(reason))
                if self._account(request).retain_seconds:
                    self._refuse_retention(request, f"such requests bypass npukit, as {reason}")
                tracked = None
            self._tracked[request.request_id] = tracked
        return self._tracked[request.request_id]

    def _keys(self, tracked: _Tracked, first_block: int, tokens: int) -> list[str]:
        if tracked.token_limit is not None:
            tokens = min(tokens, tracked.token_limit - self._identity.lookahead)
        stop = tokens // self._identity.block_size
        if stop <= first_block:
            return []
        return tracked.chain.keys(tracked.request.all_token_ids, first_block, stop)

    def _stored_blocks(self, keys: list[str]) -> int:
        """How many blocks, from the first, every worker has stored its part of."""
        first, *others = self._suffixes
        try:
            # One worker's keys bound the answer, which spares a long miss making all the others.
            count = self._space.longest_prefix([key + first for key in keys]) if keys else 0
            if count and others:
                parts = [key + suffix for key in keys[:count] for suffix in others]
                count = self._space.longest_prefix(parts) // len(others)
        except npukit.Error as error:
            _logger.warning_once("npukit look-ups fail, and count as misses: %s", str(error))
            return 0
        return count

    def _follow_block_tables(self, output: SchedulerOutput) -> None:
        """Keeps the tables as the workers do, from the same messages."""
        cached = output.scheduled_cached_reqs
        resumed = compat.resumed_requests(cached)
        changes = [(new.req_id, new.block_ids, True) for new in output.scheduled_new_reqs]
        changes += [
            (request_id, block_ids, request_id in resumed)
            for request_id, block_ids in zip(cached.req_ids, cached.new_block_ids, strict=True)
            if block_ids
        ]
        for request_id, (block_ids,), is_whole in changes:
            if tracked := self._tracked.get(request_id):
                if is_whole:
                    if not self._adapter_is_unchanged(tracked.request):
                        self._tracked[request_id] = None
                    # From the first block: the pool may have lost some that vLLM still had.
                    tracked.block_ids, tracked.next_to_save = [], 0
                tracked.block_ids += block_ids

    def _adapter_is_unchanged(self, request: Request) -> bool:
        """The workers load an adapter when its request starts, which may follow a long wait."""
        try:
            return not request.lora_request or bool(
                self._identity.adapters.describe(request.lora_request)
            )
        except Bypass:
            return False

    def _plan_save(self, tracked: _Tracked, scheduled_tokens: int) -> None:
        request, first = tracked.request, tracked.next_to_save
        # Draft tokens, and those still being sampled, are scheduled but not in `num_tokens`.
        tokens = min(request.num_computed_tokens + scheduled_tokens, request.num_tokens)
        stop = tokens - self._identity.lookahead
        keys = self._keys(tracked, first, stop) if self._saves else []
        retention = self._retention(tracked) if tokens >= request.num_prompt_tokens else None
        if keys or retention:
            tracked.next_to_save += len(keys)
            save = self._transfer(request, keys, tracked.block_ids[first : tracked.next_to_save])
            save.retention = retention
            self._step.saves.append(save)
            self._saving[request.request_id] = request, request.num_preemptions

    def _retention(self, tracked: _Tracked) -> Retention | None:
        """Gives one for each run, since a preemption drops the saves that are queued."""
        request = tracked.request
        seconds = self._account(request).retain_seconds
        if seconds is None or tracked.retained_in_run == request.num_preemptions:
            return None
        tracked.retained_in_run = request.num_preemptions
        keys = self._keys(tracked, 0, request.num_prompt_tokens - self._identity.lookahead)
        return Retention(keys, seconds) if keys else None

    def _transfer(self, request: Request, keys: list[str], block_ids: list[int]) -> Transfer:
        return Transfer(request.request_id, self._space.namespace_name, keys, block_ids)


def _suffixes(config: VllmConfig, shards: list[Shard]) -> list[str]:
    parallel = config.parallel_config
    workers = parallel.tensor_parallel_size * parallel.pipeline_parallel_size
    if len({shard.rank for shard in shards}) != workers:
        raise Bypass(f"{len(shards)} of {workers} workers have described their KV caches")
    for shard in shards:
        if shard.problem:
            raise Bypass(shard.problem)
    return sorted({shard.suffix for shard in shards})
