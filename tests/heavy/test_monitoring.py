"""The dashboard and the alert rules, in a real Prometheus that scrapes the cluster demo."""

import json
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml
from chart import CHART, ROOT, run_apart
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard
from serving import ask, eventually

ALERTS = CHART / "files/alerts.yaml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
DASHBOARD = json.loads((CHART / "files/dashboard.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if panel["type"] != "row"}
PROMETHEUS = "127.0.0.1:9090"  # The network is the test's own.


def api(route, **parameters):
    reply = ask(PROMETHEUS, f"/api/v1/{route}?{urlencode(parameters)}")
    assert reply.status == 200, (parameters, reply.body)
    return json.loads(reply.body)["data"]


def query(text, instance=".*", namespace=".*"):
    variables = {"job": "npukit", "instance": instance, "namespace": namespace}
    text = re.sub(r"\$(\w+)", lambda name: (variables | {"__rate_interval": "1m"})[name[1]], text)
    return api("query", query=text)["result"]


def panel(title, **variables):
    """Each line's latest value, by its legend."""
    return {
        re.sub("{{(.*?)}}", r"{\1}", target["legendFormat"]).format(**line["metric"]): float(
            line["value"][1]
        )
        for target in PANELS[title]["targets"]
        for line in query(target["expr"], **variables)
    }


def alerts():
    """Those that hold now, whether or not they have held long enough to fire."""
    found = api("alerts")["alerts"]
    assert not any(re.search("<no value>|<error", str(each["annotations"])) for each in found)
    return {(each["labels"]["alertname"], each["labels"].get("instance")) for each in found}


def start(command, stack, **options):
    process = stack.enter_context(subprocess.Popen(command, text=True, **options))
    stack.callback(process.terminate)
    return process


def start_demo_and_prometheus(folder, stack):
    command = [sys.executable, "-u", ROOT / "examples/cluster_demo.py", "--traffic"]
    demo = start(command, stack, stdout=subprocess.PIPE, env=os.environ | {"TMPDIR": str(folder)})
    targets, pids = [], {}
    for line in demo.stdout:
        if directory := re.search(r"directory at \S+, pid (\d+)", line):
            pids["directory"] = int(directory[1])
        if host := re.search(r"(\w+): http://(\S+)/metrics, pid (\d+)", line):
            targets.append({"targets": [host[2]], "labels": {"instance": host[1]}})
            pids[host[1]] = int(host[3])
            if len(targets) == 3:
                break
    # The chart's monitor also adds a label `namespace`, and lets npukit's win.
    for target in targets:
        target["labels"]["namespace"] = "kubernetes"
    job = {"job_name": "npukit", "honor_labels": True, "static_configs": targets}
    settings = {"global": {"scrape_interval": "2s", "evaluation_interval": "1s"}}
    settings |= {"rule_files": [str(ALERTS)], "scrape_configs": [job]}
    (folder / "prometheus.yml").write_text(json.dumps(settings))
    command = ["prometheus", f"--web.listen-address={PROMETHEUS}", "--log.level=warn"]
    command += [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
    start(command, stack)
    eventually(lambda: ask(PROMETHEUS, "/-/ready").status == 200, 60)
    return pids


def check_a_healthy_cluster():
    quiet = "Hosts with a problem"
    targets = [target for title in PANELS if title != quiet for target in PANELS[title]["targets"]]
    for target in targets:
        print("Waiting for", target["expr"])
        eventually(lambda target=target: query(target["expr"]), 60)
    eventually(lambda: panel("Hosts") == {"ready": 3, "not ready": 0, "down": 0}, 60)
    eventually(lambda: panel(quiet) == {}, 60)
    eventually(lambda: panel("Reads by tier")["remote"] > 0, 60)
    eventually(lambda: 0 < panel("Token hit rate by namespace").get("chat", 0) <= 1, 60)
    eventually(lambda: panel("Misses due to eviction, by namespace").get("code", 0) > 0, 60)
    assert panel("Misses due to eviction, by namespace")["chat"] == 0
    assert sum(panel("Misses by reason").values()) == pytest.approx(1)
    assert list(panel("Quota used, on the fullest host")) == ["code"]
    assert list(panel("Evictions a second", namespace="code")) == ["code"]
    assert list(panel("Capacity used", instance="alpha")) == ["memory"]
    for title in PANELS:
        assert all(math.isfinite(value) and value >= 0 for value in panel(title).values()), title

    choices = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        choices[variable["name"]] = {line["metric"][label] for line in query(series)}
    assert choices["job"] == {"npukit"} and choices["instance"] == {"alpha", "beta", "gamma"}
    assert {"chat", "code"} <= choices["namespace"] <= {"chat", "code", "default"}

    # A rule whose metric or label is misspelt would be quiet for ever.
    for rule in RULES.values():
        for series in re.findall(r"npukit_\w+(?:{.*?})?", rule["expr"]):
            assert query(series), series
    eventually(lambda: {name for name, _ in alerts()} <= {"NpukitCacheTooSmall"}, 60)
    (group,) = api("rules")["groups"]
    assert [rule["name"] for rule in group["rules"] if rule["health"] == "err"] == []


def watch_the_demo():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pids = start_demo_and_prometheus(folder, stack)
        check_a_healthy_cluster()

        (disk,) = folder.glob("npukit-demo-*")
        disk.rename(folder / "gone")
        eventually(lambda: ("NpukitDiskErrors", "gamma") in alerts(), 60)

        os.kill(pids["alpha"], signal.SIGKILL)
        eventually(lambda: ("NpukitAgentDown", "alpha") in alerts(), 60)
        assert panel("Hosts")["down"] == 1 and "alpha: down" in panel("Hosts with a problem")

        os.kill(pids["directory"], signal.SIGKILL)
        eventually(lambda: ("NpukitDirectoryDown", None) in alerts(), 60)
        eventually(lambda: "beta: directory" in panel("Hosts with a problem"), 60)
        eventually(lambda: panel("Hosts") == {"ready": 0, "not ready": 2, "down": 1}, 60)


@pytest.mark.timeout(600)
def test_each_query_answers_for_the_cluster_demo():
    run_apart(watch_the_demo)


# For each alert: a series and its values by the minute, when all is well and when it is not.
ASKED = {'npukit_namespace_asked_tokens_total{namespace="m"}': "0+60000x90"}
UNKNOWN = {'npukit_namespace_recent_misses{namespace="m",reason="unknown"}': "200x90"}
FULL = 'npukit_agent_unready{cause="directory_full"}'
FAULTS = [
    ("NpukitAgentDown", "up", "1x90", "1 0x90", {"npukit_info": "1 stale"}),
    ("NpukitAgentNotReady", 'npukit_agent_unready{cause="secret"}', "0x87 1x3", "1x90", {}),
    ("NpukitDirectoryDown", 'npukit_directory_state{state="waiting"}', "1 0x90", "1x90", {}),
    ("NpukitDirectoryShardDown", 'npukit_agent_unready{cause="shard"}', "0x88 1x1", "1x90", {}),
    ("NpukitDirectoryFull", FULL, "0x87 1x2", "0x80 1 1 0 1 1 1 0 1 1 1", {}),
    ("NpukitDirectorySlow", "npukit_directory_timeouts_total", "0+1x90", "0+60x90", {}),
    ("NpukitPeersUnreachable", "npukit_unreachable_peers", "0x85 1x5", "1x90", {}),
    (
        "NpukitDiskErrors",
        "npukit_disk_damaged_total",
        "0 1x90",
        "0x85 1x5",
        {"npukit_disk_write_errors_total": "0x90", "npukit_disk_losses_total": "0x90"},
    ),
    (
        "NpukitNoHits",
        'npukit_namespace_served_tokens_total{namespace="m"}',
        "0+9x90",
        "0x90",
        ASKED,
    ),
    (
        "NpukitCacheTooSmall",
        'npukit_namespace_recent_misses{namespace="m",reason="evicted"}',
        "100x90",
        "300x90",
        UNKNOWN,
    ),
]


def test_each_alert_fires_for_its_fault_alone(tmp_path):
    assert [fault[0] for fault in FAULTS] == list(RULES)
    firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
    tests = []
    for name, series, well, unwell, others in FAULTS:
        fired = [{"labels": f'{{alertname="{name}"}}', "value": 1}]
        for values, expected in ((well, []), (unwell, fired)):
            inputs = [{"series": s, "values": v} for s, v in (others | {series: values}).items()]
            check = {"expr": firing, "eval_time": "90m", "exp_samples": expected}
            tests.append({"interval": "1m", "input_series": inputs, "promql_expr_test": [check]})
    (tmp_path / "tests.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": tests}))
    command = ["promtool", "test", "rules", tmp_path / "tests.yml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_manual_explains_each_alert():
    assert re.findall(r"\| `(Npukit\w+)`", (ROOT / "docs/operations.md").read_text()) == list(RULES)


def test_grafanas_model_knows_each_field_of_the_dashboard():
    def check(ours, kept):
        if isinstance(ours, dict):
            for key, value in ours.items():
                check(value, kept[key])
        elif isinstance(ours, list):
            for pair in zip(ours, kept, strict=True):
                check(*pair)
        else:
            assert ours == kept

    register_default_plugins()
    check(DASHBOARD, json.loads(JSONEncoder().encode(Dashboard.from_json(DASHBOARD))))
