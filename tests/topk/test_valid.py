import json
import tracemalloc
from dataclasses import make_dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from pytest_gpuequiv import assert_topk_equal, assert_topk_valid
from pytest_gpuequiv.compare.cuda.runtime import kernel_source
from pytest_gpuequiv.hardware import libraries, nvrtc
from tests.topk.helpers import answer, failure, observed, outcome, top_indices

INF, NAN = np.inf, np.nan


def invalid(*args, **options):
    return str(failure(assert_topk_valid, *args, **options))


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, dtype="float32")


@pytest.mark.parametrize("indices", [[0, 1], [0, 2], [2, 0], {0, 2}, (0, 1)])
def test_either_tie_is_valid(indices):
    assert assert_topk_valid(indices, [5, 3, 3, 1], k=2).verdict == "close"


def test_repeated_index_among_equal_scores():
    text = invalid([0, 0, 0, 0], [1.0] * 8, k=4)
    assert "repeated index 0" in text and "looks unwritten" in text


def test_the_next_score_is_wrong_however_near():
    scores = normal(3, 8192)
    order = top_indices(scores, 2049)
    last, following = order[1, -2:]
    scores[1, following] = scores[1, last] - np.float32(9e-6)
    assert_topk_valid(order[:, :-1], scores, k=2048)
    order[1, -2] = following
    text = invalid(order[:, :-1], scores, k=2048)
    assert f"row 1: index {following} (score " in text and f"displaced index {last} (score " in text


def test_real_minus_infinity_does_not_excuse_an_index_past_the_end():
    scores = [1, 2, -INF, -INF, -INF, -INF, -INF, -INF]
    assert_topk_valid([1, 0, 4], scores, k=3, ends=5)
    assert "index 6 in slot 2 is past the row's end, 5" in invalid([1, 0, 6], scores, k=3, ends=5)


def test_short_row():
    scores, options = [2.0, 1.0, 3.0], {"k": 5, "index_fill": -1}
    assert_topk_valid([2, 0, 1, -1, -1], scores, **options)
    assert "slot 2 holds the fill -1" in invalid([2, 0, -1, -1, -1], scores, **options)
    assert "slot 3 is padding, but it holds 0" in invalid([2, 0, 1, 0, 0], scores, **options)
    assert "pass index_fill=" in str(assert_topk_valid([2, 0, 1, 0, 0], scores, k=5))


