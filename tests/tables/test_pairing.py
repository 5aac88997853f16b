"""Schema, keys and paired values."""

import datetime
import json
import math
import re

import numpy as np
import pyarrow as pa
import pytest

from pytest_gpuequiv import Comparison, LooseToleranceWarning, assert_tables_close, read_table
from tests.tables.helpers import failure, pair, verdict, write

RNG = np.random.default_rng(0)
SPEEDS = RNG.lognormal(2, 1.5, 500)
TABLE = pa.table({"p": np.arange(500), "origin": RNG.integers(0, 2**33, 500), "v": SPEEDS.astype("f4")})
SHUFFLE = RNG.permutation(500)


def changed(table, name, values):
    return table.set_column(table.column_names.index(name), name, pa.array(values))


def printed(values, form):
    return "p,v\n" + "".join(f"{p},{value:{form}}\n" for p, value in enumerate(values))


def test_a_shuffled_copy_with_last_bit_noise_is_close_by_key():
    noisy = changed(TABLE, "v", np.nextafter(TABLE["v"].to_numpy(), np.float32("inf"))).take(SHUFFLE)
    result = assert_tables_close(noisy, TABLE, key="p")
    assert result.verdict == "close"
    assert Comparison.from_dict(json.loads(json.dumps(result.to_dict()))) == result
    assert verdict(TABLE.take(SHUFFLE), TABLE, key="p") == "identical"
    assert "key='p' pairs them" in failure(noisy, TABLE)


def test_a_repeated_key_is_an_error_that_names_it():
    twice = TABLE.take([*range(500), 17])
    assert "actual has a repeated key: p=17 (2 times, first in rows 17 and 500)" in failure(
        twice, TABLE, key="p"
    )
    assert "expected has a repeated key: p=17" in failure(twice, twice, key="p")


def test_missing_and_extra_keys_are_named_and_the_rest_is_compared():
    message = failure({"p": [9, 2, 1], "v": [0, 5, 7]}, {"p": [1, 2, 3], "v": [7, 6, 0]}, key="p")
    assert "1 row missing from actual: p=3." in message and "1 row extra in actual: p=9." in message
    assert "'v': 1 of 2 elements differ" in message and "at p=2: actual 5, expected 6." in message


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ([2**62, -(2**62), 5], [5, -(2**62), 2**62]),
        (
            np.array([2**64 - 1, 2**64 - 2, 2**64 - 3], "u8"),
            np.array([2**64 - 3, 2**64 - 2, 2**64 - 1], "u8"),
        ),
        (np.array([-128, 0, 127], "i1"), np.array([127, 0, -128], "i8")),
        (["a", None, "c"], ["c", None, "a"]),
        ([1, None, 3], [3.0, None, 1.0]),
        ([0.5, -0.0, math.nan], [math.nan, 0.0, 0.5]),
    ],
)
def test_keys_of_any_type(ours, theirs):
    assert (
        verdict({"k": ours, "v": [1, 2, 3]}, {"k": theirs, "v": [3, 2, 1]}, key="k", schema="names")
        == "identical"
    )


def test_a_key_of_several_columns():
    expected = {"edge": ["a", "a", "b"], "t": [0, 1, 0], "v": [1, 2, 3]}
    actual = {"edge": ["b", "a", "a"], "t": [0, 1, 0], "v": [3, 9, 1]}
    assert "at edge='a', t=1: actual 9, expected 2" in failure(actual, expected, key=["edge", "t"])


def test_the_worst_row_is_found_past_the_first_block():
    expected = np.linspace(1, 2, 200_000)
    actual = expected.copy()
    actual[[5, 199_999]] += [0.1, 0.5]
    order = np.random.default_rng(1).permutation(expected.size)
    message = failure({"p": order, "v": actual[order]}, {"p": np.arange(order.size), "v": expected}, key="p")
    assert "2 of 200,000" in message and "the worst is at p=199999" in message


@pytest.mark.parametrize(
    ("actual", "message", "schema"),
    [
        (TABLE.drop_columns("v"), "only expected has the column 'v'", "common"),
        (TABLE.append_column("w", TABLE["v"]), "only actual has the column 'w'", "common"),
        (TABLE.select([0, 2, 1]), "column 2 is 'v' in actual and 'origin' in expected", "names"),
        (changed(TABLE, "v", TABLE["v"].to_numpy().astype("f8")), "float64 in actual and float32", "names"),
        (changed(TABLE, "v", ["x"] * 500), "'v' is text in actual and float32 in expected", None),
    ],
)
def test_the_schema_must_be_unchanged(actual, message, schema):
    assert message in failure(actual, TABLE, key="p", ignore="v")
    assert (verdict(actual, TABLE, key="p", schema=schema or "common") == "differs") == (schema is None)


