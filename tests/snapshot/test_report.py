"""The report in Chromium, with the network off. Run by `./run test report`."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from bench.snapshot.allocator import MIB, Allocator
from bench.snapshot.workloads import called_from, fragmenting, training
from tests.snapshot.jobs import Job, in_loop, pinned, trained
from tests.snapshot.tool import HOSTILE, answer, save, with_hostile_frame


@pytest.fixture
def show(page, tmp_path, root, request):
    def open_report(snapshot):
        page.goto(Path(answer("report", save(tmp_path, snapshot))["path"]).as_uri())
        page.wait_for_selector("body[data-state=ready]", timeout=10_000)

    page.troubles.clear()
    yield open_report
    page.screenshot(
        path=root / "build/report-screenshots" / f"{request.node.name}.png", full_page=True
    )
    assert page.troubles == []


def test_fragmentation(page, show):
    show(fragmenting())
    verdict = page.locator(".verdict").first
    expect(verdict).to_contain_text("Out of memory: fragmentation")
    expect(verdict).to_contain_text("expandable_segments:True")
    expect(page.locator("#segment-facts")).to_contain_text(
        "200 MiB in 50 blocks, the largest 4 MiB"
    )
    verdict.get_by_role("button").click()
    expect(page.locator("#detail .own")).to_have_text("/job/train.py:90 attention")
    page.click("#go-peak")
    expect(page.locator("#moment")).to_contain_text("400 MiB allocated")
    page.locator("#segments").click(position={"x": 10, "y": 30})
    expect(page.locator("#detail")).to_contain_text("4 MiB at 0x120000000000: allocated at event 1")
    page.click("#go-oom")


def test_from_a_leak_to_its_line(page, show):
    show(training(steps=60, leak=8 * MIB, capacity=700 * MIB))
    page.locator(".verdict", has_text="Likely leak").get_by_role("button").click()
    expect(page.locator("#detail .own")).to_have_text("/job/train.py:77 log_loss")
    expect(page.locator("#holders tr")).to_have_count(1)
    page.fill("#search", "0x120000000010")
    expect(page.locator("#holders")).to_contain_text("build_model")
    page.fill("#search", "")
    page.locator("#flame").click(position={"x": 10, "y": 50})
    expect(page.locator("#detail")).to_contain_text("stacks through job/train.py:77")
    page.click("#go-oom")


def test_thinning_keeps_a_one_event_peak_and_zoom_works(page, show):
    allocator = Allocator(npu=False)
    for step in range(10_000):
        allocator.free(allocator.allocate(100 * MIB if step == 6543 else 4096, called_from("f", 1)))
    show(allocator.snapshot())
    timeline = page.locator("#timeline")
    expect(timeline).to_have_attribute("data-highest", str(100 * MIB))
    timeline.drag_to(
        timeline, source_position={"x": 800, "y": 99}, target_position={"x": 1000, "y": 99}
    )
    first, last = map(int, timeline.get_attribute("data-range").split())
    assert 15_000 < first < 19_632 < last < 24_000
    timeline.press("ArrowRight")
    expect(page.locator("#moment")).to_contain_text("After event 19,632: 0 B allocated")


def test_frame_names_stay_text(page, show):
    show(with_hostile_frame())
    assert page.locator("#detail .own").text_content() == f"{HOSTILE}.py:1 {HOSTILE}"
    expect(page.locator("img")).to_have_count(0)


def test_devices_and_missing_history(page, show):
    snapshot = fragmenting()
    snapshot["segments"] += [segment | {"device": 3} for segment in training()["segments"]]
    show(snapshot)
    page.select_option("#device", label="Device 3")
    expect(page.locator(".verdict").first).to_contain_text("_record_memory_history")


def test_an_empty_snapshot(page, show):
    show({"segments": []})
    expect(page.locator("#status")).to_contain_text("no segments")


def test_steps_annotations_and_categories(page, show):
    show(trained(5, annotated=True))
    expect(page.locator("#verdicts")).to_contain_text("No stack keeps growing over the 5 steps")
    expect(page.locator("#verdicts")).to_contain_text("96 MiB optimizer state, 52 MiB gradients")
    page.select_option("#coloring", "category")
    expect(page.locator("#legend")).to_contain_text("weightsgradientsoptimizer stateactivations")
    page.select_option("#go-span", label="forward")
    expect(page.locator("#moment")).to_contain_text("in step 6 / ProfilerStep#6 / forward")
    expect(page.locator("#holders tr", has_text="activations")).to_contain_text("26 MiB")
    page.click("#zoom-reset")
    page.locator("#spans").click(position={"x": 1200, "y": 8})
    expect(page.locator("#moment")).to_contain_text("in step 9")
    page.click("#zoom-reset")


def test_one_step_cannot_tell_and_annotations_stay_text(page, show):
    job = Job()
    with job.marked(HOSTILE):
        job.step()
    show(job.snapshot(annotated=True))
    expect(page.locator("#verdicts")).to_contain_text("Cannot tell whether anything leaks")
    assert HOSTILE in page.locator("#moment").text_content()
    expect(page.locator("img")).to_have_count(0)


def test_a_request_that_is_too_large(page, show):
    snapshot = trained(1)
    failure = {"action": "oom", "size": 2**64 - 512, "device_free": 0, "frames": in_loop(7)}
    snapshot["device_traces"][0].append(failure)
    show(snapshot)
    expect(page.locator(".verdict").first).to_contain_text("the request was too large")
    expect(page.locator(".verdict").first).to_contain_text("8 EiB or more")


def test_pinned_host_memory(page, show):
    show(trained(1) | pinned([MIB] * 6))
    expect(page.locator("#figures")).to_contain_text("Pinned host memory6 MiB")
    page.select_option("#device", label="Pinned host memory")
    expect(page.locator("#verdicts")).to_contain_text("6 MiB peak of pinned host memory")
    expect(page.locator("#holders")).to_contain_text("train.py:31")
