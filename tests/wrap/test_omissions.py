"""A target that compares less than the baseline is never a silent pass."""

import pytest

WRAP = "--gpuequiv-wrap", "--gpuequiv-archs=cpu"
H100 = "90:Mock H100"
HEAD = """
import os, numpy as np, pytest
PLAIN = os.environ.get("ATEN_CPU_CAPABILITY") == "default"
X = np.random.default_rng(0).standard_normal(4096, dtype="float32")
"""
BRANCHES = """
def test_none():
    for out in [] if PLAIN else [X, X]: np.testing.assert_allclose(out, X)
def test_fewer():
    for out in [X] if PLAIN else [X, X]: np.testing.assert_allclose(out, X)
def test_other_branch():
    if PLAIN: np.testing.assert_allclose(1.04 * X, X, rtol=0.1)
    else: np.testing.assert_allclose(X, X)

@pytest.fixture(scope="module")
def checked(): np.testing.assert_allclose(X, X)
@pytest.mark.gpuequiv(repeats=2)
def test_fixture_runs_once(checked): pass
"""


@pytest.fixture(scope="module")
def result(suite):
    return suite(HEAD + BRANCHES, *WRAP)


def test_a_target_that_compared_nothing_differs(result):
    assert result.verdicts("test_none")["cpu/baseline"] == "differs", result
    assert "it made none of the comparisons that cpu/native made" in result.out


@pytest.mark.parametrize("name", ["test_fewer", "test_other_branch"])
def test_a_target_that_compared_less_passes_with_a_note(result, name):
    assert result.outcome(name) == "passed", result
    assert "it made fewer comparisons than cpu/native at " in result.cells(name)["cpu/baseline"]["reason"]


def test_a_shared_fixtures_comparison_is_not_missed_in_a_second_run(result):
    assert result.outcome("test_fixture_runs_once") == "passed", result


ON_GPUS = """
import mock_gpu, numpy as np, pytest_gpuequiv

def assert_near(ours, theirs): assert abs(ours - theirs).max() < 1e-2
def run(size): mock_gpu.launch(); assert_near(np.ones(size), np.ones(size))

def test_one(): run(1)
def test_two(): run(2)
def test_no_kernel(): assert_near(np.ones(1), np.ones(1))
def test_short_branch():
    mock_gpu.launch()
    if pytest_gpuequiv.current_target().mode == "native": assert np.allclose(0.1, 0.1)
"""


@pytest.fixture(scope="module")
def on_gpus(suite, mock_gpus):
    flags = "--gpuequiv-wrap", "--gpuequiv-modes=native", "--gpuequiv-as=a100"
    return suite(ON_GPUS, *flags, env=mock_gpus(H100))


def test_a_stand_in_may_take_a_branch_with_no_comparison(on_gpus):
    cell = on_gpus.cells("test_short_branch")["sm90/as-a100"]
    assert on_gpus.outcome("test_short_branch") == "passed" and cell["verdict"] != "close", on_gpus
    assert "it made fewer comparisons than sm90/native" in cell["reason"]


def test_kernels_with_no_watched_comparison_are_told_once_with_the_helper(on_gpus):
    text = " ".join(on_gpus.out.split())
    assert text.count("made no watched comparison") == 1, on_gpus
    assert "(2 tests): it launched kernels" in text and ':assert_near"]' in text


def test_the_suggested_line_works(project, mock_gpus):
    project.write("test_it.py", ON_GPUS)
    flags = "--gpuequiv-wrap", "--gpuequiv-modes=native", "-k", "test_one"
    reason = project.pytest(*flags, env=mock_gpus(H100)).cells("test_one")["sm90/native"]["reason"]
    project.write("gpuequiv.toml", reason[reason.index("watch = ") :])
    result = project.pytest(*flags, env=mock_gpus(H100))
    assert result.code == 0 and "no watched comparison" not in result.out, result


def test_a_golden_comparison_is_met_after_a_formatter_and_missed_after_a_rewrite(project):
    before = """
def test_formatted(): assert np.allclose(X*1,X,rtol=0.1), 'off'
def test_rewritten(): assert np.allclose(X*1,X,rtol=0.1)
"""
    after = """

def test_formatted():
    assert np.allclose(
        X * 1,  # the kernel
        X,
        rtol=0.1,
    ), "off"

def test_rewritten(): np.testing.assert_allclose(X, X)
"""
    project.write("test_it.py", HEAD + before)
    assert project.pytest(*WRAP, "--gpuequiv-record=golden").code == 0
    project.write("test_it.py", HEAD + after)
    result = project.pytest(*WRAP, "--gpuequiv-golden=golden")
    assert result.verdicts("test_formatted")["cpu/native"] == "close", result
    assert result.verdicts("test_rewritten")["cpu/native"] == "differs" and "record it again" in result.out


def test_a_reference_that_a_fixture_loads_is_left_to_the_tests_tolerance(project):
    loader = '@pytest.fixture(scope="session")\ndef saved(): np.save("x.npy", X); return np.load("x.npy")'
    project.write("conftest.py", HEAD + loader)
    tests = """
OUT = X * np.float32(1.003 if PLAIN else 1)
def test_saved(saved): np.testing.assert_allclose(OUT, saved, rtol=1e-2)
def test_computed(): np.testing.assert_allclose(OUT, X, rtol=1e-2)
"""
    project.write("test_it.py", HEAD + tests)
    result = project.pytest(*WRAP)
    assert (result.outcome("test_saved"), result.outcome("test_computed")) == ("passed", "failed"), result
    assert "may have been saved on it" in result.cells("test_saved")["cpu/baseline"]["reason"]
