"""Finds the passes that prove little: limits that zeros would meet, and outputs that hold one value."""

from typing import NamedTuple

import numpy as np

from .policy import FLOAT32_EPS, OUTLIER_FACTOR, Limits
from .source import Pair
from .trial import Trial

_CANCELLED_EPSILONS = 8  # of the accumulator: what is left of the operands is then only their rounding
_FEWEST_CONSTANT = 16  # elements; fewer may be equal by design, or by chance
_FIRST_READ, _LONGEST_READ = 1 << 6, 1 << 20


class Weakness(NamedTuple):
    note: str
    warning: str = ""  # for a `LooseToleranceWarning`, with {} for the outputs' names


ZEROS_PASS = Weakness(
    "An output of zeros would have passed too.",
    "an output of zeros would have passed too ({}): tighten the limits",
)
_CANCELLED = Weakness(
    "These values are within the rounding of operands of that scale, so zeros would pass too."
)
_ALL_ZERO = Weakness("Both outputs are all zero, as they would be if neither was written.")
_BOTH_CONSTANT = Weakness("Both outputs are one constant.")
_ONLY_ACTUAL_CONSTANT = Weakness(
    "actual is one constant, and expected varies by less than the limits, so this test is weak.",
    "a constant output passed against one that varies ({}): use inputs whose results spread more widely",
)


def weakness_of(trial: Trial, limits: Limits, unequal: bool, chosen: bool) -> Weakness | None:
    """Of a pass. `chosen` says that the user had a hand in the limits."""
    sizes = trial.sizes
    if sizes.peak and (unequal or chosen) and _zeros_pass(trial, limits):
        cancelled = sizes.rms <= _CANCELLED_EPSILONS * min(trial.number.eps, FLOAT32_EPS) * sizes.scale
        return _CANCELLED if cancelled else ZEROS_PASS
    if not sizes.peak and not unequal and sizes.shares.compared > 1:
        return _ALL_ZERO
    if sizes.peak > sizes.rms * (1 + 4 * limits.element):
        return None  # no constant is near to all of these
    return constant_outputs(trial.pair)


def constant_outputs(pair: Pair) -> Weakness | None:
    ours = _constant(pair, "actual")
    if ours is None:
        return None
    if _constant(pair, "expected") is None:
        return _ONLY_ACTUAL_CONSTANT
    return _BOTH_CONSTANT if ours else _ALL_ZERO


def _constant(pair: Pair, side: str) -> complex | None:
    """The one value that this side holds, if it holds one. Most arrays show in a few elements that they do not."""
    source, size = getattr(pair, side), int(np.prod(pair.expected.shape))
    if size < _FEWEST_CONSTANT or pair.masked:
        return None
    value, start, length = source.read(0, 1)[0], 0, _FIRST_READ
    while start < size:
        if (source.read(start, min(start + length, size)) != value).any():
            return None
        start, length = start + length, min(8 * length, _LONGEST_READ)
    return complex(value)


def _zeros_pass(trial: Trial, limits: Limits) -> bool:
    sizes, options = trial.sizes, trial.options
    if options.elementwise:
        tolerance = (options.atol or 0) + (options.rtol or 0) * sizes.peak
        if options.outlier_count(sizes.shares.compared) >= sizes.shares.compared:
            tolerance *= OUTLIER_FACTOR
        return sizes.peak <= tolerance
    # Zeros have a gain as large as their L2 error, and the gain's limit is the tighter.
    if sizes.rms > limits.gain * max(sizes.rms, trial.number.tiny, sizes.scale):
        return False
    largest_row = sizes.lifted(trial.sums.rows[-1].size)
    return sizes.peak <= limits.element * (sizes.peak + sizes.row_factor * largest_row)