def test_a_key_that_one_side_lost_is_a_difference():
    assert "values were not compared" in failure(TABLE.drop_columns("p"), TABLE, key="p")


def test_text_takes_the_types_of_the_other_side(tmp_path):
    typed = {
        "day": [datetime.date(2024, 1, 2)],
        "steps": np.array([64], "f4"),
        "note": pa.array([None], "str"),
    }
    assert verdict(write(tmp_path, "day,steps,note\n2024-01-02,64,\n"), typed) == "identical"
    assert verdict(*pair(tmp_path, "x\n64\n44\n", "x\n64\n44.0001\n")) == "close"


@pytest.mark.parametrize(
    ("ours", "theirs", "options", "outcome"),
    [
        ([2**60 + 1], [2**60], {}, "differs"),
        ([2**60 + 1, None], [2**60, None], {}, "differs"),
        ([2**60 + 1], [2.0**60], {"schema": "names", "exact": "x"}, "differs"),
        ([2**60 + 1], [2**60], {"atol": {"x": 1}}, "close"),
        (np.array([9], "u1"), np.array([10], "u1"), {"atol": {"x": 1}}, "close"),
        ([1001], [1000], {"rtol": 0.01}, "differs"),
        ([0, 1], [None, 1], {}, "differs"),
        ([4019009288.0], [4019009287.0], {}, "differs"),
        ([1.5 + 1e-15], [1.5], {}, "close"),
        ([1.5 + 1e-15], [1.5], {"exact": "x"}, "differs"),
        ([1.5 + 1e-9], [1.5], {}, "differs"),
        ([1.51], [1.5], {"rtol": 0.01}, "close"),
        ([1.52], [1.5], {"rtol": 0.01}, "differs"),
        ([1e-17, 2.5], [0.0, 2.5], {}, "close"),
        ([1e30, 1e30, 0.5], [1e30, 1e30, 0.25], {}, "differs"),
        ([math.nan, math.inf, 1.5], [math.nan, math.inf, 1.5], {}, "identical"),
        ([math.nan, 1.5], [None, 1.5], {}, "close"),
        ([math.nan], [1.5], {"atol": 1}, "differs"),
        ([1.5], [math.inf], {"rtol": 0.5}, "differs"),
        ([-math.inf], [math.inf], {}, "differs"),
        (["a", None], ["a", None], {}, "identical"),
        (["a", None], ["a", "b"], {}, "differs"),
        ([True], [False], {}, "differs"),
        ([[1, 2], None], [[1, 2], None], {}, "identical"),
        ([[1, 2]], [[2, 1]], {}, "differs"),
        ([math.nan], [math.nan], {}, "differs"),
        ([], [], {}, "differs"),
        ([1], [1, 1], {}, "differs"),
    ],
)
def test_values(ours, theirs, options, outcome):
    assert verdict({"x": ours}, {"x": theirs}, **options) == outcome


@pytest.mark.parametrize("form", [".6g", ".4g", ".3g", ".1f", ".2f", ".6f", ".3e"])
def test_never_tighter_than_the_printed_digits(tmp_path, form):
    step = 10.0 ** -int(form[1]) if "f" in form else SPEEDS * 10.0 ** -(int(form[1]) + ("e" in form))
    paths = pair(tmp_path, printed(SPEEDS + np.resize([0.9, -0.9], 500) * step, form), printed(SPEEDS, form))
    assert "last digit may differ by one" in str(assert_tables_close(*paths, rtol=1e-12))
    assert verdict(*map(read_table, paths)) == "close"
    assert verdict(paths[1], {"p": np.arange(500), "v": SPEEDS}, rtol=0) == "close"
    assert verdict(*paths, exact="v") == "differs"
    further = printed(SPEEDS + (3 if "f" in form else 30) * step, form)
    assert verdict(write(tmp_path, further), paths[1], rtol=0) == "differs"


@pytest.mark.parametrize(
    ("ours", "theirs", "outcome"),
    [
        ("1.5 2.6", "1.5 2.5", "differs"),
        ("64 44.6", "64 44.5", "differs"),
        ("302879.0 5.0", "302878.0 5.0", "differs"),
        ("0.500000912345 1", "0.5 1", "differs"),
        ("0.5000010000 1.0000000000", "0.5000000000 1.0000000000", "differs"),
        ("0.10 0.21", "0.10 0.20", "close"),
        ("10 1.5", "9.99999 1.5", "close"),
        ("1.23457e+06 5", "1.23456e+06 5", "close"),
    ],
)
def test_short_values_are_not_taken_for_coarse_ones(tmp_path, ours, theirs, outcome):
    assert (
        verdict(*pair(tmp_path, *(side.replace(" ", "\n") + "\n" for side in (ours, theirs))), rtol=0)
        == outcome
    )


