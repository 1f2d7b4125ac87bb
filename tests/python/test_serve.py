"""`npukit serve`, and the `npukit store` commands that show what it adds."""

import json
import os
import pty
import resource
import select
import signal
import socket
import ssl
import subprocess
import termios
from contextlib import ExitStack, suppress

import npukit
import pytest
from npukit.directory import Directory
from serving import (
    COMMAND,
    ask,
    bearer,
    eventually,
    free_addresses,
    make_tls_files,
    metrics,
    pool_names,
)

MIB = 1 << 20
HTTP = ("--http", "127.0.0.1:0")


def as_json(done):
    return json.loads(done.stdout)


@pytest.fixture
def directory():
    with Directory("127.0.0.1", 0, "hunter2") as started:
        yield started


@pytest.fixture
def serve(pool):
    """Starts an agent and waits for its line. Pools named `pool` and a suffix are cleaned up."""
    with ExitStack() as stack:

        def start(*flags, as_text=False, **options):
            command = [COMMAND, "serve", *map(str, flags), *([] if as_text else ["--json"])]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            agent = stack.enter_context(subprocess.Popen(command, **pipes, **options))
            stack.callback(agent.kill)
            line = agent.stdout.readline()
            assert line, agent.stderr.read()
            agent.ready = line if as_text else json.loads(line)
            return agent

        yield start
    for name in pool_names():
        if name.startswith(pool):
            npukit.destroy_pool(name, force=True)


def refused(*flags, status):
    command = [COMMAND, "serve", "--size", "1M", "--json", *map(str, flags)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=20)
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    return done.stderr


def test_the_pool_outlives_each_way_of_stopping(serve, pool):
    for count, stop in enumerate((signal.SIGINT, signal.SIGTERM, signal.SIGHUP)):
        agent = serve("--size", "2M", *HTTP, preexec_fn=lambda: signal.signal(1, signal.SIG_DFL))
        ready = agent.ready
        assert (ready["pool"], ready["pid"], ready["objects"]) == (pool, agent.pid, count)
        assert (ready["capacity_bytes"], ready["listen"]) == (2 * MIB, None)
        assert ask(ready["http"], "/health").json()["agent"] is True
        with npukit.Store() as store:
            store.put(stop.name, b"value")
        agent.send_signal(stop)
        assert agent.communicate() == ("", "") and agent.returncode == 0

    agent = serve("--size", "1M", as_text=True)
    assert agent.ready == f"Serving pool '{pool}' with 2 MiB\n"
    npukit.destroy_pool(force=True)
    errors = agent.communicate()[1]
    assert agent.returncode == 1
    assert "--size 1 MiB has no effect" in errors and "has been destroyed" in errors


@pytest.mark.parametrize("options", [{}, {"size": "1M"}, {"lend": "1M"}])
def test_it_grows_the_pool_of_an_engine_that_started_first(serve, options):
    with npukit.Store(**options) as engine:
        engine.put("early", b"value")
        assert serve("--size", "300M").ready["capacity_bytes"] == 300 * MIB
        engine.put("large", bytes(290 * MIB))
        assert engine.get("early") == b"value"


