"""What the Helm chart renders, and the image that it names."""

import base64
import json
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import version as version_of

import kubernetes_validate
import pytest
import yaml
from chart import CHART, ROOT, container_of, helm, pod_of, render
from cloudcoil.models.prometheus_operator import v1 as operator
from serving import COMMAND
from support import manual

NODES = {"ipBlock": {"cidr": "10.9.0.0/24"}}
EVERYTHING = {
    "runAsUser": 1000680000,
    "tlsSecret": "tls",
    "imagePullSecrets": [{"name": "registry"}],
    "agent": {
        "disk": {"size": "2Ti"},
        "warmUp": "8Gi",
        "priorityClassName": "high",
        "tolerations": [{"operator": "Exists"}],
        "nodeSelector": {"accelerator": "huawei-Ascend910"},
    },
    "monitoring": {"enabled": True, "labels": {"release": "stack"}},
    "engine": {"enabled": True, "image": "vllm", "env": [{"name": "A", "value": "1"}]},
}
EXTERNAL = {
    "existingSecret": "mine",
    "directory": {
        "url": "rediss://user:@valkey.example:6379",
        "passwordSecret": "login",
        "tlsSecret": "authority",
        "tlsClientCertificate": True,
    },
}
HOST_NETWORK = {"agent": {"hostNetwork": True}, "networkPolicy": {"clients": [NODES]}}


@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize("values", [{}, EVERYTHING, EXTERNAL, HOST_NETWORK])
def test_helm_and_the_schemas_accept_the_chart(values, version):
    done = helm("lint", "--strict", CHART, values=values, version=version)
    assert done.returncode == 0, done.stdout + done.stderr
    for each in render(values, version=version).values():
        if each["apiVersion"] == "monitoring.coreos.com/v1":
            # A field that the operator's model does not know would be missing afterwards.
            model = getattr(operator, each["kind"]).model_validate(each)
            assert model.model_dump(mode="json", by_alias=True, exclude_unset=True) == each
        else:
            for kubernetes in ("1.25", "1.37"):
                kubernetes_validate.validate(each, kubernetes, strict=True)


def test_the_defaults_are_safe():
    objects = render()
    assert sorted(objects) == [
        "DaemonSet agent",
        "Deployment directory",
        "NetworkPolicy agent",
        "NetworkPolicy directory",
        "Secret secret",
        "Service directory",
    ]
    pod = pod_of(objects["DaemonSet agent"])
    assert pod["nodeSelector"] == {"npukit/agent": "true"} and "hostNetwork" not in pod
    assert [volume["hostPath"]["path"] for volume in pod["volumes"]] == ["/dev/shm"]
    for workload in (objects["DaemonSet agent"], objects["Deployment directory"]):
        assert pod_of(workload)["automountServiceAccountToken"] is False
        rights = container_of(workload)["securityContext"]
        assert rights["readOnlyRootFilesystem"] and rights["capabilities"]["drop"] == ["ALL"]


def test_the_network_policy_admits_the_members_and_never_everyone():
    objects = render(EVERYTHING | {"networkPolicy": {"scrapers": [], "clients": [NODES]}})
    labels = {
        name.split()[1]: each["spec"]["template"]["metadata"]["labels"]
        for name, each in objects.items()
        if name.startswith(("DaemonSet", "Deployment"))
    }

    def selected(selector):
        return {name for name in labels if selector["matchLabels"].items() <= labels[name].items()}

    for name in ("agent", "directory"):
        policy = objects[f"NetworkPolicy {name}"]["spec"]
        assert selected(policy["podSelector"]) == {name}
        (rule,) = policy["ingress"]
        *pods, nodes = rule["from"]
        assert [selected(each["podSelector"]) for each in pods] == [{"agent"}, {"engine"}]
        assert nodes == NODES
    assert selected(objects["PodMonitor monitor"]["spec"]["selector"]) == {"agent"}


def test_each_install_has_secrets_of_its_own():
    secrets = [value for _ in range(2) for value in render()["Secret secret"]["data"].values()]
    assert len(set(secrets)) == 4 and {len(base64.b64decode(each)) for each in secrets} == {64}


