"""Never a silent misread: late changes of type, long ids, and files that are cut short or ambiguous."""

import gzip
import re

import pyarrow as pa
import pytest

from pytest_gpuequiv import read_table
from tests.tables.helpers import write

MANY = 1_000_000


@pytest.mark.parametrize(("separator", "last"), [(",", "44.5"), (";", "44,5"), (" ", "4.45D+01")])
def test_a_column_turns_to_fractions_a_million_rows_in(tmp_path, separator, last):
    content = f"p{separator}steps\n" + f"1{separator}64\n" * MANY + f"2{separator}{last}\n"
    table = read_table(write(tmp_path, content))
    assert table.schema.types == [pa.int64(), pa.float64()]
    assert table.num_rows == MANY + 1
    assert table["steps"][0].as_py() == 64 and table["steps"][-1].as_py() == 44.5


@pytest.mark.parametrize("gap", [0, 100_000])
@pytest.mark.parametrize(
    ("first", "last", "values"),
    [
        ("1", 2**63 - 1, [1, 2**63 - 1]),
        ("1", 2**64 - 1, [1, 2**64 - 1]),
        ("-1", 2**64 - 1, ["-1", str(2**64 - 1)]),
        ("1", 2**100 + 1, ["1", str(2**100 + 1)]),
        ("nan", 2**60 + 1, [None, 2**60 + 1]),
        ("1.0", f"{2**60 + 1}.0", [1, 2**60 + 1]),
        ("", 2**60 + 1, [None, 2**60 + 1]),
    ],
)
def test_long_ids_keep_every_digit(tmp_path, gap, first, last, values):
    ids = read_table(write(tmp_path, f"id,x\n{first},1\n" + "5,1\n" * gap + f"{last},1\n"))["id"]
    assert [ids[0].as_py(), ids[-1].as_py()] == values


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b,c\n1,2,3\n4,5,6\n7,8", "line 4 has 2 fields, not 3: the row may be cut short"),
        ("a,b,c\n1,2", "line 1 has 3 fields and the rows below have 2"),
        ("a,b\n1", "line 1 has 2 fields and the rows below have 1"),
        ("a;b\n1", "line 1 has 2 fields and the rows below have 1"),
        ("a,b\n1,2\n3,4\n5,", "line 4 has no line end"),
        ("a,b\n1,2.50\n3,4.25\n5,6.2", "line 4 has no line end, and its last value '6.2' is shorter"),
        ("p:d\n" + "1:812.5\n" * 30 + "2:81", "line 32 has no line end"),
        ("p:route\n1:[1,2]\n2:[3,4]\n3:[5,", "line 4 has no line end"),
        ("a,b\n1,2.5\n3,1e", "line 3 has '1e' among the numbers of the column 'b'"),
        ('a,b\n1,"x"\n2,"y\n3,z\n', "line 3 opens a quote that is never closed"),
        ("a,b\n1,2\n3,4\n" + "\0" * 9, "line 4 holds a NUL byte"),
        (gzip.compress(b"a,b\n" + b"1,2\n" * 999, mtime=0)[:-12], "damaged or cut short"),
        ("a,b\n1,2\n".encode("utf-16")[:-1], "not utf-16 text, or is cut short"),
        ("a,b\n1,2\n3,4,5\n6,7\n8,9\n", "line 3 has 3 fields, not 2"),
        ("a,b\n1,2,5\n3,4,5\n", "line 1 has 2 fields and the rows below have 3"),
        ("a,b\nx,y,z\nu,v,w\n", "line 1 has 2 fields and the rows below have 3"),
        ("3\n1,2,3\n4,5,6\n", "line 1 has 1 field"),
        ("speed\n12,5\n13,25\n", 'decimal=","'),
        ("12,5\n13,05\n", "line 2 has '13,05', which may be one number or two"),
        ("a;b\n1;1,234\n2;5,678\n", "line 2 has '1,234', which may mean 1.234 or 1234"),
        ("a;b\n1,5;1.234\n2,5;5.678\n", "line 2 has '1.234', which may mean"),
        ("a;b\n1;1,5\n2;2.5\n3;3.5\n", "line 2 has '1,5' among the numbers"),
        ("t,v\ns,m/s\n1,2\n3,4\n", "line 2 has 's' among the numbers of the column 't'"),
        ("a,b\n1,2\n3,4\na,b\n5,6\n", "line 4 has 'a' among the numbers"),
        ("*****\n1.5\n2.5\n", "line 1 has '*****' among the numbers"),
        ("a,b\n" + "1,2\n" * 200_000 + "# c\n3,oops\n", "line 200,003 has 'oops' among the numbers"),
        (f"id\n1.5\n{2**60 + 1}\n", f"line 3 has {2**60 + 1} in the column 'id', which also holds fractions"),
        (f"id\n{2**60 + 1}\n" + "1\n" * 200_000 + "1.5\n", f"line 2 has {2**60 + 1} in the column 'id'"),
        ("a,a\n1,2\n", "line 1 names the column 'a' twice"),
        ("n,unit\n1,µm\n".encode("cp1252"), "line 2 is not UTF-8 (byte 0xb5): name its encoding"),
        ("", "the file is empty"),
        (",,\n,,\n", "only separators"),
        (b"PK\x03\x04rest", "a zip archive or a workbook"),
        (b"PAR1\x15\x04rest", "the Parquet file is damaged or cut short"),
        (b"ARROW1\0\0rest", "the Arrow file is damaged or cut short"),
        ('[{"a": 1}]', "write one object on each line"),
        ('{"a": 1}\n{"a": 2', "line 2 is not a whole JSON object"),
        ('{"a": 1}\n{"a": "x"}\n', "line 2 has 'x' for 'a', which was a number until then"),
        ('{"a": 1, "a": 2}\n', "the key 'a' twice"),
        (f'{{"a": 1.5}}\n{{"a": {2**60 + 1}}}\n', f"line 2 has {2**60 + 1} for 'a'"),
        (",".join(["1"] * 20_001) + "\n", "20,001 columns, and the limit is 20,000"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_the_message_names_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=rf"table\.csv: .*{re.escape(message)}"):
        read_table(write(tmp_path, content))


