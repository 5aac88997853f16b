"""Wrapped suites on mock GPUs: evidence, faults, stand-ins and recordings."""

import pytest

from tests.fakes import mock_gpu
from tests.support import Project

H100, A100 = "90:Mock H100", "80:Mock A100"
TESTS = """
import mock_gpu, pytest

def test_launches(): mock_gpu.launch()
def test_on_the_cpu(): pass
def test_cubin_only(): mock_gpu.launch(mock_gpu.CUBIN)
def test_swallowed(): mock_gpu.launch("FAT sm120", check=False)
def test_skips_for_it():
    if not mock_gpu.launch("FAT sm120", check=False): pytest.skip("no kernel")
def test_fault(): mock_gpu.fault()
def test_after_the_fault(): mock_gpu.launch()
"""


@pytest.fixture(scope="module")
def result(suite, mock_gpus):
    return suite(TESTS, "--gpuequiv-wrap", env=mock_gpus(H100))


@pytest.mark.parametrize(
    ("name", "outcome", "verdicts"),
    [
        ("test_launches", "passed", ["passed", "passed"]),
        ("test_on_the_cpu", "passed", ["unchecked", "unchecked"]),
        ("test_cubin_only", "passed", ["passed", "unavailable"]),
        ("test_swallowed", "failed", ["unavailable", "unavailable", "error"]),
        ("test_skips_for_it", "failed", ["unavailable", "unavailable", "error"]),
        ("test_fault", "failed", ["error", "error"]),
        ("test_after_the_fault", "passed", ["passed", "passed"]),
    ],
)
def test_evidence_decides(result, name, outcome, verdicts):
    assert (result.outcome(name), list(result.verdicts(name).values())) == (outcome, verdicts), result


def test_the_causes_are_named(result):
    assert "carried on without it" in result.cells("test_swallowed")["sm90/default"]["reason"]
    assert "the GPU faulted" in result.cells("test_fault")["sm90/native"]["reason"]


def test_a_named_arch_needs_a_test_that_used_it(suite, mock_gpus):
    result = suite(TESTS, "--gpuequiv-wrap", "--gpuequiv-archs=sm90", "-k", "cpu", env=mock_gpus(H100))
    assert result.code == 1 and result.report["problems"] == ["sm90 was asked for, and no test ran on it."], (
        result
    )


ACROSS = """
import mock_gpu, numpy as np, pytest
from pytest_gpuequiv.hardware import driver

mock_gpu.cuda()
HOPPER = driver.capability(0) == 90

def softmax(gain):
    mock_gpu.launch()
    x = np.exp(np.random.default_rng().standard_normal((64, 512)))
    reference = x / x.sum(1, keepdims=True)
    np.testing.assert_allclose((gain * reference).astype("float32"), reference, atol=1e-2)

def test_healthy(): softmax(1)
def test_off_on_hopper(): softmax(1.04 if HOPPER else 1)
def test_off_on_ampere(): softmax(1 if HOPPER else 1.04)

@pytest.mark.skipif(not HOPPER, reason="needs sm90")
def test_skips(): softmax(1)

if HOPPER:
    def test_collected_once(): softmax(1)
"""


def outcomes(result):
    cells = {test["id"]: test["calls"][0]["cells"] for test in result.report["tests"]}
    verdicts = {name: [cell["verdict"] for cell in row] for name, row in cells.items()}
    return {
        test["id"].partition("::")[2]: (test["outcome"], verdicts[test["id"]])
        for test in result.report["tests"]
    }


