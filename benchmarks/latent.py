"""The modes `bounds` and `races` beside compute-sanitizer. It needs an NVIDIA GPU, nvcc, PyTorch and Triton.

python benchmarks/latent.py: plants faults in the reference kernels and a loader, one at a time.
python benchmarks/latent.py --suite FOLDER --mutate FILE... -- PYTEST ARGUMENTS: in those files of a project.
python benchmarks/latent.py --cost --suite FOLDER -- PYTEST ARGUMENTS: times each tool on that project's tests.

Only a mutant that plain pytest passes is latent. Some of those are harmless, so nothing can catch them all.
"""

import argparse
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from measure import target

KERNELS = Path(__file__).parents[1] / "reference_kernels" / "cuda"
TOOLS = {"bounds": "memcheck", "races": "racecheck"}  # the sanitizer's nearest to each mode
RUNS = {"bounds": 2, "races": 3}  # that each mode makes of a test
SANITIZER_FOUND = 86  # its exit code
SECONDS_ALLOWED = 300

# What each mutation looks for, and what it puts there.
MUTATIONS = {
    ".cu": {
        "no barrier": (r"__syncthreads\(\);", ""),
        "no mask": (r"\b(row|col|step|slot|start \+ \w) < \w+(?= &&| \?|\))", "true"),
        "one more": (r"\b(row|col|step|slot|start \+ \w) < ", r"\1 <= "),
    },
    ".py": {
        "no barrier": (r"(?m)^( +)tl\.debug_barrier\(\)", r"\1pass"),
        "no mask": (r", mask=[^,()\n]+(, other=([^,()\n]|\([^()\n]*\))+)?", ""),
        "one more": (r"(mask ?= ?\w+) < ", r"\1 <= "),
        "no wait": (r"[\w.\[\]]+\.wait_(stream|event)\(.*\)", "pass"),
    },
}

KERNEL_TESTS = """
import ctypes, numpy as np

rng = np.random.default_rng(0)
def matrix(*shape): return rng.standard_normal(shape, np.float32)
def call(name, *values):
    function = getattr(ctypes.CDLL("./kernel.so"), name)
    function.restype = ctypes.c_char_p
    assert not function(*(ctypes.c_void_p(v.ctypes.data) if isinstance(v, np.ndarray) else v for v in values))

def test_gemm():
    a, b, c = matrix(100, 500), matrix(500, 72), matrix(100, 72)
    call("gemm", a, b, c, 100, 72, 500)
    np.testing.assert_allclose(c, a @ b, atol=1e-3)

def test_row_sums():
    x, sums = matrix(60, 1000), matrix(60)
    call("row_sums", x, sums, *x.shape)
    np.testing.assert_allclose(sums, x.sum(1), atol=1e-3)

def test_softmax():
    x, y = matrix(60, 1000), matrix(60, 1000)
    call("softmax", x, y, *x.shape)
    np.testing.assert_allclose(y, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-4)

def test_topk():
    x = rng.integers(1, 30000, (60, 1000), np.uint16)
    values, indices = np.empty((60, 24), np.uint16), np.empty((60, 24), np.int32)
    call("topk", x, values, indices, *x.shape, 24)
    np.testing.assert_array_equal(np.sort(values), np.sort(x)[:, -24:])
"""
LOADER = """
import torch

def test_loader():
    batches = torch.rand(6, 64, 256).pin_memory()
    weight, buffers, sums = torch.rand(256, device="cuda"), torch.zeros(2, 64, 256, device="cuda"), []
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    (buffers[0] * weight).sum().item(), torch.neg(batches[0].cuda(), out=buffers[0])
    for index, batch in enumerate(batches):
        side.wait_stream(main)
        with torch.cuda.stream(side):
            buffers[index % 2].copy_(batch, non_blocking=True).neg_()
        main.wait_stream(side)
        sums.append((buffers[index % 2] * weight).sum())
    torch.testing.assert_close(torch.stack(sums).cpu(), -(batches * weight.cpu()).sum((1, 2)), rtol=1e-4, atol=0)
"""


@dataclass(frozen=True)
class Mutant:
    folder: Path  # of the project
    file: str
    arguments: tuple[str, ...]  # for pytest
    change: str = ""  # empty for the code as it is
    text: str = ""


def mutants_of(subject: Mutant) -> Iterator[Mutant]:
    path = subject.folder / subject.file
    text = path.read_text()
    for kind, (pattern, replacement) in MUTATIONS[path.suffix].items():
        for match in re.finditer(pattern, text):
            changed = text[: match.start()] + match.expand(replacement) + text[match.end() :]
            line = text.count("\n", 0, match.start()) + 1
            yield Mutant(subject.folder, subject.file, subject.arguments, f"{kind} in line {line}", changed)


