"""The HTTP server and the systemd unit, before the tools that `./run test operations` gets.

MemCache's meta service runs in a network namespace of its own.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import npukit
import pytest
from npukit.http import HttpServer
from serving import COMMAND, ask, eventually, metrics, run_in_own_network

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "examples/deploy"

MEMCACHE = """
import sys
from memcache_hybrid import MetaConfig, MetaService
config = MetaConfig()
config.log_path = sys.argv[1]
sys.exit(MetaService.setup(config) or MetaService.main())
"""
# What only MemCache's internals have a value for.
NOT_OURS = r"kv_events_|evict_running|query_hit_keys|rewarm_bytes_current"
READS = """
    /health /livez /role /ha_status /leader /get_all_keys /query_key /query_key?key=a
    /batch_query_keys /batch_query_keys?keys=a,,b /metadata /metadata?key=a /get_all_segments
    /query_segment /query_segment?segment=a /api/v1/segments/status?segment=a
    /api/v1/capacity/usage /api/v1/capacity/segment_remaining /api/v1/analysis/alloc_free_latency
"""
REQUESTS = [
    *((target, "GET") for target in READS.split()),
    ("/metadata?key=a", "PUT", "first"),
    ("/metadata?key=a", "PUT", "second"),
    ("/metadata?key=a", "GET"),
    ("/metadata?key=a", "DELETE"),
    ("/metadata?key=a", "DELETE"),
    ("/key?key=a", "DELETE"),
    ("/all_keys", "DELETE"),
]


@contextmanager
def running(command, **variables):
    with subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.terminate()


def test_promtool_accepts_the_metrics(store, tmp_path):
    store.serve(disk=tmp_path, disk_size="16M", name='a "name"\n\\ é')
    with HttpServer(store) as server:
        store.put("key", bytes(1 << 20))
        store.get_batch(["key", "absent"])
        page = ask(server.address, "/metrics").body
    done = subprocess.run(["promtool", "check", "metrics"], input=page, capture_output=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")


def compare_with_memcache():
    theirs = "127.0.0.1:8000"
    release = {"PYTHONPATH": str(ROOT / "build/operations/memcache"), "NPUKIT_MEMCACHE": "0"}
    with ExitStack() as stack:
        logs = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(running([sys.executable, "-c", MEMCACHE, logs], **release))
        ours = stack.enter_context(HttpServer(stack.enter_context(npukit.Store(lend=0)))).address
        assert "pool" not in eventually(lambda: ask(theirs, "/health")).json()

        for request in REQUESTS:
            expected, found = ask(theirs, *request), ask(ours, *request)
            assert (found.status, found.content_type) == (200, expected.content_type), request
            if "json" in expected.content_type:
                untimed = {"timestamp": 0}
                assert (expected.json() | untimed).items() <= (found.json() | untimed).items()
            else:
                assert found.body == expected.body, request

        def summary(address):
            words = ask(address, "/metrics/summary").body.decode().split()
            return dict(word.split("=") for word in words)

        def types(address):
            page = ask(address, "/metrics").body.decode()
            return dict(re.findall(r"# TYPE (memcache_\w+) (\w+)", page))

        for read in (metrics, summary, types):
            found = read(ours)
            unlike = {name: v for name, v in read(theirs).items() if found.get(name) != v}
            unlike.pop("memcache_segment_fragmentation_bytes", None)
            assert [name for name in unlike if not re.search(NOT_OURS, name)] == [], unlike


def test_replies_and_names_are_those_of_memcache():
    run_in_own_network(compare_with_memcache)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_unit(tmp_path):
    unit = (DEPLOY / "npukit.service").read_text()
    (tmp_path / "npukit.service").write_text(unit.replace("/usr/local/bin/npukit", COMMAND))
    command = ["systemd-analyze", "verify", tmp_path / "npukit.service"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "npukit" not in done.stdout + done.stderr, done.stderr


def test_the_units_command_starts(tmp_path):
    unit = (DEPLOY / "npukit.service").read_text().replace("\\\n", "")
    values = dict(word.split("=") for word in re.search(r"\nEnvironment=(.*)", unit)[1].split())
    values |= {"SIZE": "1M", "DISK_SIZE": "16M", "HTTP": "127.0.0.1:0"}
    values |= {"CACHE_DIRECTORY": str(tmp_path / "disk"), "CREDENTIALS_DIRECTORY": str(tmp_path)}
    (tmp_path / "secret").write_text("secret\n")
    line = re.sub(r"\$\{(\w+)}", lambda name: values[name[1]], re.search("ExecStart=(.*)", unit)[1])
    with running([COMMAND, *shlex.split(line)[1:]]) as agent:
        assert agent.stdout.readline().startswith(b"Serving pool")
