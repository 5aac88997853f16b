"""How finely a column's numbers were printed, and so how far apart two equal results may read."""

from dataclasses import dataclass
from decimal import Context, Decimal, DecimalTuple

import numpy as np
import pyarrow as pa

from ...formats.tables.buffers import Array
from ...formats.tables.marks import Printed

_SAMPLE = 1024
_ALL_DIGITS = Context(prec=17)
_USUAL_DIGITS = 6  # of printf's %g and of C++ streams
_FULL_SHARE = 0.7  # rounded values use every digit nine times in ten; the rest end in a zero that is dropped
_LAST_DIGITS = 5  # distinct last digits that show rounding, as opposed to steps of a half


@dataclass(frozen=True)
class Digits:
    """Rounded to `significant` digits, and to `decimals` places if that is not 0."""

    significant: int
    decimals: int = 0
    evident: bool = False  # as opposed to assumed, for values that are short because they are round

    def step(self, values: Array) -> Array:
        """One unit of the last printed place; 0 for a value that proves finer than that."""
        with np.errstate(all="ignore"):
            step = 10.0 ** (np.floor(np.log10(np.abs(values))) + 1 - self.significant)
            step = np.maximum(step, 10.0**-self.decimals if self.decimals else 0.0)
            units = values / step
            return np.where(np.abs(units - np.rint(units)) <= 1e-14 * np.abs(units), step, 0.0)

    def __str__(self) -> str:
        return f"{self.decimals} decimals" if self.decimals else f"{self.significant} significant digits"


def spread_sample(values: Array) -> Array:
    """Distinct sizes from all over a column, in order: finite and not zero."""
    sample = values[:: 1 + values.size // _SAMPLE]
    if np.count_nonzero(np.isfinite(sample) & (sample != 0)) < _SAMPLE // 8:
        sample = values[np.isfinite(values) & (values != 0)]
        sample = sample[:: 1 + sample.size // _SAMPLE]
    sizes = np.abs(sample.astype(np.float64))
    return np.unique(sizes[np.isfinite(sizes) & (sizes > 0)])


def _shortest(value: float) -> DecimalTuple:
    return Decimal(repr(value)).normalize(_ALL_DIGITS).as_tuple()


def could_be_float32(sample: Array) -> bool:
    """Whether each value is some float32, rounded to as many digits as the value has."""
    with np.errstate(over="ignore"):
        pairs = zip(sample.tolist(), sample.astype(np.float32).tolist(), strict=True)
    return all(float(f"{single:.{len(_shortest(value).digits)}g}") == value for value, single in pairs)


def printed_digits(field: pa.Field, sample: Array) -> Digits | None:
    """None for a column that did not come from text."""
    printed = Printed.of(field)
    if printed is None:
        return None
    shapes = [_shortest(value) for value in sample.tolist()]
    lengths = [len(shape.digits) for shape in shapes]
    places = [-int(shape.exponent) for shape in shapes]
    longest, deepest = max(lengths, default=0), max(places, default=0)
    if printed.decimals or printed.digits:
        return Digits(
            max(printed.digits or 17, longest), printed.decimals and max(printed.decimals, deepest), True
        )

    def is_a_limit(counts: list[int], most: int) -> bool:
        endings = [shape.digits[-1] for shape, count in zip(shapes, counts, strict=True) if count == most]
        varied = len(set(endings)) >= _LAST_DIGITS or (longest >= 4 and deepest >= 2 and set(endings) != {5})
        return deepest > 0 and len(endings) >= _FULL_SHARE * len(counts) and varied

    by_places, by_length = is_a_limit(places, deepest), is_a_limit(lengths, longest)
    significant = longest if by_length else max(longest, _USUAL_DIGITS)
    return Digits(significant, deepest if by_places else 0, by_places or by_length)


def printed_step(digits: tuple[Digits | None, Digits | None], ours: Array, theirs: Array) -> Array:
    """The coarser side decides. A side whose digits are only assumed yields to one that printed more."""
    step = np.zeros(ours.shape)
    for own, other, values in ((digits[0], digits[1], ours), (digits[1], digits[0], theirs)):
        if own and (own.evident or not other or own.significant >= other.significant):
            step = np.maximum(step, own.step(values))
    return step
