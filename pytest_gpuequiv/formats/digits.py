"""The one rule for the last printed digit, for numbers in logs, tables, JSON and metrics.

Printing rounds. Two results that are all but equal can fall on either side of a rounding boundary, and then read
one step apart, where a step is one unit of the last printed digit. Writers drop zeros, so a number does not show
its own step: 2.5 may be exact, or 2.50000 as %g prints it. The step is therefore inferred for a whole column.
"""

import math
import operator
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from .arrays import Array

ALL_DIGITS = 17  # enough to tell any two float64 values apart
_USUAL_DIGITS = 6  # of printf's %g and of C++ streams
_FULL_SHARE = 0.7  # rounded values use every digit nine times in ten; the rest end in a zero that is dropped
_LAST_DIGITS = 5  # distinct last digits that show rounding, as opposed to steps of a half
_FEWEST_DIGITS = 4  # in a value that shows by itself that it was rounded. With a padding zero, one fewer
_FEWEST_DECIMALS = 2  # one decimal may be Python's 250.0, which is neither rounded nor padded
_FEWEST_PADDED = 3  # values that show their padding to be a format, however few digits they have
_AT_ONCE = 1 << 14  # values, whose temporaries stay in the cache

_PADDED = re.compile(r"[-+]?(\d*)[.,](\d+0|(?<![1-9].)0000\d+)([eEdD][-+]?\d+|[-+]\d{3})?")
_PADDED_IN_LINE = re.compile(
    r"\d*\.(?:\d+0|0000\d+)(?!\d)(?:[eEdD][-+]?\d+|(?<=\d{3})[-+]\d{3}(?![\d.]))?", re.ASCII
)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([,' \u00a0\u202f\u2009])\d{3}(?:\1\d{3})*(?:\.\d*)?")
_POINTS_FOR_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(?:(?:\.\d{3})+,\d+|(?:\.\d{3}){2,})")
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])(?:[dD](?=[-+]?\d)|(?=[-+]\d{3}$))")


class Padding(NamedTuple):
    """The precision that a column's spelling shows, where it has zeros that a shortest spelling lacks.

    `1.50` shows 2 `decimals`, `0.000012` shows 6, and `1.500e+00` shows 4 significant `digits`. Both are 0
    where no number shows them.
    """

    decimals: int = 0
    digits: int = 0

    @classmethod
    def shown_by(cls, spellings: Iterable[str]) -> "Padding":
        decimals = digits = 0
        for match in filter(None, map(_PADDED.fullmatch, spellings)):
            whole, fraction, exponent = match.groups()
            if exponent:
                digits = max(digits, len((whole + fraction).lstrip("0")))
            else:
                decimals = max(decimals, len(fraction))
        return cls(decimals, digits)

    @classmethod
    def widest(cls, paddings: Iterable["Padding | None"]) -> "Padding":
        return cls(*map(max, zip(*(padding or cls() for padding in paddings), strict=True)))


class Digits(NamedTuple):
    """How a column was rounded: to `significant` digits, and to `decimals` places if that is not None."""

    significant: int
    decimals: int | None = None
    varied: bool = False  # whether many different last digits leave no doubt of it

    def steps(self, values: Array) -> Array:
        """Return one unit of each value's last printed place. A value that has more digits gets a finer one."""
        finest = 0.0 if self.decimals is None else 10.0**-self.decimals
        flat, steps = values.reshape(-1), np.empty(values.size)
        with np.errstate(all="ignore"):
            for start in range(0, flat.size, _AT_ONCE):
                sizes = np.abs(flat[start : start + _AT_ONCE])
                own = np.maximum(10.0 ** (np.floor(np.log10(sizes)) + 1 - self.significant), finest)
                units = sizes / own
                is_rounded = np.abs(units - np.rint(units)) <= 1e-14 * units
                steps[start : start + _AT_ONCE] = np.where(is_rounded, own, finest)
        return steps.reshape(values.shape)

    def __str__(self) -> str:
        if self.decimals is None:
            return f"{self.significant} significant digits"
        return f"{self.decimals} decimals"


# A value, and of its shortest spelling the length, the places and the last digit: (0.0125, 3, 4, "5").
_Spelling = tuple[float, int, int, str]


