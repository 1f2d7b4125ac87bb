"""The one table that a soak is too short to fill: the GVAs that a MemCache client remembers."""

import ctypes
import os

import clients
import gauges
import pytest
from soak import MAX_GVAS
from support.cluster import fill, numbered, open_memcache, value_of, wait_to_find
from support.memcache import write_config

BATCH = 1024
VALUE_BYTES = 64


def load_by_gva(here, keys):
    store = here.client
    gvas = [info.gva_list()[0] for info in store.batch_get_key_info(keys)]
    assert store.batch_add_lease(keys, 60_000) == [0] * len(keys)
    out = ctypes.create_string_buffer(VALUE_BYTES * len(keys))
    places = [ctypes.addressof(out) + VALUE_BYTES * i for i in range(len(keys))]
    assert store.batch_copy(gvas, places, [VALUE_BYTES] * len(keys), clients.G2H) == 0
    assert out.raw == b"".join(value_of(key, VALUE_BYTES) for key in keys)
    assert store.batch_remove_lease(keys) == 0
    return gauges.of_memory(os.getpid())["private KiB"]


@pytest.mark.timeout(600)
def test_memory_is_level_once_the_table_is_full(cluster, capsys):
    cluster.start_directory()
    reader, holder = cluster.hosts("ab")
    config = write_config(cluster.folder / "mmc.conf", cluster.directory.port)
    worker = cluster.worker(NPUKIT_POOL=reader.pool, MMC_LOCAL_CONFIG_PATH=str(config))
    worker.run(open_memcache, init_bm=False)
    peaks = []
    for turnover in range(5):
        readings = []
        for batch in range(MAX_GVAS // BATCH):
            keys = numbered(f"{turnover}-{batch}-", BATCH)
            fill(holder.store, keys, VALUE_BYTES)
            wait_to_find(reader.store, keys)
            readings.append(worker.run(load_by_gva, keys))
            holder.store.remove_batch(keys)
        peaks.append(max(readings))
    with capsys.disabled():
        print(f"\nPeak private KiB in each run of {MAX_GVAS:,} remote GVAs: {peaks}")
    assert peaks[-1] - peaks[1] <= gauges.ALLOWANCES["private KiB"]
