"""Top-K and exact checks of device arrays. Inputs are copied there, so no framework kernel is needed."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from pytest_gpuequiv import assert_exact, assert_set_equal, assert_topk_equal, assert_topk_valid
from pytest_gpuequiv.compare.cuda import runtime
from pytest_gpuequiv.formats.arrays import from_numpy
from pytest_gpuequiv.hardware import nvrtc
from tests.topk import screening
from tests.topk.helpers import answer, failure, outcome, top_indices
from tests.topk.test_quick import check_quick_passes

FRAMEWORKS = ["torch", "cupy", "jax"]
ON_DEVICE = "the scores were read on the device."


def upload(array, framework):
    pytest.importorskip(framework)
    return from_numpy(np.ascontiguousarray(array), framework, gpu=True)


def tied(shape, dtype="float32"):
    return np.round(np.random.default_rng(0).standard_normal(shape) * 20).astype(dtype)


def same_as_on_host(result, on_device, on_host, *, route=ON_DEVICE, **options):
    found = outcome(assert_topk_valid, result, on_device, **options)
    assert route in found.notes[0]
    assert replace(found, notes=found.notes[1:]) == outcome(assert_topk_valid, result, on_host, **options)
    return found


def right_and_wrong(on_device, on_host, route=ON_DEVICE):
    for largest in (True, False):
        options = {"k": 33, "largest": largest, "route": route}
        values, indices = answer(on_host, 33, largest)
        assert same_as_on_host((values, indices), on_device, on_host, order="value", **options).passed
        wrong = top_indices(on_host, 33, not largest)
        wrong[..., :20] = indices[..., :20]
        assert "displaced" in str(same_as_on_host(wrong, on_device, on_host, **options))


def whole_round(framework):
    for dtype in ("float32", ml_dtypes.bfloat16):
        scores = tied((2, 3, 70_001), dtype)
        on_device = upload(scores, framework)
        right_and_wrong(on_device, scores)
    scores = tied((700, 1000))
    values, indices = answer(scores, 400)  # more picks than one run holds
    result = upload(values, framework), upload(indices.astype("int32"), framework)
    on_device = upload(scores, framework)
    assert assert_topk_valid(result, on_device, ends=upload(np.full(700, 1000, "int32"), framework)).passed
    assert assert_topk_equal(result, indices, scores=on_device).passed
    assert assert_exact(on_device, scores, bits=True).verdict == "identical"
    assert assert_set_equal(result[1], indices[::-1], axis=0).passed
    scores[-1, -1] += 1
    assert "[699, 999]" in str(failure(assert_exact, on_device, scores))


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_frameworks(framework):
    whole_round(framework)


@pytest.mark.parametrize("variable", ["CUDA_FORCE_PTX_JIT", "CUDA_DISABLE_PTX_JIT"])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_jit_modes(framework, variable, tmp_path):
    pytest.importorskip(framework)
    changes = {variable: "1", "CUDA_CACHE_PATH": str(tmp_path)}
    code = f"from tests.gpu.test_device_topk import whole_round; whole_round({framework!r})"
    result = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | changes,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "dtype",
    ["float64", "float16", ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, "int8", "uint8", "int32", "int64"],
)
def test_types(dtype):
    scores = tied((5, 3000), "int32").astype(dtype)
    right_and_wrong(upload(scores, "torch"), scores)


@pytest.mark.parametrize("nan", ["error", "skip", "largest", "smallest", "signed"])
@pytest.mark.parametrize("largest", [True, False])
def test_ragged_rows_with_special_values(nan, largest):
    generator = np.random.default_rng(1)
    scores = generator.choice([0.0, -0.0, 1e-40, -1e-40, np.inf, -np.inf, 1, -1], (64, 40_000)).astype(
        "float32"
    )
    scores[::3, ::999] = np.nan
    scores[1::9, 7::50] = -np.nan
    starts = generator.integers(0, 5000, 64)
    ends = starts + generator.choice([0, 3, 40, 35_000], 64)
    options = {"starts": starts, "ends": ends, "offsets": -starts, "nan": nan, "largest": largest}
    found = same_as_on_host(np.tile(np.arange(16), (64, 1)), upload(scores, "torch"), scores, **options)
    assert "displaced" in str(found)


@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_strided_views(framework):
    scores = tied((4, 300, 500))
    on_device = upload(scores, framework)
    right_and_wrong(on_device[1::2, 5:, 3::2], scores[1::2, 5:, 3::2])
    right_and_wrong(on_device.swapaxes(1, 2), scores.swapaxes(1, 2))
    right_and_wrong(on_device[2, 7], scores[2, 7])
    if framework == "cupy":
        right_and_wrong(on_device[::-1, :, ::-1], scores[::-1, :, ::-1])


@pytest.mark.parametrize("case", screening.CASES, ids=str)
def test_an_answer_on_the_device_is_judged_there(case):
    screening.check(lambda array: upload(array, "torch"), *case)


@pytest.mark.parametrize("case", screening.WRONG_ROWS, ids=str)
def test_only_the_rows_near_a_wrong_one_come_to_the_host(case):
    screening.check_few_rows_come_back(lambda array: upload(array, "torch"), *case)


def test_another_axis():
    scores = tied((300, 4, 50))
    values, indices = (np.moveaxis(part, -1, 0) for part in answer(np.moveaxis(scores, 0, -1), 9))
    for framework in FRAMEWORKS:
        result = upload(values, framework), upload(indices.astype("int32"), framework)
        assert assert_topk_valid(result, upload(scores, framework), axis=0, order="value").passed


def test_jax_ranks_nan_by_its_sign():
    jax = pytest.importorskip("jax")
    scores = tied((8, 500))
    scores[:, 3], scores[:, 7] = np.nan, -np.nan
    on_device = upload(scores, "jax")
    assert assert_topk_valid(jax.lax.top_k(on_device, 20), on_device, nan="signed", order="value").passed


def test_quick_passes_change_no_result():
    check_quick_passes(0, lambda array: upload(array, "torch"), 200)


@pytest.mark.parametrize("k", [2, 300, 4096])
def test_plain_answers(k):
    screening.check_plain_answers(lambda array: upload(array, "torch"), k)


def test_batches_of_several_runs():
    scores = tied((3, 70_000, 8))
    assert same_as_on_host(top_indices(scores, 2), upload(scores, "torch"), scores).passed


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("shape", [(40, 70_000), (2, 2_200_000)])
def test_without_nvrtc(framework, shape, monkeypatch):
    def absent(*_):
        raise nvrtc.CompileError("NVRTC was not found")

    runtime.load.cache_clear()
    monkeypatch.setattr(nvrtc, "load_module", absent)
    scores = tied(shape)
    right_and_wrong(upload(scores, framework), scores, "in chunks through the host (NVRTC was not found)")


def test_a_row_past_32_bit_indices_written_on_another_stream():
    torch = pytest.importorskip("torch")
    if torch.cuda.mem_get_info()[0] < 6 << 30:
        pytest.skip("needs 6 GiB of free device memory")
    with torch.cuda.stream(torch.cuda.Stream()):
        scores = torch.zeros((1 << 32) + 9, dtype=torch.int8, device="cuda")
        scores[-2:].fill_(1)
    assert assert_topk_valid([(1 << 32) + 7, (1 << 32) + 8, 0], scores).passed
    assert "recall is 50" in str(assert_topk_valid([(1 << 32) + 7, 0], scores, min_recall=0.5))
