"""/readyz, the gauges, `store stats` and the doctor name the true cause of a host's trouble."""

import json
import os
import signal
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import npukit
import pytest
from npukit.http import HttpServer
from support.cluster import COMMAND, fill, numbered, readiness, wait_for_causes
from support.processes import wait_for
from support.servers import Authority, ask, start_server, start_shards, start_tls_server

CHARTS_PROBE = "/readyz?exclude=shard&exclude=directory_full"


@pytest.fixture
def authority(cluster):
    return Authority(cluster.folder / "tls")


def for_directory(files):
    return {f"cluster_{flag}": path for flag, path in files.items()}


def get(host, target):
    with HttpServer(host.store) as server, closing(HTTPConnection(server.address)) as connection:
        connection.request("GET", target)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def run(host, *words):
    environment = {**os.environ, "NPUKIT_POOL": host.pool}
    return subprocess.run([COMMAND, *words], env=environment, capture_output=True, text=True)


def doctor(host, name):
    report = run(host, "doctor", "--runtime", "host", "--json").stdout
    assert "127.0.0.1" not in report
    checks = [check for check in json.loads(report)["checks"] if check["name"] == name]
    return " ".join(f"{check['summary']} {check['remedy']}" for check in checks)


def wait_for_cause(host, cause, words):
    def says_so():
        causes = readiness(host.store)
        return [each["cause"] for each in causes] == [cause] and words in str(causes)

    wait_for(says_so, 60)


def check_it_shows(host, cause, words):
    wait_for_cause(host, cause, words)
    wait_for(lambda: words in doctor(host, "readiness"), 60)
    wait_for(lambda: words in run(host, "store", "stats").stdout, 60)
    wait_for(lambda: f'npukit_agent_unready{{cause="{cause}"}} 1' in get(host, "/metrics")[1], 60)


def wait_for_true_count(holder, reader, keys):
    wait_for(
        lambda: 0 < holder.stats.listed_keys == sum(reader.store.exists_batch(keys)) < len(keys), 60
    )


def test_a_shard_that_refuses_or_is_down(cluster, authority):
    files = authority.flags("server")
    (shard, home, _), _ = start_shards(cluster, files, replicas=False)
    cluster.url = f"rediss://127.0.0.1:{home.tls_port}"
    member = for_directory(authority.flags("member"))
    a, b = cluster.hosts("ab", **member)
    keys = numbered("key", 300)
    fill(a.store, keys, 16)
    wait_for(lambda: a.stats.listed_keys == len(keys), 60)

    ask(shard.port, "ACL SETUSER default -hset")
    keys += numbered("later", 100)
    fill(a.store, keys[300:], 16)
    wait_for_cause(a, "shard", "NOPERM")
    wait_for_true_count(a, b, keys)
    ask(shard.port, "ACL SETUSER default +hset")
    wait_for_causes(a)
    wait_for(lambda: a.stats.listed_keys == len(keys), 60)

    other = authority.flags("other", "DNS:localhost")
    ask(shard.port, f"CONFIG SET tls-cert-file {other['tls_cert']} tls-key-file {other['tls_key']}")
    ask(shard.port, "CLIENT KILL TYPE normal")
    wait_for_cause(b, "shard", "certificate is for another name")

    shard.kill()
    check_it_shows(b, "shard", "since it is down")
    wait_for_cause(b, "shard", str(shard.tls_port))
    wait_for_true_count(a, b, keys)

    # A new pod passes the chart's probe, and its engine starts and is served.
    late = cluster.host("late", **member)
    late.start(cluster=cluster.url)
    wait_for_causes(late, "shard")
    wait_for(lambda: get(late, CHARTS_PROBE)[0] == 200, 60)
    assert run(late, "store", "stats").returncode == 0
    wait_for_true_count(a, late, keys)
    assert get(late, "/readyz?exclude=shards")[0] == 400

    database = cluster.host("database", **member)
    database.start(cluster=cluster.url + "/3")
    wait_for_cause(database, "settings", "no database of that number")


def test_the_doctor_finds_the_dead_agent_of_a_pool_with_no_clients(cluster):
    pool = f"npukit-idle-{os.getpid()}"
    examine = [COMMAND, "doctor", "--runtime", "host", "--json", "--pool", pool]
    assert "no pool named" in subprocess.run(examine, capture_output=True, text=True).stderr

    def report():
        return subprocess.run(examine, capture_output=True).stdout

    npukit.create_pool(pool, size="8M")
    try:
        disk = ["--disk", cluster.folder / "disk", "--disk-size", "64M"]
        with subprocess.Popen([COMMAND, "serve", "--pool", pool, *disk]) as agent:
            try:
                wait_for(lambda: b"all that it was" in report(), 60)
            finally:
                agent.kill()
        checks = json.loads(report())["checks"]
        found = next(check for check in checks if check["name"] == "readiness")
        assert (found["status"], found["details"]["causes"]) == ("warning", ["agent"])
    finally:
        npukit.destroy_pool(pool, force=True)


