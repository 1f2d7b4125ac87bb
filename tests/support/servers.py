"""Directories as an operator would set them up, and certificates."""

import shutil
import socket
import subprocess
from contextlib import suppress

from support.processes import wait_for


def ask(port, command, password=None):
    """The server's reply, unparsed. Empty if it is not there."""
    lines = [*([f"AUTH {password}"] if password else []), command]
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 10) as server:
        server.sendall("".join(f"{line}\r\n" for line in lines).encode())
        server.shutdown(socket.SHUT_WR)
        with server.makefile(errors="replace") as replies:
            return replies.read()
    return ""


def hold_port(cluster):
    """A server can bind it, and no connection takes it while that server is down."""
    holder = cluster.enter_context(socket.socket())
    holder.bind(("127.0.0.1", 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return holder.getsockname()[1]


def start_server(cluster, settings, *flags):
    port = hold_port(cluster)
    config = cluster.folder / f"server-{port}.conf"
    config.write_text(f"bind 127.0.0.1\nport {port}\ndir {cluster.folder}\n{settings}\n")
    program = shutil.which("valkey-server") or "redis-server"
    command = [program, config, *flags, "--logfile", config.with_suffix(".log")]
    server = cluster.process(command)
    server.port, server.command = port, command
    wait_for(lambda: ask(port, "PING"))
    return server


def start_tls_server(cluster, files, settings='save ""', *flags):
    """It keeps a plain port too, for `ask`."""
    port = hold_port(cluster)
    tls = f"""tls-port {port}
        tls-ca-cert-file {files["tls_ca"]}
        tls-cert-file {files["tls_cert"]}
        tls-key-file {files["tls_key"]}
        tls-replication yes"""
    server = start_server(cluster, f"{tls}\n{settings}", *flags)
    server.tls_port = port
    return server


def start_shards(cluster, files, count=3, replicas=True):
    """A Valkey or Redis Cluster with TLS. Returns its masters, and a replica of each or none."""
    nodes = []
    for number in range(2 * count if replicas else count):
        bus = hold_port(cluster)
        # A replica writes a dump all the same. Another shard's master that started from it would
        # take those slots for half imported, and drop them from its map at their next failover.
        settings = f"""save ""
            dbfilename dump-{number}.rdb
            cluster-enabled yes
            cluster-config-file nodes-{number}.conf
            cluster-port {bus}
            cluster-node-timeout 2000
            cluster-require-full-coverage no
            cluster-replica-validity-factor 0
            cluster-allow-replica-migration no
            repl-diskless-sync-delay 0
            tls-cluster yes"""
        node = start_tls_server(cluster, files, settings)
        node.id = ask(node.port, "CLUSTER MYID").split()[1]
        ask(node.port, f"CLUSTER SET-CONFIG-EPOCH {number + 1}")
        if number < count:
            first, end = (16384 * n // count for n in (number, number + 1))
            ask(node.port, f"CLUSTER ADDSLOTSRANGE {first} {end - 1}")
        node.bus = bus
        nodes.append(node)

    def knows_all(node):
        """A node gives up on a handshake after the node timeout, so it is asked again."""
        known = ask(node.port, "CLUSTER NODES")
        strangers = [other for other in nodes if other.id not in known]
        for other in strangers:
            ask(node.port, f"CLUSTER MEET 127.0.0.1 {other.tls_port} {other.bus}")
        return not strangers

    def follow(master, replica):
        wait_for(lambda: "+OK" in ask(replica.port, f"CLUSTER REPLICATE {master.id}"), 60)

    def is_ready(node):
        return (
            "cluster_state:ok" in ask(node.port, "CLUSTER INFO")
            and ask(node.port, "CLUSTER NODES").count("slave") == len(nodes) - count
            and "master_link_status:down" not in ask(node.port, "INFO replication")
        )

    wait_for(lambda: all(map(knows_all, nodes)), 60)
    for master, replica in zip(nodes[:count], nodes[count:], strict=replicas):
        follow(master, replica)
    wait_for(lambda: all(map(is_ready, nodes)), 60)
    return nodes[:count], nodes[count:]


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

    def flags(self, name, host="IP:127.0.0.1"):
        signer = "-CA", "authority.pem", "-CAkey", "authority.key"
        self._make(name, *signer, "-addext", f"subjectAltName={host}")
        files = {"tls_ca": "authority.pem", "tls_cert": f"{name}.pem", "tls_key": f"{name}.key"}
        return {flag: self._folder / file for flag, file in files.items()}
