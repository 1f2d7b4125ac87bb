"""A directory, and hosts that are each a pool with `npukit serve` as its agent."""

import json
import os
import random
import shutil
import signal
import sys
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import npukit
from npukit.directory import Directory
from npukit.http import HttpServer
from support.processes import Process, Worker, wait_for

# An engine's environment has only the package.
_FOLDERS = Path(sys.executable).parent, Path(__file__).parents[2] / ".venv/bin"
COMMAND = shutil.which("npukit", path=os.pathsep.join(map(str, _FOLDERS)))
# For tests that are not about the look-up's deadline, so that a loaded machine gives no misses.
LONG_TIMEOUT = "10s"
# A call that gives up on a failed host takes 2 s at most. One that does not waits for as long as
# the host is frozen, or for the minutes of TCP's own timeouts.
HANG_SECONDS = 15


def value_of(key, size=4096):
    return random.Random(key).randbytes(size)


def numbered(prefix, count):
    return [f"{prefix}{number}" for number in range(count)]


def fill(store, keys, size=4096):
    values = [value_of(key, size) for key in keys]
    store.put_batch(keys, values)
    return values


def wait_to_find(store, keys):
    return wait_for(lambda: all(store.exists_batch(keys)))


def readiness(store):
    with HttpServer(store) as server, closing(HTTPConnection(server.address)) as connection:
        connection.request("GET", "/readyz")
        reply = connection.getresponse()
        body = json.load(reply)
        assert (reply.status, body["ready"]) == ((503, False) if body["causes"] else (200, True))
        return body["causes"]


def wait_for_causes(host, *causes):
    """With none, it waits until the host is ready."""
    wait_for(lambda: tuple(each["cause"] for each in readiness(host.store)) == causes, 60)


def open_store(here):
    here.client = npukit.Store(lend=0)


def open_memcache(here, init_bm=True):
    from memcache_hybrid import DistributedObjectStore

    here.client = DistributedObjectStore()
    assert here.client.init(0, init_bm) == 0


class Host:
    """`store` is a client in this process, which has no setting but the pool's name."""

    def __init__(self, cluster, name, size, flags, inside, environment):
        self._cluster = cluster
        self.name, self.size, self.flags = name, size, flags
        self.inside, self.environment = inside, environment
        self.pool = cluster.pool_name(name)
        self.agent = None
        self._create_pool()

    def _create_pool(self):
        self.store = npukit.Store(self.pool, size=self.size or None, lend=0, keep=True)

    def launch(self, **changes):
        """An agent's process. Flags are spelt as keywords, and None leaves one out."""
        command = [COMMAND, "serve", "--json", "--pool", self.pool, "--name", self.name]
        for flag, value in {**self.flags, **changes}.items():
            if value is not None:
                command += ["--" + flag.replace("_", "-"), *([] if value is True else [value])]
        return self._cluster.process(command, self.inside, self.environment)

    def adopt(self, agent):
        ready = agent.popen.stdout.readline()
        assert ready, agent.log
        assert json.loads(ready)["pool"] == self.pool
        self.agent = agent

    def start(self, **changes):
        self.adopt(self.launch(**changes))

    def refusal(self, **changes):
        """What an agent says that must not start."""
        agent = self.launch(**changes)
        assert agent.popen.wait(30) in (1, 2)
        return agent.log

    def lose_memory(self):
        """As a reboot does. The agent must have ended."""
        self.store.close()
        npukit.destroy_pool(self.pool, force=True)
        self._create_pool()

    def worker(self, opener=open_store, **options):
        """A client in a process of its own, in the host's network."""
        worker = self._cluster.worker(self.inside, NPUKIT_POOL=self.pool)
        worker.run(opener, **options)
        return worker

    @property
    def status(self):
        return self.store.agent_status()

    @property
    def stats(self):
        return self.status.stats

    @property
    def rank(self):
        return self.status.rank


class Cluster(ExitStack):
    """Whatever it starts or makes goes when it does."""

    def __init__(self, name, folder):
        super().__init__()
        self._name, self.folder = name, folder
        self.processes = []
        self.directory = None
        self.url = None

    def pool_name(self, name):
        pool = f"{self._name}-{name}"
        self.callback(_destroy, pool)
        return pool

    def _own(self, make):
        process = make(self.folder / f"{self._name}-{len(self.processes)}.log")
        self.processes.append(process)
        self.callback(process.dispose)
        return process

    def process(self, command, inside=(), environment=None):
        return self._own(lambda log: Process(command, log, inside, environment))

    def worker(self, inside=(), **environment):
        return self._own(lambda log: Worker(log, inside, environment))

    def start_directory(self, password=None):
        """After the first time, an empty one on the same port."""
        port = self.directory.port if self.directory else 0
        self.directory = Directory("127.0.0.1", port, password)
        self.callback(_kill, self.directory)
        self.url = self.directory.url

    def kill_directory(self):
        _kill(self.directory)

    def host(self, name, size="8M", *, inside=(), environment=None, **flags):
        """Its agent has yet to start. Hot copies come at no fixed time, so a test asks for them,
        with `hot_reads=None`."""
        flags = {"cluster": self.url, "lookup_timeout": LONG_TIMEOUT, "hot_reads": 0, **flags}
        host = Host(self, name, size, flags, inside, environment)
        self.callback(lambda: host.store.close())
        return host

    def start(self, *hosts):
        for host, agent in [(host, host.launch()) for host in hosts]:
            host.adopt(agent)
        self.wait_until_joined(*hosts)
        return hosts

    def hosts(self, names, size="8M", **flags):
        if self.url is None:
            self.start_directory()
        return self.start(*(self.host(name, size, **flags) for name in names))

    @staticmethod
    def wait_until_joined(*hosts):
        def has_joined(status):
            return status.directory == "up" and status.stats.peers == len(hosts) - 1

        return wait_for(lambda: all(has_joined(host.status) for host in hosts))

    @property
    def logs(self):
        return "".join(process.log for process in self.processes)


def _destroy(pool):
    with suppress(npukit.NotFoundError):
        npukit.destroy_pool(pool, force=True)


def _kill(directory):
    try:
        directory.wait(0)
    except npukit.TimedOutError:
        os.kill(directory.pid, signal.SIGKILL)
        directory.wait()
