"""Every way to list keys gives them all, and none but `keys` holds them all."""

import json
import tracemalloc
from contextlib import ExitStack
from pathlib import Path

import npukit
import pytest
from npukit.connectors import namespaces
from npukit.http import HttpServer
from serving import ask, connect

COUNT = 20_000  # It is more than one scan returns.


def fill(store, count=COUNT, length=8):
    keys = [f"{number:0{length}}" for number in range(count)]
    store.put_batch(keys[1::2] + keys[::2], [b""] * count)
    return keys


@pytest.fixture
def store():
    with npukit.Store(size="32M", max_objects=1 << 17) as opened:
        yield opened


def test_the_iterator_holds_few_keys_and_outlasts_removals(store):
    keys = fill(store, 5 * COUNT)
    assert sorted(store.keys()) == keys and sorted(store.iter_keys("0000001")) == keys[10:20]
    tracemalloc.start()
    count = sum(1 for _ in store.iter_keys())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == len(keys) and peak < 2 << 20
    assert sum(store.remove(key) for key in store.iter_keys()) == count and store.keys() == []


def test_the_iterator_of_a_closed_store_raises(store):
    keys = store.iter_keys()
    store.close()
    for call in (lambda: next(keys), store.iter_keys, store.keys):
        with pytest.raises(npukit.ClosedError):
            call()


def test_the_commands_and_http_cover_every_key(store, cli, tmp_path):
    assert json.loads(cli("keys", "--json").stdout) == {"keys": []}
    keys = fill(store)
    lines = "".join(f"{key}\n" for key in keys).encode()
    assert cli("keys").stdout == lines and json.loads(cli("keys", "--json").stdout)["keys"] == keys
    with HttpServer(store) as server:
        assert ask(server.address, "/get_all_keys").body == lines
        assert ask(server.address, "/get_all_keys?namespace=other").body == b""
        assert ask(server.address, "/get_all_keys", "HEAD").status == 200
        with connect(server.address) as old, old.makefile("rb") as reply:
            old.sendall(b"GET /get_all_keys HTTP/1.0\r\n\r\n")
            assert reply.read().partition(b"\r\n\r\n")[2] == lines
    store.serve(disk=tmp_path, disk_size="256M")
    assert json.loads(cli("evict", "--all", "--json").stdout)["moved"] == COUNT
    assert store.keys() == []


def test_an_engine_removes_all_its_keys_even_if_the_cluster_cannot_be_told(cluster, monkeypatch):
    (host,) = cluster.hosts("a")
    host.agent.stop()
    monkeypatch.setattr(namespaces, "_KEYS_PER_REMOVAL", 10)
    fill(host.store, 35)
    host.store.put("another's", b"")
    with pytest.raises(npukit.UnreachableError):
        namespaces.remove_keys(host.store, "0")
    assert host.store.keys() == ["another's"]


def test_stalled_listings_share_one_budget(cluster):
    host = cluster.host("a", "32M", http="127.0.0.1:0")
    agent = host.launch()
    address = json.loads(agent.popen.stdout.readline())["http"]
    keys = fill(host.store, 50_000, 250)

    def own_mib():
        status = Path(f"/proc/{agent.pid}/status").read_text()
        return int(status.partition("RssAnon:")[2].split()[0]) >> 10

    before = own_mib()
    with ExitStack() as stack:
        for _ in range(16):
            link = stack.enter_context(connect(address))
            link.settimeout(60)
            link.sendall(b"GET /get_all_keys HTTP/1.1\r\n\r\n")
            assert keys[0].encode() in stack.enter_context(link.makefile("rb")).read(4096)
        # A copy of the keys for each would take 200 MiB.
        assert own_mib() - before < 100
        assert ask(address, "/get_all_keys").body.decode().split() == keys
