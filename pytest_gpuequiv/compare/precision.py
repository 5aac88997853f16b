"""How much rounding each precision explains, and which values are fills.

Arrays, tables, text, JSON, metrics and wrapped tests all take both rules from here.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..formats.arrays import Array, dtype_named
from .elements import float_info, kind_of

FLOAT32_EPS = 2.0**-23
# Arithmetic that no dtype names. Ada and Hopper add float8 products in 13 bits of fraction.
NAMED_PRECISIONS = {"tf32": 2.0**-10, "fp8_accumulation": 2.0**-13}


@dataclass(frozen=True)
class Format:
    """The number format in which two arrays are judged: the coarser of their types."""

    name: str
    eps: float
    tiny: float  # the smallest normal value
    complex: bool
    wide: bool  # single precision cannot hold both sides

    @property
    def accumulator_eps(self) -> float:
        """Types that are narrower than float32 are summed in float32."""
        return min(self.eps, FLOAT32_EPS)


@functools.cache
def format_of(*dtypes: np.dtype[Any]) -> Format:
    inexact = [dtype for dtype in dtypes if kind_of(dtype) in "fc"]
    coarsest = max(inexact, key=lambda dtype: float(float_info(dtype).eps))
    return Format(
        coarsest.name,
        eps=max(float(float_info(coarsest).eps), 2.0**-52),
        tiny=max(2.0**-1022, *(float(float_info(dtype).tiny) for dtype in inexact)),
        complex=any(kind_of(dtype) == "c" for dtype in dtypes),
        wide=len(inexact) < len(dtypes) or any(float_info(dtype).bits > 32 for dtype in inexact),
    )


def format_named(name: str) -> Format:
    """That of one float dtype. Only a rarer type than bfloat16 needs ml_dtypes, which is slow to import."""
    if name == "bfloat16":
        return Format(name, eps=2.0**-7, tiny=2.0**-126, complex=False, wide=False)
    return format_of(dtype_named(name))


@functools.cache
def epsilon_of(precision: str) -> float:
    """The epsilon of a float dtype, or of one of `NAMED_PRECISIONS`, by its name."""
    if precision == "bfloat16":
        return format_named(precision).eps
    return NAMED_PRECISIONS.get(precision) or float(float_info(dtype_named(precision)).eps)


# ---- The epsilon table --------------------------------------------------------------------------------------


class Epsilons(NamedTuple):
    """The limits for a large array. `lone` replaces `l2` for one value, whose rounding does not average out."""

    l2: float
    lone: float
    gain: float
    line: float
    element: float


# Wide types accumulate in their own precision, so their error grows with the sum's length.
FLOAT64 = Epsilons(l2=1000, lone=4000, gain=1000, line=2000, element=5000)
FLOAT32 = Epsilons(l2=200, lone=800, gain=200, line=400, element=1000)
# Narrow types accumulate in float32, and show only the few roundings of stored values.
HALF = Epsilons(l2=1.5, lone=4, gain=0.5, line=3, element=8)
BYTE = Epsilons(l2=1, lone=1.5, gain=0.3, line=2, element=3)
# Tensor cores truncate, which shrinks every term, so the gain does not average out.
TF32 = HALF._replace(gain=1)
# 128 terms are truncated before a sum moves on to float32.
FP8_ACCUMULATION = Epsilons(l2=8, lone=16, gain=8, line=16, element=40)


def epsilons_of(precision: str) -> Epsilons:
    if precision in NAMED_PRECISIONS:
        return {"tf32": TF32, "fp8_accumulation": FP8_ACCUMULATION}[precision]
    eps = epsilon_of(precision)
    if eps < FLOAT32_EPS:
        return FLOAT64
    if eps < 2.0**-10:
        return FLOAT32
    if eps < 2.0**-5:
        return HALF
    return BYTE


def lone_tolerance(precision: str) -> float:
    """The relative gap that rounding explains in one value that has no others beside it."""
    return epsilons_of(precision).lone * epsilon_of(precision)


# ---- Fills --------------------------------------------------------------------------------------------------
# A fill stands in for infinity or for missing data, as -1e9 does in masked scores. Left in the sums, it would hide
# every other error. An array must pass both with its fills and without them, so finding one only tightens.

FILL_GAP = 16.0  # a fill that repeats, or is a known marker, is this many times every other value,
LONE_FILL_GAP = 1024.0  # and any other, this many
FILL_REPEATS = 4
FILL_KINDS = 3  # one array may hold -1e4, -1e9 and the type's minimum
FILL_SPREAD = 0.02  # a mask may have been added to the scores, and two masks to each other
LEAST_MARKER = 99
# In the accumulator's epsilons of a true peak, as in a spectrum or an identity, its rounding is about this large.
NOISE_BAND = 1 / 16, 256
_TYPE_LIMITS = 32767, 65504, 65535, 2**31 - 1, 2**31


def are_fills(values: Array, precision: str = "float64") -> Array:
    """Which values of one column are fills. For example, the two -999 in `[1.5, -999, 2.5, -999]` are."""
    sizes, number = np.abs(values.astype(np.float64)), format_of(dtype_named(precision))

    def peak_under(cut: float) -> float:
        return float(sizes.max(where=sizes < cut, initial=0))

    cut = math.inf
    for _ in range(FILL_KINDS):
        line = values[sizes < cut].astype(np.float64)
        lower = fill_cut(line, np.array([peak_under(cut)]).copy, peak_under, number)
        if lower is None:
            break
        cut = lower
    return np.asarray(np.isfinite(sizes) & (sizes >= cut))


def fill_cut(
    line: Array, row_peaks: Callable[[], Array], peak_under: Callable[[float], float], number: Format
) -> float | None:
    """The magnitude from which an array's largest values are fills; None if they are not.

    Args:
        line: the finite values of the row with the most energy.
        row_peaks: gives the largest magnitude in every row.
        peak_under: gives the largest magnitude in the array that is under its argument.
    """
    top = float(np.abs(line).max(initial=0))
    large = line[np.abs(line) > top / FILL_GAP]
    if not large.size:
        return None
    marked = _is_marker(top) and all(map(_is_marker, np.unique(np.abs(large)).tolist()))
    if not marked and (large.min() < 0 < large.max() or not _alike(np.abs(large) / top)):
        return None
    peaks = row_peaks()
    top = float(peaks.max())
    negative = large[0] < 0
    rows_with_it = int(np.count_nonzero(peaks == top))
    twice = max(large.size, rows_with_it) >= 2 and top >= LEAST_MARKER and float(f"{top:.2g}") == top
    least, gap = float(np.abs(large).min()), FILL_GAP
    if large.size >= FILL_REPEATS:  # good evidence, so each row's may have been scaled by another factor
        levels = np.unique(peaks[peaks > 0])
        steps = np.flatnonzero(levels[1:] / FILL_GAP > levels[:-1])
        least = min(least, float(levels[steps[-1] + 1 if steps.size else 0]))
    elif not (marked or twice):
        if not negative and rows_with_it < FILL_REPEATS:  # a positive spike is more often a real peak
            return None
        if not _alike(peaks[peaks > top / LONE_FILL_GAP] / top):
            return None
        least, gap = top, LONE_FILL_GAP
    rest = peak_under(least / 4)
    if rest >= least / gap or not (rest or marked):
        return None
    is_sure = marked or (negative and large.size >= FILL_REPEATS)
    if not is_sure and NOISE_BAND[0] < rest / least / number.accumulator_eps < NOISE_BAND[1]:
        return None
    return least / 4


def rules_out_fill(line: Sequence[float], peak: float, others: Sequence[float] = ()) -> bool:
    """A quick test: whether some value lies where a fill as large as `peak` would leave a gap.

    `line` holds magnitudes from the row with the most energy, and `peak` is that row's largest. If the row is too
    short to repeat a fill, values from anywhere will do as `others`.
    """
    for size in line:
        share = size / peak if peak else 0.0
        if 1 / FILL_GAP < share < 1 - FILL_SPREAD and abs(share - 0.5) > FILL_SPREAD and not _is_marker(size):
            return True
    low, high = peak / FILL_GAP, peak * (0.5 - FILL_SPREAD) / 4
    return any(low < abs(value) < high for value in others) and not _is_marker(peak)


def _is_marker(size: float) -> bool:
    """Whether people write this magnitude for "no value", as they do 999.9, 32767, 1e20 and 9.97e36."""
    if size < LEAST_MARKER:
        return False
    if size >= 1e30 or size in _TYPE_LIMITS:
        return True
    digits = f"{size:.6e}".partition("e")[0].replace(".", "").rstrip("0")
    return (len(digits) > 1 and set(digits) == {"9"}) or (digits == "1" and size >= 1e9)


def _alike(shares: Array) -> bool:
    """Whether these shares of the largest value are all one constant, or half of it."""
    return bool(((shares > 1 - FILL_SPREAD) | (abs(shares - 0.5) < FILL_SPREAD / 2)).all())
