import os
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import npukit
import pytest
from memcache_hybrid import DistributedObjectStore, LocalConfig, MetaConfig, MetaService
from npukit_memcache.config import pool_name
from serving import (
    COMMAND,
    ask,
    bearer,
    connect,
    eventually,
    free_addresses,
    make_tls_files,
    metrics,
    pool_names,
    run_in_own_network,
)

LINE = "export NPUKIT_SECRET_FILE=/etc/npukit/secret"
PROGRAM = """
import signal, sys
from memcache_hybrid import MetaConfig, MetaService
if settings := eval(sys.argv[1]):
    config = MetaConfig()
    for name, value in settings.items():
        setattr(config, name, value)
    assert MetaService.setup(config) == 0
signal.signal(signal.SIGHUP, signal.SIG_DFL)
handlers = lambda: [signal.getsignal(number) for number in (1, 2, 15)]
before = handlers()
print(MetaService.main(), handlers() == before)
"""


@pytest.fixture
def urls(monkeypatch):
    monkeypatch.delenv("NPUKIT_POOL")
    return urls_at(*free_addresses(3))


def urls_at(meta, config_store, http):
    return {
        "meta_service_url": f"tcp://{meta}",
        "config_store_url": f"tcp://{config_store}",
        "metrics_url": f"http://{http}",
    }


def address_of(url):
    return url.partition("//")[2]


