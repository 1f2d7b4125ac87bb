"""Uses every extension and every library that is linked into one, with only the standard library.

Usage: python tour.py CERTIFICATES COMMAND...
"""

import gzip
import json
import os
import pickle
import sqlite3
import ssl
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import closing
from pathlib import Path

import memcache_hybrid
import npukit
import npukit.bind
import npukit.hold
import npukit.http
import npukit.profile
import npukit.snapshot

certificates, command = Path(sys.argv[1]), sys.argv[2:]


def answer(*arguments):
    return json.loads(subprocess.check_output([*command, *map(str, arguments), "--json"]))


def refuses(action, error):
    try:
        action()
    except error:
        return True
    return False


def replay(folder):
    trace = folder / "trace.jsonl"
    trace.write_text('{"hash_ids": [1, 2, 3]}\n{"hash_ids": [1, 2, 4]}\n')
    result = answer("store", "replay", trace, "--blocks", 8, "--block-size", "64K")
    assert (result["blocks"], result["hit_blocks"], result["corrupt_blocks"]) == (6, 2, 0), result


def share(store, folder):
    value = os.urandom((3 << 20) + 5)
    with npukit.profile.trace_spans(folder / "spans.json"):
        store.put("key", value)
    assert len(json.loads((folder / "spans.json").read_text())) > 1, "no span crossed extensions"
    client = memcache_hybrid.DistributedObjectStore()
    assert client.init(0) == 0 and client.get("key") == value
    client.close()
    assert answer("store", "stats")["used_bytes"] == len(value)
    assert refuses(lambda: store.put("", b"value"), npukit.InvalidArgumentError)
    assert refuses(lambda: store.put(None, b"value"), TypeError)


def keep_blocks_on_disk(folder):
    """This is an engine's work: its blocks come back in a new pool, after the old one has gone."""
    keys, pool = ["block-a", "block-b"], os.environ["NPUKIT_POOL"] + "-disk"
    written = [bytearray(os.urandom(2 * 70_001)) for _ in range(3)]
    read = [bytearray(len(layer)) for layer in written]
    for layers in (written, read):
        buffer = npukit.PagedBuffer([memoryview(layer).cast("B", (2, 70_001)) for layer in layers])
        with npukit.Store(pool, size="8M", namespace="model") as store:
            store.serve(disk=folder / "disk", disk_size="16M")
            if layers is written:
                store.put_blocks(keys, buffer, [0, 1])
                assert store.evict(keys) == [True, True]
            else:
                assert store.longest_prefix([*keys, "block-c"]) == 2
                assert store.get_blocks(keys, buffer, [0, 1]) == [True, True]
    assert read == written


def scrape_over_tls(store):
    files = [certificates / name for name in ("ca.pem", "locked.pem", "locked.key", "password")]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.load_verify_locations(files[0])
    context.load_cert_chain(certificates / "member.pem", certificates / "member.key")
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    with npukit.http.HttpServer(store, tls=npukit.TlsFiles(*files)) as server:
        assert b"# TYPE" in opener.open(server.url + "/metrics", timeout=60).read()


def export_snapshot(folder):
    block = {"size": 512, "requested_size": 500, "state": "active_allocated", "frames": []}
    segment = {"address": 4096, "total_size": 512, "stream": 0, "device": 0, "blocks": [block]}
    file = folder / "job.pickle.gz"
    file.write_bytes(gzip.compress(pickle.dumps({"segments": [segment], "device_traces": [[]]})))
    assert npukit.snapshot.load(file).summary() == answer("snapshot", "summary", file)["devices"]
    answer("snapshot", "export", file, "-o", folder / "job.sqlite")
    with closing(sqlite3.connect(folder / "job.sqlite")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
    assert refuses(lambda: npukit.snapshot.loads(b'{"segments": ['), npukit.Error)


os.environ["NPUKIT_POOL"] = f"tour-{os.urandom(6).hex()}"
with tempfile.TemporaryDirectory() as name, npukit.Store(size="16M") as opened:
    replay(Path(name))
    share(opened, Path(name))
    keep_blocks_on_disk(Path(name))
    scrape_over_tls(opened)
    export_snapshot(Path(name))
    assert refuses(lambda: npukit.bind.plan(name), npukit.Error)
with npukit.hold.Hold("8M", runtime="host") as hold:
    assert hold.devices[0].held_bytes == 8 << 20
print(
    json.dumps(
        {
            "package": npukit.__file__,
            "machine": os.uname().machine,
            "libc": os.confstr("CS_GNU_LIBC_VERSION"),
            "python": "{}.{}".format(*sys.version_info),
            "uid": os.getuid(),
        }
    )
)
