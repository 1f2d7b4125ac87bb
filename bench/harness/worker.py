"""Runs an object in a process of its own, so that one driver can interleave several processes.

The process may use another Python environment, so this module and the objects that it runs import
only the standard library.
"""

import os
import re
import socket
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import IO, Any, Concatenate, Generic, ParamSpec, TypeVar

from bench.harness.options import ROOT, BenchError

Job = TypeVar("Job")
Answer = TypeVar("Answer")
Arguments = ParamSpec("Arguments")

CALL_TIMEOUT_SECONDS = 180


def last_words(log: IO[bytes]) -> str:
    """What a process logged about its failure: its first errors, else its last lines."""
    text = os.pread(log.fileno(), os.fstat(log.fileno()).st_size, 0).decode(errors="replace")
    lines = [line.strip()[:300] for line in text.splitlines() if line.strip()]
    # Lines that begin alike, but for their numbers, are one error repeated.
    errors = {re.sub(r"\d", "", line)[:64]: line for line in lines if "error" in line.lower()}
    return "".join(f"\n{line}" for line in list(errors.values())[:3] or lines[-3:])


class Worker(Generic[Job]):
    """The driver's end of a process that holds one `Job`."""

    def __init__(self, connection: Connection, log: IO[bytes]) -> None:
        self._connection = connection
        self._log = log

    def call(
        self,
        method: Callable[Concatenate[Job, Arguments], Answer],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Answer:
        answer: Answer = self.request(method, args, kwargs)
        return answer

    def request(self, function: Callable[..., object], args: object, kwargs: object) -> Any:  # noqa: ANN401
        try:
            self._connection.send((function, args, kwargs))
            if self._connection.poll(CALL_TIMEOUT_SECONDS):
                problem, answer = self._connection.recv()
                if problem is None:
                    return answer
            else:
                problem = f"{function.__qualname__} took over {CALL_TIMEOUT_SECONDS} s"
        except (EOFError, OSError):
            problem = f"the process died in {function.__qualname__}"
        raise BenchError(problem + last_words(self._log))


@dataclass(frozen=True)
class Launcher:
    """Starts workers with one Python command and one environment."""

    python: Sequence[str]
    environment: Mapping[str, str]

    @contextmanager
    def start(
        self, make: Callable[Arguments, Job], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Iterator[Worker[Job]]:
        """A new process that holds `make(*args, **kwargs)` until the block ends."""
        near, far = socket.socketpair()
        with tempfile.TemporaryFile() as log, Connection(near.detach()) as connection:
            with far:
                process = subprocess.Popen(
                    [*self.python, "-m", __name__, str(far.fileno())],
                    cwd=ROOT,
                    env=self.environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[far.fileno()],
                    start_new_session=True,  # Ctrl-C goes to the driver, which cleans up in order.
                )
            try:
                worker: Worker[Job] = Worker(connection, log)
                worker.request(make, args, kwargs)
                yield worker
                connection.close()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(timeout=10)
            finally:
                process.kill()
                process.wait()


def _serve(connection: Connection) -> None:
    job = None
    while True:
        try:
            function, args, kwargs = connection.recv()
        except EOFError:
            return
        try:
            if job is None:
                job, answer = function(*args, **kwargs), None
            else:
                answer = function(job, *args, **kwargs)
            connection.send((None, answer))
        except BenchError as error:
            connection.send((str(error), None))
        except Exception as error:
            connection.send((traceback.format_exception_only(error)[-1].strip(), None))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
