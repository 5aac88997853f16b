"""Which comparisons are seen, and the audit of their tolerances."""

import json
from importlib.util import find_spec

import pytest

from pytest_gpuequiv.report.files import SCHEMA
from tests.support import MEND_FORKED

HELPERS = """
import numpy as np

def assert_near(name, ours, theirs, rtol=1e-5, atol=1e-2):
    assert (abs(ours - theirs) <= atol + rtol * abs(theirs)).all(), name

def assert_ratio(ours, theirs, ratio): assert np.linalg.norm(ours - theirs) <= ratio * np.linalg.norm(theirs)
def assert_through(ours, theirs): np.testing.assert_allclose(ours, theirs, atol=0.5)
"""
CONFIG = 'watch = ["suite.utils:assert_near", "suite.utils:assert_ratio", "suite.utils:assert_through"]'
TESTS = """
import os, numpy as np, pytest
from conftest import close
from numpy import allclose as renamed
from utils import assert_near, assert_ratio, assert_through

X = np.random.default_rng(0).random(999, dtype="float32") / 200
OUT = X * np.float32(1.04 if os.environ.get("ATEN_CPU_CAPABILITY") == "default" else 1)

def test_numpy(): np.testing.assert_allclose(OUT, X, atol=1e-2)
def test_renamed(): assert renamed(X, OUT, rtol=0.1, atol=0)
def test_partial(): close(OUT, X)
def test_helper(): assert_near("x", OUT, X)
def test_ratio(): assert_ratio(OUT, X, 0.1)
def test_through(): assert_through(OUT, X)
def test_nan(): np.testing.assert_allclose(X * np.nan, X * np.nan)
def test_tight(): np.testing.assert_allclose(X, X.astype(float) * (1 + 1e-7), rtol=1e-6)
def test_meant_to_fail():
    assert not np.allclose(2 * OUT, X)
    with pytest.raises(AssertionError): np.testing.assert_allclose(2 * OUT, X)
def test_not_numbers(): np.testing.assert_allclose([1, 2], [1, 2]); assert np.allclose([], [])
"""
SEEN = ["test_numpy", "test_renamed", "test_partial", "test_helper", "test_ratio", "test_through"]


@pytest.fixture
def project(project):
    project.write("gpuequiv.toml", CONFIG)
    project.write("suite/utils.py", HELPERS)
    project.write(
        "suite/conftest.py",
        MEND_FORKED
        + "import functools, numpy\nclose = functools.partial(numpy.testing.assert_allclose, atol=1)",
    )
    project.write("suite/test_it.py", TESTS)
    return project


def test_a_target_differs_though_the_suites_tolerance_passes_it(project):
    result = project.pytest("--gpuequiv-wrap", "--gpuequiv-archs=cpu", "--gpuequiv-audit")
    failed = [
        test["id"].rpartition("::")[2] for test in result.report["tests"] if test["outcome"] == "failed"
    ]
    assert failed == SEEN, result
    assert "suite/test_it.py:9" in result.out
    assert "rel L2 3.8e-02 from the test's reference; cpu/native has 0." in result.out
    assert [rating["site"] for rating in result.report["audit"]][:1] == ["suite/test_it.py:15"]


@pytest.mark.parametrize("flags", [(), ("-n", "2"), ("--forked",)])
def test_the_audit_rates_each_line_and_changes_no_outcome(project, flags):
    result = project.pytest(
        "--gpuequiv-audit", "--gpuequiv-markdown=out.md", "--gpuequiv-html=out.html", *flags
    )
    assert result.code == 0 and "10 passed" in result.out, result
    ratings = {int(rating["site"].rpartition(":")[2]): rating for rating in result.report["audit"]}
    faults = {
        line: (item["nothing_finite"], item["zeros_pass"], item["gain_passes"])
        for line, item in ratings.items()
    }
    loose = (0, 1, 1)
    assert faults == {
        9: loose, 10: (0, 0, 1), 11: loose, 12: loose, 13: (0, 0, 0), 14: loose, 15: (1, 0, 0), 16: (0, 0, 0),
        20: (1, 0, 0),
    }  # fmt: skip
    assert list(faults.values()) == sorted(faults.values(), reverse=True)
    assert ratings[13]["atol"] is None and ratings[14]["atol"] == 0.5
    assert ratings[9]["tighter_atol"] < 1e-8
    headline = "Audit of 9 comparisons: zeros would pass 4, and a 5% gain 5; 2 compared nothing finite"
    assert all(
        headline in text for text in [result.out, *(path.read_text() for path in project.path.glob("out.*"))]
    )
    pytest.importorskip("jsonschema").validate(result.report, json.loads(SCHEMA.read_text()))


