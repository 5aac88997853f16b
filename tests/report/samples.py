"""Small made-up reports for the tests of the views."""

import math
from dataclasses import replace

from pytest_gpuequiv.compare.result import Comparison, ErrorMap, Measure
from pytest_gpuequiv.report.model import (
    Call,
    Case,
    Cell,
    Judgement,
    Located,
    Rate,
    Report,
    Symptom,
    TargetInfo,
)

BASE = "sm90/native"
TARGETS = [
    TargetInfo(BASE, "sm90", "native", "NVIDIA H200", provenance={"driver": "580.1", "commit": "abc123"}),
    TargetInfo("sm90/ptx", "sm90", "ptx", "NVIDIA H200"),
    TargetInfo("sm100/native", "sm100", "native", "NVIDIA B200", "recorded"),
    TargetInfo("sm100/ptx", "sm100", "ptx", "NVIDIA B200", "recorded"),
]
UNWRITTEN = "row 4095 is all zero and the rest agree: it looks unwritten."
# Markup, Markdown, terminal escapes, a reordering mark and a lone surrogate.
AWKWARD = (
    "</script><img src=x onerror=\"document.title='ran'\"> "
    "a|b `c` ``` *d* [e](f) \x1b[2J\x07\x9b\u202e\udcff {{7*7}}"
)


def measures(l2, row, element):
    return (
        Measure("rel L2", l2, 2.4e-5),
        Measure("worst row", row, 4.8e-5),
        Measure("worst element", element, 1.2e-4),
    )


def last_row_map(worst=8000.0):
    tiles = [[0.01] * 16 for _ in range(31)] + [[worst] * 16]
    return ErrorMap(4096, 64, tiles, [0.0, 0.01, 0.1, 1.0, 10.0, math.inf], [200_000, 62_000, 80, 0, 64])


def comparison(verdict, *, check="assert_aggregate_close", path="c", **fields):
    defaults = {
        "identical": {},
        "close": {"measures": measures(3.1e-7, 4.4e-7, 1.2e-6)},
        "differs": {
            "measures": measures(1.3e-2, 1.0, 1.0),
            "findings": (UNWRITTEN,),
            "error_map": last_row_map(),
        },
    }
    return Comparison(check, verdict, "float32, 4096×64", path, **{**defaults[verdict], **fields})


def judged(target, result, against=BASE, **fields):
    return Cell(target, result.verdict, judgements=[Judgement(against, result)], **fields)


def call(*verdicts, name="gemm"):
    """The baseline, then one cell for each verdict."""
    cells = [Cell(BASE, "identical")]
    for target, verdict in zip(TARGETS[1:], verdicts, strict=False):
        if verdict in ("identical", "close", "differs"):
            cells.append(judged(target.label, comparison(verdict)))
        else:
            cells.append(Cell(target.label, verdict, reason=f"the reason it is {verdict}"))
    return Call(name, BASE, cells)


def case(name, *verdicts):
    failed = {"differs", "error", "missing"} & set(verdicts)
    return Case(name, "failed" if failed else "passed", calls=[call(*verdicts)])


def suite(passed, failed):
    """The failures come last, as a view must not leave them."""
    tests = [
        case(f"tests/test_ops.py::test_op{n % 7}[{n}]", "identical", "close", "close") for n in range(passed)
    ]
    tests += [
        case(f"tests/test_ops.py::test_bad[{n}]", "identical", "differs", "close") for n in range(failed)
    ]
    return Report(TARGETS, tests)


def awkward_report(text=AWKWARD):
    """`text` in every field that can hold users' text, and numbers that are not finite."""
    found = (Measure(text, math.nan, 1.0, text), Measure("gap", 2**63 + 1, 0), Measure("low", -math.inf))
    leaf = Comparison(text, "differs", text, text, found, (text,), (text,), (text,), last_row_map(math.inf))
    evidence = {"summary": text, "activity": "launched", "kernels": [text], "load_errors": [{text: text}]}
    cells = [
        Cell(BASE, "identical"),
        judged(
            text,
            Comparison(text, "differs", parts=(leaf,)),
            reason=text,
            evidence=evidence,
            same_bits_as=[text],
        ),
        Cell("sm90/ptx", "error", text, f"{text}\n```\n{text}"),
        Cell("sm100/ptx", "unavailable", text),
    ]
    tests = [
        Case(text, "failed", text, [Call(text, BASE, cells)]),
        Case(f"{text}2", "failed", text),
        Case(f"{text}3", "skipped", text),
    ]
    targets = [*TARGETS, TargetInfo(text, text, text, text, "golden", {text: text})]
    return Report(targets, tests, [text], [text], [Rate(text, text, 1, 3)], text)


def located_report(**changes):
    """One kernel fails three parameters of one function and a test of another. One of each was traced."""
    launch = Located(
        Symptom.DIFFERS,
        "launch 3 of 7, row_sum (norm.py:22), is the first whose output `part` differs (rel L2 1.3e-02).",
        kernel="row_sum",
        file="src/ops/norm.py",
        line=22,
        against=BASE,
        comparison=comparison("differs", path="part"),
        differences=["Its grid is (64, 108), and on sm90/native (64, 132)."],
        repro_command="python repro/test_layer/row_sum.py",
    )
    names = "test_layer[0]", "test_layer[1]", "test_layer[2]", "test_model"
    tests = [case(f"tests/test_norm.py::{name}", "identical", "differs") for name in names]
    for test in tests[1::2]:
        test.calls[0].cells[2].located = replace(launch, **changes)
        test.calls[0].cells[2].rerun = f"pytest '{test.id}'"
    return Report(TARGETS, [*tests, case("tests/test_norm.py::test_fine", "identical", "close")])
