"""The public check: reads its arguments, and hands each leaf to the right judge."""

import math
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...formats.arrays import Array, describe, dtype_named, framework_of, to_numpy
from ...formats.tree import Keys, follow
from ..apply import verdict_of
from ..defaults import validate_options, with_defaults
from ..elements import sliceable
from ..exact import assert_exact, other_shapes
from ..labelled import is_column, labelled_places, with_labels
from ..nested import compare_nested
from ..noise.prediction import RoundingReruns, like, rerun_list
from ..precision import format_of, lone_tolerance
from ..registry import register_check
from ..result import Comparison, LooseToleranceWarning, Measure
from ..sets import assert_set_equal
from ..sparse import are_large_and_sparse, compare_sparse, is_sparse
from .equivalents import Equivalence, compare_up_to
from .floats import ZEROS_PASS, References, Weakness, constant_outputs
from .integers import compare_integers, lost_in_float64
from .operands import Layout, Pair, Source, broadcast_mask
from .options import CHECK, Options, left_out_note, round_up
from .policy import PLAIN_GAIN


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
    limits = validate_options(
        {
            "rel_l2": rel_l2,
            "precision": precision,
            "scale": scale,
            "rtol": rtol,
            "atol": atol,
            "outliers": outliers,
        }
    )
    noise, equivalence = rerun_list(noise), Equivalence(period, any_sign)
    _check_combination(limits, truth, noise, aggregates, equivalence)
    places = labelled_places(actual, expected)
    if places:
        actual, expected, mask, truth = (
            with_labels(each, places) for each in (actual, expected, mask, truth)
        )
        noise = like(noise, [with_labels(rerun, places) for rerun in noise])
    weak: dict[str, list[str]] = {}  # the outputs that each warning is about

    def compare_leaf(ours: Any, theirs: Any, keys: Keys) -> Comparison:
        reruns = like(noise, [follow(rerun, keys) for rerun in noise])
        if aggregates is not None:
            return _compare_aggregates(ours, theirs, follow(mask, keys), reruns, aggregates)
        leaf = Leaf(limits, equivalence, follow(mask, keys), follow(truth, keys), reruns)
        with np.errstate(all="ignore"):
            result, weakness = leaf.compare(ours, theirs)
        if weakness is None:
            return result
        if weakness.warning:
            weak.setdefault(weakness.warning, []).append(result.subject)
        return replace(result, notes=(*result.notes, weakness.note))

    comparison = compare_nested(CHECK, actual, expected, compare_leaf)
    if comparison.passed:
        for warning, subjects in weak.items():
            warnings.warn(warning.format("; ".join(subjects)), LooseToleranceWarning, stacklevel=2)
    return comparison.checked()


def _check_combination(
    limits: Mapping[str, Any], truth: Any, noise: Any, aggregates: Any, equivalence: Equivalence
) -> None:
    given = list(limits)
    if truth is not None:
        given.append("truth")
    given += [name for name, value in vars(equivalence).items() if value is not None]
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
        if value is None:
            raise ValueError(f"{name} lacks an output that expected has: nest it like expected")
        source = Source(value, name)
        array = to_numpy(source.value)
        kept = None if mask is None else to_numpy(broadcast_mask(mask, source.shape).value)
        if source.hidden is not None:
            kept = ~source.hidden if kept is None else kept & ~source.hidden
        return array if kept is None else array[kept]

    actual, expected = selected(ours, "actual"), selected(theirs, "expected")
    noise = [selected(rerun, f"noise[{index}]") for index, rerun in enumerate(reruns)]
    result = compare_statistics(actual, expected, aggregates, noise)
    size = math.prod(np.shape(ours))
    return replace(result, notes=(*result.notes, *left_out_note(size - actual.size, max(size, 1))))


Verdict = tuple[Comparison, Weakness | None]

_MOST_SORTED = 1 << 20  # elements
_SCALE_TYPE = "float8_e8m0fnu"  # it has no fraction, so one step is a factor of two


