"""`noise="rounding"` in real sessions: live, from the config file, and from recordings."""

import pytest

from tests.support import Project

TESTS = """
import numpy as np, pytest
from scipy.linalg import inv
from pytest_gpuequiv import *

pytestmark = pytest.mark.gpuequiv(evidence="off", modes="native")
MATRIX = np.random.default_rng(0).standard_normal((100, 100), "float32")
MATRIX[0] = MATRIX[1] + MATRIX[0] / 1000

def inverse(matrix, gain=1):
    return inv(matrix) if current_target().arch == "sm80" else inv(matrix.T).T * gain

def test_default(gpuequiv): gpuequiv.run(inverse, MATRIX).assert_equivalent()
def test_measured(gpuequiv): gpuequiv.run(inverse, MATRIX).assert_equivalent(noise="rounding")
def test_fault(gpuequiv): gpuequiv.run(inverse, MATRIX, 1.05).assert_equivalent(noise="rounding")
"""
LIVE = """
def test_off(gpuequiv): gpuequiv.run(inverse, MATRIX).assert_equivalent(noise=None)
def test_own_tolerance(gpuequiv): gpuequiv.run(np.sin, MATRIX).assert_equivalent(atol=1e-5)
def test_exact(gpuequiv): gpuequiv.run(np.sin, MATRIX).assert_equivalent(assert_exact)

def test_expected(gpuequiv):
    gpuequiv.run(inverse, MATRIX).assert_equivalent(expected=inv(MATRIX.astype(float)), noise="rounding")

def test_by_name(gpuequiv):
    runs = gpuequiv.run(lambda m: {"inverse": inverse(m), "ids": np.arange(4)}, MATRIX)
    runs.assert_equivalent({"ids": assert_set_equal}, noise="rounding")

def test_command(gpuequiv):
    runs = gpuequiv.run_command(["sh", "-c", "echo x 1.5"], metrics={"x": "x (.*)"})
    runs.assert_equivalent()
    with pytest.raises(ValueError, match='For a command or a table, use noise="repeats"'):
        runs.assert_equivalent(noise="rounding")

def test_exact_input(gpuequiv):
    def symmetric_only(matrix):
        assert (matrix == matrix.T).all()
        return matrix
    gpuequiv.run(symmetric_only, MATRIX + MATRIX.T).assert_equivalent()

def test_packed(gpuequiv):
    torch = pytest.importorskip("torch")
    packed = torch.arange(64, dtype=torch.uint8).view(8, 8).view(torch.float4_e2m1fn_x2)
    runs = gpuequiv.run(lambda x: x[2:], packed)
    runs.assert_equivalent(expected=packed[2:])
    assert runs["sm80/native"].dtype == packed.dtype
"""


@pytest.fixture(scope="module")
def configured(suite, mock_gpus):
    return suite(
        TESTS + LIVE, env=mock_gpus("80:Mock", "90:Mock"), files={"gpuequiv.toml": 'noise = "rounding"'}
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["default", "measured", "own_tolerance", "exact", "expected", "by_name", "command"]
)
def test_what_passes_under_the_config_file(configured, name):
    assert configured.outcome(f"test_{name}") == "passed", configured


@pytest.mark.slow
def test_what_fails_and_what_is_said(configured):
    assert [configured.outcome(f"test_{name}") for name in ("fault", "off", "exact_input")] == ["failed"] * 3
    assert "sm80/native failed with its inputs moved by a last bit" in configured.out
    assert "set its own limits" in str(configured.test("test_expected"))
    assert "note on sm80/native" in configured.out and "had no baseline to run again" in configured.out
    assert "set its own limits" not in str(configured.test("test_measured"))
    assert "The smallest fault seen" in str(configured.test("test_measured"))
    assert configured.outcome("test_packed") != "failed", configured


UNASKED = """
def counted(function, *args):
    with open("runs of " + function.__name__, "a") as file:
        file.write(current_target().arch + "\\n")
    return function(*args)

def test_pass(gpuequiv): gpuequiv.run(counted, np.sin, MATRIX).assert_equivalent()
def test_unasked_fault(gpuequiv): gpuequiv.run(inverse, MATRIX, 1.05).assert_equivalent()
def test_off(gpuequiv): gpuequiv.run(inverse, MATRIX).assert_equivalent(noise=None)
def test_expected(gpuequiv): gpuequiv.run(inverse, MATRIX).assert_equivalent(expected=inv(MATRIX.astype(float)))

def test_too_wide(gpuequiv):
    def sine(x):
        return np.sin(x.astype("float32") + 0.1 * (current_target().arch == "sm90")).astype(x.dtype)
    gpuequiv.run(sine, (800 * MATRIX).astype("float16")).assert_equivalent()

def narrowed(x):
    return x.astype("float16") if current_target().arch == "sm90" else x

def test_coarser(gpuequiv): gpuequiv.run(narrowed, MATRIX).assert_equivalent()
def test_coarser_on_purpose(gpuequiv): gpuequiv.run(narrowed, MATRIX).assert_equivalent(precision="float16")
"""


@pytest.mark.slow
def test_a_miss_of_the_fixed_limits_makes_the_reruns(project, mock_gpus):
    project.write("test_it.py", TESTS + UNASKED)
    result = project.pytest(env=mock_gpus("80:Mock", "90:Mock"))
    for name in ("default", "pass", "coarser_on_purpose"):
        assert result.outcome(f"test_{name}") == "passed", result
    for name in ("unasked_fault", "off", "expected", "too_wide", "coarser"):
        assert result.outcome(f"test_{name}") == "failed", result
    assert "reruns of sm80/native showed. The widest limits were" in result.out
    assert "cannot tell" in str(result.test("test_too_wide"))
    assert "does not explain this" in str(result.test("test_unasked_fault"))
    assert sorted((project.path / "runs of sin").read_text().split()) == ["sm80", "sm90"]


def test_recordings_hold_the_reruns(tmp_path, mock_gpus, cache_env):
    project = Project(tmp_path / "project", cache_env)
    project.write("test_it.py", TESTS)
    for sm in (80, 90):
        recorded = project.pytest(f"--gpuequiv-record=rec{sm}", env=mock_gpus(f"{sm}:Mock"))
        assert recorded.code == 0, recorded
    for result in (
        project.gpuequiv("compare", "rec90", "rec80", "--json"),
        project.pytest("--gpuequiv-replay=rec80", "--gpuequiv-replay=rec90"),
        project.pytest("--gpuequiv-replay=rec80", env=mock_gpus("90:Mock")),
    ):
        outcomes = [result.outcome(f"test_{name}") for name in ("default", "measured", "fault")]
        assert outcomes == ["failed", "passed", "failed"], result
        assert "set its own limits" not in str(result.report)


def test_a_wrong_setting_is_refused(project):
    project.write("gpuequiv.toml", 'noise = "repeats"')
    project.write("test_it.py", TESTS)
    assert 'it must be "rounding"' in project.pytest("--gpuequiv-archs=cpu").out
