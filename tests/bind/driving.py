"""Running `npukit bind` and workers, and reading back what the kernel says of them.

Tests both import this and load it as a plugin, hence: PYTEST_DONT_REWRITE
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

BIND = [str(Path(sys.executable).parent / "npukit"), "bind"]
WORKER = [sys.executable, str(Path(__file__).parent / "worker.py")]


def command(*arguments):
    return [*BIND, *map(str, arguments)]


def bind(*arguments, status=0, prefix=(), **environment):
    done = subprocess.run(
        [*prefix, *command(*arguments)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def report(name, *arguments, **options):
    return json.loads(bind(name, "--json", *arguments, **options).stdout)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Worker:
    def __init__(self, prefix):
        self.process = subprocess.Popen(
            [*prefix, *WORKER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.pid = self.ask("os.getpid()")

    def ask(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def masks(self):
        """The masks that the threads of each name have."""
        found = {}
        for task in Path(f"/proc/{self.pid}/task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                name = (task / "comm").read_text().strip()
                mask = tuple(sorted(os.sched_getaffinity(int(task.name))))
                found.setdefault(name, set()).add(mask)
        return found

    def all_masks(self):
        return set().union(*self.masks().values())

    def end(self):
        if self.process.returncode is None:
            self.process.communicate()


@pytest.fixture
def workers():
    """Starts a worker, under the command given if any."""
    started = []

    def start(*prefix):
        started.append(Worker(prefix))
        return started[-1]

    yield start
    for worker in started:
        worker.end()


@pytest.fixture
def journals(pool, tmp_path, monkeypatch):
    """A journal folder of the test's own, and no device list from outside."""
    monkeypatch.delenv("ASCEND_RT_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    monkeypatch.setenv("NPUKIT_BIND_JOURNAL", str(tmp_path / "journals"))
    return tmp_path / "journals"
