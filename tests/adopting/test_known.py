"""Known failures and `xfail`, through real pytest runs on the host's two targets."""

import sys
import tomllib

import pytest

from tests.support import Project

TESTS = """
import os, numpy as np, pytest
from pytest_gpuequiv import current_target

LATER = "LATER" in os.environ
X = np.linspace(1, 2, 256, dtype="float32")

def off(first, later=None):
    error = later if LATER and later is not None else first
    return X * np.float32(1 + error * (current_target().mode != "native"))

def close(y): np.testing.assert_allclose(y, X, rtol=0.5)

def test_same(): close(off(0.01, 0.015))
def test_worse(): close(off(0.01, 0.1))
def test_mended(): close(off(0.01, 0))
def test_new(): close(off(0, 0.01))
def test_another_dtype():
    for dtype, y in (("float32", off(0.01)), ("float64", off(0, 0.001))):
        np.testing.assert_allclose(y.astype(dtype), X.astype(dtype), rtol=0.5)
def test_now_raises():
    close(off(0.01))
    assert not (LATER and current_target().mode != "native")
def test_another_comparison():
    close(off(0.01))
    np.testing.assert_allclose(off(0, 0.01) * 2, X * 2, rtol=0.5)

def test_own_assert(): assert np.allclose(off(0.01, 0.015), X)
def test_own_assert_worse(): assert np.allclose(off(0.01, 0.1), X)
def test_own_figure_worse():
    error = float(abs(off(0.01, 0.1) - X).max())
    assert error < 1e-5
def test_own_assert_nan():
    y = off(0.01)
    y[3] = np.nan if LATER and current_target().mode != "native" else y[3]
    assert np.allclose(y, X)
def test_earlier_assert():
    assert np.allclose(off(0, 0.01), X)
    assert np.allclose(off(0.01), X)

def check(y, gradient):
    assert np.allclose(y, X)
    assert np.allclose(gradient, X)
def test_earlier_assert_of_helper(): check(off(0, 0.01), off(0.01))
def test_earlier_turn_of_loop():
    for y in (off(0, 0.01), off(0.01)):
        assert np.allclose(y, X)
def long_check(y, gradient):
    assert np.allclose(y, X), "PADDING"
    assert np.allclose(gradient, X), "PADDING"
def test_earlier_assert_in_long_kind(): long_check(off(0, 0.01), off(0.01)), "PADDING"

def test_differs_before_known():
    close(off(0, 0.01))
    assert np.allclose(off(0.01), X)
def test_differs_in_loop_before_known():
    for y in (off(0, 0.01), X + np.float32(0.3), off(0.9)):
        close(y)
def test_differs_before_known_of_baseline():
    close(off(0, 0.01))
    assert THERE
def test_differs_before_known_of_all():
    close(off(0, 0.01))
    raise NotImplementedError
def test_baseline_differs_before_known():
    close(X * np.float32(1 + 0.01 * (LATER and not THERE)))
    assert not THERE
def test_both_known():
    close(off(0.01))
    assert not THERE
def test_loop_before_known():
    for y in (X, X + np.float32(0.3), off(0.9)):
        close(y)

class Broken(Exception): pass
def fail(kind, first, later):
    if THERE: raise kind(later if LATER else first)
def test_same_words(): fail(Broken, "12 rows are off by 0.5, in f.py:7", "14 rows are off by 0.6, in f.py:90")
def test_number_worse(): fail(Broken, "rows are off by 0.5", "rows are off by 50.0")
def test_another_code(): fail(Broken, "launch failed with 700", "launch failed with 719")
def test_assertions_number_worse(): fail(AssertionError, "accuracy is 0.9991", "accuracy is 0.6")
def test_assertions_other_words(): fail(AssertionError, "dq is wrong", "dk is wrong")

def test_fixture_differs_before_known_repeat(gpuequiv, tmp_path):
    def second_fails(marker):
        if current_target().mode != "native" and marker.exists(): raise KeyError
        if current_target().mode != "native": marker.touch()
        return off(0, 0.01)
    gpuequiv.using(repeats=2).run(second_fails, tmp_path / "ran").assert_equivalent()
def test_fixture_smaller_call_worse(gpuequiv):
    gpuequiv.run(off, 0.1).assert_equivalent()
    gpuequiv.run(off, 0.001, 0.1).assert_equivalent()
def test_fixture(gpuequiv):
    gpuequiv.run(off, 0.01).assert_equivalent()
    gpuequiv.using(name="second").run(off, 0.02).assert_equivalent()
def test_fixture_later_call(gpuequiv):
    gpuequiv.run(off, 0.01).assert_equivalent()
    gpuequiv.run(off, 0, 0.01).assert_equivalent()
def test_fixture_later_assert(gpuequiv):
    gpuequiv.run(off, 0.01).assert_equivalent()
    assert not LATER
def test_fixture_nan(gpuequiv):
    def one_nan():
        y = off(0.01)
        y[3] = np.nan if LATER and current_target().mode != "native" else y[3]
        return y
    gpuequiv.run(one_nan).assert_equivalent()

THERE = current_target().mode not in ("native", "default")
@pytest.mark.xfail(THERE, reason="marked", strict=True)
def test_xfail(): close(off(0.01))
@pytest.mark.xfail(reason="marked", strict=True)
def test_xfail_everywhere(): close(off(0.01))
@pytest.mark.xfail(THERE, reason="marked", strict=True)
def test_xfail_mended(): close(off(0.01, 0))
@pytest.mark.xfail(not THERE, reason="marked")
def test_xfail_elsewhere(): close(off(0, 0.01))
@pytest.mark.xfail(THERE, reason="marked", raises=KeyError)
def test_xfail_for_another_error(): close(off(0, 0.01))
""".replace("PADDING", "long " * 50)
FLAGS = "--gpuequiv-wrap", "--gpuequiv-archs=cpu", "--gpuequiv-known=known.toml"


