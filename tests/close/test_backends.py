"""The CPU's passes, and the GPU's kernels emulated on the CPU, against the plain NumPy reference."""

import types

import numpy as np
import pytest

from pytest_gpuequiv import EquivalenceError, assert_exact
from pytest_gpuequiv.compare.close import operands, quick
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
from tests.close.helpers import compare, in_full, jittered, normal
from tests.fakes.emulated import MockDeviceArray, emulated_device

CASES = reference_cases()


@pytest.fixture(autouse=True)
def full_check():
    with in_full():
        yield


@pytest.fixture(scope="module")
def emulated():
    def judge(actual, expected, **options):
        result = compare(
            *(MockDeviceArray(np.array(each, order="C")) for each in (actual, expected)), **options
        )
        assert "through the host" not in str(result)
        return result

    with emulated_device():
        yield judge


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_the_host(case):
    assert_like_reference(compare(*case[1:]), *case[1:])


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_the_emulated_kernels(case, emulated):
    assert_like_reference(emulated(*case[1:]), *case[1:])


@pytest.mark.slow
@pytest.mark.parametrize("case", list(edge_cases()), ids=lambda case: case[0])
def test_the_emulated_kernels_with_options(case, emulated):
    _, actual, expected, options = case
    result = emulated(actual, expected, **options)
    assert_same_result(result, compare(actual, expected, **options))
    assert not (result.passed and case[0].startswith("evidence"))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
@pytest.mark.parametrize("shape", OUTLINED, ids=str)
def test_the_emulated_outline(shape, dtype, emulated):
    assert_same_outline(MockDeviceArray, shape, dtype)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1500, 4), (1100, 40), (3, 1500)], ids=str)
def test_many_lines_stay_on_the_emulated_device(shape, emulated):
    assert_same_with_many_lines(MockDeviceArray, shape)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float32", "int64", "complex128"])
def test_exact(dtype, emulated):
    assert_exact_stays_on_the_device(MockDeviceArray, dtype)


@pytest.fixture
def small_limits(monkeypatch):
    """Small arrays are then stacked and folded, as only huge ones are."""
    monkeypatch.setattr(operands, "MAX_LINES", 128)
    monkeypatch.setattr(operands, "MAX_COLUMNS", 4096)
    operands.Layout.of.cache_clear()
    yield
    operands.Layout.of.cache_clear()
    quick._rules_for.cache_clear()


@pytest.mark.slow
@pytest.mark.parametrize(
    "storages",
    [("turned", "turned"), ("padded", "turned"), ("plain", "padded"), ("plain", "plain")],
    ids="-".join,
)
@pytest.mark.parametrize(
    "shape", [(70, 45), (2, 3, 20, 9), (1400, 3), (3, 67, 300), (5, 4200), (2, 35, 4099)], ids=str
)
def test_the_emulated_kernels_in_each_storage(shape, storages, emulated, small_limits):
    assert_same_in_storage(MockDeviceArray, shape, storages)


@pytest.mark.slow
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[::-2, 3:]])
def test_the_cuda_array_interface(view, emulated):
    def exported(array):
        return types.SimpleNamespace(__cuda_array_interface__=view(array).__array_interface__)

    expected = normal((30, 20))
    actual = jittered(expected)
    actual[11] = 0
    wanted = compare(view(actual), view(expected))
    assert_same_result(compare(exported(actual), exported(expected)), wanted)
    assert assert_exact(exported(actual), view(actual)).verdict == "identical"


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "largest"), [(30, 8 << 20), (1 << 20, 20 << 20)])
def test_a_full_card_is_read_through_the_host(rows, largest):
    """It has no room for the scratch memory, or none for the rows' sums."""
    expected = normal((rows, 8))
    actual = jittered(expected)
    actual[11] = 0
    with emulated_device(largest):
        result = compare(MockDeviceArray(actual), MockDeviceArray(expected))
    assert "OUT_OF_MEMORY" in result.notes[0] and result.findings == compare(actual, expected).findings


@pytest.mark.parametrize("masked_scores", [False, True])
def test_whole_blocks_of_nan_hide_nothing_after_them(masked_scores):
    expected = normal((1024, 1024))
    if masked_scores:
        expected[:, 1000:] = -np.inf
    actual = expected.copy()
    actual[:600] = np.nan
    actual[900, 7] += 5
    measures = {each.name: each for each in compare(actual, expected).measures}
    assert measures["NaN or infinity mismatches"].observed == 600 * 1024
    assert measures["largest gap"].observed == pytest.approx(5)
    assert measures["worst element"].where == "[900, 7]"


@pytest.mark.slow
def test_empty_integers_on_the_device_do_not_pass(emulated):
    empty = MockDeviceArray(np.zeros((0, 4), np.int32))
    with pytest.raises(EquivalenceError, match="nothing was compared"):
        assert_exact(empty, empty)
