"""The modes `bounds` and `races` beside compute-sanitizer. It needs an NVIDIA GPU, nvcc, PyTorch and Triton.

python benchmarks/latent.py: plants faults in the reference kernels and a loader, one at a time.
python benchmarks/latent.py --suite FOLDER --mutate FILE=TEST...: in those files of a project, each run by one test.
python benchmarks/latent.py --cost --suite FOLDER -- PYTEST ARGUMENTS: times each tool on that project's tests.

Only a mutant that plain pytest passes is latent. Many of those are harmless, so nothing can catch them all.
"""

import argparse
import itertools
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from functools import partial
from pathlib import Path

from latent_mutants import PAUSE, PLAN, UNCHANGED, Mutant, changes_to
from measure import target

KERNELS = Path(__file__).parents[1] / "reference_kernels" / "cuda"
TOOLS = {"bounds": "memcheck", "races": "racecheck"}  # the sanitizer's nearest to each mode
RUNS = {"bounds": 2, "races": 3}  # that each mode makes of a test
PLAIN, OURS = "plain", "bounds,races"
POOLED = " in the pool"  # after a tool's name: with PyTorch's allocator left as it is
SECONDS_ALLOWED = 600  # for one process
_CAUGHT = re.compile(r"(?m)========= (Invalid|Uninitialized|(Error|Warning): Race).*|^failed mutant.*")
# With these, a report ends only its kernel, and no number of reports silences the next mutant's.
GO_ON = "--destroy-on-device-error=kernel", "--print-limit=0", "--show-backtrace=no"

KERNEL_TESTS = """
import ctypes, os, numpy as np, loader

rng = np.random.default_rng(0)
def matrix(*shape): return rng.standard_normal(shape, np.float32)
def call(name, *values):
    function = getattr(ctypes.CDLL(os.environ["KERNELS"]), name)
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

def test_loader(): loader.check()
"""
LOADER = """
def check():
    import torch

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


def pytest_under(
    tool: str, arguments: list[str], allowed: float = SECONDS_ALLOWED, *, goes_on: bool = False
) -> list[str]:
    """The command for pytest: plain, under a tool of the sanitizer's, or with some of our modes."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    name = tool.removesuffix(POOLED)
    if name.endswith("check"):
        command = [
            "compute-sanitizer",
            f"--tool={name}",
            "--report-api-errors=no",
            *(GO_ON if goes_on else ()),
            *command,
        ]
    elif tool != PLAIN:
        command += ["--gpuequiv-wrap", f"--gpuequiv-modes={tool}", "--gpuequiv-locate=0"]
    if tool in ("memcheck", "initcheck"):  # otherwise they see nothing inside PyTorch's pool
        command = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", *command]
    return ["timeout", "--kill-after=5", str(allowed), *command]


