"""Every public check beside its peer, on inputs that are drawn from a seed. The worst cells come first.

    python benchmarks/grid.py [--seed 1] [--cells 8] [--largest N] [--only topk] [--device cuda] [--all-cores]

A cell is one check on one input through one interface. Its ratio is the peer's time over ours, so higher is better.
On the CPU, times are processor time on one core. With `--all-cores` or `--device cuda` they are time on the clock.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from measure import processor_time, target, use_one_core

SECONDS_FOR_A_CELL = 0.1  # after three rounds, no more start
FIVE_TIMES_FROM = 1 << 26  # elements


class Cell(NamedTuple):
    ratio: float
    kind: str
    label: str
    size: int
    ours: float
    peer: float


def measure(kind, case, clock):
    """The best time of each side. They take turns, after one call each that is not timed."""
    case.ours()
    case.peer()
    ours, peer = [], []
    while len(ours) < 3 or (sum(ours) + sum(peer) < SECONDS_FOR_A_CELL and len(ours) < 50):
        for times, action in ((ours, case.ours), (peer, case.peer)):
            start = clock()
            action()
            times.append(clock() - start)
    return Cell(min(peer) / min(ours), kind, case.label, case.size, min(ours), min(peer))


def measure_kind(kind, args):
    """Sizes are spread evenly on a logarithmic scale, so every seed has small and large cells."""
    import grid_cases
    import numpy as np

    clock = time.perf_counter if args.all_cores or args.device != "cpu" else processor_time
    make, halvings = grid_cases.KINDS[kind]
    count = min(args.cells, 2) if kind == "command line" else args.cells
    cells = []
    for index in range(count):
        rng = np.random.default_rng([args.seed, index, *kind.encode()])
        largest = max(args.largest >> halvings, args.smallest)
        size = round(args.smallest * (largest / args.smallest) ** ((index + rng.random()) / count))
        with tempfile.TemporaryDirectory() as folder:
            draw = grid_cases.Draw(rng, size, args.device, Path(folder))
            cells.append(measure(kind, make(draw), clock))
        print(row(cells[-1]), file=sys.stderr, flush=True)
    return cells


def row(cell):
    return f"| {cell.ratio:.3g} | {cell.kind} | {cell.label} | {cell.ours * 1e3:.3g} ms | {cell.peer * 1e3:.3g} ms |"


def report(cells, shown):
    print("| Ratio | Kind | Input | Ours | Peer |\n|---|---|---|---|---|")
    for cell in sorted(cells)[:shown]:
        print(row(cell))
    by_kind = defaultdict(list)
    for cell in sorted(cells):
        by_kind[cell.kind].append(cell.ratio)
    print()
    for kind, ratios in by_kind.items():
        least, wanted = (1, 2) if kind == "arrays" else (0.5, 1)
        mean = statistics.geometric_mean(ratios)
        measured = f"worst {ratios[0]:.2g}, geometric mean {mean:.2g}, best {ratios[-1]:.2g}"
        target(
            f"{kind}: none under {least}, a mean of {wanted}", measured, ratios[0] >= least and mean >= wanted
        )
    large = [cell.ratio for cell in cells if cell.kind == "arrays" and cell.size >= FIVE_TIMES_FROM]
    if large:
        target("arrays from 2^26 elements on: 5 times", f"worst {min(large):.2g}", min(large) >= 5)


def test_fixture(gpuequiv):
    """The fixture exists only inside pytest, so `measure_fixture` runs this there."""
    import grid_cases

    args = argparse.Namespace(**json.loads(os.environ["GRID_ARGUMENTS"]))
    grid_cases.KINDS["fixture"] = (lambda draw: grid_cases.fixture(draw, gpuequiv), 0)
    Path(args.output).write_text(json.dumps(measure_kind("fixture", args)))


def measure_fixture(args):
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "cells.json")
        env = {**os.environ, "GRID_ARGUMENTS": json.dumps({**vars(args), "output": str(output)})}
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            __file__,
            "--gpuequiv-archs=cpu",
            "--import-mode=prepend",
        ]
        subprocess.run([*command, "-p", "no:cacheprovider"], env=env, check=True, stdout=sys.stderr)
        return [Cell(*cell) for cell in json.loads(output.read_text())]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cells", type=int, default=8, help="of each kind")
    parser.add_argument("--smallest", type=int, default=10, help="values in an input")
    parser.add_argument(
        "--largest", type=int, default=1 << 22, help="values in an array; other kinds have fewer"
    )
    parser.add_argument(
        "--only", default="", help="the kinds whose names contain one of these, as in topk,sets"
    )
    parser.add_argument("--show", type=int, help="list only this many cells")
    parser.add_argument("--device", default="cpu", help="where PyTorch's tensors lie")
    parser.add_argument("--all-cores", action="store_true")
    args = parser.parse_args()
    if not args.all_cores:
        use_one_core()
    import grid_cases

    cells = []
    for kind in (*grid_cases.KINDS, "fixture"):
        if any(part in kind for part in args.only.split(",")):
            cells += measure_fixture(args) if kind == "fixture" else measure_kind(kind, args)
    report(cells, args.show)


if __name__ == "__main__":
    main()
