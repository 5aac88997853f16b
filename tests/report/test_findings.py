"""Failures are grouped by cause and kernel in every view. The suite runs once, on a mock GPU."""

import json
import runpy
import subprocess
from importlib.util import find_spec
from xml.etree import ElementTree

import jsonschema
import pytest

from pytest_gpuequiv.model.kernels import KernelSource
from pytest_gpuequiv.report.annotations import annotations
from pytest_gpuequiv.report.files import SCHEMA, from_json, to_json
from pytest_gpuequiv.report.findings import find
from pytest_gpuequiv.report.junit import to_junit
from pytest_gpuequiv.report.kernels import never_launched
from pytest_gpuequiv.report.model import Call, Case, Cell, Report
from tests.conftest import FAKES
from tests.report.samples import TARGETS, awkward_report, located_report
from tests.support import ROOT, Project

TESTS = """
import mock_gpu, pytest
from pytest_gpuequiv import current_target

@pytest.mark.parametrize("size", range(20))
def test_forward(size): mock_gpu.launch_from("./libops.so", "_ZN3ops9attentionILi64EEEvPf", shared=110_000 + size)
@pytest.mark.parametrize("size", range(20))
def test_backward(size): mock_gpu.launch_from("./libops.so", "_ZN3ops9attentionILi32EEEvPf", shared=120_000 + size)
def test_near(): mock_gpu.launch_from("./libops.so", "softmax", shared=98_000)

def test_one(): assert not current_target().card
def test_another(): assert not current_target().card
"""
KERNELS = """
import triton, triton.language as tl

@triton.jit
def store(x): tl.store(x, 1)
@triton.jit
def square(x): return x * x
@triton.jit
def softmax(x): store(x)
@triton.heuristics({})
@triton.jit
def forgotten(x): tl.store(x, 2)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory, mock_gpus):
    project = Project(tmp_path_factory.mktemp("findings") / "project", mock_gpus("90:Mock H100"))
    runpy.run_path(str(FAKES / "mock_gpu.py"))["build_library"](project.path / "libops.so", "sm80 sm90 ptx80")
    project.write("test_it.py", TESTS)
    if find_spec("triton"):
        project.write("test_kernels.py", KERNELS)
    return project


@pytest.fixture(scope="module")
def result(project):
    targets = "--gpuequiv-wrap", "--gpuequiv-modes=native", "--gpuequiv-as=a100,rtx4090"
    views = "--gpuequiv-markdown=r.md", "--junitxml=r.xml"
    env = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(project.path.parent)}
    return project.pytest(*targets, *views, env=env)


def test_one_kernel_is_one_finding(project, result):
    jsonschema.validate(result.report, json.loads(SCHEMA.read_text()))
    found = [(each["kernel"], len(each["tests"]), [*each["texts"]]) for each in result.report["findings"]]
    both = ["sm90/as-a100", "sm90/as-rtx4090"]
    assert found == [("ops::attention", 40, both[1:]), ("", 1, both), ("", 1, both)], result
    for text in (result.out, (project.path / "r.md").read_text()):
        assert "3 findings in 42 failed tests" in text
        assert "needs 120019 bytes" in text.replace(",", "")  # the greatest need
        assert "_ZN" not in text.replace('"_ZN', "")  # but where the test's source is quoted


def test_each_finding_has_one_traceback_and_pytest_counts_all(project, result):
    assert result.out.count(" ended in an error") == 3, result
    assert "left out 39 more tracebacks" in result.out and "42 failed, 1 passed in" in result.out
    assert result.out.count("\nFAILED test_it.py::") == 42
    assert len(ElementTree.parse(project.path / "r.xml").findall(".//failure")) == 42
    assert (project.path / "r.md").read_text().count("```text") == 3


def test_the_table_of_kernels_shows_shares_of_each_cards_limit(result):
    out = " ".join(result.out.split())
    assert "ops::attention (libops.so) ran 72% / - fails 119%! / -" in out, result
    assert "softmax (libops.so) ran 59% / - ran 97%! / -" in out
    assert result.report["kernels"][1]["cards"]["sm90/as-rtx4090"]["shared"] == 98_000


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
def test_a_kernel_that_is_never_launched_is_named_and_helpers_are_not(result):
    assert result.report["unlaunched"] == [{"name": "forgotten", "place": "test_kernels.py:11"}], result
    assert "1 Triton kernel was imported and never launched: forgotten (test_kernels.py:11)." in result.out


def test_github_gets_one_annotation_for_each_finding(result):
    places = [line.partition(",title=")[0] for line in result.out.splitlines() if line.startswith("::")]
    file = "::error file=project/test_it.py"
    assert places == [file, f"{file},line=10", f"{file},line=11"], result


def failing(*reasons, log="", kernels=()):
    """A test of its own function for each reason."""
    cells = [Cell("sm90/ptx", "error", reason, log, {"kernels": list(kernels)}) for reason in reasons]
    return Report(
        TARGETS, [Case(f"t.py::t{n}", "failed", calls=[Call("f", None, [c])]) for n, c in enumerate(cells)]
    )


def test_an_instruments_reason_blames_its_kernel():
    report = failing(
        "quantise (quant.py:41) reads past the end of its argument x (float16, 64×1024): at byte 131,072.",
        "in run 2, quantise (quant.py:41) reads past the end of its argument x (float32, 7): at byte 28.",
        "quantise (quant.py:44) writes past the end of its argument y (int8, 7): at byte 7.",
        "RuntimeError: no tile of 48 fits",
        "RuntimeError: no tile of 96 fits",
        "RuntimeError: CUDA error: an illegal memory access was encountered",
        "RuntimeError: CUDA error: an illegal memory access was encountered",
        kernels=["quantise"],
    )
    found = [(each.kernel, each.line, len(each.tests)) for each in find(report)]
    assert found == [("quantise", 41, 2), ("", 0, 2), ("quantise", 44, 1), ("", 0, 1), ("", 0, 1)]


def test_failures_that_were_not_traced_join_the_launch_and_say_so():
    (finding,) = find(located_report())
    assert (finding.kernel, finding.line, len(finding.tests), finding.untraced) == ("row_sum", 22, 4, 2)
    assert finding.tests[0].endswith("test_layer[1]") and finding.text.startswith("launch 3 of 7")
    assert from_json(to_json(located_report())) == located_report()


@pytest.mark.parametrize("file", ["src/ops/norm.py", "norm.py", "/env/lib/site-packages/ops/norm.py"])
def test_an_annotation_finds_the_kernels_file_and_escapes_its_text(tmp_path, monkeypatch, file):
    (tmp_path / "src/ops").mkdir(parents=True)
    (tmp_path / "src/ops/norm.py").touch()
    subprocess.run("git init -q && git add .", shell=True, cwd=tmp_path, check=True)
    report = located_report(file=file, summary="5% off\n::warning::x")
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    assert annotations(report, tmp_path) == []
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    (line,) = annotations(report, tmp_path)
    title = "gpuequiv%3A sm100/native%2C 4 tests"
    assert line.startswith(
        f"::error file=src/ops/norm.py,line=22,title={title}::5%25 off\\n::warning::x%0AIts grid"
    )


@pytest.mark.parametrize(
    ("seen", "count"), [(["other"], 1), (["scale_0"], 0), ([], 0), ([f"k{n}" for n in range(100)], 0)]
)
def test_no_kernel_is_called_unlaunched_unless_every_launch_was_seen(seen, count):
    assert len(never_launched(failing("", kernels=seen), [KernelSource("scale", "ops.py:3")])) == count


def test_users_text_stays_text_in_junit():
    suite = ElementTree.fromstring(to_junit(awkward_report())).find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["4", "2", "1", "1"]
    assert suite[0].get("name").startswith("</script>") and suite.find(".//img") is None


def test_an_old_recordings_kernels_are_demangled(project):
    report = project.gpuequiv("compare", ROOT / "fixtures/recordings/sm90", "--json").report
    cells = [cell for test in report["tests"] for call in test["calls"] for cell in call["cells"]]
    names = {name for cell in cells for name in cell["evidence"].get("kernels", ())}
    assert "gemm_kernel" in names and not [name for name in names if name.startswith("_Z")]
