"""npukit.directory, with a real server on loopback."""

import hmac
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import npukit
import pytest
from npukit import directory as module
from npukit.directory import Directory

PASSWORD = 'p@ss "wörd"\nport 1'


@pytest.fixture(autouse=True)
def only_the_chosen_server(tmp_path, monkeypatch):
    program = Path(shutil.which(os.environ.get("NPUKIT_TEST_DIRECTORY_SERVER", "redis-server")))
    (tmp_path / program.name).symlink_to(program)
    monkeypatch.setenv("PATH", str(tmp_path))


def replies(port, *commands):
    """The first line of each reply."""
    with socket.create_connection(("127.0.0.1", port), 10) as peer, peer.makefile("rb") as stream:
        lines = []
        for command in commands:
            words = [word.encode() for word in command]
            request = b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)
            peer.sendall(b"*%d\r\n%s" % (len(words), request))
            lines.append(stream.readline().decode().strip())
        return lines


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_allows_only_our_commands_on_our_keys():
    forbidden = [
        ["CONFIG", "GET", "dir"],
        ["MODULE", "LIST"],
        ["DEBUG", "SLEEP", "0"],
        ["REPLICAOF", "NO", "ONE"],
        ["SAVE"],
        ["EVAL", "return 1", "0"],
        ["FLUSHALL"],
        ["KEYS", "*"],
        ["ACL", "WHOAMI"],
        ["SADD", "theirs", "x"],
    ]
    with Directory("127.0.0.1", 0, insecure=True) as directory:
        assert directory.url == f"redis://127.0.0.1:{directory.port}"
        assert replies(directory.port, ["SADD", "npk2:a", "x"]) == [":1"]
        for command, reply in zip(forbidden, replies(directory.port, *forbidden), strict=True):
            assert reply.startswith(("-NOPERM", "-ERR DEBUG command not allowed")), command
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.2", directory.port))
    assert directory.wait() == 0
    assert not is_running(directory.pid)
    directory.stop()


def test_the_password_is_needed_and_shown_nowhere(tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with Directory("localhost", 0, PASSWORD) as directory:
        put = ["SADD", "npk2:a", "x"]
        said = replies(directory.port, put, ["AUTH", "wrong"], ["AUTH", PASSWORD], put)
        assert [line.split()[0] for line in said] == ["-NOAUTH", "-WRONGPASS", "+OK", ":1"]
        assert directory.url.startswith("redis://:p%40ss%20%22w%C3%B6rd%22%0Aport%201@localhost:")
        assert b"p@ss" not in Path(f"/proc/{directory.pid}/cmdline").read_bytes()
        assert repr(directory) == f"<Directory at localhost:{directory.port}>"
        assert list(scratch.iterdir()) == []


def test_with_no_password_given_it_has_one_that_no_url_shows(monkeypatch):
    passwords = []
    for variable in ("", "NPUKIT_SECRET", "NPUKIT_CLUSTER_PASSWORD"):
        if variable:
            monkeypatch.setenv(variable, "hush")
        with Directory("127.0.0.1", 0) as directory:
            assert directory.url == f"redis://127.0.0.1:{directory.port}"
            put = ["SADD", "npk2:a", "x"]
            said = replies(directory.port, put, ["AUTH", directory.password], put)
            assert [line.split()[0] for line in said] == ["-NOAUTH", "+OK", ":1"]
            passwords.append(directory.password)
    derived = hmac.digest(b"hush", b"npukit-directory-password", "sha256").hex()
    assert passwords[1:] == [derived, "hush"] and passwords[0] != derived


def test_a_port_in_use_is_named(monkeypatch):
    with Directory("127.0.0.1", 0) as first:
        message = f"127.0.0.1:{first.port}: the port is in use"
        with pytest.raises(npukit.BusyError, match=message):
            Directory("127.0.0.1", first.port)
        monkeypatch.setattr(module, "_try_port", lambda address, port: port)  # A lost race.
        with pytest.raises(npukit.BusyError, match=message):
            Directory("127.0.0.1", first.port)


@pytest.mark.parametrize(
    ("host", "port", "phrase"),
    [("0.0.0.0", 0, "insecure=True"), ("127.0.0.1", 65536, "0 to 65535"), ("a..b", 0, "resolve")],
)
def test_bad_arguments_are_refused(host, port, phrase, monkeypatch):
    monkeypatch.setenv("PATH", "")  # So that nothing starts even if the check fails.
    with pytest.raises(npukit.InvalidArgumentError, match=phrase):
        Directory(host, port)


@pytest.mark.parametrize("options", [{"insecure": True}, {"password": "x"}])
def test_a_missing_server_names_the_package(options, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(npukit.UnsupportedError, match="install the package redis-server"):
        Directory("0.0.0.0", 0, **options)


def test_a_server_that_fails_is_quoted(tmp_path, monkeypatch):
    program = tmp_path / "broken" / "valkey-server"
    program.parent.mkdir()
    program.write_text("#!/bin/sh\necho out of luck\n")
    program.chmod(0o700)
    monkeypatch.setenv("PATH", str(program.parent))
    with pytest.raises(npukit.Error, match="out of luck"):
        Directory("127.0.0.1", 0)


def test_outlives_the_thread_that_started_it():
    started = []
    thread = threading.Thread(target=lambda: started.append(Directory("127.0.0.1", 0)))
    thread.start()
    thread.join()
    with started[0] as directory:
        with pytest.raises(npukit.TimedOutError):
            directory.wait(0.1)
        os.kill(directory.pid, signal.SIGKILL)
        assert directory.wait() == -signal.SIGKILL


@pytest.mark.parametrize("ending", ["", "os.kill(os.getpid(), 9)"])
def test_ends_with_its_parent(ending):
    script = (
        "import os; from npukit.directory import Directory;"
        f"print(Directory('127.0.0.1', 0).pid, flush=True); {ending}"
    )
    parent = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, timeout=60)
    deadline = time.monotonic() + 20
    while is_running(int(parent.stdout)):
        assert time.monotonic() < deadline
        time.sleep(0.01)
