"""Says where two arrays differ and, where a pattern was found to hold, why."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...formats.arrays import Array
from ..precision import epsilon_of
from ..result import ErrorMap
from .measure import Observed, Trial
from .operands import Layout, column_span
from .policy import Limits
from .sums import Lines

_SORTED = 1 << 18  # elements that may be sorted
_PROBES = 32  # places that are read to confirm a pattern
_EXPLAINED = 0.3  # a model of the error must leave at most this much of it
_BIAS = 0.5  # of the error
_FEW_SPANS = 4
_STANDS_OUT = 100  # times the median element's error: the tail of rounding errors does not reach so far
_UNRELATED = 0.1  # a correlation under this, among enough elements to measure one
_USUAL_EPSILONS = 16  # by which two well-conditioned results differ
_ROUNDING_GAIN = 0.02  # a larger one is not put down to conditioning
# The most epsilons that each leaves: those of a long sum in float32, and of rounded operands in the others.
_COARSER = (("float32", "float32", 30), ("tf32", "TF32", 1), ("bfloat16", "bfloat16", 2))
_REACH, _PROBE_REACH = 1 << 18, 1 << 14  # elements read on each side of a place
_SHORTEST_RUN = 4  # of a value other than zero
_LISTED = 4
_CEILING = 1e6  # stands for infinity, which JSON lacks
_EDGES = [0.0, 0.001, 0.01, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0, 1000.0, _CEILING]


Span = tuple[int, int]  # the first and the last


class Diagnosis(NamedTuple):
    findings: list[str]  # the likely cause first, if there is one, then the places
    fault: bool  # the cause is a pattern that rounding does not make
    confined: bool  # the error lies in a part of the array


def diagnose(trial: Trial, seen: Observed, limits: Limits) -> Diagnosis:
    layout = trial.layout
    bad_lines = bad_columns = np.zeros(0, int)
    if layout.height > 1:
        bad_lines = seen.sums.rows.over(seen.rows, limits.row)
    if seen.columns is not None:
        bad_columns = seen.sums.lines[1].over(seen.columns, limits.column)
    unwritten = _unwritten(trial, seen, bad_lines, bad_columns)
    confined = _is_confined(trial, seen)
    cause, fault = unwritten, bool(unwritten or seen.errors.nonfinite or not math.isfinite(seen.gap))
    if not (unwritten or seen.errors.nonfinite):
        cause, fault = _cause(trial, seen, limits, confined)
    findings = [cause] if cause else []
    if not (unwritten or trial.options.elementwise):
        findings += _bad_lines(trial, bad_lines, bad_columns)
    findings += _elements(trial, seen)
    if trial.options.outliers and seen.errors.worst > trial.outlier_cap(limits, seen.errors):
        findings.append("that element is too far off to count as an outlier: to leave it out, use mask=.")
    return Diagnosis(findings, fault, confined)


def _is_confined(trial: Trial, seen: Observed) -> bool:
    """Rounding touches most rows and columns, and no element far more than the usual one."""
    if any(lines.share_moved() < 0.5 for lines in seen.sums.lines):
        return True
    actual, expected, _ = trial.sample
    if not expected.any():
        return False
    worst, each = seen.errors.worst, _sample_ratios(trial, seen)
    if trial.options.elementwise:  # those are then multiples of the user's tolerance
        worst = seen.gap / trial.sizes.peak
        each = np.abs(actual - expected) / (np.abs(expected) + trial.sizes.rms)
    return bool(worst > _STANDS_OUT * max(np.median(each[expected != 0]), trial.number.eps / 8))


def _elements(trial: Trial, seen: Observed) -> Iterator[str]:
    layout, errors = trial.layout, seen.errors
    if errors.nonfinite:
        yield (
            f"{_share(errors.nonfinite, layout.size)} a NaN or an infinity that the other side lacks; the first"
            f"{_at(trial, errors.nonfinite_at)}: {trial.pair.values(errors.nonfinite_at)}."
        )
        top, bottom = errors.first // layout.columns, errors.last // layout.columns
        if not errors.misses and 0 < bottom - top < layout.rows - 1:
            yield f"they all lie in {layout.row_span(top, bottom)}."
    if errors.misses:
        yield (
            f"{_share(errors.misses, layout.size - errors.masked)} too large an error; the worst"
            f"{_at(trial, errors.worst_at)}: {trial.pair.values(errors.worst_at)}."
        )
    elif errors.worst and not errors.nonfinite:
        worst = f"the worst{_at(trial, errors.worst_at)}: {trial.pair.values(errors.worst_at)}"
        yield f"no single element is too far off, but together they are; {worst}."


def _share(count: int, total: int) -> str:
    return f"{count:,} of {total:,} element{'s' * (total != 1)} {'has' if count == 1 else 'have'}"


def _at(trial: Trial, flat: int) -> str:
    return f" is at {trial.layout.element(flat)}" if trial.layout.shape else ""


def _bad_lines(trial: Trial, lines: Array, columns: Array) -> Iterator[str]:
    layout, places = trial.layout, []
    if _stand_out(lines, layout.height):
        places.append(listed([layout.lines(*span) for span in spans(lines)]))
    if _stand_out(columns, layout.columns) and (not places or columns.size == 1 or lines.size > 1):
        places.append(listed([column_span(*span) for span in spans(columns)]))
    if places:
        yield f"the error is too large in {' and '.join(places)}."


def _stand_out(bad: Array, total: int) -> bool:
    """Whether these are worth naming: a minority, or a few runs with a run of good lines beside them."""
    if not 0 < bad.size < total:
        return False
    if bad.size <= total // 2:
        return True
    return len(spans(bad)) <= min(_FEW_SPANS, (total - bad.size + 1) // 2)


# ---- Causes -------------------------------------------------------------------------------------------------


def _cause(trial: Trial, seen: Observed, limits: Limits, confined: bool) -> tuple[str | None, bool]:
    """The pattern of the error, and whether rounding cannot have made it."""
    # In units of the largest gap, nothing overflows.
    expected = trial.sample.expected / seen.gap
    difference = trial.sample.actual / seen.gap - expected
    if np.count_nonzero(difference) >= 2 and _rms(difference) > 0 and seen.l2:
        model = _gain_or_offset(trial, seen, limits, expected, difference)
        if model:
            return model
    reordered = _reordered(trial, seen, limits)
    if reordered:
        return reordered, True
    if _unrelated(trial, seen):
        return "actual bears no relation to expected: their correlation is about zero.", False
    if confined or difference.size < 8:
        return None, False
    biased = abs(seen.gain) > _BIAS * seen.l2 or abs(difference.mean()) > _BIAS * _rms(difference)
    spread = "but much of it lies one way" if biased else "and spread as rounding is"
    for name, title, most in _COARSER:
        if epsilon_of(name) > trial.number.eps and 1 / 16 < seen.l2 / epsilon_of(name) < most:
            return f"the error is as large as {title}'s rounding, {spread}.", False
    return None, False


def _gain_or_offset(
    trial: Trial, seen: Observed, limits: Limits, expected: Array, difference: Array
) -> tuple[str, bool] | None:
    left_by_offset = _rms(difference - difference.mean()) / _rms(difference)
    left_by_gain = math.sqrt(max(1 - (seen.gain / seen.l2) ** 2, 0))
    # A model must explain most of the error, or all of it that is not rounding.
    enough = max(_EXPLAINED, min(limits.l2 / 2 / seen.l2, 0.7))
    if left_by_offset < min(left_by_gain, enough):
        return f"actual is expected plus an offset of {difference.mean() * seen.gap:.3g}.", True
    if not (left_by_gain < enough and abs(seen.gain) > limits.gain):
        return None
    digits = max(4, 2 - math.floor(math.log10(min(abs(seen.gain), 1))))
    times = f"expected times {1 + seen.gain:.{digits}g}"
    # The error of an ill-conditioned solve also lies nearly along its solution, but it leaves more behind.
    left = _rms(difference - seen.gain * expected)
    usual = min(limits.l2, _USUAL_EPSILONS * trial.number.eps)
    if left > usual * _rms(expected) and abs(seen.gain) < _ROUNDING_GAIN:
        return f"actual is roughly {times}.", False
    return f"actual is {times}: a gain error, such as a wrong scale factor.", True


def _unrelated(trial: Trial, seen: Observed) -> bool:
    """|a|² = |e|² + 2 <a - e, e> + |a - e|², and <a, e> = |e|² + <a - e, e>."""
    energy = 1 + 2 * seen.gain + seen.l2 * seen.l2
    if trial.sizes.scale or trial.sizes.shares.elements < 100 or not 0.01 < energy < 100:
        return False
    return abs(1 + seen.gain) < _UNRELATED * math.sqrt(energy)


def _rms(values: Array) -> float:
    return math.sqrt(float(np.mean(np.abs(values) ** 2)))


def _reordered(trial: Trial, seen: Observed, limits: Limits) -> str | None:
    # Reordering keeps the energy, and |a|² - |e|² = 2 <a - e, e> + |a - e|².
    error = seen.rms / trial.sizes.rms if trial.sizes.rms else math.inf
    if not (seen.errors.misses > 1 and abs(2 * seen.gain + error * error) <= 2 * limits.l2):
        return None
    layout, errors = trial.layout, seen.errors
    start = errors.first // layout.columns * layout.columns
    stop = (errors.last // layout.columns + 1) * layout.columns
    if stop - start > _SORTED and errors.last - errors.first < _SORTED:
        start, stop = errors.first, errors.last + 1
    advice = "the same values in another order."
    if len(layout.shape) > 1:
        advice += " Check the layout and the strides."
    if stop - start <= _SORTED and _same_values(trial, seen, limits, start, stop):
        return f"actual holds {advice}"
    if layout.columns <= _SORTED and _same_values(trial, seen, limits, start, start + layout.columns):
        return f"{layout.row_span(start // layout.columns, start // layout.columns)}, for one, holds {advice}"
    if _transposed(trial, seen, limits):
        return f"actual is stored transposed, so it holds {advice}"
    return None


def _same_values(trial: Trial, seen: Observed, limits: Limits, start: int, stop: int) -> bool:
    actual, expected = trial.pair.window(start, stop)
    usable = np.isfinite(actual) & np.isfinite(expected)
    actual, expected = actual[usable] / seen.gap, expected[usable] / seen.gap
    if actual.size < 2:
        return False
    apart = _sorted_distance(actual, expected)
    # Any two large samples of one distribution are close once sorted, as the two halves of one are.
    halves = np.random.default_rng(0).permutation(expected)[: expected.size // 2 * 2].reshape(2, -1)
    chance = _sorted_distance(*halves)
    return apart <= min(limits.l2 * _rms(expected), chance / 8) and apart < _rms(actual - expected) / 32


def _transposed(trial: Trial, seen: Observed, limits: Limits) -> bool:
    """Whether a swap of the last two axes explains elements that missed, and others from all over `actual`."""
    shape = trial.layout.shape
    if len(shape) < 2 or min(shape[-2:]) < 2:
        return False
    rows, columns = shape[-2:]
    missed = seen.errors.worst_at, seen.errors.first, seen.errors.last
    for flat in (*missed, *np.random.default_rng(0).integers(trial.layout.size, size=_PROBES).tolist()):
        matrix, place = divmod(flat, rows * columns)
        source = matrix * rows * columns + place % rows * columns + place // rows
        (ours,), (in_place,) = trial.pair.window(flat, flat + 1)
        (theirs,) = trial.pair.window(source, source + 1)[1]
        allowed = limits.element * abs(theirs) + limits.l2 * trial.sizes.rms
        if flat in missed:  # in a part that is small beside the array's RMS, any value would do
            allowed = min(allowed, _EXPLAINED * abs(ours - in_place))
        if not abs(ours - theirs) <= allowed:
            return False
    return True


def _sorted_distance(actual: Array, expected: Array) -> float:
    parts = (np.real, np.imag) if actual.dtype.kind == "c" else (np.real,)
    return max(_rms(np.sort(part(actual)) - np.sort(part(expected))) for part in parts)


# ---- Unwritten values ---------------------------------------------------------------------------------------


def _unwritten(trial: Trial, seen: Observed, bad_lines: Array, bad_columns: Array) -> str | None:
    """Names the widest region around a wrong element in which `actual` holds one value."""
    layout, errors = trial.layout, seen.errors
    if layout.size == 1 or not (errors.nonfinite or errors.misses or bad_lines.size or bad_columns.size):
        return None
    seed = errors.nonfinite_at if errors.nonfinite else errors.worst_at
    if errors.last < 0:  # only lines are too far off
        seed = int(bad_columns[0] if bad_columns.size else bad_lines[0] * layout.width)
    first, last = (errors.first, errors.last) if errors.last >= 0 else (seed, seed)
    (top, left), (bottom, right) = divmod(first, layout.columns), divmod(last, layout.columns)
    (value,), _ = trial.pair.window(seed, seed + 1)
    own = _run(trial, seed, value, _REACH)
    if own is None or not _is_filler(trial, seed, value, own):
        return None
    if own[1] - own[0] >= _REACH:  # the run goes on past what was read
        own = min(own[0], left), max(own[1], right)
    held = "zero" if value == 0 else "NaN" if np.isnan(value) else trial.pair.actual.item(seed)
    row, whole = seed // layout.columns, (0, layout.columns - 1)
    listed_rows = bad_lines if layout.height == layout.rows else bad_lines[:0]
    for rows in (range(layout.rows), listed_rows, range(top, bottom + 1), np.array([row])):
        span = _shared_run(trial, rows, seed % layout.columns, value, own) if len(rows) else None
        if span is None:
            continue
        fits = errors.misses + errors.nonfinite <= len(rows) * (span[1] - span[0] + 1)
        if span != whole and (isinstance(rows, np.ndarray) or not (fits or len(rows) == layout.rows)):
            continue
        if span == whole and len(rows) == layout.rows:
            return f"actual is all {held}: it looks unwritten."
        columns = [left, right, *bad_columns[:1], *bad_columns[-1:]]
        inside = rows[0] <= top and bottom <= rows[-1] and span[0] <= min(columns) and max(columns) <= span[1]
        rest = " and the rest agree" if fits and inside else ""
        return f"{_region(layout, rows, span)} {held}{rest}: it looks unwritten."
    return None


def _is_filler(trial: Trial, seed: int, value: Any, span: Span) -> bool:
    """Whether this run looks like what memory held before: zeros, or a value that repeats where `expected` does not."""
    start = seed - seed % trial.layout.columns
    wanted = trial.pair.window(start + span[0], start + span[1] + 1)[1]
    if np.isinf(wanted[seed - start - span[0]]) and not np.isnan(value):
        return False  # kernels differ in what they give for an empty sum or a masked row
    if value == 0:
        return True
    is_constant = np.isfinite(value) and (wanted == wanted[0]).all()
    return wanted.size >= min(_SHORTEST_RUN, trial.layout.columns) and not is_constant


def _run(trial: Trial, place: int, value: Any, reach: int) -> Span | None:
    """The first and last column of the run of `value` around this place in `actual`; None if it holds another."""
    column = place % trial.layout.columns
    start, stop = max(column - reach, 0), min(column + reach + 1, trial.layout.columns)
    actual = trial.pair.actual.read(place - column + start, place - column + stop).astype(type(value))
    others = np.flatnonzero(~np.isnan(actual) if np.isnan(value) else actual != value) + start
    if column in others:
        return None
    before, after = others[others < column], others[others > column]
    return int(before.max(initial=start - 1)) + 1, int(after.min(initial=stop)) - 1


def _shared_run(trial: Trial, rows: range | Array, column: int, value: Any, within: Span) -> Span | None:
    """The columns of `within` that hold the value in each of a few of `rows`, evenly spaced."""
    left, right = within
    for row in {int(rows[(len(rows) - 1) * probe // (_PROBES - 1)]) for probe in range(_PROBES)}:
        span = _run(trial, row * trial.layout.columns + column, value, _PROBE_REACH)
        if span is None:
            return None
        if span[0] > column - _PROBE_REACH:
            left = max(left, span[0])
        if span[1] < column + _PROBE_REACH:
            right = min(right, span[1])
    return left, right


def _region(layout: Layout, rows: range | Array, span: Span) -> str:
    """The start of a sentence, such as "rows 3–5 are all"."""
    (left, right), top, bottom = span, int(rows[0]), int(rows[-1])
    if len(rows) == 1 and left == right:
        return f"element {layout.element(top * layout.columns + left)} is"
    if layout.rows == 1:
        return f"elements {left}–{right} are all"
    if len(rows) == layout.rows:
        return f"{column_span(left, right)} {'is' if left == right else 'are'} all"
    if span == (0, layout.columns - 1):
        runs = [(top, bottom)] if isinstance(rows, range) else spans(rows)
        names = listed([layout.row_span(*each) for each in runs])
        return f"{names} {'is' if len(rows) == 1 else 'are'} all"
    return f"the tile at {layout.row_span(top, bottom)}, {column_span(left, right)} is all"


def spans(numbers: Array) -> list[Span]:
    """The first few runs of consecutive numbers, and one more if there are more."""
    breaks = np.flatnonzero(np.diff(numbers) > 1)[: _LISTED + 1].tolist()
    ends = [*breaks, numbers.size - 1][: _LISTED + 1]
    return [
        (int(numbers[start]), int(numbers[end]))
        for start, end in zip([0, *(at + 1 for at in breaks)], ends, strict=False)
    ]


def listed(names: list[str]) -> str:
    return ", ".join(names[:_LISTED]) + (" and more" if len(names) > _LISTED else "")


# ---- The error map ------------------------------------------------------------------------------------------


def _sample_ratios(trial: Trial, seen: Observed) -> Array:
    """Each sampled element's gap over its size."""
    (actual, expected, places), scales, width = trial.sample, seen.scales, trial.layout.width
    floor = scales.of.rows.of_lines(scales.line, places // width)
    if scales.column is not None:
        floor = floor * scales.of.lines[1].of_lines(scales.column, places % width)
    gaps = np.abs(actual * scales.shrink - expected * scales.shrink)
    return np.where(gaps > 0, gaps / (scales.weight * np.abs(expected * scales.shrink) + floor), 0)


def error_map(trial: Trial, seen: Observed, limits: Limits) -> ErrorMap:
    layout, elementwise = trial.layout, trial.options.elementwise
    limit = 1.0 if elementwise else limits.element
    tiles = _multiples(seen.errors.tiles, limit)
    if not elementwise:
        _show_lines(tiles, seen.sums.rows, seen.rows, limits.row, layout.tile[0])
        if seen.columns is not None:
            _show_lines(tiles.T, seen.sums.lines[1], seen.columns, limits.column, layout.tile[1])
    histogram, _ = np.histogram(_multiples(_sample_ratios(trial, seen), limit), _EDGES)
    return ErrorMap(layout.map_rows, layout.period, tiles.round(4).tolist(), list(_EDGES), histogram.tolist())


def _multiples(values: Array, limit: float) -> Array:
    return np.where(values == 0, 0, np.fmin(values / np.float64(limit), _CEILING))


def _show_lines(tiles: Array, lines: Lines, ratios: Array, limit: float, step: int) -> None:
    """A line can fail although none of its elements does."""
    if tiles.max() <= 1:
        worst = _multiples(lines.worst_over(ratios, limit, step), limit)
        tiles[worst > 1] = worst[worst > 1, None]
