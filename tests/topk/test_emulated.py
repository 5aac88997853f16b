"""The kernels of topk.cu, emulated on the CPU. tests/gpu/test_device_topk.py runs them on a GPU."""

import pytest

from tests.fakes.emulated import MockDeviceArray, emulated_device
from tests.topk import screening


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
