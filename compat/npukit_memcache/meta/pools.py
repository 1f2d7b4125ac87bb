"""The pool that a meta service holds for the workers of its host.

A pool is named after the URL in a worker's configuration. A service at 0.0.0.0 or at a host name
cannot know how its workers spell that, so it holds an empty pool for each spelling, and attends to
the one that they give memory.
"""

import contextlib
import copy
import fcntl
import ipaddress
import os
import socket
import struct
from pathlib import Path

import npukit

from npukit_memcache import cluster
from npukit_memcache.config import LocalConfig, MetaConfig, load_local, pool_name
from npukit_memcache.place import Place
from npukit_memcache.tls import wants_tls_to_meta_service

_WILDCARDS = ("0.0.0.0", "::")
_SIOCGIFADDR = 0x8915


class HeldPools:
    def __init__(self, config: MetaConfig) -> None:
        self._config = config
        self._place = Place.of(config.meta_service_url)
        self._workers = _workers_config(self._place)
        urls = _urls_of(config, self._workers)
        if named := os.environ.get("NPUKIT_POOL"):
            self._urls = {named: urls[0]}
        else:
            self._urls = {pool_name(url): url for url in urls}
        self._stores: dict[str, npukit.Store] = {}
        try:
            for name in self._urls:
                self._stores[name] = npukit.Store(name, lend=0)
        except BaseException:
            self.close()
            raise
        self.current = self._in_use() or next(iter(self._stores.values()))
        self._is_settled = len(self._stores) == 1

    def _in_use(self) -> npukit.Store | None:
        for store in self._stores.values():
            with contextlib.suppress(npukit.ClosedError):
                if store.stats().capacity_bytes:
                    return store
        return None

    def join_cluster(self) -> None:
        """Stands by as the current pool's agent, in the way that its workers would."""
        wants_tls = wants_tls_to_meta_service(self._config)
        config = copy.copy(self._workers if self._workers and not wants_tls else self._config)
        # An agent listens on the interface that reaches the directory, so loopback would hide it.
        place = Place.of(self._urls[self.current.pool])
        if self._place.host in _WILDCARDS and not _is_outward(place.host):
            place = Place(_hosts_of(self._place)[0], place.port)
        config.meta_service_url = f"tcp://{place}"
        cluster.join(self.current, config)

    def follow_workers(self) -> bool:
        """True if another pool is now the current one. Raises ClosedError once it is destroyed."""
        self.current.agent_status()
        if self._is_settled or (store := self._in_use()) is None:
            return False
        self._is_settled = True
        if store is self.current:
            return False
        # A fresh client holds the empty pool without being a host of the cluster.
        left, self.current = self.current, store
        self._stores[left.pool] = npukit.Store(left.pool, lend=0)
        left.close()
        self.join_cluster()
        return True

    def close(self) -> None:
        for store in self._stores.values():
            store.close()


def _urls_of(config: MetaConfig, workers: LocalConfig | None) -> list[str]:
    """The likeliest first."""
    place = Place.of(config.meta_service_url)
    spellings = [f"tcp://{Place(host, place.port)}" for host in _hosts_of(place)]
    own = [config.meta_service_url]
    urls = spellings + own if place.host in _WILDCARDS else own + spellings
    return [workers.meta_service_url, *urls] if workers else urls


def _hosts_of(place: Place) -> list[str]:
    if place.host not in _WILDCARDS:
        return [place.host, *place.addresses()]
    if place.host == "::":
        return [*_ipv6_addresses(), "::1", "localhost", socket.gethostname()]
    return [*_ipv4_addresses(), "127.0.0.1", "localhost", socket.gethostname()]


def _workers_config(service: Place) -> LocalConfig | None:
    """That of MMC_LOCAL_CONFIG_PATH, if it names this service."""
    path = os.environ.get("MMC_LOCAL_CONFIG_PATH")
    try:
        config = load_local(path) if path else None
    except npukit.InvalidArgumentError:
        return None  # The workers will say what is wrong with it.
    if config is None:
        return None
    named = Place.of(config.meta_service_url)
    return config if named.port == service.port and named.host in _hosts_of(service) else None


def _is_outward(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return not (address.is_loopback or address.is_unspecified or address.is_link_local)


def _ipv4_addresses() -> list[str]:
    """The first of each interface."""
    addresses = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                request = struct.pack("40s", os.fsencode(name))
                addresses.append(socket.inet_ntoa(fcntl.ioctl(probe, _SIOCGIFADDR, request)[20:24]))
    return list(filter(_is_outward, addresses))


def _ipv6_addresses() -> list[str]:
    try:
        lines = Path("/proc/net/if_inet6").read_text().splitlines()
    except OSError:
        return []
    addresses = (str(ipaddress.IPv6Address(int(line[:32], 16))) for line in lines)
    return list(filter(_is_outward, addresses))
