"""Arrays on a GPU are compared there, with the verdicts and measures of the CPU."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from pytest_gpuequiv import assert_exact
from pytest_gpuequiv.compare.close.device import _kernels_for
from pytest_gpuequiv.compare.close.host import HostBackend
from pytest_gpuequiv.compare.close.measure import Trial
from pytest_gpuequiv.compare.cuda import runtime
from pytest_gpuequiv.formats.arrays import device_view, from_numpy
from pytest_gpuequiv.hardware import driver, nvrtc
from tests.close.backends import (
    OUTLINED,
    assert_exact_stays_on_the_device,
    assert_like_reference,
    assert_same_in_storage,
    assert_same_outline,
    assert_same_result,
    assert_same_with_many_lines,
    edge_cases,
    reference_cases,
)
from tests.close.corpus import corpus
from tests.close.helpers import compare, in_full, jittered, normal
from tests.close.test_quick import quick_passes
from tests.support import Project

JIT_SWITCHES = ("CUDA_FORCE_PTX_JIT", "CUDA_DISABLE_PTX_JIT")


def upload(array, framework="torch"):
    """By a copy from the host, which works in every JIT mode."""
    pytest.importorskip(framework)
    return from_numpy(np.array(array, order="C"), framework, gpu=True)


def on_device(actual, expected, **options):
    """The first back end gives the verdict. A hint may be tried on another."""
    backend_for, used = Trial.backend_for, []
    with pytest.MonkeyPatch.context() as patch, in_full():
        patch.setattr(Trial, "backend_for", lambda *args: used.append(backend_for(*args)) or used[-1])
        result = compare(actual, expected, **options)
    assert not any(isinstance(each, HostBackend) for each in used[:1]), "the kernel was not used"
    return result


def check_both_backends(actual, expected, framework="torch", **options):
    device = on_device(upload(actual, framework), upload(expected, framework), **options)
    with in_full():
        assert_same_result(device, compare(actual, expected, **options))
    assert (
        compare(upload(actual, framework), upload(expected, framework), **options).verdict == device.verdict
    )
    return device


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_a_quick_pass_is_a_pass_of_the_full_check(dtype):
    for shape in [(40,), (700, 3), (300, 260)]:
        assert quick_passes(shape, dtype, 0, upload) > 5


def test_corpus():
    for case in corpus():
        assert check_both_backends(case.actual, case.expected).passed == case.valid, case.name


@pytest.mark.parametrize("case", list(edge_cases()), ids=lambda case: case[0])
def test_edge_cases(case):
    _, actual, expected, options = case
    check_both_backends(actual, expected, **options)


@pytest.mark.parametrize("share", range(4))
def test_against_the_reference(share):
    for _, actual, expected in reference_cases()[share::4]:
        assert_like_reference(on_device(upload(actual), upload(expected)), actual, expected)


def test_only_the_verdict_comes_back(monkeypatch):
    expected = normal((1 << 18, 128), "bfloat16")
    pair, copy, sizes = (upload(jittered(expected)), upload(expected)), driver.copy_to_host, []
    monkeypatch.setattr(driver, "copy_to_host", lambda *args: (sizes.append(args[2]), copy(*args)))
    assert compare(*pair).verdict == "close"
    assert sizes == []  # a kernel wrote the outline to the host


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_the_outline(dtype):
    for shape in [*OUTLINED, (3_000_001,), (2_500_001, 3), (3, 700_001), (2048, 2048), (4, 200_000)]:
        assert_same_outline(upload, shape, dtype)


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[::-2, 3:]])
def test_the_cuda_array_interface(view):
    def exported(array):
        owner = view(upload(array, "cupy"))
        return SimpleNamespace(__cuda_array_interface__=owner.__cuda_array_interface__, owner=owner)

    expected = normal((300, 200))
    actual = jittered(expected)
    actual[11] = 0
    assert_same_result(on_device(exported(actual), exported(expected)), compare(view(actual), view(expected)))
    assert assert_exact(exported(actual), view(actual)).verdict == "identical"


def test_numba_arrays():
    cuda = pytest.importorskip("numba.cuda")
    expected = normal((300, 200))
    assert on_device(cuda.to_device(jittered(expected)), cuda.to_device(expected)).verdict == "close"


def test_jax_in_another_layout():
    jax = pytest.importorskip("jax")
    layout = pytest.importorskip("jax.experimental.layout")
    expected = normal((6, 50, 40))
    plain = upload(expected, "jax")
    turned = jax.device_put(plain, layout.Format(layout.Layout((2, 0, 1)), plain.sharding))
    assert device_view(turned).strides == (50, 1, 300)
    assert on_device(turned, plain).verdict == "identical"


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_packed_float4(framework):
    expected = (2 * normal((64, 96))).astype("float4_e2m1fn")
    assert compare(upload(expected, framework), expected).verdict == "identical"
    actual = expected.copy()
    actual[-4:] = 0
    assert "rows 60–63" in compare(upload(actual, framework), upload(expected, framework)).findings[0]


def test_a_tensor_subclass():
    two = pytest.importorskip("torch.testing._internal.two_tensor")
    expected = upload(normal((30, 40)))
    assert compare(two.TwoTensor(expected, expected.clone()), expected).verdict == "identical"


def test_a_float8_matmul(gpu):
    torch = pytest.importorskip("torch")
    if gpu.arch not in ("sm89", "sm90"):
        pytest.skip("only Ada and Hopper add float8 products in 13 bits")
    left, right = (upload(normal((512, 2048), "float8_e4m3fn", seed)) for seed in (0, 1))
    one = torch.ones((), device="cuda")
    actual = torch._scaled_mm(left, right.T, one, one, out_dtype=torch.float32)
    expected = left.double() @ right.double().T
    assert 'precision="fp8_accumulation"' in str(compare(actual, expected))
    assert compare(actual, expected, precision="fp8_accumulation").passed
    assert not compare(actual * 1.005, expected, precision="fp8_accumulation").passed


def test_rounding_noise_in_a_session(tmp_path, gpu):
    pytest.importorskip("torch")
    project = Project(tmp_path / "project")
    project.write(
        "test_it.py",
        """
        import torch

        torch.manual_seed(0)
        matrix = torch.randn(256, 256)
        matrix[0] = matrix[1] + matrix[0] / 30

        def test_inverse(gpuequiv):
            runs = gpuequiv.run(torch.linalg.inv, matrix.cuda())
            runs.assert_equivalent(expected=torch.linalg.inv(matrix), noise="rounding")
        """,
    )
    result = project.pytest("--gpuequiv-modes=native")
    assert result.code == 0 and "set its own limits" in str(result.report), result


@pytest.mark.parametrize("framework", ["torch", "cupy", "jax"])
def test_frameworks(framework):
    expected = normal((512, 768))
    actual = jittered(expected)
    assert check_both_backends(actual, expected, framework).verdict == "close"
    actual[-1] = 0
    assert "row 511 is all zero" in check_both_backends(actual, expected, framework).findings[0]


@pytest.mark.parametrize("shape", [(3_000_001,), (700_001, 3), (3, 700_001), (2048, 2048)])
def test_large_layouts(shape):
    expected = normal(shape)
    actual = jittered(expected)
    assert check_both_backends(actual, expected).verdict == "close"
    actual.reshape(-1)[-1] += 1
    assert check_both_backends(actual, expected).verdict == "differs"


@pytest.mark.parametrize("view", [lambda x: x.T, lambda x: x[::2, 3:], lambda x: x[:, 5]])
def test_strided(view):
    expected = normal((300, 200))
    actual = jittered(expected)
    actual[10] = 0
    device = on_device(view(upload(actual)), view(upload(expected)))
    assert_same_result(device, compare(view(actual), view(expected)))
    assert not device.passed


@pytest.mark.parametrize(
    "storages", [("turned", "turned"), ("padded", "turned"), ("plain", "padded")], ids="-".join
)
@pytest.mark.parametrize(
    "shape", [(700, 450), (2, 3, 200, 9), (2_200_001, 2), (5, 270_001), (2, 9, 262_145)], ids=str
)
def test_each_storage(shape, storages):
    assert_same_in_storage(upload, shape, storages)


@pytest.mark.parametrize("shape", [(30_000, 4), (1100, 800), (3, 15_000)], ids=str)
def test_many_lines(shape):
    assert_same_with_many_lines(upload, shape)


@pytest.mark.parametrize("options", [{}, {"rtol": 1e-3, "atol": 1e-5}, {"outliers": 1}])
@pytest.mark.parametrize("value", [None, 5, np.nan])
def test_the_sums_of_many_rows_stay_on_the_device(monkeypatch, value, options):
    expected = normal((1 << 21, 4))
    actual = jittered(expected)
    if value:
        actual[7, 1] = value
    pair, sizes = (upload(actual), upload(expected)), []
    for name in ("copy_to_host", "copy_to_device"):
        copy = getattr(driver, name)
        monkeypatch.setattr(driver, name, lambda *args, copy=copy: (sizes.append(args[2]), copy(*args)))
    assert on_device(*pair, **options).passed == (value is None)
    assert max(sizes) < len(expected)  # under a byte for each row


@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float32", "int64", "complex128"])
def test_exact(dtype):
    assert_exact_stays_on_the_device(upload, dtype)


def test_mask_on_the_device():
    expected = normal((64, 96))
    mask = expected < 1
    actual = np.where(mask, jittered(expected), np.nan)
    device = on_device(upload(actual), upload(expected), mask=upload(mask))
    assert_same_result(device, compare(actual, expected, mask=mask))
    assert device.verdict == "close"


def test_one_side_on_the_host():
    expected = normal((1024, 1024))
    actual = jittered(expected)
    assert_same_result(compare(upload(actual), expected), compare(actual, expected))


@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_without_nvrtc_goes_through_the_host(monkeypatch, framework):
    def absent(*_):
        raise nvrtc.CompileError("NVRTC was not found")

    runtime.load.cache_clear()
    _kernels_for.cache_clear()
    monkeypatch.setattr(nvrtc, "load_module", absent)
    expected = normal((600, 700))
    actual = jittered(expected)
    device = compare(upload(actual, framework).T, upload(expected, framework).T)
    with in_full():
        assert_same_result(replace(device, notes=()), compare(actual.T, expected.T))
    assert "through the host" in device.notes[0]


def test_waits_for_other_streams():
    torch = pytest.importorskip("torch")
    expected = torch.randn(4096, 4096, device="cuda")
    actual = torch.zeros_like(expected)
    assert on_device(expected, expected).verdict == "identical"
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(20):
            expected @ expected
        actual.copy_(expected)
    assert on_device(actual, expected).verdict == "identical"


def test_more_elements_than_int32_counts():
    torch = pytest.importorskip("torch")
    if torch.cuda.mem_get_info()[0] < 20 << 30:
        pytest.skip("needs 20 GiB of GPU memory")
    expected = torch.ones(2**32 + 1024, dtype=torch.bfloat16, device="cuda")
    actual = expected.clone()
    actual[-3] = 2
    assert f"at [{2**32 + 1021}]" in on_device(actual, expected).findings[-1]


@pytest.mark.parametrize("switch", JIT_SWITCHES)
def test_jit_modes(switch, tmp_path):
    pytest.importorskip("torch")
    environment = {name: value for name, value in os.environ.items() if name not in JIT_SWITCHES}
    environment |= {switch: "1", "CUDA_CACHE_PATH": str(tmp_path)}
    code = (
        "from tests.gpu.test_device_compare import test_frameworks, test_strided;"
        "test_frameworks('torch'); test_strided(lambda x: x.T)"
    )
    subprocess.run([sys.executable, "-c", code], env=environment, cwd=Path(__file__).parents[2], check=True)
