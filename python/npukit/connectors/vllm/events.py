"""Publishes KV events for stored blocks, through the publisher of vLLM's scheduler.

It has a thread of its own, since vLLM asks a connector for events only after a step, and an idle
engine makes none.
"""

import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import TypeVar

from vllm.distributed.kv_events import (
    AllBlocksCleared,
    KVCacheEvent,
    KVEventBatch,
    NullEventPublisher,
)
from vllm.logger import init_logger
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request

import npukit
from npukit.connectors.vllm.announced import Announced, Entry
from npukit.connectors.vllm.messages import Transfer
from npukit.connectors.vllm.prefix import Layout

_logger = init_logger("vllm.npukit")
_Item = TypeVar("_Item")

# The thread competes with the engine for the GIL, so it works on few blocks at a time.
_BLOCKS_AT_ONCE = 256
_BLOCKS_PER_SECOND = 20_000
_STORAGE_KEYS_PER_SECOND = 4_000  # These can cost a question to the agent and to the directory.
_SECONDS_BETWEEN_ROUNDS = 0.5
_MAX_WAITING_TRANSFERS = 4096
_CLOSING_SECONDS = 5


def are_enabled(scheduler: Scheduler) -> bool:
    return not isinstance(scheduler.kv_event_publisher, NullEventPublisher)


class Events:
    def __init__(self, scheduler: Scheduler, layout: Layout, space: npukit.Store) -> None:
        self._layout, self._manager = layout, scheduler.kv_cache_manager
        self._waiting: deque[tuple[Announced, Request, Transfer]] = deque(
            maxlen=_MAX_WAITING_TRANSFERS
        )
        self._wake, self._closed = threading.Event(), threading.Event()
        self._clears = 0
        self._lock = threading.Lock()  # A plugin's publisher may expect only one caller.
        publisher = scheduler.kv_event_publisher
        self._send, publisher.publish = publisher.publish, self._publish_batch
        self.use_new_keys(space)
        self._thread = threading.Thread(target=self._run, name="npukit-events", daemon=True)
        self._thread.start()

    def use_new_keys(self, space: npukit.Store) -> None:
        """Withdraws every block, since the engine can no longer load them."""
        self._announced = Announced(space, self._layout, self._manager)
        self._saves: set[int] = set()  # Those under way that have the present keys.
        self._wake.set()

    def note_save_start(self, save: Transfer) -> None:
        self._saves.add(id(save))

    def note_save_end(self, request: Request, save: Transfer) -> None:
        if id(save) in self._saves:
            self._saves.remove(id(save))
            self.announce(request, save)

    def announce(self, request: Request, transfer: Transfer) -> None:
        """Those of its blocks that the store has."""
        self._waiting.append((self._announced, request, transfer))
        self._wake.set()

    def close(self) -> None:
        self._closed.set()
        self._wake.set()
        self._thread.join()

    def _publish_batch(self, batch: KVEventBatch) -> None:
        """vLLM's reset of its own cache makes subscribers forget the store's blocks too."""
        with self._lock:
            self._send(batch)
            self._clears += any(isinstance(event, AllBlocksCleared) for event in batch.events)

    def _publish(self, events: list[KVCacheEvent]) -> None:
        if events:
            self._publish_batch(KVEventBatch(ts=time.time(), events=events))

    def _run(self) -> None:
        try:
            while True:
                announced = self._announced
                self._follow(announced)
                if self._closed.is_set():
                    return
                for entries in reversed([*_slices(announced.start_round())]):
                    self._publish(announced.withdraw(entries))
        except Exception:
            # vLLM closes its publisher a moment before it closes a connector.
            if not self._closed.wait(_CLOSING_SECONDS):
                _logger.exception("npukit publishes no more KV events")

    def _follow(self, announced: Announced) -> None:
        """Returns when the engine takes new keys, or ends."""
        this_round: deque[Sequence[Entry]] = deque()
        due = 0.0
        while True:
            self._wake.clear()
            if self._closed.is_set() or announced is not self._announced:
                return
            announced.clears = self._clears
            self._announce_waiting(announced)
            if time.monotonic() >= due:
                this_round = this_round or deque(_slices(announced.start_round()))
                entries, storage_keys = (
                    this_round.popleft() if this_round else (),
                    announced.storage_keys,
                )
                self._publish(announced.recheck(entries))
                due = time.monotonic() + max(
                    len(entries) / _BLOCKS_PER_SECOND,
                    (announced.storage_keys - storage_keys) / _STORAGE_KEYS_PER_SECOND,
                    0 if this_round else _SECONDS_BETWEEN_ROUNDS,
                )
            self._wake.wait(0 if self._waiting else due - time.monotonic())

    def _announce_waiting(self, announced: Announced) -> None:
        for _ in range(len(self._waiting)):
            owner, request, transfer = waiting = self._waiting.popleft()
            if owner is announced:
                for blocks in _slices(transfer.blocks):
                    self._publish(announced.add(request, blocks))
            elif owner is self._announced:  # The engine has just taken new keys.
                self._waiting.appendleft(waiting)
                return


def _slices(items: Sequence[_Item]) -> Iterator[Sequence[_Item]]:
    return (items[at : at + _BLOCKS_AT_ONCE] for at in range(0, len(items), _BLOCKS_AT_ONCE))