@pytest.mark.parametrize("version", [3, 4])
def test_an_upgrade_keeps_the_secrets_and_the_directory(tmp_path, version):
    """Helm has no cluster here, so a copy of the chart looks the installed objects up in a file."""
    installed = render(version=version)
    chart = shutil.copytree(CHART, tmp_path / "npukit")
    secret = installed["Secret secret"]
    path = "{apiVersion}/{kind}/{metadata[namespace]}/{metadata[name]}".format(**secret)
    (chart / "installed.json").write_text(json.dumps({path: secret}))
    template = chart / "templates/secret.yaml"
    stand_in = r'get (.Files.Get "installed.json" | fromJson) (list \1 | join "/")'
    text, count = re.subn(r"lookup (.*) }}", stand_in + " }}", template.read_text())
    assert count == 1
    template.write_text(text)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: npukit, version: 9.0.0}")

    upgraded = render({"image": {"tag": "9"}}, "--is-upgrade", chart=chart, version=version)
    assert [name for name in installed if upgraded[name] != installed[name]] == ["DaemonSet agent"]


def test_an_external_directory_and_an_existing_secret_replace_the_charts():
    objects = render(EXTERNAL)
    assert sorted(objects) == ["DaemonSet agent", "NetworkPolicy agent"]
    sources = [
        each.get("valueFrom", {}) for each in container_of(objects["DaemonSet agent"])["env"]
    ]
    assert [each["secretKeyRef"] for each in sources if "secretKeyRef" in each] == [
        {"name": "mine", "key": "secret"},
        {"name": "login", "key": "password"},
    ]


def test_trouble_that_all_agents_share_fails_no_probe():
    agent = container_of(render()["DaemonSet agent"])
    paths = [
        agent[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "liveness", "readiness")
    ]
    assert paths == ["/livez", "/livez", "/readyz?exclude=shard&exclude=directory_full"]


def test_the_limits_follow_the_settings():
    agent = render({"agent": {"size": "1Ti", "drainSeconds": 600}})["DaemonSet agent"]
    memory = {"memory": f"{1028 * 1024}Mi"}
    assert container_of(agent)["resources"] == {"limits": memory, "requests": memory | {"cpu": "2"}}
    assert pod_of(agent)["terminationGracePeriodSeconds"] == 630
    values = {"agent": {"drainSeconds": 0, "resources": {"limits": {"memory": "99Gi"}}}}
    container = container_of(render(values)["DaemonSet agent"])
    assert "lifecycle" not in container and container["resources"]["limits"] == {"memory": "99Gi"}
    assert container["resources"]["requests"]["memory"] == f"{68 * 1024}Mi"


@pytest.mark.parametrize("release", ["1", "a.b", "x" * 53])
def test_any_release_gives_valid_names(release):
    objects = render(EVERYTHING, "--namespace", "n" * 63, release=release)
    for each in objects.values():
        assert re.fullmatch("[a-z][a-z0-9-]{,62}", each["metadata"]["name"])
        assert each["metadata"]["labels"]["app.kubernetes.io/instance"] == release
    assert re.fullmatch(
        "--cluster-name=.{1,63}", container_of(objects["DaemonSet agent"])["args"][2]
    )


