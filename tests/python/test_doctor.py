import json
import platform
import resource
import shutil
import signal
import subprocess

import pytest
from simulated_host import DEVICE_BYTES, DRIVER_ERROR, GIB

pytest_plugins = ["simulated_host"]

HOST_CHECKS = [
    "kernel",
    "memory",
    "dev_shm",
    "system_v_memory",
    "huge_pages",
    "locked_memory",
    "binding",
]
COPIES = ["pageable", "pinned", "scattered", "registered", "store"]


def examine(host, *arguments, status=0):
    """The checks by name. Of those for several devices, the last."""
    report = host.json("doctor", *arguments, status=status)
    assert report["ok"] == (status == 0)
    for check in report["checks"]:
        assert check["summary"]
        assert bool(check["remedy"]) == (check["status"] in ("warning", "problem")), check
    return {check["name"]: check for check in report["checks"]}


def test_with_no_accelerator_it_says_so(host):
    assert "no accelerator" in host.run("doctor", "--runtime", "host").stdout
    checks = examine(host, "--runtime", "host", "--selftest")
    assert list(checks)[: len(HOST_CHECKS)] == HOST_CHECKS
    assert checks["kernel"]["details"]["release"] == platform.release()
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    assert checks["locked_memory"]["details"]["limit_bytes"] == (None if limit < 0 else limit)
    assert checks["dev_shm"]["details"]["total_bytes"] == shutil.disk_usage("/dev/shm").total
    assert checks["selftest.store"]["status"] == "ok"


def test_the_host_has_only_device_0(host):
    arguments = ["--runtime", "host", "--selftest", "--devices"]
    assert examine(host, *arguments, "0")["selftest.store"]["status"] == "ok"
    checks = examine(host, *arguments, "3", status=3)
    assert (checks["device"]["status"], checks["device"]["details"]) == ("problem", {"device": 3})
    assert "selftest.store" not in checks


def test_the_selftest_passes_and_gives_everything_back(accelerator):
    accelerator.others_take(0, GIB)
    checks = examine(accelerator, "--selftest")
    assert checks["devices"]["details"]["count"] == 2
    assert checks["device"]["details"]["free_bytes"] == DEVICE_BYTES - GIB
    for name in COPIES:
        check = checks[f"selftest.{name}"]
        if (name, check["status"]) != ("registered", "skipped"):
            assert check["details"]["to_device_bytes_per_second"] > 0
            assert check["details"]["from_device_bytes_per_second"] > 0
    on_ascend = checks["runtime"]["details"]["name"] == "ascend"
    assert checks["selftest.profile"]["status"] == ("ok" if on_ascend else "skipped")
    assert not list(accelerator.scratch.glob("npukit-doctor-*"))
    accelerator.assert_balanced()


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("NPUKIT_SIM_PROF_FAIL", "aclprofStart", "aclprofStart failed"),
        ("NPUKIT_SIM_MSPROF", "fail", "npukit profile export"),
    ],
)
def test_a_failed_profile_is_a_problem(npu, variable, value, cause):
    npu.set(variable, value)
    checks = examine(npu, "--selftest", "--devices", "1", status=3)
    assert cause in checks["selftest.profile"]["summary"]
    npu.assert_balanced()


@pytest.mark.parametrize(("version", "status"), [("7.0", "warning"), ("8.5", "ok")])
def test_optional_calls(host, version, status):
    host.pose_as("ascend", version)
    check = examine(host)["optional_calls"]
    assert check["status"] == status
    assert check["details"]["aclrtMemcpyBatch"] == (version == "8.5")


def test_versions_and_libraries_without_secrets(npu, tmp_path):
    home = tmp_path / "home"
    for folder in ["cann", "driver"]:
        shutil.copytree(npu.simulators / folder, home / "Ascend" / folder)
    records = home / f"Ascend/cann/{platform.machine()}-linux"
    records.mkdir(exist_ok=True)
    (records / "ascend_toolkit_install.info").write_text("innerversion=V100\nversion=8.5.0\n")
    (home / "Ascend/driver/version.info").write_text("Version=25.2.0\ntdt_version=1.0\n")
    npu.set("HOME", str(home))
    npu.set("ASCEND_HOME_PATH", str(home / "Ascend/cann"))
    npu.set("NPUKIT_CLUSTER_SECRET", "hunter2")
    npu.set("ASCEND_TOKEN", "hunter2")
    checks = examine(npu)
    assert checks["runtime"]["details"]["version"] == "8.5.0"
    assert checks["driver"]["details"] == {"version": "25.2.0", "path": "~/Ascend/driver"}
    assert checks["libraries"]["details"]["libdcmi.so"] == "~/Ascend/driver/lib64/libdcmi.so"
    assert checks["device"]["details"]["pci_address"] == "0000:C1:00.0"
    text = json.dumps(npu.json("doctor"))
    assert "hunter2" not in text
    assert str(home) not in text


