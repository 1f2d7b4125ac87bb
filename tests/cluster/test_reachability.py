"""Addresses that work from one place and not from another."""

from network import SECRET
from support.cluster import fill, open_store, wait_for_causes
from support.processes import wait_for


def start(cluster, space, name, **flags):
    host = cluster.host(name, inside=space.inside, environment=SECRET, **flags)
    host.start()
    return host


def test_an_address_that_only_its_own_host_reaches_takes_a_peer_to_find(cluster, network):
    network.start_directory()
    space = network.namespace()
    space.run("ip address add 10.99.0.1/32 dev lo")
    hidden = start(cluster, space, "hidden", listen="10.99.0.1:0")
    wait_for_causes(hidden)
    healthy = start(cluster, network.namespace(), "healthy", listen="auto")
    wait_for_causes(hidden, "address")
    wait_for_causes(healthy)


def test_a_host_that_was_not_told_where_to_listen_is_unready(cluster, network):
    network.start_directory()
    wait_for_causes(start(cluster, network.namespace(), "a"), "address")


def test_a_client_with_no_route_to_a_host_leaves_it_to_the_others(cluster, network):
    reader, holder = network.hosts("ab")
    (value,) = fill(holder.store, ["key"])
    wait_for(lambda: reader.client.get("key") == value, 60)
    space = network.namespace()
    space.run(f"ip route add unreachable {holder.space.address}/32")
    confined = cluster.worker(space.inside, NPUKIT_POOL=reader.pool)
    confined.run(open_store)

    wait_for(lambda: confined.get("key") is None and "this client skips" in confined.log, 60)
    for _ in range(20):
        assert confined.get("key") is None
        assert all(host.reachable for host in reader.client.hosts())
    space.run(f"ip route delete unreachable {holder.space.address}/32")
    wait_for(lambda: confined.get("key") == value, 60)
