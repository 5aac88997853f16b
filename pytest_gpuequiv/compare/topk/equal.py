"""`assert_topk_equal`: two Top-K answers must hold the same multiset of values in every row."""

import math
from functools import partial
from typing import Any

import numpy as np

from ...formats.arrays import Array, dtype_of, framework_of
from ...formats.tree import leaves
from ..elements import Tolerance, builtin, equal, finite_peak, kind_of
from ..registry import register_check
from ..result import Comparison, Draft
from ..sets.matching import unmatched_sorted
from ..suggestions import WIDEST_HINT, is_biased, round_up
from ..wording import show
from . import quick
from .device_scores import scores_by_run
from .inputs import Answer, NanPolicy, Order, Rows, Rules, read_answer, read_rows, real_array
from .picks import Faults, Picks, checked, holds_fill
from .scores import Scores

_CHECK = "assert_topk_equal"
_NO_COLUMN = np.iinfo(np.int64).max  # sorts padding last
_NO_SLOTS = np.zeros(0, bool)


@register_check
def assert_topk_equal(
    actual: Any,
    expected: Any,
    *,
    scores: Any = None,
    rtol: float = 0.0,
    atol: float = 0.0,
    k: int | None = None,
    axis: int = -1,
    largest: bool = True,
    starts: Any = None,
    ends: Any = None,
    offsets: Any = None,
    index_fill: int | None = None,
    value_fill: float | None = None,
    order: Order = None,
    nan: NanPolicy = "error",
    nan_fill: int | None = None,
    min_recall: float | None = None,
) -> Comparison:
    """Assert that two Top-K answers picked the same values in every row, whichever ties they chose.

    Two answers can agree and both be wrong, so check one with `assert_topk_valid` too.

    Args:
        actual: `(values, indices)`, floating values alone, or indices alone.
        expected: the reference, in any of those forms.
        scores: the kernel's input. Indices alone need it.
        rtol: where each arch computed its own scores, values pair within `atol + rtol * abs(expected)`.
        atol: see `rtol`.
        k: the slots in each row. The default is as many as `expected` has.
        ends: without it or `scores`, a row's padding is the run of fills that ends it.
        min_recall: for an approximate kernel, the share of expected's picks that actual must have in every row.

    The other options are those of `assert_topk_valid`.

    Returns:
        A `Comparison` that is "identical" if the answers are equal slot by slot, and otherwise "close".

    Raises:
        EquivalenceError: if a row differs or breaks a rule, or if no row has a value to compare.
        TypeError: if an argument has the wrong type.
        ValueError: if an option is out of range, or indices alone come without `scores`.

    Example:
        >>> assert_topk_equal([0, 1], [0, 2], scores=[5.0, 3.0, 3.0, 1.0]).verdict
        'close'
    """
    __tracebackhide__ = True
    layout = axis, starts, ends, offsets
    rules = Rules(k, largest, index_fill, value_fill, order, nan, min_recall, nan_fill, *layout, rtol, atol)
    if scores is not None:
        scores = real_array("scores", scores, axis)
    ours, theirs = _read("actual", actual, scores, rules), _read("expected", expected, scores, rules)
    due = rules.shape_of(theirs, scores)
    if rules.are_plain and scores is None and (passed := quick.equal_pass(_CHECK, ours, theirs, due)):
        return passed
    return checked(partial(_compare, ours, theirs, scores, due), Faults(Draft(_CHECK, ours.subject), rules))


def _compare(ours: Answer, theirs: Answer, scores: Any, due: tuple[int, ...], faults: Faults) -> Comparison:
    draft, rules = faults.draft, faults.rules
    rows = read_rows(due[:-1], scores, rules)
    has_lengths = scores is not None or rules.ends is not None
    fill = rules.index_fill or 0
    if not has_lengths and rules.value_fill is None and fill < 0 and (rows.offsets <= fill).any():
        raise ValueError(f"index_fill={fill} is also a valid index with these offsets: pass ends= or scores=")
    draft.findings += [f"actual's {problem}" for problem in ours.misshapen(due)]
    draft.findings += [f"expected's {problem}" for problem in theirs.misshapen(due)]
    if draft.findings:
        return draft.finish()

    judge = _Judge(faults, ours, theirs, has_lengths)
    if math.prod(due) and scores is None:
        for run in rows.runs(due[-1]):
            judge.compare(run, None)
    elif math.prod(due):
        for run, run_scores in scores_by_run(scores, rows, due[-1], draft.notes):
            judge.compare(run, run_scores)
    comparison = faults.finish(identical=judge.identical)
    if comparison.passed:
        rules.tolerance.warn_if_loose(judge.peak)
    return comparison


