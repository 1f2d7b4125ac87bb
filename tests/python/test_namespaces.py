"""Namespaces from Python, on one host."""

import math

import npukit
import pytest
from support.processes import wait_for

KIB = 1 << 10
MIB = 1 << 20
BAD_NAMES = ["", "-a", "a b", "a\0", "é", "x" * 129]


def names(store):
    return [space.name for space in store.namespaces()]


def flood(store, count, size=64 * KIB):
    for number in range(count):
        store.put(f"flood{number}", bytes(size))


def test_one_key_has_a_value_in_each_namespace(store, pool):
    with store.namespace("a") as a, npukit.Store(namespace="org/model@1.5") as b:
        for each in (store, a, b):
            each.put("key", each.namespace_name.encode())
        assert [each.get("key") for each in (store, a, b)] == [b"default", b"a", b"org/model@1.5"]
        assert a.remove("key") and a.keys() == [] and store.keys() == b.keys() == ["key"]
        assert repr(a) == f"<npukit.Store pool='{pool}' namespace='a'>"
        assert a.stats().objects == 2


def test_every_kind_of_call_stays_in_its_namespace(store):
    store.put_batch(["batch", "parts"], [b"wrong", b"wrong"])
    with store.namespace("a") as a:
        assert a.size_of("batch") is a.view("batch") is a.get("batch") is None
        a.put_batch_async(["batch"], [b"right"]).result()
        with a.writer(["parts"], 5) as writer:
            writer.write([b"right"])
        outs = [bytearray(5), bytearray(5)]
        with a.reader(["batch", "parts"]) as reader:
            assert reader.read(outs) == [True, True]
        assert outs == a.get_batch(["batch", "parts"]) == [b"right", b"right"]
        assert a.view("batch").tobytes() == b"right"


def test_the_variable_is_the_default(store, monkeypatch):
    monkeypatch.setenv("NPUKIT_NAMESPACE", "a")
    with npukit.Store() as by_variable, npukit.Store(namespace="b") as named:
        assert (by_variable.namespace_name, named.namespace_name) == ("a", "b")
    monkeypatch.setenv("NPUKIT_NAMESPACE", "")
    with pytest.raises(npukit.InvalidArgumentError, match="NPUKIT_NAMESPACE"):
        npukit.Store()


@pytest.mark.parametrize("name", BAD_NAMES)
def test_a_bad_name_is_refused(store, name):
    for opener in (store.namespace, lambda name: npukit.Store(namespace=name)):
        with pytest.raises(npukit.InvalidArgumentError, match="namespace"):
            opener(name)


def test_handles_are_closed_on_their_own(store):
    store.namespace("a").close()
    store.put("key", b"value")
    with store.namespace("a") as a:
        store.close()
        a.put("key", b"other")
        assert a.namespace("default").get("key") == b"value"
    with pytest.raises(npukit.ClosedError):
        a.namespace("b")


def test_only_a_store_that_names_none_clears_all(store):
    spaces = [store.namespace(name) for name in ("a", "b", "default")]
    for space in spaces:
        space.put("key", b"value")
    spaces[0].clear()
    spaces[2].clear()
    assert ["key" in space for space in spaces] == [False, True, False]
    assert store.stats().objects == 1
    store.clear()
    assert "key" not in spaces[1]


def test_a_pool_of_an_empty_name_is_not_cleared_through_a_namespace(store):
    with npukit.Store("") as unsure, unsure.namespace("a") as a:
        a.put("key", b"value")
        with pytest.raises(npukit.InvalidArgumentError):
            a.clear()
        assert "key" in a


def test_an_unused_namespace_goes_away(store):
    with (
        store.namespace("empty"),
        store.namespace("full") as full,
        store.namespace("set") as limited,
    ):
        full.put("key", b"value")
        limited.set_limits(ttl=60)
        assert names(store) == ["default", "empty", "full", "set"]
    assert names(store) == ["default", "full", "set"]


