import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from pytest_gpuequiv import EquivalenceError, LooseToleranceWarning, assert_set_equal
from tests.topk.helpers import failure, observed, outcome

NAN, INF = np.nan, np.inf


def unequal(*args, **options):
    return str(failure(assert_set_equal, *args, **options))


def test_repeats_count():
    assert "comes 2 times in actual, and 1 time in expected" in unequal([1, 1, 2], [1, 2, 2])
    assert "actual has 3 members, and expected has 2" in unequal([1, 2, 2], [1, 2])


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ([1, 2, 2], [2, 1, 2]),
        ((1, 2, 3), (3, 2, 1)),
        ({3, 1}, np.uint8([3, 1])),
        ([np.array(1), np.array(2)], [2, 1]),
        (["b", "a"], ("a", "b")),
        ([NAN, -0.0, INF], [0.0, INF, NAN]),
        ([1j, complex(NAN, 1), 2], [2, 1j, complex(NAN, 1)]),
        (np.array([2, NAN, 1], ml_dtypes.bfloat16), np.array([1, 2, NAN], ">f4")),
        (np.ma.array([1, 9, 2], mask=[0, 1, 0]), [2, 1]),
        ([[1, 2], [3, 4]], [[4, 2], [3, 1]]),
    ],
)
@pytest.mark.filterwarnings("ignore:the elements match")
def test_elements_in_another_order(actual, expected):
    assert assert_set_equal(actual, expected).verdict == "close"


def test_the_same_order_is_identical():
    assert assert_set_equal([1, NAN], [1, NAN]).verdict == "identical"


def test_large_integers_stay_exact():
    assert "0xffffffff00000001 at [1]" in unequal([1, 0xFFFFFFFF00000001], [0xFFFFFFFF00000000, 1])
    assert "no partner" in unequal([2**60, 1], [1, 2**60 + 2], atol=1)
    assert_set_equal([2**60, 1], [1, 2**60 + 1], atol=1)


def test_rows_move_whole():
    edges = np.array([[1, 2], [3, 4], [1, 2]])
    assert_set_equal(edges[[1, 0, 2]], edges, axis=0)
    assert_set_equal(edges[[1, 0, 2]].T, edges.T, axis=-1)
    assert_set_equal([(3, 4), (1, 2), (1, 2)], edges, axis=0)
    assert_set_equal({(3, 4), (1, 2)}, ((1, 2), (3, 4)), axis=0)
    assert "[4, 3] at 1" in unequal([[1, 2], [4, 3], [1, 2]], edges, axis=0)
    assert "shapes differ" in unequal(np.ones((5, 1)), np.ones((5, 2)), axis=0)


def test_near_equal_sort_keys():
    actual, expected = [[1.0, 5], [1.0000001, 7]], [[1.0000001, 5], [1.0, 7]]
    assert "rtol=" in unequal(actual, expected, axis=0)
    assert_set_equal(actual, expected, axis=0, rtol=1e-6)


def test_a_member_cannot_serve_twice():
    assert "within atol=0.1" in unequal([1.0, 1.01, 2.0], [1.0, 2.0, 2.01], atol=0.1)


def test_complex_tolerance_follows_the_modulus():
    assert_set_equal([1 + 1e-9j, 2j], [2j, 1 - 1e-9j], rtol=1e-6)
    assert "no partner" in unequal([1 + 1e-3j, 2j], [2j, 1], rtol=1e-6)


def test_no_tolerance_reaches_infinity():
    assert "no partner" in unequal([INF], [np.finfo(float).max], rtol=0.5)


