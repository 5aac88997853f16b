"""Runs on one GPU take turns, but for the time in which one compiles."""

import os

import pytest

from pytest_gpuequiv.execution.process import locks

TESTS = """
import mock_gpu, pathlib, pytest, time

def wait_for(name, seconds):
    deadline = time.monotonic() + seconds
    while not pathlib.Path(name).exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    return pathlib.Path(name).exists()

def first(compiles):
    import triton.compiler
    mock_gpu.launch()
    def let_the_other_try():
        pathlib.Path(f"started-{compiles}").touch()
        return wait_for(f"ran-{compiles}", 120 if compiles else 5)
    return triton.compiler.compile(let_the_other_try) if compiles else let_the_other_try()

def second(compiles):
    pathlib.Path(f"ran-{compiles}").touch()
    return mock_gpu.launch()

@pytest.mark.xdist_group("first")
@pytest.mark.parametrize("compiles", [True, False])
def test_first(gpuequiv, compiles): gpuequiv.run(first, compiles).assert_equivalent(expected=compiles)

@pytest.mark.xdist_group("second")
@pytest.mark.parametrize("compiles", [True, False])
def test_second(gpuequiv, compiles):
    assert wait_for(f"started-{compiles}", 240)
    gpuequiv.run(second, compiles).assert_equivalent(expected=True)
"""


def test_another_run_gets_the_gpu_only_during_a_compile(suite, mock_gpus):
    compiler = {"triton/__init__.py": "", "triton/compiler.py": "def compile(work): return work()"}
    flags = "--gpuequiv-modes=native", "-n2", "--dist=loadgroup"
    result = suite(TESTS, *flags, env=mock_gpus("90:Mock H100"), files=compiler)
    assert result.code == 0 and "4 passed" in result.out, result.out


def test_a_long_wait_says_what_it_waits_for(monkeypatch, tmp_path):
    monkeypatch.setattr(locks, "_SAY_EVERY", 0.1)
    name, said = f"gpu {tmp_path}", []
    holder = locks.Lock([name], lambda: None, print)
    holder.acquire()

    def progress(line):
        said.append(line)
        holder.release()

    with locks.Lock([name], lambda: None, progress):
        assert said[0].endswith(f"for another run on this machine to finish with {name}")


LIBRARY = """
import os, pathlib, time
from pytest_gpuequiv import current_target

def log(text):
    with open("log", "a") as file: file.write(f"{text}\\n")

if pathlib.Path("collected").exists():  # so this is a worker
    log("loading")
    deadline = time.monotonic() + 60
    while pathlib.Path("log").read_text().count("loading") < 2 and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(0.5 if current_target().mode == "native" else 0)

def work():
    log(f"start-{current_target().mode}")
    time.sleep(0.2)
    log("end")
"""
THEIR_TEST = """
import pathlib
from library import work

def test_it(gpuequiv):
    pathlib.Path("collected").touch()
    gpuequiv.run(work).assert_each(lambda output: None)
"""


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")
def test_new_workers_load_side_by_side_and_run_in_order(project):
    project.write("library.py", LIBRARY)
    project.write("test_it.py", THEIR_TEST)
    result = project.pytest("--gpuequiv-archs=cpu")
    log = (project.path / "log").read_text().split()
    assert log == ["loading", "loading", "start-native", "end", "start-baseline", "end"], result
