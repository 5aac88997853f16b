"""What reaches a worker and what comes back; crashes, hangs and interrupts."""

import importlib.util
import os
import signal
import time

import pytest

TRANSPORT = """
import ctypes, dataclasses, functools, os, random, threading
import ml_dtypes, numpy as np, pytest
from pytest_gpuequiv import current_target
from .helper import halve

UNSEEDED = np.random.default_rng().random(4)
LIBC = ctypes.CDLL(None)
LOCK = threading.Lock()
SETTING = 1

@dataclasses.dataclass
class Result:
    value: object

@functools.cache
def cached(): return 5

def uses_globals():
    with LOCK:
        return Result((UNSEEDED, LIBC.abs(-3), SETTING, cached(), halve(8)))

def test_module_function(gpuequiv, monkeypatch):
    monkeypatch.setitem(globals(), "SETTING", 2)
    for output in gpuequiv.run(uses_globals).values():
        assert type(output) is Result
        assert (output.value[0] == UNSEEDED).all() and output.value[1:] == (3, 2, 5, 4)

def test_closure_partial_and_method(gpuequiv, from_conftest):
    offset = 3
    for function in (lambda: offset + 1, functools.partial(halve, 8), [4].pop, from_conftest):
        assert list(gpuequiv.run(function).values()) == [4, 4]

@pytest.mark.parametrize("dtype", ["float32", ">i2", "complex64", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_layouts(gpuequiv, dtype):
    x = np.arange(24).astype(dtype).reshape(4, 6)
    views = [x, x.T, x[::2, 1::2], x[::-1, ::-2], x[:0], x[1, 2, ...], np.broadcast_to(x[0], (3, 6))]
    for outputs in gpuequiv.run(lambda items: [(v, v.strides) for v in items], views).values():
        for (back, strides), view in zip(outputs, views):
            assert (back.dtype, back.shape, back.tobytes()) == (view.dtype, view.shape, view.tobytes())
            assert strides == view.strides or not view.size

def test_arguments_are_private(gpuequiv):
    x = np.zeros(3)
    x.flags.writeable = False
    def change(x):
        x += 1
        return x, np.ma.masked_equal([1, 2], 2)
    for changed, masked in gpuequiv.using(repeats=2).run(change, x).values():
        assert changed.tolist() == [1, 1, 1] and masked.tolist() == [1, None]
    assert not x.any()

def test_warm_isolated_and_environment(gpuequiv, monkeypatch, tmp_path):
    pids = dict(gpuequiv.run(os.getpid))
    assert len({os.getpid(), *pids.values()}) == 3 and dict(gpuequiv.run(os.getpid)) == pids
    assert not set(gpuequiv.using(isolate=True).run(os.getpid).values()) & set(pids.values())
    monkeypatch.setenv("COLOUR", "red")
    monkeypatch.chdir(tmp_path)
    look = lambda: (os.getenv("COLOUR"), os.getenv("SHAPE"), os.getcwd(), current_target().label)
    output = gpuequiv.using(env={"SHAPE": "${mode}"}).run(look)["cpu/native"]
    assert output == ("red", "native", str(tmp_path), "cpu/native")

def test_generators_are_seeded_alike(gpuequiv):
    gpuequiv.run(lambda: (random.random(), np.random.rand(3))).assert_equivalent()

def test_baseline_has_no_simd(gpuequiv):
    found = gpuequiv.run(lambda: np.show_config(mode="dicts")["SIMD Extensions"].get("found", []))
    assert not found["cpu/baseline"]

def test_unsendable(gpuequiv):
    with pytest.raises(TypeError, match="cannot be sent to a worker"):
        gpuequiv.run(len, threading.Lock())
"""
FILES = {
    "pkg/__init__.py": "",
    "pkg/test_transport.py": TRANSPORT,
    "pkg/helper.py": "def halve(x): return x // 2",
    "conftest.py": "import pytest\ndef four(): return 4\n@pytest.fixture\ndef from_conftest(): return four",
}


@pytest.mark.parametrize("mode", ["prepend", "append", "importlib"])
def test_functions_and_arrays_travel(suite, mode):
    if mode == "importlib" and pytest.version_tuple < (8, 1):
        pytest.skip("this pytest cannot collect a relative import in that mode")
    result = suite("", "--gpuequiv-archs=cpu", f"--import-mode={mode}", files=FILES)
    assert result.code == 0, result


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_tensors_keep_their_type_and_torch_is_seeded_on_import(suite):
    source = """
    import pytest
    def draw():
        import torch
        return torch.rand(3)

    def test_seeded(gpuequiv):
        gpuequiv.using(repeats=2).run(draw).assert_equivalent()

    def test_tensors(gpuequiv):
        import torch
        x = torch.arange(12.).reshape(3, 4)
        inputs = [x.bfloat16().t(), x.to(torch.float8_e5m2)[:, ::2], x.clone().requires_grad_(), x[0, 0], x[:0]]
        for outputs in gpuequiv.run(lambda xs: [(x, x.stride(), x.requires_grad) for x in xs], inputs).values():
            for (back, stride, grad), sent in zip(outputs, inputs):
                assert back.dtype == sent.dtype and torch.equal(back.float(), sent.float())
                assert grad == sent.requires_grad and (stride == sent.stride() or not sent.numel())
        layer = torch.nn.Linear(4, 2)
        gpuequiv.run(layer, x).assert_equivalent(torch.testing.assert_close, expected=layer(x))
    """
    result = suite(source, "--gpuequiv-archs=cpu")
    assert result.code == 0, result


