"""Triton kernels are really compiled for the card, and held to its limits. That needs no GPU."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest

from pytest_gpuequiv.hardware.cards import CARDS
from pytest_gpuequiv.hardware.platforms import CUDA
from pytest_gpuequiv.instruments.registry import instrumented_environment
from pytest_gpuequiv.model.devices import Device
from pytest_gpuequiv.model.targets import Target
from tests.conftest import FAKES
from tests.support import ROOT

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

@triton.jit
def softmax(values):
    x = tl.load(values + tl.arange(0, 1024)) * 3 + 1
    tl.store(values + tl.arange(0, 1024), tl.exp(x - tl.max(x)) * x)

@triton.jit
def waits_in_loop(a, c, size):
    at, total = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :], tl.zeros((64, 64), tl.float32)
    for start in range(0, size, 4096):
        first = tl.load(a + start + at)
        tl.inline_asm_elementwise("griddepcontrol.wait; // $0", "=r", [], tl.int32, False, 1)
        total += tl.dot(first, tl.load(c + start + at))
    tl.store(c + at, total)

@triton.jit
def which(target):
    tl.store(target, 9090 if tl.target_info.cuda_capability_geq(9, 0) else 8080)

def branch_for_sm90():
    source = triton.compiler.ASTSource(which, {"target": "*i32"})
    return "9090" in triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 90, 32)).asm["ttir"]

gpu = type(sys)("gpu")  # Triton's key does not show what a kernel reads from a module
gpu.SMS = tl.constexpr(int(inside.settings("stand_in").get("sms", 132)))

@triton.jit
def count(target):
    tl.store(target, gpu.SMS)

def by_the_inner_name():
    from triton.compiler.compiler import compile
    return hasattr(compile(triton.compiler.ASTSource(count, {"target": "*i32"})), "gpuequiv_record")

def counted():
    ttir = count.run(Pointer(tl.int32), grid=(1,), warmup=True).asm["ttir"]
    return int(ttir.partition("constant ")[2].split()[0])

def tensor_memory():
    from gluon_kernel import through_tensor_memory
    return attempt(through_tensor_memory, Pointer(tl.float32), 64)

def attempt(kernel, *args, **options):
    try:
        compiled = kernel.run(*args, grid=(1,), warmup=True, **options)
        if compiled.gpuequiv_refusal:
            print("cubin bytes:", len(compiled.kernel))
            compiled._init_handles()
        return f"runs the code of sm{compiled.metadata.target.arch}. {compiled.gpuequiv_record.why}".strip(". ")
    except Exception as error:
        return "\\n".join(getattr(error, "__notes__", [repr(error)]))

half = [Pointer(tl.float16)] * 3
found = {
    "small": lambda: attempt(matmul, *half, 512, 128, 64, num_stages=2),
    "large": lambda: attempt(matmul, *half, 512, 128, 256, num_warps=8, num_stages=4),
    "float8": lambda: attempt(widen, Pointer(tl.uint8), Pointer(tl.float32)),
    "instruction": lambda: attempt(wait, Pointer(tl.int32)),
    "softmax": lambda: attempt(softmax, Pointer(tl.float32)),
    "loop": lambda: attempt(waits_in_loop, *half[:2], 8192),
    "branch": branch_for_sm90,
    "sms": counted,
    "inner": by_the_inner_name,
    "gluon": tensor_memory,
}
results = {name: found[name]() for name in sys.argv[1:]}
with open(os.environ["RESULTS"], "w") as file:
    json.dump(results, file)
"""

REAL_H100 = "import mock_triton; mock_triton.Driver.get_device_capability = lambda *args: (9, 0)"


@pytest.fixture(autouse=True)
def kernels(project):
    project.write("kernels.py", SCRIPT)


def compiled_as(project, card, *cases, first="", host="sm90"):
    target = Target((Device(host, "Mock GPU", platform=CUDA),), f"as-{card}", card=CARDS.get(card))
    env = dict(instrumented_environment(target, {}, {}, project.temp))
    env["TRITON_CACHE_DIR"] = str(project.temp / "triton")
    env["RESULTS"] = f"{card}.json"
    start = f"import runpy, sys; sys.path += [{str(FAKES)!r}, '.']\n{first}\nrunpy.run_path('kernels.py')"
    result = project.python("-c", start, *cases, env=env)
    assert result.code == 0, result.out
    return json.loads((project.path / env["RESULTS"]).read_text()) | {"printed": result.out}


