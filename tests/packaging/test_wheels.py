"""The wheels in dist/, on the oldest systems that they claim."""

import json
import os
import platform
import re
import shutil
import sys
import zipfile

import pytest
from places import DIST, ROOT, TOUR, new_environment, tour
from support.programs import run
from support.symbols import unexpected_exports

PACKAGING = ROOT / "build/packaging"
WHEELS = sorted(DIST.glob("npukit-*.whl"))
NATIVE_WHEELS = [wheel for wheel in WHEELS if wheel.stem.endswith(platform.machine())]
OFFLINE = ["--no-index", "--find-links", DIST]
SYSTEM_LIBRARIES = r"(lib(c|m|dl|rt|pthread|gcc_s)|ld-linux-[\w-]+)\.so\.\d"


def target_of(wheel):
    minor, machine = re.search(r"-cp3(\d+)-manylinux_2_28_(\w+)$", wheel.stem).groups()
    return machine, f"3.{minor}"


every_wheel = pytest.mark.parametrize("wheel", WHEELS, ids=lambda wheel: "-".join(target_of(wheel)))


def test_dist_has_both_distributions_and_their_sources():
    assert NATIVE_WHEELS
    for pattern in ("npukit-*.tar.gz", "npukit_memcache-*.tar.gz", "npukit_memcache-*-any.whl"):
        assert len(list(DIST.glob(pattern))) == 1, pattern


def test_both_architectures_are_there():
    if len(WHEELS) == 1:
        pytest.skip("dist/ is from `./run package --native`, so no other wheel is tested")
    versions = ("3.10", "3.11", "3.12", "3.13")
    wanted = {(machine, version) for machine in ("x86_64", "aarch64") for version in versions}
    assert set(map(target_of, WHEELS)) == wanted


@every_wheel
def test_it_has_stubs_and_licences(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    extensions = [name.split(".")[0] for name in names if name.endswith(".so")]
    assert extensions and {f"{name}.pyi" for name in extensions} | {"npukit/py.typed"} <= set(names)
    licences = " ".join(name for name in names if ".dist-info/licenses/" in name)
    for name in ("LICENSE", "openssl", "sqlite", "zlib", "hiredis", "httplib", "fmt", "nanobind"):
        assert name in licences


@every_wheel
def test_it_needs_only_glibc_and_exports_only_its_own_symbols(wheel, tmp_path):
    zipfile.ZipFile(wheel).extractall(tmp_path)
    extensions = list(tmp_path.glob("npukit/*.so"))
    (command,) = tmp_path.glob("*.data/scripts/npukit")
    for file in [command, *extensions]:
        headers = run("readelf", "--wide", "--dynamic", "--segments", file)
        for needed in re.findall(r"NEEDED.*\[(.*)\]", headers):
            assert re.fullmatch(SYSTEM_LIBRARIES, needed), file
        assert "RPATH" not in headers and "RUNPATH" not in headers
        if target_of(wheel)[0] == "aarch64":
            assert set(re.findall(r"LOAD .* (0x\w+)\n", headers)) == {"0x10000"}
    for file in extensions:
        assert unexpected_exports(file) == []


@every_wheel
def test_it_runs_on_glibc_2_28(wheel, tmp_path, certificates):
    machine, version = target_of(wheel)
    python = PACKAGING / machine / f"python{version}"
    sysroot = PACKAGING / machine / f"compiler/{machine}-conda-linux-gnu/sysroot"
    site = tmp_path / f"lib/python{version}/site-packages"
    choice = ["--platform", f"manylinux_2_28_{machine}", "--python-version", version]
    pip = [sys.executable, "-m", "pip", "install", "--only-binary", ":all:", *OFFLINE]
    run(*pip, *choice, "--no-compile", "--target", site, "npukit-memcache")
    (loader,) = sysroot.glob("lib64/ld-linux-*.so.?")
    start = [loader, "--library-path", f"{sysroot}/lib64:{sysroot}/usr/lib64:{python}/lib"]
    if machine != platform.machine():
        start.insert(0, f"qemu-{machine}")
    variables = {**os.environ, "PYTHONUSERBASE": str(tmp_path), "PYTHONHOME": str(python)}
    program = [*start, python / "bin/python", TOUR, certificates, *start, site / "bin/npukit"]
    seen = json.loads(run(*program, env=variables, cwd="/"))
    assert (seen["machine"], seen["python"], seen["libc"]) == (machine, version, "glibc 2.28")
    assert seen["package"].startswith(str(site))


def test_pip_installs_them_in_a_new_environment(tmp_path, certificates):
    tour(new_environment(tmp_path, *OFFLINE, "npukit-memcache"), certificates)


def test_an_ordinary_user_installs_them_offline_where_there_is_only_python(debian, certificates):
    debian.bootstrap("python3-venv")
    shutil.copytree(DIST, debian.folder / "srv/wheels")
    shutil.copytree(certificates, debian.folder / "srv/certificates")
    shutil.copy(TOUR, debian.folder / "srv")
    run("chmod", "-R", "a+rX", debian.folder / "srv")
    script = """
        if command -v cc; then exit 1; fi
        python3 -m venv /tmp/env
        /tmp/env/bin/pip install --quiet --no-index --find-links /srv/wheels npukit-memcache
        /tmp/env/bin/npukit doctor --selftest >&2
        /tmp/env/bin/python /srv/tour.py /srv/certificates /tmp/env/bin/npukit
    """
    assert json.loads(debian.run(script, user="nobody"))["uid"] == 65534


def test_the_python_tests_pass_on_the_oldest_python(tmp_path):
    machine, version = target_of(NATIVE_WHEELS[0])
    (compat,) = DIST.glob("npukit_memcache-*.whl")
    requirements = [NATIVE_WHEELS[0], compat, "numpy", "pytest", "pytest-timeout"]
    python = PACKAGING / machine / f"python{version}/bin/python"
    programs = new_environment(tmp_path, *requirements, python=python)
    print(run(programs / "python", "-m", "pytest", "-q", "tests/python", cwd=ROOT)[-200:])
