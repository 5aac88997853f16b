"""A recording from a real sm90 GPU, in format version 1, still opens whole."""

import shutil

from tests.support import ROOT

RECORDING = ROOT / "fixtures/recordings/sm90"


def test_its_own_checks_pass(project):
    result = project.gpuequiv("compare", RECORDING, "--archs=sm90", "--json")
    assert result.code == 0 and [test["outcome"] for test in result.report["tests"]] == ["passed"] * 6, result
    native, jit = (cell["evidence"] for cell in result.cells("test_gemm").values())
    assert (native["jit"], jit["jit"]) == (False, True)


def test_it_catches_a_bug_in_a_cpu_twin(project):
    shutil.copytree(ROOT / "reference_kernels", project.path / "reference_kernels")
    flags = ["--gpuequiv-archs=cpu", f"--gpuequiv-golden={RECORDING}"]
    result = project.pytest("reference_kernels", *flags, env={"PLANT_BUG": "wrong_scale"})
    assert [test["outcome"] for test in result.report["tests"]].count("passed") == 5, result
    assert result.test("test_softmax")["calls"][0]["baseline"] == "sm90/native"
    assert result.verdicts("test_softmax")["cpu/baseline"] == "differs"