@pytest.mark.parametrize("dtype", ["float32", "float16", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
@pytest.mark.parametrize("indices", [[0, 1], [1, 2], [2, 0]])
def test_any_two_zeros(indices, dtype):
    scores = np.array([0.0, -0.0, 0.0, -1]).astype(dtype)
    assert assert_topk_valid((np.zeros(2, dtype), indices), scores, k=2, order="value").passed


def test_offsets_make_the_fill_a_valid_index():
    scores, options = [[9.0, 8, 7, 6]], {"k": 3, "ends": [2], "offsets": [-1], "index_fill": -1}
    assert_topk_valid([[-1, 0, -1]], scores, **options)
    assert "repeated index -1" in invalid([[-1, -1, -1]], scores, **options)
    assert "(column 2, with offset -1)" in invalid([[-1, 1, -1]], scores, **options)


def test_indices_from_the_start_of_the_row():
    scores, starts = [[9.0, 9, 1, 2]], np.array([2])
    assert "offsets=-starts" in invalid([[1]], scores, starts=starts)
    assert_topk_valid([[1]], scores, starts=starts, offsets=-starts)
    assert "offsets=-starts" not in invalid([[4], [3]], scores * 2, starts=[0, 2])
    assert "offsets=-starts" not in invalid([[99], [13]], scores * 2, starts=starts, offsets=[0, 10])


def test_value_fill_is_compared_as_stored():
    scores, indices = np.array([1, 2], ml_dtypes.bfloat16), [1, 0, 2147483647]
    values = np.array([2, 1, -1e9], ml_dtypes.bfloat16)
    assert_topk_valid((values, indices), scores, index_fill=2147483647, value_fill=-1e9)
    assert "not value_fill=-inf" in invalid((values, indices), scores, value_fill=-INF)


def test_values_belong_to_their_indices():
    assert "score at its index, 0, is 5" in invalid(([3, 5], [0, 1]), [5, 3, 1])
    scores = normal(4, 64)
    values, indices = answer(scores, 8)
    assert_topk_valid((values.astype("float64"), indices), scores)
    assert "rounded to bfloat16" in str(
        assert_topk_valid((values.astype(ml_dtypes.bfloat16), indices), scores)
    )
    assert "holds the value" in invalid((np.nextafter(values, INF), indices), scores)


@pytest.mark.parametrize(
    ("indices", "orders"),
    [([2, 0, 1], ["value"]), ([0, 1, 2], ["index"]), ([1, 2, 0], []), ([2, 1, 0], ["value"])],
)
def test_order(indices, orders):
    for order in ("value", "index", None):
        found = outcome(assert_topk_valid, [*indices, -1], [3, 3, 5], order=order, index_fill=-1)
        assert found.passed == (order in [*orders, None])


def test_smallest():
    assert_topk_valid([3, 1], [5, 3, 3, 1], largest=False, order="value")
    assert "out of value order" in invalid([1, 3], [5, 3, 3, 1], largest=False, order="value")
    assert "displaced index 3" in invalid([1, 2], [5, 3, 3, 1], largest=False)


def test_nan_policies():
    scores = [[1, NAN, 3], [1, 2, 3]]
    assert 'nan="skip"' in invalid([[2], [2]], scores)
    assert "1 of 2 rows hold NaN" in str(assert_topk_valid([[0x3F3F3F3F], [2]], scores, nan="skip"))
    assert "row 1" in invalid([[0x3F3F3F3F], [1]], scores, nan="skip")
    assert_topk_valid([[1], [2]], scores, nan="largest")
    assert_topk_valid([[2], [2]], scores, nan="smallest")
    assert "displaced index 1 (score nan)" in invalid([[2], [2]], scores, nan="largest")
    assert_topk_valid([[0], [2]], scores, ends=[1, 3])


@pytest.mark.parametrize("nan", ["skip", "largest", "smallest"])
def test_all_nan_is_not_a_pass(nan):
    assert "nothing was compared" in invalid([0], [NAN, NAN], nan=nan)


@pytest.mark.parametrize(
    ("rows", "width", "k", "ends"), [(0, 4, 2, None), (2, 0, 2, None), (2, 4, 0, None), (2, 4, 2, 0)]
)
def test_empty_is_not_a_pass(rows, width, k, ends):
    assert "nothing was compared" in invalid(np.zeros((rows, k), int), np.ones((rows, width)), k=k, ends=ends)


def test_min_recall_holds_for_every_row_and_excuses_nothing_else():
    scores = np.tile(np.arange(1000.0), (50, 1))
    indices = top_indices(scores, 100)
    indices[7, :10] = np.arange(10)
    passed = assert_topk_valid(indices, scores, min_recall=0.9)
    assert observed(passed, "wrong picks") == 10 and "90.00% in the worst, row 7" in str(passed)
    assert "min_recall=0.9 would pass" in invalid(indices, scores, min_recall=0.91)
    indices[3, 0] = indices[3, 1]
    assert "repeated index" in invalid(indices, scores, min_recall=0.5)


def test_a_failure_counts_rows_and_is_plain_data():
    scores = normal(2, 3, 40)
    indices = top_indices(scores, 4)
    indices[1, 1:, 0] = scores[1, 1:].argmin(axis=-1)
    error = failure(assert_topk_valid, indices, scores)
    assert "row (1, 1)" in str(error) and "2 of 6 rows" in str(error)
    assert json.loads(json.dumps(error.comparison.to_dict()))["verdict"] == "differs"


@pytest.mark.parametrize("shape", [(3, 70_000, 8), (2, 3, 700_000), (2, 2, 2_200_000)])
def test_strided_batches_larger_than_one_run(shape):
    scores = normal(shape[1], shape[0], shape[2]).swapaxes(0, 1)[..., ::-1]
    indices = scores.argmax(axis=-1)[..., None]
    assert_topk_valid(indices, scores, k=1)
    indices[-1, -1] = (indices[-1, -1] + 1) % shape[2]
    assert f"row ({shape[0] - 1}, {shape[1] - 1})" in invalid(indices, scores, k=1)


def test_memory_mapped_scores_in_bounded_memory(tmp_path):
    scores = np.lib.format.open_memmap(tmp_path / "scores.npy", "w+", "float32", (1 << 26,))
    scores[[5, -1]] = 1, 2
    scores = np.load(tmp_path / "scores.npy", mmap_mode="r")
    tracemalloc.start()
    try:
        assert f"displaced index {scores.size - 1}" in invalid([5, 0], scores)
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()


def test_forms_of_result():
    scores = normal(2, 9)
    values, indices = answer(scores, 2)
    named = {"values": values, "indices": indices}
    forms = [
        indices.tolist(),
        indices.astype("uint16"),
        (None, indices),
        [None, indices],
        [values, indices],
        named,
    ]
    for result in (
        *forms,
        [values.tolist(), indices.tolist()],
        make_dataclass("Top", named)(**named),
        [*indices],
    ):
        assert assert_topk_valid(result, scores, k=2).passed


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int32"])
def test_pytorch(dtype):
    torch = pytest.importorskip("torch")
    scores = torch.from_numpy(normal(2, 3, 500) * 9).to(getattr(torch, dtype))
    result = torch.topk(scores, 32)
    assert_topk_valid(result, scores, k=32, order="value", ends=torch.full((2, 3), 500))
    assert "displaced" in invalid(torch.topk(scores, 32, largest=False), scores)


def test_jax():
    jax = pytest.importorskip("jax")
    scores = jax.numpy.asarray(normal(3, 500), "bfloat16")
    assert assert_topk_valid(jax.lax.top_k(scores, 32), scores, k=32, order="value").passed


def test_an_answer_of_the_wrong_shape_differs():
    assert "indices have shape (1,), not (2,)" in invalid([0], [5, 3, 1], k=2)
    assert "values have shape (1,)" in invalid(([5], [0, 1]), [5, 3, 1])


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"k": 1.0}, TypeError, "k=1.0"),
        ({"k": -1}, ValueError, "k=-1"),
        ({"largest": "no"}, TypeError, "largest='no'"),
        ({"order": "sorted"}, ValueError, "order='sorted'"),
        ({"nan": "ignore"}, ValueError, "nan='ignore'"),
        ({"min_recall": 95}, ValueError, "min_recall=95"),
        ({"min_recall": NAN}, ValueError, "min_recall=nan"),
        ({"ends": 4}, ValueError, "only 3 columns"),
        ({"ends": [1, 2, 3]}, ValueError, r"ends has shape \(3,\)"),
        ({"ends": 1.5}, TypeError, "ends must be integers"),
        ({"starts": -1}, ValueError, "before column 0"),
        ({"starts": 2, "ends": [3, 1]}, ValueError, "starts=2 and ends=1"),
        ({"result": ([[0], [0]], [[5.0], [5.0]])}, TypeError, "not integers"),
        ({"result": None}, TypeError, "holds no array"),
        ({"result": ([[5], [5]], None)}, TypeError, "no indices"),
        ({"result": {"idx": [0]}}, TypeError, "has the parts"),
        ({"result": [[0], [0, 1]]}, ValueError, "differ in length"),
        ({"scores": 3.0}, ValueError, "scalar"),
        ({"scores": [1j, 2]}, TypeError, "real numbers"),
        ({"scores": np.ma.array([1, 2])}, TypeError, "masked"),
    ],
)
def test_bad_arguments(options, error, text):
    with pytest.raises(error, match=text):
        assert_topk_valid(**{"result": [[0], [0]], "scores": [[5, 3, 1]] * 2, **options})


