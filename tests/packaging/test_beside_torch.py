"""The native wheel in one process with PyTorch and the system's libraries, in both orders."""

import json
import os
import sys

import pytest
from places import DIST, TOUR
from support.programs import run

# Engines load libraries globally, which is when symbols of one name meet.
THEIRS = """
import ctypes, ctypes.util, os
import torch
for name in ("stdc++", "ssl", "crypto", "sqlite3", "z", "fmt", "spdlog", "hiredis"):
    ctypes.CDLL(ctypes.util.find_library(name), os.RTLD_GLOBAL)
ctypes.CDLL(os.path.join(torch.__path__[0], "lib/libtorch_cpu.so"), os.RTLD_GLOBAL)
"""
OURS = """
import os, sys
flags = sys.getdlopenflags()
sys.setdlopenflags(flags | os.RTLD_GLOBAL)
import npukit, npukit.bind, npukit.hold, npukit.http, npukit.profile, npukit.snapshot
sys.setdlopenflags(flags)
"""
BOTH = """
import runpy
sys.argv.pop(0)
runpy.run_path(sys.argv[0])
try:
    torch.ones(2).uniform_(2.5, 1.5)  # A C++ stream writes the numbers into the message.
    sys.exit("torch did not throw")
except RuntimeError as error:
    assert "2.5" in str(error), error
try:
    torch.ones(2) @ torch.ones(3)
    sys.exit("torch did not throw")
except RuntimeError as error:
    assert "inconsistent tensor size" in str(error)
cache = torch.rand(4, 2, 1024)
with npukit.Store(size="8M") as store:
    store.put("block", cache[:, 0])
    assert store.get_into("block", cache[:, 1]) and torch.equal(cache[:, 0], cache[:, 1])
"""


@pytest.mark.parametrize("imports", [THEIRS + OURS, OURS + THEIRS], ids=["torch", "npukit"])
def test_either_may_be_imported_first(imports, tmp_path, certificates):
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--find-links", DIST]
    run(*pip, "--target", tmp_path, "npukit-memcache")
    variables = {**os.environ, "PYTHONPATH": str(tmp_path)}
    arguments = [TOUR, certificates, tmp_path / "bin/npukit"]
    seen = json.loads(run(sys.executable, "-c", imports + BOTH, *arguments, env=variables))
    assert seen["package"].startswith(str(tmp_path))
