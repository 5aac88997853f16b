"""The public check: reads its arguments, and hands each leaf to the right judge."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import NoneType
from typing import Any

import numpy as np

from ...formats.arrays import Array, describe, dtype_named, framework_of, is_plain_array, to_numpy, type_name
from ...formats.tree import Keys, follow
from .. import defaults
from ..apply import verdict_of
from ..elements import equal, sliceable
from ..exact import assert_exact, other_shapes
from ..labelled import is_column, labelled_places, with_labels
from ..nested import compare_nested
from ..noise.prediction import RoundingReruns, like, rerun_list
from ..precision import Format, format_of
from ..registry import register_check
from ..result import Comparison, at
from ..sparse import are_large_and_sparse, compare_sparse, is_sparse
from ..wording import place
from .equivalents import Equivalence, compare_up_to
from .floats import References, left_out_note, warn_if_weak
from .hints import MEASURE_IT, could_be_rounding, set_hint
from .integers import compare_integers
from .operands import Pair, Source, mask_of
from .policy import CHECK, Options
from .quick import quick_pass
from .scalars import lone_pass, scalars_pass

_RERUNS_DO_NOT_EXPLAIN = (
    "The baseline was run again with its inputs moved by a last bit, and that does not explain this."
)
_BASELINE_VARIES = (
    "The baseline differs between its own runs, as a race would, so its reruns set no limits unasked. "
    'If that is meant, pass noise="repeats" or noise="rounding".'
)
_DEFAULTS = Options()
_CONTAINERS = {dict, list, tuple}
_SCALE_TYPE = "float8_e8m0fnu"  # it has no fraction, so one step is a factor of two


@register_check
def assert_aggregate_close(
    actual: Any,
    expected: Any,
    *,
    rel_l2: float | None = None,
    precision: Any = None,
    scale: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    outliers: float | None = None,
    mask: Any = None,
    truth: Any = None,
    noise: Sequence[Any] | None = None,
    aggregates: Mapping[str, float] | Sequence[str] | None = None,
    period: float | None = None,
    any_sign: int | None = None,
) -> Comparison:
    """Assert that two outputs differ by no more than rounding explains.

    With no options, the relative L2 error, the gain, the worst row, the worst column and the worst element
    must all be within limits derived from the dtype, the size and the data. Integers and booleans are exact.

    Args:
        actual: An array of any framework, dense or sparse, a data frame, a number or a list; or dicts, tuples
            and dataclasses of these.
        expected: The same, perhaps of a wider float type.
        rel_l2: The limit of the relative L2 error. The other limits follow it.
        precision: "tf32", "fp8_accumulation" or a dtype: the arithmetic, where it is coarser than the output's type.
        scale: The operands' size, where they cancel: a floor under every size.
        rtol: With `atol`, replaces all of the above by `|actual - expected| <= atol + rtol * |expected|`.
        atol: See `rtol`. Whichever of the two is left out is 0.
        outliers: A count, or a share below 1, of elements that may miss, each by a capped amount.
        mask: Booleans that broadcast to the arrays, True where elements are compared.
        truth: A high-precision result. `actual` may be twice as far from it as `expected` is, plus rounding.
        noise: Reruns of `expected`, or what `rounding_reruns` returns. The limits widen to what they show.
        aggregates: Statistics to compare in place of the elements, such as `{"mean": 1e-3, "ks": 0.02}`.
        period: For angles, the length of a turn: floats that are one or two turns apart are the same.
        any_sign: For eigenvectors and singular vectors, the axis that each lies along: -2 for columns. Each may
            be negated as a whole, or if complex have any phase.

    Raises:
        EquivalenceError: If they differ. Its `comparison` holds every measure.
    """
    __tracebackhide__ = True
    leaf = _NO_OPTIONS
    given = rel_l2, precision, scale, rtol, atol, outliers, mask, truth, noise, aggregates, period, any_sign
    if set(map(type, given)) != {NoneType}:
        limits = defaults.validate_options(dict(zip(defaults.LIMIT_NAMES, given, strict=False)))
        leaf = Leaf(limits, Equivalence(period, any_sign), mask, truth, rerun_list(noise), aggregates)
        _check_combination(leaf)
    elif type(actual) in _CONTAINERS and (passed := scalars_pass(actual, expected, leaf.compare)):
        return passed
    if places := labelled_places(actual, expected):
        actual, expected = with_labels(actual, places), with_labels(expected, places)
        leaf = leaf.mapped(lambda value: with_labels(value, places))
    with np.errstate(all="ignore"):
        comparison = compare_nested(CHECK, actual, expected, leaf.compare)
    warn_if_weak(comparison)
    return comparison.checked()


def _check_combination(leaf: "Leaf") -> None:
    limits, truth, noise, aggregates = leaf.limits, leaf.truth, leaf.reruns, leaf.aggregates
    given = list(limits)
    if truth is not None:
        given.append("truth")
    given += [name for name, value in vars(leaf.equivalence).items() if value is not None]
    if aggregates is not None and isinstance(noise, RoundingReruns):
        raise ValueError('aggregates= needs reruns that differ by themselves: use noise="repeats"')
    if aggregates is not None and given:
        raise ValueError(
            f"{given[0]}= has no effect beside aggregates=, which pairs no elements: leave one out"
        )
    widening = "truth" if truth is not None else "noise" if noise else None
    if widening and ("rtol" in limits or "atol" in limits):
        raise ValueError(f"{widening}= widens the derived limits, which rtol and atol replace: leave one out")
    if truth is not None and noise:
        raise ValueError("truth= and noise= each set the limits: leave one out")


def _compare_aggregates(
    ours: Any, theirs: Any, mask: Any, reruns: Sequence[Any], aggregates: Any
) -> Comparison:
    from ..noise.statistics import compare_statistics

    def selected(value: Any, name: str) -> Array:
        source = _given(value, name)
        array, kept = to_numpy(source.value), mask_of(source, mask)
        return array if kept is None else array[to_numpy(kept.value)]

    actual, expected = selected(ours, "actual"), selected(theirs, "expected")
    noise = [selected(rerun, f"noise[{index}]") for index, rerun in enumerate(reruns)]
    result = compare_statistics(actual, expected, aggregates, noise)
    size = math.prod(np.shape(ours))
    return replace(result, notes=(*result.notes, *left_out_note(size - actual.size, max(size, 1))))


@dataclass
class Leaf:
    """The check's arguments, as they apply to one leaf or to all."""

    limits: Mapping[str, Any]
    equivalence: Equivalence = field(default_factory=Equivalence)
    mask: Any = None
    truth: Any = None
    reruns: Sequence[Any] = ()
    aggregates: Any = None
    dtype: str | None = None  # the type that the values had before they were printed or widened
    shown: Source | None = None  # what reports print for `actual`, if that has been adjusted
    brief: bool = False  # a pass may report only its rel L2

    def __post_init__(self) -> None:
        self.has_arrays = self.mask is not None or self.truth is not None or bool(self.reruns)
        self.is_plain = not (self.has_arrays or self.equivalence) and self.aggregates is None

    def mapped(self, change: Callable[[Any], Any]) -> "Leaf":
        """With a change to each of the options that nest like the outputs."""
        reruns = like(self.reruns, list(map(change, self.reruns)))
        return replace(self, mask=change(self.mask), truth=change(self.truth), reruns=reruns)

    def compare(self, ours: Any, theirs: Any, keys: Keys = ()) -> Comparison:
        if self.is_plain:
            if (
                type(ours) is type(theirs) is float
                and not self.limits
                and (passed := lone_pass(ours, theirs))
            ):
                return passed
            return self._compare(ours, theirs)
        if keys and self.has_arrays:
            return self.mapped(lambda value: follow(value, keys)).compare(ours, theirs)
        if self.aggregates is not None:
            return _compare_aggregates(ours, theirs, self.mask, self.reruns, self.aggregates)
        if not (isinstance(self.reruns, RoundingReruns) and self.reruns.unasked):
            return self._compare(ours, theirs)
        fixed = replace(self, reruns=())._compare(ours, theirs)
        if not could_be_rounding(fixed):
            return fixed
        if not replace(self, reruns=())._compare(self.reruns[0], theirs).passed:
            return replace(fixed, notes=(*fixed.notes, _BASELINE_VARIES))
        measured = self._compare(ours, theirs)
        if measured.passed or measured.findings[0].startswith("cannot tell"):
            return measured
        hints = tuple(hint for hint in fixed.hints if hint != MEASURE_IT)
        return replace(fixed, notes=(*fixed.notes, _RERUNS_DO_NOT_EXPLAIN), hints=hints)

    def _compare(self, ours: Any, theirs: Any) -> Comparison:
        ours_typed = True
        if not is_plain_array(ours) or not is_plain_array(theirs):
            if are_large_and_sparse(ours, theirs):
                return self._compare_sparse(ours, theirs)
            # A Python number has no precision of its own: the report names the array that it faces.
            ours_typed = (
                bool(framework_of(ours)) or isinstance(ours, np.generic) or is_column(ours) or is_sparse(ours)
            )
            if not (framework_of(ours) and framework_of(theirs)) or is_column(ours) or is_column(theirs):
                ours, theirs = sliceable(ours), sliceable(theirs)
            # Labels, times, and integers that no array of numbers holds have no rounding.
            if any(isinstance(side, np.ndarray) and side.dtype.kind in "OmM" for side in (ours, theirs)):
                return replace(verdict_of(assert_exact, ours, theirs), check=CHECK, hints=())
        actual, expected = Source(ours, "actual"), Source(theirs, "expected")
        typed = actual if ours_typed else expected
        subject = describe(dtype_named(self.dtype) if self.dtype else typed.dtype, actual.shape)
        finding = _mismatch(actual, expected)
        if finding:
            return Comparison(CHECK, "differs", subject, findings=(finding,))
        pair = Pair(actual, expected, mask_of(actual, self.mask), self.shown)
        if result := self._quick_pass(pair, typed, subject):
            return result
        noise = self._noise(expected)
        if actual.kind in "biu" and expected.kind in "biu":
            result = self._compare_integers(pair, noise, typed)
        elif (
            type_name(actual.dtype) == type_name(expected.dtype) == _SCALE_TYPE
            and not self.limits.keys() & defaults.ELEMENTWISE
        ):
            result = self._compare_exponents(pair, noise)
        else:
            result = self._compare_floats(pair, noise, typed)
        if not result.passed and (hint := set_hint(pair, result)):
            result = replace(result, hints=(hint,))
        return replace(result, subject=subject)

    def _quick_pass(self, pair: Pair, typed: Source, subject: str) -> Comparison | None:
        if not (self.is_plain and pair.actual.kind == pair.expected.kind == "f") or pair.mask:
            return None
        number, note = self._format(pair, typed)
        options = self._options(number.name)
        if note or (options is not _DEFAULTS and (options.elementwise or options.outliers or options.scale)):
            return None
        return quick_pass(pair, number, options, subject, self.brief or defaults.among_many())

    def _noise(self, expected: Source) -> list[Source]:
        try:
            return [_like(rerun, f"noise[{index}]", expected) for index, rerun in enumerate(self.reruns)]
        except ValueError:
            if isinstance(self.reruns, RoundingReruns):  # a moved input changed how many values there are
                return []
            raise

    def _options(self, dtype_name: str) -> Options:
        if not (self.limits or defaults.has_defaults(dtype_name)):
            return _DEFAULTS
        widened = bool(self.reruns) or self.truth is not None
        return Options(**defaults.with_defaults(dtype_name, self.limits, widened=widened))

    def _compare_integers(self, pair: Pair, noise: Sequence[Source], typed: Source) -> Comparison:
        if isinstance(self.reruns, RoundingReruns):
            noise = ()  # an index that one rerun moved would excuse a wrong one anywhere
        return compare_integers(pair, self._options(type_name(typed.dtype)), noise)

    def _compare_exponents(self, pair: Pair, noise: Sequence[Source]) -> Comparison:
        def codes(source: Source) -> Source:
            return Source(to_numpy(source.value).view(np.uint8), "codes")

        coded = replace(pair, actual=codes(pair.actual), expected=codes(pair.expected))
        result = self._compare_integers(coded, list(map(codes, noise)), pair.actual)
        note = "Compared as exponents: the code 127 is a scale of 1, and each step doubles it."
        hints = tuple(hint for hint in result.hints if "atol" not in hint)
        return replace(result, notes=(*result.notes, note), hints=hints)

    def _format(self, pair: Pair, typed: Source) -> tuple[Format, str]:
        """The format to judge in, and a note if that is not the one that the report names."""
        actual, expected = pair.actual.dtype, pair.expected.dtype
        if self.dtype:
            return format_of(dtype_named(self.dtype), actual, expected, np.dtype(np.float64)), ""
        number, whose = format_of(actual, expected), "expected"
        if actual == expected:
            return number, ""
        is_coarser = pair.expected.kind in "fc" and number.eps > format_of(expected).eps
        if is_coarser and defaults.against_baseline():
            # Or else the code under test would choose its own limits.
            number = replace(format_of(expected), complex=number.complex, wide=number.wide)
            whose = "the baseline"
        if number.name == typed.dtype.name or typed.kind not in "fc":
            return number, ""
        return number, f"Judged at the precision of {whose}, which is {number.name}."

    def _compare_floats(self, pair: Pair, noise: Sequence[Source], typed: Source) -> Comparison:
        actual, expected = pair.actual, pair.expected
        number, note = self._format(pair, typed)
        options = self._options(number.name)
        truth = None if self.truth is None else _like(self.truth, "truth", expected)
        rounding = isinstance(self.reruns, RoundingReruns)
        exact = (typed is actual and typed.kind in "biu") or number.name == _SCALE_TYPE
        if exact and not options.elementwise and (rounding or not (truth or noise)):
            options, noise = Options(atol=0.0, outliers=options.outliers), ()
        others = [each.dtype for each in (*noise, truth) if each]
        if others:
            together = format_of(actual.dtype, expected.dtype, *others)
            if together.complex != number.complex:
                raise TypeError("truth or noise is complex, but actual and expected are real")
            number = replace(number, wide=together.wide)
        references = References(truth, noise)
        if isinstance(self.reruns, RoundingReruns) and noise:
            references = References(None, noise[1:], noise[0], self.reruns.own_of, self.reruns.unasked)
        result = compare_up_to(self.equivalence, pair, number, options, references)
        must_be_equal = options.elementwise and not (options.rtol or options.atol or noise or truth)
        if result.verdict == "identical" or (result.passed and must_be_equal):
            result = _with_large_integers(result, pair, must_be_equal)
        return replace(result, notes=(*result.notes, note)) if note else result

    def _compare_sparse(self, ours: Any, theirs: Any) -> Comparison:
        others = [*self.reruns] if self.truth is None else [self.truth]
        if self.mask is not None or self.equivalence.any_sign is not None or not all(map(is_sparse, others)):
            raise ValueError(
                f"sparse outputs of shape {tuple(theirs.shape)} are too large to make dense, so they take no "
                "mask= or any_sign=, and truth= and noise= must be sparse too"
            )

        def compare(actual: Any, expected: Any, *vectors: Any) -> Comparison:
            leaf = replace(self, reruns=like(self.reruns, list(vectors)))
            if self.truth is not None:
                leaf = replace(self, truth=vectors[0])
            return leaf.compare(actual, expected)

        return compare_sparse(CHECK, [ours, theirs, *others], compare)


