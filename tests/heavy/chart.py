"""Renders the Helm chart with the real helm, which gets no network and no cluster's settings."""

import json
import subprocess
import tempfile
from pathlib import Path

import yaml
from serving import run_in_namespace

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm/npukit"


def helm(*arguments, values=None, version=4):
    program = ROOT / f"build/operations/helm{version}/bin/helm"
    with tempfile.TemporaryDirectory() as home:
        file = Path(home, "values.json")
        file.write_text(json.dumps(values or {}))
        return subprocess.run(
            ["unshare", "--map-root-user", "--net", program, *arguments, "--values", file],
            env={"PATH": "/usr/bin:/bin", "HOME": home, "KUBECONFIG": str(Path(home, "none"))},
            capture_output=True,
            text=True,
        )


def render(values=None, *flags, release="npukit", chart=CHART, version=4):
    """Gives each object by its kind and its component, such as "DaemonSet agent"."""
    arguments = ["template", release, chart, "--namespace", "cache", *flags]
    done = helm(*arguments, values=values, version=version)
    assert done.returncode == 0, done.stderr
    return {
        f"{each['kind']} {each['metadata']['labels']['app.kubernetes.io/component']}": each
        for each in yaml.safe_load_all(done.stdout)
        if each
    }


def pod_of(workload):
    return workload["spec"]["template"]["spec"]


def container_of(workload):
    (container,) = pod_of(workload)["containers"]
    return container


def run_apart(function):
    """Calls a test module's function with a loopback and pools of its own, and no other network."""
    run_in_namespace("-nim", "ip link set lo up && mount -t tmpfs shm /dev/shm", function)
