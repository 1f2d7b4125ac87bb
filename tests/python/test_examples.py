import re

import npukit
import pytest


def test_the_demo_checks_every_byte_and_leaves_nothing(python, root):
    before = npukit.list_pools()
    report = python(root / "examples/demo.py").stdout
    assert ", 0 with a wrong byte" in report and "all hold" in report
    assert [
        pool for pool in npukit.list_pools() if "demo" in pool.name and pool not in before
    ] == []


@pytest.mark.parametrize(
    "page",
    ["README.md", "docs/store.md", "docs/operations.md", "docs/memcache.md", "docs/cluster.md"],
)
def test_the_python_in_the_docs_runs(python, root, page):
    examples = re.findall(r"```python\n(.*?)```", (root / page).read_text(), re.DOTALL)
    assert examples
    for example in examples:
        python(example)


def test_the_type_stub_names_what_the_extension_has(root):
    stub = (root / "python/npukit/_core.pyi").read_text()
    for name in ("Store", "View", "MemcacheCalls"):
        body = re.search(rf"class {name}:\n(.*?)(?:\n\n|\Z)", stub, re.DOTALL)[1]
        public = {member for member in vars(getattr(npukit._core, name)) if member[0] != "_"}
        assert set(re.findall(r"def ([a-z]\w*)", body)) == public
