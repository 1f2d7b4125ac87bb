"""The TLS settings of a MemCache configuration. They come in groups, such as `hcom_tls`."""

import npukit

from npukit_memcache.config import LocalConfig, MetaConfig


def wants_tls_to_meta_service(config: LocalConfig | MetaConfig) -> bool:
    return config.tls_enable or config.config_store_tls_enable


def directory_tls(config: LocalConfig | MetaConfig) -> npukit.TlsFiles | None:
    """The files of both ends of the link to the meta service, which is the directory."""
    return tls_files(config, "tls", "config_store_tls")


def tls_files(config: LocalConfig | MetaConfig, *groups: str) -> npukit.TlsFiles | None:
    """Those of the first of the groups that has TLS on. Raises InvalidArgumentError."""
    for group in groups:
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
