"""Faults that a table's printing, its filter or its parser could hide."""

import re

import numpy as np
import pyarrow as pa
import pytest

from pytest_gpuequiv import EquivalenceError, assert_tables_close, read_table


@pytest.fixture
def column(tmp_path):
    def write(name, values):
        (tmp_path / name).write_text("v\n" + "".join(f"{value}\n" for value in values))
        return tmp_path / name

    return write


def test_a_coarse_digit_that_moves_one_way_fails(column):
    tenths = np.random.default_rng(0).integers(1, 9, 500)
    with pytest.raises(EquivalenceError, match=r"an offset of 0\.1"):
        assert_tables_close(column("a.csv", (tenths + 1) / 10), column("b.csv", tenths / 10))


def test_a_tolerance_that_passed_over_integers_says_so(column):
    with pytest.raises(EquivalenceError, match="unless rtol or atol names their column"):
        assert_tables_close(column("a.csv", [101, 5]), column("b.csv", [100, 5]), rtol=0.05)


def test_a_large_quantity_excuses_no_small_one_in_its_column():
    names = ["tokens", "loss", "lr"]
    for steps in (1, 50):
        old = {"metric": names * steps, "value": np.tile(np.float32([2.5e6, 1.5, 1e-4]), steps)}
        new = old | {"value": old["value"] * np.tile(np.float32([1, 1, 1.01]), steps)}
        with pytest.raises(EquivalenceError, match=r"'value'.*row 2"):
            assert_tables_close(new, old)


@pytest.mark.parametrize("kind", [pa.float32(), pa.float64()])
def test_floats_in_lists_and_structs_are_columns_too(kind):
    values = np.random.default_rng(0).normal(size=(50, 4)).astype(kind.to_pandas_dtype())

    def table(rows, order=range(50), tag="a"):
        record = pa.struct({"tag": pa.string(), "logits": pa.list_(kind)})
        cells = pa.array([{"tag": tag, "logits": rows[at].tolist()} for at in order], record)
        return pa.table({"id": list(order), "out": cells})

    old, wrong = table(values), values.copy()
    wrong[7, 2] *= 1.01
    assert assert_tables_close(table(np.nextafter(values, 9), range(49, -1, -1)), old, key="id").passed
    assert assert_tables_close(table(wrong), old, rtol=0.02).passed
    for new, words in (
        (table(wrong), "out.logits[2] of id=7"),
        (table(values[:, :3]), "only expected has out.logits[3] of id=0"),
        (table(values, tag="b"), 'out.tag of id=0: "b" against "a"'),
    ):
        with pytest.raises(EquivalenceError, match=re.escape(words)):
            assert_tables_close(new, old, key="id")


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