@pytest.fixture(scope="module")
def project(tmp_path_factory, cache_env):
    project = Project(tmp_path_factory.mktemp("known") / "project", cache_env)
    project.write("test_it.py", TESTS)
    return project


@pytest.fixture(scope="module")
def accepted(project):
    """The file, as two xdist workers leave it."""
    pytest.importorskip("xdist")
    result = project.pytest(*FLAGS, "--gpuequiv-accept", "-n2")
    assert result.code == 0, result
    return (project.path / "known.toml").read_text()


@pytest.fixture(scope="module")
def later(project, accepted):
    """The kernels have changed, and every line of the tests has moved."""
    project.write("test_it.py", f"import sys\n{TESTS}")
    return project.pytest(*FLAGS, "-v", "--gpuequiv-record=later", env={"LATER": "1"})


def test_the_file_is_toml_in_any_order(accepted):
    known = tomllib.loads(accepted)
    assert tomllib.loads("\n".join(sorted(accepted.splitlines(), reverse=True))) == known
    assert len(known) == 32 and not [test for test in known if "xfail" in test]
    ((target, kinds),) = known["test_it.py::test_same"].items()
    assert kinds["differs: np.testing.assert_allclose(y, X, rtol=0.5) (float32, 256)"][
        "rel L2"
    ] == pytest.approx(0.01, rel=0.02)
    assert len(known["test_it.py::test_fixture"][target]) == 2


@pytest.mark.parametrize(
    "name",
    [
        "same",
        "own_assert",
        "both_known",
        "loop_before_known",
        "same_words",
        "fixture",
        "xfail",
        "xfail_everywhere",
    ],
)
def test_an_expected_failure_is_an_xfail(later, name):
    assert f"XFAIL test_it.py::test_{name} - " in later.out, later
    assert later.outcome(f"test_{name}") == "skipped"
    assert "\nxfailed  " in later.out and "\nxfailed (" in later.out, later
    assert any(cell["expected"] for cell in later.cells(f"test_{name}").values())


