"""An ordinary suite for a GPU, which test_host.py runs on the host as an A100 and an RTX 4090."""

import copy
import functools
import io
from concurrent.futures import ThreadPoolExecutor

import kernels
import numpy as np
import pynvml
import pytest
import torch
import triton
from torch.testing import assert_close

IS_A100 = "A100" in kernels.NAME


def assert_nearly_equal(actual, expected):
    if (actual - expected).abs().max() > 1e-3:
        raise ValueError("they differ")


def test_believes_tensors():
    host = torch.arange(16.0)
    x = host.cuda()
    assert x.is_cuda and x.device == torch.device("cuda:0") and x.cuda() is x and (x + 1).is_cuda
    assert not (host.is_cuda or x.cpu().is_cuda or (host + 1).is_cuda)
    x += 1
    assert host[0] == 0
    array = np.zeros(2)
    torch.from_numpy(array).to("cuda").add_(1)
    torch.as_tensor(array, device="cuda").add_(1)
    assert not array.any()
    moved = [host.to(0), host.to(x), host.type_as(x), host.pin_memory().to("cuda", non_blocking=True)]
    made = [torch.zeros(1, device=0), x.new_ones(1), torch.tensor([1], device=x.device), copy.deepcopy(x)]
    assert all(each.is_cuda for each in moved + made)
    with torch.device("cuda"):
        assert torch.ones(1).is_cuda
    saved = io.BytesIO()
    torch.save(host, saved)
    assert torch.load(io.BytesIO(saved.getvalue()), map_location="cuda").is_cuda
    assert_close(ThreadPoolExecutor().submit(kernels.add, x).result(), x + 1)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_believes_the_rest():
    assert torch.cuda.get_device_capability() == ((8, 0) if IS_A100 else (8, 9))
    assert torch.cuda.device_count() == 1 and torch.cuda.is_bf16_supported() and torch.version.cuda
    assert triton.runtime.driver.active.get_current_target().arch == (80 if IS_A100 else 89)
    generator = torch.Generator(device="cuda").manual_seed(1)
    assert isinstance(generator, torch.Generator)
    start, end, stream = torch.cuda.Event(enable_timing=True), torch.cuda.Event(), torch.cuda.Stream()
    layer = torch.nn.Linear(16, 16).to("cuda")
    start.record()
    with torch.cuda.stream(stream), torch.cuda.device(0), torch.autocast("cuda", dtype=torch.bfloat16):
        out = layer(torch.randn(16, device="cuda", generator=generator))
    end.record()
    torch.cuda.current_stream().wait_stream(stream)
    torch.cuda.synchronize()
    torch.cuda.manual_seed_all(0)
    torch.cuda.empty_cache()
    out.sum().backward()
    assert out.dtype == torch.bfloat16 and layer.weight.grad.is_cuda and start.elapsed_time(end) >= 0
    assert torch.cuda.max_memory_allocated() == 0 and torch.cuda.mem_get_info()[1] > 1 << 30


def test_believes_nvml():
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(pynvml.nvmlDeviceGetCount() - 1)
    assert pynvml.nvmlDeviceGetName(handle) == kernels.NAME
    assert pynvml.nvmlDeviceGetCudaComputeCapability(handle) == torch.cuda.get_device_capability()
    assert pynvml.nvmlDeviceGetMemoryInfo(handle).total == torch.cuda.get_device_properties(0).total_memory