def test_recordings_give_the_verdicts_of_a_live_run(tmp_path, mock_gpus):
    project = Project(tmp_path / "project")
    project.write("test_it.py", ACROSS)
    flags = "--gpuequiv-wrap", "--gpuequiv-modes=native"
    live = project.pytest(*flags, env=mock_gpus(A100, H100))
    for name, gpu in {"a100": A100, "h100": H100}.items():
        assert project.pytest(*flags, f"--gpuequiv-record={name}", env=mock_gpus(gpu)).code == 0
    compared = project.gpuequiv("compare", "a100", "h100", "--json")
    replayed = project.pytest(*flags, "--gpuequiv-replay=a100", env=mock_gpus(H100))
    assert outcomes(compared) == {
        "test_healthy": ("passed", ["identical", "close"]),
        "test_off_on_hopper": ("failed", ["identical", "differs"]),
        "test_off_on_ampere": ("failed", ["differs", "close"]),
        "test_skips": ("passed", ["unavailable", "passed"]),
        "test_collected_once": ("passed", ["unavailable", "passed"]),
    }, compared
    assert outcomes(live) == outcomes(replayed) == outcomes(compared), (live, replayed)


def test_a_recording_of_ten_thousand_comparisons_is_small(project):
    tests = """
        import numpy as np, pytest

        @pytest.mark.parametrize("seed", range(20))
        def test_many(seed):
            x = np.random.default_rng(seed).random(1 << 22 if seed == 0 else 64)
            for _ in range(500):
                assert np.allclose(x, x + 1e-9)
                x = x[:64]
    """
    project.write("test_it.py", tests)
    result = project.pytest("--gpuequiv-wrap", "--gpuequiv-archs=cpu", "--gpuequiv-record=rec")
    assert "of 500 that were compared" in str(result.cells("test_many[0]")), result
    assert sum(path.stat().st_size for path in (project.path / "rec").rglob("*")) < 15e6


def test_stand_ins_without_the_flag_or_the_fixture_are_no_pass(suite, mock_gpus):
    result = suite("def test_it(): pass", "--gpuequiv-as=a100", env=mock_gpus(H100))
    assert result.code == 1 and "add --gpuequiv-wrap" in result.out, result


def test_a_named_mode_needs_a_test_that_it_acts_on(suite, mock_gpus):
    flags = "--gpuequiv-wrap", "--gpuequiv-modes=native,ptx,configs", "-k", "cubin or cpu"
    result = suite(TESTS, *flags, env=mock_gpus(H100))
    assert result.report["problems"] == ["the mode ptx was asked for, and no test ran in it."], result
    assert "2 passed on 1 target; 2 targets did not run" in result.out


FALLBACKS = """
import os, mock_gpu, pytest
from pytest_gpuequiv import current_target

def is_hopper():
    target = current_target()
    return (target.card or target).arch == "sm90"

def fused():
    if is_hopper() and "NO_GPU" not in os.environ: mock_gpu.launch()

def test_falls_back(): fused()
def test_only_copies():
    fused()
    mock_gpu.copy_back()
def test_needs_no_gpu(): pass
def test_skips():
    if not is_hopper(): pytest.skip("needs sm90")
    fused()
@pytest.mark.gpuequiv(evidence="off")
def test_meant(): fused()

@pytest.fixture(scope="module")
def model(): mock_gpu.launch()
def test_sets_up_early(request):
    if is_hopper(): pytest.skip("not for sm90")
    request.getfixturevalue("model")
def test_sets_up_late(model): pass
"""
FELL_BACK = {"test_falls_back", "test_only_copies"}


def failed(result):
    return {name for name, (outcome, _) in outcomes(result).items() if outcome == "failed"}


def test_a_fallback_on_one_card_fails_live_and_from_recordings(tmp_path, mock_gpus):
    project = Project(tmp_path / "project")
    project.write("test_it.py", FALLBACKS)
    flags = "--gpuequiv-wrap", "--gpuequiv-modes=native"
    live = project.pytest(*flags, env=mock_gpus(A100, H100))
    for name, gpu in {"a100": A100, "h100": H100}.items():
        assert project.pytest(*flags, f"--gpuequiv-record={name}", env=mock_gpus(gpu)).code == 0
    compared = project.gpuequiv("compare", "a100", "h100", "--json")
    assert failed(live) == FELL_BACK, live
    assert outcomes(compared) == outcomes(live), compared
    cell = live.cells("test_falls_back")["sm80/native"]
    assert cell["verdict"] == "error" and "though it did on sm90/native" in cell["reason"]


