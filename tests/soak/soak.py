"""Three hosts under load, and the kills."""

import json
import random
import subprocess
import time
from collections import Counter
from dataclasses import dataclass
from itertools import count

import clients
import gauges
from directories import OneServer
from support.cluster import COMMAND, Host, open_memcache, open_store
from support.memcache import write_config
from support.processes import Worker

POOL_BYTES = 12 << 20
DISK_BYTES = 32 << 20
PAUSE_SECONDS = (1, 3)
# An agent gives its staging buffers back after 5 s.
REST_SECONDS = 8
# A MemCache client remembers this many GVAs, and takes longer than the soak to get there.
MAX_GVAS = 1 << 17
GVA_KIB = 0.5
# Each of malloc's arenas keeps the most that its threads ever needed, and each core has 8.
ONE_HEAP = {"MALLOC_ARENA_MAX": "1"}


@dataclass
class Seat:
    """A client, and after each kill its successor."""

    host: Host
    kind: type
    worker: Worker = None
    gvas: int = 0

    def __str__(self):
        return f"{self.kind.__name__} {self.host.name}"


class Soak:
    """Host a's agent and one client of each host are never killed, so that leaks add up."""

    def __init__(self, cluster, seed, kind=OneServer):
        self.cluster, self._random = cluster, random.Random(seed)
        self.gauges, self.tally = gauges.Gauges(), Counter()
        self._segments = set()
        self.directory = kind(cluster, self._random)
        self._config = write_config(cluster.folder / "mmc.conf", self.directory.port)
        self.hosts = cluster.start(
            *(
                cluster.host(
                    name,
                    POOL_BYTES,
                    disk=cluster.folder / name,
                    disk_size=DISK_BYTES,
                    hot_reads=None,
                    environment={**ONE_HEAP, **self.directory.environment},
                )
                for name in "abc"
            )
        )
        self.began = time.monotonic()
        a, b, c = self.hosts
        native, memcache = clients.NativeClient, clients.MemcacheClient
        self.lasting = [Seat(a, native), Seat(b, memcache), Seat(c, native)]
        self._mortal = [Seat(a, memcache), Seat(b, native), Seat(c, memcache)]
        self.seats = self.lasting + self._mortal
        for seat in self.seats:
            self._fill(seat)

    def run(self, seconds, each_round=lambda: None, rest_seconds=REST_SECONDS):
        """In fifths, each ending in a rest. A restart hides what the directory has leaked, so it is
        spared in the last two."""
        numbers = count()
        for fifth in range(5):
            calls = [seat.worker.run(clients.tally)["calls"] for seat in self.lasting]
            end = self.began + (fifth + 1) * seconds / 5 - rest_seconds
            while True:
                time.sleep(self._random.uniform(*PAUSE_SECONDS))
                each_round()
                self._measure()
                self._kill(next(numbers), spare_directory=fifth >= 3)
                if time.monotonic() > end:
                    break
            for seat, before in zip(self.lasting, calls, strict=True):
                assert seat.worker.run(clients.tally)["calls"] > before, f"{seat} is stuck"
            self._measure_at_rest(rest_seconds, is_warm=fifth >= 2)
        for seat in self.seats:
            seat.worker.run(clients.stop)
            self.tally += seat.worker.run(clients.tally)
        for host in self.hosts:
            self._count_agent(host)
            self._count_pool(host)

    @property
    def faults(self):
        lines = self.cluster.logs.splitlines()
        return [line.partition(clients.FAULT)[2] for line in lines if clients.FAULT in line]

    def _fill(self, seat):
        """A MemCache client also stands by as the agent, and so serves while that is away."""
        seat.worker = self.cluster.worker(
            NPUKIT_POOL=seat.host.pool,
            MMC_LOCAL_CONFIG_PATH=str(self._config),
            OPENBLAS_NUM_THREADS="1",
            **ONE_HEAP,
            **self.directory.environment,
        )
        seat.worker.run(open_store if seat.kind is clients.NativeClient else open_memcache)
        seat.worker.run(clients.begin, seat.kind, self._random.random(), self.began)

    def _measure(self):
        for host in self.hosts:
            assert host.agent.popen.poll() is None, f"an agent has died: {host.agent.log}"
            self.gauges.record(f"Host {host.name}", gauges.of_host(host))
        segments = set(self.cluster.folder.glob("*/*.values"))
        self.tally["disk segments seen to go"] += len(self._segments - segments)
        self._segments = segments
        self.gauges.record("Directory", {"directory keys": self.directory.count_keys()})
        self.gauges.record("Agent a", gauges.of_process(self.hosts[0].agent.pid))
        for seat in self.lasting:
            self.gauges.record(str(seat), gauges.of_process(seat.worker.pid))

    def _measure_at_rest(self, seconds, is_warm):
        """Under load, an agent's memory follows how far its disk is behind."""
        for seat in self.seats:
            seat.worker.run(clients.rest, seconds)
        time.sleep(seconds * 0.95)
        self.gauges.record("Agent a", gauges.of_memory(self.hosts[0].agent.pid))
        for seat in self.lasting:
            seat.worker.run(clients.give_back_free_memory)
            self.gauges.record(str(seat), gauges.of_memory(seat.worker.pid))
            gvas = seat.worker.run(clients.tally)["GVAs"]
            if is_warm:
                remembered = min(gvas, MAX_GVAS) - min(seat.gvas, MAX_GVAS)
                self.gauges.extra_allowances[str(seat), "private KiB"] += remembered * GVA_KIB
            seat.gvas = gvas

    def _kill(self, number, spare_directory):
        if number % self.directory.kill_every == 2 and not spare_directory:
            self._kill_directory()
        elif number % 6 == 4:
            self._drain(self._random.choice(self.hosts))
        elif number % 3 == 1:
            self._kill_agent(self._random.choice(self.hosts[1:]))
        else:
            self._kill_client(self._random.choice(self._mortal))

    def _hurry(self, seats):
        for seat in seats:
            seat.worker.run(clients.hurry, 0.05)
        time.sleep(self._random.uniform(0.005, 0.04))

    def _kill_client(self, seat):
        self.tally += seat.worker.run(clients.tally)
        self._hurry([seat])
        seat.worker.dispose()
        self.tally["clients killed"] += 1
        self._fill(seat)

    def _kill_agent(self, host, **flags):
        """Some absences are too short to be noticed, and some outlast the clients' timeouts."""
        self._count_agent(host)
        self._hurry(self.seats)
        host.agent.dispose()
        self.tally["agents killed"] += 1
        time.sleep(self._random.choice([0, 0.2, 2]))
        host.start(**flags)

    def _drain(self, host):
        """Under load. A host that may be stopped then comes back with a warm-up."""
        command = [COMMAND, "store", "drain", "--json", "--timeout", "2s", "--pool", host.pool]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
        assert done.returncode in (0, 1), done.stderr
        if done.stdout:
            self.tally["values drained"] += json.loads(done.stdout)["drained_objects"]
        if host is not self.hosts[0]:
            self._kill_agent(host, warm_up=POOL_BYTES // 4)

    def _kill_directory(self):
        self._hurry(self.seats)
        self.directory.kill()
        self.tally["directories killed"] += 1
        time.sleep(self._random.choice([0, 0.5, 2, 5]))
        self.directory.restart()

    def _count_agent(self, host):
        self.tally["disk writes"] += host.stats.disk_writes
        self.tally["disk KiB written"] += host.stats.disk_written_bytes >> 10
        self.tally["damaged on disk"] += host.stats.disk_damaged
        self.tally["disk write errors"] += host.stats.disk_write_errors

    def _count_pool(self, host):
        traffic, stats = host.store.traffic(), host.store.stats()
        self.tally["local hits"] += traffic.memory_hits.values
        self.tally["remote hits"] += traffic.remote_hits.values
        self.tally["disk hits"] += traffic.disk_hits.values
        self.tally["memory evictions"] += stats.evictions
        self.tally["lock take-overs"] += stats.recoveries
