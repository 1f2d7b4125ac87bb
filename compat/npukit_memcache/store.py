"""DistributedObjectStore. Its data calls are native; starting and ending a client is here."""

import logging
import operator

import npukit
from npukit._core import MemcacheCalls
from npukit.connectors.namespaces import left_elsewhere, remove_keys

from npukit_memcache import engines
from npukit_memcache.client import client
from npukit_memcache.config import LocalConfig

_OK = 0
_ERROR = -1
_BAD_ARGUMENT = -3000
_OUT_OF_MEMORY = -3016

_DEVICE_IDS = range(384)

_log = logging.getLogger("npukit.memcache")


class DistributedObjectStore(MemcacheCalls):
    """MemCache's client. Failures are returned as negative codes, and their causes logged."""

    _engine: engines.Engine | None = None

    def setup(self, config: LocalConfig) -> int:
        """Gives `init` its settings, in place of the file. Until `close`, a repeat is ignored."""
        if not isinstance(config, LocalConfig):
            raise TypeError(f"setup takes a LocalConfig, not {type(config).__name__}")
        try:
            client.setup(config)
        except npukit.InvalidArgumentError as error:
            _log.error("npukit: setup failed: %s", error)
            return _BAD_ARGUMENT
        return _OK

    def init(self, device_id: int, init_bm: bool = True) -> int:
        """Joins the pool. With `init_bm`, it lends the memory that the configuration names."""
        try:
            if operator.index(device_id) not in _DEVICE_IDS:
                raise npukit.InvalidArgumentError(f"device_id is {device_id}, not 0 to 383")
            client.open(int(device_id), bool(init_bm))
            self._engine = engines.enter_calling_engine()
        except npukit.Error as error:
            _log.error("npukit: init failed: %s", error)
            if isinstance(error, npukit.InvalidArgumentError):
                return _BAD_ARGUMENT
            return _OUT_OF_MEMORY if isinstance(error, npukit.OutOfMemoryError) else _ERROR
        return _OK

    def remove_all(self) -> int:
        """Under an engine it takes that engine's values only."""
        space = client.shared_namespace()
        if space is None:
            return super().remove_all()
        try:
            self._remove_own_values(space)
        except npukit.Error as error:
            _log.error("npukit: remove_all failed: %s", error)
            return _ERROR
        return _OK

    def _remove_own_values(self, space: npukit.Store) -> None:
        """The engine takes new keys, to leave the values that cannot be listed."""
        was_private = bool(client.identity and client.identity.deployment)
        if remove_keys(space, client.key_prefix):
            return
        has_left = self._engine is not None and self._engine.forget_blocks()
        if not (has_left and was_private):
            raise left_elsewhere(space)

    def close(self) -> int:
        client.close()
        return _OK
