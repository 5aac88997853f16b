"""One child makes a stand-in's compiles, one after another. It must give what a new child would. That needs no GPU."""

from importlib.util import find_spec

import pytest

from pytest_gpuequiv.hardware.cards import CARDS
from pytest_gpuequiv.hardware.platforms import CUDA
from pytest_gpuequiv.instruments.registry import instrumented_environment
from pytest_gpuequiv.model.devices import Device
from pytest_gpuequiv.model.targets import Target
from tests.conftest import FAKES

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")]

START = f"""
import os, signal, sys, time
from pytest_gpuequiv.probe import inside
inside.install()
sys.path.append({str(FAKES)!r})
import pytest, triton, triton.language as tl
from triton.backends.nvidia.compiler import CUDABackend
from mock_triton import Pointer

children, real_fork = [], os.fork
def fork():
    children.append(real_fork())
    return children[-1]
os.fork = fork

def kept_pid():
    from pytest_gpuequiv.frameworks.triton.apart import _kept
    return _kept[0][0]._pid

def await_end(pid):
    for _ in range(500):
        try:
            if open(f"/proc/{{pid}}/stat").read().rpartition(") ")[2][0] == "Z": return
        except OSError: return
        time.sleep(0.01)
    raise AssertionError("it is still running")

state = type(sys)("state")  # Triton's key does not show what a kernel reads from a module
state.VALUE = tl.constexpr(1111)

@triton.jit
def fill(target, size, WIDTH: tl.constexpr):
    total = tl.zeros((WIDTH,), tl.int32)
    for _ in range(size):
        total = total * tl.load(target + tl.arange(0, WIDTH)) + state.VALUE
    tl.store(target + tl.arange(0, WIDTH), total)

def compiled(width, kernel=fill, **options):
    return kernel.run(Pointer(tl.int32), 7, width, grid=(1,), warmup=True, **options)
"""


@pytest.fixture
def as_card(project):
    def run(program, card="a100"):
        target = Target((Device("sm90", "Mock GPU", platform=CUDA),), f"as-{card}", card=CARDS[card])
        env = dict(instrumented_environment(target, {}, {}, project.temp))
        env["TRITON_CACHE_DIR"] = str(project.temp / "triton")
        project.write("program.py", START + program)
        result = project.python("program.py", env=env)
        assert result.code == 0, result.out

    return run


def test_one_child_gives_the_code_that_new_ones_give(as_card):
    as_card("""
def code(kernel): return kernel.asm["ptx"], kernel.kernel, kernel.gpuequiv_record
launches = [(64, 4), (128, 4), (128, 2)]
kept = [code(compiled(width, num_warps=warps)) for width, warps in launches]
assert len(children) == 1 and len(set(kept)) == 3
fill.device_caches.clear()
for number, (width, warps) in enumerate(launches):
    os.environ["TRITON_CACHE_DIR"] += str(number)
    assert code(compiled(width, num_warps=warps)) == kept[number]
assert len(children) == 4
""")


def test_what_has_changed_since_the_fork_is_in_the_code(as_card):
    as_card("""
assert "1111" in compiled(32).asm["ptx"]
state.VALUE = tl.constexpr(2222)
ptx = compiled(64).asm["ptx"]
assert "2222" in ptx and "1111" not in ptx

@triton.jit
def later(target, size, WIDTH: tl.constexpr):
    tl.store(target, 3333)
assert "3333" in compiled(64, later).asm["ptx"]

make_ptx = CUDABackend.make_ptx
CUDABackend.make_ptx = lambda *args: make_ptx(*args) + "// patched\\n"
assert "// patched" in compiled(128).asm["ptx"]

class Local:
    __reduce__ = None
    def __repr__(self): return "it cannot be pickled"
assert "3333" in compiled(Local(), later).asm["ptx"]
""")


def test_this_gpus_version_sees_this_gpu_and_the_next_kernel_the_card(as_card):
    pytest.importorskip("triton.language.target_info")
    program = """
@triton.jit
def product(target, size, WIDTH: tl.constexpr):
    if WIDTH > 1:
        at = tl.arange(0, WIDTH)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
        tile = tl.load(target + at).to(tl.float16)
        tl.store(target + at, tl.dot(tile, tile).to(tl.int32))
    tl.store(target, 100100 if tl.target_info.cuda_capability_geq(10, 0) else 90090)

assert "100100" in compiled(1, product, num_warps=2).asm["ptx"]
assert "90090" in compiled(128, product).asm["ptx"]
assert "100100" in compiled(1, product).asm["ptx"]
assert len(children) == 1
"""
    as_card(program, card="b200")


@pytest.mark.parametrize("step", ["triton.compiler.ASTSource, 'make_ir'", "CUDABackend, 'make_ptx'"])
def test_an_abort_in_a_later_compile_ends_only_a_child(as_card, step):
    as_card(f"""
owner, name = {step}
original = getattr(owner, name)
setattr(owner, name, lambda *args: os.abort() if os.path.exists("abort") else original(*args))
from pytest_gpuequiv.frameworks.triton.stand_in import _can_compile_for
assert _can_compile_for(80)
compiled(32)
open("abort", "w").close()
with pytest.raises(RuntimeError, match=r"does not compile for sm80: the compiler crashed \\(SIGABRT\\)"):
    compiled(64)
os.remove("abort")
assert compiled(128).kernel
""")


