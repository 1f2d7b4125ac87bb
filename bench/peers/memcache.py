"""MemCache's released wheel, over each protocol that needs no special hardware."""

import importlib
from dataclasses import replace
from functools import partial

from bench.harness.client import Client, memcache_client, require_success
from bench.peers.peer import Peer

_VERSION = "1.3.0"

# Every default address of the meta service and its clients is on 127.0.0.1.
_META_SERVICE = """
import sys
from memcache_hybrid import MetaConfig, MetaService
sys.exit(MetaService.setup(MetaConfig()) or MetaService.main())
"""


def _connect(protocol: str, lend: int, metadata_only: bool = False) -> Client:
    module = importlib.import_module("memcache_hybrid")
    config = module.LocalConfig()
    config.protocol = protocol
    config.dram_size = str(lend)
    config.max_dram_size = "4GB"
    config.world_size = 2
    config.log_level = "error"
    store = module.DistributedObjectStore()
    require_success("setup", [store.setup(config)])
    return memcache_client(store, metadata_only)


def _over(protocol: str) -> Peer:
    return Peer(
        name=f"MemCache {_VERSION} {protocol}",
        folder="memcache",
        requirements=[f"memcache-hybrid=={_VERSION}", f"memfabric-hybrid=={_VERSION}"],
        server=["{bin}/python", "-c", _META_SERVICE],
        ports=[5000, 6000],
        connect=partial(_connect, protocol),
    )


MEMCACHE_SHM = _over("host_shm")
MEMCACHE_TCP = _over("host_tcp")

# A scheduler's client. It alone starts without the Ascend driver, and it can only look keys up.
MEMCACHE_METADATA_ONLY = replace(
    MEMCACHE_SHM,
    name=f"MemCache {_VERSION} init_bm=False",
    connect=partial(_connect, "host_shm", metadata_only=True),
)
