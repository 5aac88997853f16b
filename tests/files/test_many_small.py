"""The short ways through small tables and lone numbers give what the long ways give."""

import json

import numpy as np
import pytest

from pytest_gpuequiv import read_table
from pytest_gpuequiv.compare.defaults import MANY_PARTS, use_limits
from pytest_gpuequiv.formats.tables import delimited
from tests.files.helpers import failure, pair, verdict, write

HEADERS = ["a,b", "a b, c (m/s)", "1,2", "a,2", "a,", "a,NA", "a,nan", "// a,b", "//a,b", "a,a", "a,b\r"]
CELLS = ["0", "-0", "007", "12", "1.234", "1.50", "-2.5e-07", "1E17", "123456789012345", "0.0000120", "1e99"]


def read_or_refuse(path):
    try:
        table = read_table(path)
    except ValueError as error:
        return str(error)
    return repr(table.to_pydict()), [(field.type, field.metadata) for field in table.schema]


@pytest.mark.parametrize("header", HEADERS)
def test_a_plain_table_reads_as_any_other(header, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    bodies = [rng.choice(CELLS, (rows, 2)).tolist() for rows in (1, 1, 1, 2, 2, 3, 30)]
    bodies += [[["1", "1.5"]] * rows + [["2.50", "2.500"]] for rows in (198, 199)]  # the sample ends between
    for body in bodies:
        path = write(tmp_path / "a.csv", header + "\n" + "".join(",".join(row) + "\n" for row in body))
        short = read_or_refuse(path)
        with monkeypatch.context() as patch:
            patch.setattr(delimited, "_TINY", 0)
            assert short == read_or_refuse(path)


def named(tmp_path, actual, expected):
    others = {name: 0.1 + index for index, name in enumerate("abcdefg")}
    return pair(tmp_path, *(json.dumps({**side, **others}) for side in (actual, expected)), "out.json")


def test_one_lone_number_decides_among_those_that_pass(tmp_path):
    near, exact = {"x": 0.1 + 0.2, "y": 1 / 3 + 1e-14}, {"x": 0.3, "y": 1 / 3}
    assert verdict(*named(tmp_path, exact, exact)) == "identical"
    assert verdict(*named(tmp_path, near, exact)) == "close"
    assert "x: 0.30000000000000004 against 0.3" in failure(*named(tmp_path, near, exact), exact="x")
    assert verdict(*named(tmp_path, near | {"z": 1 / 7 + 1e-9}, exact | {"z": 1 / 7})) == "differs"
    assert verdict(*named(tmp_path, near | {"n": 10**15 + 1}, exact | {"n": 10**15})) == "differs"
    assert verdict(*named(tmp_path, near | {"z": np.nan}, exact | {"z": np.nan})) == "differs"
    with use_limits({"float64": {"rtol": 0}}):
        assert verdict(*named(tmp_path, near, exact)) == "differs"


def test_one_wrong_file_among_many_is_found(tmp_path):
    values = np.random.default_rng(0).normal(size=(20, 2)).astype(np.float32)

    def save(name, actual):
        texts = ("a,b\n" + "".join(f"{a:.9g},{b:.9g}\n" for a, b in side) for side in (actual, values))
        pair(tmp_path, *texts, name)

    for index in range(MANY_PARTS + 1):
        save(f"{index}.csv", np.nextafter(values, 9))
    assert verdict(tmp_path / "new", tmp_path / "old") == "close"
    save("7.csv", values * np.float32(1 + 1e-4))
    assert "7.csv" in failure(tmp_path / "new", tmp_path / "old")