def own_subjects(folder: Path) -> list[Mutant]:
    shutil.copytree(KERNELS, folder)
    Path(folder, "test_kernels.py").write_text(KERNEL_TESTS)
    Path(folder, "test_loader.py").write_text(LOADER)
    names = "gemm", "row_sums", "softmax", "topk"
    kernels = [Mutant(folder, f"{name}.cu", (f"test_kernels.py::test_{name}",)) for name in names]
    return [Mutant(folder, "test_loader.py", ("test_loader.py",)), *kernels]


def exit_code(folder: Path, arguments: tuple[str, ...], tool: str = "") -> int:
    """Of pytest: plain, under a tool of the sanitizer's, or with some of our modes."""
    command, env = (
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments],
        dict(os.environ),
    )
    if tool.endswith("check"):
        command = ["compute-sanitizer", f"--tool={tool}", f"--error-exitcode={SANITIZER_FOUND}", *command]
        command.insert(1, "--report-api-errors=no")
        if tool != "racecheck":
            env["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"  # without it, they see nothing inside PyTorch's pool
    elif tool:
        command += ["--gpuequiv-wrap", f"--gpuequiv-modes={tool}", "--gpuequiv-locate=0"]
    timed = ["timeout", "--kill-after=5", str(SECONDS_ALLOWED), *command]
    return subprocess.run(timed, cwd=folder, env=env, capture_output=True, check=False).returncode


def catches(mutant: Mutant) -> tuple[bool, bool] | None:
    """Whether we fail it, and whether the sanitizer does. None if plain pytest does."""
    with tempfile.TemporaryDirectory() as name:
        folder = shutil.copytree(mutant.folder, Path(name, "project"), ignore=shutil.ignore_patterns(".git"))
        if mutant.change:
            Path(folder, mutant.file).write_text(mutant.text)
        if mutant.file.endswith(".cu"):  # as PTX for sm80, whose path uses shared memory the most
            flags = ["-shared", "-Xcompiler=-fPIC", "-gencode=arch=compute_80,code=compute_80"]
            subprocess.check_call(["nvcc", *flags, mutant.file, "-o", "kernel.so"], cwd=folder)
        arguments = (*mutant.arguments, "-x")
        result = None
        if exit_code(folder, arguments) == 0:
            tools = ("memcheck", "racecheck", "initcheck")
            ours = exit_code(folder, arguments, "bounds,races") == 1
            result = ours, any(exit_code(folder, arguments, tool) in (1, SANITIZER_FOUND) for tool in tools)
    verdict = "ours {}, the sanitizer {}".format(*result) if result else "plain pytest fails"
    print(f"{Path(mutant.file).name}, {mutant.change or 'unchanged'}: {verdict}", flush=True)
    return result


def compare_catches(subjects: list[Mutant], most: int, jobs: int) -> None:
    mutants = []
    for subject in subjects:
        every = list(mutants_of(subject))
        mutants += random.Random(0).sample(every, min(most, len(every)))
    with ThreadPoolExecutor(jobs) as threads:
        results = list(threads.map(catches, [*mutants, *subjects]))
    unchanged = results[len(mutants) :]
    alarms = sum(result is None or result[0] for result in unchanged)
    target("no false alarm", f"{alarms} in {len(subjects)} unchanged files", not alarms)
    latent = [result for result in results[: len(mutants)] if result]
    ours, theirs = (sum(result[index] for result in latent) for index in (0, 1))
    measured = f"{ours} against {theirs}, of {len(latent)} latent among {len(mutants)} mutants"
    target("twice the sanitizer's catches", measured, ours >= 2 * theirs)


def compare_costs(folder: Path, arguments: tuple[str, ...]) -> None:
    def seconds(tool: str = "") -> float:
        start = time.perf_counter()
        code = exit_code(folder, arguments, tool)
        spent = time.perf_counter() - start
        print(f"{tool or 'plain'}: {spent:.1f} s, exit code {code}", flush=True)
        return spent

    seconds()  # it fills the compilers' caches
    plain = seconds()
    for mode, tool in TOOLS.items():
        ours, theirs = seconds(mode), seconds(tool)
        each = ours / RUNS[mode] / plain
        target(f"each run of {mode} costs at most 1.5 plain runs", f"{each:.2f}", each <= 1.5)
        added = f"{ours - plain:.1f} s against {theirs - plain:.1f} s"
        target(f"{mode} adds under a third of what {tool} adds", added, 3 * (ours - plain) < theirs - plain)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--suite", type=Path)
    parser.add_argument("--mutate", nargs="+", default=[])
    parser.add_argument("--cost", action="store_true")
    parser.add_argument("--most", type=int, default=100, help="mutants of each file, chosen at random")
    parser.add_argument("--jobs", type=int, default=4)
    parser.add_argument("arguments", nargs="*")
    options = parser.parse_args()
    if options.cost:
        compare_costs(options.suite, tuple(options.arguments))
        return
    with tempfile.TemporaryDirectory() as name:
        public = [Mutant(options.suite, file, tuple(options.arguments)) for file in options.mutate]
        compare_catches(public or own_subjects(Path(name, "own")), options.most, options.jobs)


if __name__ == "__main__":
    main()
