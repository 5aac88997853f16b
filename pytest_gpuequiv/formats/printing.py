"""Works out what printing did to a column: the type that its values had, and how far it may have parted them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .arrays import Array
from .digits import ALL_DIGITS, Digits, Padding, PrintedSample

CHANCE = 4  # standard deviations of the bias that printing leaves by chance
_SAMPLE = 64  # values from all over a column, and as many that differ, from which its digits are inferred
_LONG = 1000  # values of a column. Testing fewer is quicker than sampling them
_LARGEST_COUNT = 2**24  # past it, every float32 is a whole number
_FEWEST_MOVED, _FEWEST_MOVED_VALUES = 8, 4  # so many do not all round the same way by chance
_SINGLE_DIGITS = 9, 8, 7, 6  # nine tell any two float32 values apart, and six always come back
_POWERS_OF_TEN = np.array([float(10**power) for power in range(100)])


class Printing(NamedTuple):
    dtype: str | None  # None leaves it to the arrays' own types
    digits: Digits | None = None
    lost: Array | float = 0.0  # for each pair, the gap that printing explains


def infer_printing(sides: Sequence[Array], paddings: Sequence[Padding | None], unequal: Array) -> Printing:
    """Text names no type, so a column is float32 unless some value has digits that no float32 would give.

    Args:
        sides: actual and expected.
        paddings: what each side's spelling shows; None for a side that was never printed.
        unequal: the flat indices at which they differ.
    """
    if paddings[0] is paddings[1] is None and unequal.size and float(sides[1].flat[unequal[0]]) % 1 > 0:
        return Printing(None)  # one fraction shows that they are no counts
    size = sides[0].size
    chosen = _sampled(size, unequal)
    samples = [side.flat[chosen].astype(float).tolist() for side in sides]
    sizes = [abs(value) for value in (*samples[0], *samples[1]) if math.isfinite(value)]
    is_whole = all(map(float.is_integer, sizes))
    are_counts = (
        is_whole and min(filter(None, sizes), default=0) <= _LARGEST_COUNT
    )  # or ids: 1 is no rounding
    printed = [side for side in (0, 1) if paddings[side] is not None]
    if not printed:
        return Printing("float64" if are_counts else None)

    both = PrintedSample([value for side in printed for value in samples[side]], Padding.widest(paddings))
    digits = both.digits()
    if paddings[1] is not None and not digits.varied and size > 1:
        saved = PrintedSample(
            samples[1], paddings[1]
        ).digits()  # a saved result may have fewer than a new one
        digits = saved if saved.varied else digits
    reference = np.asarray(sides[printed[-1]], float)
    is_complete = digits.significant >= ALL_DIGITS and digits.decimals is None
    steps = np.zeros(()) if is_complete else digits.steps(reference)
    if is_whole:
        steps[steps <= 1] = 0
    dtype = "float32" if both.could_be_float32() and (steps.any() or not are_counts) else "float64"
    if len(printed) == 1 and sides[1 - printed[0]].dtype.name in ("float16", "float32"):
        dtype = sides[1 - printed[0]].dtype.name
    if is_complete:
        return Printing(dtype)
    if _moved_one_way(sides[0], sides[1], unequal):
        steps[...] = 0
    # A step is not exact in binary, and nor are the values.
    steps *= 1 + 1e-9
    steps += np.spacing(np.abs(reference))
    return Printing(dtype, digits, np.fmax(steps, 0, out=steps))


def _sampled(size: int, unequal: Array) -> Array:
    """The indices of up to twice `_SAMPLE` values."""
    return np.concatenate([np.arange(0, size, 1 + size // _SAMPLE), unequal[:: 1 + unequal.size // _SAMPLE]])


@np.errstate(all="ignore")
def evident_types(columns: Array, padding: Padding) -> list[str] | None:
    """Return for each column a type whose limits are no wider than those that `infer_printing` would lead to.

    `columns` holds finite values by column, side and row, and each column differs somewhere. `padding` is at least
    any column's own. Return None if a column may hold counts, or if its last digit is coarser than its type's
    rounding and so many values differ that they could show a bias.
    """
    unequal = columns[:, 0] != columns[:, 1]
    firsts = [columns.item(column, 1, row) for column, row in enumerate(unequal.argmax(axis=1).tolist())]
    if any(map(float.is_integer, firsts)):
        return None
    if columns.shape[2] > _LONG:
        chosen = np.array([np.resize(_sampled(row.size, row.nonzero()[0]), 2 * _SAMPLE) for row in unequal])
        columns = np.take_along_axis(columns, chosen[:, None], 2)
    values = columns.reshape(len(columns), -1)
    singles = values.astype(np.float32)
    exponents = np.floor(np.log10(np.abs(singles))).astype(np.int32)
    agree = singles == values
    for digits in _SINGLE_DIGITS:  # a value is float32 if its nearest float32, rounded again, gives it back
        places = max(digits, padding.digits) - 1 - exponents
        scales = _POWERS_OF_TEN.take(np.maximum(places, padding.decimals), mode="clip")
        agree |= np.rint(singles * scales) / scales == values
        if np.count_nonzero(agree) == agree.size:
            are_single = [True] * len(values)
            break
    else:
        are_single = agree.all(axis=1).tolist()
    for column, (first, is_single) in enumerate(zip(firsts, are_single, strict=True)):
        is_coarse = float(f"{first:.{5 if is_single else 14}g}") == first
        if is_coarse and np.count_nonzero(unequal[column]) > CHANCE**2:
            return None
    return ["float32" if is_single else "float64" for is_single in are_single]


def _moved_one_way(actual: Array, expected: Array, unequal: Array) -> bool:
    """Whether all values became zero, or most rose and none fell, or the reverse. Printing does not do that."""
    if unequal.size < _FEWEST_MOVED:
        return False
    if not actual.any():
        return True
    if 2 * unequal.size < expected.size:
        return False
    rose = actual.take(unequal) > expected.take(unequal)
    return (
        bool(rose.all() or not rose.any()) and np.unique(expected.take(unequal)).size >= _FEWEST_MOVED_VALUES
    )