def test_corpus():
    with np.load(Path(__file__).parents[2] / "fixtures/corpus/topk.npz") as corpus:
        answers = dict(corpus)
    scores = answers.pop("scores").view(ml_dtypes.bfloat16)
    first = answers["torch_cuda"]
    assert any(set(indices[0]) != set(first[0]) for indices in answers.values())
    runner_up = np.where(
        scores < np.take_along_axis(scores, first, 1).min(axis=1)[:, None], scores, 0
    ).argmax(1)
    for indices in answers.values():
        assert_topk_valid(indices, scores, k=512)
        assert_topk_equal(indices, first, scores=scores)
        assert_topk_equal(*[(np.take_along_axis(scores, side, 1), side) for side in (indices, first)])
        wrong = indices.copy()
        wrong[2, 100] = runner_up[2]
        assert "row 2" in invalid(wrong, scores, k=512)
        assert "row 2" in str(failure(assert_topk_equal, wrong, first, scores=scores))


@pytest.mark.skipif(libraries.find_library("nvrtc") is None, reason="needs NVRTC")
@pytest.mark.parametrize(("itemsize", "arch"), [(1, 80), (2, 90), (4, 90), (8, 89)])
def test_the_device_kernel_compiles(itemsize, arch):
    assert b"gpuequiv_topk_count" in nvrtc.compile_cubin(
        kernel_source("topk.cu"), arch, (f"-DBITS=i{8 * itemsize}",)
    )


def test_a_failure_with_no_wrong_pick_does_not_count_them():
    assert "wrong picks" not in invalid([0, 0], [5.0, 3.0, 1.0])
    assert "wrong picks: 1" in invalid([0, 2], [5.0, 3.0, 1.0])
