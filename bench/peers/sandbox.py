"""Confines a peer: loopback only, private scratch space, a cap on memory and a time limit."""

import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bench.harness.options import ENGINE_ENVS, GIB, KIB, ROOT, BenchError
from bench.harness.worker import last_words

MEMORY_CAP_BYTES = 16 * GIB
TIME_LIMIT_SECONDS = 600
START_LIMIT_SECONDS = 400  # Several engines may be starting at once.

# Nothing of the caller's environment gets in, so each peer runs on its own defaults.
ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/tmp"}

_NAMESPACES = ["--user", "--net", "--ipc", "--mount", "--pid"]

# Process 1 of the sandbox. When it ends, the kernel ends the rest and frees their shared memory.
# It ends when its input closes, so nothing outlives even a killed driver.
_INIT = """
set -e
ip link set lo up
[ ! -d "$2" ] || exec 3<"$2"  # The engines' environments, which may be below /tmp too.
for scratch in /tmp /dev/shm /var/log; do mount -t tmpfs -o size="$1" tmpfs "$scratch"; done
mkdir -p "$PWD"  # In case the checkout is below /tmp, and has just been hidden.
mount --no-canonicalize --rbind . "$PWD"
[ ! -e /proc/self/fd/3 ] || { mkdir -p "$2"; mount --no-canonicalize --rbind /proc/self/fd/3 "$2"; }
read -r outer_pid _ </proc/self/stat
mount -t proc proc /proc
echo "$outer_pid"
read -r _
"""


def _bytes_in(status: str, *fields: str) -> int:
    """Adds up fields of a file such as /proc/meminfo."""
    amounts = re.findall(rf"^(?:{'|'.join(fields)}):\s+(\d+) kB", status, re.MULTILINE)
    return KIB * sum(map(int, amounts))


class Sandbox:
    def __init__(self, init_pid: int, memory_cap: int, servers: ExitStack) -> None:
        self._init_pid = init_pid
        self._memory_cap = memory_cap
        self._servers = servers
        self.breach: str | None = None

    def command(self, *words: object) -> list[str]:
        """The command line that runs `words` inside."""
        enter = ["nsenter", f"--target={self._init_pid}", "--preserve-credentials", "--wd"]
        return [*enter, *_NAMESPACES, *map(str, words)]

    def start_server(
        self, words: Sequence[object], environment: Mapping[str, str] | None = None
    ) -> Callable[[Sequence[int]], None]:
        """Gives a call that waits until the server listens on ports. It ends with the sandbox."""
        log = self._servers.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        server = subprocess.Popen(
            self.command(*words),
            env={**ENVIRONMENT, **(environment or {})},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        self._servers.callback(server.wait)
        deadline = time.monotonic() + START_LIMIT_SECONDS

        def wait_for(ports: Sequence[int]) -> None:
            while not self._listening_ports().issuperset(ports):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise BenchError(f"its server did not start{last_words(log)}")
                time.sleep(0.05)

        return wait_for

    def watch(self, finished: threading.Event, seconds: int) -> None:
        """Ends the sandbox at a limit. Unlike a cgroup, this needs no privilege."""
        deadline = time.monotonic() + seconds
        while not finished.wait(0.5):
            if self._resident_bytes() > self._memory_cap:
                self.breach = f"it took more than its cap of {self._memory_cap / GIB:.1f} GiB"
            elif time.monotonic() > deadline:
                self.breach = f"it took more than its limit of {seconds} s"
            if self.breach:
                os.kill(self._init_pid, signal.SIGKILL)
                return

    def _listening_ports(self) -> set[int]:
        tables = Path(f"/proc/{self._init_pid}/net").glob("tcp*")
        sockets = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
        return {int(local.split(":")[1], 16) for _, local, _, state, *_ in sockets if state == "0A"}

    def _resident_bytes(self) -> int:
        """Errs on the high side: shared memory counts once for each process that has touched it."""
        total = 0
        inner_proc = f"/proc/{self._init_pid}/root/proc"
        with suppress(OSError):
            for pid in filter(str.isdigit, os.listdir(inner_proc)):
                with suppress(OSError):  # The process has just ended.
                    status = Path(inner_proc, pid, "status").read_text()
                    total += _bytes_in(status, "RssAnon", "RssShmem", "HugetlbPages")
        return total


@contextmanager
def sandbox(seconds: int = TIME_LIMIT_SECONDS) -> Iterator[Sandbox]:
    available = _bytes_in(Path("/proc/meminfo").read_text(), "MemAvailable")
    memory_cap = min(MEMORY_CAP_BYTES, available * 3 // 4)
    unshare = ["unshare", *_NAMESPACES, "--map-root-user", "--fork"]
    with (
        ExitStack() as servers,
        subprocess.Popen(
            [*unshare, "sh", "-c", _INIT, "sandbox", str(memory_cap), ENGINE_ENVS],
            cwd=ROOT,
            env=ENVIRONMENT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as init,
    ):
        assert init.stdout is not None
        greeting = init.stdout.readline().strip()
        if not greeting.isdigit():
            raise BenchError(f"cannot make the namespaces that a peer must run in: {greeting}")
        box = Sandbox(int(greeting), memory_cap, servers)
        finished = threading.Event()
        watchdog = threading.Thread(target=box.watch, args=[finished, seconds], daemon=True)
        watchdog.start()
        try:
            yield box
        except BenchError as error:
            raise BenchError(box.breach or str(error)) from error
        finally:
            finished.set()
            watchdog.join()