@contextmanager
def running(urls, stop=signal.SIGTERM, from_file=False, **settings):
    """Gives the process, which has its log in `log` afterwards."""
    command = [sys.executable, "-c", PROGRAM, repr({} if from_file else urls | settings)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as service:
        try:
            eventually(lambda: connect(address_of(urls["config_store_url"])).close() is None)
            yield service
        finally:
            service.send_signal(stop)
            output, service.log = service.communicate()
            print(service.log, file=sys.stderr)
    assert output == "0 True\n"


@contextmanager
def worker(url):
    config = LocalConfig()
    config.meta_service_url, config.dram_size = url, "2MB"
    store = DistributedObjectStore()
    assert store.setup(config) == 0 and store.init(0) == 0
    try:
        yield store
    finally:
        store.close()


def hangs_up(url):
    with connect(address_of(url)) as client:
        return client.recv(1) == b""


def directory_of(service):
    children = Path(f"/proc/{service.pid}/task").glob("*/children")
    (pid,) = "".join(path.read_text() for path in children).split()
    return int(pid)


def test_it_holds_the_pool_and_a_restart_empties_it(urls, tmp_path, monkeypatch):
    url, http = urls["meta_service_url"], address_of(urls["metrics_url"])
    with running(urls, signal.SIGINT) as service:
        assert ask(http, "/health").json()["service_ready"] and hangs_up(urls["config_store_url"])
        with worker(url) as store:
            assert store.put("key", b"value") == 0 and store.get_local_service_id() == 0
        with worker(url) as store:
            assert store.get("key") == b"value"
        assert ask(http, "/get_all_keys").body == b"key\n"
        found = metrics(http)
        assert found["memcache_stored_keys"] == found["memcache_get_successes_total"] == 1
        assert found['memcache_total_capacity_bytes{medium="dram"}'] == 2 << 20
    assert service.log == "" and pool_name(url) not in pool_names()

    prefixes = ("ock.mmc.", "ock.mmc.meta_service.", "ock.mmc.meta_service.")
    lines = [
        f"{p}{name} = {value}\n" for p, (name, value) in zip(prefixes, urls.items(), strict=True)
    ]
    (tmp_path / "meta.conf").write_text("".join(lines))
    monkeypatch.setenv("MMC_META_CONFIG_PATH", str(tmp_path / "meta.conf"))
    with running(urls, signal.SIGHUP, from_file=True), worker(url) as store:
        assert store.is_exist("key") == 0


def test_other_hosts_are_seen_again_after_the_directory_dies(urls, monkeypatch):
    monkeypatch.setenv("NPUKIT_CLUSTER_PASSWORD", "hunter2")
    http = address_of(urls["metrics_url"])
    with running(urls) as service, npukit.Store(f"far-{os.getpid()}", size="1M") as far:
        with connect(address_of(urls["meta_service_url"])) as stranger:
            stranger.sendall(b"MGET npk2:a\r\n")
            assert stranger.recv(7) == b"-NOAUTH"
        far.serve(cluster=f"redis://{address_of(urls['meta_service_url'])}")
        far.put("before", b"value")
        eventually(lambda: ask(http, "/query_key?key=before").json().get("size") == 5)
        os.kill(directory_of(service), signal.SIGKILL)
        far.put("after", b"value")
        eventually(lambda: ask(http, "/query_key?key=after").json().get("size") == 5)
        directory = directory_of(service)
    assert "is restarted" in service.log and "hunter2" not in service.log
    assert not Path(f"/proc/{directory}").exists()


def test_the_command_serves_from_the_file(urls, tmp_path, monkeypatch):
    command = Path(COMMAND).with_name("mmc_meta_service")
    monkeypatch.setenv("MMC_META_CONFIG_PATH", str(path := tmp_path / "meta.conf"))
    failed = subprocess.run([command], capture_output=True, text=True, timeout=60)
    assert failed.returncode == 1 and f"cannot read {path}" in failed.stderr
    path.write_text(f"""
        ock.mmc.meta_service_url = {urls["meta_service_url"]}
        ock.mmc.meta_service.config_store_url = {urls["config_store_url"]}
        ock.mmc.meta_service.metrics_url = {urls["metrics_url"]}
    """)
    with subprocess.Popen([command]) as service:
        try:
            http = address_of(urls["metrics_url"])
            eventually(lambda: ask(http, "/health").json()["directory"] == "up")
            assert ask(http, "/health").json()["problem"] == ""
        finally:
            service.terminate()
    assert service.returncode == 0


def test_one_host_needs_no_directory(urls, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with running(urls) as service:
        assert hangs_up(urls["meta_service_url"])
        with worker(urls["meta_service_url"]) as store:
            assert store.put("key", b"value") == 0
        assert ask(address_of(urls["metrics_url"]), "/get_all_keys").body == b"key\n"
    assert "install the package redis-server" in service.log


def test_a_start_that_fails_names_the_cause(urls, python, caplog):
    config = MetaConfig()
    config.evict_threshold_high = 0
    assert MetaService.setup(config) == -1 and "evict_threshold_high" in caplog.text
    done = python(PROGRAM, "{}", MMC_META_CONFIG_PATH="/no/such/file")
    assert done.stdout == "-1 True\n" and "cannot read /no/such/file" in done.stderr
    for url in urls.values():
        with socket.create_server(("127.0.0.1", int(url.rpartition(":")[2]))):
            done = python(PROGRAM, repr(urls))
        assert done.stdout == "-1 True\n"
        assert f"{address_of(url)}: Address already in use" in done.stderr
    assert pool_name(urls["meta_service_url"]) not in pool_names()


def test_a_configuration_with_tls_is_not_served_in_clear(urls, tmp_path):
    files = make_tls_files(tmp_path)
    http = address_of(urls["metrics_url"])
    settings = {"config_store_tls_enable": True, "metrics_tls_enable": True}
    with running(urls, **settings) as service:
        assert hangs_up(urls["meta_service_url"])
        with pytest.raises(ConnectionRefusedError):
            connect(http)
    assert "not all of its ca, cert and key" in service.log and "HTTPS cannot start" in service.log

    for name, path in (("ca", files.authority), ("cert", files.certificate), ("key", files.key)):
        settings[f"metrics_tls_{name}_path"] = str(path)
    client = ssl.create_default_context(cafile=files.authority)
    client.load_cert_chain(files.certificate, files.key)
    with running(urls, **settings):
        assert ask(http, "/health", tls=client).json()["directory"] == "none"


def check_a_service_on_every_interface():
    del os.environ["NPUKIT_POOL"]
    port = 10000 + os.getpid() % 20000  # Pools are named after it, and /dev/shm is shared.
    urls = urls_at(f"0.0.0.0:{port}", "0.0.0.0:6000", "0.0.0.0:8000")
    with running(urls) as service:
        assert hangs_up(f"tcp://10.9.0.1:{port}")
        assert LINE in ask("10.9.0.1:8000", "/health").json()["problem"]
        assert ask("10.9.0.1:8000", "/get_all_keys", headers=bearer()).status == 401
        assert ask("127.0.0.1:8000", "/get_all_keys").status == 200
    assert LINE in service.log

    os.environ["NPUKIT_INSECURE"] = "1"
    for host in ("10.9.0.1", "localhost"):
        with running(urls) as service:
            with worker(f"tcp://{host}:{port}") as store:
                assert store.put("key", b"value") == 0
            eventually(lambda: ask("10.9.0.1:8000", "/get_all_keys").body == b"key\n")
            with npukit.Store(pool_name(f"tcp://{host}:{port}"), lend=0) as held:
                eventually(lambda: held.agent_status().address.startswith("10.9.0.1:"))
        assert "directory at 0.0.0.0" in service.log and "HTTP is open" in service.log
    with running(urls, tls_enable=True):
        assert ask("10.9.0.1:8000", "/metrics").status == 200
        assert ask("10.9.0.1:8000", "/get_all_keys").status == 401
    assert not [name for name in pool_names() if f"-{port}-" in name]


def test_at_0_0_0_0_it_holds_the_pool_however_workers_name_it():
    run_in_own_network(check_a_service_on_every_interface)
