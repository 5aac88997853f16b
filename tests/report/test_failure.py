import math
from dataclasses import replace

from pytest_gpuequiv.compare.result import Comparison, Measure, combine
from pytest_gpuequiv.report.model import Call, Cell, Judgement
from pytest_gpuequiv.report.terminal import failure_text
from tests.report.samples import BASE, TARGETS, UNWRITTEN, awkward_report, call, comparison, judged

OTHER = "sm100/native"


def text_of(*cells, baseline=BASE):
    return failure_text(Call("gemm", baseline, [Cell(BASE, "identical"), *cells]), TARGETS)


def rows(text):
    return [line.split() for line in text.splitlines()]


def test_the_layout():
    assert failure_text(call("identical", "differs", "close"), TARGETS).splitlines() == [
        "gemm: 1 of 3 targets differs from sm90/native (NVIDIA H200)",
        "",
        "  target        verdict    rel L2   worst row  worst element",
        "  sm90/ptx      identical",
        "  sm100/native  differs    1.3e-02  1.0e+00    1.0e+00",
        "  sm100/ptx     close      3.1e-07  4.4e-07    1.2e-06",
        "  allowed                  2.4e-05  4.8e-05    1.2e-04",
        "",
        f'sm100/native, output "c" (float32, 4096×64): {UNWRITTEN}',
    ]


def test_places_notes_and_hints_follow_the_finding():
    found = (Measure("worst row", 1.0, 1e-4, "row 7"), Measure("gain", 0.0, 1e-4, "everywhere"))
    text = text_of(
        judged(OTHER, comparison("differs", measures=found, hints=("try scale=1.",), notes=("masked.",)))
    )
    assert text.splitlines()[-3:] == [
        "  worst row: 1.0e+00 (allowed 1.0e-04) at row 7",
        "  note: masked.",
        "  hint: try scale=1.",
    ]


def test_a_place_that_the_finding_names_is_not_repeated():
    found = (Measure("worst row", 1.0, 1e-4, "row 4095"), Measure("first row", 1.0, 1e-4, "row 40"))
    text = text_of(judged(OTHER, comparison("differs", measures=found)))
    assert text.endswith(f"{UNWRITTEN}\n  first row: 1.0e+00 (allowed 1.0e-04) at row 40")


def test_targets_with_the_same_fault_share_a_paragraph():
    text = failure_text(call("identical", "differs", "differs"), TARGETS)
    assert text.startswith("gemm: 2 of 3 targets differ from")
    assert text.count(UNWRITTEN) == 1 and "sm100/native and sm100/ptx, output" in text


def test_an_error_shows_its_reason_and_both_ends_of_a_long_log():
    log = "\n".join(f"\x1b[31mline {n}\x1b[0m" for n in range(1000))
    text = text_of(Cell(OTHER, "error", "killed by SIGSEGV", log))
    assert text.startswith("gemm: 1 of 2 targets ended in an error")
    assert "sm100/native, error: killed by SIGSEGV\n  | line 0\n" in text
    assert text.endswith("| line 999") and "[880 lines left out]" in text


def test_targets_that_did_not_run_are_in_the_table_with_their_reasons():
    text = failure_text(call("unavailable", "differs", "missing"), TARGETS)
    assert text.splitlines()[0].endswith("; 1 is missing")
    assert ["sm90/ptx", "unavailable"] in rows(text)
    assert "sm100/ptx, missing: the reason it is missing" in text


def test_when_nothing_could_run_the_headline_says_so():
    text = failure_text(Call("gemm", None, [Cell(BASE, "unavailable", "no cubin")]), TARGETS)
    assert text.startswith("gemm: no target could run it") and "no cubin" in text


def test_among_many_measures_the_failing_ones_are_shown():
    found = tuple(Measure(f"travel_time p{n}", 2.0 if n in (40, 55) else 0.5, 1.0) for n in range(60))
    header = text_of(judged(OTHER, comparison("differs", measures=found))).splitlines()[2]
    assert "p40" in header and "p55" in header and len(header) <= 102


