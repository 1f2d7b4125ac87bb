"""A MemCache worker that cannot share keys starts all the same, and says why."""

import json
import os
import socket
import socketserver
import subprocess
import tempfile
import threading
from pathlib import Path

import npukit
import pytest
from npukit.directory import Directory
from npukit.http import HttpServer
from serving import COMMAND, ask, eventually, run_in_own_network
from support.cluster import Cluster
from support.memcache import start_worker, write_config
from support.processes import free_port, wait_for

LINE = "export NPUKIT_SECRET_FILE=/etc/npukit/secret"


def sharing(**environment):
    done = subprocess.run(
        [COMMAND, "doctor", "--runtime", "host", "--json"],
        env={**os.environ, **environment},
        capture_output=True,
    )
    (check,) = [each for each in json.loads(done.stdout)["checks"] if each["name"] == "sharing"]
    return check


def problem_in_health(pool):
    with npukit.Store(pool, lend=0) as store, HttpServer(store) as server:
        return ask(server.address, "/health").json()["problem"]


def check_a_file_with_tls_off():
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster(os.environ["NPUKIT_POOL"], Path(folder)) as cluster,
        socket.create_server(("10.9.0.1", 5000)) as service,
    ):
        service.setblocking(False)
        for name, extra in [("a", ""), ("b", "ock.mmc.local_service.hcom_url = 10.9.0.1:7000")]:
            config = write_config(Path(folder, "local.conf"), 5000, extra, "10.9.0.1")
            worker = start_worker(cluster, pool := cluster.pool_name(name), config)
            assert worker.put("key", b"value") == 0 and worker.get("key") == b"value"
            assert worker.remove("key") == 0
            wait_for(lambda: LINE in worker.log)  # noqa: B023
            assert LINE in problem_in_health(pool) and worker.log.count(LINE) == 1
            check = sharing(NPUKIT_POOL=pool)
            assert LINE in check["remedy"] and "10.9.0.1" not in str(check)
        with pytest.raises(BlockingIOError):
            service.accept()
        listening = subprocess.check_output(["ss", "-Hltn"], text=True)
        assert [line.split()[3] for line in listening.splitlines()] == ["10.9.0.1:5000"]


def test_with_tls_off_and_no_secret_it_leaves_the_network_alone():
    run_in_own_network(check_a_file_with_tls_off)


def check_the_users_secret_stays_on_loopback():
    name = os.environ["NPUKIT_POOL"]
    with (
        Directory("10.9.0.1", 0, insecure=True) as directory,
        npukit.Store(f"{name}-a", size="1M") as holder,
        npukit.Store(f"{name}-b", size="1M") as reader,
        socket.create_server(("10.9.0.1", 7400)) as advertised,
    ):
        holder.serve(cluster=directory.url, advertise="10.9.0.1:7400")
        reader.serve(cluster=directory.url, lookup_timeout=10)
        holder.put("key", b"value")
        eventually(lambda: reader.exists("key"))
        assert reader.get("key") is None
        advertised.setblocking(False)
        with pytest.raises(BlockingIOError):
            advertised.accept()


def test_the_users_secret_is_never_proved_beyond_loopback():
    assert "beyond loopback" in run_in_own_network(check_the_users_secret_stays_on_loopback).stderr


@pytest.mark.parametrize("answer", [b"", b"HTTP/1.1 400 Bad Request\r\n\r\n"])
def test_another_service_at_the_address_is_pointed_out(cluster, answer):
    port, pool = free_port(), cluster.pool_name("a")
    worker = start_worker(cluster, pool, write_config(cluster.folder / "local.conf", port))
    wait_for(lambda: "cannot be reached" in problem_in_health(pool))
    assert sharing(NPUKIT_POOL=pool)["status"] == "ok"

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(4096)
            self.request.sendall(answer)

    phrase = "is not a directory of npukit's"
    with socketserver.TCPServer(("127.0.0.1", port), Handler) as service:
        threading.Thread(target=service.serve_forever, args=[0.05]).start()
        try:
            wait_for(lambda: phrase in worker.log and phrase in problem_in_health(pool))
            wait_for(lambda: phrase in sharing(NPUKIT_POOL=pool)["summary"])
        finally:
            service.shutdown()
    assert worker.put("key", b"value") == 0


def test_a_directory_with_another_secret_is_pointed_out(cluster, monkeypatch):
    monkeypatch.setenv("NPUKIT_SECRET", "one")
    cluster.start_directory()
    monkeypatch.setenv("NPUKIT_SECRET", "another")
    config = write_config(cluster.folder / "local.conf", cluster.directory.port)
    worker = start_worker(cluster, pool := cluster.pool_name("a"), config)
    wait_for(lambda: "the same NPUKIT_SECRET_FILE" in worker.log)
    assert "turns an agent away" in sharing(NPUKIT_POOL=pool)["summary"]


@pytest.mark.parametrize(
    ("host", "extra", "environment", "status", "works_alone"),
    [
        ("192.0.2.1", "", {}, "warning", True),
        ("192.0.2.1", "# ock.mmc.tls.enable = true", {}, "warning", True),
        ("192.0.2.1", "ock.mmc.local_service.hcom.tls.enable = 'True' # on", {}, "ok", False),
        ("192.0.2.1", "", {"NPUKIT_SECRET": "hush"}, "ok", False),
        ("192.0.2.1", "", {"NPUKIT_INSECURE": "1"}, "warning", False),
        ("192.0.2.1", "", {"NPUKIT_SECRET_FILE": "/no/such/file"}, "problem", False),
        ("localhost", "", {}, "ok", False),
    ],
)
def test_doctor_reads_the_file_before_any_worker_runs(
    tmp_path, host, extra, environment, status, works_alone
):
    config = write_config(tmp_path / "local.conf", 5000, extra, host)
    check = sharing(MMC_LOCAL_CONFIG_PATH=str(config), **environment)
    assert (check["status"], LINE in check["remedy"]) == (status, works_alone)
    assert host not in str(check) and "hush" not in str(check)


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "gbk"])
def test_doctor_reads_each_form_of_the_file_that_a_worker_reads(tmp_path, encoding, line_end):
    config = tmp_path / "local.conf"
    text = f"ock.mmc.meta_service_url = tcp://192.0.2.1:5000{line_end}# 内存{line_end}"
    config.write_bytes(text.encode(encoding))
    assert LINE in sharing(MMC_LOCAL_CONFIG_PATH=str(config))["remedy"]
