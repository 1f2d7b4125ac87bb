import os
import shutil
import subprocess

import pytest
from places import ROOT
from support.programs import run


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    run("sh", ROOT / "tests/transport/make_certificates.sh", folder)
    return folder


class DebianRoot:
    def __init__(self, folder):
        self.folder = folder

    def bootstrap(self, *packages):
        include = [f"--include={','.join(packages)}"] if packages else []
        run(
            "unshare",
            "--mount",
            "debootstrap",
            "--variant=minbase",
            *include,
            "bookworm",
            self.folder,
        )

    def run(self, script, *, user="root", network=False, **environment):
        """Its mounts, pools and processes end with it, and it sees no variable of ours."""
        prepare = """
            mount -t proc proc "$0/proc" && mount -t sysfs -o ro sysfs "$0/sys" &&
            mount -t tmpfs tmpfs "$0/dev/shm" && mount -t tmpfs tmpfs "$0/run" &&
            mount -t devpts -o newinstance,ptmxmode=666 devpts "$0/dev/pts" &&
            mount --bind "$0/dev/pts/ptmx" "$0/dev/ptmx" &&
            cd "$0" && mkdir -p old && mount --rbind . . && cd "$0" &&
            pivot_root . old && umount -l /old && exec "$@"
        """
        namespaces = ["--mount", "--ipc", "--pid", "--fork", "--kill-child"]
        if not network:
            namespaces.append("--net")
            prepare = "ip link set lo up && " + prepare
        variables = {"PATH": "/usr/sbin:/usr/bin", "HOME": "/tmp", **environment}
        become = ["setpriv", f"--reuid={user}", "--regid=65534", "--clear-groups"]
        done = subprocess.run(
            [
                *["unshare", *namespaces, "sh", "-c", prepare, self.folder],
                *(become if user != "root" else []),
                *["env", "-i", *(f"{name}={value}" for name, value in variables.items())],
                *["bash", "-ec", script],
            ],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stdout[-8000:]
        return done.stdout


@pytest.fixture
def debian(tmp_path):
    if os.geteuid() != 0:
        pytest.skip("debootstrap needs root")
    yield DebianRoot(tmp_path / "root")
    shutil.rmtree(tmp_path / "root", ignore_errors=True)