def test_a_pool_with_no_memory_gets_the_size_of_a_later_start(serve):
    agent = serve("--size", "0")
    assert agent.ready["capacity_bytes"] == 0
    agent.terminate()
    agent.wait()
    assert serve("--size", "2M").ready["capacity_bytes"] == 2 * MIB


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ("--disk /tmp", 2, "--disk and --disk-size go together"),
        ("--http 8000", 2, "not an address"),
        ("--https", 2, "--https needs"),
        ("--streams 4294967297", 2, "above the limit of 64"),
        ("--lookup-timeout 0", 2, "look-up timeout"),
        ("--pool a/b", 2, "cannot name a pool"),
        ("--cluster ftp://:hunter2@{own}", 2, "redis://"),
        ("--cluster http://:hunter2@{own}", 2, "must begin with redis://"),
        ("--disk {folder} --disk-size 1K", 2, "at least 256 KiB"),
        ("--secret-file /no/such/file", 1, "/no/such/file"),
        # No host has this address, so nothing could listen even if the check were gone.
        ("--http 192.0.2.1:0", 2, "--insecure"),
        ("--listen 192.0.2.1:0", 2, "--insecure"),
    ],
)
def test_bad_flags_are_refused_before_there_is_a_pool(pool, tmp_path, flags, status, cause):
    with socket.create_server(("127.0.0.1", 0)) as server:
        own = f"127.0.0.1:{server.getsockname()[1]}"
        errors = refused(*flags.format(own=own, folder=tmp_path).split(), status=status)
    assert cause in errors and "hunter2" not in errors
    assert pool not in pool_names()


def test_what_is_taken_is_refused_and_leaves_no_pool(serve, pool, directory, tmp_path, monkeypatch):
    disk = ("--disk", tmp_path / "disk", "--disk-size", "16M")
    cluster = ("--cluster", directory.url)
    first = serve("--size", "1M", *HTTP, *disk, *cluster).ready
    monkeypatch.setenv("NPUKIT_KEEP", "1")
    assert "has an agent already" in refused(status=1)
    other = ("--pool", f"{pool}-other")
    assert "already in use" in refused(*other, "--http", first["http"], status=1)
    assert "already in use" in refused(*other, *cluster, "--listen", first["listen"], status=1)
    assert str(tmp_path / "disk") in refused(*other, *disk, status=1)
    assert f"{pool}-other" not in pool_names()
    assert ask(first["http"], "/health").json()["agent"] is True


def test_it_behaves_as_a_service(serve, tmp_path):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    files = make_tls_files(tmp_path)
    tls = ("--tls-ca", files.authority, "--tls-cert", files.certificate, "--tls-key", files.key)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        name = f"npukit-test-{os.getpid()}"
        systemd.bind(f"\0{name}")
        systemd.settimeout(10)
        agent = serve(
            *HTTP,
            "--https",
            *tls,
            env={**os.environ, "NOTIFY_SOCKET": f"@{name}"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, most)),
        )
        assert systemd.recv(100) == b"READY=1"
        assert resource.prlimit(agent.pid, resource.RLIMIT_NOFILE) == (most, most)
        client = ssl.create_default_context(cafile=files.authority)
        client.load_cert_chain(files.certificate, files.key)
        assert ask(agent.ready["http"], "/livez", tls=client).body == b"ok"
        agent.terminate()
        assert systemd.recv(100) == b"STOPPING=1"


