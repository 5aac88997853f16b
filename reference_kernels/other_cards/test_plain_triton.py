"""The bugs of test_triton.py, from an ordinary suite that knows nothing of this plugin: run it with --gpuequiv-wrap."""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from torch.testing import assert_close  # noqa: E402

from . import triton_ops as ops  # noqa: E402


def normal(*shape):
    return torch.randn(shape, device="cuda")


def test_too_much_shared_memory(planted):
    a, b = normal(2, 512, 512).half()
    assert_close(ops.matmul(a, b, planted), a @ b, rtol=1e-2, atol=1e-2)


def test_missing_dtype(planted):
    x = normal(1024)
    assert_close(ops.dequantize(x, planted), x.to(torch.float8_e4m3fn).float())


def test_missing_instruction(planted):
    x = normal(1024)
    assert_close(ops.negate(x, planted), -x)


def test_branch_by_capability(planted):
    x = normal(512, 256).requires_grad_()
    upstream = normal(512, 256) / 256
    (ours,) = torch.autograd.grad(ops.SiLU.apply(x, planted), x, upstream)
    (reference,) = torch.autograd.grad(torch.nn.functional.silu(x), x, upstream)
    assert_close(ours, reference, rtol=1e-2, atol=1e-2)  # loose enough to pass the wrong gradient


def test_branch_by_name(planted):
    x = normal(64, 1000)
    assert_close(ops.row_sums_tuned_by_name(x, planted), x.sum(1), rtol=1e-3, atol=1e-3)


def test_branch_by_shared_memory(planted):
    x = normal(64, 1000)
    assert_close(ops.row_sums_tuned_by_memory(x, planted), x.sum(1), rtol=1e-3, atol=1e-3)


def test_sm_count(planted):
    x = normal(400, 256)
    assert_close(ops.persistent_copy(x, planted), x)


def test_bad_config(planted):
    x = normal(2, 8192)
    assert_close(ops.autotuned_row_sums(x, planted), x.sum(1), rtol=1e-3, atol=1e-3)


def test_unwritten_tail(planted):
    results = ops.double_after_reference(normal(1000), planted)
    assert_close(results["out"].cpu(), results["reference"])
