"""How often locating names the right kernel, and what it costs. It needs an NVIDIA GPU, PyTorch and Triton.

python benchmarks/locate.py liger|fla|compiled [FAULTS [SEED]]: seeds faults at random into one kernel of a stand-in.
    The first two need Liger-Kernel and flash-linear-attention installed.
python benchmarks/locate.py long: times a test of 10,000 launches, with and without locating.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from measure import target

SEEDED = Path(__file__).with_name("seeded")
TARGETS = "--gpuequiv-modes=native", "--gpuequiv-as=a100"
LONG = """
import pytest, torch, triton, triton.language as tl

@triton.jit
def blend(x, y, out, share, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, share * tl.load(x + at) + (1 - share) * tl.load(y + at))

def test_long():
    torch.manual_seed(0)
    x, weight = torch.randn(1024, 1024, device="cuda"), torch.randn(1024, 1024, device="cuda") / 32
    for step in range(2500):
        y, out = (x @ weight).tanh(), torch.empty_like(x)
        is_wrong = step == 2400 and torch.cuda.get_device_capability()[0] == 8
        blend[(1024,)](x, y, out, 9.0 if is_wrong else 0.999, 1024)
        x = out * 1.0
    assert x.std() < 1
"""


def run_pytest(folder: Path, *arguments: str, **env: str) -> tuple[list[Any], float]:
    """The report's tests, and the seconds that the whole run took."""
    report, start = folder / "report.json", time.perf_counter()
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-v",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        f"--gpuequiv-json={report}",
    ]
    subprocess.run([*command, *TARGETS, *arguments], env=os.environ | env, stdout=sys.stderr, check=False)
    return json.loads(report.read_text())["tests"], time.perf_counter() - start


def seeded_faults(folder: Path, workload: str, faults: str = "7", seed: str = "0") -> None:
    """A fault counts if its test fails. One that does not compile, or changes no result, is drawn again."""
    paths = os.pathsep.join(filter(None, [str(SEEDED), os.environ.get("PYTHONPATH")]))
    env = {"WORKLOAD": workload, "FAULTS": faults, "SEED": seed, "PYTHONPATH": paths}
    tests, _ = run_pytest(folder, str(SEEDED), f"--gpuequiv-locate={faults}", **env)
    assert tests[0]["outcome"] == tests[-1]["outcome"] == "passed", "the workload fails with no fault in it"
    calls = [test["calls"][0] for test in tests if test["outcome"] == "failed"]
    found = innocent = 0
    for call in calls:
        located = call["cells"][-1]["located"] or {"kernel": "", "summary": "it was not rerun."}
        found += located["kernel"] == call["name"]
        innocent += located["kernel"] not in ("", call["name"])
        print(f"{call['name']}: {located['summary']}")
    target("nine in ten faults are located", f"{found} of {len(calls)}", found >= 0.9 * len(calls))
    target("no innocent kernel is blamed", str(innocent), innocent == 0)


def long_test(folder: Path) -> None:
    (folder / "test_long.py").write_text(LONG)
    flags = str(folder / "test_long.py"), f"--rootdir={folder}", "--gpuequiv-wrap"
    run_pytest(folder, *flags, "--gpuequiv-locate=0")  # fills Triton's cache
    (plain,), without = run_pytest(folder, *flags, "--gpuequiv-locate=0")
    (test,), whole = run_pytest(folder, *flags)
    print(test["calls"][0]["cells"][-1]["located"]["summary"])
    own, added = sum(cell["seconds"] for cell in plain["calls"][0]["cells"]), whole - without
    print(f"locating adds {added:.1f} s to a run of {without:.1f} s, of which the test itself is {own:.1f} s")
    target("locating takes at most 5 times the run", f"{added / without:.1f} times", added <= 5 * without)
    target("and at most 5 times the test itself", f"{added / own:.1f} times", added <= 5 * own)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if sys.argv[1] == "long":
            long_test(Path(scratch))
        else:
            seeded_faults(Path(scratch), *sys.argv[1:])
