"""The directories that the soak runs on. Each can be killed, in whole or in part, and restarted."""

import re

from support.servers import Authority, ask, start_shards


def _count_keys(port, password=None):
    keys = re.search(r"keys=(\d+)", ask(port, "INFO keyspace", password))
    return int(keys[1]) if keys else 0


class OneServer:
    kill_every = 30  # It counts all kills.
    idle_keys = 7  # These are three hosts, their set, the log, and two versions.

    def __init__(self, cluster, _random):
        self._cluster, self.environment = cluster, {}
        cluster.start_directory()
        self.port = cluster.directory.port
        self.kill, self.restart = cluster.kill_directory, cluster.start_directory

    def count_keys(self):
        return _count_keys(self.port, self._cluster.directory.password)


class Shards:
    """Three shards with a replica each, and TLS. A killed master returns empty or as a replica."""

    kill_every = 6
    idle_keys = OneServer.idle_keys + 1  # There is also the set of hosts that may resume.

    def __init__(self, cluster, random):
        self._cluster, self._random = cluster, random
        authority = Authority(cluster.folder / "tls")
        masters, replicas = start_shards(cluster, authority.flags("server"))
        self._nodes = masters + replicas
        self.port = masters[0].tls_port
        cluster.url = f"rediss://127.0.0.1:{self.port}"
        files = authority.flags("member")
        self.environment = {f"NPUKIT_CLUSTER_{flag.upper()}": str(files[flag]) for flag in files}
        self.environment["NPUKIT_CLUSTER"] = cluster.url

    def _masters(self):
        return [node for node in self._nodes if "role:master" in ask(node.port, "INFO replication")]

    def kill(self):
        self._killed = self._random.choice(self._masters())
        self._killed.kill()

    def restart(self):
        self._killed.popen = self._cluster.process(self._killed.command).popen

    def count_keys(self):
        return sum(_count_keys(node.port) for node in self._masters())
