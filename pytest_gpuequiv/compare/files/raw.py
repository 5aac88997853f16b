"""Binary files of no known kind: as an array if the user says of what, or else as bytes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...formats.array_files import load_bytes
from ...formats.arrays import Array
from ...formats.errors import UnreadableFile
from ..defaults import numeric_dtype
from ..elements import count_true
from ..result import Comparison, Draft
from ..validation import require_integer
from ..wording import NOTHING
from .parts import CHECK, unless_unstable

_BLOCK = 1 << 22
_UNKNOWN_KIND = (
    "its kind is unknown, so it was compared byte for byte. dtype= and shape= (--dtype, --shape) read it as "
    'an array. To compare what it holds, give its suffix a reader: register_reader(".ext", function).'
)


def read_raw(path: Path, options: Mapping[str, Any]) -> Array:
    """`options` has `dtype`, and perhaps `shape`."""
    dtype: np.dtype[Any] | None = numeric_dtype(options["dtype"])
    if dtype is None:
        raise ValueError(f'dtype={options["dtype"]!r}: give a type of number, such as "float32" or ">f8"')
    shape = options.get("shape", -1)
    lengths = [require_integer("shape", length, least=-1) for length in np.ravel(shape).tolist()]
    if lengths.count(-1) > 1 or 0 in lengths:
        raise ValueError(f"shape={shape!r}: give lengths of 1 or more, and at most one -1")
    size, needed = path.stat().st_size, abs(math.prod(lengths)) * dtype.itemsize
    if size % needed or (-1 not in lengths and size != needed):
        raise UnreadableFile(f"{path}: its {size:,} bytes are no array of {dtype.name} with shape {lengths}")
    return load_bytes(path).view(dtype).reshape(lengths if size else 0)


def compare_bytes(actual: Path, expected: Path) -> Comparison:
    ours, theirs = load_bytes(actual), load_bytes(expected)
    draft = Draft(CHECK, f"{ours.size:,} bytes")
    if not (ours.size or theirs.size):
        return draft.fail(f"{NOTHING}: both files are empty.")
    shared, unequal = min(ours.size, theirs.size), 0
    for start in range(0, shared, _BLOCK):
        block = slice(start, min(start + _BLOCK, shared))
        changed = ours[block] != theirs[block]
        unequal += count_true(changed)
        if unequal and draft.passed:
            at = start + int(changed.argmax())
            first = f"offset {at:,}: {ours[at]:#04x} against {theirs[at]:#04x}"
            draft.findings.append(f"the bytes differ, first at {first}.")
    draft.count("unequal bytes", unequal)
    if ours.size != theirs.size:
        draft.findings.append(
            f"actual has {ours.size:,} bytes and expected {theirs.size:,}: one ends at offset {shared:,}."
        )
    return draft.finish(identical=True)


def compare_unknown(actual: Path, expected: Path, reruns: Sequence[Path]) -> Comparison:
    result = compare_bytes(actual, expected)
    if result.passed or not expected.stat().st_size:
        return result
    result = unless_unstable(result, (compare_bytes(rerun, expected) for rerun in reruns))
    return replace(result, hints=(_UNKNOWN_KIND,))
