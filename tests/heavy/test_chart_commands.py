"""Runs the chart's rendered commands as a kubelet would, with only loopback for a network."""

import base64
import json
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import npukit
from chart import ROOT, container_of, pod_of, render, run_apart
from npukit.directory import ACL_COMMANDS, ACL_KEYS
from serving import COMMAND, ask, connect, eventually, make_tls_files

PATH = f"{Path(COMMAND).parent}:{ROOT}/build/operations/valkey/bin:/usr/bin:/bin"
SMALL = {"size": "16Mi", "drainSeconds": 60}
VALUES = {f"key-{number}": bytes([number]) * 4096 for number in range(32)}


class Node:
    """A node has an address, a pool and folders of its own. `secrets` are the namespace's."""

    def __init__(self, name, address, secrets, stack):
        self.name, self.secrets, self.stack = name, secrets, stack
        self.fields = {"spec.nodeName": name, "status.podIP": address}
        self.host = f"[{address}]" if ":" in address else address
        self.pool = f"kv-{name[:8]}"
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

    def variable(self, entry):
        if entry["name"] == "NPUKIT_POOL":
            return self.pool
        if field := entry["valueFrom"].get("fieldRef"):
            return self.fields[field["fieldPath"]]
        secret = entry["valueFrom"]["secretKeyRef"]
        return self.secrets[secret["name"]][secret["key"]]

    def mount(self, volume):
        folder = self.folder / volume["name"]
        if not folder.exists():
            (folder / "..data" if "secret" in volume else folder).mkdir(parents=True)
            for key, text in self.secrets.get(
                volume.get("secret", {}).get("secretName"), {}
            ).items():
                (folder / "..data" / key).write_text(text)
                (folder / key).symlink_to(f"..data/{key}")
        return str(folder)

    def start(self, workload, container=None, command=None):
        container = container or container_of(workload)
        words = command or container["command"] + container.get("args", [])
        volumes = {volume["name"]: volume for volume in pod_of(workload).get("volumes", [])}
        here = {"npukit-directory.cache.svc": "127.0.0.1"}
        for mount in container.get("volumeMounts", []):
            if mount["name"] != "shm":
                here[mount["mountPath"]] = self.mount(volumes[mount["name"]])
        for theirs, ours in here.items():
            words = [word.replace(theirs, ours) for word in words]
        added = container["securityContext"].get("capabilities", {}).get("add", [])
        rights = ",".join(["-all", *(f"+{name.lower()}" for name in added)])
        variables = {entry["name"]: self.variable(entry) for entry in container.get("env", [])}
        process = subprocess.Popen(
            ["setpriv", "--no-new-privs", f"--bounding-set={rights}", "--inh-caps=-all", *words],
            env=variables | {"PATH": PATH},
            cwd=self.folder,
        )
        self.stack.enter_context(process)
        self.stack.callback(process.terminate)
        return process

    def probe(self, workload, kind):
        container = container_of(workload)
        request = container[f"{kind}Probe"]["httpGet"]
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        return ask(f"{self.host}:{ports[request['port']]}", request["path"]).status

    def start_agent(self, agents):
        agent = self.start(agents)
        eventually(lambda: self.probe(agents, "startup") == 200, 60)
        return agent

    def wait_until_ready(self, agents):
        eventually(lambda: self.probe(agents, "readiness") == 200, 60)

    def store(self):
        return self.stack.enter_context(npukit.Store(self.pool, create=False, lend=0))


@contextmanager
def installed(values, addresses=("127.0.0.2", "127.0.0.3"), **secrets):
    agent = SMALL | {"extraArgs": ["--lookup-timeout=5s"]} | values.get("agent", {})
    objects = render(values | {"agent": agent})
    if secret := objects.get("Secret secret"):
        data = {key: base64.b64decode(text).decode() for key, text in secret["data"].items()}
        secrets[secret["metadata"]["name"]] = data
    with ExitStack() as stack:
        names = ("a", "b" * 253)
        yield objects, [Node(*node, secrets, stack) for node in zip(names, addresses, strict=True)]


def tls_secret():
    with tempfile.TemporaryDirectory() as folder:
        make_tls_files(Path(folder))
        certificate, key = (Path(folder, name).read_text() for name in ("cert.pem", "key.pem"))
    return {"ca.crt": certificate, "tls.crt": certificate, "tls.key": key}


def join(nodes, agents):
    processes = [node.start_agent(agents) for node in nodes]
    for node in nodes:
        node.wait_until_ready(agents)
    stores = [node.store() for node in nodes]
    eventually(lambda: all(store.agent_status().stats.peers == 1 for store in stores), 60)
    stores[0].put_batch(VALUES, VALUES.values())
    eventually(lambda: stores[1].get_batch(VALUES) == list(VALUES.values()), 60)
    return processes, stores


def test_the_directory_allows_what_npukit_needs():
    script = container_of(render()["Deployment directory"])["command"][2]
    assert re.findall(r"\+([\w|]+)", script) == ACL_COMMANDS.split() and ACL_KEYS in script


