"""MemCache deployments with their configuration files unedited: a worker hosts the agent."""

import os
import socket
import sys
from contextlib import ExitStack

import npukit
import pytest
from network import HUB, SECRET
from support.cluster import HANG_SECONDS, numbered, open_memcache
from support.memcache import start_worker, write_config
from support.processes import free_port, timed, wait_for
from support.servers import Authority

META_SERVICE = "from memcache_hybrid import MetaService; raise SystemExit(MetaService.main())"


@pytest.fixture
def config(cluster):
    cluster.start_directory()
    return write_config(cluster.folder / "local.conf", cluster.directory.port)


@pytest.fixture
def reader(cluster, config):
    return start_worker(cluster, cluster.pool_name("reader"), config)


def status_of(pool):
    with npukit.Store(pool, lend=0, create=False) as store:
        return store.agent_status()


def start_meta_service(cluster, pool, address, port, inside=(), settings=""):
    path = cluster.folder / "meta.conf"
    path.write_text(f"""
ock.mmc.meta_service_url = tcp://{address}:{port}
ock.mmc.meta_service.config_store_url = tcp://{address}:{free_port()}
ock.mmc.meta_service.metrics_url = http://127.0.0.1:{free_port()}
{settings}
ock.mmc.log_path = {cluster.folder}
""")
    environment = {"NPUKIT_POOL": pool, "MMC_META_CONFIG_PATH": str(path)}
    service = cluster.process([sys.executable, "-c", META_SERVICE], inside, environment)

    def is_up():
        assert service.popen.poll() is None, service.log
        pools = [listed.name for listed in npukit.list_pools()]
        return pool in pools and status_of(pool).directory == "up"

    wait_for(is_up)
    return service


@pytest.mark.parametrize("line", [SECRET, {"NPUKIT_INSECURE": "1"}], ids=["secret", "insecure"])
def test_a_deployment_on_three_machines(cluster, network, report, monkeypatch, line):
    for name, value in line.items():
        monkeypatch.setenv(name, value)
    config = write_config(cluster.folder / "local.conf", 5000, service_host=HUB)
    pools = [cluster.pool_name(name) for name in "abc"]
    spaces = [network.hub, network.namespace(), network.namespace()]
    early = start_worker(cluster, pools[1], config, spaces[1].inside)
    assert early.put("early", b"before the service") == 0
    service = start_meta_service(cluster, pools[0], HUB, 5000, spaces[0].inside)
    beside, late = (start_worker(cluster, pools[at], config, spaces[at].inside) for at in (0, 2))
    workers = [beside, early, late]
    keys = numbered("key", 3)
    assert [worker.put(key, b"x") for worker, key in zip(workers, keys, strict=True)] == [0] * 3

    def all_have_all():
        expected = [b"before the service", b"x", b"x", b"x"]
        return all(worker.get_batch(["early", *keys]) == expected for worker in workers)

    # Reads in a loop would make copies.
    wait_for(lambda: all(worker.batch_is_exist(["early", *keys]) == [1] * 4 for worker in workers))
    wait_for(all_have_all)
    assert ("no secret and no TLS" in late.log) == (line != SECRET)
    assert ("open to its network" in service.log) == (line != SECRET)
    service.kill()
    wait_for(lambda: status_of(pools[2]).directory == "down")
    assert late.get(keys[2]) == b"x" and late.is_exist(keys[1]) == 0
    start_meta_service(cluster, pools[0], HUB, 5000, spaces[0].inside)
    back = wait_for(all_have_all)
    report(f"every key was found {back:.2f} s after the service's restart")


@pytest.mark.parametrize("end", ["close", "exit", "kill"])
def test_another_worker_takes_over(cluster, config, reader, report, end):
    pool = cluster.pool_name("a")
    first, second = (start_worker(cluster, pool, config) for _ in range(2))
    assert first.put("key", b"value") == 0
    wait_for(lambda: reader.get("key") == b"value")
    rank = second.get_local_service_id()
    code, ending = timed(getattr(first, end))
    back = ending + wait_for(lambda: reader.get("key") == b"value")
    assert not code and second.get_local_service_id() == rank
    report(f"read again after {back:.2f} s")


def test_a_worker_gives_way_to_serve_and_returns(cluster, config, reader):
    host = cluster.host("a", disk=cluster.folder / "disk", disk_size="64M")
    worker = start_worker(cluster, host.pool, config)
    assert worker.put("key", b"value") == 0 and worker.evict(["key"]) != 0
    host.start()
    assert host.status.name == "a" and worker.evict(["key"]) == 0
    wait_for(lambda: reader.get("key") == b"value")
    host.agent.kill()
    wait_for(lambda: host.status.running and host.status.name != "a")
    wait_for(lambda: reader.get("key") == b"value")


