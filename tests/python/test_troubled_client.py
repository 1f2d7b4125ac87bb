"""What goes wrong in one client costs the pool's other clients nothing."""

import resource

import pytest
from support.cluster import fill, wait_for_causes, wait_to_find
from support.processes import wait_for


def use_up_descriptors(here):
    here.limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, here.limits[1]))


def restore_descriptors(here):
    resource.setrlimit(resource.RLIMIT_NOFILE, here.limits)


def become_agent(here, url):
    here.client.serve(cluster=url, lookup_timeout=10)


def assert_stays_its_own(troubled, healthy, value):
    """The healthy client asks straight after each failure, before the agent could mend it."""
    troubled.run(use_up_descriptors)
    for _ in range(20):
        assert troubled.get("key") is None
        assert healthy.exists("key") and healthy.get("key") == value
    troubled.run(restore_descriptors)
    wait_for(lambda: troubled.get("key") == value, 60)


@pytest.mark.parametrize("lacks", ["the directory", "the holder"])
def test_a_client_without_descriptors_leaves_remote_hits_to_the_others(cluster, lacks):
    reader, holder = cluster.hosts("ab")
    (value,) = fill(holder.store, ["key"])
    wait_for(lambda: reader.store.get("key") == value, 60)
    troubled = reader.worker()
    if lacks == "the holder":
        wait_to_find(troubled, ["key"])
    assert_stays_its_own(troubled, reader.store, value)
    assert "is skipped" not in reader.agent.log


def test_a_client_without_descriptors_leaves_disk_hits_to_the_others(cluster, tmp_path):
    host = cluster.host("a", disk=tmp_path / "disk", disk_size="16M")
    host.start()
    (value,) = fill(host.store, ["key"])
    assert host.store.evict(["key"]) == [True]
    troubled = host.worker()
    troubled.run(use_up_descriptors)
    for _ in range(20):
        assert not troubled.exists("key") and host.store.exists("key")
    troubled.run(restore_descriptors)
    wait_for(lambda: troubled.get("key") == value, 60)


def test_an_agent_without_descriptors_calls_no_host_down(cluster):
    (holder,) = cluster.hosts("b")
    (value,) = fill(holder.store, ["key"])
    reader = cluster.host("a")
    agent = reader.worker()
    agent.run(become_agent, cluster.url)
    wait_for(lambda: reader.store.get("key") == value, 60)
    wait_to_find(agent, ["key"])
    wait_for_causes(reader)
    agent.run(use_up_descriptors)

    # Its client tries again, and so fails again, only after the agent has checked the holder.
    wait_for(lambda: agent.get("key") is None and not agent.exists("key"), 60)
    wait_for(lambda: agent.exists("key"), 60)
    assert reader.store.get("key") == value and "is skipped" not in agent.log
