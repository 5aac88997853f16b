import argparse
import json
import math
import os
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from pytest_gpuequiv.cli.output import add_report_arguments, finish
from pytest_gpuequiv.compare.result import Comparison, ErrorMap, Measure
from pytest_gpuequiv.report import model
from pytest_gpuequiv.report.files import SCHEMA, from_json, to_json, write_reports
from tests.report.samples import UNWRITTEN, awkward_report, suite

schema = json.loads(SCHEMA.read_text())
ROOT = Path(__file__).parents[2]


def test_json_is_strict_and_meets_the_schema():
    document = json.loads(to_json(awkward_report()), parse_constant=pytest.fail)
    jsonschema.validate(document, schema)
    json.dumps(document, ensure_ascii=False).encode()  # raises on a lone surrogate, as strict parsers do
    assert (document["format"], document["version"], document["passed"]) == ("gpuequiv-report", 1, False)
    leaf = document["tests"][0]["calls"][0]["cells"][1]["judgements"][0]["comparison"]["parts"][0]
    assert [measure["observed"] for measure in leaf["measures"]] == ["NaN", 2**63 + 1, "-Infinity"]


def test_the_schema_refuses_a_wrong_document():
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(json.loads(to_json(suite(1, 0)).replace('"close"', '"fine"')), schema)


def test_the_schema_names_every_field_and_verdict_of_the_model():
    kinds = {"target": model.TargetInfo, "test": model.Case, "call": model.Call, "cell": model.Cell}
    kinds |= {"judgement": model.Judgement, "rate": model.Rate}
    kinds |= {"comparison": Comparison, "measure": Measure, "error_map": ErrorMap}
    for name, kind in kinds.items():
        assert set(schema["$defs"][name]["properties"]) == {field.name for field in fields(kind)}
    assert set(schema["properties"]) == {"format", "version", "passed", "findings", "kernels"} | {
        f.name for f in fields(model.Report)
    }
    assert schema["$defs"]["cell"]["properties"]["verdict"]["enum"] == list(model.VERDICTS)


def test_json_reads_back():
    assert from_json(to_json(suite(3, 2))) == suite(3, 2)
    report = awkward_report("NaN")  # as text, it must stay text
    read = from_json("\ufeff" + to_json(report))
    assert to_json(read) == to_json(report) and read.title == "NaN"
    (written_measures, read_measures) = (
        each.tests[0].calls[0].cells[1].judgements[0].comparison.parts[0].measures for each in (report, read)
    )
    assert repr(read_measures) == repr(written_measures)


def test_numpy_values_in_evidence_are_written():
    report = suite(1, 0)
    report.tests[0].calls[0].cells[0].evidence = {"launches": np.int64(3), "share": np.float32(math.nan)}
    assert from_json(to_json(report)).tests[0].calls[0].cells[0].evidence == {"launches": 3, "share": "NaN"}


def test_fields_of_a_later_release_are_ignored():
    document = json.loads(to_json(suite(1, 1)), object_hook=lambda item: {**item, "new": "1"})
    assert from_json(json.dumps(document)).tests[1].verdicts() == suite(1, 1).tests[1].verdicts()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"kernels": []}', '"ti', "cut short"),
        ('"format"', '"kind"', "not a gpuequiv report"),
        ('"version": 1', '"version": 2', "version=2"),
        ('"cells"', '"sells"', "'cells' is missing"),
        ('"verdict": "close"', '"verdict": "fine"', r"'fine'.*tests\[0\].*verdict"),
        ('"outcome": "passed"', '"outcome": 1', r"tests\[0\].outcome"),
        ('"observed": 3.1e-07', '"observed": "much"', "damaged"),
    ],
)
def test_a_bad_file_is_named_as_such(old, new, message):
    with pytest.raises(ValueError, match=message):
        from_json(to_json(suite(1, 0)).replace(old, new))


def test_every_view_is_written_into_new_folders_as_utf8(tmp_path):
    paths = {view: tmp_path / view / "deep" / "report" for view in ("json", "markdown", "html")}
    write_reports(awkward_report(), **paths)
    assert all(r"\udcff" in path.read_text(encoding="utf-8") for path in paths.values())


def test_one_bad_path_does_not_cost_the_other_views(tmp_path):
    with pytest.raises(OSError, match="cannot write the report"):
        write_reports(suite(1, 0), json=tmp_path, markdown=tmp_path / "report.md")
    assert (tmp_path / "report.md").exists()


def python(code, **env):
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=os.environ | env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def test_no_view_imports_numpy_and_only_html_imports_jinja(tmp_path):
    code = f"""
import sys, pathlib, pytest_gpuequiv.cli.output, pytest_gpuequiv.report.saving as saving
import tests.report.samples as samples
for view in ("json", "markdown", "html"):
    paths = dict.fromkeys(("json", "markdown", "html")) | {{view: pathlib.Path({str(tmp_path)!r}, view)}}
    saving.write_or_explain(samples.suite(1, 1), *paths.values())
    print(*sorted({{"numpy", "jinja2"}} & set(sys.modules)))
"""
    assert python(code).splitlines() == ["", "", "jinja2"]


def arguments(*argv):
    parser = argparse.ArgumentParser()
    add_report_arguments(parser)
    parser.add_argument("--json", action="store_true")
    return parser.parse_args(argv)


def test_a_verb_prints_failures_then_the_summary(tmp_path, capsys):
    assert finish(suite(2, 1), arguments("--html", str(tmp_path / "r.html"))) == 1
    out = capsys.readouterr().out
    assert out.startswith("FAILED tests/test_ops.py::test_bad[0]\n") and UNWRITTEN in out
    assert out.endswith("1 failed, 2 passed on 4 targets\n") and (tmp_path / "r.html").exists()


def test_a_verb_prints_nothing_but_json_if_asked(capsys):
    assert finish(suite(2, 0), arguments("--json")) == 0
    assert from_json(capsys.readouterr().out) == suite(2, 0)


@pytest.mark.parametrize(("argv", "shown"), [((), 20), (("--verbose",), 60)])
def test_a_verb_cuts_a_long_list_of_failures(argv, shown, capsys):
    report = suite(0, 60)
    for number, test in enumerate(report.tests):
        test.id = f"test_bad{number // 2}[{number}]"  # two tests to a finding
    finish(report, arguments(*argv))
    assert capsys.readouterr().out.count("1 of 3 targets differs") == shown


def test_a_verb_prints_to_an_ascii_terminal():
    code = "from tests.report.test_files import *; finish(suite(0, 1), arguments())"
    assert r"4096\xd764" in python(code, PYTHONIOENCODING="ascii")
