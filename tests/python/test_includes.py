"""The check of the layers that `./run lint` runs, on trees of two files."""

import pytest


@pytest.mark.parametrize(
    ("file", "spelling", "header", "complaint"),
    [
        ("src/cli/a.cpp", '"hold/b.h"', "src/hold/b.h", None),
        ("src/store/disk/a.cpp", '"store/tier/b.h"', "src/store/tier/b.h", None),
        ("src/base/a.cpp", '"topology/b.h"', "src/topology/b.h", "topology is not below base"),
        ("src/hold/a.cpp", '"../bind/b.h"', "src/bind/b.h", "bind is not below hold"),
        ("src/bind/a.cpp", "<npukit/pool.h>", "include/npukit/pool.h", "store is not below bind"),
        ("include/npukit/hold.h", '"base/b.h"', "src/base/b.h", "only public headers"),
        ("src/store/disk/a.cpp", '"store/b.h"', "src/store/b.h", "knows only base, tier"),
        ("src/store/tier/a.h", '"store/pool/b.h"', "src/store/pool/b.h", "tier knows only base"),
        ("src/new/a.cpp", '"base/b.h"', "src/base/b.h", "no layer named new"),
    ],
)
def test_an_include(python, root, tmp_path, file, spelling, header, complaint):
    for name, text in ((file, f"#include <vector>\n#include {spelling}\n"), (header, "")):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    done = python(root / "scripts/check_includes.py", tmp_path, status=1 if complaint else 0)
    assert complaint in done.stderr if complaint else not done.stderr
