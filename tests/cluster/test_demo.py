import os
import signal
import subprocess
import sys

import npukit
import pytest


@pytest.mark.parametrize("interrupted_after", [None, "1.", "3."])
def test_the_demo_leaves_nothing(root, interrupted_after):
    command = [sys.executable, "-u", root / "examples/cluster_demo.py"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A suite that runs in the background has inherited a SIGINT that is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as demo:
        said = ""
        for line in demo.stdout:
            said += line
            if interrupted_after and line.startswith(interrupted_after):
                os.killpg(demo.pid, signal.SIGINT)
    assert demo.returncode == (130 if interrupted_after else 0), said
    assert interrupted_after or said.count("32 of 32 blocks") == 2
    assert [pool for pool in npukit.list_pools() if pool.name.startswith(f"demo-{demo.pid}-")] == []
    with pytest.raises(ProcessLookupError):
        os.killpg(demo.pid, 0)
