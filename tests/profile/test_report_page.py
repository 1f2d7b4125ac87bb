"""The profile's report in Chromium, with the network off. Run by `./run test profile_report`."""

from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.profile.jobs import Task, answer, job, save_ranks, save_table

HOSTILE = '<img src=x onerror=alert(1)>"</script><script>alert(2)</script>'
SCREENSHOTS = Path(__file__).parents[2] / "build/report-screenshots"


@pytest.fixture
def show(page, tmp_path, monkeypatch, request):
    def open_report(*paths):
        page.goto((tmp_path / answer("report", *paths, "--force")["path"]).as_uri())
        page.wait_for_selector("body[data-state=ready]", timeout=10_000)

    monkeypatch.chdir(tmp_path)
    page.troubles.clear()
    yield open_report
    page.screenshot(path=SCREENSHOTS / f"profile_{request.node.name}.png", full_page=True)
    assert page.troubles == []


def two_ranks(idle=20):
    def steps(compute, communication):
        return job([(900 if step == 6 else idle, compute, communication) for step in range(20)])

    return [steps(400, 300), steps(600, 100)]


def first_cells(page, section):
    return page.locator(f"#{section} tbody td:first-child")


def test_findings_steps_and_ranks(page, show):
    show(save_ranks("p", two_ranks()))
    expect(page.locator("section").first).to_contain_text("rank1 is late")
    expect(page.locator(".card code", has_text="--steps")).to_have_text("--steps 7")
    expect(page.locator("section").first).not_to_contain_text("`")
    expect(page.locator("#steps .plot .stack")).to_have_count(20)
    expect(page.locator("#steps .outlier")).to_have_count(1)
    expect(page.locator("#steps tr.marked")).to_contain_text("+880.00 µs, idle")
    expect(page.locator("#ranks tr.marked")).to_contain_text("rank1")
    expect(page.locator("#collectives tbody")).to_contain_text("4.00 ms")
    page.locator("#steps select").select_option("rank1")
    expect(page.locator("#steps tbody tr").first).to_contain_text("600.00 µs")


def test_tasks_that_overlap_are_explained(page, show):
    show(save_ranks("p", [[Task("MatMul", 0, 400), Task("Add", 100, 200)]] * 2))
    for words in ("400.00 µs", "600.00 µs", "run at the same time"):
        expect(page.locator("#ranks")).to_contain_text(words)


def test_operators_sort_and_filter(page, show):
    tasks = [Task(f"Op{number}", 5000 * number, 7 * 2**number / 1000) for number in range(20)]
    show(save_table("a.csv", tasks))
    names = first_cells(page, "operators")
    expect(names).to_have_count(15)
    expect(names.first).to_have_text("Op19")
    for first in ("Op19", "Op0"):
        page.locator("#operators").get_by_role("button", name="Mean").click()
        expect(names.first).to_have_text(first)
    page.get_by_role("button", name="Show more").click()
    expect(names).to_have_count(20)
    page.get_by_label("Filter").fill("op7")
    expect(names).to_have_text(["Op7"])


def test_names_stay_text(page, show):
    tasks = [Task(HOSTILE, 0, 90, shapes=HOSTILE, step=1, counters={"aic_mac_ratio": 0.6})]
    folder = HOSTILE.replace("/", "")
    save_table(f"{folder}/{folder}/kernel_details.csv", tasks)
    save_table(f"{folder}/b/kernel_details.csv", [replace(tasks[0], time=10)])
    for paths in ([folder, folder], [folder]):
        show(*paths)
        expect(first_cells(page, "operators").first).to_have_text(HOSTILE)
        expect(first_cells(page, "ranks").first).to_have_text(folder)
        expect(page.locator("img")).to_have_count(0)
    expect(page.locator("#kernel-efficiency tbody")).to_contain_text("cube")


def test_a_diff(page, show):
    save_ranks("a", two_ranks())
    show("a", "a")
    expect(page.locator(".card")).to_contain_text(["No regression"])
    show("a", save_ranks("lost", two_ranks()[:1]))
    expect(page.locator(".card").first).to_contain_text("Part of the data is missing")
    expect(page.locator(".card.good")).to_have_count(0)
    show("a", save_ranks("b", two_ranks(idle=220)))
    expect(page.locator(".card").first).to_contain_text("mostly in idle time")
    expect(page.locator("#steps .plot")).to_have_count(2)
    expect(first_cells(page, "ranks")).to_have_text(["rank0", "rank0", "rank1", "rank1"])


def test_thinning_keeps_one_slow_step(page, show):
    show(save_table("a.csv", job([(2000 if n == 3210 else 20, 400, 0) for n in range(5000)])))
    assert page.locator("#steps .plot .stack").count() <= 400
    assert page.locator("#steps .outlier").get_attribute("title").startswith("Step 3211")


def test_totals_alone(page, show):
    Path("op_statistic.csv").write_text("OP Type,Count,Total Time(us)\nMatMul,9,1\n")
    show("op_statistic.csv", "op_statistic.csv")
    show("op_statistic.csv")
    expect(first_cells(page, "operators")).to_have_text(["MatMul"])