BESIDE_A_FRAMEWORK = """
import mock_gpu, pytest
from pytest_gpuequiv import current_target

def framework(name): mock_gpu.launch_from("./libtorch_cuda.so", name)
def check(fallback):
    framework("randn"); framework("randn")
    for _ in range(3):
        if current_target().arch == "sm90": mock_gpu.launch(name="fused")
        else: fallback()
    framework("softmax")

def test_to_the_cpu(): check(lambda: None)
def test_to_cublas(): check(lambda: framework("gemm"))
def test_to_the_reference(): check(lambda: framework("softmax"))
def test_to_another_of_ours(): check(lambda: mock_gpu.launch(name="plain"))
def test_none_of_ours(): framework("randn")
"""


def test_a_fallback_is_seen_beside_a_frameworks_kernels(tmp_path, mock_gpus):
    project = Project(tmp_path / "project")
    project.write("test_it.py", BESIDE_A_FRAMEWORK)
    mock_gpu.build_library(project.path / "libtorch_cuda.so", "sm80 sm90")
    flags = "--gpuequiv-wrap", "--gpuequiv-modes=native", "--gpuequiv-record=rec"
    live = project.pytest(*flags, env=mock_gpus(A100, H100))
    for result in live, project.gpuequiv("compare", "rec", "--json"):
        assert failed(result) == {"test_to_the_cpu"}, result
        reasons = {name: result.cells(name)["sm80/native"]["reason"] for name in outcomes(result)}
        assert (
            "none of your kernels here, as it did on sm90/native, and no other" in reasons["test_to_the_cpu"]
        )
        told = {name for name, reason in reasons.items() if "it tested a fallback" in reason}
        assert told == {"test_to_cublas", "test_to_the_reference"}, result
    assert "it tested a fallback" in " ".join(live.out.split())


def test_a_fallback_on_a_stand_in_fails_and_a_mode_may_turn_the_gpu_off(suite, mock_gpus):
    files = {"gpuequiv.toml": '[modes.host]\nNO_GPU = "1"'}
    flags = "--gpuequiv-wrap", "--gpuequiv-modes=native,host", "--gpuequiv-as=a100"
    result = suite(FALLBACKS, *flags, env=mock_gpus(H100), files=files)
    assert failed(result) == FELL_BACK, result
    assert list(result.verdicts("test_falls_back").values()) == ["passed", "unchecked", "error"]


def test_an_error_as_we_free_memory_is_no_fault(suite, mock_gpus):
    """Under a `CUDAPluggableAllocator`, PyTorch raises when it is asked how much memory it holds."""
    tests = """
        import mock_gpu
        from pytest_gpuequiv.frameworks import adapters

        def plug_in_and_launch():
            def refuse(self, idle_bytes): raise RuntimeError("does not yet support getDeviceStats")
            for adapter in adapters.loaded(): type(adapter).release_memory = refuse
            return mock_gpu.launch()

        def test_wrapped(): plug_in_and_launch()
        def test_fixture(gpuequiv): gpuequiv.run(plug_in_and_launch).assert_equivalent()
    """
    result = suite(tests, "--gpuequiv-wrap", env=mock_gpus(H100))
    assert result.code == 0 and "2 passed" in result.out, result


def test_an_extension_that_is_built_on_demand_is_untried_as_another_card(suite, mock_gpus, tmp_path):
    library = tmp_path / "extension.so"
    mock_gpu.build_library(library, "sm90")
    (tmp_path / "build.ninja").touch()
    tests = f"""
import mock_gpu

def test_extension():
    mock_gpu.launch_from({str(library)!r}, "extension")
"""
    flags = "--gpuequiv-wrap", "--gpuequiv-modes=native", "--gpuequiv-as=a100"
    result = suite(tests, *flags, env=mock_gpus(H100))
    cell = result.cells("test_extension")["sm90/as-a100"]
    assert cell["verdict"] == "untried", result
    assert "set TORCH_CUDA_ARCH_LIST" in cell["reason"]
