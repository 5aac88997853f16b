"""The other ways in which a driver says that code did not load, on the mock driver."""

import pytest

from pytest_gpuequiv.execution.diagnosis import settle
from pytest_gpuequiv.hardware.platforms import CUDA
from pytest_gpuequiv.model.devices import Device
from pytest_gpuequiv.model.events import Note
from pytest_gpuequiv.model.evidence import Evidence
from pytest_gpuequiv.model.results import Run
from pytest_gpuequiv.model.targets import Target

TESTS = """
import ctypes, mock_gpu

def judge(gpuequiv, function, *args, **options):
    gpuequiv.using(**options).run(function, *args).assert_each(lambda output: None)

def look_up(must_exist):
    mock_gpu.launch()
    if mock_gpu.cuda().cuModuleGetFunction(ctypes.byref(ctypes.c_void_p()), None, b"absent") and must_exist:
        raise RuntimeError("named symbol not found")

def test_wrong_arch(gpuequiv): judge(gpuequiv, mock_gpu.launch_unchecked, "FAT sm86")
def test_no_ptx(gpuequiv): judge(gpuequiv, mock_gpu.launch_unchecked, "FAT sm90")
def test_optional_name(gpuequiv): judge(gpuequiv, look_up, False)
def test_nested(gpuequiv): judge(gpuequiv, mock_gpu.launch_unchecked, "FAT sm90 ptx90 devrt")
def test_nested_named(gpuequiv):
    judge(gpuequiv, mock_gpu.launch_unchecked, "FAT sm90 ptx90 devrt", modes="native,ptx")
def test_misspelt(gpuequiv): judge(gpuequiv, look_up, True)
"""


@pytest.fixture(scope="module", params=[None, "/another/tool.so"], ids=["probe", "log"])
def result(request, suite, mock_gpus):
    env = mock_gpus("90:Mock H100") | {"MOCK_CUDA": "12090", "CUDA_INJECTION64_PATH": request.param}
    return suite(TESTS, env=env)


@pytest.mark.parametrize(
    ("name", "outcome", "verdicts", "reason"),
    [
        ("wrong_arch", "failed", "unavailable unavailable error", "CUDA error 500"),
        ("no_ptx", "passed", "close unavailable", "needs PTX for compute_90"),
        ("optional_name", "passed", "close close", ""),
        ("nested", "passed", "close unavailable", "Dynamic parallelism"),
        ("nested_named", "failed", "close error", "libcudadevrt holds no PTX"),
    ],
)
def test_verdicts(result, name, outcome, verdicts, reason):
    cells = list(result.cells(f"test_{name}").values())
    assert [cell["verdict"] for cell in cells] == verdicts.split(), cells
    assert reason in cells[-1]["reason"] and result.outcome(f"test_{name}") == outcome


def test_a_misspelt_name_fails_and_the_probe_knows_it_from_a_missing_image(result):
    cell = result.cells("test_misspelt")["sm90/native"]
    assert result.outcome("test_misspelt") == "failed"
    assert cell["evidence"]["gap"] or (cell["verdict"], "gencode" in cell["reason"]) == ("error", False)


@pytest.mark.parametrize(
    ("refused", "status"), [(["cudnn_graph", "cufft"], "unavailable"), (["cudnn_graph"], "error")]
)
def test_a_librarys_failure_is_put_down_to_jit_only_if_it_was_refused_jit(refused, status):
    notes = tuple(Note("tried jit", f"/lib/lib{name}.so.9", f"call_by_{name}") for name in refused)
    run = Run(
        "error", reason="cuFFT error: CUFFT_INTERNAL_ERROR", evidence=Evidence("launched", 1, notes=notes)
    )
    settled = settle(
        run, Target((Device("sm90", "card", platform=CUDA),), "native"), optional=True, strict=False
    )
    assert settled.status == status and "cudnn" not in settled.reason
