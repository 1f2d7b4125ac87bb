import hmac
import os
import random
import socket
import ssl
import time
from contextlib import ExitStack
from http.client import HTTPException
from urllib.parse import quote, urlencode

import npukit
import pytest
from npukit.http import HttpServer
from serving import ask, bearer, connect, make_tls_files, metrics, pool_names, run_in_own_network

MIB = 1 << 20
GUARDED = [
    ("GET", "/get_all_keys"),
    ("GET", "/namespaces"),
    ("GET", "/query_key?key=k"),
    ("GET", "/batch_query_keys?keys=k"),
    ("PUT", "/metadata?key=k"),
    ("GET", "/metadata?key=k"),
    ("DELETE", "/metadata?key=k"),
    ("DELETE", "/key?key=k"),
    ("DELETE", "/all_keys"),
]


@pytest.fixture
def address(store):
    with HttpServer(store) as server:
        yield server.address


def error_of(reply):
    assert reply.status == 200 and reply.json()["success"] is False
    assert abs(reply.json()["timestamp"] - time.time()) < 60
    return reply.json()["error_message"]


def test_health_fails_once_the_pool_is_destroyed(address, pool):
    assert address.startswith("127.0.0.1:")
    health = ask(address, "/health").json()
    assert (health["status"], health["service_ready"], health["pool"]) == ("ok", True, pool)
    assert ask(address, "/health", "HEAD").status == 200
    assert ask(address, "/health", "POST").status == 405
    assert ask(address, "/metrics/ptracer").status == 404
    npukit.destroy_pool(force=True)
    assert ask(address, "/health").status == 503
    assert ask(address, "/livez").body == b"ok"


def test_metrics_count_what_every_client_does(address, store):
    store.put_batch(["a", "b"], [b"x" * 1000, b"y" * 500])
    store.get_batch(["a", "a", "absent"])
    ask(address, "/query_key?key=absent")
    found = metrics(address)
    expected = {
        'npukit_hits_total{tier="memory"}': 2,
        'npukit_hit_bytes_total{tier="memory"}': 2000,
        'npukit_hits_total{tier="remote"}': 0,
        "npukit_misses_total": 1,
        "npukit_put_bytes_total": 1500,
        'npukit_used_bytes{tier="memory"}': 1500,
        'npukit_call_duration_seconds_count{call="put"}': 1,
        'npukit_call_duration_seconds_bucket{call="put",le="+Inf"}': 1,
        'npukit_directory_state{state="none"}': 1,
        "memcache_stored_keys": 2,
        'memcache_segment_capacity_bytes{segment="rank-0-dram"}': 8 * MIB,
        'memcache_allocated_bytes{medium="dram"}': 1500,
        "memcache_query_requests_total": 1,
        "memcache_query_not_found_total": 1,
    }
    assert {name: found[name] for name in expected} == expected
    summary = dict(w.split("=") for w in ask(address, "/metrics/summary").body.decode().split())
    assert (summary["keys"], summary["dram_used"]) == ("2", f"1500/{8 * MIB}")
    table = ask(address, "/api/v1/analysis/alloc_free_latency").body.splitlines()
    assert table[1].split()[2:4] == [b"NPUKIT_PUT", b"1"]

    for number in range(9):
        store.put(str(number), bytes(MIB))
    assert metrics(address)["npukit_evictions_total"] == store.stats().evictions > 0


def test_keys_are_shown_and_removed(address, store):
    store.put_batch(["a", "b=1", "c,d"], [b"123", b"", b"4"])
    found = {"key": "a", "size": 3, "prot": 0, "numBlobs": 1, "valid": True}
    found["blobs"] = [{"rank": 0, "medium": "DRAM"}]
    assert ask(address, "/query_key?key=a").json() == found
    batch = ask(address, "/batch_query_keys?keys=a,,absent%2Cb=1&key=c,d").json()["data"]
    assert batch[0] == found
    assert [(one["key"], one["valid"]) for one in batch[1:]] == [
        ("absent", False),
        ("b=1", True),
        ("c,d", True),
    ]
    assert error_of(ask(address, "/query_key?key=" + "k" * 300)) == "Key not found"
    assert error_of(ask(address, "/query_key?keys=a")) == "Missing 'key' parameter"
    assert error_of(ask(address, "/batch_query_keys")) == "Missing 'keys' parameter"
    assert ask(address, "/get_all_keys").body == b"a\nb=1\nc,d\n"
    assert ask(address, "/get_all_keys?prefix=b").body == b"b=1\n"

    assert ask(address, "/key?key=a", "DELETE").json()["success"] and not store.exists("a")
    assert error_of(ask(address, "/key?key=a", "DELETE")) == "Key not found"
    assert ask(address, "/all_keys", "DELETE").json()["success"] and store.keys() == []