def test_a_name_in_watch_that_names_nothing_is_refused(project):
    project.write("gpuequiv.toml", 'watch = ["suite.utils:assert_naer"]')
    result = project.pytest("--gpuequiv-audit")
    assert result.code == 4 and "watch: suite.utils:assert_naer names no function" in result.out, result


TORCH = """
import pickle, torch
from torch.testing import assert_close

X = torch.rand(999) / 200

def test_nested(): assert_close({"a": X, "b": [X.half()]}, {"a": X, "b": [X.half()]})
def test_method(): assert X.allclose(X, atol=1) and torch.allclose(input=X.bfloat16(), other=X.bfloat16(), atol=1)
def test_gradcheck(): torch.autograd.gradcheck(torch.sin, X[:3].double().requires_grad_())

def test_operators_are_not_counted():
    class Count(torch.overrides.TorchFunctionMode):
        calls = 0
        def __torch_function__(self, function, types, args=(), kwargs=None):
            self.calls += 1
            return function(*args, **kwargs or {})

    with Count() as count: torch.allclose(X, X)
    assert count.calls == 1

def both(x): return torch.allclose(x, x)

def test_still_itself():
    class Own(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            return {torch.allclose: "own"}[function]

    assert torch.allclose(X.as_subclass(Own), X) == "own"
    assert pickle.loads(pickle.dumps(torch.allclose)) is torch.allclose
    assert torch.jit.script(both)(X) and torch.compile(both, backend="eager")(X)
"""


@pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
def test_pytorchs_functions_are_watched_and_work_as_before(project):
    project.write("suite/test_it.py", TORCH)
    result = project.pytest("--gpuequiv-audit")
    assert result.code == 0, result
    rated = [
        (item["site"][-2:], item["dtype"], item["rtol"], item["atol"]) for item in result.report["audit"]
    ]
    assert sorted(item for item in rated if item[0].startswith(":")) == [
        (":6", "float16", 1e-3, 1e-5),
        (":6", "float32", 1.3e-6, 1e-5),
        (":7", "bfloat16", 1e-5, 1),
        (":7", "float32", 1e-5, 1),
    ]
    assert all(item["site"].startswith("suite/test_it.py") for item in result.report["audit"])


def test_a_comparison_that_cannot_be_measured_is_noted(project):
    project.write("suite/utils.py", HELPERS + "def assert_ratio(ours, theirs): pass")
    project.write(
        "suite/test_it.py", "import utils\ndef test_it(): utils.assert_ratio([1.0, 2.0], [1.0, 2.0, 3.0])"
    )
    result = project.pytest("--gpuequiv-audit")
    assert result.code == 0 and "the comparison at suite/test_it.py:2 could not be measured" in result.out, (
        result
    )


LOOSE = """
import math, os, numpy as np, pytest
X = np.linspace(1, 2, 256, dtype="float32")
OUT = X * np.float32(1.004 if os.environ.get("ATEN_CPU_CAPABILITY") == "default" else 1)

def test_isclose(): assert np.isclose(OUT, X, rtol=1e-2).all()
def test_math(): assert math.isclose(OUT[1], X[1], rel_tol=1e-2)
def test_approx_array(): assert OUT == pytest.approx(X, rel=1e-2)
def test_approx_list(): assert pytest.approx(X.tolist(), abs=1e-2) == OUT.tolist()
def test_approx_tuple(): assert tuple(OUT) == pytest.approx(tuple(X), rel=1e-2)
def test_approx_dict(): assert {"loss": OUT[1], "steps": 3} == pytest.approx({"loss": X[1], "steps": 3}, rel=1e-2)
def test_approx_scalar(): assert OUT[1] == pytest.approx(X[1], rel=1e-2)
def test_sound():
    assert not np.isclose(2 * OUT, X).any() and 2 * OUT[1] != pytest.approx(X[1])
    assert not None == pytest.approx(1.0) and not [1.0] == pytest.approx([1.0, 2.0]) and 3 == pytest.approx(3)
"""
LOOSE_TORCH = """
import torch
from torch.testing._internal.common_utils import TestCase
OURS, THEIRS = torch.from_numpy(OUT), torch.from_numpy(X)

def test_torch(): assert torch.isclose(OURS, THEIRS, rtol=1e-2).all()
def test_tensor(): assert OURS.isclose(THEIRS, rtol=1e-2).float().mean() > 0.99
class TestIt(TestCase):
    def test_equal(self): self.assertEqual([OURS, None], [THEIRS, None], rtol=1e-2, atol=0)
    def test_sound_too(self):
        self.assertEqual(OURS.shape, (256,)); self.assertEqual("a", "a"); self.assertEqual({1}, {1})
        self.assertEqual(OURS.to("meta"), OURS.to("meta")); self.assertEqual([], []); self.assertEqual(None, None)
        self.assertNotEqual(2 * OURS, THEIRS)
"""


