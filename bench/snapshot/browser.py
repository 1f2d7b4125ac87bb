"""The system's Chromium, with the network off. As a program, it times the opening of a report."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any


@contextmanager
def offline_page() -> Iterator[Any]:
    # Imported by name: only the report's test and benchmark install it.
    with import_module("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page(offline=True, viewport={"width": 1400, "height": 900})
        browser.close()


def seconds_until_usable(report: Path) -> float:
    """From navigation until the page is drawn and has answered a click."""
    with offline_page() as page:
        start = time.perf_counter()
        page.goto(report.resolve().as_uri())
        page.wait_for_selector("body[data-state=ready]")
        page.click("#go-end")
        page.wait_for_selector("#moment:has-text('At the end')")
        return time.perf_counter() - start


if __name__ == "__main__":
    print(seconds_until_usable(Path(sys.argv[1])))