def test_failing_measures_that_do_not_fit_the_table_are_listed():
    found = tuple(Measure(f"column {n}", 2.0, 1.0) for n in range(30))
    text = text_of(judged(OTHER, comparison("differs", measures=found)))
    assert "  column 16: 2.0e+00 (allowed 1.0e+00)\n  and 13 more measures past the limit" in text


def test_a_near_miss_does_not_read_as_a_tie():
    text = text_of(judged(OTHER, comparison("differs", measures=(Measure("gain", 1.0004e-3, 1e-3),))))
    assert [OTHER, "differs", "1.0004e-03"] in rows(text) and ["allowed", "1.0000e-03"] in rows(text)


def test_a_target_with_another_limit_shows_its_own():
    bad = comparison("differs", measures=(Measure("gain", math.nan, 1e-3),))
    good = comparison("close", measures=(Measure("gain", 2e-3, 5e-3),))
    text = text_of(judged("sm90/ptx", good), judged(OTHER, bad))
    assert "2.0e-03 (of 5.0e-03)" in text and [OTHER, "differs", "nan"] in rows(text)


def test_only_the_leaves_that_differ_are_shown_and_many_are_named():
    leaves = [comparison("differs" if n % 2 else "close", path=f"layers[{n}].w") for n in range(12)]
    text = text_of(judged(OTHER, combine("assert_aggregate_close", leaves)))
    assert text.count(UNWRITTEN) == 4 and "layers[0]" not in text
    assert 'assert_aggregate_close, output "layers[1].w"\n  target' in text
    assert 'Also different: "layers[9].w", "layers[11].w".' in text


def test_a_finding_above_the_leaves_is_not_lost():
    parent = Comparison("files", "differs", findings=("b.csv is absent.",), parts=(comparison("close"),))
    assert "b.csv is absent." in text_of(judged(OTHER, parent))


def test_repeats_say_which_runs_differ():
    def repeats(*verdicts):
        return Cell(
            OTHER, "differs", judgements=[Judgement(BASE, comparison(v), n) for n, v in enumerate(verdicts)]
        )

    text = text_of(repeats("close", "differs", "close", "differs"))
    assert "4096×64), runs 2, 4: row" in text and text.count(UNWRITTEN) == 1
    assert [OTHER, "differs", "1.3e-02", "1.0e+00", "1.0e+00"] in rows(text)
    assert "every repeat" in text_of(repeats("differs", "differs"))


def test_one_check_applied_twice_is_not_taken_for_repeats():
    judgements = [Judgement(BASE, comparison("close")), Judgement(BASE, comparison("differs"))]
    assert f"4096×64): {UNWRITTEN}" in text_of(Cell(OTHER, "differs", judgements=judgements))


def test_against_expected_every_target_counts():
    cells = [judged(BASE, comparison("close"), "expected"), judged(OTHER, comparison("differs"), "expected")]
    text = failure_text(Call("gemm", "expected", cells), TARGETS)
    assert text.startswith("gemm: 1 of 2 targets differs from the expected value")
    assert [BASE, "close", "3.1e-07", "4.4e-07", "1.2e-06"] in rows(text)


def test_an_invalid_answer_names_its_check_and_counts_the_baseline():
    valid = Comparison("assert_topk_valid", "identical")
    invalid = replace(valid, verdict="differs", findings=("row 3 repeats index 0.",))
    cells = [judged(BASE, valid, "its input"), judged(OTHER, invalid, "its input")]
    assert failure_text(Call("topk", BASE, cells), TARGETS).startswith(
        "topk: 1 of 2 targets fails assert_topk_valid"
    )


def test_a_custom_check_with_only_findings():
    text = text_of(
        judged(OTHER, Comparison("assert_close", "differs", findings=("Not close!\n\nMismatched: 3",)))
    )
    assert "allowed" not in text and text.endswith("sm100/native, output: Not close!\n\n  Mismatched: 3")


def test_a_golden_baseline_is_marked():
    targets = [replace(TARGETS[0], source="golden"), *TARGETS[1:]]
    assert "from sm90/native (NVIDIA H200, golden)" in failure_text(call("differs"), targets)


def test_no_control_character_gets_through():
    report = awkward_report()
    text = failure_text(report.tests[0].calls[0], report.targets)
    assert text.replace("\n", "").isprintable() and r"\x1b[2J\x07\x9b\u202e\udcff" in text
