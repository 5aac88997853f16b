"""What must hold in every view."""

import html
import json
import re

import jsonschema
import pytest

from pytest_gpuequiv.compare.result import Measure
from pytest_gpuequiv.report.files import SCHEMA, from_json, to_json
from pytest_gpuequiv.report.markdown import to_markdown
from pytest_gpuequiv.report.model import Call, Case, Cell, Report
from pytest_gpuequiv.report.page import to_html
from pytest_gpuequiv.report.terminal import failure_text, summary_lines
from tests.report.samples import BASE, TARGETS, awkward_report, call, case, comparison, judged

HUGE = 7**6000  # 5,071 digits


def terminal(report):
    calls = [call for test in report.tests if test.outcome == "failed" for call in test.calls]
    return "\n".join([*(failure_text(call, report.targets) for call in calls), *summary_lines(report), ""])


def markdown(report):
    return re.sub(r"\\(\W|_)", r"\1", to_markdown(report))


def page(report):
    """Only what the template wrote: neither the scripts nor the copy of the terminal's report."""
    text = re.sub(r"<(script|noscript|style)\b.*?</\1>", "", to_html(report), flags=re.DOTALL)
    return html.unescape(re.sub(r"<[^>]*>", "", text))


every_view = pytest.mark.parametrize("view", [terminal, markdown, page])


@every_view
@pytest.mark.parametrize(
    ("rows", "tally"),
    [
        ([["close"]], "1 passed on 2 targets"),
        ([["error"]], "1 failed on 2 targets"),
        ([["unavailable"]], "1 passed on 1 target; 1 target did not run"),
        ([["missing"]], "1 failed on 1 target; 1 target did not run"),
        ([["waived"]], "1 passed on 1 target; 1 target did not run"),
        ([[]], "1 passed on 1 target; 1 target did not run"),
        ([["close"], ["unavailable"]], "2 passed on 2 targets; 1 target ran only in part"),
        ([["close"], []], "2 passed on 2 targets"),  # the second test does not apply there
    ],
)
def test_only_targets_that_ran_are_counted(view, rows, tally):
    report = Report(TARGETS[:2], [case(f"t{n}", *row) for n, row in enumerate(rows)])
    assert f"gpuequiv: {tally}\n" in view(report)


@every_view
def test_no_target_ran(view):
    test = Case("t", "skipped", calls=[Call("f", None, [Cell(BASE, "unavailable")])])
    assert "1 skipped on 0 targets; 2 targets did not run\n" in view(Report(TARGETS[:2], [test]))


@every_view
def test_the_reason_of_a_passing_cell_is_given_once(view):
    reason = "assert_repeatable had nothing to compare: there was one run."
    tests = [case(f"t{n}", "close", "identical") for n in range(3)]
    for test in tests:
        for cell in test.calls[0].cells:
            cell.reason = reason
    tests.append(case("other", "close"))
    tests[-1].calls[0].cells[1].reason = "another remark."
    text = view(Report(TARGETS[:3], tests))
    assert text.count(reason) == 1
    assert f"note on sm90/native, sm90/ptx, sm100/native (3 tests): {reason}" in text
    assert "note on sm90/ptx (1 test): another remark." in text


def with_measure(measure):
    failing = call()
    failing.cells.append(judged("sm90/ptx", comparison("differs", measures=(measure,))))
    return Report(TARGETS, [Case("t", "failed", calls=[failing])])


@pytest.mark.parametrize("view", [terminal, markdown, to_html])
@pytest.mark.parametrize(
    ("measure", "shown"),
    [
        (Measure("gap", HUGE, 0), "3.9e+5070"),
        (Measure("gap", HUGE, 0.5), "3.9e+5070"),
        (Measure("gap", 1, -HUGE), "-3.9e+5070"),
        (Measure("gap", HUGE + 1, HUGE), "3.8747"),
    ],
    ids=["observed", "beside a float", "allowed", "near miss"],
)
def test_a_huge_integer_is_rounded(view, measure, shown):
    assert shown in view(with_measure(measure))


@pytest.mark.parametrize("value", [HUGE, -HUGE, 10**4300, 10**4300 - 1], ids=["+", "-", "over", "under"])
def test_a_huge_integer_is_exact_in_json(value):
    report = with_measure(Measure("gap", value, 0))
    jsonschema.validate(json.loads(to_json(report)), json.loads(SCHEMA.read_text()))
    assert from_json(to_json(report)) == report


@pytest.mark.parametrize("view", [terminal, to_markdown, to_html, to_json])
def test_a_lone_surrogate_is_spelled_out(view):
    assert rb"udce9" in view(awkward_report("caf\udce9")).encode()
