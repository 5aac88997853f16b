"""A wrapped suite's recording from commit 0ca7571 opens, and is judged by what it holds."""

import shutil

from tests.support import ROOT

RECORDING = ROOT / "fixtures/recordings/wrapped"


def test_it_gives_the_verdicts_that_it_gave(project):
    result = project.gpuequiv("compare", RECORDING, "--json")
    outcomes = {test["id"].rpartition("::")[2]: test["outcome"] for test in result.report["tests"]}
    assert outcomes == {
        "test_kinds": "passed",
        "test_softmax[1000]": "failed",
        "test_softmax[1024]": "passed",
    }
    assert result.verdicts("test_softmax[1000]")["cpu/baseline"] == "differs", result
    assert result.verdicts("test_kinds")["cpu/baseline"] == "close"


def test_it_is_the_baseline_of_a_live_run(project):
    shutil.copytree(ROOT / "examples/host_suite", project.path, dirs_exist_ok=True)
    result = project.pytest("--gpuequiv-wrap", "--gpuequiv-archs=cpu", f"--gpuequiv-golden={RECORDING}")
    assert result.verdicts("test_softmax[1024]")["cpu/baseline"] == "close", result
    assert result.verdicts("test_softmax[1000]")["cpu/baseline"] == "differs"
    assert "golden" in result.test("test_softmax[1000]")["calls"][0]["baseline"]
