import itertools
import re

import pytest

from pytest_gpuequiv.report.model import VERDICTS, Call, Case, Cell, Rate, Report, TargetInfo
from pytest_gpuequiv.report.terminal import SYMBOLS, summary_lines
from tests.report.samples import BASE, TARGETS, awkward_report, call, case, comparison, judged, suite


def summary(*tests, **options):
    return "\n".join(summary_lines(Report(TARGETS, list(tests)), **options))


def past_findings(lines):
    return list(itertools.dropwhile(lambda line: not line.startswith("result "), lines))


def grid(lines):
    lines = past_findings(lines)
    return lines[1 : lines.index("")]


def count_in(row):
    return int(match[1].replace(",", "")) if (match := re.search(r"([\d,]+) tests", row)) else 1


def test_failures_come_first_and_the_baseline_is_named():
    lines = summary_lines(suite(1, 1))
    assert lines[0] == "1 finding in 1 failed test"
    assert lines[2].startswith(
        'sm100/native, test_bad[0]: output "c" (float32, 4096×64) differs from sm90/native'
    )
    assert [line.split() for line in lines[4:7]] == [
        ["result", "test", "sm90/native", "sm90/ptx", "sm100/native", "sm100/ptx"],
        ["FAILED", "tests/test_ops.py::test_bad[0]", "baseline", "identical", "DIFFERS", "close"],
        ["passed", "tests/test_ops.py::test_op0[0]", "baseline", "identical", "close", "close"],
    ]
    assert "sm100/native  NVIDIA B200, recorded: 1 differs, 1 close" in lines
    assert lines[-1] == "gpuequiv: 1 failed, 1 passed on 4 targets"


@pytest.mark.parametrize(("passed", "failed", "most"), [(997, 3, 20), (0, 1000, 30), (500, 500, 40)])
def test_a_thousand_tests_fit_a_screen_and_all_are_counted(passed, failed, most):
    whole = summary_lines(suite(passed, failed))
    lines = past_findings(whole)
    assert len(whole) - len(lines) == 5
    assert len(lines) <= most and max(map(len, lines)) <= 100
    assert sum(count_in(row) for row in grid(lines) if row.startswith("FAILED")) == failed
    assert sum(count_in(row) for row in grid(lines) if row.startswith("passed")) == passed


def test_folding_never_hides_a_target_that_did_not_run():
    report = suite(500, 0)
    report.tests[250] = case("tests/test_ops.py::test_op5[250]", "unavailable", "close", "close")
    assert any("test_op5[250]" in row and "unavailable" in row for row in grid(summary_lines(report)))


def test_tests_that_share_nothing_are_still_bounded():
    kinds = itertools.product(("identical", "close", "unavailable", "unchecked"), repeat=3)
    lines = summary_lines(
        Report(TARGETS, [case(f"t{n}.py::t", *verdicts) for n, verdicts in enumerate(kinds)])
    )
    assert len(grid(lines)) == 21 and sum(map(count_in, grid(lines))) == 64


def test_verbose_lists_every_test_in_full():
    report = suite(100, 100)
    report.tests[0].id = "x" * 300
    rows = grid(summary_lines(report, verbose=True))
    assert {test.id for test in report.tests} <= {row.split()[1] for row in rows}


def test_a_long_id_loses_its_folders_first():
    assert " test_a.py::test_b[1] " in summary(case("very/" * 30 + "test_a.py::test_b[1]", "close"))


def test_many_targets_get_numbered_columns_and_a_key():
    targets = [
        TargetInfo(f"sm{n}/{mode}", f"sm{n}", mode) for n in range(80, 88) for mode in ("native", "ptx")
    ]
    cells = [Cell(target.label, "differs" if n == 2 else "close") for n, target in enumerate(targets)]
    lines = summary_lines(
        Report(targets, [Case("test_a.py::test_b", "failed", calls=[Call("f", None, cells)])])
    )
    lines = past_findings(lines)
    assert max(map(len, lines)) <= 100
    assert lines[1].split()[2:6] == ["~", "~", "X", "~"] and lines[2] == "X differs   ~ close"
    assert any(line.startswith("3: sm81/native") for line in lines)
    assert set(SYMBOLS) >= set(VERDICTS) and len(set(SYMBOLS.values())) == len(SYMBOLS)


