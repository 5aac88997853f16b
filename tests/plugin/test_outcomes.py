"""The assertions of `Runs`, and the rules for a test's outcome."""

import re
import xml.etree.ElementTree as ElementTree

import pytest

TESTS = """
import collections, functools
import numpy as np, pytest
from pytest_gpuequiv import *

X = np.linspace(1, 2, 4096, dtype="float32").reshape(64, 64)
on_baseline_mode = lambda: current_target().mode == "baseline"

def tail_bug(x):
    if on_baseline_mode():
        x[-1] = 0
    return x

def noisy():
    return X * np.float32(1 + 1e-3 * np.random.default_rng().standard_normal())

def test_identical(gpuequiv): gpuequiv.run(np.copy, X).assert_equivalent()
def test_close(gpuequiv): gpuequiv.run(lambda: np.nextafter(X, 9) if on_baseline_mode() else X).assert_equivalent()
def test_differs(gpuequiv): gpuequiv.using(name="gemm").run(tail_bug, X).assert_equivalent()
def test_expected(gpuequiv): gpuequiv.run(np.copy, X).assert_equivalent(expected=X + 1)
def test_custom(gpuequiv): gpuequiv.run(tail_bug, X).assert_equivalent(np.testing.assert_allclose, rtol=1e-3)
def test_custom_passes(gpuequiv): gpuequiv.run(np.copy, X).assert_equivalent(np.testing.assert_allclose)
def test_custom_returns_false(gpuequiv): gpuequiv.run(tail_bug, X).assert_equivalent(np.allclose)
def test_unjudged(gpuequiv): gpuequiv.run(np.copy, X)
def test_only_labels_were_read(gpuequiv): assert list(gpuequiv.run(np.copy, X))
def test_read(gpuequiv): assert gpuequiv.run(lambda: 7)["cpu/native"] == 7
def test_each(gpuequiv): gpuequiv.run(tail_bug, X).assert_each(assert_exact, X)
def test_error_unasserted(gpuequiv): gpuequiv.run(lambda: 1 / (not on_baseline_mode()))["cpu/native"]
def test_returned_comparison(gpuequiv): gpuequiv.run(lambda: assert_exact(X, X))
def test_failed_in_worker(gpuequiv): gpuequiv.run(lambda x: assert_exact(tail_bug(x), X), X.copy())
def test_alone(gpuequiv): gpuequiv.using(modes="native").run(np.copy, X).assert_equivalent()
def test_repeatable_once(gpuequiv): gpuequiv.run(np.copy, X).assert_repeatable()
def test_repeatable(gpuequiv): gpuequiv.using(repeats=3).run(np.random.rand, 5).assert_repeatable()
def test_unrepeatable(gpuequiv): gpuequiv.using(repeats=2).run(noisy).assert_repeatable()
def test_noise_is_never_implied(gpuequiv): gpuequiv.using(repeats=4).run(noisy).assert_equivalent()
def test_skip_on_one(gpuequiv): gpuequiv.run(lambda: pytest.skip("no") if on_baseline_mode() else X).assert_each(len)
def test_skip_on_all(gpuequiv): gpuequiv.run(lambda: pytest.skip("not here"))

def test_noise(gpuequiv):
    def check(actual, expected, noise):
        assert len(noise) == 3 and not any(rerun is expected for rerun in noise)
    gpuequiv.using(repeats=4).run(noisy).assert_equivalent(check, noise="repeats")

def test_comparison_beside_a_value(gpuequiv):
    gpuequiv.run(lambda x: {"ok": assert_exact(1, 1), "x": tail_bug(x)}, X).assert_equivalent()

def test_by_name(gpuequiv):
    def body():
        return {"order": [1, 2, 3][:: -1 if on_baseline_mode() else 1], "x": X, "time": on_baseline_mode()}
    gpuequiv.run(body).assert_equivalent({"order": assert_set_equal, "time": None})

def test_by_name_judges_the_rest(gpuequiv):
    Pair = collections.namedtuple("Pair", "a b")
    gpuequiv.run(lambda x: Pair(1, tail_bug(x)), X).assert_equivalent({"a": assert_exact})

def test_error_is_caught(gpuequiv):
    with pytest.raises(EquivalenceError):
        gpuequiv.run(lambda: 1 / 0).assert_equivalent()

def test_error_then_skip(gpuequiv):
    gpuequiv.run(lambda: 1 / 0)
    pytest.skip()

def test_difference_is_expected(gpuequiv):
    with pytest.raises(EquivalenceError) as caught:
        gpuequiv.run(tail_bug, X).assert_equivalent()
    assert caught.value.comparison.verdict == "differs"

@pytest.mark.xfail(strict=True)
def test_xfail(gpuequiv): gpuequiv.run(lambda: 1 / 0)

@pytest.mark.gpuequiv(archs="sm100")
def test_narrowed(gpuequiv): gpuequiv.run(np.copy, X)

@pytest.fixture(scope="module")
def shared(gpuequiv): return gpuequiv.run(tail_bug, X)
def test_shared_passes(shared): shared.assert_each(len)
def test_shared_fails(shared): shared.assert_equivalent()
def test_shared_passes_after(shared): shared.assert_each(len)

def test_bad_use(gpuequiv):
    runs = gpuequiv.run(lambda: {"x": X})
    for error, words, action in [
        (TypeError, "expected=", lambda: runs.assert_equivalent(X)),
        (ValueError, "within='gpu'", lambda: runs.assert_equivalent(within="gpu")),
        (ValueError, "repeats=3", lambda: runs.assert_equivalent(noise="repeats")),
        (ValueError, "'y'", lambda: runs.assert_equivalent({"y": assert_exact})),
        (TypeError, "did you mean 'repeats'", lambda: gpuequiv.using(repeat=2)),
        (ValueError, "repeats=0", lambda: gpuequiv.using(repeats=0)),
        (ValueError, "did you mean 'native'", lambda: gpuequiv.using(modes="nativ")),
        (TypeError, "pass the function itself", lambda: gpuequiv.run(X)),
        (KeyError, "cpu/native", lambda: runs["sm90/native"]),
        (RuntimeError, "only works inside", current_target),
    ]:
        with pytest.raises(error, match=words):
            action()
    runs.assert_equivalent()
"""


