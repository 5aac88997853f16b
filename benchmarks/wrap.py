"""What wrapping and the audit cost, beside plain pytest. It needs an NVIDIA GPU, PyTorch and Triton.

python benchmarks/wrap.py [PYTEST ARGUMENTS]: they choose the suite. The default is a small Triton library's.
python benchmarks/wrap.py --each-test: what wrapping adds to each test of that library, on one target and on four.
python benchmarks/wrap.py --memory: what each test adds to the largest process. It needs no GPU.
python benchmarks/wrap.py --comparison [cuda]: what watching adds to one comparison. Without `cuda` it needs no GPU.
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

from measure import target, whole_process

SUITE = """
import pytest, torch, triton, triton.language as tl

@triton.jit
def norm_kernel(x, weight, out, width, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * width + at, at < width, 0.0).to(tl.float32)
    scaled = row * tl.rsqrt(tl.sum(row * row) / width + 1e-6) * tl.load(weight + at, at < width)
    tl.store(out + tl.program_id(0) * width + at, scaled, at < width)

@pytest.mark.parametrize("rows", range(64, 8192, 128))
@pytest.mark.parametrize("width", [123, 1000, 2048, 4096])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_norm(dtype, width, rows):
    x, weight = torch.randn(rows, width, device="cuda", dtype=dtype), torch.randn(width).to("cuda", dtype)
    out = torch.empty_like(x)
    norm_kernel[(rows,)](x, weight, out, width, triton.next_power_of_2(width))
    reference = torch.nn.functional.rms_norm(x.float(), (width,), weight.float(), 1e-6).to(dtype)
    torch.testing.assert_close(out, reference, rtol=2e-2, atol=1e-3)
"""
MANY = """
import numpy as np, os, pytest

@pytest.mark.parametrize("number", range(int(os.environ["TESTS"])))
def test_it(number): assert np.allclose(np.full(1 << 14, 0.1), 0.1)
"""
# The user's own pytest ends last, so its figure is the one that stays.
STOPWATCH = """
import itertools, pathlib, statistics, time

ends = []

def pytest_runtest_logfinish():
    ends.append(time.perf_counter())

def pytest_unconfigure():
    seconds = statistics.median(b - a for a, b in itertools.pairwise(ends))
    pathlib.Path(__file__).with_name("seconds").write_text(str(seconds))
"""
ONE = "--gpuequiv-wrap", "--gpuequiv-modes=native"
FOUR = *ONE, "--gpuequiv-as=a100,rtx4090,b200"
# `all`, but for the sweep, whose cost is that of the suite's own autotune configs.
EVERYTHING = "--gpuequiv-wrap", "--gpuequiv-modes=native,ptx,bounds,races", "--gpuequiv-as=common"


def timed(folder: Path, cache: str, *arguments: str) -> float:
    """Seconds for a whole run of pytest, with that set of compilers' caches. The run must pass."""
    caches = {name: str(folder / cache / name) for name in ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")}
    argv = [sys.executable, "-m", "pytest", "-q", *arguments]
    start = time.perf_counter()
    ended = subprocess.run(argv, env=os.environ | caches, capture_output=True, text=True, check=False)
    if ended.returncode:
        sys.exit(f"{ended.stdout[-5000:]}{ended.stderr}")
    return time.perf_counter() - start


def memory(folder: Path) -> None:
    """On the host's two targets. pytest itself keeps something of each test, and we keep its row of the report."""
    Path(folder, "test_many.py").write_text(MANY)
    growth = []
    for flags in ([], ["--gpuequiv-wrap", "--gpuequiv-archs=cpu"]):
        command = [
            sys.executable,
            "-m",
            "pytest",
            f"--rootdir={folder}",
            str(folder / "test_many.py"),
            *flags,
        ]
        few, many = (whole_process(["env", f"TESTS={count}", *command])[1] for count in (500, 2500))
        growth.append((many - few) / 2000 / 1024)
    plain, ours = growth
    target(
        "memory grows no faster than pytest's own",
        f"{ours:.0f} KiB a test, against {plain:.0f}",
        ours <= plain,
    )


def comparison(folder: Path, device: str) -> None:
    """Microseconds that one `torch.allclose` of float32 takes longer when it is watched."""
    import torch

    from pytest_gpuequiv.watch.functions import watch_frameworks
    from pytest_gpuequiv.watch.watcher import WatchedTest, watcher

    watch_frameworks()
    clock = time.process_time if device == "cpu" else time.perf_counter
    for shape in [(), (64,), (128, 128), (512, 512)]:
        reference = torch.randn(shape, device=device)
        out = reference * (1 + 1e-7)

        def best(pair: tuple = (out, reference)) -> float:
            return min(timeit.repeat(lambda: torch.allclose(*pair), timer=clock, number=1, repeat=100)) * 1e6

        plain = best()
        watcher.start(WatchedTest(Path(__file__).parent, folder))
        added = best() - plain
        assert watcher.stop().items
        print(f"{shape}: {added:,.0f} µs, added to {plain:,.0f}")


def each_test(folder: Path) -> None:
    """The median time from the end of one test of our own suite to the end of the next."""
    Path(folder, "test_norm.py").write_text(SUITE)
    Path(folder, "conftest.py").write_text(STOPWATCH)

    def milliseconds(*flags: str) -> float:
        timed(folder, "wrap", f"--rootdir={folder}", str(folder / "test_norm.py"), *flags)
        return float(Path(folder, "seconds").read_text()) * 1000

    plain = milliseconds()
    print(f"a plain test: {plain:.1f} ms", flush=True)
    for name, count, flags in [("one target", 1, ONE), ("four targets", 4, FOUR)]:
        added = milliseconds(*flags) - plain
        measured = f"{added:.1f} ms a test, {added / count:.1f} for each target"
        target(f"{name}, at most 3 ms added for each", measured, added <= 3 * count)


def main(folder: Path, suite: list[str]) -> None:
    # Listing the tests leaves the suite's bytecode, so that no timed run compiles it.
    timed(folder, "plain", *suite, "--collect-only")
    for caches in ("cold", "warm"):
        plain = timed(folder, "plain", *suite)
        print(f"a plain run with {caches} caches: {plain:.1f} s", flush=True)
        report(f"four targets, {caches}", timed(folder, "wrap", *suite, *FOUR), plain, most=1.5)
    report("the audit", timed(folder, "plain", *suite, "--gpuequiv-audit"), plain, most=1.15)
    for caches in ("two cards and the modes cold", "warm"):
        report(
            f"five cards and four modes, {caches}", timed(folder, "wrap", *suite, *EVERYTHING), plain, most=5
        )


def report(name: str, seconds: float, plain: float, most: float) -> None:
    measured = f"{seconds:.1f} s, {seconds / plain:.2f} times"
    target(f"{name}, at most {most} plain runs", measured, seconds <= most * plain)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        if sys.argv[1:] == ["--memory"]:
            memory(Path(name))
        elif sys.argv[1:] == ["--each-test"]:
            each_test(Path(name))
        elif sys.argv[1:2] == ["--comparison"]:
            comparison(Path(name), sys.argv[-1] if sys.argv[2:] else "cpu")
        else:
            Path(name, "test_norm.py").write_text(SUITE)
            main(Path(name), sys.argv[1:] or [f"--rootdir={name}", name])
            if not sys.argv[1:]:
                each_test(Path(name))
