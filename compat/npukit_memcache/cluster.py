"""Turns a MemCache configuration into an agent, so that its hosts share keys as they did."""

import ipaddress
import logging
import os
import socket
from urllib.parse import SplitResult, urlsplit

import npukit

from npukit_memcache.config import LocalConfig, MetaConfig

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


def _stand_by(store: npukit.Store, config: LocalConfig | MetaConfig) -> None:
    named = os.environ.get("NPUKIT_CLUSTER")
    tls = _tls_files(config)
    if not named and (config.tls_enable or config.config_store_tls_enable):
        store.serve(tls=tls, standby=True)  # With no cluster. It keeps agents without TLS away.
        raise npukit.UnsupportedError(
            "the configuration wants TLS to the meta service, and the directory has none. Name one "
            "in NPUKIT_CLUSTER: it sees only hashes of keys, and values still travel by TLS"
        )
    store.serve(
        cluster=named or f"redis://{_endpoint(config.meta_service_url)}",
        listen=_listen_address(config),
        tls=tls,
        # MemCache with TLS off is open to its network, and its users have chosen that.
        insecure=tls is None,
        standby=True,
    )


def _split(url: str) -> SplitResult:
    """MemCache lets a URL go without its scheme."""
    return urlsplit(url if "://" in url else f"//{url}")


def _endpoint(url: str) -> str:
    address = _split(url)
    own_host = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(address.hostname or "")
    return f"{own_host}:{address.port}" if own_host else address.netloc


def _tls_files(config: LocalConfig | MetaConfig) -> npukit.TlsFiles | None:
    """Those of the first group that has TLS on, the data path's first."""
    for group in ("hcom_tls", "tls", "config_store_tls"):
        if not getattr(config, f"{group}_enable", False):
            continue
        authority, certificate, key, password, revocations = (
            getattr(config, f"{group}_{name}_path")
            for name in ("ca", "cert", "key", "key_pass", "ca_crl")
        )
        if not (authority and certificate and key):
            raise npukit.InvalidArgumentError(
                f"{group}_enable is set, but not all of its ca, cert and key paths are"
            )
        return npukit.TlsFiles(authority, certificate, key, password or None, revocations or None)
    return None


def _listen_address(config: LocalConfig | MetaConfig) -> str:
    """`hcom_url` names the data network, if it is an address of this host beyond loopback."""
    host = _split(config.hcom_url).hostname if isinstance(config, LocalConfig) else None
    try:
        address = ipaddress.ip_address(host or "")
        if address.is_loopback or address.is_unspecified:
            return "auto"
        with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as probe:
            probe.bind((str(address), 0))
    except (ValueError, OSError):
        return "auto"
    return f"{address}:0" if address.version == 4 else f"[{address}]:0"
