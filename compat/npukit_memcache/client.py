"""A process's one client: its pool, its agent, and the namespace that it works in."""

import os
import threading
from contextlib import ExitStack

import npukit
from npukit._core import MemcacheCalls
from npukit.connectors import namespaces
from npukit.connectors.namespaces import EngineIdentity

from npukit_memcache import cluster
from npukit_memcache.config import LocalConfig, load_local, pool_name


class Client:
    """The one client that all of a process's DistributedObjectStores share."""

    def __init__(self) -> None:
        self.store: npukit.Store | None = None
        self.config: LocalConfig | None = None
        """The validated settings in force, from `setup` or else from `init`, until `close`."""
        self._space: npukit.Store | None = None  # It is set under an engine.
        self.identity: EngineIdentity | None = None
        self.key_prefix = ""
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
            self._space, self.identity, self.key_prefix = None, None, ""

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
                MemcacheCalls._use(store, "")
            else:
                # A scheduler came first, and now a worker starts in the same process.
                self.store.lend(size, device=device)
            self.config, self._has_lent = config, lend

    def work_as(self, identity: EngineIdentity, namespace: str | None = None) -> str | None:
        """Makes all later calls use that engine's keys. Gives their namespace, unless closed."""
        with self._lock:
            if self.store is None:
                return None
            if namespaces.is_named():
                namespace = self.store.namespace_name
            if self._space is None or identity != self.identity or namespace:
                space = namespaces.open_namespace(self.store, identity, namespace)
                is_alone = namespaces.is_own(space.namespace_name, identity)
                prefix = "" if is_alone and not identity.changes else identity.digest[:16]
                MemcacheCalls._use(space, prefix)
                if self._space is not None:
                    self._space.close()
                self._space, self.identity, self.key_prefix = space, identity, prefix
            return self._space.namespace_name

    def shared_namespace(self) -> npukit.Store | None:
        """Gives the engine's namespace if it may hold the values of others."""
        space, identity = self._space, self.identity
        if space is None or identity is None or namespaces.is_own(space.namespace_name, identity):
            return None
        return space

    def close(self) -> None:
        with self._lock:
            store, self.store = self.store, None
            self.config, self._has_lent = None, False
            MemcacheCalls._drop()
            if self._space is not None and self.identity is not None:
                namespaces.close_namespace(self._space, self.identity)
            self._space, self.identity, self.key_prefix = None, None, ""
            if store is not None:
                store.close()


client = Client()
