"""Turns a MemCache configuration into an agent, so that its hosts share keys as they did."""

import ipaddress
import logging
import os
import socket

import npukit
from npukit import _core

from npukit_memcache.config import LocalConfig, MetaConfig
from npukit_memcache.place import Place
from npukit_memcache.tls import directory_tls, tls_files, wants_tls_to_meta_service

_log = logging.getLogger("npukit.memcache")


def join(store: npukit.Store, config: LocalConfig | MetaConfig | None) -> None:
    """Has the client stand by as its pool's agent. If it cannot, the pool works as a single host.

    The directory is NPUKIT_CLUSTER, or else whatever answers at `meta_service_url`. Raises
    IncompatibleError if the configuration wants TLS, and the pool is being served in clear.
    """
    try:
        if config is not None:
            _stand_by(store, config)
        elif os.environ.get("NPUKIT_CLUSTER"):
            store.serve(listen="auto", standby=True)
    except npukit.IncompatibleError:
        raise
    except npukit.Error as error:
        _log.warning("npukit: this host will not share keys with others: %s", error)


def may_use_network() -> bool:
    """Whether the environment allows sharing beyond the host with TLS off."""
    return _core.has_secret() or _core.is_insecure()


def _stand_by(store: npukit.Store, config: LocalConfig | MetaConfig) -> None:
    named = os.environ.get("NPUKIT_CLUSTER")
    tls = tls_files(config, "hcom_tls", "tls", "config_store_tls")  # The data path's first.
    url = named or _directory_url(config)
    uses_tls = url.strip().lower().startswith(("rediss", "valkeys"))
    has_own_files = any(name.startswith("NPUKIT_CLUSTER_TLS_") for name in os.environ)
    cluster_tls = directory_tls(config) if uses_tls and not has_own_files else None
    # With "auto" and no protection, the agent keeps to loopback, and reports what is missing.
    listen = _listen_address(config) if tls or may_use_network() else "auto"
    store.serve(cluster=url, listen=listen, tls=tls, cluster_tls=cluster_tls, standby=True)


def _directory_url(config: LocalConfig | MetaConfig) -> str:
    place = Place.of(config.meta_service_url)
    # Without one of these no directory listens on all interfaces, and the agent should say why.
    uses_tls = wants_tls_to_meta_service(config)
    if uses_tls or may_use_network() or os.environ.get("NPUKIT_CLUSTER_PASSWORD"):
        place = Place({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(place.host, place.host), place.port)
    return f"rediss://{place}" if uses_tls else f"redis://{place}"


def _listen_address(config: LocalConfig | MetaConfig) -> str:
    """`hcom_url` names the data network, if it is an address of this host beyond loopback."""
    host = Place.of(config.hcom_url).host if isinstance(config, LocalConfig) else ""
    try:
        address = ipaddress.ip_address(host)
        if address.is_loopback or address.is_unspecified:
            return "auto"
        with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as probe:
            probe.bind((str(address), 0))
    except (ValueError, OSError):
        return "auto"
    return str(Place(str(address), 0))