def test_each_reason_is_given_once():
    skipped = [Case(f"s{n}", "skipped", "no GPU") for n in range(3)]
    text = summary(*(case(f"t{n}", "unavailable", "missing", "unavailable") for n in range(50)), *skipped)
    assert text.count("the reason it is unavailable") == 1
    assert "unavailable on sm90/ptx, sm100/ptx (50 tests): the reason" in text
    assert "missing on sm100/native (50 tests): the reason" in text and "skipped (3 tests): no GPU" in text


def test_too_many_reasons_are_cut_unless_verbose():
    tests = [Case(f"t{n}", "skipped", f"reason {n}.") for n in range(40)]
    assert "and 28 more reasons" in summary(*tests) and "reason 39." in summary(*tests, verbose=True)


def test_a_failure_that_no_cell_explains_shows_its_message():
    test = Case("t", "failed", "nothing judged the runs\nmore", [call("identical")])
    assert "failed (t): nothing judged the runs\n\n" in summary(test)
    assert "failed (t): nothing judged the runs\n  more" in summary(test, verbose=True)


def test_evidence_is_summed_for_each_target():
    def ran(activity, launches, kernels, jit=None):
        evidence = {
            "summary": "one",
            "activity": activity,
            "launches": launches,
            "kernels": kernels,
            "jit": jit,
        }
        return Case("t", "passed", calls=[Call("f", BASE, [Cell(BASE, "identical", evidence=evidence)])])

    text = summary(
        ran("launched", 3, ["a"], True), ran("launched", 4, ["a", "b"]), ran("untouched", None, [])
    )
    assert "7 launches of 2 kernels in 2 calls; JIT-compiled in 1 call; GPU untouched in 1 call" in text
    assert "\n              one\n" in summary(ran("launched", 3, ["a"]))


def test_each_archs_own_baseline_is_named():
    cells = [Cell(BASE, "identical"), Cell("sm100/native", "identical")]
    cells += [
        judged("sm90/ptx", comparison("close")),
        judged("sm100/ptx", comparison("close"), "sm100/native"),
    ]
    row = summary(Case("t", "passed", calls=[Call("f", BASE, cells)])).splitlines()[1]
    assert row.split()[2:] == ["baseline", "close", "baseline", "close"]


def test_rates_notes_and_problems():
    rates = [Rate("built", BASE, 9999, 10_000), Rate("ran", BASE, 0, 0)]
    lines = summary_lines(Report(TARGETS, [], ["sm100 is absent"], ["a note"], rates))
    assert "built  sm90/native  9,999 of 10,000 (99.9%)" in lines
    assert "note: a note" in lines and "PROBLEM: sm100 is absent" in lines
    assert lines[-1] == "gpuequiv: no tests on 4 targets; 1 problem"


def test_an_empty_report():
    assert summary_lines(Report()) == ["gpuequiv: no tests on 0 targets"]


@pytest.mark.parametrize("verbose", [False, True])
@pytest.mark.parametrize("text", ["\x1b]0;title\x07\x9b\u202e\udcff", "a\nb\rc\td\0", "", "1e5"])
def test_no_control_character_gets_through(text, verbose):
    assert all(line.isprintable() for line in summary_lines(awkward_report(text), verbose=verbose))


def test_the_last_line_counts_the_passes_that_ran_whole_on_no_target():
    tests = [
        case("compiled", "compiles", "untried", "unavailable"),
        case("ran", "compiles", "close", "untried"),
    ]
    for test in tests:
        test.calls[0].cells.pop(0)  # the baseline
    assert summary(*tests).endswith("; 1 of the passes only compiled or went untried")


def test_a_table_of_kernels_that_is_too_wide_goes_on_below():
    cards = [TargetInfo(f"sm90/as-card{number}", "sm90", "", stand_in="sm80") for number in range(6)]
    evidence = {"card_kernels": [{"name": "a_kernel_with_a_long_name", "place": "ops.py:1", "reach": "ran"}]}
    cells = [Cell(card.label, "passed", evidence=evidence) for card in cards]
    lines = summary_lines(Report(cards, [Case("test", "passed", calls=[Call("test", cells=cells)])]))
    headers = [line.split()[1:] for line in lines if line.startswith("kernel ")]
    assert headers == [[card.label for card in cards[:4]], [card.label for card in cards[4:]]]
