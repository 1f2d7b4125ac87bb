"""Installs a peer into an environment of its own, and starts it in a sandbox."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from bench.harness.client import Client, Service
from bench.harness.options import ROOT
from bench.harness.pool import run_program
from bench.harness.worker import Launcher
from bench.peers.sandbox import ENVIRONMENT, sandbox


@dataclass(frozen=True)
class Peer:
    name: str
    folder: str  # Its virtual environment, below build/peers.
    requirements: Sequence[str]
    server: Sequence[str]  # "{bin}" stands for the environment's folder of programs.
    ports: Sequence[int]  # Open once the server is ready.
    connect: Callable[[int], Client]  # Takes the number of bytes that this client lends.
    environment: Mapping[str, str] = field(default_factory=dict)

    @contextmanager
    def store(self, size: int) -> Iterator[Service]:
        """The peer, newly started, with room for `size` bytes."""
        programs = self._install()
        with sandbox() as box:
            box.start_server([word.format(bin=programs) for word in self.server])(self.ports)
            launcher = Launcher(
                box.command(programs / "python"), ENVIRONMENT | {**self.environment}
            )
            yield Service(launcher, partial(self.connect, size), partial(self.connect, 0))

    def _install(self) -> Path:
        home = ROOT / "build" / "peers" / self.folder
        installed = home / "requirements.txt"
        wanted = "".join(f"{requirement}\n" for requirement in self.requirements)
        if not installed.exists() or installed.read_text() != wanted:
            run_program([sys.executable, "-m", "venv", "--clear", home])
            # Wheels only: building from source would run the peer's code outside the sandbox.
            pip = [home / "bin" / "pip", "install", "--quiet", "--only-binary=:all:"]
            run_program([*pip, "--disable-pip-version-check", *self.requirements])
            installed.write_text(wanted)
        return home / "bin"
