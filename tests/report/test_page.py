"""The HTML page, in a real browser."""

import itertools
import math
import re

import numpy as np
import pytest

from pytest_gpuequiv import EquivalenceError, assert_aggregate_close
from pytest_gpuequiv.compare.result import ErrorMap, combine
from pytest_gpuequiv.report import page
from pytest_gpuequiv.report.files import write_reports
from pytest_gpuequiv.report.model import Call, Case, Cell, Report, TargetInfo
from pytest_gpuequiv.report.text import one_line
from tests.report.browser import Browser, find_chromium
from tests.report.samples import (
    AWKWARD,
    BASE,
    TARGETS,
    UNWRITTEN,
    awkward_report,
    case,
    comparison,
    judged,
    located_report,
    suite,
)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if find_chromium() is None:
        pytest.skip("needs Chromium")
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report. Afterwards, the page must have had no error and asked for no other file."""
    path = tmp_path / "report.html"

    def show(report, fragment=""):
        write_reports(report, html=path)
        browser.open(path.as_uri() + fragment)
        return browser

    yield show
    browser.evaluate("0")
    assert not browser.seen("Runtime.exceptionThrown") and not browser.seen("Log.entryAdded")
    urls = {event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")}
    assert urls - {"data:,"} == {path.as_uri()}


def one_result(result):
    call = Call("f", BASE, [Cell(BASE, "identical"), judged("sm90/ptx", result)])
    return Report(TARGETS, [Case("t", "passed" if result.passed else "failed", calls=[call])])


def red_pixels(browser):
    """Where the heat map is warm, as [row, column]."""
    return browser.evaluate("""{
        const canvas = document.querySelector(".heat canvas"), found = [];
        const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
        for (let i = 0; i < pixels.length / 4; i++)
            if (pixels[4 * i] > pixels[4 * i + 2] + 50)
                found.push([Math.floor(i / canvas.width), i % canvas.width]);
        found
    }""")


def test_the_first_failure_is_on_top_and_open(show):
    report = suite(3, 1)
    report.tests[-1].calls[0].cells[1].same_bits_as = [BASE]
    browser = show(report)
    assert browser.texts("header .outcome") == ["Failed"]
    row = ["tests/test_ops.py::test_bad[0]", "failed", "baseline", "identical", "differs", "close"]
    assert browser.texts(".test:first-child td") == row
    assert browser.texts(".finding") == [UNWRITTEN]
    assert browser.texts(".measures .over")[0].split() == ["rel", "L2", "1.3e-02", "2.4e-05"]
    assert browser.texts(".same-bits") == ["Bit-identical: sm90/native = sm90/ptx"]
    assert browser.texts(".bins .over") == ["10 – ∞", "64"]
    assert browser.texts(".source") == ["recorded", "recorded"]


def test_the_heat_map_shows_the_bad_row_and_reads_out_tiles(show):
    browser = show(suite(0, 1))
    assert red_pixels(browser) == [[31, column] for column in range(16)]
    assert browser.texts(".readout")[0].startswith("Worst: rows 3,968–4,095")
    browser.point(".heat canvas", 0.99, 0.01)
    assert browser.texts(".readout") == ["rows 0–127, columns 60–63: ≤ 0.01× limit"]


def test_the_heat_map_of_a_real_check_points_at_the_bad_element(show):
    expected = np.random.default_rng(0).standard_normal((4099, 104), dtype="float32")
    actual = expected.copy()
    actual[3999, 50] += 1
    with pytest.raises(EquivalenceError) as caught:
        assert_aggregate_close(actual, expected)
    browser = show(one_result(caught.value.comparison))
    readout = browser.texts(".readout")[0].replace(",", "")
    top, bottom, left, right = map(int, re.findall(r"\d+", readout)[:4])
    assert len(red_pixels(browser)) == 1 and top <= 3999 <= bottom < top + 200 and left <= 50 <= right


def test_one_bad_tile_survives_a_coarser_map(show, monkeypatch):
    monkeypatch.setattr(page, "FAILING_TILES", 300)
    tiles = [[1.001 if (y, x) == (63, 21) else 1.0 for x in range(64)] for y in range(64)]
    browser = show(one_result(comparison("differs", error_map=ErrorMap(2**20, 2**20, tiles, [], []))))
    assert red_pixels(browser) == [[15, 5]]
    assert "rows 983,040–1,048,575, columns 327,680–393,215" in browser.texts(".readout")[0]


@pytest.mark.parametrize("tiles", [[], [[]], [[math.nan]], [[0.0, math.inf, 1e300]]])
def test_odd_maps_draw(show, tiles):
    browser = show(one_result(comparison("differs", error_map=ErrorMap(1, 3, tiles, [0.0, 1.0], [0]))))
    assert ["NaN, or" in text for text in browser.texts(".readout")] == [True] * any(tiles)


def test_no_tile_changes_sides_of_the_limit():
    values = [0.0, 1e-300, 0.999, 1.0, math.nextafter(1, 2), 1e300, math.inf, math.nan]
    levels = page.packed_map(ErrorMap(1, 8, [values], [], []), 8)["tiles"][0]
    assert [ord(c) - page.FIRST_CHARACTER > page.BOUNDS.index(1) for c in levels] == [False] * 4 + [True] * 4
    assert all(low <= high for low, high in itertools.pairwise(levels))


def test_a_click_on_a_cell_opens_that_target_and_another_closes_it(show):
    browser = show(suite(2, 0))
    assert browser.texts(".detail") == []
    browser.click(".test:last-child td:last-child")
    assert browser.texts("details.cell[open] .label") == ["sm100/ptx"]
    assert "3.1e-07" in browser.texts(".measures")[0]
    browser.click(".test:nth-child(2) button")
    assert browser.texts(".detail") == []


def test_many_outputs_are_drawn_in_steps_with_differences_first(show):
    leaves = [comparison("differs" if n == 19 else "close", path=f"w{n}") for n in range(20)]
    browser = show(one_result(combine("check", leaves)))
    assert len(browser.texts(".result")) == 6 and '"w19"' in browser.texts(".result")[0]
    browser.click(".detail .more")
    assert len(browser.texts(".result")) == 20


def test_of_5000_tests_few_are_drawn_and_all_can_be_found(show):
    browser = show(suite(4990, 10))
    assert len(browser.texts(".test")) == 200
    browser.click("#more")
    assert browser.texts("#shown") == ["5,000 of 5,000 tests, the first 400 shown"]
    browser.click("#search")
    browser.send("Input.insertText", text="OPS [4989]")
    assert browser.texts(".test button") == ["tests/test_ops.py::test_op5[4989]"]


def test_filters_by_address_and_by_verdict(show):
    tests = [case("a1", "close"), case("a2", "unavailable"), case("b", "unavailable")]
    browser = show(Report(TARGETS, tests), "#filter=a")
    assert browser.texts(".test button") == ["a1", "a2"]
    browser.evaluate('kind.value = "unavailable"; kind.dispatchEvent(new Event("change"))')
    assert browser.texts(".test button") == ["a2"]


def test_provenance_marks_what_varies(show):
    targets = [TargetInfo(f"t{n}", "", "", provenance={"driver": f"58{n}", "commit": "abc"}) for n in (0, 1)]
    browser = show(Report(targets))
    browser.click("#provenance summary")
    assert [row.split() for row in browser.texts(".varies")] == [["driver", "580", "581"]]


def test_users_text_stays_text(show):
    browser = show(awkward_report())
    shown = one_line(AWKWARD)
    assert browser.evaluate("[document.images.length, document.scripts.length]") == [0, 2]
    assert browser.evaluate("document.title").startswith(shown)
    assert (
        browser.texts(".test button")[0]
        == browser.texts(".problem")[0]
        == browser.texts(".finding")[0]
        == shown
    )
    assert browser.texts(".cell pre") == [f"{shown}\n```\n{shown}"]


def test_a_narrow_window_does_not_scroll_sideways(show, browser):
    browser.resize(420, 800)
    try:
        assert show(suite(3, 1)).evaluate("document.documentElement.scrollWidth <= innerWidth")
    finally:
        browser.resize(1280, 900)


def test_without_scripts_the_failures_are_still_there():
    plain = re.search(r"<noscript>(.*)</noscript>", page.to_html(suite(3, 1)), re.DOTALL)[1]
    assert "test_bad[0]" in plain and UNWRITTEN in plain


def test_the_findings_come_first_with_the_located_launch(show):
    browser = show(located_report())
    assert browser.evaluate("document.querySelector('main > *').id") == "findings"
    (text,) = browser.texts("#findings article")
    for words in (
        "sm100/native, 4 tests",
        "row_sum (norm.py:22)",
        "Its grid is",
        "Reproduce: python",
        UNWRITTEN,
    ):
        assert words in text
    assert {row for row, _ in red_pixels(browser)} == {31}
    browser.click("#findings article > button")
    assert browser.texts("#shown") == ["4 of 5 tests"]
    assert "launch 3 of 7" in browser.texts(".detail .located")[0]
    browser.click("#every")
    assert browser.texts("#shown") == ["5 of 5 tests"]


def test_a_located_launchs_text_stays_text(show):
    browser = show(located_report(summary=AWKWARD, differences=[AWKWARD], repro_command=AWKWARD))
    assert browser.texts("#findings .cause") == [one_line(AWKWARD)] and not browser.texts("img")