def test_a_full_directory(cluster):
    server = start_server(cluster, 'save ""')
    cluster.url = f"redis://127.0.0.1:{server.port}"
    a, b = cluster.hosts("ab", "32M")
    used = int(ask(server.port, "INFO memory").split("used_memory:")[1].split()[0])
    ask(server.port, f"CONFIG SET maxmemory {used + (2 << 20)}")
    keys = numbered("key", 30000)
    for first in range(0, len(keys), 500):
        a.store.put_batch(keys[first : first + 500], [b"value"] * 500)
    check_it_shows(a, "directory_full", "the directory is full")
    wait_for(lambda: get(a, CHARTS_PROBE)[0] == 200, 60)
    wait_for_true_count(a, b, keys)

    def explains_a_miss():
        return b.store.why(keys[b.store.exists_batch(keys).index(False)]) == "unreachable"

    wait_for(explains_a_miss, 60)
    ask(server.port, "CONFIG SET maxmemory 0")
    wait_for_causes(a)
    wait_for(lambda: a.stats.listed_keys == len(keys), 60)


@pytest.mark.parametrize(
    ("fault", "cause", "words"),
    [
        ("name", "tls", "certificate is for another name"),
        ("authority", "tls", "Name its authority in --cluster-tls-ca"),
        ("no client certificate", "tls", "--cluster-tls-cert"),
        ("foreign client certificate", "tls", "--cluster-tls-cert"),
        ("plain port", "directory", "If that port has no TLS"),
    ],
)
def test_tls(cluster, authority, fault, cause, words):
    stranger = Authority(cluster.folder / "stranger").flags("stranger")
    files = authority.flags("server", "DNS:localhost" if fault == "name" else "IP:127.0.0.1")
    server = start_tls_server(cluster, stranger if fault == "authority" else files)
    cluster.url = f"rediss://127.0.0.1:{server.port if fault == 'plain port' else server.tls_port}"
    member = {"tls_ca": files["tls_ca"]}
    if fault != "no client certificate":
        member = (stranger if fault == "foreign client certificate" else files) | member
    host = cluster.host("a", **for_directory(member))
    host.start()
    check_it_shows(host, cause, words)
    assert "secret" not in doctor(host, "readiness") and "away" not in doctor(host, "sharing")


def test_the_cause_follows_the_server(cluster):
    server = start_server(cluster, 'save ""')
    cluster.url = f"redis://127.0.0.1:{server.port}"
    (host,) = cluster.hosts("a")
    ask(server.port, "ACL SETUSER default -@write")
    wait_for_cause(host, "secret", "ACL")
    ask(server.port, "CONFIG SET requirepass sesame")
    ask(server.port, "CLIENT KILL TYPE normal", "sesame")
    wait_for_cause(host, "secret", "NPUKIT_CLUSTER_PASSWORD")
    server.kill()
    wait_for_cause(host, "directory", "Start it")


def test_wrong_settings(cluster):
    (first,) = cluster.hosts("a", cluster_name="one")
    named = cluster.host("b", cluster_name="two")
    named.start()
    check_it_shows(named, "settings", "--cluster-name")
    assert "beyond loopback" not in doctor(named, "sharing")
    wait_for_causes(first)


def test_a_password_for_a_server_that_has_none(cluster):
    server = start_server(cluster, 'save ""')
    host = cluster.host("a", cluster=f"redis://:word@127.0.0.1:{server.port}")
    host.start()
    wait_for_cause(host, "secret", "the directory has none")


def test_a_client_without_the_agents_tls_files(cluster, authority):
    files = authority.flags("server")
    cluster.url = f"rediss://127.0.0.1:{start_tls_server(cluster, files).tls_port}"
    own = cluster.folder / "authority.pem"
    own.write_bytes(files["tls_ca"].read_bytes())
    a, _ = cluster.hosts("ab", **for_directory(files | {"tls_ca": own}))
    wait_for(lambda: "this process" not in doctor(a, "sharing"), 60)
    own.unlink()
    wait_for(lambda: "TLS files for the directory cannot be read" in doctor(a, "sharing"), 60)

    def says_why():
        done = run(a, "store", "get", "key")
        return done.returncode != 0 and own.name in done.stderr and "within reach" in done.stderr

    wait_for(says_why, 60)


def test_a_frozen_agent(cluster):
    host, _ = cluster.hosts("ab")
    host.agent.popen.send_signal(signal.SIGSTOP)
    check_it_shows(host, "agent", "runs, but does not respond")
    assert doctor(host, "peers") == ""
    with pytest.raises(npukit.UnreachableError, match="does not respond"):
        host.store.remove("key")
    host.agent.kill()
    wait_for_cause(host, "agent", "does not run")


def test_hosts_that_refuse_or_are_drained_are_not_listed_as_up(cluster):
    cluster.start_directory(password="of the directory")
    secrets = {"a": "right", "b": "right", "c": "wrong"}
    a, b, c = cluster.start(
        *(cluster.host(name, environment={"NPUKIT_SECRET": word}) for name, word in secrets.items())
    )

    def states():
        listed = json.loads(run(a, "store", "hosts", "--json").stdout or '{"hosts": []}')["hosts"]
        return {host["name"]: host["state"] for host in listed}

    wait_for(lambda: states() == {"a": "up", "b": "up", "c": "refused"}, 60)
    wait_for(lambda: "works with no other host" in doctor(c, "peers"), 60)
    wait_for(lambda: run(b, "store", "drain").returncode == 0, 60)
    wait_for(lambda: states().get("b") == "drained", 60)
