"""The kernels of topk.cu, emulated on the CPU. tests/gpu/test_device_topk.py runs them on a GPU."""

import numpy as np
import pytest

from pytest_gpuequiv import assert_topk_valid
from tests.fakes.emulated import MockDeviceArray, emulated_device
from tests.topk import screening
from tests.topk.helpers import failure
from tests.topk.test_quick import check_quick_passes


@pytest.mark.slow
@pytest.mark.parametrize("case", screening.CASES, ids=str)
def test_an_answer_on_the_device_is_judged_there(case):
    with emulated_device():
        screening.check(MockDeviceArray, *case)


@pytest.mark.slow
@pytest.mark.parametrize("case", screening.WRONG_ROWS, ids=str)
def test_only_the_rows_near_a_wrong_one_come_to_the_host(case):
    with emulated_device():
        screening.check_few_rows_come_back(MockDeviceArray, *case)


@pytest.mark.slow
def test_quick_passes_on_the_device_change_no_result():
    with emulated_device():
        check_quick_passes(0, MockDeviceArray, 150)


@pytest.mark.slow
@pytest.mark.parametrize("k", [2, 300, 4096])
def test_plain_answers(k):
    with emulated_device():
        screening.check_plain_answers(MockDeviceArray, k)


@pytest.mark.slow
def test_a_full_card_is_read_through_the_host():
    scores = MockDeviceArray(np.arange(40, dtype="float32").reshape(4, 10))
    with emulated_device(largest=8 << 20):
        assert "OUT_OF_MEMORY" in str(assert_topk_valid(MockDeviceArray(np.tile([9, 8], (4, 1))), scores))
        assert "displaced index 8" in str(failure(assert_topk_valid, np.tile([9, 7], (4, 1)), scores))
