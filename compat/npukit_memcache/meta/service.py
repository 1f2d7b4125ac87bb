"""Starts the parts of a meta service, and keeps them going."""

import logging
import os
import selectors
from contextlib import ExitStack, closing

import npukit
from npukit.http import HttpServer

from npukit_memcache.cluster import may_use_network
from npukit_memcache.config import MetaConfig
from npukit_memcache.meta.pools import HeldPools
from npukit_memcache.meta.ports import Doorbell, KeptDirectory
from npukit_memcache.place import Place
from npukit_memcache.tls import directory_tls, tls_files, wants_tls_to_meta_service

_log = logging.getLogger("npukit.memcache")


class Service:
    """Closing `stack` ends it. The pool comes first, since workers start once a port answers."""

    def __init__(self, config: MetaConfig, stack: ExitStack) -> None:
        self._config = config
        self._stack = stack
        self._wants_tls = wants_tls_to_meta_service(config)
        self._doorbells = stack.enter_context(selectors.DefaultSelector())
        self._pools = stack.enter_context(closing(HeldPools(config)))
        self._directory = self._start_directory(Place.of(config.meta_service_url))
        self._pools.join_cluster()
        self._http = self._start_http(Place.of(config.metrics_url))
        self._add_doorbell(Place.of(config.config_store_url))
        stack.callback(self._pools.close)  # Its agent leaves while there is a directory to tell.
        _log.info("npukit: the meta service holds pool '%s'", self._pools.current.pool)

    def attend(self, seconds: float) -> None:
        """One round, which waits for that long unless someone connects."""
        for key, _ in self._doorbells.select(seconds):
            key.data.answer()
        if self._directory is not None:
            self._directory.tend()
        if self._pools.follow_workers() and self._http is not None:
            self._http.show(self._pools.current)

    def _add_doorbell(self, place: Place) -> None:
        doorbell = self._stack.enter_context(closing(Doorbell(place)))
        self._doorbells.register(doorbell, selectors.EVENT_READ, doorbell)

    def _start_directory(self, place: Place) -> KeptDirectory | None:
        if os.environ.get("NPUKIT_CLUSTER"):
            self._add_doorbell(place)
            return None
        try:
            directory = KeptDirectory(place, directory_tls(self._config))
            return self._stack.enter_context(closing(directory))
        except npukit.Error as error:
            why = str(error)
        self._add_doorbell(place)  # If the port is at fault, this ends the start.
        _log.warning("npukit: no directory is started, so each host keeps to its own keys: %s", why)
        return None

    def _start_http(self, place: Place) -> HttpServer | None:
        store = self._pools.current
        if self._config.metrics_tls_enable:
            try:
                server = HttpServer(store, str(place), tls=tls_files(self._config, "metrics_tls"))
            except (
                npukit.InvalidArgumentError,
                npukit.NotFoundError,
                npukit.PermissionDeniedError,
            ) as error:
                _log.error("npukit: HTTPS cannot start, so %s is not served: %s", place, error)
                return None
        elif self._wants_tls and not place.is_loopback():
            _log.warning(
                "npukit: the configuration has TLS on, but not metrics.tls.enable, so %s serves "
                "only health and metrics to the network",
                place,
            )
            server = HttpServer(store, str(place), keys_on_loopback_only=True)
        else:
            server = HttpServer(store, str(place), keys_on_loopback_only=not may_use_network())
        return self._stack.enter_context(server)