def _read(name: str, result: Any, scores: Any, rules: Rules) -> Answer:
    if _is_floating(result):
        result = (result, None)
    answer = read_answer(name, result, scores, rules.axis)
    if answer.values is None and scores is None:
        raise ValueError(f"{name} has indices alone, which cannot tell a tie from a wrong pick: pass scores=")
    if answer.indices is None and rules.order == "index":
        raise ValueError(f"order='index' cannot be checked: {name} has no indices")
    return answer


def _is_floating(result: Any) -> bool:
    """Whether this is one array of floats, which can only be values."""
    if not isinstance(result, list):
        return framework_of(result) is not None and kind_of(dtype_of(result)) == "f"
    for _, leaf in leaves(result, whole=tuple):
        if isinstance(leaf, list):  # of numbers, so [[0.5], [3]] is a value and an index
            floating = bool(leaf) and all(isinstance(item, float) for item in np.array(leaf, object).flat)
        else:
            floating = isinstance(leaf, float) or _is_floating(leaf)
        if not floating:
            return False
    return True


class _Judge:
    """Compares two answers, one run of rows at a time. The methods share the current run's picks."""

    actual: Picks
    expected: Picks
    ours: Array  # the values that actual picked
    theirs: Array

    def __init__(self, faults: Faults, actual: Answer, expected: Answer, has_lengths: bool) -> None:
        self.faults, self.rules, self.tolerance = faults, faults.rules, faults.rules.tolerance
        self._answers, self._has_lengths = {"actual": actual, "expected": expected}, has_lengths
        self._have_indices = actual.indices is not None and expected.indices is not None
        self.identical = True
        self.peak = 0.0  # of expected's values, if there is an `atol`

    def compare(self, run: Rows, scores: Scores | None) -> None:
        self._start(run)
        if scores:
            self._look_up(scores)
        else:
            self._apply_nan_policy_to_values()
        self._compare_values()
        self.actual.check_order()
        self.expected.check_order()

    def _look_up(self, scores: Scores) -> None:
        run, sides = self.faults.rows, (self.actual, self.expected)
        for side in sides:
            side.look_up(scores)
        if self.rules.nan in ("error", "skip"):
            unused_thresholds = np.zeros(len(run.starts), np.int8)
            _, nans = scores.count(run.starts, run.ends, unused_thresholds, self.rules.ranking)
            self.faults.apply_nan_policy(nans > 0, "its scores", *sides)
        # Looked-up scores are exact, but a tolerance is about each arch's own values.
        if not (self.tolerance and self.ours is not None and self.theirs is not None):
            self.ours, self.theirs = (side.values if side.scores is None else side.scores for side in sides)

    def _apply_nan_policy_to_values(self) -> None:
        sides = self.actual, self.expected
        has_nan: Any = np.any([np.isnan(builtin(side.values)) & side.is_pick for side in sides], axis=2)
        marked = has_nan.all(axis=0) if self.rules.nan == "skip" else has_nan.any(axis=0)
        if self.rules.nan_fill is not None and self.expected.indices is not None:
            marked |= holds_fill(self.expected.indices[:, 0], self.rules.nan_fill)
        self.faults.apply_nan_policy(marked, "its values", *sides)

    def _start(self, run: Rows) -> None:
        self.faults.start(run)
        sides = []
        for who, whole in self._answers.items():
            answer = whole.of_rows(run.index)
            counts = run.counts(answer.shape[-1])
            if not self._has_lengths:
                counts = _counts_before_fills(answer, self.rules)
            sides.append(Picks(self.faults, answer, counts, who))
        self.actual, self.expected = sides
        self.ours, self.theirs = self.actual.values, self.expected.values
        self.identical &= _same(self.ours, self.theirs) and _same(self.actual.indices, self.expected.indices)

    def _check_forms(self) -> None:
        self.actual.check_form()
        self.expected.check_form()
        ours, theirs = self.actual.counts, self.expected.counts

        def explain(row: int) -> str:
            return f"actual has {ours[row]:,} picks before its fill, expected {theirs[row]:,}."

        self.faults.charge("count", ours != theirs, explain)
        if not self._have_indices:
            return
        self._charge_impossible_indices(self.actual, self.expected)
        self._charge_impossible_indices(self.expected, self.actual)
        if not (self._has_lengths or self.faults.pending.all()):
            fill = int(self.expected.indices[self.faults.pending.argmin(), -1])
            hint = f"if short rows are padded with the index {fill}, index_fill={fill} would pass."
            self.faults.suggestions[hint] = {"index_fill": fill}

    def _charge_impossible_indices(self, side: Picks, other: Picks) -> None:
        """Where no bounds are known, a tie excuses any index but a sentinel or one that needs an offset."""
        impossible = side.indices == np.iinfo(side.indices.dtype).max
        impossible &= not self._has_lengths and side.indices.itemsize >= 4
        if not self._has_lengths and self.rules.starts is self.rules.offsets is None:
            shifted = ((other.indices < 0) & other.is_pick).any(axis=1, keepdims=True)
            impossible |= (side.indices < 0) & ~shifted

        def explain(row: int, slot: int) -> str:
            return f"in {side.who}, index {side.indices[row, slot]} in slot {slot} cannot be a column."

        self.faults.charge("impossible", impossible & side.is_pick, explain)

    def _compare_values(self) -> None:
        """Charge the rows that are malformed, whose multisets of values differ, or that no scores could explain."""
        faults, tolerance, is_pick = self.faults, self.tolerance, self.expected.is_pick
        judged = is_pick & ~np.isnan(builtin(self.theirs)) & faults.pending[:, None]
        faults.has_content |= bool(judged.any())
        if tolerance.atol:
            self.peak = max(self.peak, finite_peak(builtin(self.theirs[judged])))
        self._check_forms()

        ours, theirs = tolerance.comparable(self.ours, self.theirs)
        padding = np.nan if tolerance else np.zeros((), ours.dtype)
        ordered = [np.sort(np.where(is_pick, side, padding), axis=1) for side in (ours, theirs)]
        suspect = faults.pending & ~tolerance.close(*ordered).all(axis=1)
        if suspect.any() and not faults.examples:
            faults.suggestions |= _tolerances(ordered[0][suspect], ordered[1][suspect])
        unshared = self._pair_indices(ours, theirs)
        suspect &= faults.pending
        extra = missing = np.zeros_like(is_pick)
        if suspect.any():
            extra, missing = _unmatched(ours, theirs, is_pick & suspect[:, None], tolerance)

        def explain(row: int) -> str:
            has = _name(self.actual, self.ours, row, int(np.argmax(extra[row])))
            lacks = _name(self.expected, self.theirs, row, int(np.argmax(missing[row])))
            return f"actual's {has} has no match in expected{tolerance.within}, and displaced its {lacks}."

        faults.judge_picks(missing.sum(axis=1), self.expected.counts, explain)
        if unshared.any() and self.rules.min_recall:
            self._charge_lost_indices(theirs, unshared[:, ours.shape[1] :], self.rules.min_recall)
        elif unshared.any():
            self._charge_unshared_indices(ours, theirs, unshared)

    def _pair_indices(self, ours: Array, theirs: Array) -> Array:
        """Charge the rows where one index has two values. Mark the slots whose index the other side lacks."""
        actual, expected = self.actual, self.expected
        if not self._have_indices or actual.scores is not None:
            return _NO_SLOTS
        if np.array_equal(actual.columns, expected.columns) and self.tolerance.close(ours, theirs).all():
            return _NO_SLOTS
        partners = _partners(actual, expected)
        own = partners[:, : ours.shape[1]]
        other = np.take_along_axis(theirs, np.maximum(own, 0), axis=1)

        def explain(row: int, slot: int) -> str:
            has, gives = _name(actual, self.ours, row, slot), show(self.theirs[row, own[row, slot]])
            return f"actual has {has}, but expected gives it {gives}."

        self.faults.charge("pairing", (own >= 0) & ~self.tolerance.close(ours, other), explain)
        return partners < 0

    def _charge_unshared_indices(self, ours: Array, theirs: Array, unshared: Array) -> None:
        """An answer can leave an index out only if it is no better than that answer's worst pick."""
        keys, is_pick, k = self.rules.ranking.keys, self.expected.is_pick, ours.shape[1]

        def worst_pick(values: Array) -> Array:
            ranks = keys(values)
            slots = np.where(is_pick, ranks, np.iinfo(ranks.dtype).max).argmin(axis=1)
            return np.take_along_axis(values, slots[:, None], axis=1)

        our_worst, their_worst = worst_pick(ours), worst_pick(theirs)
        extra = (keys(ours) > keys(their_worst)) & ~self.tolerance.close(ours, their_worst)
        missing = (keys(theirs) > keys(our_worst)) & ~self.tolerance.close(our_worst, theirs)

        def explain(row: int, slot: int) -> str:
            side, values = [(self.actual, ours), (self.expected, theirs)][slot // k]
            return f"only {side.who} has {_name(side, values, row, slot % k)}, which is not tied for the last place."

        self.faults.charge("unshared", np.hstack([extra & is_pick, missing & is_pick]) & unshared, explain)

    def _charge_lost_indices(self, theirs: Array, unshared: Array, recall: float) -> None:
        """Picks above the last one that must be right are in the true top k, whichever way ties fall."""
        expected, keys = self.expected, self.rules.ranking.keys(theirs)
        needed = np.ceil(recall * expected.counts - 1e-9).astype(np.intp)  # 0.07 × 100 is just over 7
        best_first = np.argsort(np.where(expected.is_pick, keys, np.iinfo(keys.dtype).min), axis=1)[:, ::-1]
        last = np.take_along_axis(best_first, np.maximum(needed - 1, 0)[:, None], axis=1)
        lost = expected.is_pick & unshared & (keys > np.take_along_axis(keys, last, axis=1))
        lost &= ~self.tolerance.close(np.take_along_axis(theirs, last, axis=1), theirs)
        lost &= (lost.sum(axis=1) > expected.counts - needed)[:, None]

        def explain(row: int, slot: int) -> str:
            return (
                f"the values agree, but actual lacks {lost[row].sum()} of expected's best indices, "
                f"such as {_name(expected, theirs, row, slot)}."
            )

        self.faults.charge("unshared", lost, explain)


def _counts_before_fills(answer: Answer, rules: Rules) -> Array:
    """Where no length is known, padding is the run of fills that ends a row."""
    fills = [(answer.indices, rules.index_fill), (answer.values, rules.value_fill)]
    marks = [holds_fill(slots, fill) for slots, fill in fills if slots is not None and fill is not None]
    if not marks:
        marks = [equal(answer.values, np.asarray(-math.inf if rules.largest else math.inf, np.float32))]
    trailing = np.logical_and.accumulate(np.logical_and.reduce(marks)[:, ::-1], axis=1)
    return np.asarray(answer.shape[1] - trailing.sum(axis=1))


def _same(first: Array | None, second: Array | None) -> bool:
    if first is None or second is None:
        return first is second
    if first.dtype == second.dtype:
        return first.tobytes() == second.tobytes()
    return bool(equal(first, second).all())


def _name(side: Picks, values: Array, row: int, slot: int) -> str:
    if side.indices is None:
        return f"value {show(values[row, slot])}"
    return f"index {side.indices[row, slot]} (value {show(values[row, slot])})"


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
    alone = unmatched_sorted(points[orders[0]], low[orders[1]], high[orders[1]])
    marks = np.zeros((2, *chosen.shape), bool)
    for side, order in enumerate(orders):
        marks[side, rows[order], slots[order]] = alone[side]
    return marks[0], marks[1]


def _tolerances(ours: Array, theirs: Array) -> dict[str, dict[str, float]]:
    """Suggestions, where values that should pair differ as rounding makes them: a little, and both ways."""
    unequal = ~equal(ours, theirs)
    if ours.dtype.kind != "f" or is_biased(ours[unequal], theirs[unequal]):
        return {}
    with np.errstate(all="ignore"):
        gaps = 2 * np.abs(ours[unequal].astype(np.float64) - theirs[unequal])  # sorting narrowed them
        needed = {"rtol": round_up((gaps / np.abs(theirs[unequal])).max()), "atol": round_up(gaps.max())}
    widest = {"rtol": WIDEST_HINT, "atol": WIDEST_HINT * finite_peak(theirs)}
    hint = "if each arch computed its own scores, {}={:g} would pass. If the scores are the same, this is a fault."
    return {
        hint.format(name, limit): {name: limit} for name, limit in needed.items() if limit <= widest[name]
    }


def _partners(actual: Picks, expected: Picks) -> Array:
    """For actual's slots and then for expected's, the other side's slot with the same index, or -1."""
    k = actual.is_pick.shape[1]
    columns = np.hstack([np.where(side.is_pick, side.columns, _NO_COLUMN) for side in (actual, expected)])
    order = np.argsort(columns, axis=1)
    ordered = np.take_along_axis(columns, order, axis=1)
    rows, places = np.nonzero((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] < _NO_COLUMN))
    partners = np.full(columns.shape, -1)
    first, second = order[rows, places], order[rows, places + 1]
    partners[rows, first], partners[rows, second] = second % k, first % k
    return partners