class PrintedSample:
    """Some values of a printed column, which show how it was rounded and what type it had."""

    def __init__(self, values: Iterable[float], padding: Padding) -> None:
        self._padding = padding
        spellings = [_shortest(size) for size in set(map(abs, values)) if 0 < size < math.inf]
        self._sizes, self._lengths, self._places, self._lasts = (
            zip(*spellings, strict=True) if spellings else [()] * 4
        )

    def digits(self) -> Digits:
        """Infer the rounding. Values that are short only because they are round are taken to have six digits."""
        lengths, places = self._lengths, self._places
        longest = max([self._padding.digits, *lengths])
        deepest = max([self._padding.decimals, *places])
        by_length, by_place = self._endings(lengths, longest), self._endings(places, deepest)
        varied = deepest > 0 and max(len(by_length), len(by_place)) >= _LAST_DIGITS

        def shows_rounding(endings: set[str]) -> bool:
            is_long = longest >= _FEWEST_DIGITS and deepest >= _FEWEST_DECIMALS
            return (deepest > 0 and len(endings) >= _LAST_DIGITS) or (is_long and bool(endings - {"5"}))

        significant = max(longest, _USUAL_DIGITS)
        if self._padding.digits or shows_rounding(by_length):
            significant = longest
        if self._padding.decimals and not self._padding.digits and self._padding_is_a_format(deepest):
            whole_digits = max(map(operator.sub, lengths, places), default=0)
            if not by_length or by_place:  # otherwise the digits are fixed and the point moves, as with %#g
                significant = max(longest, whole_digits + deepest)
            return Digits(significant, deepest, varied)
        return Digits(significant, deepest if shows_rounding(by_place) else None, varied)

    def _endings(self, counts: Sequence[int], most: int) -> set[str]:
        """Return the last digits of the values that reach that count, if most do."""
        endings = [last for last, count in zip(self._lasts, counts, strict=True) if count == most]
        return set(endings) if len(endings) >= _FULL_SHARE * len(counts) else set()

    def _padding_is_a_format(self, deepest: int) -> bool:
        """A lone 0.010 against 0.011 is too far apart to put down to printing. What %f prints never is."""
        shown = max(map(operator.sub, self._lengths, self._places), default=-deepest) + deepest
        return shown >= _FEWEST_DIGITS - 1 or len(self._sizes) >= _FEWEST_PADDED or deepest >= _USUAL_DIGITS

    def could_be_float32(self) -> bool:
        """Whether each value is some float32, rounded to as many digits as it was printed with."""
        with np.errstate(over="ignore"):
            singles = np.array(self._sizes, np.float32).tolist()
        decimals, digits = self._padding
        for size, length, places, single in zip(
            self._sizes, self._lengths, self._places, singles, strict=True
        ):
            shown = digits if digits > length else length
            if decimals and decimals - places > shown - length:
                spelling = f"{single:.{decimals}f}"
            else:
                spelling = f"{single:.{shown}g}"
            if float(spelling) != size:
                return False
        return True


def _shortest(value: float) -> _Spelling:
    mantissa, _, exponent = repr(value).partition("e")
    whole, _, fraction = mantissa.partition(".")
    digits = (whole + fraction).rstrip("0")
    places = len(digits) - len(whole) - (int(exponent) if exponent else 0)
    return value, len(digits.lstrip("0")), places, digits[-1]


def padded_spellings(line: str) -> dict[float, str]:
    """Return the numbers of a line whose spelling shows padding, by their size."""
    spellings = (match[0] for match in _PADDED_IN_LINE.finditer(line))
    return {float(_FORTRAN_EXPONENT.sub("e", spelling)): spelling for spelling in spellings}


def parse_printed(text: str) -> tuple[float, float]:
    """Return a number and one unit of its last digit. An integer is exact, and stays an int.

    Thousands may be set off, as in 1,234,567.5 or 1.234.567,5. The comma of 1,234 is taken for such a mark.
    Raises ValueError for any other text.
    """
    grouped = _THOUSANDS.fullmatch(text)
    if grouped:
        text = text.replace(grouped[1], "")
    elif _POINTS_FOR_THOUSANDS.fullmatch(text):
        text = text.replace(".", "").replace(",", ".")
    if re.fullmatch(r"[-+]?\d+", text):
        return int(text), 0.0
    try:
        number = Decimal(_FORTRAN_EXPONENT.sub("e", text) if "." in text else text)
    except ArithmeticError:
        raise ValueError(f"{text!r} is not a number") from None
    if not number.is_finite():
        return float(number), 0.0
    return float(number), float(f"1e{number.as_tuple().exponent}")


def padding_of(values: Sequence[float], steps: Sequence[float]) -> Padding:
    """Return the padding of numbers that `parse_printed` read. Their notation is lost, so their steps tell it."""
    printed = [(value, -round(math.log10(step))) for value, step in zip(values, steps, strict=True) if step]
    if len({places for _, places in printed}) == 1:
        return Padding.shown_by(f"{value:.{max(places, 0)}f}" for value, places in printed)
    return Padding.shown_by(f"{round(Decimal(value), places):e}" for value, places in printed)
