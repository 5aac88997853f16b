"""A wrapped comparison is judged about as well as the fixture's, and measured by the same code."""

import itertools
import sys
import types

import numpy as np
import pytest

from pytest_gpuequiv.hardware import driver
from pytest_gpuequiv.watch.limits import compare
from pytest_gpuequiv.watch.measuring import measure
from tests.fakes.emulated import MockDeviceArray, emulated_device
from tests.wrap.judges import JUDGES, generated_cases, mistakes, observed, real_cases

WRAPPED = [name for name in JUDGES if name != "fixture"]


def test_both_judges_on_real_gpu_outputs():
    totals, wrong = mistakes(real_cases())
    assert totals == {True: 73, False: 99}
    assert wrong["fixture", True] == wrong["fixture", False] == []
    for judge in WRAPPED:
        assert wrong[judge, True] == []
        assert (
            set(wrong[judge, False])
            <= {
                "field_elements|int64|bug|low_bit_flipped",  # integers are not watched
                "scalar_loss|float32|bug|mean_over_n_minus_1",  # one value, which the baseline may have hit by luck
                # The element is under four steps of float32 beside the array's peak.
                "mixed_scale_rows_k517|float32|bug|last_element_unwritten",
                "mixed_scale_rows_k517|bfloat16|bug|last_element_unwritten",
            }
        )


@pytest.mark.slow
def test_both_judges_on_generated_operators():
    pytest.importorskip("torch")
    totals, wrong = mistakes(generated_cases([(96, 40)], [5]))
    assert totals[True] > 300 and totals[False] > 200
    for judge in WRAPPED:
        assert set(wrong[judge, True]) <= set(wrong["fixture", True])
        assert len(wrong[judge, False]) <= len(wrong["fixture", False]) + totals[False] // 100


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_kernels_that_sum_in_another_order_raise_no_alarm(dtype):
    torch = pytest.importorskip("torch")
    from tests.wrap.kernel_suite import KERNELS, comparisons

    alarms = []
    for make, shape, seed in itertools.product(KERNELS, [(2, 8), (5, 123), (16, 64), (256, 512)], range(6)):
        for first, second in zip(
            *comparisons(make, getattr(torch, dtype), shape, seed, (1, 132)), strict=True
        ):
            # The reference comes first, as it does in Liger-Kernel's suite.
            for ours, theirs in itertools.permutations([observed(*first[::-1]), observed(*second[::-1])]):
                comparison = compare(ours, theirs, "baseline")
                if comparison and not comparison.passed:
                    alarms.append((make.__name__, shape, seed, str(comparison)))
    assert alarms == []


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "order"), [(1, "C"), (0, "C"), (1, "F")])
def test_arrays_on_a_device_stay_there_and_give_the_hosts_figures(factor, order, monkeypatch):
    reference = np.random.default_rng(0).standard_normal((512, 256), dtype=np.float32)
    out = reference.astype("f2", order)
    out[7] *= factor
    on_host = measure(out, reference, None, audits=True)
    with emulated_device():
        stream = types.SimpleNamespace(is_capturing=lambda: False)
        sys.modules["cupy"].cuda = types.SimpleNamespace(get_current_stream=lambda: stream)
        copied, copy = [], driver.copy_to_host
        monkeypatch.setattr(driver, "copy_to_host", lambda *args: copied.append(args[2]) or copy(*args))
        on_device = measure(MockDeviceArray(out), MockDeviceArray(reference), None, audits=True)
    if factor:  # where a column fails, the first block is read to see whether the rows are probabilities
        assert 0 < sum(copied) < out.nbytes / 4
    assert on_device.samples == on_host.samples and on_device.bits == on_host.bits == 10
    assert on_device.structure == pytest.approx(on_host.structure, rel=1e-2, abs=1e-7)
    for name in ("rms", "rms_error", "max_error", "needed_atol"):
        assert getattr(on_device, name) == pytest.approx(getattr(on_host, name), rel=1e-3)
