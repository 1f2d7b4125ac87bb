"""Processes that a test starts, calls into, freezes and kills. Run as a program, it is a Worker."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import time
import traceback
from pathlib import Path
from types import SimpleNamespace

TESTS = Path(__file__).parent.parent


def wait_for(condition, seconds=20):
    """Gives the seconds that it took to become true."""
    start = time.monotonic()
    while not condition():
        assert time.monotonic() - start < seconds, f"it did not come true in {seconds} s"
        time.sleep(0.01)
    return time.monotonic() - start


def timed(call, *arguments):
    start = time.monotonic()
    return call(*arguments), time.monotonic() - start


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def freeze(pid):
    """Returns once no thread of the process runs."""

    def is_still(thread):
        try:
            return (thread / "stat").read_text().rpartition(") ")[2][0] in "TZX"
        except OSError:
            return True

    os.kill(pid, signal.SIGSTOP)
    wait_for(lambda: all(map(is_still, Path(f"/proc/{pid}/task").iterdir())))


def thaw(pid):
    os.kill(pid, signal.SIGCONT)


class Process:
    """It dies with the test run. `inside` is a command that enters a namespace."""

    def __init__(self, command, log, inside=(), environment=None):
        self._log = log
        with open(log, "ab") as errors:
            self.popen = subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", *map(str, [*inside, *command])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env={**os.environ, **(environment or {})},
            )
        self.pid = self.popen.pid

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def stop(self):
        self.popen.terminate()
        return self.popen.wait(30)

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def dispose(self):
        with self.popen:
            self.popen.kill()


class Worker(Process):
    """An interpreter. `run(function, ...)` calls `function(here, ...)` in it, where `here` keeps
    state between calls. Any other method is that of `here.client`."""

    def __init__(self, log, inside=(), environment=None):
        paths = os.pathsep.join(filter(None, [str(TESTS), *sys.path]))
        command = [sys.executable, "-m", "support.processes"]
        super().__init__(command, log, inside, {"PYTHONPATH": paths, **(environment or {})})

    def begin(self, function, *arguments, **options):
        pickle.dump((function, arguments, options), self.popen.stdin)
        self.popen.stdin.flush()

    def result(self):
        try:
            succeeded, outcome = pickle.load(self.popen.stdout)
        except EOFError:
            raise AssertionError(f"the worker has died: {self.log}") from None
        if not succeeded:
            print(self.log)
            raise outcome
        return outcome

    def run(self, function, *arguments, **options):
        self.begin(function, *arguments, **options)
        return self.result()

    def exit(self):
        """As a program that comes to its end, without closing anything."""
        self.popen.stdin.close()
        return self.popen.wait(30)

    def __getattr__(self, name):
        return lambda *arguments, **options: self.run(call_client, name, *arguments, **options)


def call_client(here, method, /, *arguments, **options):
    return getattr(here.client, method)(*arguments, **options)


def _obey():
    here = SimpleNamespace()
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)
        while sys.stdin.buffer.peek(1):
            function, arguments, options = pickle.load(sys.stdin.buffer)
            try:
                reply = True, function(here, *arguments, **options)
            except Exception as error:
                traceback.print_exc()
                reply = False, error
            pickle.dump(reply, replies)
            replies.flush()
    return here


if __name__ == "__main__":
    _left_open = _obey()
