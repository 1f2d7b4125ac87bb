"""The check of the layers that `./run lint` runs, on trees of two files."""

import pytest


@pytest.mark.parametrize(
    ("file", "spelling", "header", "complaint"),
    [
        ("src/cli/a.cpp", '"hold/b.h"', "src/hold/b.h", None),
        ("src/store/tiers/new/a.cpp", '"../pool/b.h"', "src/store/tiers/pool/b.h", None),
        ("compat/native/a.cpp", '"store/cache/b.h"', "src/store/cache/b.h", None),
        ("src/base/a.cpp", '"topology/b.h"', "src/topology/b.h", "topology is not below base"),
        ("src/hold/a.cpp", '"../bind/b.h"', "src/bind/b.h", "bind is not below hold"),
        ("src/bind/a.cpp", "<npukit/pool.h>", "include/npukit/pool.h", "store is not below bind"),
        ("include/npukit/hold.h", '"base/b.h"', "src/base/b.h", "only public headers"),
        ("src/store/a.cpp", '"native/b.h"', "compat/native/b.h", "native is not below store"),
        ("src/store/cache/a.cpp", '"store/b.h"', "src/store/b.h", "the Store is not below cache"),
        ("src/store/core/a.h", '"../cache/b.h"', "src/store/cache/b.h", "cache is not below core"),
        (
            "src/store/tiers/new/a.h",
            '"../disk/b.h"',
            "src/store/tiers/disk/b.h",
            "disk is not below",
        ),
        ("src/store/core/net/a.h", '"../copy/b.h"', "src/store/core/copy/b.h", "knows only core"),
        ("src/store/tools/a.cpp", '"../cache/b.h"', "src/store/cache/b.h", "knows only itself"),
        ("src/store/tools/a.cpp", '"npukit/store.h"', "include/npukit/store.h", None),
        ("src/store/misc/a.h", '"store/core/b.h"', "src/store/core/b.h", "no row for misc"),
        ("src/new/a.cpp", '"base/b.h"', "src/base/b.h", "no layer named new"),
    ],
)
def test_an_include(python, root, tmp_path, file, spelling, header, complaint):
    for name, text in ((file, f"#include <vector>\n#include {spelling}\n"), (header, "")):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    done = python(root / "scripts/check_includes.py", tmp_path, status=1 if complaint else 0)
    assert complaint in done.stderr if complaint else not done.stderr
