"""`memcache_hybrid` across hosts. What it puts is found elsewhere as soon as the call returns."""

import secrets
from itertools import compress
from pathlib import Path

import npukit
import numpy as np
import pytest
from support import memcache
from support.cluster import Cluster, numbered, open_memcache, value_of, wait_to_find
from support.processes import wait_for

BLOCKS = np.random.default_rng(2).integers(0, 256, (5, 4, 1000), dtype=np.uint8)
DRAM, SSD = 1, 2


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """One with a disk, one without, and one with no memory. Each has a worker as its `client`."""
    with Cluster(f"pytest-{secrets.token_hex(6)}", tmp_path_factory.mktemp("hosts")) as cluster:
        cluster.start_directory()
        disk = {"disk": cluster.folder / "disk", "disk_size": "64M"}
        hosts = cluster.start(cluster.host("a", **disk), cluster.host("b"), cluster.host("c", 0))
        for host in hosts:
            host.client = host.worker(open_memcache, init_bm=bool(host.size))
        yield hosts


@pytest.fixture
def clients(hosts):
    return [host.client for host in hosts]


def test_decode_finds_what_prefill_has_just_put(hosts, clients):
    a, b, bare = clients
    assert [client.get_local_service_id() for client in clients] == [host.rank for host in hosts]
    for key in numbered("fresh", 30):
        assert a.put(key, key.encode()) == 0 and b.is_exist(key) == 1
        assert bare.put(key + "!", b"lodged") == 0 and a.is_exist(key + "!") == 1
    assert b.batch_is_exist(["fresh0", "absent"]) == [1, 0]
    assert bare.get_batch(["fresh1", "absent", "fresh1!"]) == [b"fresh1", b"", b"lodged"]
    assert b.run(memcache.key_info, "fresh2") == (6, [hosts[0].rank], [DRAM])
    assert b.run(memcache.key_info, "absent") == (0, [], [])


@pytest.mark.parametrize("save", [memcache.put_layers, memcache.save_by_gva])
@pytest.mark.parametrize("writer", [0, 2])
def test_layers_are_read_by_key_and_by_gva(clients, save, writer):
    keys = numbered(f"{save.__name__}-{writer}-", len(BLOCKS))
    assert clients[writer].run(save, keys, BLOCKS) == [0] * len(keys)
    for reader in clients[1:]:
        codes, blocks = reader.run(memcache.get_layers, [*keys[:-1], "absent"], BLOCKS.shape)
        assert codes == [0, 0, 0, 0, -1] and (blocks[:-1] == BLOCKS[:-1]).all()
        assert (reader.run(memcache.load_by_gva, keys, BLOCKS.shape) == BLOCKS).all()


def test_a_lease_pins_the_value_at_its_holder(hosts, clients):
    _, holder, reader = clients
    assert holder.put("leased", b"x") == 0
    wait_for(lambda: hosts[1].store.stats().pinned_objects == 0)
    assert reader.batch_add_lease(["leased", "absent"], 300_000) == [0, -3102]
    assert hosts[1].store.stats().pinned_objects == 1
    assert reader.batch_remove_lease(["leased"]) == 0
    wait_for(lambda: hosts[1].store.stats().pinned_objects == 0)


def test_replicas_and_preferred_ranks(hosts, clients):
    a, b, bare = clients
    ranks = [host.rank for host in hosts]
    assert a.run(memcache.put_replicated, "twice", b"x", 2) == 0
    assert sorted(bare.run(memcache.key_info, "twice")[1]) == sorted(ranks[:2])
    assert a.run(memcache.put_replicated, "there", b"x", 1, [ranks[1]]) == 0
    assert a.run(memcache.key_info, "there")[1] == [ranks[1]]
    assert a.run(memcache.put_replicated, "thrice", b"x", 3) == -1 and b.is_exist("thrice") == 0
    assert bare.remove_batch(["twice", "absent"]) == [0, -3102]
    assert [client.is_exist("twice") for client in clients] == [0, 0, 0]


def test_evict_and_prefetch_from_another_host(hosts, clients):
    a, b, _ = clients
    assert a.put("cold", b"value") == 0 and b.evict(["cold"]) == 0
    assert b.is_exist("cold") == 1
    assert b.run(memcache.key_info, "cold", 0) == (5, [hosts[0].rank], [SSD])
    assert b.prefetch(["cold"]) == 0
    assert b.run(memcache.key_info, "cold", 0) == (5, [hosts[0].rank], [DRAM])


@pytest.mark.parametrize("reader", [0, 1, 2])
def test_key_info_restores_from_any_hosts_disk(hosts, clients, reader):
    keys = numbered(f"spilled-{reader}-", len(BLOCKS))
    assert clients[0].run(memcache.put_layers, keys, BLOCKS) == [0] * len(keys)
    assert clients[0].evict(keys[1:]) == 0
    assert (clients[reader].run(memcache.load_by_gva, keys, BLOCKS.shape) == BLOCKS).all()
    assert clients[reader].run(memcache.key_info, keys[1]) == (4000, [hosts[0].rank], [DRAM])


def test_key_info_gives_the_leased_address_when_a_nearer_copy_has_come(clients):
    holder, reader, _ = clients
    assert holder.put("near", b"value") == 0 and reader.run(memcache.lease, ["near"]) == [True]
    assert reader.put("near", b"value") == 0
    assert reader.run(memcache.read_leased, ["near"]) == [b"value"]
    assert holder.remove("near") == 0 and reader.run(memcache.key_info, "near") == (0, [], [])
    assert reader.batch_remove_lease(["near"]) == 0


