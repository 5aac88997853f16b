"""A file as people and programs save it gives the same table as a clean one."""

import bz2
import csv
import gzip
import io
import lzma
import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_gpuequiv import read_table
from pytest_gpuequiv.formats import decoding
from pytest_gpuequiv.formats.tables import delimited
from tests.tables.helpers import write

CLEAN = "p,origin,mode,avg_v(mph)\n0,4019009287,car,64\n1,65307354,bus,44.5\n2,7,van,-1250.25\n"
TABLE = {
    "p": [0, 1, 2],
    "origin": [4019009287, 65307354, 7],
    "mode": ["car", "bus", "van"],
    "avg_v(mph)": [64.0, 44.5, -1250.25],
}
HEADER, BODY = CLEAN.split("\n", 1)
SEMICOLONS = CLEAN.replace(",", ";")
DIALECTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": SEMICOLONS,
    "bars": CLEAN.replace(",", " | "),
    "colons": CLEAN.replace(",", ":"),
    "spaces": CLEAN.replace(",", " "),
    "aligned": "  " + CLEAN.replace(",", " \t   ").replace("\n", "  \n   "),
    "space after comma": CLEAN.replace(",", ", "),
    "quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "quoted after a space": '"' + CLEAN.replace(",", '", "').replace("\n", '"\n"')[:-1],
    "decimal commas": SEMICOLONS.replace(".", ","),
    "decimal commas and spaces": CLEAN.replace(",", " ").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("44.5", '"44,5"').replace("-1250.25", '"-1250,25"'),
    "thousands commas": CLEAN.replace("-1250.25", '"-1,250.25"').replace("65307354", '"65,307,354"'),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1250", "1.250"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("1250", "1\u00a0250"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr cr lf": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN[:-1],
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be, no bom": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "gzip in two members": gzip.compress(CLEAN[:40].encode()) + gzip.compress(CLEAN[40:].encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "rows of separators": CLEAN + ",,,\n,,,\n",
    "comments": '# run 3, "gpu 0\n' + CLEAN.replace("\n1,", "\n# a, b, c, d\n#9,9,car,9\n1,") + "#done",
    "many comments": "# setting = 1\n" * 30_000 + CLEAN,
    "commented header": f"# made by sim\n# {CLEAN}",
    "hash on the header": f"#{CLEAN}",
    "title": f"Trips of run 3\n{CLEAN}",
    "title with commas": f"Trips, morning peak, 2024\n\n{CLEAN}",
    "spreadsheet title": f"Trips,,,\nExported,2024-01-02,,\n,,,\n{CLEAN}",
    "details above": f"Run: 3\nGPU: NVIDIA H200\nSeed: 1\n\n{CLEAN}",
    "sep line": f"sep=;\n{SEMICOLONS}",
    "padded names": HEADER.replace(",", " ,  ") + " \n" + BODY,
    "separator ends every line": CLEAN.replace("\n", ",\n"),
    "separator ends the rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "separator ends the header": HEADER + ",\n" + BODY,
    "fortran": CLEAN.replace(",64", ",6.4D+01").replace("44.5", "0.445d2"),
    "signs": CLEAN.replace(",7,", ",+7,").replace("-", "\u2212"),
}


@pytest.mark.parametrize("name", DIALECTS)
def test_dialect(tmp_path, name):
    table = read_table(write(tmp_path, DIALECTS[name]))
    assert table.equals(pa.table(TABLE)), table