@pytest.mark.parametrize(
    "name",
    [
        *("worse", "new", "another_dtype", "now_raises", "another_comparison"),
        *("own_assert_worse", "own_figure_worse", "own_assert_nan", "earlier_assert"),
        *("earlier_assert_of_helper", "earlier_turn_of_loop", "earlier_assert_in_long_kind"),
        *("fixture_smaller_call_worse", "fixture_later_call", "fixture_later_assert", "fixture_nan"),
        *("differs_before_known", "differs_in_loop_before_known", "baseline_differs_before_known"),
        *(
            "differs_before_known_of_baseline",
            "differs_before_known_of_all",
            "fixture_differs_before_known_repeat",
        ),
        *("number_worse", "another_code", "assertions_number_worse", "assertions_other_words"),
        *("xfail_mended", "xfail_elsewhere", "xfail_for_another_error"),
    ],
)
def test_nothing_new_or_much_worse_is_hidden(later, name):
    assert later.code == 1 and later.outcome(f"test_{name}") == "failed", later


def test_a_recording_is_held_to_the_file_as_its_live_run_was(project, later):
    flags = "--gpuequiv-wrap", "--gpuequiv-known=known.toml", "--gpuequiv-replay=later"
    replayed = project.pytest(*flags, "-k", "not fixture and not xfail")
    outcomes = {(test["id"], test["outcome"]) for test in replayed.report["tests"]}
    assert len(outcomes) > 20, replayed
    assert outcomes <= {(test["id"], test["outcome"]) for test in later.report["tests"]}, replayed


def test_the_difference_before_a_known_failure_is_a_finding(later):
    test = "test_it.py::test_differs_before_known"
    findings = [each for each in later.report["findings"] if test in each["tests"]]
    assert any("differs from cpu/native" in text for each in findings for text in each["texts"].values())


def test_the_run_says_what_has_changed(project, accepted, later):
    assert "this is known, but much worse: rel L2 is " in later.out and "[XPASS(strict)] on cpu/" in later.out
    (mended,) = [note for note in later.report["notes"] if "mended" in note]
    assert mended.startswith("1 known failure is mended") and "test_it.py::test_mended on cpu/" in mended
    assert later.outcome("test_mended") == "passed"
    assert (project.path / "known.toml").read_text() == accepted


def test_accepting_a_part_keeps_the_rest_and_its_comments(project, accepted, later):
    commented = accepted.replace('"test_it.py::test_worse"', '# see the tracker\n"test_it.py::test_worse"')
    project.write("part.toml", commented)
    chosen = [f"test_it.py::test_{name}" for name in ("same", "worse", "mended", "new")]
    result = project.pytest(
        *FLAGS, "--gpuequiv-known=part.toml", "--gpuequiv-accept", *chosen, env={"LATER": "1"}
    )
    text = (project.path / "part.toml").read_text()
    assert result.code == 0 and '# see the tracker\n"test_it.py::test_worse"' in text, result
    changed = set(text.splitlines()) ^ set(commented.splitlines())
    assert {line.split('"')[1] for line in changed} == set(chosen[1:])
    assert "test_mended" not in text


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--gpuequiv-known=absent.toml"], "there is no file"),
        (["--gpuequiv-known=absent.toml", "-o", "gpuequiv_accept=true"], "it would let every run pass"),
    ],
)
def test_a_wrong_use_is_refused(project, flags, words):
    result = project.pytest(*flags)
    assert result.code == pytest.ExitCode.USAGE_ERROR and words in result.out, result


def test_current_target_serves_a_mark_without_us(tmp_path, mock_gpus):
    project = Project(tmp_path / "project", mock_gpus("80:Mock A100"))
    project.write(
        "test_it.py",
        """
        import pytest
        from pytest_gpuequiv import current_target

        @pytest.mark.xfail(current_target().shown_arch == "sm80", reason="marked")
        def test_sm80(): assert False
        @pytest.mark.skipif(current_target().mode == "as-t4", reason="marked")
        def test_t4(): pass
        """,
    )
    assert "1 passed, 1 xfailed" in project.pytest("-p", "no:gpuequiv", report=False).out
    result = project.gpuequiv("exec", "--as=t4", "--", sys.executable, "-m", "pytest")
    assert "1 failed, 1 skipped" in result.out, result
