import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="namespaces and cgroups need root")


def test_a_4_gib_pool_in_a_container_with_64_mib_of_dev_shm():
    program = """
import numpy as np, npukit
def block(number):
    return np.arange(1 << 20, dtype=np.uint64) + (number << 20)
with npukit.Store(size="4G") as writer, npukit.Store() as reader:
    for number in range(512):
        writer.put(str(number), block(number))
    assert reader.stats().used_bytes == 4 << 30
    assert all(reader.get(str(number)) == block(number).tobytes() for number in range(512))
"""
    inside = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
    container = ["unshare", "--mount", "--ipc", "--pid", "--fork", "--mount-proc"]
    subprocess.run(
        [*container, "sh", "-c", inside, "sh", sys.executable, "-c", program], check=True
    )


@pytest.fixture
def cgroup(pool):
    """A child of our own cgroup, limited to 256 MiB."""
    own = Path("/proc/self/cgroup").read_text()
    v1 = re.search(r":memory:(.*)", own)
    parent = f"/sys/fs/cgroup/memory{v1[1]}" if v1 else "/sys/fs/cgroup" + own.strip()[3:]
    folder = Path(parent) / pool
    try:
        folder.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    try:
        limit = folder / ("memory.limit_in_bytes" if v1 else "memory.max")
        if not limit.exists():
            pytest.skip("the memory controller is not delegated")
        limit.write_text(str(256 << 20))
        yield folder
    finally:
        folder.rmdir()


def test_a_pool_larger_than_the_cgroups_limit_is_refused(cgroup, cli):
    def create(size):
        enter = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', cgroup / "cgroup.procs"]
        command = [*enter, cli.program, "store", "create", "--size", size]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    refused = create("1G")
    assert refused.returncode == 1 and "the cgroup's limit of 256 MiB" in refused.stderr
    assert create("192M").returncode == 0
