"""What to try after a failure. An option that is said to pass was judged before it was offered."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..precision import epsilon_of
from .measure import Observed, Trial, relative_measures
from .options import all_pass, round_up
from .policy import OUTLIER_FACTOR, Limits, measure_sizes, outlier_limit

_LOOSEST_L2 = 0.5
_ROUNDING_L2 = 0.05  # six epsilons of bfloat16: more than a few layers in any usual arithmetic gather
_OUTLIER_SHARE = 0.01
_NOT_ROUNDING = ", but this does not look like rounding: mend the cause first"
_MEASURE_IT = (
    "A deep or ill-conditioned function can magnify rounding this much. To measure whether it does, pass "
    'noise="rounding" to assert_equivalent, or noise=rounding_reruns(function, *args) to this check.'
)
_PRECISIONS = {
    "float32": "some step is meant to run in single precision",
    "fp8_accumulation": "this is a float8 matmul on Ada or Hopper, whose tensor cores add in 13 bits",
    "tf32": "a matmul or convolution is meant to run in TF32, or some step in float16",
    "bfloat16": "some step is meant to run in bfloat16, as under autocast",
}


def passing_options(
    trial: Trial, seen: Observed, limits: Limits, fault: bool, *, measured: bool
) -> Iterator[str]:
    """With `fault`, the error has a pattern that rounding does not make. With `measured`, reruns set the limits."""
    if seen.errors.nonfinite or not math.isfinite(seen.gap):
        return
    options = trial.options
    if not (fault or measured or options.elementwise) and _could_be_rounding(seen):
        yield _MEASURE_IT
    offered = [] if measured else list(_outliers(trial, seen, limits))
    # Under `outliers` the sums lack the elements that missed, so they cannot speak for other limits.
    if not (options.elementwise or options.outliers or measured):
        coarser = list(_precisions(trial, seen))
        cancelled = [] if coarser or fault else list(_scale(trial, seen, limits))
        offered += [*coarser, *cancelled, *_rel_l2(trial, seen, limits, fault)]
    yield from offered
    atol, warning = round_up(seen.gap), _NOT_ROUNDING * fault
    times = round_up(seen.errors.worst)
    if options.elementwise and options.rtol and options.atol and times < 1e3:
        rtol, atol = round_up(options.rtol * times), round_up(options.atol * times)
        yield f"Would pass with rtol={rtol:g}, atol={atol:g}{warning}."
    elif (
        math.isfinite(atol) and not measured and (options.elementwise or not offered or seen.l2 > _LOOSEST_L2)
    ):
        if 0 < trial.sizes.peak <= atol:
            warning = ", but so would an output of zeros"
        yield f"Would pass with atol={atol:g}{'' if options.elementwise else ' alone'}{warning}."


def _could_be_rounding(seen: Observed) -> bool:
    """Rounding touches most rows and columns, and leaves the output recognisable."""
    for lines in filter(None, (seen.sums.row_lines, seen.sums.column_lines)):
        if 2 * np.count_nonzero(lines.error) < np.count_nonzero(lines.energy):
            return False
    return seen.l2 < _LOOSEST_L2


def _passes(trial: Trial, seen: Observed, limits: Limits, outliers: int = 0) -> bool:
    return all_pass(relative_measures(trial.layout, seen, limits, outliers))


def _passes_with(trial: Trial, seen: Observed, limits: Limits) -> bool:
    """With other limits, which also move the sizes of small rows."""
    if not _passes(trial, seen, limits):
        return False
    lines = trial.line_sizes(limits, trial.sizes)
    if (trial.scales(lines.rows, None, limits.element).line < seen.scales.line).any():
        return _passes(trial, trial.observe(limits, lines), limits)  # their elements must be read again
    return _passes(trial, trial.measured(seen.sums, seen.errors, seen.scales, lines, trial.sizes), limits)


def _outliers(trial: Trial, seen: Observed, limits: Limits) -> Iterator[str]:
    misses, compared = seen.errors.misses, trial.sizes.shares.compared
    if not trial.options.outlier_count(compared) < misses <= max(1, _OUTLIER_SHARE * compared):
        return
    if trial.options.elementwise:
        passes = seen.errors.worst <= OUTLIER_FACTOR
    elif seen.errors.worst > outlier_limit(limits):
        passes = False
    else:
        spared = trial.backend.sums(trial.sums.plan, seen.scales)
        lines = trial.line_sizes(limits, trial.sizes)
        passes = _passes(
            trial, trial.measured(spared, seen.errors, seen.scales, lines, trial.sizes), limits, misses
        )
    if passes and misses < compared:
        yield f"Would pass with outliers={misses}."


def _precisions(trial: Trial, seen: Observed) -> Iterator[str]:
    """The finest that would pass. An error that 13-bit sums explain, TF32 would explain as well."""
    if trial.options.rel_l2 is not None:
        return
    for name, condition in _PRECISIONS.items():
        if epsilon_of(name) <= trial.number.eps:
            continue
        if _passes_with(trial, seen, trial.limits(replace(trial.options, precision=name))):
            yield f'Would pass with precision="{name}", if {condition}.'
            if name != "fp8_accumulation":
                return


def _rel_l2(trial: Trial, seen: Observed, limits: Limits, fault: bool) -> Iterator[str]:
    per_unit = trial.limits(replace(trial.options, rel_l2=1.0))
    needed = round_up(max(figure / limit for figure, limit in zip(seen.figures, per_unit, strict=True)))
    if needed > _LOOSEST_L2 or not _passes_with(
        trial, seen, trial.limits(replace(trial.options, rel_l2=needed))
    ):
        return
    warning = ""
    if fault:
        warning = _NOT_ROUNDING
    elif needed > max(_ROUNDING_L2, 2 * limits.l2):
        warning = ", but a limit that wide would hide most faults"
    yield f"Would pass with rel_l2={needed:g}{warning}."


def _scale(trial: Trial, seen: Observed, limits: Limits) -> Iterator[str]:
    """Operands whose rounding is as large as this error, if the error is spread as rounding is."""
    sizes = trial.sizes
    needed = max(seen.rms / trial.number.eps, seen.gap / limits.element if limits.element else math.inf)
    if not sizes.rms < needed < 1e300 or seen.gap > 16 * seen.rms:
        return
    for lines in filter(None, (seen.sums.row_lines, seen.sums.column_lines)):
        if lines.error.size >= 8 and np.median(lines.error) < lines.error.max() / 1e6:
            return  # large operands would leave their rounding in most rows and columns
    if sizes.shares.elements > 16 and abs(seen.gain) > seen.l2 / 2 and seen.l2 < 0.5:
        return  # the error follows the values, which rounding does not
    power = 10.0 ** math.ceil(math.log10(needed))
    for scale in (power, 10 * power):
        floored = measure_sizes(trial.layout, trial.sums, trial.number, scale)
        # No ratio can exceed the largest gap over the new floor.
        bounded = replace(seen.errors, worst=min(seen.errors.worst, seen.gap / scale))
        again = trial.measured(seen.sums, bounded, seen.scales, trial.line_sizes(limits, floored), floored)
        if not _passes(trial, again, limits):
            continue
        if sizes.rms <= limits.gain * scale:
            yield (
                f"Would pass with scale={scale:g}, but so would zeros or any other values this small: use it "
                "only if the right answer is zero, and this is what operands of that size left of it."
            )
        else:
            yield f"Would pass with scale={scale:g}, if operands of that size cancelled to give these values."
        return
