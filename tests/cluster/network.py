"""Network namespaces on one bridge. None has a name, or a route to this machine's own network."""

import subprocess

import pytest
from npukit.directory import Directory
from support.processes import wait_for

HUB = "10.77.0.254"
SECRET = {"NPUKIT_SECRET": "known to every host"}


def _start_directory(here):
    here.directory = Directory(HUB, 6379, "the-password")
    return here.directory.url


def _stop_directory(here):
    here.directory.stop()


class Namespace:
    def __init__(self, cluster, address):
        self.address = address
        start = "mount -t sysfs sysfs /sys && echo && exec cat"  # UCX looks for interfaces there.
        keeper = cluster.process(["unshare", "--net", "--mount", "sh", "-c", start])
        if not keeper.popen.stdout.readline():
            pytest.skip(f"there are no network namespaces: {keeper.log}")
        self.pid = keeper.pid
        self.inside = ["nsenter", f"--target={self.pid}", "--net", "--mount"]
        self.run("ip link set lo up")

    def run(self, command):
        subprocess.run([*self.inside, *command.split()], check=True)

    def bring_up(self):
        self.run(f"ip address add {self.address}/24 dev net")
        self.run("ip link set net up")


class Network:
    def __init__(self, cluster):
        self._cluster = cluster
        self._ports = 0
        self.hub = Namespace(cluster, HUB)
        # Without an address of its own it takes a port's, and cutting that off loses the directory.
        self.hub.run("ip link add net address 02:00:00:00:00:fe type bridge")
        self.hub.bring_up()
        self._directory = cluster.worker(self.hub.inside)

    def start_directory(self):
        self._cluster.url = self._directory.run(_start_directory)

    def stop_directory(self):
        self._directory.run(_stop_directory)

    def namespace(self):
        self._ports += 1
        space = Namespace(self._cluster, f"10.77.0.{self._ports}")
        space.port = f"to{self._ports}"
        space.run(f"ip link add net type veth peer name {space.port} netns {self.hub.pid}")
        self.hub.run(f"ip link set {space.port} master net up")
        space.bring_up()
        wait_for(lambda: "LOWER_UP" in self._describe(space.port))
        return space

    def _describe(self, port):
        return subprocess.check_output([*self.hub.inside, "ip", "link", "show", port], text=True)

    def host(self, name, size, **flags):
        """It has a `client` inside its namespace. Its `store` cannot reach other hosts."""
        space = self.namespace()
        host = self._cluster.host(
            name, size, inside=space.inside, environment=SECRET, listen="auto", **flags
        )
        host.space, host.client = space, host.worker()
        return host

    def hosts(self, names, size="8M", **flags):
        self.start_directory()
        return self._cluster.start(*(self.host(name, size, **flags) for name in names))

    def cut_off(self, host):
        """Its packets vanish, and neither end is told."""
        self.hub.run(f"ip link set {host.space.port} nomaster")

    def reconnect(self, host):
        self.hub.run(f"ip link set {host.space.port} master net")

    def throttle(self, host, rate):
        host.space.run(f"tc qdisc add dev net root tbf rate {rate} burst 128k latency 100ms")