def test_limits_are_changed_one_at_a_time(store):
    def limits():
        return (stats := store.namespace_stats()).quota_bytes, stats.ttl_seconds

    store.set_limits(quota="2M", ttl="1h30m")
    assert limits() == (2 * MIB, 5400)
    store.set_limits(ttl=1e-9)
    assert limits() == (2 * MIB, 0.001)
    store.set_limits(quota=0)
    assert limits() == (0, 0.001)
    store.set_limits(ttl=0)
    assert limits() == (0, 0)


@pytest.mark.parametrize("time", [-1, -1e-9, math.nan, math.inf, 1e10, "soon", "-1s", ""])
def test_a_bad_time_is_refused_and_changes_nothing(store, time):
    store.put("key", b"value")
    with pytest.raises(npukit.InvalidArgumentError):
        store.retain(["key"], time)
    with pytest.raises(npukit.InvalidArgumentError):
        store.set_limits(quota="1M", ttl=time)
    stats = store.namespace_stats()
    assert (stats.quota_bytes, stats.ttl_seconds, stats.retained_bytes) == (0, 0, 0)


def test_arguments_of_the_wrong_type_are_refused(store):
    for call in (
        lambda: store.retain(["key"], None),
        lambda: store.retain("key", 1),
        lambda: store.count_tokens(-1, 0),
        lambda: store.record_identity("model", {"size": 16}),
        lambda: store.namespace(None),
    ):
        with pytest.raises(TypeError):
            call()


def test_a_namespace_at_its_quota_evicts_its_own(store):
    store.put("other", bytes(MIB))
    with store.namespace("a") as a:
        a.set_limits(quota="1M")
        flood(a, 256)
        stats = a.namespace_stats()
        assert (stats.used_bytes, stats.objects, stats.evictions) == (MIB, 16, 240)
        assert {a.why(f"flood{number}") for number in range(256)} == {"stored", "evicted"}
    assert "other" in store


def test_values_expire(store):
    store.put("key", b"value")
    store.retain(["key"], 600)
    store.set_limits(ttl="50ms")
    wait_for(lambda: "key" not in store)
    assert store.why("key") == "expired"
    assert store.namespace_stats().recent_misses["expired"] >= 1


def test_retention_outlives_its_caller_until_it_is_ended(store):
    store.put("prompt", bytes(64 * KIB))
    with npukit.Store() as caller:
        assert caller.retain(["prompt", "absent"], "10m") == [True, False]
    flood(store, 1024)
    assert "prompt" in store and store.namespace_stats().retained_bytes == 64 * KIB
    assert store.retain(["prompt"], 0) == [True]
    assert store.namespace_stats().retained_bytes == 0


def test_retention_is_capped(store):
    store.put("large", bytes(5 * MIB))
    with pytest.raises(npukit.NoSpaceError, match="retain"):
        store.retain(["large"], 60)
    store.put("next", bytes(7 * MIB))


def test_look_ups_are_counted_and_reads_are_not(store):
    with store.namespace("a") as a:
        a.put("key", b"value")
        assert "key" in a and not a.exists("absent") and a.size_of("key") == 5
        a.exists_batch(["key", "absent"])
        a.longest_prefix(["key", "absent"])
        a.get("key"), a.get("absent"), a.view("key"), a.why("key"), a.get_batch(["key"])
        store.exists("key")
        a.count_tokens(100, 25)
        own, pool = a.namespace_stats(), store.stats()
    assert (own.lookup_keys, own.lookup_hits) == (7, 4)
    assert (own.asked_tokens, own.served_tokens) == (100, 25)
    assert (pool.lookup_keys, pool.lookup_hits) == (8, 4)


def test_why_tells_a_removed_key_from_an_unknown_one(store):
    store.put_batch(["kept", "gone"], [b"1", b"2"])
    store.remove("gone")
    assert [store.why(key) for key in ("kept", "gone", "new")] == ["stored", "removed", "unknown"]


def test_an_identity_is_recorded_once(store):
    with store.namespace("a") as a:
        for _ in range(2):
            a.record_identity("模型", {"block_size": "16"})
        assert store.identities() == [npukit.ModelIdentity("a", "模型", {"block_size": "16"})]
        with pytest.raises(npukit.InvalidArgumentError):
            a.record_identity("model", {"config": "x" * 8000})
