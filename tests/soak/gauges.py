"""What must not grow, and by how much it may."""

import os
import re
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median

# How far the median of the run's last fifth may be above that of its second. The first is warm-up.
ALLOWANCES = {
    "private KiB": 4096,
    "descriptors": 8,
    # Connections and pipes are pooled, and a pool follows the most that were in use at once. Those
    # between hosts start empty whenever the directory is killed, which it is only at first.
    "connections": 24,
    "pipe ends": 16,
    "threads": 4,
    "mappings": 40,
    "pins": 50,
    "clients": 1,
    "disk KiB": 4096,
    "disk files": 8,
    "directory keys": 1000,
}


def of_memory(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return {"private KiB": int(re.search(r"RssAnon:\s*(\d+)", status)[1])}


def _count_descriptors(pid):
    """A socket whose other end has gone is no connection, and so gets the small allowance."""
    rows = map(str.split, Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:])
    established = {f"socket:[{row[9]}]" for row in rows if row[3] == "01"}
    targets = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            targets.append(os.readlink(link))
    connections = sum(target in established for target in targets)
    pipe_ends = sum(target.startswith("pipe:") for target in targets)
    return {
        "descriptors": len(targets) - connections - pipe_ends,
        "connections": connections,
        "pipe ends": pipe_ends,
    }


def of_process(pid):
    return {
        **_count_descriptors(pid),
        "threads": len(os.listdir(f"/proc/{pid}/task")),
        "mappings": Path(f"/proc/{pid}/maps").read_text().count("\n"),
    }


def of_host(host):
    stats, sizes = host.store.stats(), []
    for file in Path(host.flags["disk"]).iterdir():
        with suppress(FileNotFoundError):
            sizes.append(file.stat().st_size)
    return {
        "pins": stats.pinned_objects,
        "clients": stats.clients,
        "disk KiB": sum(sizes) >> 10,
        "disk files": len(sizes),
    }


class Gauges:
    def __init__(self):
        self._series = defaultdict(list)
        self.extra_allowances = Counter()

    def record(self, subject, readings):
        for gauge, reading in readings.items():
            self._series[subject, gauge].append(reading)

    def _by_fifths(self):
        for (subject, gauge), series in self._series.items():
            edges = [len(series) * fifth // 5 for fifth in range(6)]
            yield subject, gauge, [median(series[edges[i] : edges[i + 1]]) for i in range(5)]

    def growth(self):
        return [
            f"{subject}: {gauge} grew from {fifths[1]:.0f} to {fifths[4]:.0f}"
            for subject, gauge, fifths in self._by_fifths()
            if fifths[4] - fifths[1] > ALLOWANCES[gauge] + self.extra_allowances[subject, gauge]
        ]

    def table(self):
        return "\n".join(
            f"{subject:<20}{gauge:<16}" + "".join(f"{level:>9.0f}" for level in fifths)
            for subject, gauge, fifths in self._by_fifths()
        )