def test_an_endless_line_is_refused(tmp_path):
    with pytest.raises(ValueError, match="line 2 is longer than 16 MiB"):
        read_table(write(tmp_path, b"a\n" + b"1" * (17 << 20)))


@pytest.mark.parametrize(
    ("content", "options", "columns"),
    [
        ("speed\n12,5\n13\n", {"decimal": ","}, {"speed": [12.5, 13]}),
        ("a;b\n1;1,234\n", {"decimal": ","}, {"a": [1], "b": [1.234]}),
        ("a;b\n1;1,234\n", {"decimal": "."}, {"a": [1], "b": [1234]}),
        ("3\n1,2\n4,5\n", {"skip": 1, "names": ["x", "y"]}, {"x": [1, 4], "y": [2, 5]}),
        ("name,2020\nfoo,1\n", {"header": True}, {"name": ["foo"], "2020": [1]}),
        ("x\ny\n", {"header": False}, {"column_1": ["x", "y"]}),
        ("a~b\n1~2\n", {"separator": "~"}, {"a": [1], "b": [2]}),
        ("a,b c\n1,2 3\n", {"separator": "whitespace", "text": "a,b"}, {"a,b": ["1,2"], "c": [3]}),
        ("zip,n\n00501,1\n", {"text": "zip"}, {"zip": ["00501"], "n": [1]}),
        ("a,b,c\n1,2,3\n", {"columns": ["c", "a"]}, {"c": [3], "a": [1]}),
        ("a,b\n1,\n,2\n,\n", {"columns": "a"}, {"a": [1, None]}),
        ("n,unit\n1,µm\n".encode("cp1252"), {"encoding": "cp1252"}, {"n": [1], "unit": ["µm"]}),
    ],
)
def test_an_option_settles_it(tmp_path, content, options, columns):
    assert read_table(write(tmp_path, content), **options).to_pydict() == columns


@pytest.mark.parametrize(
    "options",
    [
        {"separator": "ab"},
        {"decimal": ";"},
        {"encoding": "klingon"},
        {"header": 0},
        {"skip": -1},
        {"names": ["x"]},
        {"text": "nope"},
        {"columns": [0]},
        {"columns": ["nope"]},
    ],
)
def test_a_wrong_option_is_named(tmp_path, options):
    with pytest.raises((ValueError, TypeError), match=f"{next(iter(options))}="):
        read_table(write(tmp_path, "a,b\n1,2\n"), **options)


def test_a_path_that_is_no_file(tmp_path):
    with pytest.raises(ValueError, match="a folder"):
        read_table(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"nope\.csv"):
        read_table(tmp_path / "nope.csv")
