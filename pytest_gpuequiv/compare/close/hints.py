"""What to try after a failure.

An option is offered only if the error looks like rounding, and only after it has been applied: the pair must pass
with it, and zeros or a gain of 5% must still fail.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ...formats.arrays import to_numpy
from ..apply import verdict_of
from ..precision import epsilon_of, lone_tolerance
from ..result import Comparison
from ..sets.assert_set import assert_set_equal
from ..suggestions import round_up
from .evidence import find_evidence
from .measure import Observed, Trial, measures_of
from .operands import Pair
from .policy import CHECK, PLAIN_GAIN, Limits, Options

_UNRECOGNISABLE = 0.5  # rel L2
_MOST_SORTED = 1 << 20  # elements
_OUTLIER_SHARE = 0.01
MEASURE_IT = (
    "A deep or ill-conditioned function can magnify rounding this much. To measure whether it does, pass "
    'noise="rounding" to assert_equivalent, or noise=rounding_reruns(function, *args) to this check.'
)
_ALL_CANCELLED = (
    "If the right answer is zero, and these values are only what is left after operands cancel, give the "
    "operands' size as scale=."
)
_PRECISIONS = {
    "float32": "some step is meant to run in single precision",
    "fp8_accumulation": "this is a float8 matmul on Ada or Hopper, whose tensor cores add in 13 bits",
    "tf32": "a matmul or convolution is meant to run in TF32, or some step in float16",
    "bfloat16": "some step is meant to run in bfloat16, as under autocast",
}


def passing_options(trial: Trial, seen: Observed, limits: Limits, *, confined: bool) -> Iterator[str]:
    """For an error with no known cause. If it is `confined` to a part of the array, no wider limit is offered."""
    options, misses = trial.options, seen.errors.misses
    few = misses <= max(1, _OUTLIER_SHARE * trial.sizes.shares.compared) and misses < trial.layout.size
    if misses and few and _is_safe(trial, seen, replace(options, outliers=misses)):
        yield f"Would pass with outliers={misses}."
    if confined:
        return
    if options.elementwise:
        yield from _tolerance(trial, seen)
    elif seen.l2 >= _UNRECOGNISABLE:
        if trial.sizes.peak < math.sqrt(trial.number.accumulator_eps):
            yield _ALL_CANCELLED
    else:
        yield MEASURE_IT
        yield from list(_precisions(trial, seen))[::-1] or _scale(trial, seen, limits)  # TF32 before float8
        per_unit = trial.limits(replace(options, rel_l2=1.0))
        needed = round_up(max(figure / limit for figure, limit in zip(seen.figures, per_unit, strict=True)))
        if needed <= PLAIN_GAIN and _is_safe(trial, seen, replace(options, rel_l2=needed)):
            yield f"Would pass with rel_l2={needed:g}."


def _is_safe(trial: Trial, seen: Observed, options: Options) -> bool:
    other = trial.under(options)
    limits = other.limits(options)
    if other.allows_gain(limits, PLAIN_GAIN - abs(seen.gain)):
        return False
    if not (options.elementwise or options.outliers) and other.overall(other.sums)[1] > limits.l2:
        return False  # with no need for another pass
    again = other.observe(limits, other.line_sizes(limits), spare=bool(options.outliers))
    return all(each.passed for each in measures_of(other, again, limits)) and not find_evidence(other, limits)


def _tolerance(trial: Trial, seen: Observed) -> Iterator[str]:
    """The user's own tolerances, widened alike; or else with an `atol` that covers every gap."""
    options = trial.options
    rtol, atol, times = options.rtol or 0.0, options.atol or 0.0, seen.errors.worst
    candidates = [(rtol, round_up(seen.gap))]
    if rtol and times < 1e3:
        candidates.insert(0, (round_up(rtol * times), round_up(atol * times)))
    for rtol, atol in candidates:
        if _is_safe(trial, seen, replace(options, rtol=rtol, atol=atol)):
            yield f"Would pass with rtol={rtol:g}, atol={atol:g}."
            return


def _precisions(trial: Trial, seen: Observed) -> Iterator[str]:
    """The finest that would pass. An error that 13-bit sums explain, TF32 would explain as well."""
    for name, condition in _PRECISIONS.items():
        if epsilon_of(name) > trial.number.eps and _is_safe(
            trial, seen, replace(trial.options, precision=name)
        ):
            yield f'Would pass with precision="{name}", if {condition}.'
            if name != "fp8_accumulation":
                return


def _scale(trial: Trial, seen: Observed, limits: Limits) -> Iterator[str]:
    """The size of operands whose rounding would be as large as this error."""
    needed = max(seen.rms / trial.number.eps, seen.gap / (limits.element or math.nan))
    if not trial.sizes.rms < needed < 1e300:
        return
    scale = 10.0 ** math.ceil(math.log10(needed))
    if _is_safe(trial, seen, replace(trial.options, scale=scale)):
        yield f"Would pass with scale={scale:g}, if operands of that size cancelled to give these values."


def could_be_rounding(comparison: Comparison) -> bool:
    """Whether some output missed its limits by an error that the function's own rounding might explain."""
    for leaf in comparison.leaves():
        missed = [] if leaf.passed else [measure.name for measure in leaf.measures if not measure.passed]
        # Integers, NaN and the user's own rtol or atol are counted as mismatches.
        if leaf.check == CHECK and missed and not any("mismatches" in name for name in missed):
            return True
    return False


def set_hint(pair: Pair, failure: Comparison) -> str:
    """Advice for rows, or the elements of a vector, that are only in another order."""
    if pair.mask or not pair.expected.shape or math.prod(pair.expected.shape) > _MOST_SORTED:
        return ""
    tolerances = [0.0]
    if pair.expected.kind in "fc":
        if not any("another order" in finding for finding in failure.findings):
            return ""
        tolerances.append(min(round_up(lone_tolerance(pair.expected.dtype.name)), PLAIN_GAIN / 2))
    actual, expected = (to_numpy(side.value) for side in (pair.actual, pair.expected))
    for rtol in tolerances:
        with suppress(ValueError):  # a tolerance may leave too many pairings
            if verdict_of(assert_set_equal, actual, expected, axis=0, rtol=rtol).passed:
                options = f"axis=0, rtol={rtol:g}" if rtol else "axis=0"
                return f"Only the order differs. If it is free, use assert_set_equal with {options}."
    return ""
