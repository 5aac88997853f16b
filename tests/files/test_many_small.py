"""The short ways through small tables and lone numbers give what the long ways give."""

import json
import os

import numpy as np
import pytest

from pytest_gpuequiv import EquivalenceError, assert_files_close, read_table
from pytest_gpuequiv.compare.defaults import MANY_PARTS, use_limits
from pytest_gpuequiv.compare.files import one_file
from pytest_gpuequiv.formats.tables import delimited
from tests.files.helpers import failure, pair, verdict, write

HEADERS = [
    "a,b",
    "a b, c (m/s)",
    "1,2",
    "a,2",
    "a,",
    "a,NA",
    "a,nan",
    "// a,b",
    "//a,b",
    "a,a",
    "a,b\r",
    "1.5,2",
    "12,05",
]
CELLS = ["0", "-0", "007", "12", "1.234", "1.50", "-2.5e-07", "1E17", "123456789012345", "0.0000120", "1e99"]
ODD_CELLS = ["+5", ".5", "5.", "1e", "-", "", "nan", "1.0-100", "1.2.3", "0x10", " 1", "1_0", "1e400"]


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
    bodies += [[["1", "2.5"], ["3", cell]] for cell in CELLS + ODD_CELLS]
    bodies += [
        [["1", "1.5"]] * rows + [["2.50", "2.500"]] for rows in (197, 198, 199, 200)
    ]  # the sample ends between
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


FORMATS = ["%.9g", "%g", "%.3e", "%.6e", "%.8e", "%.12e", "%.18e", "%.2f", "%.6f", "%.12f", "%.17g", "%d"]


def draw_column(rng, rows):
    """Actual and expected, of either float type, with an error from far under its limits to far over them."""
    dtype = rng.choice(["float32", "float64"])
    expected = [
        rng.normal(size=rows) * 10.0 ** rng.integers(-12, 12),
        rng.normal(size=rows),
        rng.uniform(1, 2, rows),
        np.logspace(0, -rng.integers(1, 12), rows),
        np.round(rng.normal(size=rows), 2),
        np.where(rng.random(rows) < 0.3, rng.choice([0, -999, 1e9]), rng.normal(size=rows)),
    ][rng.integers(6)].astype(dtype)
    size = np.finfo(rng.choice([dtype, dtype, dtype, "float32"])).eps * rng.choice(
        [0, 1, 1, 10, 90, 300, 3000]
    )
    direction = [rng.normal(size=rows), rng.normal(size=rows), 1, np.arange(rows) == rows - 1][
        rng.integers(4)
    ]
    scale = expected if rng.random() < 0.7 else np.abs(expected).mean()
    return (expected + size * direction * scale).astype(dtype), expected


def draw_csv(rng):
    rows, spelling = rng.choice([1, 2, 9, 60, 300, 1100]), rng.choice(FORMATS)
    sides = np.array([draw_column(rng, rows) for _ in range(2)], float).transpose(1, 2, 0)
    header = rng.choice(["a,b\n", ""])
    return [header + "".join(f"{spelling},{spelling}\n" % tuple(row) for row in side) for side in sides]


def draw_json(rng):
    odd = [None, True, 1, 1.0, 2**60, "a", [], {}, float("nan"), float("inf"), 0.0, -0.0, 1e-320]
    extras = [odd[rng.integers(len(odd))] for _ in range(2)]
    extras[0] = extras[rng.random() < 0.8 and 1]
    forms = [list, lambda values: {f"x{at}": value for at, value in enumerate(values)}, lambda values: []]
    form, sides = forms[rng.integers(3)], draw_column(rng, rng.choice([1, 3, 40]))
    return [
        json.dumps({"v": form(side.tolist()), "odd": extra})
        for side, extra in zip(sides, extras, strict=True)
    ]


def verdict_or_error(paths):
    try:
        return assert_files_close(*paths).verdict
    except EquivalenceError:
        return "differs"
    except ValueError as error:
        return str(error)


@pytest.mark.filterwarnings("ignore::pytest_gpuequiv.LooseToleranceWarning")
@pytest.mark.parametrize(("draw", "name"), [(draw_csv, "a.csv"), (draw_json, "a.json")])
def test_a_quick_pass_is_a_pass_of_the_full_check(draw, name, tmp_path, monkeypatch):
    quick_pass, answers = one_file.quick_pass, []
    for seed in range(400):
        paths = pair(tmp_path, *draw(np.random.default_rng(seed)), name)
        monkeypatch.setattr(one_file, "quick_pass", lambda *_, **__: None)
        answers.append(quick_pass(*(path.read_bytes() for path in paths), is_csv=name == "a.csv"))
        assert answers[-1] is None or answers[-1].verdict == verdict_or_error(paths), seed
    assert sum(answer is not None and answer.verdict == "close" for answer in answers) > 20


WORDS = [
    "x",
    "a.b-1",
    "e5",
    "true",
    "NA",
    "na",
    "Inf",
    "infinity",
    "nano",
    "None",
    "NULL",
    "1x",
    "a b",
    "1-2.5",
]


@pytest.mark.parametrize("header", ["a,b", "a b, c (m/s)", "1.5,2", "a,b,c"])
def test_equal_bytes_pass_quickly_only_where_the_full_check_passes(header, tmp_path, monkeypatch):
    quick_pass, passes = one_file.quick_pass, 0
    monkeypatch.setattr(one_file, "quick_pass", lambda *_, **__: None)
    for cell in [*CELLS, *ODD_CELLS, *WORDS, "9007199254740993", "1e999", "1,5"]:
        for other in ("2.5", "word", cell):
            for rows in ([cell], [other, cell], [cell, other, other]):
                text = header + "\n" + "".join(f"{each},1.5\n" for each in rows)
                if quick_pass(text.encode(), text.encode(), is_csv=True):
                    passes += 1
                    assert verdict_or_error(pair(tmp_path, text, text, "a.csv")) == "identical", text
    assert passes > 50 or header == "a,b,c"


def test_a_column_of_few_digits_is_judged_with_its_bias(tmp_path):
    """Each gap is within float32's rounding, but most values are a last digit higher."""
    expected = np.random.default_rng(0).integers(70_000, 90_000, 100)
    texts = ("a,b\n" + "".join(f"{n / 100:g},1\n" for n in side) for side in (expected + 1, expected))
    assert one_file.quick_pass(*(text.encode() for text in texts), is_csv=True) is None


@pytest.mark.parametrize("name", ["a.tsv", "a.txt"])
def test_a_file_that_was_equal_is_read_again(name, tmp_path):
    text = {"a.tsv": "a\tb\n1\t%d\n", "a.txt": '{"a": %d}'}[name]
    actual, expected = pair(tmp_path, text % 2, text % 2, name)
    assert verdict(actual, expected) == "identical"
    written = actual.stat().st_mtime_ns
    os.utime(write(actual, text % 3), ns=(written, written))
    assert verdict(actual, expected) == "differs"


def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "a.csv")
    with pytest.raises(ValueError, match="a pipe or a device"):
        assert_files_close(tmp_path / "a.csv", write(tmp_path / "b.csv", "a,b\n1,2\n"))


def test_a_header_without_its_huge_array_is_a_damaged_file(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (2**50,)}
        )
    with pytest.raises(ValueError, match="far smaller than its header says"):
        assert_files_close(tmp_path / "a.npy", tmp_path / "a.npy")
