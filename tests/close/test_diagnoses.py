"""What a failure says: the cause, the place, the map, and options that do pass."""

import ast
import re

import numpy as np
import pytest

from pytest_gpuequiv import assert_aggregate_close, assert_exact
from tests.close.corpus import corpus
from tests.close.helpers import compare, differs, jittered, normal


@pytest.mark.parametrize(
    ("shape", "place", "value", "words"),
    [
        (
            (256, 192),
            np.s_[64:96, 32:64],
            0,
            "the tile at rows 64–95, columns 32–63 is all zero and the rest",
        ),
        ((256, 192), np.s_[250:], 0, "rows 250–255 are all zero"),
        ((256, 192), np.s_[:, 0], 0, "column 0 is all zero"),
        ((256, 192), np.s_[-1], np.nan, "row 255 is all NaN"),
        ((256, 192), np.s_[-1], -777, "row 255 is all -777.0"),
        ((256, 192), np.s_[:], 0, "actual is all zero"),
        ((2, 30, 16), np.s_[:, -1], 0, "row [0, 29], row [1, 29] are all zero"),
        ((4, 131072), np.s_[2], 0, "row 2 is all zero"),
        ((100_000,), np.s_[99_840:], 0, "elements 99840–99999 are all zero"),
        ((900_000,), np.s_[100_000:], 0, "elements 100000–899999 are all zero"),
    ],
)
def test_unwritten(shape, place, value, words):
    expected = normal(shape)
    actual = jittered(expected)
    actual[place] = value
    finding = differs(actual, expected).findings[0]
    assert finding.startswith(words) and finding.endswith("it looks unwritten.")


def test_a_wrong_constant_is_not_called_unwritten():
    assert "unwritten" not in str(differs(np.full((9, 9), 2.0), np.ones((9, 9))))


def test_the_rest_is_not_said_to_agree_when_it_does_not():
    expected = normal((64, 64))
    actual = jittered(expected)
    actual[-1] = 0
    actual[3, 3] += 0.01
    assert "the rest agree" not in differs(actual, expected).findings[0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: x + np.float32(0.01), "plus an offset of 0.01."),
        (lambda x: -x, "times -1: a gain"),
        (lambda x: x * np.float32(1.0002), "times 1.0002: a gain"),
        (lambda x: x.astype("bfloat16").astype(np.float32), "bfloat16's rounding"),
        (lambda x: x.T, "same values in another order"),
        (lambda x: np.roll(x, 1, 1), "same values in another order"),
        (lambda x: np.where(x > 3, np.nan, x), "a NaN or an infinity that the other side lacks"),
    ],
)
@pytest.mark.parametrize("side", [64, 1024])
def test_causes(change, words, side):
    expected = normal((side, side))
    assert words in differs(change(expected), expected).findings[0]


def test_unrelated_values_and_a_few_wrong_ones_get_no_cause():
    expected = normal((64, 64))
    few = jittered(expected)
    few[::9, ::9] += 0.01
    for actual in (normal((64, 64), seed=1), few):
        assert not re.search(
            "sized|order|gain|offset|unwritten", " ".join(differs(actual, expected).findings)
        )


def failures():
    yield from ((case.actual, case.expected) for case in corpus())
    expected = normal((64, 64))
    yield expected + 1e-4 * normal((64, 64), seed=1), expected
    yield np.where(expected > 3.2, expected * 1.001, expected), expected
    yield np.int8(40 * expected.clip(-3, 3) + 0.003), np.int8(40 * expected.clip(-3, 3))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("given", "wanted"),
    [({}, {"rel_l2", "precision", "outliers", "atol"}), ({"rtol": 1e-6, "atol": 1e-9}, {"rtol", "atol"})],
    ids=["default", "tolerance"],
)
def test_every_hint_passes_and_still_rejects_zeros_and_a_gain(given, wanted):
    offered = set()
    for actual, expected in failures():
        for hint in compare(actual, expected, **given).hints:
            found = re.findall(r'(\w+)=("\w+"|[\d.e+-]*\d)', hint) if hint.startswith("Would pass") else []
            options = given | {name: ast.literal_eval(value) for name, value in found}
            offered |= {name for name, _ in found}
            assert compare(actual, expected, **options).passed == bool(found), hint
            for gain in (0, 1.05):
                differs((actual * gain).astype(actual.dtype), expected, **options)
    assert offered >= wanted


