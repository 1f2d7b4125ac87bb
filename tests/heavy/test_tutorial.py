"""Runs the tutorial's commands in one shell, and compares what they print with the page."""

import os
import re
import subprocess

import pytest
from support import manual

ENGINE_ENVS = os.environ.get("NPUKIT_ENGINE_ENVS", "")  # The fixtures remove it.
END_OF_STEP = "--- end of step ---"
STEP = re.compile(r"```sh\n(.*?)```|```text\n(.*?)```", re.DOTALL)

# The page says that these differ: the ports that agents choose, digests and times.
VARYING = re.compile(r"(?<=127\.0\.0\.1:)\d+|(?<=-)[0-9a-f]{16}\b|[\d.]+(?= s$)", re.MULTILINE)


def steps():
    """Each block of commands, with the output that follows it on the page."""
    found = []
    for commands, output in STEP.findall(manual.TUTORIAL.read_text()):
        found.append([commands, ""] if commands else [found.pop()[0], output])
    return found


def plain(text):
    return " ".join(VARYING.sub("N", text).split())


def matches(shown, output):
    pattern = ".*".join(re.escape(plain(part)) for part in shown.split("..."))
    return re.fullmatch(pattern, plain(output))


@pytest.mark.timeout(1800)
def test_each_step_prints_what_the_page_shows():
    # The page has fixed ports and pool names, so the shell gets its own network and /dev/shm.
    alone = ["unshare", "--net", "--ipc", "--pid", "--mount-proc", "--fork", "--kill-child"]
    script = "set -e; ip link set lo up; mount -t tmpfs tmpfs /dev/shm\n"
    script += "".join(f"{commands}echo '{END_OF_STEP}'\n" for commands, _ in steps())
    done = subprocess.run(
        [*alone, "bash", "-c", script],
        cwd=manual.ROOT,
        env=os.environ | {"NPUKIT_ENGINE_ENVS": ENGINE_ENVS, "HF_HUB_OFFLINE": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    printed = done.stdout.split(END_OF_STEP)[:-1]
    pairs = zip(steps(), printed, strict=True)
    wrong = [output for (_, shown), output in pairs if not matches(shown, output)]
    assert not wrong, "".join(wrong)
