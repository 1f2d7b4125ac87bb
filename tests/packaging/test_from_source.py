"""The ways in that compile. They use the last commit, not the working tree."""

import os
import re
import shutil

from places import ROOT, new_environment, tour
from support.programs import run


def test_pip_installs_from_git(tmp_path, certificates):
    url = f"git+file://{ROOT}"
    tour(new_environment(tmp_path, url, f"{url}#subdirectory=compat"), certificates)


def test_the_readme_works_on_a_bare_debian(debian):
    debian.bootstrap()
    run("git", "clone", "--quiet", ROOT, debian.folder / "srv/npukit")
    # How this machine reaches its package mirrors.
    variables = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("PIP_") or name.lower().endswith("_proxy")
    }
    if "PIP_CERT" in variables:
        shutil.copy(variables["PIP_CERT"], debian.folder / "srv/mirror.pem")
        variables["PIP_CERT"] = "/srv/mirror.pem"
    shutil.copy("/etc/hosts", debian.folder / "etc")
    # As in Debian's container images, installing a package starts no service.
    policy = debian.folder / "usr/sbin/policy-rc.d"
    policy.write_text("#!/bin/sh\nexit 101\n")
    policy.chmod(0o755)
    commands = re.search(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    output = debian.run(f"cd /srv/npukit\n{commands}", network=True, **variables)
    summaries = re.findall(r"^(?:100% tests passed.*|\d+ passed.*)$", output, re.MULTILINE)
    print(*summaries, sep="\n")
    assert len(summaries) == 2
