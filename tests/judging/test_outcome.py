"""The outcome rule, called directly."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_gpuequiv import assert_exact
from pytest_gpuequiv.config.file import Config
from pytest_gpuequiv.judging.judge import judge
from pytest_gpuequiv.judging.outcome import CallLog, OutcomeRules, decide
from pytest_gpuequiv.judging.request import WRAP, CheckRequest
from pytest_gpuequiv.model.results import CallResults, Run, TargetRuns
from pytest_gpuequiv.model.targets import TargetId
from tests.wrap.judges import observed

RIGHT, WRONG = np.linspace(1, 2, 20), np.linspace(2, 4, 20)
ARCHS = "sm80", "sm90", "sm100"
RUNS = {
    "right": Run("ok", RIGHT),
    "wrong": Run("ok", WRONG),
    **{status: Run(status, reason=status) for status in ("error", "build failed", "unavailable", "missing")},
}
CHECKS = {
    "equivalent": CheckRequest("assert_equivalent", assert_exact, (), {}),
    "expected": CheckRequest("assert_equivalent", assert_exact, (), {"expected": RIGHT}),
    "repeatable": CheckRequest("assert_repeatable", assert_exact, (), {}),
}


def call(*endings, checks=(), repeats=1, **facts):
    """A call that ended like this on each of `ARCHS`, with these checks applied."""
    targets = [
        TargetRuns(TargetId(arch, "native"), (RUNS[ending],) * repeats)
        for arch, ending in zip(ARCHS, endings, strict=False)
    ]
    results = CallResults("op", tuple(targets))
    return CallLog(results, [judge(results, CHECKS[name], Config(), None) for name in checks], **facts)


ALONE = {"checks": ["equivalent"]}


@pytest.mark.parametrize(
    ("calls", "rules", "status", "words"),
    [
        ([call("right", "right", checks=["equivalent"])], OutcomeRules(), "passed", ""),
        ([call("right", "wrong", checks=["equivalent"])], OutcomeRules(), "failed", ""),
        ([call("right", "right", "error", checks=["equivalent"])], OutcomeRules(), "failed", ""),
        ([call("right", "right", "unavailable", checks=["equivalent"])], OutcomeRules(), "passed", ""),
        ([call("right", "right")], OutcomeRules(), "failed", "nothing judged its outputs"),
        ([call("right", "right", read=True)], OutcomeRules(), "passed", ""),
        ([call("right", **ALONE)], OutcomeRules(), "skipped", "nothing to compare: only sm80/native ran"),
        ([call("right", **ALONE)], OutcomeRules(["sm80"]), "failed", "Add an arch"),
        ([call("right", **ALONE)], OutcomeRules(["sm80"], allow_unchecked=True), "skipped", "Add an arch"),
        ([call("right", **ALONE)], OutcomeRules(["sm80"], recording=True), "skipped", "recorded for later"),
        ([call("right", checks=["expected", "equivalent"])], OutcomeRules(["sm80"]), "passed", ""),
        (
            [call("right", checks=["expected"]), call("wrong", **ALONE)],
            OutcomeRules(),
            "skipped",
            "op: nothing to",
        ),
        (
            [call("right", "right", checks=["equivalent", "repeatable"])],
            OutcomeRules(),
            "failed",
            "repeats=2",
        ),
        ([call("unavailable", "missing")], OutcomeRules(), "skipped", "unavailable"),
        ([], OutcomeRules(), "skipped", ""),
    ],
)
def test_outcomes(calls, rules, status, words):
    outcome = decide(calls, rules)
    assert outcome.status == status and words in outcome.message


def test_a_problem_of_the_session_fails_a_sound_test():
    outcome = decide([call("right", checks=["expected"])], OutcomeRules(), ["sm100 is missing"])
    assert (outcome.status, outcome.message) == ("failed", "sm100 is missing")


@settings(max_examples=400, derandomize=True, database=None, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.lists(st.sampled_from(["right"] * 6 + list(RUNS)), min_size=1, max_size=3),
            st.lists(st.sampled_from(list(CHECKS)), max_size=2),
            st.integers(1, 2),
        ),
        max_size=3,
    ),
    st.sets(st.sampled_from(ARCHS)),
    st.booleans(),
)
def test_nothing_passes_unless_something_judged_it(plans, required, allow_unchecked):
    calls = [call(*endings, checks=checks, repeats=repeats) for endings, checks, repeats in plans]
    if decide(calls, OutcomeRules(required, allow_unchecked=allow_unchecked)).status != "passed":
        return
    assert any("right" in endings or "wrong" in endings for endings, _, _ in plans)
    for endings, checks, repeats in plans:
        outputs = [ending for ending in endings if ending in ("right", "wrong")]
        assert not {"error", "build failed"} & set(endings)
        if not outputs:
            continue
        assert (
            "expected" in checks or (checks and repeats > 1) or ("equivalent" in checks and len(outputs) > 1)
        )
        assert "equivalent" not in checks or len(set(outputs)) == 1
        assert "expected" not in checks or "wrong" not in outputs


@pytest.mark.parametrize(("device", "is_blamed"), [("NVIDIA H100", False), ("NVIDIA B200", True)])
def test_the_gpus_random_numbers_are_blamed_only_across_models(device, is_blamed):
    def ran(mode, device, output):
        run = Run("ok", observed(output, RIGHT), drew_gpu_random=True)
        return TargetRuns(TargetId("sm90", mode, device), (run,))

    results = CallResults("test", (ran("native", "NVIDIA H100", RIGHT), ran("ptx", device, WRONG)))
    findings = judge(results, WRAP, Config(), None)
    assert not all(judgement.comparison.passed for _, judgement in findings.judgements)
    assert any("random generator" in remark for _, remark in findings.remarks) == is_blamed