def run_some(folder: Path, mutants: list[Mutant], tool: str) -> dict[str, bool]:
    """Whether the tool caught each mutant that one process reached."""
    env = os.environ | {PLAN: json.dumps([astuple(mutant) for mutant in mutants])}
    env["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent.resolve()), env.get("PYTHONPATH", "")])
    if tool != OURS:
        env[PAUSE] = "0" if tool == PLAIN else "0.15"
    functions = dict.fromkeys(mutant.test.partition("[")[0] for mutant in mutants)
    command = pytest_under(tool, ["-p", "latent_mutants", "-s", "--tb=line", *functions], goes_on=True)
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        code = subprocess.call(command, cwd=folder, env=env, stdout=log, stderr=log)
        log.seek(0)
        start, *parts = re.split(r"(?m)^started (mutant\d+)", log.read())
    if not parts:
        raise RuntimeError(f"no test ran under {tool}:\n{start}")
    caught = {}
    for name, output in zip(parts[::2], parts[1::2], strict=True):
        found = _CAUGHT.search(output) or (tool == PLAIN and re.search(r"(?m)^skipped mutant.*", output))
        caught[name] = bool(found)
        if found:
            print(f"{tool}, {name}: {found[0]}", flush=True)
    caught[parts[-2]] |= code not in (0, 1)  # it crashed or hung
    return caught


def caught_by(tool: str, folder: Path, mutants: list[Mutant]) -> set[Mutant]:
    caught: dict[str, bool] = {}
    while left := [mutant for mutant in mutants if mutant.name not in caught]:
        caught |= run_some(folder, left, tool)
    return {mutant for mutant in mutants if caught[mutant.name]}


def caught_by_sanitizer(folder: Path, mutants: list[Mutant]) -> dict[str, set[Mutant]]:
    """What any of its tools catches, at its best setting and with PyTorch's pool."""

    def in_memory(setting: str, left: list[Mutant]) -> set[Mutant]:
        strays = caught_by(f"memcheck{setting}", folder, left)
        return strays | caught_by(
            f"initcheck{setting}", folder, [each for each in left if each not in strays]
        )

    races = caught_by("racecheck", folder, mutants)
    best = in_memory("", [mutant for mutant in mutants if mutant not in races])
    # CUDA C++ here calls cudaMalloc itself, so PyTorch's setting changes nothing for it.
    pooled = {mutant for mutant in best if mutant.file.endswith(".cu")}
    pooled |= in_memory(POOLED, [mutant for mutant in mutants if mutant in best - pooled])
    return {"sanitizer": races | best, f"sanitizer{POOLED}": races | pooled}


def judge(folder: Path, mutants: list[Mutant]) -> dict[Mutant, dict[str, bool]]:
    """For each mutant, whether it is latent, and who catches it."""
    obvious = caught_by(PLAIN, folder, mutants)
    latent = [mutant for mutant in mutants if mutant not in obvious]
    with ThreadPoolExecutor() as threads:
        theirs = threads.submit(caught_by_sanitizer, folder, latent)
        found = {"latent": set(latent), "ours": caught_by(OURS, folder, latent)} | theirs.result()
    results = {mutant: {column: mutant in found[column] for column in found} for mutant in mutants}
    for mutant, result in results.items():
        verdict = ", ".join(column for column in result if result[column]) or "plain pytest fails"
        print(f"{mutant.name}, {mutant.file}:{mutant.line}, {mutant.kind}: {verdict}", flush=True)
    return results


def plant(folder: Path, subjects: dict[str, str], most: int, scratch: Path) -> list[Mutant]:
    """Each file as it is, and a seeded sample of each kind of change to it."""
    mutants = []
    for file, test in subjects.items():
        path = folder / file
        changes = [(UNCHANGED, 0, path.read_text())]
        for _, group in itertools.groupby(changes_to(path), key=lambda change: change[0]):
            every = list(group)
            changes += random.Random(0).sample(every, min(most, len(every)))
        for kind, line, text in changes:
            name = f"mutant{len(mutants)}"
            source = scratch / f"{name}{path.suffix}"
            source.write_text(text)
            copy = source.with_suffix(".so") if path.suffix == ".cu" else source
            mutants.append(Mutant(name, file, test, kind, line, str(copy)))
    return mutants


def build(mutant: Mutant) -> None:
    """As PTX for sm80, whose path uses shared memory the most."""
    if mutant.file.endswith(".cu"):
        flags = ["-shared", "-Xcompiler=-fPIC", "-gencode=arch=compute_80,code=compute_80", f"-I{KERNELS}"]
        subprocess.check_call(["nvcc", Path(mutant.copy).with_suffix(".cu"), "-o", mutant.copy, *flags])


def compare_catches(folder: Path, mutants: list[Mutant], jobs: int) -> None:
    shares = [mutants[start::jobs] for start in range(jobs)]
    results = {}
    with ThreadPoolExecutor(jobs) as threads:
        list(threads.map(build, mutants))
        for share in threads.map(partial(judge, folder), shares):
            results |= share
    kinds = {mutant.kind: Counter() for mutant in mutants}
    for mutant, result in results.items():
        kinds[mutant.kind].update({"planted": 1} | {column: int(result[column]) for column in result})
    for kind, counts in kinds.items():
        print(f"{kind}: {dict(counts)}")
    unchanged = kinds.pop(UNCHANGED)
    alarms = unchanged["planted"] - unchanged["latent"] + unchanged["ours"]
    target("no false alarm", f"{alarms} in {unchanged['planted']} unchanged files", not alarms)
    total = sum(kinds.values(), Counter())
    measured = f"{total['ours']} against {total['sanitizer']}, of {total['latent']} latent mutants"
    target("twice the sanitizer's catches", measured, total["ours"] >= 2 * total["sanitizer"])


def seconds_under(tool: str, folder: Path, arguments: list[str], allowed: float = SECONDS_ALLOWED) -> float:
    start = time.perf_counter()
    command = pytest_under(tool, ["-v", "-v", *arguments], allowed)
    ended = subprocess.run(command, cwd=folder, capture_output=True, errors="replace", check=False)
    spent = time.perf_counter() - start
    passed = ended.stdout.count(" PASSED")
    print(f"{tool}: {spent:.1f} s, {passed} tests passed, exit code {ended.returncode}", flush=True)
    return spent


def compare_costs(folder: Path, arguments: list[str], *, is_warm: bool, stops_early: bool) -> None:
    """Each runs alone, one after another."""
    if not is_warm:
        seconds_under("races", folder, arguments)  # it fills Triton's cache, the driver's and ours
    plain = seconds_under(PLAIN, folder, arguments)
    modes = {mode: seconds_under(mode, folder, arguments) for mode in TOOLS}
    for mode, ours in modes.items():
        each = ours / RUNS[mode] / plain
        target(f"each run of {mode} costs at most 1.5 plain runs", f"{each:.2f}", each <= 1.5)
    for mode, tool in TOOLS.items():
        ours = modes[mode]
        allowed = plain + 3 * (ours - plain) + 1 if stops_early else SECONDS_ALLOWED
        theirs = seconds_under(tool, folder, arguments, allowed)
        added = f"{ours - plain:.1f} s against {'over ' if theirs >= allowed else ''}{theirs - plain:.1f} s"
        target(f"{mode} adds under a third of what {tool} adds", added, 3 * (ours - plain) < theirs - plain)


def own_subjects(folder: Path) -> dict[str, str]:
    shutil.copytree(KERNELS, folder)
    Path(folder, "test_it.py").write_text(KERNEL_TESTS)
    Path(folder, "loader.py").write_text(LOADER)
    files = "gemm.cu", "row_sums.cu", "softmax.cu", "topk.cu", "loader.py"
    return {file: f"test_it.py::test_{Path(file).stem}" for file in files}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--suite", type=Path)
    parser.add_argument("--mutate", nargs="+", default=[])
    parser.add_argument("--cost", action="store_true")
    parser.add_argument("--warm", action="store_true", help="with --cost: the compilers' caches are full")
    parser.add_argument("--stop", action="store_true", help="with --cost: end a sanitizer that is far slower")
    parser.add_argument("--most", type=int, default=100, help="mutants of each kind in each file")
    parser.add_argument("--jobs", type=int, default=4)
    parser.add_argument("arguments", nargs="*")
    options = parser.parse_args()
    if options.cost:
        compare_costs(options.suite, options.arguments, is_warm=options.warm, stops_early=options.stop)
        return
    with tempfile.TemporaryDirectory() as name:
        folder = options.suite or Path(name, "own")
        subjects = dict(pair.split("=", 1) for pair in options.mutate) or own_subjects(folder)
        compare_catches(folder, plant(folder, subjects, options.most, Path(name)), options.jobs)


if __name__ == "__main__":
    main()
