"""Who is let in, and what is turned away while the other peers carry on."""

import random
import socket
import struct
from contextlib import ExitStack, suppress
from pathlib import Path

import npukit
import pytest
from network import SECRET
from support.cluster import HANG_SECONDS, fill, value_of, wait_to_find
from support.processes import timed, wait_for
from support.servers import Authority, ask

MIB = 1 << 20
HELLO, REFUSAL = 1, 5


def frame(kind, body, length=None):
    return b"NPK" + struct.pack("<BI", kind, len(body) if length is None else length) + body


def connect(host):
    address, _, port = host.status.address.rpartition(":")
    assert address == "127.0.0.1"
    return socket.create_connection((address, int(port)), 15)


def all_that_it_says(connection):
    said = b""
    with suppress(ConnectionResetError):
        while more := connection.recv(4096):
            said += more
    return said


def assert_shared(holder, reader, size=3 * MIB):
    key = f"from {holder.name} to {reader.name}"
    (value,) = fill(holder.store, [key], size)
    wait_for(lambda: reader.store.get(key) == value)
    reader.store.put_batch([key + "!"], [value], preferred_ranks=[holder.rank])
    assert holder.store.keys(key + "!") and holder.store.get(key + "!") == value


def assert_kept_out(holder, stranger):
    fill(holder.store, ["private"])
    refused = holder.stats.refused_connections
    assert stranger.store.get("private") is None
    wait_for(
        lambda: not stranger.store.get("private") and holder.stats.refused_connections > refused
    )
    with pytest.raises((npukit.UnreachableError, npukit.NoSpaceError)):
        stranger.store.put_batch(["planted"], [b"x"], preferred_ranks=[holder.rank])
    assert holder.store.keys("planted") == []
    assert holder.store.get("private") == value_of("private")


def test_secrets_keep_strangers_out_and_stay_out_of_logs(cluster, capfd, monkeypatch):
    monkeypatch.setenv("NPUKIT_LOG", "debug")
    cluster.start_directory("hush-directory")
    bare_url = f"redis://127.0.0.1:{cluster.directory.port}"
    (cluster.folder / "secret").write_text("hush-peers\n")
    from_environment = {"NPUKIT_CLUSTER": bare_url, "NPUKIT_CLUSTER_PASSWORD": "hush-directory"}
    a, b, wrong, without = hosts = cluster.start(
        cluster.host("a", secret_file=cluster.folder / "secret"),
        cluster.host(
            "b", cluster=None, environment={**from_environment, "NPUKIT_SECRET": "hush-peers"}
        ),
        cluster.host("wrong", environment={"NPUKIT_SECRET": "hush-other"}),
        cluster.host("without"),
    )
    for stranger in (wrong, without):
        assert_kept_out(a, stranger)
    assert_shared(a, b)

    locked_out = cluster.host("locked-out", cluster=bare_url.replace("//", "//:hush-wrong@"))
    locked_out.start()
    wait_for(lambda: "WRONGPASS" in locked_out.status.problem)
    cluster.host("typo", cluster="redis://:hush-typo@127.0.0.1:port").refusal()
    cluster.kill_directory()
    wait_for(lambda: a.status.directory == "down")
    with pytest.raises(npukit.UnreachableError) as raised:
        a.store.hosts()
    shown = [host.status for host in (*hosts, locked_out)]
    everything = f"{cluster.logs}{capfd.readouterr()}{shown}{raised.value}"
    assert "secret" in everything and "hush" not in everything


def test_garbage_other_versions_and_stalls_are_turned_away(cluster, report):
    a, b = cluster.hosts("ab", environment=SECRET)
    with connect(a) as connection:
        connection.sendall(frame(HELLO, struct.pack("<HB", 99, 1) + bytes(32)))
        assert all_that_it_says(connection) == frame(REFUSAL, struct.pack("<BH", 1, 2))
    garbage = [random.Random(3).randbytes(1000), b"GET / HTTP/1.1\r\n\r\n"]
    for message in [*garbage, frame(HELLO, b"", 2**32 - 1), frame(9, bytes(40))]:
        with connect(a) as connection:
            connection.sendall(message)
            assert len(all_that_it_says(connection)) < 20

    with ExitStack() as stack:
        stalled = [stack.enter_context(connect(a)) for _ in range(50)]
        for connection in stalled[::2]:
            connection.sendall(frame(HELLO, b"\1", 35))
        _, sharing = timed(assert_shared, a, b)
        said, waited = timed(lambda: [all_that_it_says(connection) for connection in stalled])
    assert sharing < 2 and set(said) == {b""}
    wait_for(lambda: a.stats.refused_connections >= 30)
    report(f"stalled connections were closed after {sharing + waited:.1f} s")


def test_tls_admits_only_what_the_authority_signed(cluster):
    ours, theirs = Authority(cluster.folder / "ours"), Authority(cluster.folder / "theirs")
    cluster.start_directory()
    a, b, foreign, clear = cluster.start(
        cluster.host("a", **ours.flags("a")),
        cluster.host("b", **ours.flags("b")),
        cluster.host("foreign", **theirs.flags("foreign")),
        cluster.host("clear"),
    )
    for stranger in (foreign, clear):
        assert_kept_out(a, stranger)
    assert_shared(a, b)


def test_beyond_loopback_needs_a_secret_or_insecure(cluster, network):
    network.start_directory()
    space = network.namespace()
    host = cluster.host("a", inside=space.inside)
    for address in (f"{space.address}:0", "0.0.0.0:7400"):
        assert "insecure" in host.refusal(listen=address)

    host.start(listen="auto")
    wait_for(lambda: "insecure" in host.status.problem)
    assert host.status.directory == "waiting" and not host.status.address
    host.agent.stop()

    host.start(listen="0.0.0.0:7400", insecure=True)
    wait_for(lambda: host.status.address == f"{space.address}:7400")
    assert "no secret and no TLS" in host.agent.log


def test_our_directory_allows_no_administration(cluster):
    cluster.hosts("a")
    for command in ("CONFIG GET dir", "MODULE LIST", "DEBUG HELP", "REPLICAOF NO ONE", "SAVE"):
        said = ask(cluster.directory.port, command, cluster.directory.password)
        assert said.startswith(("+OK\n-NOPERM", "+OK\n-ERR DEBUG"))


def carried_by_tcp(host):
    """Bytes that its namespace has sent."""
    lines = Path(f"/proc/{host.space.pid}/net/dev").read_text().splitlines()
    return next(int(line.split()[9]) for line in lines if line.split()[0] == "net:")


@pytest.mark.parametrize("transports", ["tcp", "sm"])
def test_ucx_carries_values_and_survives_a_kill(network, monkeypatch, transports):
    monkeypatch.setenv("UCX_TLS", transports)
    a, b = network.hosts("ab", "32M", ucx=True)
    (value,) = fill(a.store, ["key"], 8 * MIB)
    wait_to_find(b.client, ["key"])
    assert b.client.get("key") == value
    b.client.put_batch(["sent"], [value], preferred_ranks=[a.rank])
    assert a.store.get("sent") == value
    assert "UCX" not in a.agent.log + b.client.log
    assert (carried_by_tcp(a) > len(value)) == (transports == "tcp")

    a.agent.kill()
    missed, waited = timed(b.client.get, "key")
    assert missed is None and waited < HANG_SECONDS
    a.start()
    wait_for(lambda: b.client.get("key") == value)