def test_any_key_stays_text(address, store):
    rng = random.Random(1)
    parts = [b"<script>", b'"', b"\\", b"\n", b"\0", b"%41", b"+ &?#", b"\xff", b"\xed\xa0\x80"]
    parts += [b"\xc0\x80", b"\xe2\x82", *(c.encode() for c in "é块😀\x85\u2028")]
    keys = {b"".join(rng.choices(parts, k=rng.randint(1, 4))) for _ in range(60)}
    for key in keys:
        store.put(key, key)

    def unescaped(line):
        return line.encode().decode("unicode_escape").encode("latin-1")

    listing = ask(address, "/get_all_keys")
    assert listing.content_type == "text/plain; charset=utf-8"
    assert [unescaped(line) for line in listing.body.decode().splitlines()] == sorted(keys)
    for key in keys:
        shown = ask(address, "/query_key?" + urlencode({"key": key})).json()
        is_utf8 = key.decode(errors="ignore").encode() == key
        assert (shown["key"].encode() if is_utf8 else unescaped(shown["key"])) == key
        assert shown["size"] == len(key)


def test_capacity_is_given_by_segment(address, store):
    store.put("a", bytes(2 * MIB))
    assert ask(address, "/get_all_segments").body == b"rank-0-dram\n"
    sizes = {"total_bytes": 8 * MIB, "used_bytes": 2 * MIB}
    segment = sizes | {"medium": "DRAM", "remaining_bytes": 6 * MIB, "remaining_ratio": 0.75}
    named = "?segment=rank-0-dram"
    assert ask(address, "/query_segment" + named).json() == segment | {"segment": "rank-0-dram"}
    assert ask(address, "/api/v1/segments/status" + named).json()["status_name"] == "OK"
    assert error_of(ask(address, "/query_segment?segment=rank-0-hbm")) == "Segment not found"
    remaining = ask(address, "/api/v1/capacity/segment_remaining").json()
    assert remaining["segments"] == [segment | {"segment_name": "rank-0-dram"}]
    usage = ask(address, "/api/v1/capacity/usage").json()
    assert usage["cpu"] == sizes | {"free_bytes": 6 * MIB, "usage_ratio": 0.25}
    assert usage["npu"]["total_bytes"] == 0 and usage["degraded"] is False


def test_the_side_table_keeps_bytes_up_to_its_limit(address):
    def put(key, body, **headers):
        return ask(address, f"/metadata?key={quote(key)}", "PUT", body, headers)

    # What `curl -d` says of any body.
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    for body, kind in ((b"<b>&key=x" * 2000, "text/plain"), (b"\xff", "application/octet-stream")):
        assert put("a/b c", body, **form).body == b"metadata updated"
        reply = ask(address, "/metadata?key=a/b+c", headers={"Range": "bytes=0-0"})
        assert reply.body == body and reply.content_type.startswith(kind)
    put("chunks", iter([b"ab", b"c"]))
    assert ask(address, "/metadata?key=chunks").body == b"abc"
    assert ask(address, "/metadata?key=chunks", "DELETE").body == b"metadata deleted"
    assert error_of(ask(address, "/metadata?key=chunks")) == "Metadata key not found"

    for number in range(63):
        assert put(str(number), bytes(MIB)).body == b"metadata updated"
    assert "is full" in error_of(put("more", bytes(MIB)))
    assert put("0", b"").body == put("more", bytes(MIB)).body == b"metadata updated"


def test_oversized_and_malformed_requests_are_refused(address):
    target = "/metadata?key=a"
    assert ask(address, target, "PUT", bytes(MIB + 1)).status == 413
    assert ask(address, target, "PUT", iter([bytes(MIB), b"x"])).status in (400, 413)
    assert ask(address, target, "PUT", iter([bytes(MIB)] * 5)).status in (400, 413)
    assert ask(address, target, "PUT", b"x", {"Content-Encoding": "gzip"}).status == 415
    assert ask(address, "/health?" + "a" * 9000).status == 414
    assert ask(address, "/health", headers={f"H{n}": "a" * 1000 for n in range(40)}).status == 431
    assert ask(address, "/" + "a" * 8000).status == 404
    with connect(address) as client:
        client.sendall(b"\x00\xff not HTTP\r\n\r\n")
        assert client.recv(12) == b"HTTP/1.1 400"
    with connect(address) as client:
        client.sendall(b"PUT /metadata?key=a HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf")
        client.shutdown(socket.SHUT_WR)
        assert client.recv(12) == b"HTTP/1.1 400"
    assert error_of(ask(address, target)) == "Metadata key not found"


def test_stalled_clients_hold_up_neither_others_nor_the_end(store):
    with ExitStack() as stack:
        server = stack.enter_context(HttpServer(store))
        stalled = [stack.enter_context(connect(server.address)) for _ in range(100)]
        stalled[-1].sendall(b"GET /health HTTP/1.1\r\nHost:")
        assert ask(server.address, "/health").status == 200
        assert stalled[0].recv(1) == b""
        started = time.monotonic()
        server.close()
        assert time.monotonic() - started < 8  # A client is given 10 s.


def test_a_port_is_not_shared_and_is_free_again_afterwards(store):
    with HttpServer(store) as server:
        ask(server.address, "/health")
        with pytest.raises(npukit.Error, match=f"{server.address}: Address already in use"):
            HttpServer(store, server.address)
    HttpServer(store, server.address).close()
    assert store.stats().clients == 1
    with pytest.raises(npukit.InvalidArgumentError, match="not an address"):
        HttpServer(store, "8000")


