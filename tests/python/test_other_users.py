"""With no secret set, a user's agents, directories and HTTP routes are that user's alone."""

import json
import os
import shutil
import socket
import stat
import struct
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import npukit
import pytest
from npukit.directory import Directory
from npukit.http import HttpServer
from serving import COMMAND, ask, bearer, connect, run_in_namespace
from support.cluster import open_memcache
from support.memcache import write_config
from support.processes import free_port, freeze, thaw, wait_for

OTHER = 65534
NEEDS_ROOT = pytest.mark.skipif(os.geteuid() != 0, reason="it needs root, to be a second user")


@contextmanager
def as_other_user():
    """Sockets that are made or accepted meanwhile are that user's."""
    os.seteuid(OTHER)
    try:
        yield
    finally:
        os.seteuid(0)


@pytest.fixture
def others_command(pool, cluster):
    """The other user may be unable to enter the checkout."""
    copy = Path("/tmp", f"{pool}-npukit")
    shutil.copy(COMMAND, copy)
    cluster.callback(copy.unlink)  # The cluster's other callbacks still run it.
    become = ["setpriv", f"--reuid={OTHER}", f"--regid={OTHER}", "--clear-groups"]
    return [*become, "--pdeathsig=KILL", copy]


@NEEDS_ROOT
@pytest.mark.parametrize("flags", [[], ["--insecure"]])
def test_another_users_agent_gets_nothing(cluster, others_command, flags):
    with Directory("127.0.0.1", 0, insecure=True) as directory:
        cluster.url = directory.url
        a, b = cluster.start(
            cluster.host("a", environment={"HOME": "/proc"}),
            cluster.host("b", environment={"HOME": ""}),
        )
        a.store.put("key", b"private")
        wait_for(lambda: b.store.get("key") == b"private")

        theirs = ["--pool", f"{a.pool}-theirs"]

        def command(*words):
            return subprocess.run([*others_command, "store", *words, *theirs], capture_output=True)

        cluster.callback(command, "destroy", "--force")
        serve = ["serve", "--cluster", directory.url, "--lookup-timeout", "10s", *theirs, *flags]
        assert cluster.process([*others_command, *serve]).popen.stdout.readline()

        def is_refused():
            assert command("get", "key").stdout == b""
            return a.stats.refused_connections > 0

        wait_for(is_refused)
        assert a.store.get("key") == b"private"


@NEEDS_ROOT
def test_another_user_cannot_relay_a_handshake(cluster):
    cluster.start_directory()
    with socket.create_server(("127.0.0.1", 0)) as relay, ThreadPoolExecutor() as threads:
        relay.settimeout(20)
        listening, relaying = f"127.0.0.1:{free_port()}", f"127.0.0.1:{relay.getsockname()[1]}"
        a, b = cluster.start(
            cluster.host("a", listen=listening, advertise=relaying), cluster.host("b")
        )
        a.store.put("key", b"private")
        wait_for(lambda: b.store.exists("key"))
        got = threads.submit(b.store.get, "key")

        # The agents' checks of the address come here too, and may have given up while they waited.
        def is_refused():
            with as_other_user():
                onward = connect(listening)
            with onward, relay.accept()[0] as inward, suppress(ConnectionError):
                while (sent := inward.recv(4096)) and onward.send(sent):
                    inward.sendall(onward.recv(4096))
            return got.done() and "it is not this user's" in a.agent.log

        wait_for(is_refused, 60)
        assert got.result() is None


@NEEDS_ROOT
def test_another_users_agent_is_kept_out_of_our_directory(cluster, others_command, pool):
    cluster.start_directory()
    theirs = ["--pool", f"{pool}-theirs"]
    cluster.callback(subprocess.run, [*others_command, "store", "destroy", "--force", *theirs])
    agent = cluster.process([*others_command, "serve", "--cluster", cluster.url, *theirs])
    wait_for(lambda: "is not one that npukit started for this user" in agent.log)


@NEEDS_ROOT
def test_another_users_server_is_not_told_our_password(store):
    heard = []
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(20)

        def ask_for_a_password(client):
            with client, suppress(ConnectionError):  # It may close with a reply unread.
                while request := client.recv(4096):
                    heard.append(request)
                    client.sendall(b"-NOAUTH Authentication required.\r\n")

        store.serve(cluster=f"redis://127.0.0.1:{server.getsockname()[1]}")
        with as_other_user():
            client = server.accept()[0]
        ask_for_a_password(client)
        assert heard and b"AUTH" not in b"".join(heard)


def test_agents_log_in_to_their_users_directory_whatever_else_they_have(cluster):
    cluster.start_directory()
    hosts = cluster.start(
        cluster.host("a"),
        cluster.host("b", insecure=True),
        cluster.host("c", environment={"NPUKIT_SECRET": "hush"}),
    )
    hosts[0].store.put("key", b"private")
    wait_for(lambda: hosts[1].store.exists("key"))
    assert [host.store.get("key") for host in hosts[1:]] == [None, None]
    assert cluster.directory.password not in cluster.logs


def status_for_other_user(address, target, method="GET", header=""):
    with as_other_user():
        client = connect(address)
    with client:
        client.sendall(f"{method} {target} HTTP/1.1\r\n{header}\r\n".encode())
        return int(client.recv(12).split()[1])


