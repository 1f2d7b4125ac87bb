"""The stores that ours is compared with. None of their code runs outside a sandbox."""

from bench.peers.memcache import MEMCACHE_SHM, MEMCACHE_TCP
from bench.peers.mooncake import MOONCAKE
from bench.peers.redis import REDIS

PEERS = (REDIS, MOONCAKE, MEMCACHE_SHM, MEMCACHE_TCP)