def test_it_leaves_signals_forks_and_the_pool_as_it_found_them(python, pool):
    python("""
import os, signal, sys, urllib.request
import npukit, npukit.http
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
dispositions = lambda: [l for l in open("/proc/self/status") if l.startswith(("SigIgn", "SigBlk"))]
before = dispositions()
store = npukit.Store(size="1M")
server = npukit.http.HttpServer(store)
assert dispositions() == before
if os.fork() == 0:
    sys.exit()
assert os.wait()[1] == 0
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
assert opener.open(server.url + "/livez").read() == b"ok"
""")
    assert pool not in pool_names()


def test_https_wants_a_certificate(store, tmp_path):
    files = make_tls_files(tmp_path)
    client = ssl.create_default_context(cafile=files.authority)
    with HttpServer(store, tls=files) as server:
        for refused in (None, client):
            with pytest.raises((OSError, HTTPException)):
                ask(server.address, "/health", tls=refused)
        client.load_cert_chain(files.certificate, files.key)
        assert ask(server.address, "/health", tls=client).json()["status"] == "ok"


def statuses_of_guarded(address, headers=None):
    return {ask(address, target, method, None, headers).status for method, target in GUARDED}


@pytest.mark.parametrize("insecure", [False, True])
def test_a_secret_holds_on_loopback_and_is_not_the_token(store, monkeypatch, insecure):
    of_the_user = bearer()["Authorization"]
    monkeypatch.setenv("NPUKIT_SECRET", secret := "s3cret %41+")
    token = hmac.digest(secret.encode(), b"npukit-http-token", "sha256").hex()
    assert bearer() == {"Authorization": f"Bearer {token}"}
    store.put("k", b"v")
    with HttpServer(store, insecure=insecure) as server:
        for wrong in ("", secret, token[:-1], token * 2):
            assert statuses_of_guarded(server.address, {"Authorization": f"Bearer {wrong}"}) == {
                401
            }
        for wrong in ("", token, of_the_user):
            assert statuses_of_guarded(server.address, {"Authorization": wrong}) == {401}
        assert b"npukit token" in ask(server.address, "/get_all_keys").body and store.exists("k")
        assert {ask(server.address, path).status for path in ("/livez", "/health")} == {200}
        for method, target in GUARDED:
            reply = ask(server.address, target, method, None, bearer())
            assert reply.status == 200 and b"error_message" not in reply.body


@pytest.mark.parametrize(
    ("target", "body", "cause"),
    [
        ("/all_keys?prefix=old", None, "no 'prefix' parameter"),
        ("/all_keys?prefix=", None, "no 'prefix' parameter"),
        ("/all_keys?old", None, "no 'old' parameter"),
        ("/all_keys?=old", None, "no '' parameter"),
        ("/all_keys?key=k", None, "no 'key' parameter"),
        ("/all_keys", b"prefix=old", "takes no body"),
        ("/all_keys", [b"prefix=old"], "takes no body"),
        ("/key?key=k&rank=1", None, "no 'rank' parameter"),
        ("/key?key=k&key=other", None, "takes one 'key'"),
        ("/metadata?key=k&dry_run=1", None, "no 'dry_run' parameter"),
    ],
)
def test_a_removal_refuses_what_it_would_ignore(address, store, target, body, cause):
    store.put("k", b"v")
    ask(address, "/metadata?key=k", "PUT", b"side")
    reply = ask(address, target, "DELETE", body)
    assert reply.status == 400 and cause in reply.json()["error_message"]
    assert store.exists("k") and ask(address, "/metadata?key=k").body == b"side"


def check_access_beyond_loopback():
    with npukit.Store(size="1M") as store:
        with pytest.raises(npukit.InvalidArgumentError, match="set a secret"):
            HttpServer(store, "0.0.0.0:80")
        with HttpServer(store, "0.0.0.0:80", insecure=True):
            assert ask("10.9.0.1:80", "/get_all_keys").status == 200

        store.put("k", b"v")
        with HttpServer(store, "0.0.0.0:80", keys_on_loopback_only=True):
            assert ask("10.9.0.1:80", "/health").status == 200
            assert statuses_of_guarded("10.9.0.1:80", bearer()) == {401}
            assert ask("127.0.0.1:80", "/get_all_keys").body == b"k\n"

        os.environ["NPUKIT_SECRET"] = "s3cret %41+"
        with HttpServer(store, "0.0.0.0:80"):
            assert metrics("10.9.0.1:80")["memcache_stored_keys"] == 1
            assert statuses_of_guarded("10.9.0.1:80") == {401} and store.exists("k")
            assert statuses_of_guarded("10.9.0.1:80", bearer()) == {200} and not store.exists("k")


def test_beyond_loopback_keys_need_the_secret():
    log = run_in_own_network(check_access_beyond_loopback).stderr
    assert log.count("HTTP is open at 0.0.0.0:80") == 1 and "s3cret" not in log
