"""Triton kernels are really compiled for the card, and held to its limits. That needs no GPU."""

import json
from importlib.util import find_spec

import pytest

from pytest_gpuequiv.hardware.cards import CARDS
from pytest_gpuequiv.hardware.platforms import CUDA
from pytest_gpuequiv.instruments.registry import instrumented_environment
from pytest_gpuequiv.model.devices import Device
from pytest_gpuequiv.model.targets import Target
from tests.conftest import FAKES

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")]

SCRIPT = """
import json, os, sys
from pytest_gpuequiv.probe import inside
inside.install()
import triton, triton.language as tl
from mock_triton import Pointer

@triton.jit
def matmul(a, b, c, size, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows, columns, depth = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :], tl.arange(0, 64)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, size, 64):
        at = start + depth
        total += tl.dot(tl.load(a + rows * size + at[None, :]), tl.load(b + at[:, None] * size + columns))
    tl.store(c + rows * size + columns, total.to(tl.float16))

@triton.jit
def widen(source, target):
    tl.store(target, tl.load(source).to(tl.float8e4nv, bitcast=True).to(tl.float32))

@triton.jit
def wait(target):
    tl.store(target, tl.inline_asm_elementwise("griddepcontrol.wait; mov.u32 $0, 0;", "=r", [], tl.int32, False, 1))

def attempt(kernel, *args, **options):
    try:
        compiled = kernel.run(*args, grid=(1,), warmup=True, **options)
        if compiled._init_handles.__name__ == "refuse":
            compiled._init_handles()
        return f"runs the code of sm{compiled.metadata.target.arch}"
    except Exception as error:
        return "\\n".join(getattr(error, "__notes__", [repr(error)]))

half = [Pointer(tl.float16)] * 3
found = {
    "small": lambda: attempt(matmul, *half, 512, 128, 64, num_stages=2),
    "large": lambda: attempt(matmul, *half, 512, 128, 256, num_warps=8, num_stages=4),
    "float8": lambda: attempt(widen, Pointer(tl.uint8), Pointer(tl.float32)),
    "instruction": lambda: attempt(wait, Pointer(tl.int32)),
}
print(json.dumps({name: found[name]() for name in sys.argv[1:]}))
"""


def compiled_as(project, card, *cases, first=""):
    project.write("kernels.py", first + SCRIPT)
    target = Target((Device("sm90", "Mock H100", platform=CUDA),), f"as-{card}", card=CARDS[card])
    env = dict(instrumented_environment(target, {}, project.temp))
    env["TRITON_CACHE_DIR"] = str(project.temp / "triton")
    project.write(
        "start.py", f"import runpy, sys; sys.path.append({str(FAKES)!r}); runpy.run_path('kernels.py')"
    )
    result = project.python("start.py", *cases, env=env)
    assert result.code == 0, result.out
    return json.loads(result.out.splitlines()[-1])


def test_what_an_a100_lacks_does_not_compile(project):
    found = compiled_as(project, "a100", "small", "float8", "instruction")
    assert found["small"] == "runs the code of sm80"
    assert "on NVIDIA A100-SXM4-80GB, widen (kernels.py:18) does not compile for sm80" in found["float8"]
    assert "on NVIDIA A100-SXM4-80GB, wait (kernels.py:21) does not compile for sm80" in found["instruction"]
    assert "sm_90" in found["instruction"]


def test_an_rtx_4090_has_float8_and_little_shared_memory(project):
    found = compiled_as(project, "rtx4090", "float8", "large")
    assert found["float8"] == "runs the code of sm89"
    assert "matmul (kernels.py:8) needs 147456 bytes of shared memory" in found["large"]
    assert "the limit is 101376" in found["large"]


def test_a_b200s_tensor_cores_give_way_to_this_gpus(project):
    assert compiled_as(project, "b200", "small", "instruction") == {
        "small": "runs the code of sm90",
        "instruction": "runs the code of sm100",
    }


def test_an_older_triton_is_refused(project):
    found = compiled_as(project, "a100", "small", first="import triton; triton.__version__ = '3.2.0'")
    assert "need Triton 3.3 or later, and this is 3.2.0" in found["small"]
