"""Namespaces in the HTTP routes and the metrics."""

import dataclasses

import npukit
import pytest
from npukit.http import HttpServer
from serving import ask, metrics

NAMES = ("default", "org/a+b")
QUERY = "namespace=org%2Fa%2Bb"


@pytest.fixture
def team(store):
    with store.namespace(NAMES[1]) as opened:
        store.put("key", b"1")
        opened.put_batch(["key", "own"], [b"22", b"333"])
        yield opened


@pytest.fixture
def address(store, team):
    with HttpServer(store) as server:
        yield server.address


def test_key_routes_take_a_namespace(address, store, team):
    assert ask(address, "/get_all_keys").body == b"key\n"
    assert ask(address, f"/get_all_keys?{QUERY}").body == b"key\nown\n"
    assert ask(address, f"/query_key?key=key&{QUERY}").json()["size"] == 2
    found = ask(address, f"/batch_query_keys?keys=key,own&{QUERY}").json()["data"]
    assert [each["size"] for each in found] == [2, 3]
    assert ask(address, f"/key?{QUERY}&key=key", "DELETE").json()["success"]
    assert (store.keys(), team.keys()) == (["key"], ["own"])


@pytest.mark.parametrize(
    ("query", "left"), [(QUERY, [1, 0]), ("namespace=default", [0, 2]), ("", [0, 0])]
)
def test_all_keys_empties_one_namespace_or_all(address, store, team, query, left):
    assert ask(address, f"/all_keys?{query}".rstrip("?"), "DELETE").json()["success"]
    assert [len(each.keys()) for each in (store, team)] == left


@pytest.mark.parametrize(("name", "left"), [(NAMES[0], [0, 2]), (NAMES[1], [1, 0])])
def test_a_server_starts_from_the_namespace_of_its_store(store, team, name, left, monkeypatch):
    monkeypatch.setenv("NPUKIT_NAMESPACE", "other")
    with npukit.Store(namespace=name) as named, HttpServer(named) as server:
        assert ask(server.address, "/get_all_keys").body.decode().split() == sorted(named.keys())
        ask(server.address, "/all_keys", "DELETE")
    assert [len(each.keys()) for each in (store, team)] == left


@pytest.mark.parametrize(
    "query", ["namespace=", "namespace", "namespace=a+b", f"{QUERY}&namespace=default"]
)
def test_a_doubtful_namespace_removes_nothing(address, store, query):
    for method, target in [
        ("DELETE", "/all_keys?"),
        ("DELETE", "/key?key=key&"),
        ("GET", "/get_all_keys?"),
    ]:
        reply = ask(address, target + query, method)
        assert reply.status == 400 and "namespace" in reply.json()["error_message"]
    assert store.stats().objects == 3


def test_the_side_table_has_no_namespaces(address):
    for method in ("PUT", "GET", "DELETE"):
        assert ask(address, f"/metadata?key=k&{QUERY}", method).status == 400


def test_namespaces_are_listed(address, store):
    listed = ask(address, "/namespaces").json()["namespaces"]
    assert listed == [dataclasses.asdict(space) for space in store.namespaces()]
    assert [(each["name"], each["objects"]) for each in listed] == [(NAMES[0], 1), (NAMES[1], 2)]


def test_metrics_are_labelled_by_namespace(address, store, team):
    team.set_limits(quota=4096, ttl=600.5)
    team.exists_batch(["key", "own", "absent"])
    team.count_tokens(100, 25)
    store.exists("key")
    label = f'namespace="{NAMES[1]}"'
    expected = {
        "npukit_lookup_keys_total": 4,
        "npukit_lookup_hits_total": 3,
        'npukit_namespace_lookup_keys_total{namespace="default"}': 1,
        f"npukit_namespace_lookup_keys_total{{{label}}}": 3,
        f"npukit_namespace_lookup_hits_total{{{label}}}": 2,
        f"npukit_namespace_asked_tokens_total{{{label}}}": 100,
        f"npukit_namespace_served_tokens_total{{{label}}}": 25,
        f"npukit_namespace_quota_bytes{{{label}}}": 4096,
        f"npukit_namespace_ttl_seconds{{{label}}}": 600.5,
        f'npukit_namespace_used_bytes{{{label},tier="memory"}}': 5,
        f'npukit_namespace_recent_misses{{{label},reason="unknown"}}': 1,
    }
    found = metrics(address)
    assert {name: found[name] for name in expected} == expected
