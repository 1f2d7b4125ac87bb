"""`profile report` as a command. tests/profile/test_report_page.py opens its page."""

import json
import re
from pathlib import Path

import pytest

from tests.profile.jobs import Task, answer, job, run, save_table


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_table("a.csv", job([(20, 400, 100)] * 3))


def data_of(page):
    return json.loads(re.search('type="application/json">(.*?)</script>', page, re.DOTALL)[1])


def test_the_page_holds_the_summary_and_names_as_text():
    name = "</script><!--%DATA%"
    save_table("b.csv", [Task(name, 0, 5)])
    profile = data_of(run("report", "b.csv", "-o", "-").stdout)["profile"]
    assert profile["kernels"] == answer("summary", "b.csv")["kernels"]
    assert profile["kernels"][0]["name"] == name


def test_an_old_file_stays_unless_a_whole_page_replaces_it():
    Path("npukit_profile.html").write_text("old")
    assert "--force" in run("report", "a.csv", status=1).stderr
    run("report", "a.csv", "--force", "--steps", "9", status=1)
    assert Path("npukit_profile.html").read_text() == "old"
    assert (
        "part of the profile" in run("report", "a.csv", "-o", "a.csv", "--force", status=1).stderr
    )
    assert (
        answer("report", "a.csv", "--force")["bytes"] == Path("npukit_profile.html").stat().st_size
    )


def test_a_diffs_page_is_written_even_when_the_gate_fails():
    save_table("b.csv", job([(400, 400, 100)] * 3))
    run("report", "a.csv", "b.csv", "-o", "-")
    run("report", "a.csv", "b.csv", "--fail-over", "10%", "-o", "diff.html", status=3)
    assert "idle time" in data_of(Path("diff.html").read_text())["diff"]["regressions"][0]
    run("report", "a.csv", "--fail-over", "10%", status=2)