def test_a_child_that_was_killed_or_left_busy_is_replaced(as_card):
    as_card("""
class Interrupt(BaseException): pass
def interrupt(*args): raise Interrupt
signal.signal(signal.SIGUSR1, interrupt)
program = os.getpid()
make_ptx = CUDABackend.make_ptx
def perhaps_slowly(*args):
    if os.path.exists("slow"):
        os.remove("slow")
        os.kill(program, signal.SIGUSR1)
        time.sleep(600)
    return make_ptx(*args)
CUDABackend.make_ptx = perhaps_slowly

compiled(8), compiled(32)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.kill(kept_pid(), signal.SIGKILL)
await_end(kept_pid())
assert "tensor<64xi32>" in compiled(64).asm["ttir"]
compiled(16)
busy = kept_pid()
open("slow", "w").close()
with pytest.raises(Interrupt):
    compiled(128)
assert "tensor<256xi32>" in compiled(256).asm["ttir"]
await_end(busy)
assert len(children) == 3
""")


def test_the_program_has_no_child_to_wait_for_and_its_handlers_run_once(as_card):
    as_card("""
signal.signal(signal.SIGTERM, lambda *args: open("handled", "w").close())
compiled(32), compiled(64)
with pytest.raises(ChildProcessError):
    os.waitpid(-1, os.WNOHANG)
os.kill(kept_pid(), signal.SIGTERM)
await_end(kept_pid())
assert len(children) == 1 and not os.path.exists("handled")
""")


def test_a_lock_that_a_thread_held_at_the_fork_stops_no_later_compile(as_card):
    as_card("""
from concurrent.futures import ThreadPoolExecutor
import threading
from pytest_gpuequiv.frameworks.triton import children as module
module._SECONDS_TO_ANSWER = 0.2
lock, make_ir = threading.RLock(), triton.compiler.ASTSource.make_ir
def make_ir_with_lock(src, *args):  # as Triton locks each kernel while it computes its key
    if 64 in src.constants.values():
        with lock: pass
    return make_ir(src, *args)
triton.compiler.ASTSource.make_ir = make_ir_with_lock

with ThreadPoolExecutor(1) as thread:
    thread.submit(lock.acquire).result()
    compiled(32)
    thread.submit(lock.release).result()
assert "tensor<64xi32>" in compiled(64).asm["ttir"] and len(children) == 2
""")


def test_a_patch_of_a_later_stage_holds_for_as_long_as_it_is_in_place(as_card):
    as_card("""
from triton._C.libtriton import llvm
compiled(32)
translate = llvm.translate_to_asm
llvm.translate_to_asm = lambda *args, **kwargs: translate(*args, **kwargs) + "// patched\\n"
assert "// patched" in compiled(64).asm["ptx"]
llvm.translate_to_asm = translate
assert "// patched" not in compiled(128).asm["ptx"]
""")


def test_a_ptxas_that_was_killed_is_run_again(as_card):
    as_card("""
import subprocess
run = subprocess.run
def killed_once(command, *args, **kwargs):
    if "--gpu-name=sm_90a" in command and not os.path.exists("killed"):
        open("killed", "w").close()
        raise subprocess.CalledProcessError(-signal.SIGKILL, command)
    return run(command, *args, **kwargs)
subprocess.run = killed_once
assert compiled(32).gpuequiv_record.reach == "ran" and os.path.exists("killed")
""")


def test_the_child_holds_none_of_the_programs_files_and_serves_no_other_fork(as_card):
    as_card("""
import socket
socket.socket = None  # as pytest-socket forbids it
reading, writing = os.pipe2(os.O_NONBLOCK)
compiled(32)
os.close(writing)
assert os.read(reading, 1) == b""
pid = real_fork()
if not pid:
    os._exit(0 if compiled(64).kernel and len(children) == 2 else 1)
assert os.waitpid(pid, 0)[1] == 0
assert compiled(128).kernel and len(children) == 1
""")


def test_an_oversized_kernel_is_not_lowered_and_has_its_true_size(as_card):
    program = """
@triton.jit
def product(target, size, WIDTH: tl.constexpr):
    rows, depth = tl.arange(0, WIDTH), tl.arange(0, 1024)
    left = tl.load(target + rows[:, None] * size + depth).to(tl.float16)
    right = tl.load(target + depth[:, None] * size + rows).to(tl.float16)
    tl.store(target + rows[:, None] * size + rows, tl.dot(left, right).to(tl.int32))

kernel = compiled(32, product)
assert kernel.metadata.shared == 2 * 32 * 1024 * 2
assert (kernel.name, kernel.asm["llir"], kernel.kernel) == ("product", "", b"")
with pytest.raises(triton.runtime.errors.OutOfResources, match="needs 131072 bytes of shared memory"):
    kernel._init_handles()
"""
    as_card(program, card="rtx4090")
