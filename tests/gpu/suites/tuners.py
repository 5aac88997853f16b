"""Tuners that go around Triton's own. In each, the planted bug is in a config that is never the fastest."""

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime.autotuner import Autotuner


@triton.jit
def double(source, target, BUG: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, tl.load(source + at) * (3 if BUG and BLOCK == 64 else 2))


class FromATable(Autotuner):
    def run(self, *args, **kwargs):
        self.best_config = self.configs[0]
        return self.fn.run(*args, **kwargs, **self.best_config.all_kwargs())


class Remembering(triton.KernelInterface):
    """After its first call, it launches the compiled kernel itself."""

    def __init__(self, tuner):
        self.fn, self.kernels = tuner, {}

    def run(self, source, target, bug, *, grid, warmup):
        if bug not in self.kernels:
            self.kernels[bug] = (
                self.fn.run(source, target, bug, grid=grid, warmup=warmup),
                self.fn.best_config,
            )
        else:
            kernel, config = self.kernels[bug]
            kernel[(*grid(config.kwargs), 1, 1)](source, target, bug, config.kwargs["BLOCK"])


def tuned(kind):
    configs = [triton.Config({"BLOCK": size}) for size in (128, 64)]
    return kind(double, double.arg_names, configs, [], None, None, do_bench=lambda call, quantiles: [1, 1, 1])


KERNELS = {"subclass": tuned(FromATable), "launcher": Remembering(tuned(Autotuner))}


@pytest.mark.parametrize("is_planted", [True, False], ids=["planted", "healthy"])
@pytest.mark.parametrize("kind", KERNELS)
def test_tuner(kind, is_planted):
    x = torch.arange(1024.0, device="cuda")
    for _ in range(2):
        found = torch.empty_like(x)
        KERNELS[kind][lambda config: (1024 // config["BLOCK"],)](x, found, is_planted)
        assert torch.equal(found, 2 * x)