@dataclass(frozen=True)
class Leaf:
    """The check's arguments, as they apply to one leaf."""

    limits: Mapping[str, Any]
    equivalence: Equivalence
    mask: Any
    truth: Any
    reruns: Sequence[Any]
    dtype: str | None = None  # the type that the values had before they were printed or widened
    shown: Source | None = None  # what reports print for `actual`, if that has been adjusted

    def compare(self, ours: Any, theirs: Any) -> Verdict:
        if isinstance(self.reruns, RoundingReruns) and self.reruns.unasked:
            fixed = replace(self, reruns=()).compare(ours, theirs)
            if fixed[0].passed:
                return fixed
        if are_large_and_sparse(ours, theirs):
            return self._compare_sparse(ours, theirs)
        # A Python number has no precision of its own: the report names the array that it faces.
        ours_typed = (
            bool(framework_of(ours)) or isinstance(ours, np.generic) or is_column(ours) or is_sparse(ours)
        )
        if not (framework_of(ours) and framework_of(theirs)) or is_column(ours) or is_column(theirs):
            ours, theirs = sliceable(ours), sliceable(theirs)
        if _has_no_rounding(ours) or _has_no_rounding(theirs):
            return replace(verdict_of(assert_exact, ours, theirs), check=CHECK, hints=()), None
        actual, expected = Source(ours, "actual"), Source(theirs, "expected")
        typed = actual if ours_typed else expected
        subject = describe(dtype_named(self.dtype) if self.dtype else typed.dtype, actual.shape)
        finding = _mismatch(actual, expected)
        if finding:
            return Comparison(CHECK, "differs", subject, findings=(finding,)), None
        pair = Pair(
            actual,
            expected,
            None if self.mask is None else broadcast_mask(self.mask, actual.shape),
            None if actual.hidden is None else Source(actual.hidden, "mask"),
            self.shown,
        )
        noise = self._noise(expected)
        if actual.kind in "biu" and expected.kind in "biu":
            result, weakness = self._compare_integers(pair, noise, typed)
        elif (
            actual.dtype.type.__name__ == expected.dtype.type.__name__ == _SCALE_TYPE
            and not self._elementwise
        ):
            result, weakness = self._compare_exponents(pair, noise)
        else:
            result, weakness = self._compare_floats(pair, noise, typed)
        if not result.passed and (hint := _set_hint(pair, result)):
            result = replace(result, hints=(hint,))
        return replace(result, subject=subject), weakness

    def _noise(self, expected: Source) -> list[Source]:
        try:
            return [_like(rerun, f"noise[{index}]", expected) for index, rerun in enumerate(self.reruns)]
        except ValueError:
            if isinstance(self.reruns, RoundingReruns):  # a moved input changed how many values there are
                return []
            raise

    @property
    def _elementwise(self) -> bool:
        return "rtol" in self.limits or "atol" in self.limits

    def _options(self, dtype_name: str) -> Options:
        return Options(
            **with_defaults(dtype_name, self.limits, widened=bool(self.reruns) or self.truth is not None)
        )

    def _compare_integers(self, pair: Pair, noise: Sequence[Source], typed: Source) -> Verdict:
        if isinstance(self.reruns, RoundingReruns):
            noise = ()  # an index that one rerun moved would excuse a wrong one anywhere
        result, zeros_pass = compare_integers(pair, self._options(typed.dtype.name), noise)
        if zeros_pass:
            return result, ZEROS_PASS
        return result, constant_outputs(pair) if result.verdict == "identical" else None

    def _compare_exponents(self, pair: Pair, noise: Sequence[Source]) -> Verdict:
        def codes(source: Source) -> Source:
            return Source(to_numpy(source.value).view(np.uint8), "codes")

        coded = replace(pair, actual=codes(pair.actual), expected=codes(pair.expected))
        result, weakness = self._compare_integers(coded, list(map(codes, noise)), pair.actual)
        note = "Compared as exponents: the code 127 is a scale of 1, and each step doubles it."
        hints = tuple(hint for hint in result.hints if "atol" not in hint)
        return replace(result, notes=(*result.notes, note), hints=hints), weakness

    def _compare_floats(self, pair: Pair, noise: Sequence[Source], typed: Source) -> Verdict:
        actual, expected = pair.actual, pair.expected
        number = format_of(actual.dtype, expected.dtype)
        if self.dtype:
            number = replace(format_of(dtype_named(self.dtype), actual.dtype, expected.dtype), wide=True)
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
        result, weakness = compare_up_to(self.equivalence, pair, number, options, references)
        must_be_equal = options.elementwise and not (options.rtol or options.atol or noise or truth)
        if result.verdict == "identical" or (result.passed and must_be_equal):
            result = _with_large_integers(result, pair, must_be_equal)
        if number.name != typed.dtype.name and typed.kind in "fc" and not self.dtype:
            note = f"Judged at the precision of expected, which is {number.name}."
            result = replace(result, notes=(*result.notes, note))
        return result, weakness

    def _compare_sparse(self, ours: Any, theirs: Any) -> Verdict:
        others = [*self.reruns] if self.truth is None else [self.truth]
        if self.mask is not None or self.equivalence.any_sign is not None or not all(map(is_sparse, others)):
            raise ValueError(
                f"sparse outputs of shape {tuple(theirs.shape)} are too large to make dense, so they take no "
                "mask= or any_sign=, and truth= and noise= must be sparse too"
            )
        weakness = None

        def compare(actual: Any, expected: Any, *vectors: Any) -> Comparison:
            nonlocal weakness
            leaf = replace(self, reruns=like(self.reruns, list(vectors)))
            if self.truth is not None:
                leaf = replace(self, truth=vectors[0])
            result, weakness = leaf.compare(actual, expected)
            return result

        return compare_sparse(CHECK, [ours, theirs, *others], compare), weakness


