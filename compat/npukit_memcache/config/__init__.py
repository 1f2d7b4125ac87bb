"""MemCache's configuration: its settings, its files, and the two sample files that users edit."""

import hashlib
import os
import re

from npukit_memcache.config.files import load_local, load_meta
from npukit_memcache.config.settings import LocalConfig, MetaConfig

__all__ = ["LocalConfig", "MetaConfig", "load_local", "load_meta", "pool_name"]


def pool_name(meta_service_url: str) -> str:
    """Deployments with different meta services do not share keys, and nor do different users."""
    readable = re.sub(r"[^A-Za-z0-9]+", "-", meta_service_url.split("://")[-1])[:48]
    digest = hashlib.sha256(meta_service_url.encode()).hexdigest()[:8]
    return f"user-{os.geteuid()}-{readable}-{digest}"