def read_past_a_new_copy(here, key):
    store, out = here.client, np.zeros(5, np.uint8)
    gva = store.batch_get_key_info([key])[0].gva_list()[0]
    assert store.put(key, b"value") == 0
    assert store.batch_add_lease([key], 60_000) == [0]
    code = store.batch_copy([gva], [out.ctypes.data], [5], 2)
    assert store.batch_remove_lease([key]) == 0
    return code, out.tobytes()


def test_a_lease_keeps_the_reported_address_when_a_nearer_copy_has_come(clients):
    holder, reader, _ = clients
    assert holder.put("told", b"value") == 0
    wait_for(lambda: reader.is_exist("told") == 1)
    assert reader.run(read_past_a_new_copy, "told") == (0, b"value")


@pytest.mark.parametrize("reader", [0, 1])
def test_a_lease_that_gave_0_is_readable_when_the_pool_is_too_small(cluster, reader):
    cluster.start_directory()
    disk = {"disk": cluster.folder / "disk", "disk_size": "64M"}
    hosts = cluster.start(cluster.host("a", "2M", **disk), cluster.host("b"))
    values = {key: value_of(key, 1 << 19) for key in numbered("big", 12)}
    for key, value in values.items():
        hosts[0].store.put(key, value)
        hosts[0].store.evict([key])
    client = hosts[reader].worker(open_memcache)
    leased = list(compress(values, client.run(memcache.lease, list(values))))
    assert leased == list(values)[: 12 if reader else 4]
    for flag in (0, 1):
        assert client.run(memcache.read_leased, leased, flag) == [values[key] for key in leased]


@pytest.mark.parametrize("together", [True, False])
def test_parts_from_several_hosts_make_one_value(hosts, clients, together):
    keys, blocks = numbered(f"joined-{together}-", len(BLOCKS)), BLOCKS[:, :3].copy()
    for layer, client in enumerate(clients):
        client.begin(memcache.save_part, keys, blocks, layer)
        if not together:
            assert client.result() == [0] * len(keys)
            assert client.is_exist(keys[0]) == (layer == 2)
    if together:
        assert [client.result() for client in clients] == [[0] * len(keys)] * 3
    assert clients[1].get_batch(keys) == [block.tobytes() for block in blocks]


def test_a_removal_drops_the_parts_on_other_hosts(hosts, clients):
    blocks = BLOCKS[:1, :2].copy()
    before = hosts[0].store.keys()
    assert clients[0].run(memcache.save_part, ["dropped"], blocks, 0) == [0]
    assert clients[1].remove("dropped") == -3102
    assert sorted(hosts[0].store.keys()) == sorted(before)
    assert clients[1].run(memcache.save_part, ["dropped"], blocks, 1) == [0]
    assert clients[1].is_exist("dropped") == 0


def test_a_key_that_is_listed_twice_keeps_its_first_value_at_another_host(hosts):
    store, values = hosts[2].store, [b"first", b"the second"]
    store.put_batch(["twice put"] * 2, values)
    with store.writer(["twice written"] * 2, [5, 10]) as writer:
        writer.write(values)
    wait_to_find(store, ["twice put", "twice written"])
    assert store.get_batch(["twice put", "twice written"]) == [b"first"] * 2


def test_simulated_device_memory_goes_to_and_from_other_hosts(hosts, python, root):
    python(
        Path(__file__).with_name("on_simulator.py"),
        "blocks_cross_hosts",
        NPUKIT_POOL=hosts[2].pool,
        NPUKIT_RUNTIME="ascend",
        ASCEND_HOME_PATH=str(root / "build/release/tests/simulator/cann"),
    )
    assert sorted(hosts[0].store.keys("sim-") + hosts[1].store.keys("sim-")) == numbered("sim-", 3)


def test_remove_all_reaches_every_host(hosts, clients):
    assert [client.put(f"old{at}", b"x") for at, client in enumerate(clients)] == [0, 0, 0]
    assert clients[2].remove_all() == 0
    assert [client.batch_is_exist(numbered("old", 3)) for client in clients] == [[0, 0, 0]] * 3
    assert [host.store.keys() for host in hosts] == [[], [], []]
    assert clients[0].put("new", b"y") == 0 and clients[1].get("new") == b"y"


def test_workers_with_only_a_config_share_keys_and_take_over(cluster):
    cluster.start_directory()
    config = memcache.write_config(cluster.folder / "local.conf", cluster.directory.port)
    pools = [cluster.pool_name("a"), cluster.pool_name("b")]
    first, second, reader = (memcache.start_worker(cluster, pools[at], config) for at in (0, 0, 1))
    assert second.put("key", b"value") == 0
    wait_for(lambda: reader.get("key") == b"value")
    first.kill()
    assert second.put("later", b"too") == 0
    wait_for(lambda: reader.get_batch(["key", "later"]) == [b"value", b"too"])
    with npukit.Store(pools[1], lend=0) as store:
        wait_for(lambda: store.agent_status().stats.peers == 1)


def test_an_old_gva_keeps_no_connection_to_a_host_that_has_joined_again(cluster):
    holder, other = cluster.hosts("ab")
    reader = other.worker(open_memcache)
    descriptors = []
    for key in numbered("block", 3):
        holder.store.put(key, BLOCKS[0])
        wait_for(lambda: reader.is_exist(key) == 1)  # noqa: B023
        assert (reader.run(memcache.load_by_gva, [key], BLOCKS[:1].shape) == BLOCKS[:1]).all()
        descriptors.append(len(list(Path(f"/proc/{reader.pid}/fd").iterdir())))
        assert holder.agent.stop() == 0
        wait_for(lambda: other.stats.peers == 0)
        holder.start()
        cluster.wait_until_joined(holder, other)
    assert len(set(descriptors)) == 1
