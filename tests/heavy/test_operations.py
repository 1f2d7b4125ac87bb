"""The HTTP server and the deployment examples, before the tools that `./run test operations` gets.

MemCache's meta service and the examples' commands run in network namespaces of their own.
"""

import json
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
from npukit.directory import ACL_COMMANDS, ACL_KEYS
from npukit.http import HttpServer
from serving import COMMAND, ask, connect, eventually, metrics, run_in_own_network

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


def manifests():
    import yaml

    return list(yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text()))


def test_kubernetes_schemas_accept_the_manifests():
    import kubernetes_validate

    for manifest in manifests():
        kubernetes_validate.validate(manifest, "1.37", strict=True)


def run_the_manifests_commands():
    by_kind = {manifest["kind"]: manifest["spec"] for manifest in manifests() if "spec" in manifest}
    directory, agent = (
        by_kind[kind]["template"]["spec"]["containers"][0] for kind in ("Deployment", "DaemonSet")
    )
    script = directory["command"][2]
    assert re.findall(r"\+(\w+)", script) == ACL_COMMANDS.split() and ACL_KEYS in script
    if not shutil.which("valkey-server"):
        script = script.replace("valkey-server", "redis-server")
    with ExitStack() as stack:
        here = {
            "$(NODE_IP)": "10.9.0.1",
            "$(NODE_NAME)": "node",
            "directory.npukit.svc.cluster.local": "10.9.0.1",
            "/var/cache/npukit": stack.enter_context(tempfile.TemporaryDirectory()),
            "64G": "1M",
            "512G": "16M",
        }
        arguments = "\n".join(agent["command"][1:] + agent["args"])
        for theirs, ours in here.items():
            arguments = arguments.replace(theirs, ours)
        stack.enter_context(running(["sh", "-c", script], PASSWORD="pass word"))
        eventually(lambda: connect("10.9.0.1:6379").close() is None)
        secrets = {"NPUKIT_SECRET": "secret", "NPUKIT_CLUSTER_PASSWORD": "pass word"}
        stack.enter_context(running([COMMAND, *arguments.split("\n")], **secrets))
        eventually(lambda: ask("10.9.0.1:7480", "/health").json()["directory"] == "up")
        client = by_kind["Pod"]["containers"][0]["command"]
        (host,) = json.loads(subprocess.check_output([COMMAND, *client[1:], "--json"]))["hosts"]
        assert (host["name"], host["address"]) == ("node", "10.9.0.1:7400")


def test_the_manifests_commands_form_a_cluster():
    run_in_own_network(run_the_manifests_commands)