def test_the_store_commands_see_the_cluster(serve, cli, pool, directory, monkeypatch):
    monkeypatch.setenv("NPUKIT_SECRET", "hunter2")
    name = 'a"\x1b[2J'
    flags = ("--cluster", directory.url, *HTTP)
    holder = serve("--size", "2M", "--name", name, *flags)
    there = ("--pool", f"{pool}-empty")
    empty = serve(*there, *flags)
    assert holder.ready["directory"] == "up" and holder.ready["rank"] != empty.ready["rank"]

    def hosts(*where):
        return as_json(cli("hosts", "--json", *where))["hosts"]

    eventually(lambda: as_json(cli("stats", "--json"))["cluster"]["peers"] == 1)
    assert [(h["address"], h["local"], h["capacity_bytes"]) for h in hosts(*there)] == [
        (holder.ready["listen"], False, 2 * MIB),
        (empty.ready["listen"], True, 0),
    ]
    assert hosts()[0]["name"] == name
    for shown in (cli("hosts"), cli("stats"), cli("top", "--interval", "100ms")):
        assert b'a"\\x1b[2J' in shown.stdout and b"\x1b" not in shown.stdout
        assert b"hunter2" not in shown.stdout

    cli("put", "far", *there, stdin=b"first")
    cli("put", "near", stdin=b"second")
    assert as_json(cli("put", "near", "--json", *there, stdin=b"other"))["existed"]
    assert b"larger than" in cli("put", "big", *there, stdin=bytes(3 * MIB), status=1).stderr
    assert cli("get", "far").stdout == b"first" and cli("get", "near", *there).stdout == b"second"
    assert b"0 hits in memory, 1 on other hosts, 0 misses" in cli("stats", *there).stdout
    assert as_json(cli("stats", "--json", *there))["hits_by_tier"]["remote"] == 1
    blobs = ask(empty.ready["http"], "/query_key?key=near", headers=bearer()).json()["blobs"]
    assert blobs == [{"rank": holder.ready["rank"], "medium": "DRAM"}]
    found = metrics(empty.ready["http"])
    assert found['npukit_hit_bytes_total{tier="remote"}'] == 6
    assert found['memcache_total_capacity_bytes{medium="dram"}'] == 2 * MIB
    assert found['npukit_directory_state{state="up"}'] == found["npukit_peers"] == 1

    cli("remove", "far", *there)
    cli("get", "far", status=1)
    cli("remove", "--all", "--force", *there)
    eventually(lambda: cli("keys").stdout == b"")

    directory.stop()
    eventually(lambda: ask(holder.ready["http"], "/health").json()["directory"] == "down")
    usage = ask(holder.ready["http"], "/api/v1/capacity/usage").json()
    assert usage["degraded"] and usage["cpu"]["total_bytes"] == 2 * MIB
    assert (
        b"directory is down" in ask(holder.ready["http"], "/query_key?key=a", headers=bearer()).body
    )
    assert b"directory" in cli("hosts", status=1).stderr
    holder.terminate()
    assert "hunter2" not in str(holder.ready) + "".join(holder.communicate())


def test_hosts_says_why_this_one_has_not_joined(serve, cli, directory):
    serve("--cluster", directory.url.replace("hunter2", "wrong"))
    warning = cli("hosts").stderr
    assert b"has not joined" in warning and b"refused the user or the password" in warning


def test_a_lookup_timeout_with_no_unit_gets_a_warning(serve):
    agent = serve("--lookup-timeout", "50")
    agent.terminate()
    assert "is in seconds: for milliseconds, write 50ms" in agent.communicate()[1]


def test_an_agent_that_takes_a_pool_out_of_its_cluster_says_so(serve, cli, pool, directory):
    serve("--pool", f"{pool}-other", "--cluster", directory.url)
    first = serve("--cluster", directory.url)
    eventually(lambda: as_json(cli("stats", "--json"))["cluster"]["peers"] == 1)
    first.terminate()
    assert "was part of a cluster" not in first.communicate()[1]
    second = serve()
    second.terminate()
    assert "was part of a cluster" in second.communicate()[1]


def test_values_are_moved_to_disk_and_back(serve, cli, tmp_path):
    cli("create", "--size", "2M")
    cli("put", "a", stdin=b"value")
    assert not {"agent", "cluster", "disk"} & as_json(cli("stats", "--json")).keys()
    assert b"no disk tier" in cli("evict", "a", status=1).stderr
    cli("prefetch", status=2)

    agent = serve("--disk", tmp_path, "--disk-size", "16M", *HTTP)
    assert as_json(cli("evict", "--all", "--json")) == {"moved": 1, "missing": []}
    assert cli("keys").stdout == b""
    eventually(lambda: as_json(cli("stats", "--json")).get("disk", {}).get("objects") == 1)
    assert ask(agent.ready["http"], "/query_key?key=a").json()["blobs"][0]["medium"] == "SSD"
    assert ask(agent.ready["http"], "/get_all_segments").body == b"rank-0-dram\nrank-0-ssd\n"
    moved = as_json(cli("prefetch", "a", "absent", "--json", status=1))
    assert moved == {"moved": 1, "missing": ["absent"]} and cli("keys").stdout == b"a\n"