@pytest.mark.filterwarnings("ignore::pytest_gpuequiv.LooseToleranceWarning")
@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(
    st.integers(0, 2**32),
    st.integers(1, 24),
    st.sampled_from([1, 2, 3, 8]),
    st.sampled_from([(0, 0), (0, 1), (0, 2), (0.25, 0), (0.5, 1)]),
    st.sampled_from([0, 0, 1]),
)
def test_against_an_assignment_solver(seed, rows, columns, tolerance, dropped):
    generator, (rtol, atol) = np.random.default_rng(seed), tolerance
    levels = [*range(-3, 4), 9, NAN, INF][: generator.integers(2, 11)]
    expected = generator.choice(levels, (rows, columns)).astype(float)
    moved = generator.random(expected.shape) < generator.random()
    actual = generator.permutation(expected + moved * generator.integers(-1, 2, expected.shape))[dropped:]
    near = np.isclose(actual[:, None], expected, rtol=rtol, atol=atol, equal_nan=True).all(axis=2)
    matched = near[linear_sum_assignment(near, maximize=True)].sum()
    found = outcome(assert_set_equal, actual, expected, axis=0, rtol=rtol, atol=atol)
    if not np.isnan(expected).all():
        counts = observed(found, "only in actual"), observed(found, "only in expected")
        assert counts == (len(actual) - matched, rows - matched)


@pytest.mark.parametrize("kind", ["cloud", "grid", "clusters"])
def test_many_rows(kind):
    generator = np.random.default_rng(0)
    shape = (30_000, 3)
    expected = (
        generator.random(shape)
        if kind == "cloud"
        else generator.integers(0, 2 if kind == "clusters" else 50, shape) * 1.0
    )
    actual = generator.permutation(expected + generator.uniform(-9e-4, 9e-4, shape))
    expected += generator.uniform(-9e-5, 9e-5, shape)
    assert_set_equal(actual, expected, axis=0, atol=1e-3)
    actual[77, 2] += 0.3
    assert (
        observed(failure(assert_set_equal, actual, expected, axis=0, atol=1e-3).comparison, "only in actual")
        == 1
    )


def test_a_tolerance_that_joins_most_rows_is_refused():
    actual, expected = np.random.default_rng(0).random((2, 100_000, 2))
    with pytest.raises(ValueError, match="too many to match"):
        assert_set_equal(actual, expected, axis=0, atol=0.4)


def test_nested_outputs():
    ours = {"edges": np.array([[1, 2], [3, 4]]), "ids": (np.array([1, 2]), [7, 8])}
    theirs = {"edges": np.array([[3, 4], [1, 2]]), "ids": [np.array([2, 1]), [8, 9]]}
    comparison = failure(assert_set_equal, ours, theirs, axis={"edges": 0}).comparison
    assert [leaf.path for leaf in comparison.leaves() if not leaf.passed] == ["ids[1]"]


def test_rows_beside_their_count():
    assert assert_set_equal((np.eye(2), 2), (np.eye(2)[::-1], 2), axis=0).verdict == "close"


def test_a_table_is_sent_to_its_own_check():
    table = pytest.importorskip("pyarrow").table({"id": [2**60], "x": [0.5]})
    with pytest.raises(TypeError, match="assert_tables_close"):
        assert_set_equal(table, table, axis=0)


def test_tensors():
    torch = pytest.importorskip("torch")
    rows = torch.arange(12, dtype=torch.bfloat16).reshape(4, 3)
    assert assert_set_equal(rows.flip(0), rows, axis=0).verdict == "close"


@pytest.mark.parametrize("value", [[], np.ones((0, 3)), [NAN, NAN], None, {}, np.ma.masked_all(2)])
def test_nothing_is_no_pass(value):
    assert "nothing was compared" in unequal(value, value)


def test_empty_against_something():
    assert "actual has 0 members" in unequal([], 1.0)


def test_a_tolerance_that_zeros_would_meet_warns():
    with pytest.warns(LooseToleranceWarning, match="zeros"):
        assert_set_equal([1e-6, 2e-6], [2e-6, 1e-6], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"axis": 1}, ValueError, "axis=1"),
        ({"axis": "rows"}, TypeError, "axis='rows'"),
        ({"rtol": 1}, ValueError, "rtol=1"),
        ({"atol": math.nan}, ValueError, "atol=nan"),
        ({"atol": "0.1"}, TypeError, "atol='0.1'"),
        ({"actual": [("a", 1), ("b", 2)]}, TypeError, "mix text and numbers"),
        ({"actual": np.array([None])}, TypeError, "not object"),
    ],
)
def test_bad_arguments(options, error, text):
    with pytest.raises(error, match=text):
        assert_set_equal(**{"actual": [1.0], "expected": [1.0], **options})