FAULTS = """
import ctypes, os, time, threading
import pytest
from pytest_gpuequiv import current_target

def explode():
    print("about to explode")
    raise ValueError("boom")

def hang_here(): time.sleep(60)

def fork_and_die():
    if os.fork(): os._exit(9)
    time.sleep(60)

ACTS = dict(exception=explode, segfault=lambda: ctypes.string_at(0), exit=lambda: os._exit(0), hang=hang_here,
            memory=lambda: bytearray(1 << 60), result=threading.Lock, orphan=fork_and_die)

@pytest.mark.parametrize("act", ACTS)
def test_fault(gpuequiv, act):
    def body(function):
        with open("calls", "a") as file: file.write(f"{act} {current_target().mode} {os.getpid()}\\n")
        return function() if current_target().mode == "native" else 1
    gpuequiv.using(timeout=1 if act == "hang" else 60).run(body, ACTS[act]).assert_equivalent(expected=1)

def test_afterwards(gpuequiv):
    gpuequiv.run(abs, -1).assert_equivalent(expected=1)
    calls = [line.split() for line in open("calls")]
    assert len(calls) == 2 * len(ACTS), "a call was retried"
    pids = {act: pid for act, mode, pid in calls if mode == "native"}
    assert pids["exception"] == pids["segfault"] != pids["exit"] and pids["memory"] != pids["result"]
    assert len({pid for _, mode, pid in calls if mode == "baseline"}) == 1
"""


@pytest.fixture(scope="module")
def faults(suite):
    return suite(FAULTS, "--gpuequiv-archs=cpu")


@pytest.mark.parametrize(
    ("act", "reason", "log"),
    [
        ("exception", "ValueError: boom", "about to explode\nTraceback"),
        ("exception", "ValueError: boom", 'raise ValueError("boom")'),
        ("segfault", "SIGSEGV", "string_at"),
        ("exit", "exited with code 0", ""),
        ("hang", "timed out after 1 s", "hang_here"),
        ("memory", "MemoryError", ""),
        ("result", "could not be sent back", ""),
        ("orphan", "exited with code 9", ""),
    ],
)
def test_a_fault_is_an_error_on_its_target_alone(faults, act, reason, log):
    cells = faults.cells(f"test_fault[{act}]")
    assert [cell["verdict"] for cell in cells.values()] == ["error", "identical"]
    assert reason in cells["cpu/native"]["reason"] and log in cells["cpu/native"]["log"]


def test_the_next_test_gets_a_new_worker_and_nothing_is_retried(faults):
    assert faults.outcome("test_afterwards") == "passed", faults


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_pytest(project, mock_gpus, number):
    source = """
    import os, subprocess, time
    def body():
        daemon = subprocess.Popen(["sleep", "300"], start_new_session=True)
        with open("pids", "a") as file: file.write(f"{os.getpid()} {daemon.pid} ")
        time.sleep(300)
    def test_it(gpuequiv): gpuequiv.run(body)
    """
    project.write("test_it.py", source)
    pids = project.path / "pids"
    process = project.start(
        "-m", "pytest", env=mock_gpus("80:Mock A100", "90:Mock H100"),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )  # fmt: skip
    wait_until(lambda: pids.exists() and len(pids.read_text().split()) == 4)  # both GPUs are at work at once
    os.kill(process.pid, number)
    process.communicate(timeout=60)
    wait_until(lambda: not any(map(is_running, pids.read_text().split())) and not os.listdir(project.temp))


def test_calls_on_one_gpu_take_turns_across_xdist_workers(project, mock_gpus):
    source = """
    import os, time, mock_gpu, pytest
    def body():
        mock_gpu.launch()
        os.mkdir("busy")
        time.sleep(0.4)
        os.rmdir("busy")

    @pytest.mark.gpuequiv(modes="native", timeout=5)
    @pytest.mark.parametrize("n", range(6))
    def test_it(gpuequiv, n): gpuequiv.run(body).assert_each(lambda output: None)
    """
    project.write("test_it.py", source)
    result = project.pytest("-n3", env=mock_gpus("90:Mock H100"), report=False)
    assert result.code == 0 and "6 passed on 1 target" in result.out, result


def test_the_pool_is_capped_and_workers_run_their_setup(project):
    project.write("gpuequiv.toml", 'max_workers = 2\nworker_setup = "conftest:prepare"')
    project.write("conftest.py", "import os\ndef prepare(): os.environ['READY'] = 'yes'")
    source = """
    import os
    def test_it(gpuequiv):
        look = lambda: (os.getpid(), os.environ["READY"])
        found = [gpuequiv.using(modes="native", env={"N": n}).run(look)["cpu/native"] for n in range(4)]
        assert [os.path.exists(f"/proc/{pid}") for pid, _ in found] == [False, False, True, True]
    """
    project.write("test_it.py", source)
    assert (result := project.pytest("--gpuequiv-archs=cpu")).code == 0, result


def test_a_pybind11_class_that_is_exported_under_another_name_travels(suite):
    pytest.importorskip("torch")
    tests = """
        from torch.nn.attention import SDPBackend

        def echo(backend): return backend if backend == SDPBackend.MATH else None
        def test_it(gpuequiv): assert gpuequiv.run(echo, SDPBackend.MATH)["cpu/native"] == SDPBackend.MATH
    """
    result = suite(tests, "--gpuequiv-archs=cpu", "--gpuequiv-modes=native")
    assert result.code == 0, result
