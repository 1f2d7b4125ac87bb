"""Keys that form a group are ordinary keys to every call, and share a record in the directory."""

import secrets

import npukit
import pytest
from npukit.connectors.keys import part_suffix
from support.cluster import Cluster, fill, value_of, wait_to_find
from support.processes import wait_for


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Cluster(f"pytest-{secrets.token_hex(6)}", tmp_path_factory.mktemp("hosts")) as cluster:
        cluster.start_directory()
        disk = {"disk": cluster.folder / "disk", "disk_size": "64M"}
        hosts = cluster.host("a", **disk), cluster.host("b"), cluster.host("bare", size=0)
        yield [host.store for host in cluster.start(*hosts)]


def test_the_keys_have_the_type_of_the_name():
    keys = npukit.group_keys("blöck", 3)
    assert len(set(keys)) == 3 and all(key.startswith("blöck") for key in keys)
    assert npukit.group_keys("blöck".encode(), 3) == [key.encode() for key in keys]


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [("a", size, "1 to 64 keys") for size in (-1, 0, 65)]
    + [(name, 2, "1 to 250 bytes") for name in ("", "a" * 251)],
)
def test_a_bad_group_is_refused(name, size, cause):
    with pytest.raises(npukit.InvalidArgumentError, match=cause):
        npukit.group_keys(name, size)


def test_each_member_is_read_moved_and_removed_by_itself(running):
    a, b, _ = running
    keys = npukit.group_keys("block", 4)
    values = [key.encode() * (1 + number) for number, key in enumerate(keys)]
    a.put_batch(keys[:3], values[:3])
    wait_to_find(b, keys[:3])
    assert b.exists_batch(keys) == [True, True, True, False]
    a.evict(keys[:1])
    wait_for(lambda: [copy.tier for (copy,) in b.replicas(keys[:2])] == ["disk", "memory"])
    assert b.remove(keys[1])
    wait_to_find(b, [keys[0], keys[2]])
    assert [b.get(key) for key in keys] == [values[0], None, values[2], None]


def test_a_pool_with_no_memory_keeps_a_group_on_one_host(running):
    a, b, bare = running
    for number in range(8):
        keys = npukit.group_keys(f"sent-{number}", 8)
        fill(bare, keys)
        assert sorted(len(store.keys(f"sent-{number}")) for store in (a, b)) == [0, 8]
        wait_to_find(bare, keys)
        assert bare.get(keys[7]) == value_of(keys[7])


@pytest.mark.parametrize("parts", [1, 8, 96])
def test_a_blocks_parts_form_groups(parts):
    suffixes = [part_suffix("layout", part, parts) for part in range(parts)]
    assert {len(suffix) for suffix in suffixes} == {16}
    for group in (suffixes[:64], suffixes[64:]):
        assert not group or group == npukit.group_keys(group[0][:10], len(group))
    assert len(set(suffixes)) == parts
    assert part_suffix("another", 0, parts) not in suffixes
