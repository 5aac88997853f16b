"""The default verdict in plain NumPy, on whole arrays in float64. Both back ends are tested against it.

It takes its rules from policy.py and precision.py and its grid from `Layout`, and shares no other code with the check.
"""

from types import SimpleNamespace

import numpy as np

from pytest_gpuequiv.compare.close import policy
from pytest_gpuequiv.compare.close.operands import Layout
from pytest_gpuequiv.compare.close.sums import Plan, SizeClass, Sums, Totals
from pytest_gpuequiv.compare.precision import FILL_KINDS, fill_cut, format_of


def reference(actual, expected):
    """Each measure's figure and limit, by name. It knows no options, and no running sums."""
    layout, number = Layout.of(expected.shape), format_of(actual.dtype, expected.dtype)
    ours, theirs = grid(actual, layout, number), grid(expected, layout, number)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    mismatches = ~(finite | (ours == theirs) | (np.isnan(ours) & np.isnan(theirs)))
    error = np.subtract(ours, theirs, out=np.zeros_like(ours), where=finite)
    everything = np.isfinite(theirs)
    theirs = np.where(everything, theirs, 0)
    counted = without_fills(theirs, everything, number)

    sizes = policy.measure_sizes(layout, sums_of(theirs, counted, layout), number, 0.0)
    limits = policy.derive_limits(number, sizes.shares, None, None)
    l2, gain = np.maximum(*(overall(error, theirs, kept, number) for kept in (counted, everything)))
    figures = {"rel L2": (l2, limits.l2), "gain": (gain, limits.gain)}

    rows = size_class(rms(theirs, counted, 1))
    row_sizes = np.where(
        policy.is_spike(abs(theirs * counted).max(1), (abs(theirs * counted) ** 2).sum(1)),
        [sizes.lifted(each) for each in rows],
        [sizes.row(each, limits.row) for each in rows],
    )
    if layout.height > 1:
        figures["worst row"] = (rms(error, counted, 1) / row_sizes).max(), limits.row
    floors = row_sizes[:, None] * sizes.row_factor
    if not layout.folded:
        columns, column_errors = size_class(rms(theirs, counted, 0)), rms(error, counted, 0)
        worst = (column_errors / [sizes.column(each, False) for each in columns]).max()
        if worst > limits.column and holds_probabilities(theirs, number):
            worst = (column_errors / [sizes.column(each, True) for each in columns]).max()
        figures["worst column"] = worst, limits.column
        floors = floors * [sizes.column_factor(each) for each in columns]
    figures["worst element"] = (abs(error) / (abs(theirs) + floors)).max(), limits.element
    if mismatches.any():
        figures["NaN or infinity mismatches"] = mismatches.sum(), 0
    return figures


def grid(array, layout, number):
    """A row for each line. NaN pads the last."""
    padded = np.full(layout.height * layout.width, np.nan, complex if number.complex else float)
    padded[: array.size] = array.ravel().astype(padded.dtype)
    return padded.reshape(layout.height, layout.width)


def rms(values, counted, axis=None):
    return np.sqrt((abs(values * counted) ** 2).sum(axis) / np.maximum(counted.sum(axis), 1))


def size_class(sizes):
    """Rounded to four bits of fraction."""
    fraction, exponent = np.frexp(sizes)
    return np.ldexp(np.floor(32 * fraction + 0.5) / 32, exponent)


def overall(error, theirs, counted, number):
    size = max(rms(theirs, counted), number.tiny)
    return rms(error, counted) / size, abs(np.vdot(theirs * counted, error).real) / counted.sum() / size**2


def sums_of(theirs, counted, layout):
    """What the policy reads of `expected`."""

    def classes(axis):
        sizes, counts = np.unique(size_class(rms(theirs, counted, axis)), return_counts=True)
        return SimpleNamespace(classes=list(map(SizeClass, sizes, counts)))

    sizes = abs(theirs * counted)
    energies, peaks = (sizes**2).sum(1), sizes.max(1)
    totals = Totals(*[0] * len(Totals._fields))._replace(
        energy=energies.sum(),
        weighted_peaks=energies @ peaks**2,
        peak=peaks.max(),
        nonzero=np.count_nonzero(sizes),
        skipped=layout.size - counted.sum(),
    )
    return Sums(Plan(), totals, classes(1), None if layout.folded else classes(0))


def without_fills(theirs, counted, number):
    sizes = abs(theirs)
    for _ in range(0 if number.complex else FILL_KINDS):
        top = ((sizes * counted) ** 2).sum(1).argmax()
        line, peaks = theirs[top][counted[top]], (sizes * counted).max(1)
        cut = fill_cut(line, peaks.copy, lambda cut: sizes.max(where=sizes < cut, initial=0), number)
        if cut is None or not (counted & (sizes < cut)).any():
            break
        counted = counted & (sizes < cut)
    return counted


def holds_probabilities(theirs, number):
    if number.complex:
        return False
    totals = theirs.sum(1)
    return policy.are_probabilities(
        theirs.min(), totals.min(where=totals > 0, initial=np.inf), totals.max(), number
    )
