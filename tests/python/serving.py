"""What the tests of `npukit serve`, HTTP and MetaService share."""

import http.client
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

import npukit
import pytest

COMMAND = str(Path(sys.executable).parent / "npukit")


@dataclass
class Reply:
    status: int
    content_type: str
    body: bytes

    def json(self):
        assert self.content_type == "application/json; charset=utf-8"
        return json.loads(self.body)


def ask(address, target, method="GET", body=None, headers=None, tls=None):
    if tls:
        connection = http.client.HTTPSConnection(address, timeout=8, context=tls)
    else:
        connection = http.client.HTTPConnection(address, timeout=8)
    with closing(connection):
        connection.request(method, target, body, headers or {})
        response = connection.getresponse()
        return Reply(response.status, response.getheader("Content-Type"), response.read())


def bearer():
    token = subprocess.check_output([COMMAND, "token"], text=True).strip()
    return {"Authorization": f"Bearer {token}"}


def metrics(address):
    lines = ask(address, "/metrics").body.decode().splitlines()
    samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
    return {name: float(value) for name, _, value in samples}


def connect(address):
    host, _, port = address.rpartition(":")
    return socket.create_connection((host, int(port)), timeout=8)


def free_addresses(count):
    with ExitStack() as stack:
        taken = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in taken]


def eventually(check, seconds=10):
    deadline = time.monotonic() + seconds
    while True:
        with suppress(ConnectionError):
            if result := check():
                return result
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def pool_names():
    return {pool.name for pool in npukit.list_pools()}


def make_tls_files(folder):
    """A certificate for 127.0.0.1 that is its own authority."""
    certificate, key = folder / "cert.pem", folder / "key.pem"
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -out cert.pem -keyout key.pem"
    )
    subprocess.run(command.split(), cwd=folder, capture_output=True, check=True)
    return npukit.TlsFiles(certificate, certificate, key)


def run_in_own_network(function):
    """Calls a test module's function in a network of its own, where the host is 10.9.0.1."""
    set_up = (
        "ip link set lo up && ip link add v type veth && ip addr add 10.9.0.1/24 dev v && "
        "ip link set v up"
    )
    return run_in_namespace("--net", set_up, function)


def run_in_namespace(kind, set_up, function):
    """`kind` is unshare's flag, and `set_up` a shell command that runs there first."""
    if subprocess.run(["unshare", kind, "true"], capture_output=True).returncode != 0:
        pytest.skip(f"needs unshare {kind}")
    call = f"import {function.__module__} as tests; tests.{function.__name__}()"
    done = subprocess.run(
        ["unshare", kind, "sh", "-c", f'{set_up} && exec "$@"', "-", sys.executable, "-c", call],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done
