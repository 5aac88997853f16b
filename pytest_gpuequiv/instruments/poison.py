"""Fills fresh device memory with a 16-bit pattern, and finds that pattern in outputs. poison.c does the filling."""

import mmap
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..formats.arrays import Array, framework_of, to_numpy
from ..formats.tree import leaves, path_of
from ..hardware.archs import cuda_arch
from ..model.results import CommandResult, Run, TargetRuns
from ..model.targets import InstrumentSettings
from ..probe.inside import settings
from .base import Instrument, NextRun

# NaN as float16, bfloat16, float32 and float64. Only it survives `0 * garbage`; but it equals itself in a
# comparison, so one run alone may have it.
NAN = 0x7FFD
# With these high bytes a pattern is large and finite in each of those types, and any two differ by a seventh
# or more. With 27 of them, each arch in use starts at its own.
_HIGH_BYTES = range(0x60, 0x7B)
_LOW_BYTE, _SIGN = 0xA5, 0x8000


_LEAST_POISON = 4  # bytes in a row. One 16-bit value can be a true result.
_LEAST_POISON_IN_FILE = 8  # a file may hold anything, such as compressed data
_BLOCK = 1 << 22  # elements that are searched at once
UNWRITTEN = "it holds the garbage of fresh device memory"
_MAY_BE_UNWRITTEN = (
    "holds NaN, as fresh device memory does in this run: "
    "if it passes with poison off, a kernel reads unwritten memory"
)


class Poison(Instrument):
    """An allocator hands back the last right answer, so a kernel that skips some rows would pass without this."""

    name = "poison"
    is_default = True
    patches = (("cupy", "pytest_gpuequiv.frameworks.cupy.pool:report_blocks"),)

    def before_run(self, run: NextRun) -> InstrumentSettings:
        return {"pattern": pattern_for(run.target.arch, run.number, leads=run.leads)}

    def explain_difference(
        self, result: TargetRuns, failed: Collection[int], baselines: Sequence[TargetRuns]
    ) -> str:
        cause = _unwritten(result.target.label, result.runs[min(failed)])
        for baseline in baselines:
            cause = cause or _unwritten(baseline.target.label, baseline.runs[0])
        return cause

    def explain_operands(self, operands: Sequence[Any]) -> str:
        pattern = int(settings(self.name).get("pattern", 0))
        if not pattern:
            return ""
        arrays = dict(enumerate(operands))
        with suppress(RuntimeError, TypeError):  # they cannot be read after a fault
            for _, where in _poisoned(arrays, pattern):
                return f"what it compared is unwritten {where}: {UNWRITTEN}"
            if _has_poisons_nan(arrays, pattern):
                return f"what it compared {_MAY_BE_UNWRITTEN}"
        return ""


def pattern_for(arch: str, number: int, *, leads: bool) -> int:
    """The pattern of a device's run. No other run, on any arch, shares the first one's, which is the baseline's."""
    parsed = cuda_arch(arch)
    start = parsed.number if parsed else 0
    if number:
        return _finite(start + number - 1)
    return NAN if leads else _finite(start) | _SIGN


def _finite(index: int) -> int:
    return _HIGH_BYTES[index % len(_HIGH_BYTES)] << 8 | _LOW_BYTE


def _unwritten(label: str, run: Run) -> str:
    """Where an output still holds the pattern that this run's fresh memory was filled with; empty if nowhere."""
    if not (run.evidence and run.evidence.poison):
        return ""
    for name, where in _poisoned(run.output, run.evidence.poison):
        output = f'output "{name}"' if name else "the output"
        return (
            f"On {label}, {output} is unwritten {where}: it holds the garbage that fresh device memory is filled "
            "with. A kernel skipped that part, or added to memory that nothing had cleared."
        )
    if _has_poisons_nan(run.output, run.evidence.poison):
        return f"On {label}, the output {_MAY_BE_UNWRITTEN}."
    return ""


def _has_poisons_nan(output: Any, pattern: int) -> bool:
    """Arithmetic turns the pattern that is NaN into another NaN, which could have come from anywhere."""
    if pattern != NAN:
        return False
    arrays = (to_numpy(leaf) for _, leaf in leaves(output) if framework_of(leaf))
    return any("float" in array.dtype.name and np.isnan(array).any() for array in arrays)


def _poisoned(output: Any, pattern: int) -> Iterator[tuple[str, str]]:
    for keys, leaf in leaves(output.files if isinstance(output, CommandResult) else output):
        where = ""
        if framework_of(leaf):
            where = _in_array(np.asarray(to_numpy(leaf)), pattern)
        elif isinstance(leaf, Path) and leaf.is_file() and leaf.stat().st_size:
            where = _in_file(leaf, pattern)
        if where:
            yield path_of(keys), where


def _in_array(array: Array, pattern: int) -> str:
    if array.dtype.hasobject or array.nbytes < 2 or (array.itemsize > 1 and array.itemsize % 2):
        return ""
    # A unit is an element, or as many small ones as make a sure sign.
    unit = min(max(array.itemsize, _LEAST_POISON), array.nbytes // 2 * 2)
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    units = data[: data.size // unit * unit].view(np.uint16).reshape(-1, unit // 2)
    count, first = 0, None
    for start in range(0, len(units), _BLOCK):
        (found,) = np.nonzero((units[start : start + _BLOCK] == pattern).all(axis=1))
        count += len(found)
        if first is None and len(found):
            first = start + int(found[0])
    if first is None:
        return ""
    index = ", ".join(map(str, np.unravel_index(first * unit // array.itemsize, array.shape or (1,))))
    return f"in {count * unit // array.itemsize:,} of {array.size:,} elements, from [{index}] on"


def _in_file(path: Path, pattern: int) -> str:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        offset = data.find(pattern.to_bytes(2, "little") * (_LEAST_POISON_IN_FILE // 2))
    return f"from byte {offset:,} on" if offset >= 0 else ""
