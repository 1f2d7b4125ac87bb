"""Directories as an operator would set them up, and certificates."""

import shutil
import socket
import subprocess
from contextlib import suppress

from support.processes import free_port, wait_for


def ask(port, command, password=None):
    """The server's reply, unparsed. Empty if it is not there."""
    lines = [*([f"AUTH {password}"] if password else []), command]
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 10) as server:
        server.sendall("".join(f"{line}\r\n" for line in lines).encode())
        server.shutdown(socket.SHUT_WR)
        with server.makefile(errors="replace") as replies:
            return replies.read()
    return ""


def start_server(cluster, settings, *flags):
    port = free_port()
    config = cluster.folder / f"server-{port}.conf"
    config.write_text(f"bind 127.0.0.1\nport {port}\ndir {cluster.folder}\n{settings}\n")
    program = shutil.which("valkey-server") or "redis-server"
    server = cluster.process([program, config, *flags, "--logfile", config.with_suffix(".log")])
    server.port = port
    wait_for(lambda: ask(port, "PING"))
    return server


class Authority:
    def __init__(self, folder):
        folder.mkdir()
        self._folder = folder
        self._make("authority")

    def _make(self, name, *signing):
        key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        command = f"openssl req -x509 {key} -subj /CN={name} -keyout {name}.key -out {name}.pem"
        subprocess.run(
            [*command.split(), *signing], cwd=self._folder, check=True, capture_output=True
        )

    def flags(self, name):
        self._make(name, "-CA", "authority.pem", "-CAkey", "authority.key")
        files = {"tls_ca": "authority.pem", "tls_cert": f"{name}.pem", "tls_key": f"{name}.key"}
        return {flag: self._folder / file for flag, file in files.items()}
