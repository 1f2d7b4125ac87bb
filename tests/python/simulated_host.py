"""Fixtures that run `npukit` on the simulators. tests/simulator/control.h has the settings.

The tests import it before they load it as a plugin, so: PYTEST_DONT_REWRITE
"""

import json
import os
import signal
import subprocess
import time

import pytest

MIB = 1 << 20
GIB = 1 << 30
DEVICE_BYTES = 64 * GIB
DRIVER_ERROR = 507899


def eventually(condition):
    """The first true value of condition(), unless that takes as long as only a fault could."""
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


class Host:
    def __init__(self, program, simulators, scratch, monkeypatch):
        self.program = program
        self.simulators = simulators
        self.scratch = scratch
        self.set = monkeypatch.setenv
        self.started = []
        for name in list(os.environ):
            if name.startswith(("ASCEND_", "CUDA_VISIBLE", "NO_COLOR")):
                monkeypatch.delenv(name)
        self.records = scratch / "records"
        self.records.mkdir()
        self.set("TMPDIR", str(scratch))
        self.set("HOME", "/nonexistent")  # `doctor` shortens the paths below it.
        self.set("NPUKIT_HOLD_DIR", str(self.records))
        self.set("NPUKIT_SIM_LEDGER", str(scratch / "ledger"))
        self.set("NPUKIT_SIM_TAKEN", str(scratch / "taken"))

    def pose_as(self, runtime, version):
        self.set("NPUKIT_RUNTIME", runtime)
        self.set("NPUKIT_SIM_VERSION", version)
        if runtime == "ascend":
            self.set("ASCEND_HOME_PATH", str(self.simulators / "cann"))
        else:
            self.set("LD_LIBRARY_PATH", str(self.simulators / "cuda"))

    def others_take(self, *sizes):
        (self.scratch / "taken.new").write_text(" ".join(map(str, sizes)))
        (self.scratch / "taken.new").rename(self.scratch / "taken")

    def start(self, *arguments, hangup=signal.SIG_DFL, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        previous = signal.signal(signal.SIGHUP, hangup)  # The child inherits it.
        try:
            process = subprocess.Popen([self.program, *map(str, arguments)], text=True, **options)
        finally:
            signal.signal(signal.SIGHUP, previous)
        self.started.append(process)
        return process

    def run(self, *arguments, status=0, **options):
        process = self.start(*arguments, **options)
        output, errors = process.communicate()
        assert process.returncode == status, f"{output}{errors}"
        return subprocess.CompletedProcess(arguments, status, output, errors)

    def json(self, *arguments, status=0):
        return json.loads(self.run(*arguments, "--json", status=status).stdout)

    def assert_balanced(self, finalised=True):
        """Checks what the last process left in the simulator, and gives its number of calls."""
        ledger = json.loads((self.scratch / "ledger").read_text())
        (self.scratch / "ledger").unlink()
        calls = ledger.pop("calls")
        if not finalised:
            assert ledger.pop("initialisations") <= 1
        assert ledger == dict.fromkeys(ledger, 0), ledger
        assert not list(self.records.iterdir())
        return calls


@pytest.fixture
def host(cli, root, tmp_path, monkeypatch):
    made = Host(cli.program, root / "build/release/tests/simulator", tmp_path, monkeypatch)
    yield made
    for process in made.started:
        with process:
            process.kill()


@pytest.fixture
def npu(host):
    host.pose_as("ascend", "8.5")
    return host


@pytest.fixture(params=["ascend-7.0", "ascend-8.5", "cuda-13.0"])
def accelerator(host, request):
    host.pose_as(*request.param.split("-"))
    return host
