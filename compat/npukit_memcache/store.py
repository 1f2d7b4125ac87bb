"""DistributedObjectStore. Its data calls are native; starting and ending a client is here."""

import logging
import operator
import os
import threading
from contextlib import ExitStack

import npukit
from npukit._core import MemcacheCalls

from npukit_memcache import cluster
from npukit_memcache.config import LocalConfig, load_local, pool_name

_OK = 0
_ERROR = -1
_BAD_ARGUMENT = -3000
_OUT_OF_MEMORY = -3016

_DEVICE_IDS = range(384)

_log = logging.getLogger("npukit.memcache")


class _Client:
    """The one client that all of a process's DistributedObjectStores share."""

    def __init__(self) -> None:
        self.store: npukit.Store | None = None
        self.config: LocalConfig | None = None
        """The validated settings in force, from `setup` or else from `init`, until `close`."""
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._has_lent = False
        self._stands_by = False  # An agent's threads stay in the parent.

    def _forget_destroyed_pool(self) -> None:
        try:
            if self.store is not None:
                self.store.exists("")
        except npukit.ClosedError:
            self.store, self._has_lent = None, False

    def _stand_by(self, store: npukit.Store, config: LocalConfig | None) -> None:
        cluster.join(store, config)
        self._stands_by = True

    def setup(self, config: LocalConfig) -> None:
        with self._lock:
            if self.config is None and self.store is None:
                self.config = config.validated()

    def open(self, device: int, lend: bool) -> None:
        with self._lock:
            self._forget_destroyed_pool()
            if self.store is not None and not self._stands_by:
                self._stand_by(self.store, self.config)
            if self.store is not None and (self._has_lent or not lend):
                return
            path = os.environ.get("MMC_LOCAL_CONFIG_PATH")
            config = self.config or (load_local(path) if path else None)
            size = config.dram_bytes if config else None
            if self.store is None:
                MemcacheCalls._set_log_level(config.log_level if config else "info")
                named = pool_name(config.meta_service_url) if config else None
                pool = os.environ.get("NPUKIT_POOL") or named
                with ExitStack() as unless_joined:
                    store = unless_joined.enter_context(
                        npukit.Store(pool, lend=size, device=device)
                        if lend
                        else npukit.Store(pool, lend=0)
                    )
                    self._stand_by(store, config)
                    unless_joined.pop_all()
                self.store = store
                MemcacheCalls._use(store)
            else:
                # A scheduler came first, and now a worker starts in the same process.
                self.store.lend(size, device=device)
            self.config, self._has_lent = config, lend

    def close(self) -> None:
        with self._lock:
            store, self.store = self.store, None
            self.config, self._has_lent = None, False
            MemcacheCalls._drop()
            if store is not None:
                store.close()


_client = _Client()


class DistributedObjectStore(MemcacheCalls):
    """MemCache's client. Failures are returned as negative codes, and their causes logged."""

    def setup(self, config: LocalConfig) -> int:
        """Gives `init` its settings, in place of the file. Until `close`, a repeat is ignored."""
        if not isinstance(config, LocalConfig):
            raise TypeError(f"setup takes a LocalConfig, not {type(config).__name__}")
        try:
            _client.setup(config)
        except npukit.InvalidArgumentError as error:
            _log.error("npukit: setup failed: %s", error)
            return _BAD_ARGUMENT
        return _OK

    def init(self, device_id: int, init_bm: bool = True) -> int:
        """Joins the pool. With `init_bm`, it lends the memory that the configuration names."""
        try:
            if operator.index(device_id) not in _DEVICE_IDS:
                raise npukit.InvalidArgumentError(f"device_id is {device_id}, not 0 to 383")
            _client.open(int(device_id), bool(init_bm))
        except npukit.Error as error:
            _log.error("npukit: init failed: %s", error)
            if isinstance(error, npukit.InvalidArgumentError):
                return _BAD_ARGUMENT
            return _OUT_OF_MEMORY if isinstance(error, npukit.OutOfMemoryError) else _ERROR
        return _OK

    def close(self) -> int:
        _client.close()
        return _OK
