"""npukit-memcache beside MemCache's own wheel. `./run test beside` fetches and builds the wheels.

MemCache is only imported here: none of its services or clients is started.
"""

import json
import os
import re
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from npukit_memcache.config import LocalConfig, MetaConfig, load_local, load_meta

ROOT = Path(__file__).parents[2]
OURS = list(ROOT.glob("build/beside/npukit_memcache-*.whl"))
THEIRS = list(ROOT.glob("build/beside/mem*_hybrid-*.whl"))

WHOSE = """
from memcache_hybrid._pymmc import DistributedObjectStore as inner
from memcache_hybrid import DistributedObjectStore
assert inner is DistributedObjectStore
print(DistributedObjectStore.__module__)
"""
LENT = """
import memcache_hybrid, npukit
assert memcache_hybrid.DistributedObjectStore().init(0) == 0
print(npukit.Store(lend=0).stats().capacity_bytes)
"""


class Environment:
    def __init__(self, folder):
        venv.create(folder)
        self._python = folder / "bin/python"
        self.site = next(folder.glob("lib/*/site-packages"))
        (self.site / "checkout.pth").write_text(f"{ROOT / 'python'}\n")

    def pip(self, *words):
        command = [sys.executable, "-m", "pip", "--python", self._python, "--quiet", *words]
        subprocess.run(command, check=True)

    def install(self, wheels):
        self.pip("install", "--no-deps", "--no-index", "--no-compile", *wheels)

    def run(self, *words, **variables):
        command = [self._python, "-B", *words]
        return subprocess.check_output(command, env=os.environ | variables, text=True).strip()

    def whose(self, **variables):
        return self.run("-c", "import memcache_hybrid as m; print(m.__name__)", **variables)

    def files(self):
        return {path: hash(path.read_bytes()) for path in self.site.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("both"))
    environment.install(THEIRS + OURS)
    return environment


def test_installing_second_and_uninstalling_leaves_memcache_as_it_was(tmp_path):
    environment = Environment(tmp_path)
    environment.install(THEIRS)
    before = environment.files()
    environment.install(OURS)
    assert environment.files().items() > before.items()
    assert environment.run("-c", WHOSE) == "npukit_memcache.store"
    assert environment.whose(NPUKIT_MEMCACHE="0") == "memcache_hybrid"

    environment.pip("uninstall", "--yes", "npukit-memcache")
    assert environment.files() == before
    assert environment.whose() == "memcache_hybrid"


def test_installing_first_outlasts_memcaches_coming_and_going(tmp_path):
    environment = Environment(tmp_path)
    environment.install(OURS)
    before = environment.files()
    environment.install(THEIRS)
    assert environment.files().items() > before.items()
    assert environment.run("-c", WHOSE) == "npukit_memcache.store"
    assert environment.whose(NPUKIT_MEMCACHE="0") == "memcache_hybrid"

    environment.pip("uninstall", "--yes", "memcache-hybrid", "memfabric-hybrid")
    assert environment.files() == before
    assert environment.whose() == "npukit_memcache"


def test_none_of_memcaches_code_is_loaded(both):
    program = "import memcache_hybrid._pymmc; print(open('/proc/self/maps').read())"
    assert not re.search("memcache_hybrid|memfabric", both.run("-c", program))


def test_a_file_edited_in_memcaches_package_is_obeyed_by_either_path(both):
    theirs = both.site / "memcache_hybrid/config/mmc-local.conf"
    folder = both.run("-c", "import os, memcache_hybrid as m; print(os.path.dirname(m.__file__))")
    original = theirs.read_bytes()
    theirs.write_bytes(original.replace(b"dram.size = 1GB", b"dram.size = 6MB"))
    try:
        for path in (theirs, f"{folder}/config/mmc-local.conf"):
            assert both.run("-c", LENT, MMC_LOCAL_CONFIG_PATH=str(path)) == str(6 << 20)
    finally:
        theirs.write_bytes(original)


@pytest.mark.parametrize(("name", "load"), [("local", load_local), ("meta", load_meta)])
def test_memcaches_files_load_with_every_suggestion_switched_on(both, tmp_path, name, load):
    path = both.site / f"memcache_hybrid/config/mmc-{name}.conf"
    assert load(path).changed() == []
    text, suggestions = re.subn(r"(?m)^# (?=ock\.|ubsio\.)", "", path.read_text())
    (tmp_path / "all.conf").write_text(text)
    assert suggestions and load(tmp_path / "all.conf").log_level == "info"


def test_every_key_in_memcaches_library_is_known(both):
    library = (both.site / "memcache_hybrid/lib/libmf_memcache.so").read_bytes()
    keys = {key.decode() for key in re.findall(rb"\0(ock\.mmc\.[\w.]+)(?=\0)", library)}
    assert len(keys) > 80
    assert keys <= {each.key for each in LocalConfig.settings() + MetaConfig.settings()}


def test_every_name_default_and_parameter_is_memcaches(both):
    script = Path(__file__).with_name("describe_memcache.py")
    ours, theirs = (json.loads(both.run(script, NPUKIT_MEMCACHE=switch)) for switch in "10")

    def suits(our, their):
        """Ours may name a parameter that theirs does not, and add some that have defaults."""
        if not (isinstance(our, list) and isinstance(their, list) and len(our) >= len(their)):
            return our == their
        shared = all(t in (o, [None, o[1]]) for o, t in zip(our, their, strict=False))
        return shared and all(default is not None for _, default in our[len(their) :])

    differences = {
        f"{part}.{name}": (ours[part].get(name, "missing"), their)
        for part, members in theirs.items()
        for name, their in members.items()
        if not suits(ours[part].get(name, "missing"), their)
    }
    assert not differences, json.dumps(differences)
