"""MemCache's Python interface on the npukit store. `import memcache_hybrid` gives this module."""

from npukit_memcache.config import LocalConfig, MetaConfig
from npukit_memcache.meta_service import MetaService
from npukit_memcache.records import BmCopyType, KeyInfo, ReplicateConfig
from npukit_memcache.store import DistributedObjectStore

L2G = BmCopyType.L2G
G2L = BmCopyType.G2L
G2H = BmCopyType.G2H
H2G = BmCopyType.H2G
AUTO = BmCopyType.AUTO

__all__ = [
    "AUTO",
    "G2H",
    "G2L",
    "H2G",
    "L2G",
    "BmCopyType",
    "DistributedObjectStore",
    "KeyInfo",
    "LocalConfig",
    "MetaConfig",
    "MetaService",
    "ReplicateConfig",
]
