"""`assert_aggregate_close` on the CPU, beside PyTorch's and NumPy's checks.

python benchmarks/compare_cpu.py
"""

import contextlib
from functools import partial

import numpy as np
import torch
from measure import best_time, extra_memory, target

from pytest_gpuequiv import EquivalenceError, assert_aggregate_close

SIDE = 8192
MIB = 1 << 20


def close_pair(shape, dtype):
    expected = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    actual = expected + expected.roll(1) * expected * (torch.finfo(dtype).eps / 8)
    return actual.to(dtype), expected.to(dtype)


def failing(actual, expected):
    with contextlib.suppress(EquivalenceError):
        assert_aggregate_close(actual, expected)
        raise SystemExit("a planted fault passed")


def numpy_close(actual, expected):
    """NumPy has no bfloat16, so its user must widen that first."""
    np.testing.assert_allclose(actual.float().numpy(), expected.float().numpy(), rtol=0.02)


def against_peers(dtype):
    actual, expected = close_pair((SIDE, SIDE), dtype)
    assert assert_aggregate_close(actual, expected).verdict == "close"
    ours = best_time(partial(assert_aggregate_close, actual, expected), 9)
    peers = {
        "torch": best_time(partial(torch.testing.assert_close, actual, expected), 3),
        "numpy": best_time(partial(numpy_close, actual, expected), 3),
    }
    times = ", ".join(f"{name} {seconds * 1e3:.0f} ms" for name, seconds in {"ours": ours, **peers}.items())
    ratio = min(peers.values()) / ours
    target(f"{dtype}, {SIDE}×{SIDE}: 5 times the faster peer", f"{ratio:.1f} times ({times})", ratio >= 5)
    last_row = actual.clone()
    last_row[-1] = 0
    faults = {
        "last row zero": last_row,
        "gain": actual * 1.2,
        "transposed": actual.T.contiguous(),
        "all NaN": actual * torch.nan,
    }
    for name, wrong in faults.items():
        ratio = best_time(partial(failing, wrong, expected)) / ours
        target(f"{dtype}, {name}: at most 3 times a pass", f"{ratio:.1f} times", ratio <= 3)


def memory():
    actual, expected = close_pair((SIDE * SIDE,), torch.float32)
    for shape in [(SIDE, SIDE), (-1,), (-1, 4), (4, -1), (256, -1)]:
        pair = actual.view(shape), expected.view(shape)
        extra = extra_memory(partial(assert_aggregate_close, *pair))
        seconds = best_time(partial(assert_aggregate_close, *pair), 3)
        claim = f"{'×'.join(map(str, pair[0].shape))}: under 64 MiB extra"
        target(claim, f"{extra / MIB:.0f} MiB, {seconds * 1e3:.0f} ms", extra < 64 * MIB)
    extra = extra_memory(partial(failing, actual.view(SIDE, SIDE).T, expected.view(SIDE, SIDE)))
    target("strided and failing: under 64 MiB extra", f"{extra / MIB:.0f} MiB", extra < 64 * MIB)


def scaling():
    small, large = (
        best_time(partial(assert_aggregate_close, *close_pair((rows, 10_000), torch.float32)), 9)
        for rows in (1000, 10_000)
    )
    measured = f"{large / small:.1f} times ({small * 1e3:.0f} ms, {large * 1e3:.0f} ms)"
    target("10^8 elements against 10^7: at most 12 times as long", measured, large <= 12 * small)


if __name__ == "__main__":
    memory()
    against_peers(torch.float32)
    against_peers(torch.bfloat16)
    scaling()