@pytest.mark.parametrize("with_torch", [False, True])
def test_isclose_approx_and_assert_equal_are_watched(project, with_torch):
    if with_torch and not (find_spec("torch") and find_spec("expecttest")):
        pytest.skip("needs torch and expecttest")
    project.write("suite/test_it.py", LOOSE + LOOSE_TORCH * with_torch)
    result = project.pytest("--gpuequiv-wrap", "--gpuequiv-archs=cpu", "--gpuequiv-audit")
    assert len(result.report["tests"]) == 8 + 4 * with_torch and not result.report["notes"], result
    for test in result.report["tests"]:
        verdict = test["calls"][0]["cells"][1]["verdict"]
        assert verdict in (("passed", "close") if "sound" in test["id"] else ("differs",)), (
            test["id"],
            result,
        )
    # Each is one comparison, and not one for each element or for each function that it calls.
    assert {rating["comparisons"] for rating in result.report["audit"]} == {1}
    tolerances = {(rating["rtol"], rating["atol"]) for rating in result.report["audit"]}
    assert tolerances == {(1e-2, 1e-8), (1e-2, 0), (1e-2, 1e-12), (0, 1e-2)}


UNDISTURBED = """
import warnings, numpy as np

class Quantised:
    def __array_function__(self, func, types, args, kwargs): return func is np.allclose or NotImplemented

def test_dispatch(): assert np.allclose(Quantised(), Quantised())

def test_warns_once():
    def old(): warnings.warn("old")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        old(); assert np.allclose([1e308, 1.0, np.inf], [1e308, 1.0, np.inf]); old()
    assert len(caught) == 1
"""
UNDISTURBED_TORCH = """
import math, torch

def test_mode():
    class Own(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return "own" if func is torch.isclose else func(*args, **kwargs or {})
    x = torch.ones(2)
    with Own(): assert torch.isclose(x, x) == "own"

def near(x): return torch.isclose(x, x) & x.isclose(x)
def scaled(x): return x * 2 if math.isclose(0.1, 0.1) else x

def test_transforms():
    x = torch.rand(3, 4)
    assert torch.jit.script(near)(x).all() and torch.vmap(near)(x).all() and torch.fx.symbolic_trace(near)(x).all()
    assert torch.compile(near, backend="eager", fullgraph=True)(x).all()
    assert torch.equal(torch.compile(scaled, backend="eager", fullgraph=True)(x), 2 * x)
"""


def test_watching_changes_no_outcome(project):
    project.write("suite/test_it.py", UNDISTURBED + UNDISTURBED_TORCH * bool(find_spec("torch")))
    result = project.pytest("--gpuequiv-audit")
    assert result.code == 0 and not result.report["notes"], result


def test_the_audit_tells_an_output_of_zeros_from_a_reference_of_zeros(project):
    tests = """
        import numpy as np
        SMALL, ZEROS = np.full(9, 1e-4), np.zeros(9)
        def test_output(): np.testing.assert_allclose(ZEROS, SMALL, atol=1e-2)
        def test_reference(): np.testing.assert_allclose(SMALL, ZEROS, atol=1e-2)
    """
    project.write("suite/test_it.py", tests)
    audit = project.pytest("--gpuequiv-audit").report["audit"]
    assert {rating["site"][-1]: rating["zeros_pass"] for rating in audit} == {"3": 1, "4": 0}


def test_an_audit_that_rated_nothing_says_so(project):
    project.write(
        "suite/test_it.py", "import utils, numpy\ndef test_it(): utils.assert_ratio(*numpy.ones((2, 9)), 1)"
    )
    result = project.pytest("--gpuequiv-audit")
    assert "Audit of 1 comparison: none could be rated; 1 has no rtol and atol to rate." in result.out, result


def test_an_error_past_the_comparisons_that_are_kept_differs(project):
    """The values grow, so the baseline's worst call is of another size than the wrong one."""
    tests = """
        import os, numpy as np, pytest

        @pytest.mark.parametrize("gain", [1, 1.04])
        def test_steps(gain):
            for step in range(1100):
                reference = np.linspace(1, 2, 64) * 1.05 ** max(0, step - 1000) / 3
                is_wrong = step == 1099 and os.environ.get("ATEN_CPU_CAPABILITY") == "default"
                out = (reference * (gain if is_wrong else 1)).astype("float32")
                assert np.allclose(out, reference, rtol=0.1)
    """
    project.write("test_steps.py", tests)
    result = project.pytest("test_steps.py", "--gpuequiv-wrap", "--gpuequiv-archs=cpu")
    assert [test["outcome"] for test in result.report["tests"]] == ["passed", "failed"], result
