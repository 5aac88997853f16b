"""How long the views take with 5,000 tests, and how soon Chromium has drawn the page."""

import random
import sys
import tempfile
from pathlib import Path

from measure import best_time, target

sys.path.insert(0, str(Path(__file__).parents[1]))

from pytest_gpuequiv.compare.result import ErrorMap
from pytest_gpuequiv.report.files import write_reports
from pytest_gpuequiv.report.model import Report
from pytest_gpuequiv.report.terminal import summary_lines
from tests.report.browser import Browser, find_chromium
from tests.report.samples import comparison, judged, suite

TESTS = 5000
SIDE = 64


def made_up_report(failed: int) -> Report:
    """Four targets; each failure has a full error map."""
    rng = random.Random(0)
    tiles = [[rng.lognormvariate(-2, 2) for _ in range(SIDE)] for _ in range(SIDE)]
    result = comparison("differs", error_map=ErrorMap(4096, 4096, tiles, [0, 1, 10], [1000, 10]))
    report = suite(TESTS - failed, failed)
    for test in report.tests[TESTS - failed :]:
        test.calls[0].cells[2] = judged("sm100/native", result)
    return report


def measure(browser: Browser, folder: Path, failed: int) -> None:
    report, page, summary = made_up_report(failed), folder / "report.html", folder / "report.md"
    print(f"{TESTS:,} tests, {failed:,} failing")
    print(f"  terminal summary: {best_time(lambda: summary_lines(report), 3):.2f} s")
    print(f"  Markdown: {best_time(lambda: write_reports(report, markdown=summary), 1):.2f} s")
    seconds = best_time(lambda: write_reports(report, html=page), 1)
    print(f"  HTML: {seconds:.2f} s, {page.stat().st_size / 1e6:.1f} MB")

    def open_page() -> None:
        browser.open(page.as_uri())
        browser.evaluate("new Promise(requestAnimationFrame)")

    seconds = best_time(open_page, 3)
    target("the page opens in under 2 s", f"{seconds:.2f} s", seconds < 2 and bool(browser.texts(".heat")))


def main() -> None:
    if find_chromium() is None:
        sys.exit("this benchmark needs Chromium on PATH")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        browser = Browser(Path(folder, "profile"))
        try:
            for failed in (50, TESTS):
                measure(browser, Path(folder), failed)
        finally:
            browser.close()


if __name__ == "__main__":
    main()