@pytest.mark.parametrize(
    ("place", "factor"), [(np.s_[96:], 0), (np.s_[:], 1.001), (np.s_[:, 36:], -2), (np.s_[40:44], 1.5)]
)
def test_no_hint_recommends_hiding_a_fault(place, factor):
    expected = normal((100, 40))
    actual = expected.copy()
    actual[place] *= factor
    assert not differs(actual, expected).hints


def test_an_error_in_a_few_places_is_not_put_down_to_rounding():
    weights = np.exp(2 * normal((64, 500)))
    dropped = weights * (np.arange(500) != weights.argsort(1)[:, 400:401])
    result = differs(*(each / each.sum(1, keepdims=True) for each in (dropped, weights)))
    assert "rounding" not in str(result) and not result.hints


def test_a_biased_error_is_not_said_to_be_spread_as_rounding_is():
    expected = normal((64, 64))
    assert "spread as rounding is" in str(differs(jittered(expected, 3e-4), expected))
    assert "much of it lies one way" in str(differs(jittered(expected, 3e-4) * 1.0003, expected))


@pytest.mark.parametrize("held", [-5e4, np.inf])
def test_another_convention_for_empty_rows_is_located_and_not_called_unwritten(held):
    expected = normal((70, 16))
    expected[:23] = -np.inf
    text = str(differs(np.nan_to_num(expected, neginf=held), expected))
    assert "rows 0–22" in text and "unwritten" not in text


@pytest.mark.parametrize(("dtype", "noise"), [("int32", 0), ("float32", 0), ("float32", 1e-7)])
def test_permuted_rows_point_to_sets(dtype, noise):
    expected = (1000 * normal((300, 4))).astype(dtype)
    actual = (jittered(expected, noise) if noise else expected)[::-1]
    (hint,) = differs(actual, expected).hints
    assert "assert_set_equal with axis=0" in hint and ("rtol" in hint) == bool(noise)
    assert not differs(expected[:, ::-1], expected).hints


def test_wrong_token_ids_get_no_tolerance():
    expected = np.arange(1000, 50_000, 100)
    assert not differs(np.where(expected > 40_000, expected - 700, expected), expected).hints


@pytest.mark.parametrize("check", [assert_exact, assert_aggregate_close])
def test_sequences_of_two_lengths_say_where_they_part(check):
    with pytest.raises(AssertionError, match=r"first part at \[2\]: actual 9, expected 7"):
        check([5, 6, 9], [5, 6, 7, 8])
    with pytest.raises(AssertionError, match="agree until the shorter ends"):
        check([5, 6], [5, 6, 7, 8])


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize(
    ("place", "shown"),
    [(np.s_[2047], np.s_[31]), (np.s_[64:70, 130:140], np.s_[1, 2]), (np.s_[:, 0], np.s_[:, 0])],
)
def test_the_map_shows_a_small_fault_in_a_large_array(dtype, place, shown):
    expected = (100 * normal((2048, 2048))).astype(dtype)
    actual = expected.copy()
    actual[place] += 5
    error_map = differs(actual, expected).error_map
    wanted = np.zeros((32, 32), bool)
    wanted[shown] = True
    assert (error_map.rows, error_map.columns) == (2048, 2048)
    assert np.array_equal(np.array(error_map.tiles) > 1, wanted)
    assert len(error_map.edges) == len(error_map.histogram) + 1 and sum(error_map.histogram) > 0


def test_the_map_shows_a_column_whose_elements_all_pass():
    expected = normal((64, 64)) * np.logspace(-5, 0, 64, dtype=np.float32)
    actual = expected.copy()
    actual[:, 0] = 0
    tiles = np.array(differs(actual, expected).error_map.tiles)
    assert (tiles[:, 0] > 1).all() and (tiles[:, 1:] == 0).all()


def test_a_transpose_is_named_only_if_it_explains_what_missed():
    expected = normal((32, 8, 8))
    expected[0] = 1e7 * (expected[0] + expected[0].T)
    actual = expected.copy()
    actual[5] *= 1.5
    assert "transposed" not in str(differs(actual, expected))
    large = normal((1024, 1024))
    assert "stored transposed" in str(differs(jittered(large.T), large))
