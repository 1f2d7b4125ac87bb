"""Where the packaging tests find things, and how they run them."""

import json
import sys
from pathlib import Path

from support.programs import run

ROOT = Path(__file__).resolve().parents[2]
DIST = ROOT / "dist"
TOUR = Path(__file__).with_name("tour.py")


def new_environment(folder, *requirements, python=sys.executable):
    run(python, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--quiet", *requirements, cwd=folder)
    return folder / "bin"


def tour(programs, certificates):
    """Runs the tour in the environment whose bin/ is given, and checks that it used that one."""
    seen = json.loads(run(programs / "python", TOUR, certificates, programs / "npukit", cwd="/"))
    assert Path(seen["package"]).is_relative_to(programs.parent)
    return seen