@NEEDS_ROOT
def test_guarded_routes_are_for_the_servers_user(store):
    store.put("key", b"value")
    with HttpServer(store) as server:
        for method, target in [("GET", "/get_all_keys"), ("DELETE", "/all_keys")]:
            assert status_for_other_user(server.address, target, method) == 401
        for target in ("/livez", "/health", "/metrics"):
            assert status_for_other_user(server.address, target) == 200
        token = f"Authorization: {bearer()['Authorization']}\r\n"
        assert status_for_other_user(server.address, "/get_all_keys", header=token) == 200
        assert ask(server.address, "/get_all_keys").body == b"key\n"
    with HttpServer(store, insecure=True) as server:
        assert status_for_other_user(server.address, "/get_all_keys") == 200


@pytest.mark.parametrize("address", ["[::1]:0", "[::ffff:127.0.0.1]:0", "127.0.0.2:0"])
def test_the_servers_user_is_known_at_any_loopback_address(store, address):
    try:
        server = HttpServer(store, address)
    except npukit.Error as error:
        pytest.skip(str(error))
    with server:
        assert ask(server.address, "/get_all_keys").status == 200


@NEEDS_ROOT
@pytest.mark.parametrize("resets", [False, True])
def test_a_client_that_has_hung_up_is_not_taken_for_root(cluster, resets):
    host = cluster.host("a", http=(address := f"127.0.0.1:{free_port()}"))
    host.start()
    host.store.put("key", b"value")
    freeze(host.agent.pid)
    with as_other_user():
        client = connect(address)
    with client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))
        client.sendall(b"DELETE /all_keys HTTP/1.1\r\n\r\n")
    thaw(host.agent.pid)
    assert ask(address, "/livez").status == 200
    assert host.agent.stop() == 0  # It finishes the requests that it has taken.
    assert host.store.get("key") == b"value"


def in_own_shared_memory(function):
    run_in_namespace("--mount", "mount -t tmpfs tmpfs /dev/shm", function)


def check_racing_processes():
    for _ in range(10):
        racers = [subprocess.Popen([COMMAND, "token"], stdout=subprocess.PIPE) for _ in range(8)]
        (token,) = {racer.communicate()[0] for racer in racers}
        (file,) = Path("/dev/shm").iterdir()
        assert len(token) == 65 and file.read_bytes() not in token
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        file.unlink()


@NEEDS_ROOT
def test_racing_processes_make_one_secret():
    in_own_shared_memory(check_racing_processes)


def check_taken_names():
    names = [Path(f"/dev/shm/npukit-secret-0.{number}") for number in range(8)]
    theirs, link, dangling, folder, pipe, readable, short, free = names
    target = Path("/dev/shm/target")
    for file, mode in ((theirs, 0o600), (target, 0o600), (readable, 0o644), (short, 0o600)):
        file.write_text("a" * (1 if file == short else 64))
        file.chmod(mode)
    os.chown(theirs, OTHER, OTHER)
    link.symlink_to(target)
    dangling.symlink_to("/dev/shm/absent")
    folder.mkdir()
    os.mkfifo(pipe, 0o600)
    token = bearer()
    assert not dangling.exists() and target.read_text() == "a" * 64
    theirs.unlink()
    assert bearer() == token and not theirs.exists()
    os.environ["NPUKIT_SECRET_FILE"] = str(free)
    assert bearer() == token


@NEEDS_ROOT
def test_names_that_are_taken_are_passed_over():
    in_own_shared_memory(check_taken_names)


def test_token_follows_the_secret_in_force(tmp_path, monkeypatch):
    def token(*flags):
        return subprocess.run([COMMAND, "token", *flags], capture_output=True, text=True)

    (file := tmp_path / "secret").write_text("hush\n")
    of_the_user, of_the_file = token().stdout, token("--secret-file", file).stdout
    monkeypatch.setenv("NPUKIT_SECRET", "hush")
    assert token().stdout == of_the_file != of_the_user
    assert json.loads(token("--json").stdout) == {"token": of_the_file.strip()}
    for encoding in ("utf-8-sig", "utf-16"):
        file.write_text("hush\r\n", encoding)
        assert token("--secret-file", file).stdout == of_the_file
    missing = token("--secret-file", tmp_path / "absent")
    assert (missing.returncode, missing.stdout) == (1, "") and "absent" in missing.stderr


@NEEDS_ROOT
@pytest.mark.parametrize("is_named", [False, True])
def test_a_worker_joins_another_users_directory_only_if_it_is_named(cluster, pool, is_named):
    port = free_port()
    become = ["setpriv", f"--reuid={OTHER}", f"--regid={OTHER}", "--clear-groups"]
    server = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", "/"]
    cluster.process([*become, "--pdeathsig=KILL", *server])
    worker = cluster.worker(
        MMC_LOCAL_CONFIG_PATH=str(write_config(cluster.folder / "local.conf", port)),
        NPUKIT_CLUSTER=f"redis://127.0.0.1:{port}" if is_named else "",
    )
    worker.run(open_memcache)
    with npukit.Store(pool, lend=0) as store:
        if is_named:
            wait_for(lambda: store.agent_status().directory == "up")
        else:
            wait_for(lambda: "another user's" in store.agent_status().problem)
            assert store.agent_status().directory == "waiting"


@pytest.mark.parametrize(("mode", "is_named"), [(0o644, True), (0o640, False)])
def test_a_secret_that_everyone_can_read_is_pointed_out(mode, is_named):
    with tempfile.NamedTemporaryFile("w", dir="/dev/shm") as file:
        print("a" * 64, file=file, flush=True)
        os.chmod(file.name, mode)
        done = subprocess.run([COMMAND, "token", "--secret-file", file.name], capture_output=True)
    assert done.returncode == 0 and (b"chmod 600" in done.stderr) == is_named