def _with_large_integers(result: Comparison, pair: Pair, must_be_equal: bool) -> Comparison:
    """Corrects a pass in float64, which cannot tell 2**53 + 1 from 2**53."""
    count, first = lost_in_float64(pair)
    if not count:
        return result
    where = Layout.of(pair.expected.shape).element(first)
    text = f"they differ by less than float64 can hold{f', first at {where}' if where else ''}: {pair.values(first)}."
    if must_be_equal:
        return Comparison(
            CHECK, "differs", findings=(text,), measures=(Measure("mismatches", count, 0, where),)
        )
    return replace(result, verdict="close", notes=(*result.notes, text))


def _set_hint(pair: Pair, failure: Comparison) -> str:
    """Advice for rows, or the elements of a vector, that are only in another order."""
    is_float = pair.expected.kind in "fc"
    if is_float and not any("another order" in finding for finding in failure.findings):
        return ""
    if (
        pair.masked
        or pair.complex
        or not pair.expected.shape
        or math.prod(pair.expected.shape) > _MOST_SORTED
    ):
        return ""
    actual, expected = (to_numpy(side.value) for side in (pair.actual, pair.expected))
    tried: list[dict[str, float]] = [{"axis": 0}]
    if is_float:
        tried.append({"axis": 0, "rtol": round_up(lone_tolerance(expected.dtype.name))})
    for options in tried:
        with suppress(ValueError):  # a tolerance may leave too many pairings
            if (
                options.get("rtol", 0) < PLAIN_GAIN
                and verdict_of(assert_set_equal, actual, expected, **options).passed
            ):
                written = ", ".join(f"{name}={value:g}" for name, value in options.items())
                return f"Only the order differs. If it is free, use assert_set_equal with {written}."
    return ""


def _has_no_rounding(value: Any) -> bool:
    """Labels, times, and integers that no array of numbers holds."""
    return isinstance(value, np.ndarray) and value.dtype.kind in "OmM"


def _mismatch(actual: Source, expected: Source) -> str | None:
    if actual.shape != expected.shape:
        return other_shapes(actual.value, expected.value)
    if not math.prod(actual.shape):
        return "nothing was compared: both are empty."
    if actual.hidden is None and expected.hidden is None:
        return None
    if actual.hidden is None or expected.hidden is None:
        return f"only {'expected' if actual.hidden is None else 'actual'} has masked elements."
    masks = Pair(Source(actual.hidden, "mask"), Source(expected.hidden, "mask"))
    count = compare_integers(masks, Options(), ())[0].measures[0]
    return (
        f"the masks differ at {count.observed:,} elements, first at {count.where}."
        if count.observed
        else None
    )


def _like(value: Any, name: str, expected: Source) -> Source:
    if value is None:
        raise ValueError(f"{name} lacks an output that expected has: nest it like expected")
    source = Source(value, name)
    if source.shape != expected.shape:
        raise ValueError(f"{name} has shape {source.shape}, but expected has {expected.shape}")
    return source