@pytest.mark.parametrize("name", DIALECTS)
def test_dialect_across_block_ends(tmp_path, monkeypatch, name):
    monkeypatch.setattr(decoding, "_CHUNK", 7)
    monkeypatch.setattr(delimited, "_FAST_BLOCK", 48)
    assert read_table(write(tmp_path, DIALECTS[name])).equals(pa.table(TABLE))


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (
            "p:route:distance\n7:[12,40,41]:812.5\n8:[]:0\n9:[3,]:10\n",
            {"p": [7, 8, 9], "route": ["[12,40,41]", "[]", "[3,]"], "distance": [812.5, 0, 10]},
        ),
        ("7:[12,40,41]:812.5\n", {"column_1": [7], "column_2": ["[12,40,41]"], "column_3": [812.5]}),
        ("p,route\n7,[12, 40]\n8,[[1,2],[3]]\n", {"p": [7, 8], "route": ["[12, 40]", "[[1,2],[3]]"]}),
        ("13\n12.5\n0\n", {"column_1": [13, 12.5, 0]}),
        ("Edge speeds\n\n13\n12.5\n", {"column_1": [13, 12.5]}),
        ("edge speed\n13\n12.5\n1\n", {"edge speed": [13, 12.5, 1]}),
        ("# speeds\n13\n12.5\n", {"column_1": [13, 12.5]}),
        ('x\n1.5\n""\n2\n', {"x": [1.5, None, 2]}),
        ("1,5;2,5\n3,25;4\n", {"column_1": [1.5, 3.25], "column_2": [2.5, 4]}),
        ("1,5 2,5\n3,25 4,5\n", {"column_1": [1.5, 3.25], "column_2": [2.5, 4.5]}),
        ("1,5\n3,25\n", {"column_1": [1, 3], "column_2": [5, 25]}),
        ("city\nNew York\nSan Jose\nLos Angeles\n", {"city": ["New York", "San Jose", "Los Angeles"]}),
        ("at\n12:30:01\n12:30:02\n", {"at": ["12:30:01", "12:30:02"]}),
        ("road name\tv\nRoute 66\t5\n", {"road name": ["Route 66"], "v": [5]}),
        ('road v\n"Route  66"   5\n', {"road": ["Route  66"], "v": [5]}),
        ("colour,n\n#ff0000,1\n#00ff00,2\n", {"colour": ["#ff0000", "#00ff00"], "n": [1, 2]}),
        ("x,n\n#N/A,1\n2,2\n", {"x": [None, 2], "n": [1, 2]}),
        ('n,note\n1,"a\n\n# b,""c"""\n2,5" pipe\n', {"n": [1, 2], "note": ['a\n\n# b,"c"', '5" pipe']}),
        (",x\n0,1.5\n1,2.5\n", {"column_1": [0, 1], "x": [1.5, 2.5]}),
        ("land,n\nNA,NA\nFR,1\n,2\n", {"land": ["NA", "FR", None], "n": [None, 1, 2]}),
        ("ok,n\nTrue,1\nfalse,2\n,3\n", {"ok": [True, False, None], "n": [1, 2, 3]}),
        ("h\n0xFFFFFFFFFFFFFFFF\n0x1\n", {"h": ["0xFFFFFFFFFFFFFFFF", "0x1"]}),
        ("h\n00123456\nab12cd34\nffee0011\n", {"h": ["00123456", "ab12cd34", "ffee0011"]}),
        ("x\n1.0+100\n1.#INF\n-inf\n", {"x": [1e100, math.inf, -math.inf]}),
        ("a,b\n", {"a": [], "b": []}),
    ],
)
def test_layout(tmp_path, content, columns):
    assert read_table(write(tmp_path, content)).to_pydict() == columns


def test_every_spelling_of_nan(tmp_path):
    table = read_table(write(tmp_path, "nan\n-nan\nNaN\n-nan(ind)\n-1.#IND\n1\n"))
    assert np.isnan(table["column_1"].to_numpy()).tolist() == [True] * 5 + [False]


def test_savetxt(tmp_path):
    data = np.random.default_rng(0).standard_normal((5, 3))
    np.savetxt(tmp_path / "a.txt", data, header="x y z")
    assert read_table(tmp_path / "a.txt").to_pydict() == dict(zip("xyz", data.T.tolist(), strict=True))


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    rows=st.lists(
        st.tuples(
            st.integers(-(2**63), 2**63 - 1),
            st.text('ab ,;\t"\n#[]:é', max_size=8).map(lambda text: f"x{text}y"),
            st.floats(allow_nan=False),
        ),
        min_size=1,
        max_size=8,
    ),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_python_writes_is_read_back(tmp_path_factory, rows, separator, quoting, encoding):
    file = io.StringIO()
    csv.writer(file, delimiter=separator, quoting=quoting).writerows([("id", "note", "x"), *rows])
    table = read_table(write(tmp_path_factory.getbasetemp(), file.getvalue().encode(encoding)))
    assert [tuple(row.values()) for row in table.to_pylist()] == rows