def read_in_a_child(here, key):
    if (child := os.fork()) == 0:
        value = here.client.get(key)
        stored = here.client.put("from the child", value)
        os._exit(1 if stored or here.client.close() else 0)
    return os.waitpid(child, 0)[1]


def test_a_forked_worker_reads_remotely_and_leaves_the_agent_alone(cluster, config, reader):
    parent = start_worker(cluster, cluster.pool_name("a"), config)
    assert reader.put("key", b"value") == 0
    wait_for(lambda: parent.get("key") == b"value")
    assert parent.run(read_in_a_child, "key") == 0
    wait_for(lambda: reader.get("from the child") == b"value")
    assert parent.get("key") == b"value"


def hand_over_to_a_child(here):
    """The child answers from now on, and the parent ends without a word."""
    started, signal = os.pipe()
    if os.fork() != 0:
        os.read(started, 1)
        os._exit(0)
    open_memcache(here)
    os.write(signal, b"!")


def test_a_forked_worker_succeeds_its_parent(cluster, config, reader):
    worker = start_worker(cluster, cluster.pool_name("a"), config, init_bm=False)
    worker.run(hand_over_to_a_child)
    assert worker.popen.wait(20) == 0 and worker.put("key", b"value") == 0
    wait_for(lambda: reader.get("key") == b"value")


def single_host_calls(here):
    client = here.client
    for key in numbered("key", 1000):
        assert client.put(key, b"x") == 0 and client.batch_is_exist([key, "absent"]) == [1, 0]
    assert client.get("absent") == b"" and client.get_local_service_id() == 0
    assert client.remove_batch(["key0", "absent"]) == [0, -3102] and client.remove_all() == 0


@pytest.mark.parametrize("service", ["none", "silent"])
def test_a_config_with_no_directory_behind_it_changes_nothing(cluster, report, service):
    with ExitStack() as stack:
        port = free_port()
        if service == "silent":
            stack.enter_context(socket.create_server(("127.0.0.1", port)))
        config = write_config(cluster.folder / "local.conf", port)
        worker = cluster.worker(
            NPUKIT_POOL=cluster.pool_name("a"), MMC_LOCAL_CONFIG_PATH=str(config)
        )
        worker.run(import_memcache)
        times = [timed(worker.run, call)[1] for call in (open_memcache, single_host_calls)]
        times.append(timed(worker.close)[1])
    assert max(times) < HANG_SECONDS and "warn" not in worker.log
    report("init {:.2f} s, 2,000 calls {:.3f} s, close {:.2f} s".format(*times))


def import_memcache(_):
    import memcache_hybrid  # noqa: F401


def tls_settings(prefix, files):
    paths = {"ca": files["tls_ca"], "cert": files["tls_cert"], "key": files["tls_key"]}
    lines = [f"ock.mmc.{prefix}.{name}.path = {path}" for name, path in paths.items()]
    return "\n".join([f"ock.mmc.{prefix}.enable = true", *lines])


def test_a_config_with_tls_is_never_served_in_clear(cluster):
    """The meta service's own file says nothing of the data path's TLS."""
    port, pool = free_port(), cluster.pool_name("a")
    start_meta_service(cluster, pool, "127.0.0.1", port)
    files = Authority(cluster.folder / "tls").flags("member")
    settings = tls_settings("local_service.hcom.tls", files)
    secure = write_config(cluster.folder / "secure.conf", port, settings)
    clear = write_config(cluster.folder / "clear.conf", port)
    stranger = start_worker(cluster, cluster.pool_name("stranger"), clear)
    holder = start_worker(cluster, pool, secure)
    member = start_worker(cluster, cluster.pool_name("member"), secure)
    assert holder.put("key", b"value") == 0 and stranger.get("key") == b""
    wait_for(lambda: member.get("key") == b"value")
    assert stranger.get("key") == b""
    holder.kill()
    with pytest.raises(AssertionError):
        wait_for(lambda: stranger.get("key"), 2)


def test_a_config_with_tls_to_the_service_shares_by_tls(cluster):
    settings = tls_settings("tls", Authority(cluster.folder / "tls").flags("member"))
    port, pool = free_port(), cluster.pool_name("a")
    start_meta_service(cluster, pool, "127.0.0.1", port, settings=settings)
    secure = write_config(cluster.folder / "secure.conf", port, settings)
    clear = write_config(cluster.folder / "clear.conf", port)
    holder = start_worker(cluster, pool, secure)
    member = start_worker(cluster, cluster.pool_name("member"), secure)
    stranger = start_worker(cluster, cluster.pool_name("stranger"), clear)
    assert holder.put("key", b"value") == 0
    wait_for(lambda: member.get("key") == b"value", 60)
    assert status_of(pool).directory_url.startswith("rediss://") and stranger.get("key") == b""
