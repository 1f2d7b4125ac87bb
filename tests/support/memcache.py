"""Hosts that are only MemCache workers with a configuration file, and what tests have them do."""

import numpy as np
from support.cluster import open_memcache

G2H, H2G = 2, 3


def write_config(path, port, extra="", service_host="127.0.0.1"):
    path.write_text(f"""
ock.mmc.meta_service_url = tcp://{service_host}:{port}
ock.mmc.log_level = info
ock.mmc.local_service.world_size = 16
ock.mmc.local_service.protocol = device_rdma
ock.mmc.local_service.dram.size = 8MB
{extra}
""")
    return path


def start_worker(cluster, pool, config, inside=(), init_bm=True):
    """The pool's name stands in for being on another machine."""
    worker = cluster.worker(inside, NPUKIT_POOL=pool, MMC_LOCAL_CONFIG_PATH=str(config))
    worker.run(open_memcache, init_bm=init_bm)
    return worker


def put_replicated(here, key, value, replicas, preferred=()):
    from memcache_hybrid import ReplicateConfig

    config = ReplicateConfig()
    config.replicaNum, config.preferredLocalServiceIDs = replicas, list(preferred)
    return here.client.put(key, value, config)


def key_info(here, key, flag=1):
    info = here.client.get_key_info(key, flag)
    return info.size(), info.loc_list(), info.type_list()


def _layers(blocks):
    """Of an array of blocks, layers and bytes."""
    pointers = [[layer.ctypes.data for layer in block] for block in blocks]
    return pointers, [[blocks.shape[2]] * blocks.shape[1]] * len(blocks)


def put_layers(here, keys, blocks):
    return here.client.batch_put_from_layers(keys, *_layers(blocks), H2G)


def get_layers(here, keys, shape):
    blocks = np.zeros(shape, np.uint8)
    return here.client.batch_get_into_layers(keys, *_layers(blocks), G2H), blocks


def _copy_layer_by_layer(client, gvas, blocks, direction):
    count, layers, size = blocks.shape
    for layer in range(layers):
        addresses = [gva + layer * size for gva in gvas]
        pointers = [block[layer].ctypes.data for block in blocks]
        assert client.batch_copy(addresses, pointers, [size] * count, direction) == 0


def save_by_gva(here, keys, blocks):
    gvas = here.client.batch_alloc(keys, [blocks[0].nbytes] * len(keys))
    _copy_layer_by_layer(here.client, gvas, blocks, H2G)
    return here.client.batch_write_finish(keys, [0] * len(keys))


def save_part(here, keys, blocks, layer):
    """One layer of each block, as if other processes wrote the rest."""
    size = blocks.shape[2]
    gvas = here.client.batch_alloc(keys, [blocks[0].nbytes] * len(keys))
    addresses = [gva + layer * size for gva in gvas]
    pointers = [block[layer].ctypes.data for block in blocks]
    assert here.client.batch_copy(addresses, pointers, [size] * len(keys), H2G) == 0
    return here.client.batch_write_finish(keys, [0] * len(keys))


def lease(here, keys):
    return [code == 0 for code in here.client.batch_add_lease(keys, 300_000)]


def read_leased(here, keys, flag=1):
    """In the order of vLLM-Ascend 0.35, which has taken the leases before."""
    values = []
    for info in here.client.batch_get_key_info(keys, flag):
        out = np.zeros(info.size(), np.uint8)
        assert here.client.batch_copy(info.gva_list()[:1], [out.ctypes.data], [out.size], G2H) == 0
        values.append(out.tobytes())
    return values


def load_by_gva(here, keys, shape):
    """In vLLM-Ascend's order: addresses, then leases."""
    blocks = np.zeros(shape, np.uint8)
    gvas = [info.gva_list()[0] for info in here.client.batch_get_key_info(keys)]
    assert here.client.batch_add_lease(keys, 300_000) == [0] * len(keys)
    _copy_layer_by_layer(here.client, gvas, blocks, G2H)
    assert here.client.batch_remove_lease(keys) == 0
    return blocks