def test_text_in_values_stays_text():
    text = "a: \"b\" # 'c' {{ d }}\n- é"
    engine = EVERYTHING["engine"] | {"model": text, "extraArgs": [text]}
    objects = render({"agent": {"extraArgs": [text]}, "engine": engine})
    assert container_of(objects["DaemonSet agent"])["args"][-1] == text
    assert container_of(objects["Deployment engine"])["args"].count(text) == 2


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"agent": {"size": "64G"}}, "agent/size"),
        ({"agent": {"sise": "64Gi"}}, "sise"),
        ({"agent": {"disk": {"path": "/"}}}, "disk/path"),
        ({"agent": {"ports": {"http": 7400}}}, "must differ"),
        ({"agent": {"hostNetwork": True}}, "ipBlock"),
        ({"pool": ""}, "pool"),
        ({"directory": {"url": "redis://:word@host"}}, "has a password"),
        ({"directory": {"url": "redis://user:word@host"}}, "has a password"),
        ({"directory": {"url": "redis://word@host"}}, "has a password"),
        ({"directory": {"url": "redis://:@word@host"}}, "has a password"),
        ({"agent": {"extraArgs": ["--https"]}, "tlsSecret": "tls"}, "client certificate"),
        ({"agent": {"extraArgs": ["--http=:80"]}}, "agent.ports.http"),
        ({"agent": {"extraArgs": ["--cluster", "redis://:word@host"]}}, "set directory.url"),
        ({"directory": {"url": "redis+sentinel://h:1/m?sentinel_password=w"}}, "has a password"),
        ({"directory": {"url": "redis://host", "tlsSecret": "tls"}}, "begins with rediss"),
        ({"directory": {"tlsClientCertificate": True}}, "needs directory.tlsSecret"),
        ({"directory": {"passwordSecret": "login"}}, "needs directory.url"),
        ({"engine": {"enabled": True}}, "engine.image"),
    ],
)
def test_wrong_values_are_refused_with_the_cause(values, said):
    done = helm("template", CHART, values=values)
    assert done.returncode != 0 and said in done.stderr, done.stderr


def test_the_manuals_installs_render():
    commands = manual.shell_commands((ROOT / "docs/kubernetes.md").read_text())
    installs = [
        shlex.split(each.replace("\\\n", "")) for each in commands if "helm install" in each
    ]
    new, moved = (render({}, *words[4:], chart=ROOT / words[3]) for words in installs)
    assert new["DaemonSet agent"]["metadata"]["name"] == "npukit-agent"
    assert container_of(moved["DaemonSet agent"])["args"][2:] == [
        "--cluster-name=kv",
        "--disk=/var/cache/npukit",
        "--disk-size=524288M",
    ]


def test_the_chart_carries_the_rules_and_the_dashboard():
    objects = render(EVERYTHING)
    rules = yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    assert objects["PrometheusRule alerts"]["spec"] == rules
    dashboard = objects["ConfigMap dashboard"]["data"]["npukit.json"]
    assert dashboard == (CHART / "files/dashboard.json").read_text()


def test_the_engine_has_the_manuals_connector_and_the_agents_pool():
    objects = render(EVERYTHING)
    agent, engine = objects["DaemonSet agent"], objects["Deployment engine"]
    for setting in ("hostIPC", "securityContext", "nodeSelector", "tolerations"):
        assert pod_of(engine)[setting] == pod_of(agent)[setting]
    assert container_of(engine)["env"][0] == container_of(agent)["env"][0]
    assert container_of(engine)["volumeMounts"] == container_of(agent)["volumeMounts"][:-1]
    shown = re.search("--kv-transfer-config '(.*?)'", (ROOT / "docs/vllm.md").read_text(), re.S)
    expected = json.loads(shown[1])
    del expected["kv_connector_extra_config"]
    assert json.loads(container_of(engine)["args"][3]) == expected


def test_the_containerfile_installs_the_command_that_the_chart_names(tmp_path):
    """A bare environment stands for the base image, and this build is packed as the wheel."""
    version = version_of("npukit")
    assert container_of(render()["DaemonSet agent"])["image"] == f"npukit:{version}"
    with zipfile.ZipFile(tmp_path / f"npukit-{version}-py3-none-any.whl", "w") as wheel:
        wheel.write(COMMAND, f"npukit-{version}.data/scripts/npukit")
        about = f"npukit-{version}.dist-info"
        wheel.writestr(
            f"{about}/METADATA", f"Metadata-Version: 2.1\nName: npukit\nVersion: {version}\n"
        )
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: false\n")
        wheel.writestr(f"{about}/RECORD", "")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "base"], check=True)
    text = (ROOT / "deploy/Containerfile").read_text().replace("\\\n", "")
    ((mount, command),) = re.findall(r"^RUN --mount=type=bind,target=(\S+) (.*)", text, re.M)
    said = subprocess.check_output(
        ["/bin/sh", "-c", command.replace(mount, str(tmp_path))],
        env={"PATH": str(tmp_path / "base/bin")},
        text=True,
    )
    assert said.endswith(f"npukit {version}\n")
