"""Faults that a table's printing, its filter or its parser could hide."""

import numpy as np
import pytest

from pytest_gpuequiv import EquivalenceError, LooseToleranceWarning, assert_tables_close, read_table


@pytest.fixture
def column(tmp_path):
    def write(name, values):
        (tmp_path / name).write_text("v\n" + "".join(f"{value}\n" for value in values))
        return tmp_path / name

    return write


def test_a_coarse_digit_that_moves_one_way_gets_a_warning(column):
    tenths = np.random.default_rng(0).integers(1, 9, 500)
    with pytest.warns(LooseToleranceWarning, match="moved the same way"):
        assert_tables_close(column("a.csv", (tenths + 1) / 10), column("b.csv", tenths / 10))


def test_a_tolerance_that_passed_over_integers_says_so(column):
    with pytest.raises(EquivalenceError, match="'v' holds only integers"):
        assert_tables_close(column("a.csv", [101, 5]), column("b.csv", [100, 5]), rtol=0.05)


def test_half_the_rows_cannot_leave_the_selection():
    def trips(unfinished):
        return {"p": np.arange(4000), "time": np.ones(4000), "active": 1 + (np.arange(4000) >= unfinished)}

    options = {"key": "p", "where": {"active": 2}, "aggregates": {"time": {"mean": 0.02}}}
    assert assert_tables_close(trips(100), trips(0), **options).passed
    with pytest.raises(EquivalenceError, match="selected rows"):
        assert_tables_close(trips(2000), trips(0), **options)


def test_json_integers_are_never_rounded(tmp_path):
    path = tmp_path / "t.jsonl"
    path.write_text(f'{{"a": {2**64 + 1}}}\n')
    assert read_table(path)["a"].to_pylist() == [str(2**64 + 1)]
    path.write_text(f'{{"a": [{2**64 - 3}]}}\n')
    with pytest.raises(ValueError, match=f"line 1 has {2**64 - 3}"):
        read_table(path)