def test_what_an_a100_lacks_does_not_compile(project):
    found = compiled_as(project, "a100", "small", "float8", "instruction", "inner")
    assert found["inner"]
    assert found["small"] == "runs the code of sm80"
    assert "on NVIDIA A100-SXM4-80GB, widen (kernels.py:18) does not compile for sm80" in found["float8"]
    assert "on NVIDIA A100-SXM4-80GB, wait (kernels.py:21) does not compile for sm80" in found["instruction"]
    assert "sm_90" in found["instruction"]


def test_an_rtx_4090_has_float8_and_little_shared_memory(project):
    found = compiled_as(project, "rtx4090", "float8", "large")
    assert found["float8"] == "runs the code of sm89"
    assert "matmul (kernels.py:8) needs 147456 bytes of shared memory" in found["large"]
    assert "the limit is 101376" in found["large"]
    assert "cubin bytes: 0" in found["printed"], "it is refused before ptxas"


def test_a_b200s_tensor_cores_give_way_to_this_gpus(project):
    found = compiled_as(project, "b200", "small", "instruction", "softmax")
    assert found["small"].startswith("runs the code of sm90. its code for sm100 has the instruction tcgen05")
    assert found["instruction"] == found["softmax"] == "runs the code of sm100"


@pytest.mark.parametrize("host", ["sm103", "sm121"])
def test_a_new_gpu_runs_an_old_cards_code(project, host):
    pytest.importorskip("triton", "3.6")
    assert compiled_as(project, "a100", "softmax", host=host)["softmax"] == "runs the code of sm80"


def test_a_crash_for_this_gpu_is_not_the_cards(project):
    pytest.importorskip("triton.experimental.gluon")
    shutil.copy(ROOT / "tests/gpu/suites/gluon_kernel.py", project.path)
    found = compiled_as(project, "b200", "gluon")["gluon"]
    assert "which this GPU lacks" in found and "on NVIDIA B200" not in found


def test_a_failure_inside_the_compiler_is_headed_by_its_cause(project):
    pytest.importorskip("triton", "3.4", reason="older releases print no cause")
    found = compiled_as(project, "b200", "loop")["loop"]
    if found.startswith("runs"):
        pytest.skip("this Triton compiles it")
    headline = found.splitlines()[-1]
    assert "does not compile for sm100: 'tt.elementwise_inline_asm' op pipeliner" in headline, found


def test_no_other_run_finds_what_was_compiled_for_a_stand_in(project):
    pytest.importorskip("triton.language.target_info")
    assert compiled_as(project, "a100", "branch")["branch"] is False
    assert compiled_as(project, None, "branch", first=REAL_H100)["branch"] is True


def compiles_of(project, kernel):
    return len(list((project.temp / "triton").glob(f"*/{kernel}.ptx")))


def test_cards_of_one_arch_share_the_compiles_that_are_the_same(project):
    pytest.importorskip("triton", "3.5")
    with ThreadPoolExecutor() as pool:
        runs = pool.map(lambda card: compiled_as(project, card, "small", "sms"), ["rtx4090", "l4"])
        assert [found["sms"] for found in runs] == [128, 58]
    assert (compiles_of(project, "matmul"), compiles_of(project, "count")) == (1, 2)


def test_what_a_plain_run_compiled_is_borrowed_if_it_is_the_same(project):
    pytest.importorskip("triton", "3.5")
    compiled_as(project, None, "small", "sms", first=REAL_H100)
    found = compiled_as(project, "h20", "small", "sms")
    assert (found["small"], found["sms"], compiles_of(project, "matmul")) == ("runs the code of sm90", 78, 1)
    assert compiled_as(project, "b200", "small")["small"].startswith("runs the code of sm90")
    assert compiles_of(project, "matmul") == 2, "only the card's own is added"


def test_newer_cards_share_this_gpus_version(project):
    pytest.importorskip("triton", "3.6")
    for card in ("b200", "b300"):
        assert compiled_as(project, card, "small")["small"].startswith("runs the code of sm90")
    assert compiles_of(project, "matmul") == 3


def test_the_ptx_is_kept_even_where_only_binaries_are_wanted(project):
    project.env["TRITON_STORE_BINARY_ONLY"] = "1"
    assert compiled_as(project, "a100", "softmax")["softmax"] == "runs the code of sm80"


def test_an_older_triton_is_refused(project):
    found = compiled_as(project, "a100", "small", first="import triton; triton.__version__ = '3.2.0'")
    assert "need Triton 3.3 or later, and this is 3.2.0" in found["small"]
