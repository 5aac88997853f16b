"""The inputs of grid.py. Each function draws one, and returns our check of it beside the lines that a user would write.

Every case passes. Floats differ by about an epsilon of the array's RMS, as a sum in another order does. Python's
floats, which are each judged alone, differ by a last bit.
"""

import json
import math
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch

import pytest_gpuequiv as ours


class Case(NamedTuple):
    label: str
    size: int
    ours: Callable[[], object]
    peer: Callable[[], object]


@dataclass
class Draw:
    """The source of one cell's input, which has about `size` values."""

    rng: np.random.Generator
    size: int
    device: str
    folder: Path

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def shape(self):
        size, narrow = self.size, int(self.rng.integers(2, 6))
        side, head = math.isqrt(size), min(math.isqrt(size), 64)
        batched = (2, 2, max(size // 4 // head, 1), head)
        return self.choice(
            (size,), (side, size // side), (size // narrow, narrow), (narrow, size // narrow), batched
        )

    def floats(self, shape, dtype=torch.float32, device="cpu"):
        """Actual and expected, as tensors. Narrow types are computed in float32 and then rounded."""
        wide = torch.float64 if dtype == torch.float64 else torch.float32
        generator = torch.Generator(device).manual_seed(int(self.rng.integers(1 << 32)))
        expected, noise = torch.randn((2, *shape), generator=generator, dtype=wide, device=device)
        if dtype.itemsize == 2:
            return (expected * (1 + noise * (torch.finfo(dtype).eps / 8))).to(dtype), expected.to(dtype)
        return expected + noise * torch.finfo(dtype).eps, expected

    def tensors(self):
        """A label, and a pair of any shape and float type. One in four is transposed."""
        dtype = self.choice(torch.float32, torch.float32, torch.float64, torch.float16, torch.bfloat16)
        pair = self.floats(self.shape(), dtype, self.device)
        if pair[0].ndim > 1 and self.rng.random() < 0.25:
            return f"{describe(pair[0].mT)}, strided", *(side.mT for side in pair)
        return describe(pair[0]), *pair

    def names(self, count):
        return ["".join(letters) for letters in self.rng.choice(list("abcdefghijklmnop"), (count, 12))]

    def paths(self, suffix=""):
        return [self.folder / f"{side}{suffix}" for side in ("actual", "expected")]


def describe(array):
    return f"{str(array.dtype).removeprefix('torch.')} {'×'.join(map(str, array.shape))}"


def beside(label, draw, check, peer, *arguments):
    return Case(label, draw.size, lambda: check(*arguments), lambda: peer(*arguments))


def numpy_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-5)


def arrays(draw):
    label, *pair = draw.tensors()
    if draw.device == "cpu" and pair[0].itemsize > 2 and draw.choice(True, False):
        pair = [side.numpy() for side in pair]
        return beside(f"NumPy {label}", draw, ours.assert_aggregate_close, numpy_close, *pair)
    return beside(label, draw, ours.assert_aggregate_close, torch_close, *pair)


def torch_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=2e-2, atol=1e-5)


def nested(draw):
    count = max(draw.size // 100, 2)
    pairs = [draw.floats((int(length),)) for length in draw.rng.integers(5, 200, count)]
    names = draw.names(count)
    sides = [{name: pair[side].numpy() for name, pair in zip(names, pairs, strict=True)} for side in (0, 1)]

    def loop(actual, expected):
        for name in expected:
            numpy_close(actual[name], expected[name])

    return beside(f"a dict of {count} float32 vectors", draw, ours.assert_aggregate_close, loop, *sides)


def python_floats(draw):
    expected = draw.rng.standard_normal(draw.size)
    sides = [np.nextafter(expected, 9).tolist(), expected.tolist()]
    container = draw.choice("list", "dict")
    if container == "dict":
        names = draw.names(draw.size)
        sides = [dict(zip(names, side, strict=True)) for side in sides]

    def approx(actual, expected):
        assert actual == pytest.approx(expected)

    return beside(f"a {container} of {draw.size}", draw, ours.assert_aggregate_close, approx, *sides)


def exact(draw):
    dtype = draw.choice("int32", "int64", "uint8", "float32")
    expected = draw.rng.integers(0, 200, draw.shape()).astype(dtype)
    peer = np.testing.assert_array_equal
    return beside(describe(expected), draw, ours.assert_exact, peer, expected.copy(), expected)


def sets(draw):
    dtype, axis = draw.choice("int32", "int64", "float32"), draw.choice(None, None, 0)
    expected = draw.rng.integers(0, 1 << 20, draw.size if axis is None else (draw.size // 3, 3)).astype(dtype)

    def sort_and_compare(*sides):
        ordered = [np.sort(side) if axis is None else side[np.lexsort(side.T)] for side in sides]
        np.testing.assert_array_equal(*ordered)

    def check(*sides):
        ours.assert_set_equal(*sides, axis=axis)

    return beside(describe(expected), draw, check, sort_and_compare, draw.rng.permutation(expected), expected)


def draw_scores(draw):
    rows = max(round(draw.size ** draw.rng.uniform(0, 0.5)), 1)
    dtype = draw.choice(torch.float32, torch.bfloat16)
    scores = draw.floats((rows, draw.size // rows), dtype, draw.device)[1]
    k = min(draw.choice(1, 8, 64, 512), scores.shape[1] // 2)
    return f"k={k} of {describe(scores)}", scores, k


def topk_equal(draw):
    label, scores, k = draw_scores(draw)
    expected = tuple(torch.topk(scores, k))

    def sort_and_compare(actual, expected):
        torch.testing.assert_close(actual[0].sort().values, expected[0].sort().values, rtol=0, atol=0)

    actual = tuple(part.flip(-1) for part in expected)
    return beside(label, draw, ours.assert_topk_equal, sort_and_compare, actual, expected)


def topk_valid(draw):
    label, scores, k = draw_scores(draw)

    def against_topk(indices, scores):
        picked = scores.gather(-1, indices).sort(descending=True).values
        torch.testing.assert_close(picked, torch.topk(scores, k).values, rtol=0, atol=0)

    return beside(label, draw, ours.assert_topk_valid, against_topk, torch.topk(scores, k).indices, scores)


def tables(draw):
    width = int(draw.rng.integers(2, 9))
    sides = draw.floats((max(draw.size // width, 2), width))
    frames = [pd.DataFrame(side.numpy(), columns=list("abcdefgh"[:width])) for side in sides]

    def frames_close(actual, expected):
        pd.testing.assert_frame_equal(actual, expected, atol=1e-5)

    return beside(f"pandas {describe(sides[0])}", draw, ours.assert_tables_close, frames_close, *frames)


def write_csv(draw, paths, rows):
    for path, side in zip(paths, draw.floats((rows, 4)), strict=True):
        np.savetxt(path, side.numpy(), "%.9g", ",", header="a,b,c,d", comments="")


def csv_close(*paths):
    numpy_close(*(np.loadtxt(path, delimiter=",", skiprows=1) for path in paths))


def csv_files(draw):
    write_csv(draw, draw.paths(".csv"), draw.size // 4)
    return beside(f"{draw.size // 4} rows", draw, ours.assert_files_close, csv_close, *draw.paths(".csv"))


def folders(draw):
    names = [f"{index}.csv" for index in range(max(draw.size // 200, 2))]
    for folder in draw.paths():
        folder.mkdir()
    for name in names:
        write_csv(draw, [folder / name for folder in draw.paths()], 50)

    def loop(actual, expected):
        for name in names:
            csv_close(actual / name, expected / name)

    return beside(f"{len(names)} CSV files of 50 rows", draw, ours.assert_files_close, loop, *draw.paths())


def equal_folders(draw):
    case = folders(draw)
    actual, expected = draw.paths()
    shutil.copytree(expected, actual, dirs_exist_ok=True)
    return case._replace(peer=lambda: subprocess.run(["diff", "-r", actual, expected], check=True))


def json_files(draw):
    form, names = draw.choice("list", "dict"), draw.names(draw.size)
    expected = draw.rng.standard_normal(draw.size)
    for path, side in zip(draw.paths(".json"), (np.nextafter(expected, 9), expected), strict=True):
        values = side.tolist()
        path.write_text(json.dumps(values if form == "list" else dict(zip(names, values, strict=True))))

    def load_and_approx(actual, expected):
        assert json.loads(actual.read_text()) == pytest.approx(json.loads(expected.read_text()))

    label = f"a {form} of {draw.size}"
    return beside(label, draw, ours.assert_files_close, load_and_approx, *draw.paths(".json"))


def command_line(draw):
    sides = draw.floats(draw.shape())
    for path, side in zip(draw.paths(".npy"), sides, strict=True):
        np.save(path, side.numpy())
    script = "import sys, numpy as np; np.testing.assert_allclose(*map(np.load, sys.argv[1:]), atol=1e-5)"

    # Both sides run from bytecode, as installed packages do. The first call of each, which is not timed, writes it.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(draw.folder / "bytecode")}

    def python(*arguments):
        command = [sys.executable, *arguments, *draw.paths(".npy")]
        return lambda: subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)

    label = f".npy {describe(sides[0])}"
    return Case(label, draw.size, python("-m", "pytest_gpuequiv", "compare"), python("-c", script))


def fixture(draw, gpuequiv):
    """Only the judging is timed. overhead.py times the calls on the targets."""
    expected = draw.floats(draw.shape())[1].numpy()
    runs = gpuequiv.using(name=f"size-{draw.size}").run(np.negative, expected)
    results = list(runs.values())
    return Case(describe(expected), draw.size, runs.assert_equivalent, lambda: numpy_close(*results))


def wrapped(draw):
    """A test's own comparison while it is watched, beside the same one when it is not."""
    from pytest_gpuequiv.watch.functions import watch_frameworks
    from pytest_gpuequiv.watch.watcher import WatchedTest, watcher

    label, *pair = draw.tensors()
    watch_frameworks()

    def watched(actual, expected):
        watcher.start(WatchedTest(Path(__file__).parent, draw.folder))
        torch_close(actual, expected)
        assert watcher.stop().items

    return beside(label, draw, watched, torch_close, *pair)


# Each kind's function, and how many times the largest size is halved for it.
KINDS = {
    "arrays": (arrays, 0),
    "nested": (nested, 5),
    "Python floats": (python_floats, 8),
    "exact": (exact, 0),
    "sets": (sets, 2),
    "topk_equal": (topk_equal, 0),
    "topk_valid": (topk_valid, 0),
    "tables": (tables, 2),
    "CSV": (csv_files, 4),
    "folders": (folders, 6),
    "equal folders": (equal_folders, 3),
    "JSON": (json_files, 7),
    "command line": (command_line, 0),
    "wrapped": (wrapped, 0),  # last, since it leaves PyTorch's comparisons patched
}
