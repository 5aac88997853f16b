"""Whether two well-formed answers agree, row by row."""

import numpy as np

from ...formats.arrays import Array
from ..multisets import Tolerance, match_sorted, unmatched
from ..slabs import show
from .picks import Picks


def compare_values(actual: Picks, ours: Array, expected: Picks, theirs: Array, tolerance: Tolerance) -> None:
    """Charge the rows whose multisets of values, `ours` and `theirs`, differ."""
    page = actual.page
    first, second = tolerance.comparable(ours, theirs)
    padding = np.nan if tolerance else np.zeros((), first.dtype)
    ordered = [np.sort(np.where(expected.real, side, padding), axis=1) for side in (first, second)]
    suspect = page.open & ~tolerance.close(*ordered).all(axis=1)
    extra, missing = _unmatched(first, second, expected.real & suspect[:, None], tolerance)

    def explain(row: int) -> str:
        if hint := _tolerance_hint(ordered[0][suspect], ordered[1][suspect]):
            page.ledger.hint(hint)
        within = f" within {tolerance}" if tolerance else ""
        has = _name(actual, ours, row, int(np.argmax(extra[row])))
        lacks = _name(expected, theirs, row, int(np.argmax(missing[row])))
        return f"actual's {has} has no match in expected{within}, and displaced its {lacks}."

    page.judge_picks(missing.sum(axis=1), expected.counts, explain)


def _name(side: Picks, values: Array, row: int, slot: int) -> str:
    value = f"value {show(values[row, slot])}"
    return value if side.indices is None else f"index {side.indices[row, slot]} ({value})"


def _unmatched(ours: Array, theirs: Array, chosen: Array, tolerance: Tolerance) -> tuple[Array, Array]:
    """The chosen slots of each side that a largest matching within each row leaves alone."""
    rows, slots = np.nonzero(chosen)
    levels, ranks = np.unique(ours[chosen], return_inverse=True)
    low, high = tolerance.bounds(theirs[chosen])
    # Ranks, moved apart by row, make one matching serve every row.
    base = rows * (len(levels) + 2)
    points = base + ranks
    low, high = base + np.searchsorted(levels, low, "left"), base + np.searchsorted(levels, high, "right") - 1
    orders = np.argsort(points, kind="stable"), np.lexsort((high, low))
    alone = unmatched(match_sorted(points[orders[0]], low[orders[1]], high[orders[1]]), len(points))
    marks = np.zeros((2, *chosen.shape), bool)
    for side, order in enumerate(orders):
        marks[side, rows[order], slots[order]] = alone[side]
    return marks[0], marks[1]


def _tolerance_hint(ours: Array, theirs: Array) -> str | None:
    """Advice, where the sorted values differ by no more than rounding could explain."""
    if ours.dtype.kind != "f":
        return None
    unequal = ~Tolerance().close(ours, theirs)
    with np.errstate(all="ignore"):
        gap = np.abs(ours[unequal].astype(np.float64) / theirs[unequal] - 1).max()
    if not gap < 0.02:
        return None
    return (
        f"sorted values differ by {gap:.1e} of their size here. If each arch computed its own scores, allow "
        "for that with rtol=; if the scores are the same, this is a wrong pick."
    )


def compare_indices(actual: Picks, ours: Array, expected: Picks, theirs: Array, tolerance: Tolerance) -> None:
    """Charge the rows that no scores could explain, although their values agree.

    An index has one score, and an answer can leave an index out only if it is no better than its worst pick.
    """
    page, k = actual.page, ours.shape[1]
    ours, theirs = tolerance.comparable(ours, theirs)
    if np.array_equal(actual.columns, expected.columns) and tolerance.close(ours, theirs).all():
        return
    partners = _partners(actual, expected)
    shared = partners >= 0
    other = np.take_along_axis(theirs, np.maximum(partners[:, :k], 0), axis=1)

    def explain_value(row: int, slot: int) -> str:
        return f"actual has {_name(actual, ours, row, slot)}, but expected gives it {show(other[row, slot])}."

    page.fault("pairing", shared[:, :k] & ~tolerance.close(ours, other), explain_value)
    if page.rules.min_recall is not None:
        _charge_recall(expected, theirs, shared[:, k:], page.rules.min_recall, tolerance)
        return

    keys = page.rules.ranking.keys(ours), page.rules.ranking.keys(theirs)
    worst = [np.where(expected.real, side, np.iinfo(side.dtype).max).argmin(axis=1)[:, None] for side in keys]
    extra = keys[0] > np.take_along_axis(keys[1], worst[1], axis=1)
    extra &= ~tolerance.close(ours, np.take_along_axis(theirs, worst[1], axis=1))
    missing = keys[1] > np.take_along_axis(keys[0], worst[0], axis=1)
    missing &= ~tolerance.close(np.take_along_axis(ours, worst[0], axis=1), theirs)

    def explain_pick(row: int, slot: int) -> str:
        who, side, values = ("actual", actual, ours) if slot < k else ("expected", expected, theirs)
        return f"only {who} has {_name(side, values, row, slot % k)}, which is not tied for the last place."

    page.fault("unshared", np.hstack([extra, missing]) & ~shared & np.tile(expected.real, 2), explain_pick)


def _charge_recall(
    expected: Picks, values: Array, shared: Array, recall: float, tolerance: Tolerance
) -> None:
    """Picks above the last one that must be right are in the true top k, whichever way ties fall."""
    keys = expected.page.rules.ranking.keys(values)
    needed = np.ceil(recall * expected.counts - 1e-9).astype(np.intp)
    best_first = np.argsort(np.where(expected.real, keys, np.iinfo(keys.dtype).min), axis=1)[:, ::-1]
    last = np.take_along_axis(best_first, np.maximum(needed - 1, 0)[:, None], axis=1)
    lost = expected.real & ~shared & (keys > np.take_along_axis(keys, last, axis=1))
    lost &= ~tolerance.close(np.take_along_axis(values, last, axis=1), values)
    lost &= (lost.sum(axis=1) > expected.counts - needed)[:, None]

    def explain(row: int, slot: int) -> str:
        return (
            f"the values agree, but actual lacks {lost[row].sum()} of expected's best indices, "
            f"such as {_name(expected, values, row, slot)}."
        )

    expected.page.fault("unshared", lost, explain)


def _partners(actual: Picks, expected: Picks) -> Array:
    """For actual's slots and then expected's, the other side's slot with the same index, or -1."""
    k = actual.real.shape[1]
    real = np.hstack([actual.real, expected.real])
    columns = np.where(real, np.hstack([actual.columns, expected.columns]), np.iinfo(np.int64).max)
    order = np.argsort(columns, axis=1)
    ordered = np.take_along_axis(columns, order, axis=1)
    rows, at = np.nonzero((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] < np.iinfo(np.int64).max))
    partners = np.full(columns.shape, -1)
    first, second = order[rows, at], order[rows, at + 1]
    partners[rows, first], partners[rows, second] = second % k, first % k
    return partners
