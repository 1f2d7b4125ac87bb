"""/readyz, its gauges and the doctor name the host that is at fault, and no other."""

import json
import os
import socket
import subprocess

import npukit
import pytest
from npukit.http import HttpServer
from serving import COMMAND, ask, metrics
from support.cluster import readiness, wait_for_causes
from support.processes import wait_for


@pytest.fixture
def closed_port():
    """An address that is ours, and at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def join(cluster, name, secret="right", **flags):
    if cluster.url is None:
        cluster.start_directory(password="of the directory")
    host = cluster.host(name, environment={"NPUKIT_SECRET": secret}, **flags)
    host.start()
    return host


def doctor(host):
    done = subprocess.run(
        [COMMAND, "doctor", "--runtime", "host", "--json"],
        env={**os.environ, "NPUKIT_POOL": host.pool},
        capture_output=True,
        text=True,
    )
    assert "127.0.0.1" not in done.stdout and host.pool not in done.stdout
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    return done.returncode, checks


def wait_for_doctor(host, status, causes, peers):
    def says_so():
        code, checks = doctor(host)
        listed = checks["peers"]["details"]["peers"] if "peers" in checks else []
        found = {peer["rank"]: peer["state"] for peer in listed}
        return (code, checks["readiness"]["details"]["causes"], found) == (
            status,
            causes,
            {other.rank: state for other, state in peers.items()},
        )

    wait_for(says_so, 60)


def test_a_pool_that_was_asked_for_nothing_is_ready(store):
    with HttpServer(store) as server:
        reply = ask(server.address, "/readyz")
        assert (reply.status, reply.json()) == (200, {"ready": True, "causes": []})
        assert metrics(server.address)["npukit_agent_ready"] == 1


def test_it_follows_the_directory_and_the_agent(cluster):
    cluster.start_directory()
    cluster.kill_directory()
    host = cluster.host("a", http="127.0.0.1:0")
    host.agent = host.launch()
    address = json.loads(host.agent.popen.stdout.readline())["http"]
    wait_for(lambda: str(cluster.directory.port) in ask(address, "/readyz").body.decode(), 60)
    wait_for_causes(host, "directory")
    assert ask(address, "/readyz").status == 503 and ask(address, "/livez").status == 200
    wait_for(lambda: metrics(address)['npukit_agent_unready{cause="directory"}'] == 1, 60)
    gauges = metrics(address)
    assert gauges["npukit_agent_ready"] == 0 == gauges['npukit_agent_unready{cause="disk"}']
    wait_for_doctor(host, 3, ["directory"], {})

    cluster.start_directory()
    wait_for(lambda: ask(address, "/readyz").status == 200, 60)
    wait_for(lambda: metrics(address)["npukit_agent_ready"] == 1, 60)
    cluster.kill_directory()
    wait_for_causes(host, "directory")
    host.agent.kill()
    wait_for_causes(host, "agent")


def test_a_wrong_password_is_named_and_not_shown(cluster):
    cluster.start_directory(password="of the directory")
    url = f"redis://:mistaken@127.0.0.1:{cluster.directory.port}"
    host = cluster.host("a")
    host.start(cluster=url)
    wait_for_causes(host, "secret")
    assert "mistaken" not in str(readiness(host.store))


def test_the_newcomer_and_then_the_minority_has_the_wrong_secret(cluster):
    first = join(cluster, "first", "wrong")
    wait_for_causes(first)
    second = join(cluster, "second")
    wait_for_causes(second, "secret")
    wait_for_causes(first)
    third = join(cluster, "third")
    wait_for_causes(first, "secret")
    wait_for_doctor(first, 3, ["secret"], {second: "refused", third: "refused"})
    wait_for_doctor(second, 0, [], {first: "refused", third: "ok"})
    wait_for_causes(third)


def test_only_the_host_with_a_wrong_address_is_unready(cluster, closed_port):
    wrong = join(cluster, "wrong", advertise=closed_port)
    wait_for_causes(wrong, "address")
    healthy = join(cluster, "healthy")
    wait_for_doctor(healthy, 0, [], {wrong: "unreachable"})
    wait_for_doctor(wrong, 3, ["address"], {healthy: "one_way"})
    wait_for(lambda: closed_port in str(readiness(wrong.store)), 60)

    wrong.agent.stop()
    wrong.start(advertise=healthy.status.address)
    wait_for_causes(wrong, "address")
    wrong.agent.stop()
    wrong.start(advertise=None)
    wait_for_doctor(wrong, 0, [], {healthy: "ok"})


def test_a_disk_that_has_gone_is_a_cause_until_it_is_back(cluster, tmp_path):
    def mount(target):
        (tmp_path / "new").symlink_to(target)
        (tmp_path / "new").replace(tmp_path / "mount")

    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    mount("folder")
    host = cluster.host("a", disk=tmp_path / "mount/disk", disk_size="16M")
    host.start()
    wait_for_causes(host)
    mount("file")
    wait_for_causes(host, "disk")
    assert str(tmp_path) not in str(readiness(host.store))
    mount("folder")
    wait_for_causes(host)


def test_a_worker_that_finds_no_directory_is_no_problem_for_the_doctor(cluster, closed_port):
    host = cluster.host("a")
    with npukit.Store(host.pool, lend=0) as worker:
        worker.serve(cluster=f"redis://{closed_port}", standby=True)
        wait_for_doctor(host, 0, ["directory"], {})