def test_stats_counts_a_read_in_the_tier_that_had_it(serve, cli, tmp_path):
    serve("--size", "2M", "--disk", tmp_path, "--disk-size", "16M")
    cli("put", "a", stdin=b"value")
    cli("evict", "a")
    assert cli("get", "a").stdout == b"value"
    assert b"0 hits in memory, 1 on disk, 0 misses" in cli("stats").stdout
    assert as_json(cli("stats", "--json"))["hits_by_tier"] == {"memory": 0, "disk": 1, "remote": 0}


def test_top_gives_rates(store):
    store.put("a", bytes(1000))
    command = [COMMAND, "store", "top", "--json", "--interval", "200ms"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as top:
        while top.poll() is None:
            store.exists_batch(["a", "a", "a", "absent"] * 20)
            store.get_batch(["a"] * 60)
            with suppress(subprocess.TimeoutExpired):
                top.wait(0.002)
        frame = json.loads(top.stdout.read())
    hits = frame["per_second"]["memory_hits"]
    assert hits["bytes"] == pytest.approx(1000 * hits["values"], rel=0.1) and hits["values"] > 0
    assert frame["hit_rate"] == pytest.approx(0.75, abs=0.05)
    assert frame["hit_rate_of"] == "lookups"
    assert frame["calls"]["get"]["per_second"] > 0 == frame["calls"]["put"]["per_second"]


@pytest.mark.parametrize("ending", ["q", "signal", "last client"])
def test_top_gives_the_terminal_back(store, pool, ending):
    ours, theirs = pty.openpty()
    settings = termios.tcgetattr(theirs)

    def read_until(wanted):
        shown = b""
        while wanted not in shown:
            assert select.select([ours], [], [], 10)[0], shown
            shown += os.read(ours, 65536)

    with ExitStack() as stack:
        stack.callback(os.close, ours)
        stack.callback(os.close, theirs)
        command = [COMMAND, "store", "top", "--interval", "100ms"]
        terminal = {"stdin": theirs, "stdout": theirs, "env": {**os.environ, "TERM": "xterm"}}
        top = stack.enter_context(subprocess.Popen(command, **terminal))
        stack.callback(top.kill)
        read_until(b"0 objects")
        assert termios.tcgetattr(theirs) != settings
        top.send_signal(signal.SIGTSTP)
        os.waitpid(top.pid, os.WUNTRACED)
        assert termios.tcgetattr(theirs) == settings
        store.put("a", b"value")
        top.send_signal(signal.SIGCONT)
        read_until(b", 1 object")

        {"q": lambda: os.write(ours, b"q"), "signal": top.terminate}.get(ending, store.close)()
        read_until(b"\x1b[?25h\x1b[?1049l")
        assert top.wait() == (1 if ending == "last client" else 0)
        assert termios.tcgetattr(theirs) == settings
    assert (pool in pool_names()) == (ending != "last client")


def test_a_wiped_disk_shows_in_health_and_is_written_again(cluster):
    [address] = free_addresses(1)
    folder = cluster.folder / "disk"
    host = cluster.host("a", disk=folder, disk_size="64M", http=address)
    host.start()
    host.store.put_batch(["spilled", "kept"], [b"s", b"k"])
    host.store.evict(["spilled"])
    eventually(lambda: host.stats.disk_writes == 2)
    health = ask(address, "/health").json()
    assert (health["disk"], health["disk_losses"], health["problem"]) == ("ok", 0, "")

    for path in folder.iterdir():
        path.unlink()
    eventually(lambda: host.stats.disk_writes == 3)
    health = ask(address, "/health").json()
    assert health["disk"] == "recovered" and health["disk_losses"] > 0
    assert "the disk has lost values" in health["problem"]
    host.agent.kill()
    host.lose_memory()
    host.start()
    assert host.store.get_batch(["spilled", "kept"]) == [None, b"k"]
