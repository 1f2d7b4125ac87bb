"""Where the packaging tests find things, and how they run them."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DIST = ROOT / "dist"
TOUR = Path(__file__).with_name("tour.py")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-8000:]
    return done.stdout


def new_environment(folder, *requirements, python=sys.executable):
    run(python, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--quiet", *requirements, cwd=folder)
    return folder / "bin"


def tour(programs, certificates):
    """Runs the tour in the environment whose bin/ is given, and checks that it used that one."""
    seen = json.loads(run(programs / "python", TOUR, certificates, programs / "npukit", cwd="/"))
    assert Path(seen["package"]).is_relative_to(programs.parent)
    return seen