_NO_OPTIONS = Leaf({})


def _with_large_integers(result: Comparison, pair: Pair, must_be_equal: bool) -> Comparison:
    """Corrects a pass in float64, which cannot tell 2**53 + 1 from 2**53."""
    if not any(side.kind in "iu" and side.dtype.itemsize == 8 for side in (pair.actual, pair.expected)):
        return result
    actual, expected = (to_numpy(side.value) for side in (pair.actual, pair.expected))
    lost = (actual == expected) & ~equal(actual, expected)
    if (kept := pair.kept(0, lost.size)) is not None:
        lost &= kept.reshape(lost.shape)
    if not lost.any():
        return result
    first = int(lost.argmax())
    text = f"they differ by less than float64 can hold{at(place(first, lost.shape))}: {pair.values(first)}."
    if must_be_equal:
        return Comparison(CHECK, "differs", findings=(text,))
    return replace(result, verdict="close", notes=(*result.notes, text))


def _mismatch(actual: Source, expected: Source) -> str | None:
    if actual.shape != expected.shape:
        return other_shapes(actual.value, expected.value)
    if not math.prod(actual.shape):
        return "nothing was compared: both are empty."
    if actual.hidden is None and expected.hidden is None:
        return None
    if actual.hidden is None or expected.hidden is None:
        return f"only {'expected' if actual.hidden is None else 'actual'} has masked elements."
    unequal = actual.hidden != expected.hidden
    if not unequal.any():
        return None
    return f"the masks differ at {unequal.sum():,} elements, first at {place(int(unequal.argmax()), actual.shape)}."


def _given(value: Any, name: str) -> Source:
    if value is None:
        raise ValueError(f"{name} lacks an output that expected has: nest it like expected")
    return Source(value, name)


def _like(value: Any, name: str, expected: Source) -> Source:
    source = _given(value, name)
    if source.shape != expected.shape:
        raise ValueError(f"{name} has shape {source.shape}, but expected has {expected.shape}")
    return source
