"""Likely causes of a difference, from what is known of the runs: unwritten memory, or one autotune config."""

import mmap
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..execution import poison
from ..formats.arrays import Array, framework_of, to_numpy
from ..formats.tree import leaves, path_of
from ..model.results import CommandResult, Run, TargetRuns

_LEAST_POISON = 4  # bytes in a row. One 16-bit value can be a true result.
_LEAST_POISON_IN_FILE = 8  # a file may hold anything, such as compressed data
_CONFIGS_SHOWN = 4
_BLOCK = 1 << 22  # elements that are searched at once
_MAY_BE_UNWRITTEN = (
    "holds NaN, as fresh device memory does in this run: "
    "if it passes with poison off, a kernel reads unwritten memory"
)


def unwritten(label: str, run: Run) -> str:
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


def unwritten_operand(operands: Sequence[Any], pattern: int) -> str:
    """The same, of the arrays of a comparison that a wrapped test failed."""
    with suppress(RuntimeError, TypeError):  # they cannot be read after a fault
        for _, where in _poisoned(dict(enumerate(operands)), pattern) if pattern else ():
            return f"what it compared is unwritten {where}: it holds the garbage of fresh device memory"
        if _has_poisons_nan(dict(enumerate(operands)), pattern):
            return f"what it compared {_MAY_BE_UNWRITTEN}"
    return ""


def _has_poisons_nan(output: Any, pattern: int) -> bool:
    """Arithmetic turns the pattern that is NaN into another NaN, which could have come from anywhere."""
    if pattern != poison.NAN:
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


def blamed_configs(result: TargetRuns, failed: Collection[int]) -> str:
    """The autotune configs that only the runs in `failed` launched; empty if the failure is not theirs."""
    in_good_runs = {
        config for index, run in enumerate(result.runs) if index not in failed for config in run.configs
    }
    if not in_good_runs:
        return ""
    suspects = []
    for index in sorted(failed):
        new = [str(config) for config in result.runs[index].configs if config not in in_good_runs]
        if new:
            suspects.append(" or ".join(new))
    suspects = list(dict.fromkeys(suspects))
    if not suspects:
        return ""
    more = f"; and {len(suspects) - _CONFIGS_SHOWN} more" if len(suspects) > _CONFIGS_SHOWN else ""
    return f"It differs only with these autotune configs: {'; '.join(suspects[:_CONFIGS_SHOWN])}{more}."