@pytest.mark.parametrize("form", ["g", ".9g", ".17g", ".6f"])
def test_the_digits_tell_which_float_was_printed(tmp_path, form):
    single = (SPEEDS + 100).astype("f4")
    rounded_otherwise = printed((single * np.float32(1 + 4e-6)).tolist(), form)
    assert verdict(*pair(tmp_path, rounded_otherwise, printed(single.tolist(), form))) == "close"
    clock = 1.7e9 + SPEEDS
    assert verdict(*pair(tmp_path, printed(clock + 1, ".3f"), printed(clock, ".3f"))) == "differs"


def test_identical_is_only_for_the_same_values():
    actual, expected = {"active": [2, 1], "t": [5, 0]}, {"active": [2, 1], "t": [5, 9]}
    assert verdict(actual, expected, ignore="t") == "close"
    assert verdict(actual, expected, where={"active": 2}) == "close"
    assert verdict(expected, expected, ignore="t", where={"active": 2}) == "identical"


@pytest.mark.parametrize(
    ("where", "count"),
    [
        ({"n": 2}, 1),
        ({"n": "2"}, 1),
        ({"n": [1, 2]}, 2),
        ({"n": {"!=": 2}}, 3),
        ({"n": {">=": 0, "<": 3}}, 2),
        ({"n": None}, 1),
        ({"x": 0.1}, 2),
        ({"s": "car", "n": 3}, 1),
    ],
)
def test_where(where, count):
    table = {"n": [1, 2, 3, None], "x": np.array([0.1, 0.1, 1, 2], "f4"), "s": ["car", "bus", "car", None]}
    assert f"where= leaves {count} of 4 rows" in str(assert_tables_close(table, table, where=where))


def test_where_cannot_hide_everything_or_a_row_that_left_it():
    assert "nothing was compared: no row has n == 7" in failure({"n": [1]}, {"n": [1]}, where={"n": 7})
    assert verdict({"n": [2, 1]}, {"n": [2, 2]}, where={"n": 2}) == "differs"


def test_a_tolerance_that_zeros_would_meet_gets_a_warning():
    with pytest.warns(LooseToleranceWarning, match="'v'"):
        assert_tables_close({"v": [0.0, 0.0]}, {"v": [1e-6, 2e-6]}, atol=1e-5)


def test_a_last_line_without_its_end_is_noted(tmp_path):
    assert "actual has no line end" in failure(*pair(tmp_path, "x\n1\n81", "x\n1\n812\n"))


def test_reading_options(tmp_path):
    assert verdict(*pair(tmp_path, "x\n1,500\n", "x\n1,5\n"), read={"decimal": ","}) == "identical"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "P"}, "key= names the column 'P', which does not exist. Did you mean 'p'?"),
        ({"exact": ["orign"]}, "exact= names the column 'orign'"),
        ({"ignore": "z"}, "ignore= names the column 'z'"),
        ({"rtol": {"z": 1}}, "rtol= names the column 'z'"),
        ({"where": {"z": 1}}, "where= names the column 'z'"),
        ({"aggregates": {"z": {"mean": 1}}}, "aggregates= names the column 'z'"),
        ({"key": 0}, "key=0"),
        ({"rtol": -1}, "rtol=-1"),
        ({"atol": "1"}, "atol='1'"),
        ({"exact": "v", "ignore": "v"}, "both name the column 'v'"),
        ({"ignore": ["p", "origin", "v"]}, "leaves no column"),
        ({"where": "p == 1"}, "where='p == 1'"),
        ({"where": {"p": {"~": 1}}}, "where['p'] has '~'"),
        ({"where": {"p": "x"}}, "where= asks for p == 'x', but the column holds int64"),
        ({"group_by": "p"}, "no effect without aggregates="),
        ({"aggregates": {"mean": 1e-3}}, "give statistics by column"),
        ({"aggregates": {"v": ["mean"]}}, "sets no limit for 'mean'"),
        ({"aggregates": {"v": {"meen": 1}}}, "did you mean 'mean'?"),
        ({"noise": [TABLE]}, "at least 2 besides expected"),
        ({"noise": []}, "holds no rerun"),
        ({"noise": "repeats"}, "works only in assert_equivalent"),
        ({"noise": [TABLE, TABLE.drop_columns("v")]}, "noise[1]: expected has the column 'v'"),
        ({"false_alarm": 0}, "false_alarm=0"),
        ({"schema": True}, "schema=True"),
        ({"read": {"sep": ";"}}, "read='sep'"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        assert_tables_close(TABLE, TABLE, **options)
