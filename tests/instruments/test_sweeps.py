"""The mode `configs`, with Triton's own autotuner around a mock kernel."""

from importlib.util import find_spec

import pytest

pytestmark = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")

KERNELS = """
import mock_gpu, triton
from triton.runtime.autotuner import Autotuner

class Kernel:  # in the place of a JITFunction
    def __init__(self, fn): self.fn = fn
    def run(self, grid=None, warmup=False, BLOCK=0, **options):
        if not warmup: mock_gpu.launch(mock_gpu.CUBIN)
        return self.fn(BLOCK)

def tuned(fn, kind=Autotuner):
    configs = [triton.Config({"BLOCK": size}) for size in (32, 64, 128)]
    return kind(Kernel(fn), [], configs, [], None, None, do_bench=lambda call, quantiles: [1, 1, 1])

@tuned
def healthy(block): return 1.0
@tuned
def broken(block): return 2.0 if block == 128 else 1.0

def both(): return healthy.run(grid=(1,)) * broken.run(grid=(1,))

class FirstConfig(Autotuner):
    def run(self, **kwargs): return self.fn.run(**kwargs, **self.configs[0].all_kwargs())

class Stubborn(Autotuner):
    def run(self, **kwargs):
        self.best_config = triton.Config({"BLOCK": 32})
        return self.fn.run(**kwargs, BLOCK=32)

class Remembering(triton.KernelInterface):
    def __init__(self, tuner): self.fn, self.chosen = tuner, ({},)
    def run(self, **kwargs):
        if self.chosen[0]: return self.fn.fn.run(**kwargs, **self.chosen[0])
        result = self.fn.run(**kwargs)
        self.chosen[0].update(self.fn.best_config.all_kwargs())
        return result

OTHERS = {
    "subclass": tuned(broken.base_fn, FirstConfig),
    "stubborn": tuned(broken.base_fn, Stubborn),
    "launcher": Remembering(tuned(broken.base_fn)),
}
"""
TESTS = """
import mock_gpu, pytest
from kernels import OTHERS, both, healthy

def test_healthy(): assert healthy.run(grid=(1,)) == 1
def test_untuned(): mock_gpu.launch()
def test_wrapped(): assert both() == 1
def test_fixture(gpuequiv): gpuequiv.run(both).assert_equivalent()

@pytest.mark.parametrize("kind", OTHERS)
def test_other(kind): assert healthy.run(grid=(1,)) * OTHERS[kind][(1,)]() == 1
"""


@pytest.fixture(scope="module")
def result(suite, mock_gpus):
    flags = "--gpuequiv-wrap", "--gpuequiv-modes=native,configs", "--gpuequiv-as=h100"
    return suite(TESTS, *flags, env=mock_gpus("90:Mock H100"), files={"kernels.py": KERNELS})


def test_every_config_gets_a_run(result):
    assert result.outcome("test_healthy") == "passed", result
    assert (
        "3 autotune configs in 3 runs" in result.cells("test_healthy")["sm90/configs"]["evidence"]["summary"]
    )
    assert result.verdicts("test_untuned")["sm90/configs"] == "unavailable"


@pytest.mark.parametrize("name", ["test_wrapped", "test_fixture"])
@pytest.mark.parametrize("target", ["sm90/configs", "sm90/as-h100"])
def test_the_wrong_config_alone_is_blamed(result, name, target):
    reason = result.cells(name)[target]["reason"]
    assert result.outcome(name) == "failed", result
    assert "broken (kernels.py:17) at BLOCK=128" in reason and "healthy" not in reason


@pytest.mark.parametrize(
    ("kind", "verdict", "words"),
    [
        ("subclass", "error", "broken (kernels.py:17) at BLOCK=128"),
        ("launcher", "error", "broken (kernels.py:17) at BLOCK=128"),
        ("stubborn", "passed", "the configs of broken (kernels.py:17) could not be swept"),
    ],
)
def test_other_tuners_are_swept_or_named(result, kind, verdict, words):
    cell = result.cells(f"test_other[{kind}]")["sm90/configs"]
    assert cell["verdict"] == verdict and words in cell["reason"], result