class Add(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.ops.suite.add(x)

    @staticmethod
    def backward(ctx, upstream):
        return kernels.add(upstream.contiguous(), 2.0)


library = torch.library.Library("suite", "DEF")
library.define("add(Tensor x) -> Tensor")
library.impl("add", lambda x: x - 1, "CPU")
library.impl("add", kernels.add, "CUDA")


def test_operators_and_backward():
    x = torch.zeros(16, device="cuda", requires_grad=True)
    out = Add.apply(x)
    out.sum().backward()
    assert (out[0], x.grad[0], torch.ops.suite.add(torch.zeros(1))) == (1, 3, -1)


def test_the_interpreters_mends():
    x, out = torch.randn(2, 16, device="cuda")
    kernels.mixed_kernel[(1,)](x, out, 2, True)
    assert_close(out, -x.softmax(0))
    a, b, c = torch.randn(3, 16, 16, device="cuda").bfloat16()
    kernels.product_kernel[(1,)](a, b, c)
    assert_close(c, (2 * a) @ b)
    kernels.between_kernel[(1,)](out.zero_())
    assert out[:9].tolist() == [0, 0, 0, 0, 6, 6, 7, 8, 0]


def test_tuner():
    count = torch.zeros(1, device="cuda")
    kernels.tuned_kernel[(1,)](count)
    assert (count.item(), kernels.tuned_kernel.best_config.num_warps) == (1, 4)


def test_wrong_on_one_card():
    x = torch.ones(16, device="cuda")
    assert_nearly_equal(kernels.add(x, 1.0 if IS_A100 else 2.0), x + 1)


def test_wrong_on_every_card():
    x = torch.ones(16, device="cuda")
    assert_close(kernels.add(x), x)
    kernels.later_kernel[(1,)](x)


def test_wrong_wherever_it_is_interpreted():
    x = torch.ones(16, device="cuda")
    assert_close(x if IS_A100 else kernels.add(x), x)


def test_out_of_memory_on_one_card():
    kernels.add(torch.empty(16 if IS_A100 else 1 << 60, device="cuda"))


def test_garbage_is_not_compared():
    x = kernels.too_large()
    assert_close(out := kernels.add(x), x + 1)
    assert_nearly_equal(out, x + 1)
    assert torch.allclose(out, x + 1) and torch.equal(out, x + 1) and out.isfinite().all()
    np.testing.assert_allclose(out.cpu().numpy(), (x + 1).cpu().numpy())
    kernels.later_kernel[(1,)](x)


def test_comparisons_are_on_again():
    with pytest.raises(ValueError, match="they differ"):
        assert_nearly_equal(torch.ones(1, device="cuda"), kernels.add(torch.ones(16, device="cuda")))


def test_garbage_stops_it():
    x = torch.ones(16, device="cuda") if IS_A100 else kernels.too_large()
    assert kernels.add(x)[0].item() == 2


@pytest.fixture(scope="module")
def shared():
    return kernels.add(torch.ones(16, device="cuda") if IS_A100 else kernels.too_large())


@pytest.mark.parametrize("turn", [1, 2])
def test_garbage_in_a_shared_fixture(shared, turn):
    assert_close(kernels.add(shared[:16]), torch.full((16,), 3.0, device="cuda"))


def test_large_product():
    x = torch.ones(4096, 4096, device="cuda")
    assert_close(kernels.add(x[0].clone()), (x @ x)[0] / 2048)


def test_assembly():
    kernels.assembly_kernel[(1,)](torch.zeros(1, dtype=torch.int32, device="cuda"))


def test_never_ends():
    kernels.spin_kernel[(1,)](torch.zeros(1, dtype=torch.int32, device="cuda"))


def test_crashes():
    kernels.stray_kernel[(1,)](torch.zeros(1, device="cuda"), 2**50)


def test_grid_too_high():
    kernels.later_kernel[1, 70_000](torch.zeros(1, device="cuda"))


def test_compiled():
    x = torch.ones(16, device="cuda")
    assert_close(torch.compile(kernels.add)(x), x + 1)


def test_needs_a_gpu_on_one_card():
    if not IS_A100:
        torch.ops.aten._cudnn_rnn_flatten_weight(
            [torch.ones(1, device="cuda")], 1, 1, 1, 1, 0, 1, False, False
        )
    kernels.add(torch.ones(16, device="cuda"))


def test_declared_scalars():
    floats, integers = torch.zeros(1, device="cuda").double(), torch.zeros(1, device="cuda").long()
    kernels.declared_kernel[(1,)](floats, integers, 0.1, 100_000)
    assert (floats.item(), integers.item()) == (0.1, 10**10)


def test_pinned_memory():
    for pinned in (torch.zeros(1).pin_memory(), torch.zeros(1, pin_memory=True)):
        kernels.later_kernel[(1,)](pinned)
        assert pinned.item() == 1


def test_host_tensor_on_one_card():
    kernels.later_kernel[(1,)](torch.zeros(1, device="cuda" if IS_A100 else "cpu"))


def test_device_assert_on_one_card():
    kernels.asserting_kernel[(1,)](torch.zeros(1, device="cuda"), 5 if IS_A100 else 3, debug=True)


def test_float_grid_on_one_card():
    kernels.later_kernel[(1 if IS_A100 else 1.0,)](torch.zeros(1, device="cuda"))


def test_message_that_mentions_a_gpu():
    out = kernels.add(torch.ones(16, device="cuda"), 1.0 if IS_A100 else 2.0)
    assert out[0].item() == 2, "wrong on the GPU device"


def test_wrong_before_a_launch_is_left_out():
    x = torch.ones(16, device="cuda")
    assert_close(kernels.add(x, 1.0 if IS_A100 else 2.0), x + 1)
    kernels.add(kernels.too_large())


@functools.cache
def cached_table():
    if not IS_A100:
        kernels.add(kernels.too_large())
    return kernels.add(torch.ones(16, device="cuda"), 41.0)


def test_fills_a_cache():
    cached_table()


def test_uses_what_a_cache_kept():
    """Alone, it would leave out a launch on the RTX 4090 too."""
    assert_close(kernels.add(cached_table()), torch.full((16,), 43.0, device="cuda"))


def check_matches(x, expected):
    assert_close(kernels.add(x, block=16 if IS_A100 else 12), expected)


def test_helper_that_launches():
    x = kernels.add(kernels.too_large())
    check_matches(x, x + 1)


def add_and_compare(x, expected):
    """The config file lists this under `watch`."""
    assert_close(kernels.add(x, block=16 if IS_A100 else 12), expected)


def test_watched_helper_that_launches():
    x = kernels.add(kernels.too_large())
    add_and_compare(x, x + 1)


def test_cuda_tensor_type():
    kernels.add(torch.ones(16).type(torch.cuda.FloatTensor))
