"""A real model, by name."""

import re

import npukit
import pytest

pytestmark = pytest.mark.timeout(600)


def test_the_example_loads_another_processs_prefix_and_answers_alike(python, root):
    report = python(root / "examples/transformers_prefix.py").stdout
    (writer, _), (reader, loaded) = re.findall(r"Process (\d+) \w+ (\d+) tokens", report)
    assert writer != reader and int(loaded) >= 900
    assert "The answer is the same" in report
    assert f"example-{reader}" not in [pool.name for pool in npukit.list_pools()]


def test_the_python_in_the_docs_runs_and_keeps_its_pool(python, root):
    page = (root / "docs/transformers.md").read_text()
    python(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    with npukit.Store(create=False) as store:
        assert store.stats().objects > 0
