"""Answers that differ and are equally right: angles a whole turn apart, and vectors of the other sign."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...formats.arrays import Array, to_numpy
from ..precision import Format
from ..result import Comparison
from ..validation import require_integer, require_number
from ..wording import counted
from .explain import listed, spans
from .floats import References, compare_floats
from .operands import Pair, Source, column_span
from .policy import Options

_TURNS = {"2 * math.pi": 2 * math.pi, "math.pi": math.pi, "360": 360.0, "180": 180.0}
_LARGEST_TRIED = 1 << 22  # elements: trying an option reads both arrays whole
_SHORTEST_VECTOR = 3


@dataclass(frozen=True)
class Equivalence:
    """The options `period` and `any_sign`."""

    period: float | None = None
    any_sign: int | None = None

    def __post_init__(self) -> None:
        if self.period is not None and not require_number("period", self.period):
            raise ValueError("period=0: give the length of one turn, such as 2 * math.pi or 360")
        if self.any_sign is not None:
            require_integer("any_sign", self.any_sign)
        if self.period is not None and self.any_sign is not None:
            raise ValueError("period= is for angles and any_sign= for vectors: leave one out")

    def __bool__(self) -> bool:
        return self.period is not None or self.any_sign is not None

    def nearest(self, source: Source, pair: Pair) -> Source:
        """Of the arrays that are equivalent to `source`, the one nearest to `expected`. Integers stay as they are."""
        if not self or source.kind not in "fc":
            return source
        values, expected = _whole(source), _whole(pair.expected)
        if self.period is not None:
            if pair.complex:
                raise TypeError(f"period={self.period!r} is for real angles, and these values are complex")
            moved = values - self.period * _turns(values, expected, self.period)
        elif self.any_sign is not None:
            moved = values * _signs(values, pair, self.any_sign)
        return Source(moved.astype(source.dtype), "actual")


def _whole(source: Source) -> Array:
    return to_numpy(source.value).astype(np.complex128 if source.kind == "c" else np.float64)


def _turns(values: Array, expected: Array, period: float) -> Array:
    turns = np.round((values - expected) / period)
    # Far from zero, a float no longer tells one angle from another, so garbage must not be wrapped into range.
    return np.where(np.abs(turns) <= 2, turns, 0)


def _signs(values: Array, pair: Pair, axis: int) -> Array:
    """The factor of size 1 that takes each vector nearest to its reference: a phase, if they are complex."""
    if values.ndim < 1 or not -values.ndim <= axis < values.ndim:
        raise ValueError(f"any_sign={axis} is not an axis of an output of shape {values.shape}")
    products = _unit_peak(np.conj(values)) * _unit_peak(_whole(pair.expected))
    kept = pair.kept(0, values.size)
    if kept is not None:
        products = products * kept.reshape(values.shape)
    overlap = products.sum(axis, keepdims=True)
    if values.dtype.kind != "c":
        overlap = overlap.real
    return np.where(overlap == 0, 1, overlap / np.abs(overlap))


def _unit_peak(values: Array) -> Array:
    finite = np.where(np.isfinite(values), values, 0)
    return np.asarray(finite / (np.abs(finite).max() or 1))


def compare_up_to(
    equivalence: Equivalence, pair: Pair, number: Format, options: Options, references: References
) -> Comparison:
    """`compare_floats`, under the user's equivalence. A failure without one names any that would pass."""

    def plainly(pair: Pair) -> Comparison:
        return compare_floats(pair, number, options, References())

    if not equivalence:
        result = compare_floats(pair, number, options, references)
        if result.passed:
            return result
        return _explained(result, pair, lambda moved: plainly(moved).passed)
    references = replace(
        references,
        truth=references.truth and equivalence.nearest(references.truth, pair),
        control=references.control and equivalence.nearest(references.control, pair),
        noise=[equivalence.nearest(each, pair) for each in references.noise],
    )
    nearest = replace(pair, actual=equivalence.nearest(pair.actual, pair))
    result = compare_floats(nearest, number, options, references)
    if result.verdict == "identical" and plainly(pair).verdict != "identical":
        result = replace(result, verdict="close")
    return result


def _explained(failure: Comparison, pair: Pair, passes: Callable[[Pair], bool]) -> Comparison:
    """`failure`, led by the equivalence under which it `passes`, if there is one."""
    if math.prod(pair.expected.shape) > _LARGEST_TRIED or pair.actual.kind not in "fc":
        return failure
    figures = {each.name: each.observed for each in failure.measures}
    for equivalence, finding, hint in _candidates(pair, figures):
        if passes(replace(pair, actual=equivalence.nearest(pair.actual, pair))):
            places = [each for each in failure.findings if " element" in each]
            return replace(failure, findings=(finding, *places), hints=(hint,))
    return failure


def _candidates(pair: Pair, figures: dict[str, float]) -> Iterator[tuple[Equivalence, str, str]]:
    gap, squared = figures.get("largest gap", 0), figures.get("rel L2", 0) * figures.get("rel L2", 0)
    for text, period in _TURNS.items():
        if abs(gap / period - 1) < 0.02 and not pair.complex:
            count = int(np.count_nonzero(_turns(_whole(pair.actual), _whole(pair.expected), period)))
            finding = (
                f"the gap is {text.replace('math.', '')} at {counted(count, 'element')}, and the rest agree"
            )
            hint = f"Would pass with period={text}, if these are angles."
            yield Equivalence(period=period), f"{finding}: it looks like an angle that wrapped around.", hint
    # A change of sign keeps the energy, so the square of the L2 error is twice the gain.
    if not abs(2 * figures.get("gain", squared / 2) - squared) < squared / 2:
        return
    shape = pair.expected.shape
    for axis, noun in ((-2, "column"), (-1, "row")):
        if len(shape) < 2 or shape[axis] < _SHORTEST_VECTOR:
            continue
        turned = np.abs(_signs(_whole(pair.actual), pair, axis) - 1) > 0.1
        if turned.any() and (pair.complex or not turned.all()):
            change = "have another phase" if pair.complex else "are negated"
            hint = f"Would pass with any_sign={axis}, if these are eigenvectors or singular vectors."
            finding = f"whole {noun}s {change}, and otherwise agree: {_named(turned, noun, len(shape))}."
            yield Equivalence(any_sign=axis), finding, hint


def _named(turned: Any, noun: str, axes: int) -> str:
    if axes > 2:
        return f"{np.count_nonzero(turned):,} of {turned.size:,}"
    return listed([column_span(*span).replace("column", noun) for span in spans(np.flatnonzero(turned))])
