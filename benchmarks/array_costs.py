"""The memory that `assert_aggregate_close` takes on the CPU, and the time of a failure. grid.py times its passes.

python benchmarks/array_costs.py
"""

import contextlib
from functools import partial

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


def failures(dtype):
    actual, expected = close_pair((SIDE, SIDE), dtype)
    assert assert_aggregate_close(actual, expected).verdict == "close"
    ours = best_time(partial(assert_aggregate_close, actual, expected), 9)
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


if __name__ == "__main__":
    memory()
    failures(torch.float32)
    failures(torch.bfloat16)
