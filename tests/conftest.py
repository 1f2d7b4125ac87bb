import os
import secrets
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import npukit
import pytest
from support.cluster import Cluster

ROOT = Path(__file__).parent.parent
COMMAND = str(Path(sys.executable).parent / "npukit")


@pytest.fixture(autouse=True)
def pool(monkeypatch):
    """Every test has a pool name of its own, and no setting from outside."""
    for variable in [name for name in os.environ if name.startswith(("NPUKIT_", "MMC_"))]:
        if variable != "NPUKIT_TEST_DATA":
            monkeypatch.delenv(variable)
    name = f"pytest-{secrets.token_hex(6)}"
    monkeypatch.setenv("NPUKIT_POOL", name)
    yield name
    with suppress(npukit.NotFoundError):
        npukit.destroy_pool(name, force=True)


@pytest.fixture
def store():
    with npukit.Store(size="8M") as opened:
        yield opened


@pytest.fixture
def cluster(pool, tmp_path):
    with Cluster(pool, tmp_path) as made:
        yield made
        print(made.logs)  # It is shown if the test has failed.


@pytest.fixture
def cli():
    """Runs `npukit store ...`, and checks its exit status."""

    def run(*arguments, status=0, stdin=b""):
        command = [COMMAND, "store", *map(str, arguments)]
        done = subprocess.run(command, input=stdin, capture_output=True, check=False)
        assert done.returncode == status, done.stderr.decode()
        return done

    run.program = COMMAND
    return run


@pytest.fixture
def python():
    """Runs a program in a new interpreter, and checks its exit status."""

    def run(program, *arguments, status=0, **environment):
        source = [str(program)] if isinstance(program, Path) else ["-c", program]
        done = subprocess.run(
            [sys.executable, *source, *arguments],
            env={**os.environ, **environment},
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture(scope="module")
def page():
    """A page in Chromium, whose `troubles` are its errors, dialogs and outward requests."""
    from bench.snapshot.browser import offline_page

    with offline_page() as opened:
        opened.troubles = []
        for event in ("pageerror", "dialog", "console"):
            opened.on(event, lambda trouble: opened.troubles.append(str(trouble)))
        opened.on(
            "request",
            lambda r: r.url.startswith(("file:", "data:")) or opened.troubles.append(r.url),
        )
        yield opened


@pytest.fixture
def root():
    return ROOT
