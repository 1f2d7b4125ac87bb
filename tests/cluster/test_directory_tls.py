"""The link to the directory uses TLS: one server, sentinels, and shards."""

import os
import subprocess

import npukit
import pytest
from support.cluster import fill, numbered, value_of
from support.processes import wait_for
from support.servers import Authority, ask, start_shards, start_tls_server

KEYS = numbered("key", 600)


@pytest.fixture
def authority(cluster):
    return Authority(cluster.folder / "tls")


def for_directory(files):
    return {f"cluster_{flag}": path for flag, path in files.items()}


def check_sharing(cluster, **flags):
    a, b = cluster.hosts("ab", **flags)
    values = fill(a.store, KEYS)
    wait_for(lambda: b.store.get_batch(KEYS) == values, 60)
    assert b.store.remove(KEYS[0]) and a.store.get(KEYS[0]) is None


@pytest.mark.parametrize("files", ["its own", "the hosts'", "only an authority", "the system's"])
def test_one_server(cluster, authority, files, monkeypatch):
    asks = "yes" if files in ("its own", "the hosts'") else "no"
    certified = authority.flags("server", "DNS:localhost")
    settings = f'save ""\nrequirepass sesame\ntls-auth-clients {asks}'
    port = start_tls_server(cluster, certified, settings).tls_port
    cluster.url = f"rediss://:sesame@localhost:{port}/2"
    member = authority.flags("member")
    if files == "the system's":
        monkeypatch.setenv("SSL_CERT_FILE", str(member["tls_ca"]))
    flags = {
        "its own": for_directory(member),
        "the hosts'": member,
        "only an authority": {"cluster_tls_ca": member["tls_ca"]},
    }
    check_sharing(cluster, **flags.get(files, {}))


def test_sentinel(cluster, authority):
    files = authority.flags("server")
    master = start_tls_server(cluster, files)
    watch = f"sentinel monitor kv 127.0.0.1 {master.tls_port} 1"
    sentinel = start_tls_server(cluster, files, watch, "--sentinel")
    cluster.url = f"rediss+sentinel://127.0.0.1:{sentinel.tls_port}/kv"
    check_sharing(cluster, **for_directory(authority.flags("member")))


def test_a_server_that_cannot_be_trusted_is_named_and_gets_no_password(cluster, authority):
    member = for_directory(authority.flags("member"))
    stranger = Authority(cluster.folder / "stranger").flags("server")
    for name, (files, flags, cause) in enumerate(
        [
            (authority.flags("other", "DNS:localhost"), member, "is not for '127.0.0.1'"),
            (stranger, member, "certificate is refused"),
        ]
    ):
        server = start_tls_server(cluster, files)
        cluster.url = f"rediss://:sesame@127.0.0.1:{server.tls_port}"
        host = cluster.host(f"host{name}", **flags)
        host.start()
        wait_for(lambda host=host, cause=cause: cause in host.status.problem, 60)
        assert "cmdstat_auth" not in ask(server.port, "INFO commandstats")


def test_files_that_cannot_be_used_stop_the_start(cluster, authority):
    member = for_directory(authority.flags("member"))
    cluster.start_directory()
    assert "rediss" in cluster.host("a", **member).refusal()
    cluster.url = cluster.url.replace("redis", "rediss")
    assert "absent.pem" in cluster.host("b", cluster_tls_ca="absent.pem").refusal()
    assert "its key" in cluster.host("c", **member).refusal(cluster_tls_key=None)


@pytest.mark.skipif(not os.environ.get("NPUKIT_SLOW_TESTS"), reason="./run test shards runs it")
def test_removals_hold_through_resharding_and_the_failover_of_each_shard(cluster, authority):
    files = authority.flags("server")
    masters, replicas = start_shards(cluster, files)
    cluster.url = f"rediss://127.0.0.1:{masters[0].tls_port}"
    a, b = cluster.hosts("ab", **for_directory(authority.flags("member")))
    fill(a.store, KEYS)
    kept, removed = list(KEYS), []

    def remove_one():
        key = kept.pop()
        try:
            b.store.remove(key)
            removed.append(key)
        except npukit.UnreachableError:
            pass  # It may or may not have taken effect.

    def is_whole():
        assert not any(b.store.get_batch(removed) + a.store.get_batch(removed))
        found = b.store.get_batch(kept)
        assert all(value in (None, value_of(key)) for key, value in zip(kept, found, strict=True))
        return all(found) and not any(b.store.exists_batch(removed))

    def remove_for_certain():
        before = len(removed)
        wait_for(lambda: b.status.directory == "up" and (remove_one() or len(removed) > before), 60)

    wait_for(is_whole, 60)
    command = (
        f"redis-cli --tls --cacert {files['tls_ca']} --cert {files['tls_cert']} "
        f"--key {files['tls_key']} --cluster reshard 127.0.0.1:{masters[0].tls_port} "
        f"--cluster-from {masters[0].id} --cluster-to {masters[2].id} "
        "--cluster-slots 200 --cluster-yes"
    )
    with subprocess.Popen(command.split(), stdout=subprocess.DEVNULL) as resharding:
        while resharding.poll() is None:
            if len(removed) < 100:
                remove_one()
            is_whole()
    assert resharding.returncode == 0
    wait_for(is_whole, 60)

    for master, replica in zip(masters, replicas, strict=True):
        master.kill()
        remove_one()
        is_whole()
        wait_for(lambda replica=replica: "role:master" in ask(replica.port, "INFO"), 120)
        remove_for_certain()
        wait_for(is_whole, 60)
