"""The sizes that errors are measured against, from the profile of `expected`."""

import math
from dataclasses import dataclass

import numpy as np

from ...formats.arrays import Array
from .layout import Layout
from .limits import FLOAT32_EPS, Counts, Format
from .sums import Plan, Profile

_LOW_QUANTILE = 0.1
_QUANTILE_SAMPLE = 2048
_SPARSE_FROM, _SPARSE_AT = 0.6, 0.9  # shares of zeros between which the nonzeros' RMS becomes a floor
_NOISE_EPSILONS = 64
_LOUD_COLUMN = 1.2  # times the array's RMS: below this, a column is not told from chance


@dataclass(frozen=True)
class Lines:
    """The lines or the columns of the grid."""

    count: Array | int  # of the elements summed in each, at least 1
    rms: Array
    floor: Array | float  # what their fellows say that each one's operands were at least


@dataclass(frozen=True)
class Sizes:
    count: int
    rms: float
    peak: float
    floor: float  # under every size
    lines: Lines
    columns: Lines | None
    counts: Counts
    element_line: Array  # an element's scale is its magnitude plus the product of these two
    element_column: Array | None


def measure_sizes(layout: Layout, plan: Plan, profile: Profile, number: Format) -> Sizes:
    count = layout.size - profile.skipped
    energy = float(profile.line_energy.sum())
    rms = math.sqrt(energy / max(count, 1)) / plan.unit
    floor = max(number.tiny, _sparse_floor(rms, count, profile.nonzero))
    in_line, in_column = _counts(layout, profile)
    line_rms = root_mean(profile.line_energy, in_line, plan.unit)
    if plan.wide:  # squares vanish in a line that is 150 decades under the rest
        line_rms = np.maximum(line_rms, profile.line_peak / np.sqrt(in_line))
    rows = _spread(profile.line_energy, energy)
    if layout.folded:
        lines = Lines(in_line, line_rms, _row_floors(layout, profile, in_line, plan.unit, rms))
        columns, loudness, rows, across = None, None, min(rows, layout.rows), float(layout.width)
    else:
        column_energy = fold(layout, profile.column_energy)
        across = _spread(column_energy, energy)
        column_rms = root_mean(column_energy, in_column, plan.unit)
        lines = Lines(in_line, line_rms, _fellows(line_rms, across * layout.stack, rms, number))
        columns = Lines(in_column, column_rms, _fellows(column_rms, rows * layout.stack, rms, number))
        loudness = _loudness(layout, column_rms, rms)
    if number.complex:  # a transform spreads the rounding of its largest terms over every line
        lines = Lines(in_line, line_rms, np.maximum(lines.floor, rms / _NOISE_EPSILONS))
    element_line = np.maximum(line_rms, np.maximum(lines.floor, floor))
    if layout.stack > 1:  # one loud row may carry its whole stack
        element_line = np.maximum(
            element_line, np.minimum(profile.line_peak / 3, line_rms * layout.stack**0.5)
        )
    counts = Counts(count, _carriers(profile, plan, energy), rows * layout.stack, across * layout.stack)
    return Sizes(
        count, rms, float(profile.line_peak.max()), floor, lines, columns, counts, element_line, loudness
    )


def root_mean(sums: Array, count: Array | int, unit: float) -> Array:
    rms: Array = np.sqrt(sums * (1 / count))
    return rms if unit == 1 else rms / unit


def fold(layout: Layout, sums: Array) -> Array:
    """Sums for each place along a line, as sums for each column."""
    return sums if layout.stack == 1 else sums.reshape(layout.stack, -1).sum(0)


def _counts(layout: Layout, profile: Profile) -> tuple[Array | int, Array | int]:
    short = layout.height * layout.width - layout.size
    if not (profile.skipped or short):
        return layout.width, layout.rows
    in_line = layout.width - profile.line_skipped
    in_line[-1] -= short
    return np.maximum(in_line, 1), np.maximum(layout.rows - fold(layout, profile.column_skipped), 1)


def _sparse_floor(rms: float, count: int, nonzero: int) -> float:
    """What survives a high threshold is small beside the sums that it came from."""
    if not nonzero:
        return 0.0
    share = (1 - nonzero / count - _SPARSE_FROM) / (_SPARSE_AT - _SPARSE_FROM)
    return rms * math.sqrt(count / nonzero) * min(max(share, 0.0), 1.0)


def _spread(energies: Array, total: float) -> float:
    """How many lines share the energy: all of them if they are alike, 1 if one has it all."""
    return total * total / float(np.einsum("i,i->", energies, energies)) if total else 1.0


def _carriers(profile: Profile, plan: Plan, total: float) -> float:
    """A low estimate of how many elements share the energy."""
    peaks = profile.line_peak if plan.unit == 1 else profile.line_peak * plan.unit
    fourth = float(np.einsum("i,i,i->", profile.line_energy, peaks, peaks))
    return max(total * total / fourth, 1.0) if fourth else 1.0


def thinned(values: Array) -> Array:
    """Enough of `values` for a quantile. The step is odd, as patterns repeat at powers of two."""
    return values[:: (len(values) // _QUANTILE_SAMPLE) | 1]


def _fellows(sizes: Array, length: float, rms: float, number: Format) -> float:
    """A low quantile of the lines' sizes. A line under it may be small only because its terms cancelled."""
    sample = thinned(sizes)
    ranked = np.sort(sample[sample > 0])
    if not ranked.size:
        return rms
    noise = ranked[ranked.size // 2] * (_NOISE_EPSILONS * min(number.eps, FLOAT32_EPS))
    ranked = ranked[ranked.searchsorted(noise) :]
    low = float(ranked[math.ceil(_LOW_QUANTILE * (ranked.size - 1))])
    # Short lines of one true scale scatter like a chi variable: undo what that takes off the quantile.
    return max(low, min(low / max(1 - 0.95 / math.sqrt(length), 0.125), rms))


def _row_floors(
    layout: Layout, profile: Profile, count: Array | int, unit: float, rms: float
) -> Array | float:
    """For each block, the RMS of the long row that it is part of."""
    if layout.rows == 1:
        return rms
    starts = np.arange(layout.height) * layout.width
    row, end_row = starts // layout.columns, np.minimum(starts + layout.width, layout.size) - 1
    end_row //= layout.columns
    inside = row == end_row
    energy = np.bincount(row, profile.line_energy * inside, layout.rows)
    row_rms = root_mean(energy, np.maximum(np.bincount(row, count * inside, layout.rows), 1), unit)
    row_rms[row_rms == 0] = rms
    floors: Array = np.maximum(row_rms[row], row_rms[end_row])
    return floors


def _loudness(layout: Layout, column_rms: Array, rms: float) -> Array | None:
    """An outlier channel has larger operands in every row, and so larger rounding."""
    if not rms or column_rms.max() / _LOUD_COLUMN <= rms:
        return None
    return np.tile(np.maximum(column_rms / rms / _LOUD_COLUMN, 1), layout.stack)