@pytest.mark.parametrize(
    ("gather", "axis"), [(set, None), (list, None), (lambda rows: [*map(np.array, rows)], 0)]
)
def test_rows_stay_whole(gather, axis):
    expected = gather([(1, 2), (3, 4)])
    assert assert_set_equal(gather([(3, 4), (1, 2)]), expected, axis=axis).passed
    with pytest.raises(AssertionError):
        assert_set_equal(gather([(2, 1), (4, 3)]), expected, axis=axis)


@pytest.mark.parametrize("gather", [tuple, lambda rows: [*map(np.array, rows)]])
def test_rows_stay_whole_under_a_nested_axis(gather):
    expected, axis = {"edges": gather([(1, 2), (3, 4)])}, {"edges": 0}
    assert assert_set_equal({"edges": gather([(3, 4), (1, 2)])}, expected, axis=axis).passed
    with pytest.raises(AssertionError):
        assert_set_equal({"edges": gather([(2, 1), (4, 3)])}, expected, axis=axis)


@pytest.mark.filterwarnings("error")
def test_rows_that_match_only_if_torn_apart_are_no_silent_pass():
    pairs = np.arange(20).reshape(10, 2)
    assert_set_equal(pairs[::-1], pairs)
    assert_set_equal(pairs.ravel()[::-1], pairs)
    assert "the rows were torn apart" in unequal(np.c_[pairs[:, 0], pairs[::-1, 1]], pairs)
    assert_set_equal(np.c_[pairs[:, 0], pairs[::-1, 1]].ravel(), pairs.ravel())
    for torn in (np.roll(pairs, 1), pairs.reshape(5, 4)):  # their elements may be in a free order
        with pytest.warns(LooseToleranceWarning, match="the rows do not"):
            assert "pass axis=0" in str(assert_set_equal(torn, pairs))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("other", [np.arange(30.0).reshape(10, 3), np.array(list("abcdefghij"))])
def test_nor_are_parallel_arrays_in_different_orders(other):
    expected = {"ids": np.arange(10), "other": other, "fewer": np.arange(4)}
    actual = {name: array[::-1] for name, array in expected.items()}
    assert_set_equal(actual, expected, axis=0)
    with pytest.warns(LooseToleranceWarning, match="match only separately"):
        assert_set_equal(actual | {"other": other}, expected, axis=0)


@pytest.mark.filterwarnings("ignore::pytest_gpuequiv.LooseToleranceWarning")
@pytest.mark.parametrize("seed", range(20))
def test_parallel_arrays_fail_only_where_their_orders_show_that_they_belong_together(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(40, 400))
    expected = {"ids": np.arange(size), "features": rng.normal(size=(size, 3))}
    order = rng.permutation(size)
    actual = {name: array[order] for name, array in expected.items()}
    actual["features"][[0, 1]] = actual["features"][[1, 0]]
    assert "but for 2 rows that were torn apart" in unequal(actual, expected, axis=0)

    for other in (expected["features"], np.arange(size) < 2):  # the second matches by chance in most rows
        free = {"ids": order, "other": rng.permutation(other)}
        assert_set_equal(free, {"ids": np.arange(size), "other": other}, axis=0)
        assert_set_equal(rng.permutation(other.ravel()).reshape(other.shape), other)


def test_a_tolerance_is_offered_only_if_it_passes():
    expected = np.arange(1.0, 9)
    assert "rtol=1e-06 would pass" in unequal(expected[::-1] + 1e-7 * (-1) ** expected, expected)
    assert "rtol" not in unequal(1.01 * expected[::-1], expected)


def test_rows_that_are_each_in_another_order_are_explained():
    with pytest.raises(AssertionError, match="each row along that axis has the same members"):
        assert_set_equal([[1, 2, 3], [4, 5, 6]], [[3, 2, 1], [5, 4, 6]], axis=-1)


def test_large_sets_that_are_sorted_on_threads():
    expected = np.random.default_rng(0).integers(0, 1 << 20, 1 << 17)
    actual = expected[::-1].copy()
    assert assert_set_equal(actual, expected).verdict == "close"
    actual[5] = -1
    with pytest.raises(EquivalenceError, match="the value -1 at"):
        assert_set_equal(actual, expected)