def test_wrong_bytes_fail_every_kind_of_copy(npu):
    npu.set("NPUKIT_SIM_CORRUPT", "1")
    checks = examine(npu, "--selftest", "--devices", "0", status=3)
    for name in COPIES:
        if checks[f"selftest.{name}"]["status"] != "skipped":
            assert "wrong bytes" in checks[f"selftest.{name}"]["summary"]


def test_a_broken_device_does_not_stop_the_others(npu):
    npu.set("NPUKIT_SIM_BROKEN", "0")
    checks = examine(npu, "--selftest", status=3)
    assert checks["selftest.store"]["details"]["device"] == 1
    assert checks["selftest.store"]["status"] == "ok"


@pytest.mark.parametrize(
    ("variable", "value", "name", "cause"),
    [
        ("NPUKIT_SIM_FAIL", f"aclInit:1:0:{DRIVER_ERROR}", "devices", "aclInit failed"),
        ("NPUKIT_SIM_RAISE", f"aclrtSetDevice:1:{signal.SIGKILL:d}", "aborted", "crashed"),
        ("NPUKIT_SIM_RAISE", f"aclrtSetDevice:1:{signal.SIGSTOP:d}", "aborted", "hung"),
        ("ASCEND_RT_VISIBLE_DEVICES", "1, 2", "visible_devices", "rejects"),
        ("NPUKIT_RUNTIME", "tpu", "runtime", "'tpu'"),
    ],
)
def test_a_problem_is_named(npu, variable, value, name, cause):
    npu.set(variable, value)
    check = examine(npu, "--timeout", "1s" if cause == "hung" else "1m", status=3)[name]
    assert check["status"] == "problem"
    assert cause in check["summary"]


def test_a_failed_load_names_the_script_to_source(npu, tmp_path):
    (tmp_path / "lib64").mkdir()
    (tmp_path / "lib64/libascendcl.so").touch()
    (tmp_path / "set_env.sh").touch()
    npu.set("ASCEND_HOME_PATH", str(tmp_path))
    assert f"{tmp_path}/set_env.sh" in examine(npu, status=3)["runtime"]["remedy"]


def test_the_profile_uses_a_device_that_has_memory(npu):
    npu.others_take(DEVICE_BYTES, 0)
    check = examine(npu, "--selftest", status=3)["selftest.profile"]
    assert (check["status"], check["details"]["device"]) == ("ok", 1)


def test_a_timeout_of_zero_is_wrong_usage(host):
    assert "above 0" in host.run("doctor", "--timeout", "0", status=2).stderr


def test_cudas_stub_is_never_loaded(host, tmp_path):
    stubs = tmp_path / "stubs"
    stubs.mkdir()
    shutil.copy(host.simulators / "cuda/libcuda.so.1", stubs)
    host.set("LD_LIBRARY_PATH", str(stubs))
    check = examine(host, "--runtime", "cuda", status=3)["runtime"]
    assert f"{stubs}/libcuda.so.1 is a link stub" in check["summary"]
    host.set("LD_LIBRARY_PATH", f"{stubs}:{host.simulators}/cuda")
    check = examine(host, "--runtime", "cuda")["runtime"]
    assert check["details"]["library"] == f"{host.simulators}/cuda/libcuda.so.1"


@pytest.mark.parametrize(
    ("change", "name", "status", "words"),
    [
        ("mount -t tmpfs -o ro none /dev/shm", "dev_shm", "warning", "Read-only"),
        ("mount -t tmpfs -o size=0 none /dev/shm", "dev_shm", "ok", "no size limit"),
        ("echo 1048576 >/proc/sys/kernel/shmmax", "system_v_memory", "warning", "to 1 MiB"),
        ("echo 0 >/proc/sys/kernel/shmmax", "system_v_memory", "warning", "kernel.shmmax"),
        ("echo 0 >/proc/sys/kernel/shmmni", "system_v_memory", "warning", "kernel.shmmni"),
        ("mount -t tmpfs none /dev && : >/dev/davinci0", "driver", "warning", "no /dev/davinci_"),
    ],
)
def test_a_badly_set_up_host(npu, change, name, status, words):
    # Both the mounts and the System V limits belong to the new namespaces.
    apart = ["unshare", "--mount", "--ipc", "sh", "-c"]
    if subprocess.run([*apart, change], capture_output=True, check=False).returncode != 0:
        pytest.skip("it needs namespaces of its own")
    report = subprocess.check_output([*apart, f'{change} && "$0" doctor --json', npu.program])
    check = next(check for check in json.loads(report)["checks"] if check["name"] == name)
    assert check["status"] == status
    assert words in check["summary"] + check["remedy"]
