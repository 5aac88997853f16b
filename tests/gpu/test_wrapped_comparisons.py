"""A wrapped comparison of arrays on a GPU is measured there, by kernels that are not the user's."""

import pytest

from pytest_gpuequiv.hardware import driver
from pytest_gpuequiv.watch.measuring import measure

torch = pytest.importorskip("torch")

VIEWS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T,
    "vector": lambda x: x.flatten()[1:],
    "small": lambda x: x[:3, :5],
    "scalar": lambda x: x[0, 0],
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("factor", [1.0, 0.0, float("nan")])
def test_the_figures_are_the_hosts(view, dtype, factor, monkeypatch):
    reference = torch.randn(2048, 1024, generator=torch.Generator().manual_seed(0))
    out = (reference * (1 + 1e-6)).to(getattr(torch, dtype))
    out[1] *= factor
    on_host = measure(VIEWS[view](out), VIEWS[view](reference), None, audits=True)
    copied, copy = [], driver.copy_to_host
    monkeypatch.setattr(driver, "copy_to_host", lambda *args: copied.append(args[2]) or copy(*args))
    on_gpu = measure(VIEWS[view](out.cuda()), VIEWS[view](reference.cuda()), None, audits=True)
    assert 0 < sum(copied) < out.nbytes / 2
    for name in ("finite", "unmatched", "bits", "samples"):
        assert getattr(on_gpu, name) == getattr(on_host, name)
    for name in ("rms", "rms_error", "max_error", "needed_atol"):
        assert getattr(on_gpu, name) == pytest.approx(getattr(on_host, name), rel=2e-2)
    if on_host.structure:  # a size may round into the next class
        assert on_gpu.structure[:4] == pytest.approx(on_host.structure[:4], rel=0.1, abs=1e-7)


SUITE = """
import torch
from pytest_gpuequiv import current_target

X = torch.randn(4096, 256, generator=torch.Generator().manual_seed(0))

def output(factor):
    out = X.clone()
    out[-1] *= 1 if current_target().mode == "native" else factor
    return out.half().cuda()

def assert_near(ours, theirs, rtol=0.1, atol=0.1): pass

def test_sound(): torch.testing.assert_close(output(1).float(), X.cuda(), rtol=0.1, atol=0.1)
def test_last_row(): assert torch.isclose(X.cuda(), output(1.005).float(), rtol=0.1, atol=0.1).all()
def test_broadcast(): assert torch.allclose(torch.ones(64, 64).cuda() + 1e-6, torch.ones(64).cuda(), atol=1e-2)
def test_only_our_kernels(): assert_near(output(1).T, X.cuda().T)

def test_captured():
    x, graph = X.cuda(), torch.cuda.CUDAGraph()
    torch.isclose(x, x)
    with torch.cuda.graph(graph):
        near = torch.isclose(x, x)
    graph.replay()
    assert near.all()
"""


def test_a_wrapped_suite(project, gpu):
    project.write("test_it.py", SUITE)
    project.write("gpuequiv.toml", 'watch = ["test_it:assert_near"]')
    result = project.pytest(
        "--gpuequiv-wrap", "--gpuequiv-modes=native", "--gpuequiv-as=a100", "--gpuequiv-audit"
    )
    failed = [test["id"] for test in result.report["tests"] if test["outcome"] != "passed"]
    assert failed == ["test_it.py::test_last_row"] and "at row 4095" in result.out, result
    assert "could not be measured" not in result.out and len(result.report["audit"]) == 5, result
    for cell in result.cells("test_only_our_kernels").values():
        assert cell["evidence"]["launches"] == 0, result