@pytest.fixture(scope="module")
def result(suite):
    return suite(TESTS, "--gpuequiv-archs=cpu")


@pytest.mark.parametrize(
    ("name", "outcome", "verdicts"),
    [
        ("identical", "passed", "identical identical"),
        ("close", "passed", "identical close"),
        ("differs", "failed", "identical differs"),
        ("expected", "failed", "differs differs"),
        ("custom", "failed", "identical differs"),
        ("custom_passes", "passed", "identical identical"),
        ("custom_returns_false", "failed", "identical differs"),
        ("unjudged", "failed", "unchecked unchecked"),
        ("only_labels_were_read", "failed", "unchecked unchecked"),
        ("read", "passed", "unchecked unchecked"),
        ("each", "failed", "identical differs"),
        ("error_unasserted", "failed", "unchecked error"),
        ("returned_comparison", "passed", "identical identical"),
        ("failed_in_worker", "failed", "identical differs"),
        ("comparison_beside_a_value", "failed", "identical differs"),
        ("alone", "failed", "unchecked"),
        ("repeatable_once", "failed", "unchecked unchecked"),
        ("repeatable", "passed", "identical identical"),
        ("unrepeatable", "failed", "differs differs"),
        ("noise_is_never_implied", "failed", "differs differs"),
        ("noise", "passed", "identical close"),
        ("skip_on_one", "passed", "close unavailable"),
        ("skip_on_all", "failed", "unavailable unavailable"),
        ("by_name", "passed", "identical close"),
        ("by_name_judges_the_rest", "failed", "identical differs"),
        ("error_is_caught", "failed", "error error"),
        ("error_then_skip", "failed", "error error"),
        ("difference_is_expected", "passed", "identical differs"),
        ("xfail", "skipped", "error error"),
        ("shared_passes", "passed", "close close"),
        ("shared_fails", "failed", "identical differs"),
        ("shared_passes_after", "passed", "close close"),
        ("bad_use", "passed", "identical identical"),
    ],
)
def test_outcome(result, name, outcome, verdicts):
    assert result.outcome(f"test_{name}") == outcome, result.test(f"test_{name}")["message"]
    assert list(result.verdicts(f"test_{name}").values()) == verdicts.split()


def test_failures_belong_to_the_call_phase(result):
    assert "error" not in result.out.splitlines()[-1]


def test_a_failure_names_target_place_and_cause(result):
    assert re.search(r"gemm: 1 of \d targets? differs from cpu/native", result.out)
    assert "row 63" in result.out and "unwritten" in result.out and "allowed" in result.out


@pytest.mark.parametrize(
    ("name", "words"),
    [("unjudged", "nothing judged"), ("alone", "nothing to compare"), ("skip_on_all", "cpu is required"),
     ("narrowed", "applies to sm100")],
)  # fmt: skip
def test_the_reason_is_given(result, name, words):
    assert words in result.test(f"test_{name}")["message"]


def test_rerun_noise_is_told_from_a_difference_between_targets(result):
    assert "between reruns on one card" in result.cells("test_noise_is_never_implied")["cpu/native"]["reason"]


def test_identical_targets_are_listed(result):
    assert result.cells("test_identical")["cpu/native"]["same_bits_as"] == ["cpu/baseline"]
    assert result.cells("test_close")["cpu/native"]["same_bits_as"] == []


def test_xdist_gives_the_same_report_and_junit_has_each_target(project, result):
    project.write("test_it.py", TESTS)
    spread = project.pytest("--gpuequiv-archs=cpu", "-n2", "--junitxml=junit.xml")

    def outcomes(report):
        return {test["id"]: test["outcome"] for test in report["tests"]}

    assert outcomes(spread.report) == outcomes(result.report)
    case = ElementTree.parse(project.path / "junit.xml").find(".//testcase[@name='test_differs']")
    found = {item.get("name"): item.get("value") for item in case.iter("property")}
    assert found == {"gpuequiv:cpu/native": "identical", "gpuequiv:cpu/baseline": "differs"}


def test_hypothesis_needs_no_settings_and_shrinks(suite):
    source = """
    import time
    from hypothesis import given, settings, strategies as st
    from pytest_gpuequiv import current_target

    @settings(derandomize=True, database=None, max_examples=30)
    @given(st.integers(0, 1000))
    def test_holds(gpuequiv, n):
        gpuequiv.run(abs, n).assert_equivalent()

    class TestMethod:
        @settings(derandomize=True, database=None)
        @given(st.integers(0, 1000))
        def test_breaks(self, gpuequiv, n):
            gpuequiv.run(lambda: n + (n > 41 and current_target().mode == "native")).assert_equivalent()
    """
    result = suite(source, "--gpuequiv-archs=cpu")
    assert (result.outcome("test_holds"), result.outcome("test_breaks")) == ("passed", "failed"), result
    assert len(result.test("test_holds")["calls"]) == 1 and "n=42" in result.out
    assert result.verdicts("test_breaks")["cpu/baseline"] == "differs"
