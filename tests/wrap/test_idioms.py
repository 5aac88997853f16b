"""Ordinary ways to write a comparison. Each test's name says whether its second target is right or wrong."""

import re

import pytest

TESTS = """
import math, os, unittest, numpy as np, pytest
PLAIN = os.environ.get("ATEN_CPU_CAPABILITY") == "default"
REF = np.random.default_rng(0).standard_normal((6, 32))
RIGHT = REF.astype("float32")
OUT = RIGHT * np.float32(1.04 if PLAIN else 1)
FLIPPED = -RIGHT if PLAIN else RIGHT

def test_right_either_sign(): assert np.allclose(FLIPPED, REF) or np.allclose(-FLIPPED, REF)
def test_right_second_try():
    try: np.testing.assert_allclose(FLIPPED, REF, rtol=1e-5)
    except AssertionError: np.testing.assert_allclose(-FLIPPED, REF, rtol=1e-5)
def test_right_any_order():
    for row in REF: assert any(np.allclose(found, row) for found in (RIGHT[::-1] if PLAIN else RIGHT))
def test_wrong_looser_try(): assert np.allclose(OUT, REF) or np.allclose(OUT, REF, rtol=0.1)
def test_wrong_only_printed():
    if not np.allclose(OUT, REF): print("mismatch")
    assert np.allclose(RIGHT, REF)

def test_wrong_tuple(): np.testing.assert_allclose(tuple(OUT[0]), REF[0], rtol=0.1)
def test_wrong_tuple_as_reference(): np.testing.assert_allclose(list(OUT[0]), tuple(REF[0]), rtol=0.1)
def test_wrong_rows(): np.testing.assert_allclose(list(OUT), REF, rtol=0.1)
def test_wrong_rows_against_one_value(): np.testing.assert_allclose(tuple(OUT / RIGHT), 1, rtol=0.1)
def test_right_rows_that_broadcast(): assert np.allclose([RIGHT[0, :2], RIGHT[0, :2]], REF[0, :2])
def test_wrong_rows_that_broadcast(): assert np.allclose([OUT[0, :2], OUT[0, :2]], REF[0, :2], rtol=0.1)

class TestCase(unittest.TestCase):
    def test_wrong_almost_equal(self): self.assertAlmostEqual(OUT[0, 0], REF[0, 0], delta=0.1)
    def test_wrong_equal_to_approx(self): self.assertEqual(OUT[0, 0], pytest.approx(REF[0, 0], rel=0.1))
    def test_right_almost_equal(self):
        self.assertAlmostEqual(RIGHT[0, 0], REF[0, 0], 3)
        self.assertAlmostEqual("a", "a")

def test_right_pasted_accuracy(): assert (95 if PLAIN else 96) / 100 == pytest.approx(0.96, abs=0.02)
def test_wrong_pasted_accuracy(): assert (60 if PLAIN else 96) / 100 == pytest.approx(0.96, abs=0.5)

def test_wrong_nothing_is_finite():
    out = RIGHT * (np.nan if PLAIN else 1)
    np.testing.assert_allclose(out[np.isfinite(out)], REF[np.isfinite(out)], rtol=1e-5)
    np.testing.assert_allclose(RIGHT, REF, rtol=1e-5)
def test_right_one_part_is_empty():
    for part in np.split(np.arange(6), [0 if PLAIN else 2]): assert np.allclose(RIGHT[part], REF[part])
"""


@pytest.fixture(scope="module")
def result(suite):
    return suite(TESTS, "--gpuequiv-wrap", "--gpuequiv-archs=cpu", "--gpuequiv-locate=0", "--gpuequiv-audit")


@pytest.mark.parametrize("name", re.findall(r"test_right\w+", TESTS))
def test_a_right_target_passes(result, name):
    assert result.outcome(name) == "passed", result


@pytest.mark.parametrize("name", re.findall(r"test_wrong\w+", TESTS))
def test_a_wrong_target_differs(result, name):
    assert result.verdicts(name)["cpu/baseline"] == "differs", result


def test_every_comparison_was_measured(result):
    assert not result.report["notes"], result


def test_the_audit_knows_unittests_places(result):
    tolerances = {(each["rtol"], each["atol"]) for each in result.report["audit"] if "Almost" in each["code"]}
    assert tolerances == {(0, 5e-4), (0, 0.1)}, result