def form_a_cluster():
    values = {"tlsSecret": "tls", "agent": {"disk": {"size": "16Mi"}}}
    values["engine"] = {"enabled": True, "image": "vllm"}
    with installed(values, tls=tls_secret()) as (objects, nodes):
        agents, engine = objects["DaemonSet agent"], objects["Deployment engine"]
        waiting = nodes[0].start(engine, pod_of(engine)["initContainers"][0])
        directory = nodes[0].start(objects["Deployment directory"])
        _, stores = join(nodes, agents)
        assert waiting.wait(60) == 0
        assert sorted((h.name, h.address, h.capacity_bytes) for h in stores[0].hosts()) == [
            ("a", "127.0.0.2:7400", 16 << 20),
            ("b" * 63, "127.0.0.3:7400", 16 << 20),
        ]
        assert ask("127.0.0.2:7480", "/health").json()["disk"] == "ok"
        assert ask("127.0.0.2:7480", "/get_all_keys").status == 401
        with connect("127.0.0.1:6379") as stranger:
            stranger.sendall(b"TIME\r\n")
            assert stranger.recv(7) == b"-NOAUTH"

        directory.terminate()
        eventually(lambda: nodes[0].probe(agents, "readiness") == 503, 60)
        assert nodes[0].probe(agents, "liveness") == 200
        directory.wait()
        nodes[0].start(objects["Deployment directory"])
        nodes[0].wait_until_ready(agents)


def test_the_commands_form_a_cluster():
    run_apart(form_a_cluster)


def replace_a_pod():
    with installed({}) as (objects, nodes):
        agents = objects["DaemonSet agent"]
        nodes[0].start(objects["Deployment directory"])
        (agent, _), stores = join(nodes, agents)
        hook = container_of(agents)["lifecycle"]["preStop"]["exec"]["command"]
        assert nodes[0].start(agents, command=hook).wait(90) == 0
        agent.terminate()
        assert agent.wait(60) == 0
        assert sorted(stores[1].keys()) == sorted(VALUES)

        # The next pod has another address, and takes values from its peers again.
        nodes[0].fields["status.podIP"] = nodes[0].host = "127.0.0.4"
        nodes[0].start_agent(agents)
        nodes[0].wait_until_ready(agents)
        eventually(lambda: "127.0.0.4:7400" in [host.address for host in stores[1].hosts()], 60)

        def is_replicated():
            try:
                stores[1].put_batch(["new"], [b"value"], replicas=2)
            except npukit.Error:
                return False
            return "new" in list(stores[0].keys())

        eventually(is_replicated, 60)


def test_a_pod_drains_before_it_stops_and_the_next_one_serves():
    run_apart(replace_a_pod)


def warm_a_new_node():
    with installed({"agent": {"warmUp": "8Mi"}}) as (objects, (old, new)):
        agents = objects["DaemonSet agent"]
        old.start(objects["Deployment directory"])
        old.start_agent(agents)
        old.wait_until_ready(agents)
        store = old.store()
        store.put_batch(VALUES, VALUES.values())
        store.retain(VALUES, 600)
        eventually(lambda: store.agent_status().stats.listed_keys == len(VALUES), 60)
        new.start_agent(agents)
        new.wait_until_ready(agents)
        warmed = new.store()
        eventually(lambda: sorted(warmed.keys()) == sorted(VALUES), 60)


def test_a_new_node_warms_up():
    run_apart(warm_a_new_node)


def use_an_external_directory():
    directory = {"url": "rediss://127.0.0.1:6380", "passwordSecret": "login", "tlsSecret": "tls"}
    values = {"existingSecret": "mine", "directory": directory | {"tlsClientCertificate": True}}
    secrets = {"mine": {"secret": "a secret"}, "login": {"password": "a word"}, "tls": tls_secret()}
    with installed(values, **secrets) as (objects, nodes):
        files = nodes[0].mount({"name": "server", "secret": {"secretName": "tls"}})
        command = [
            shutil.which("valkey-server", path=PATH),
            "--requirepass",
            "a word",
            "--save",
            "",
        ]
        command += ["--bind", "127.0.0.1", "--port", "0", "--tls-port", "6380"]
        command += ["--tls-ca-cert-file", "ca.crt", "--tls-cert-file", "tls.crt"]
        command += ["--tls-key-file", "tls.key"]
        server = nodes[0].stack.enter_context(subprocess.Popen(command, cwd=files))
        nodes[0].stack.callback(server.terminate)
        join(nodes, objects["DaemonSet agent"])


def test_the_agents_use_an_external_directory_with_tls():
    run_apart(use_an_external_directory)


def use_ipv6_and_hand_over_the_disk():
    values = {"runAsUser": 1234, "agent": {"disk": {"size": "16Mi"}}}
    with installed(values, ("::1", "::1")) as (objects, (node, _)):
        agents = objects["DaemonSet agent"]
        assert node.start(agents, pod_of(agents)["initContainers"][0]).wait(60) == 0
        assert (node.folder / "disk").stat().st_uid == 1234
        os.chown(node.folder / "disk", 0, 0)  # The checkout may be out of that user's reach.
        node.start(objects["Deployment directory"])
        node.start_agent(agents)
        node.wait_until_ready(agents)
        hosts = subprocess.check_output([COMMAND, "store", "hosts", "--pool", node.pool, "--json"])
        assert [host["address"] for host in json.loads(hosts)["hosts"]] == ["[::1]:7400"]


def test_an_ipv6_address_and_the_disks_owner():
    run_apart(use_ipv6_and_hand_over_the_disk)
