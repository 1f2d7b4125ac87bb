"""The scheduler's half: finds stored prefixes, and plans each step's loads and saves.

Loads are asynchronous, so vLLM learns of a failed one before anything is computed from its blocks.
A synchronous load would let that step compute, and save, blocks that follow from garbage.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from vllm.config import VllmConfig
from vllm.logger import init_logger
from vllm.lora.request import LoRARequest
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.kv_cache_interface import KVCacheConfig
from vllm.v1.outputs import KVConnectorOutput
from vllm.v1.request import Request

import npukit
from npukit.connectors.keys import Bypass
from npukit.connectors.namespaces import close_namespace, is_named, open_namespace
from npukit.connectors.vllm import compat, events, handover
from npukit.connectors.vllm.engine_core import CoreHooks, calling_core
from npukit.connectors.vllm.groups import stored_groups
from npukit.connectors.vllm.identity import Identity
from npukit.connectors.vllm.loads import Loads
from npukit.connectors.vllm.messages import Block, Report, Retention, Shard, Step, Transfer
from npukit.connectors.vllm.options import Options
from npukit.connectors.vllm.prefix import Layout, Prefix
from npukit.connectors.vllm.retention import retain_seconds
from npukit.connectors.vllm.save_plan import Offer, SavePlan
from npukit.connectors.vllm.saves import Save, Saves

_logger = init_logger("vllm.npukit")  # vLLM shows the messages of its own loggers only.


@dataclass
class _Tracked:
    prefix: Prefix
    local_hit: int = 0
    plan: SavePlan | None = None
    is_retained: bool = False


@dataclass
class _Account:
    """What is kept of a request whatever happens to its keys."""

    asked_tokens: int = 0
    is_counted: bool = False
    retain_seconds: float | None = None
    retain_error: str | None = None
    first_asked: float = field(default_factory=time.monotonic)
    hit_limit: int | None = None  # After a load has failed.


class SchedulerSide:
    def __init__(
        self,
        config: VllmConfig,
        cache: KVCacheConfig,
        options: Options,
        shards: Iterable[object],
        scheduler: Scheduler,
    ) -> None:
        workers = [shard for shard in shards if isinstance(shard, Shard)]
        suffixes = _suffixes(config, workers)
        self._identity = identity = Identity(config, cache, options.model_id)
        self._layout = Layout(
            stored_groups(cache),
            suffixes,
            identity.block_size,
            scheduler.block_size,
            identity.lookahead,
        )
        self._loads = Loads(scheduler, len(workers))
        self._manager = scheduler.kv_cache_manager
        self._saves = Saves(self._manager.block_pool, len(workers))
        compat.step_while(scheduler, self.needs_steps)
        self._interval = getattr(cache, "prefix_cache_retention_interval", None)
        self._store = options.scheduler_store()
        self._may_load = config.kv_transfer_config.kv_role != "kv_producer"
        self._may_save = config.kv_transfer_config.kv_role != "kv_consumer"
        self._tracked: dict[str, _Tracked | None] = {}  # None for a request that bypasses.
        self._accounts: dict[str, _Account] = {}
        self._step = Step()
        self._local_cache_is_empty = True
        self._local_cache_is_stale = False  # It may hold blocks of an earlier model.
        core = calling_core()
        self._hooks = CoreHooks(core, self, self._identity.engine.fields) if core else None
        self._watch = self._hooks.watch if self._hooks else None
        is_tied = any(worker.is_tied_to_size for worker in workers)
        self._identity.add(
            attention_backend=" ".join(sorted({worker.backends for worker in workers})),
            layout=[(group, suffixes[group.id]) for group in self._layout.groups],
            tensor_parallel_size=config.parallel_config.tensor_parallel_size if is_tied else None,
            plugin_code=self._watch and {name for names in self._watch.libraries for name in names},
        )
        self._named = self._store.namespace_name if is_named(options.namespace) else None
        self._space = open_namespace(self._store, self._identity.engine, self._named)
        self._awaits_loads = self._last_save_failed = False
        self._events = None
        if events.are_enabled(scheduler):
            self._events = events.Events(scheduler, self._layout, self._space)
        self._log_start(is_tied=is_tied)

    def matched_tokens(self, request: Request, computed_tokens: int) -> int | None:
        """None means that vLLM is to ask again."""
        self._check_model()
        account = self._account(request)
        account.asked_tokens = request.num_tokens - computed_tokens
        tracked = self._track(request)
        if tracked is None or not self._may_load or compat.skips_prefix_cache(request):
            return 0
        stop = tracked.prefix.reusable(request.num_tokens)
        if account.hit_limit is not None:
            stop = min(stop, account.hit_limit)
        if computed_tokens % self._layout.hit_tokens or stop <= computed_tokens:
            return 0
        tracked.local_hit = computed_tokens
        try:
            hit, attended = tracked.prefix.longest_hit(self._space, computed_tokens, stop)
        except npukit.Error as error:
            _logger.warning_once("npukit look-ups fail, and count as misses: %s", str(error))
            return 0
        if hit < stop and self._awaits_prefiller(request, account):
            return None
        if hit < attended and self._may_save:
            # Another prompt parts from this one there, so vLLM is to keep a state for the next.
            request.shared_prefix_boundary = max(request.shared_prefix_boundary, attended)
        return hit - computed_tokens

    def count_admitted(self, request: Request, served_tokens: int) -> None:
        """Counts as vLLM does: when a request first gets blocks, and past its local hit."""
        account = self._accounts.get(request.request_id)
        if account and not account.is_counted:
            account.is_counted = True
            with suppress(npukit.Error):
                self._space.count_tokens(account.asked_tokens, served_tokens)

    def plan_load(self, request: Request, tables: Sequence[list[int]], tokens: int) -> None:
        tracked = self._tracked[request.request_id]
        assert tracked is not None
        start, stop, groups = tracked.local_hit, tracked.local_hit + tokens, self._layout.groups
        blocks = sorted(
            block
            for group in groups
            for block in tracked.prefix.blocks(group, group.needed(stop, start), tables[group.id])
            if block.id
        )
        # vLLM may shorten a hit, and a state serves only its own length.
        is_possible = not any(g.is_recurrent and stop % g.block_size for g in groups)
        self._loads.start(request, is_possible=is_possible)
        self._step.loads.append(Transfer(request.request_id, self._space.namespace_name, blocks))
        if self._events:
            self._events.announce(request, self._step.loads[-1])

    def plan_step(self, output: SchedulerOutput) -> Step:
        scheduled, offers = output.num_scheduled_tokens, compat.offered_states(output)
        if scheduled or self._step.loads:
            self._check_model()
            self._local_cache_is_empty = False
        for request_id, tokens in scheduled.items():
            self._plan_save(request_id, tokens, offers.get(request_id, ()))
        for request_id in offers.keys() - scheduled.keys():
            self._plan_save(request_id, 0, offers[request_id])
        step, self._step = self._step, Step()
        step.runs_model = bool(scheduled)
        return step

    def note_output(self, output: KVConnectorOutput) -> None:
        if isinstance(report := output.kv_connector_worker_meta, Report):
            self._loads.note(report.loads)
            for save in self._saves.end(report.saves):
                self._save_has_ended(save)
        for request, failed_at in self._loads.restart_failed(output.finished_recving or ()):
            account = self._account(request)
            # What came before that block is tried once more. Loads could fail for ever.
            is_first = account.hit_limit is None
            account.hit_limit = self._layout.floor(failed_at - 1) if is_first else 0

    def needs_steps(self) -> bool:
        """Whether an engine with nothing to run must go on, to hear of the end of a copy."""
        return bool(self._saves) or (self._awaits_loads and bool(self._loads))

    @contextmanager
    def giving_up_loads(self) -> Iterator[None]:
        self._awaits_loads = True
        try:
            yield
        finally:
            self._awaits_loads = False
        self._loads.free_blocks()

    def will_free_blocks(self) -> bool:
        return self._saves.will_free_blocks()

    def finish(self, request: Request) -> dict[str, str]:
        """Gives what to add to the reply's `kv_transfer_params`."""
        tracked = self._tracked.pop(request.request_id, None)
        account = self._accounts.pop(request.request_id, None)
        reply = {"retain_error": account.retain_error} if account and account.retain_error else {}
        plan = tracked.plan if tracked and self._may_save else None
        if plan and plan.run == request.num_preemptions:
            self._start_save(request, plan.finish())
            if not self._last_save_failed:  # Or each decoder would wait in vain.
                reply |= handover.reply(request, self._identity.engine)
        return reply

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
        if self._events:
            self._events.close()
        close_namespace(self._space, self._identity.engine)
        self._store.close()

    def _log_start(self, *, is_tied: bool) -> None:
        try:
            if self._watch:
                self._watch.check_code()
        except Bypass as reason:
            _logger.warning("This engine bypasses npukit, because %s.", reason)
            return
        sizes = "of its own tensor-parallel size" if is_tied else "of any tensor-parallel size"
        _logger.info(
            "npukit keeps KV blocks in pool %s, namespace %s, and shares them with %s",
            self._store.pool,
            self._space.namespace_name,
            "no engine, since its weights may change"
            if self._identity.engine.deployment
            else f"engines {sizes}",
        )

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
        if self._events:
            self._events.use_new_keys(self._space)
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
                tracked = _Tracked(Prefix(self._layout, request, *self._identity.chain(request)))
            except Bypass as reason:
                _logger.warning_once("Some requests bypass npukit, because %s", str(reason))
                if self._account(request).retain_seconds:
                    self._refuse_retention(request, f"such requests bypass npukit, as {reason}")
                tracked = None
            self._tracked[request.request_id] = tracked
        return self._tracked[request.request_id]

    def _awaits_prefiller(self, request: Request, account: _Account) -> bool:
        if account.is_counted or not handover.is_expected(request, self._identity.engine):
            return False
        if time.monotonic() < account.first_asked + handover.WAIT_SECONDS:
            return True
        _logger.warning_once(
            "npukit waited in vain for a prefiller's blocks. Do the engines share a pool or a "
            "cluster, with space for them?"
        )
        return False

    def _adapter_is_unchanged(self, request: Request) -> bool:
        """The workers load an adapter when its request starts, which may follow a long wait."""
        try:
            return not request.lora_request or bool(
                self._identity.adapters.describe(request.lora_request)
            )
        except Bypass:
            return False

    def _plan_save(self, request_id: str, scheduled_tokens: int, offers: Sequence[Offer]) -> None:
        tracked = self._tracked.get(request_id)
        if tracked is None:
            return
        request = tracked.prefix.request
        if tracked.plan is None or tracked.plan.run != request.num_preemptions:
            if not scheduled_tokens:
                return
            if not self._adapter_is_unchanged(request):
                self._tracked[request_id] = None
                return
            tracked.plan = SavePlan(tracked.prefix, self._manager, self._interval)
        # Draft tokens, and those still being sampled, are scheduled but not in `num_tokens`.
        tokens = min(request.num_computed_tokens + scheduled_tokens, request.num_tokens)
        blocks = tracked.plan.advance(tokens, offers) if self._may_save else []
        retention = self._retention(tracked) if tokens >= request.num_prompt_tokens else None
        self._start_save(request, blocks, retention)

    def _retention(self, tracked: _Tracked) -> Retention | None:
        prefix, groups = tracked.prefix, self._layout.groups
        seconds = self._account(prefix.request).retain_seconds
        if seconds is None or tracked.is_retained:
            return None
        tracked.is_retained = True
        hit_for = prefix.keyed if all(group.is_full for group in groups) else prefix.reusable
        end = hit_for(prefix.request.num_prompt_tokens)
        blocks = [block for group in groups for block in prefix.blocks(group, group.needed(end))]
        return Retention(blocks, seconds) if blocks else None

    def _start_save(
        self, request: Request, blocks: list[Block], retention: Retention | None = None
    ) -> None:
        if blocks or retention:
            save = Transfer(request.request_id, self._space.namespace_name, blocks, retention)
            self._step.saves[self._saves.start(request, save)] = save
            if self._events:
                self._events.note_save_start(save)

    def _save_has_ended(self, save: Save) -> None:
        """Every worker has ended it. Its request may have finished meanwhile."""
        self._last_save_failed = not save.is_stored
        _logger.debug(
            "npukit %s %d blocks of request %s",
            "saved" if save.is_stored else "dropped",
            len(save.transfer.blocks),
            save.request.request_id,
        )
        if self._events:
            self._events.note_save_end(save.request, save.transfer)


def _suffixes(config: VllmConfig, shards: list[Shard]) -> dict[int, list[str]]:
    """Those of all the parts of a block, by group."""
    parallel = config.parallel_config
    workers = parallel.tensor_parallel_size * parallel.pipeline_parallel_size
    if len({shard.rank for shard in shards}) != workers:
        raise Bypass(f"{len(shards)} of {workers} workers have described their KV caches")
    for shard in shards:
        if shard.problem:
            raise Bypass(shard.problem)
    return {
        group: sorted({suffix for shard in shards for suffix in shard.suffixes[group]})
        for group in shards[0].suffixes
    }
