"""`assert_topk_valid`: one Top-K answer against its input.

The picks are right if no score left out beats the worst of them. That takes one counting pass, and no sort.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from ...formats.arrays import Array
from ..registry import register_check
from ..result import Comparison, Draft
from ..wording import show
from . import quick
from .device_scores import rows_found_right, scores_by_run
from .inputs import Answer, NanPolicy, Order, Rules, read_answer, read_rows, real_array
from .picks import Faults, Picks, checked
from .scores import Scores

_CHECK = "assert_topk_valid"
_SEARCH_COLUMNS = 1 << 18  # read at a time, to find the score that a wrong pick displaced


@register_check
def assert_topk_valid(
    result: Any,
    scores: Any,
    *,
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
    """Assert that `result` is a Top-K of `scores`. Any choice among ties is valid.

    Args:
        result: indices; `(values or None, indices)`; or a mapping or dataclass with those two names.
        scores: the kernel's input, an array of any framework. One on a CUDA device is read there.
        k: the slots in each row. The default is as many as `result` has, so a truncated answer may pass.
        axis: the one that the kernel picks along, in the scores and in the answers.
        largest: False if the kernel picks the smallest scores.
        starts: a row's scores are its columns `start:end`. One integer, or one for each row.
        ends: see `starts`.
        offsets: an index is a column plus its row's offset. One integer, or one for each row.
        index_fill: what must follow the indices in a row with fewer than `k` scores.
        value_fill: the same for the values.
        order: "value" for best first, "index" for ascending indices, None for any.
        nan: a row with NaN fails ("error") or is left out ("skip"); or NaN ranks "largest", "smallest", or
            by its sign as in JAX ("signed").
        nan_fill: with `nan="skip"`, the index that the kernel puts first in a row with NaN, to mark it.
        min_recall: for an approximate kernel, the share of every row's picks that must be right.

    Returns:
        A `Comparison` that is "close".

    Raises:
        EquivalenceError: if a row breaks a rule, or if no row has a score to judge by.
        TypeError: if an argument has the wrong type, or `result` has no indices.
        ValueError: if an option is out of range, or does not fit the scores' shape.

    Example:
        >>> assert_topk_valid([0, 2], [5.0, 3.0, 3.0, 1.0], k=2).passed
        True
    """
    __tracebackhide__ = True
    rules = Rules(
        k, largest, index_fill, value_fill, order, nan, min_recall, nan_fill, axis, starts, ends, offsets
    )
    scores = real_array("scores", scores, axis)
    answer = read_answer("result", result, scores, axis)
    if answer.indices is None:
        raise TypeError("result has no indices: pass indices, or (values, indices)")
    due = rules.shape_of(answer, scores)
    is_plain = rules.are_plain and not answer.misshapen(due)
    if is_plain and (passed := quick.valid_pass(_CHECK, answer, scores, rules.ranking)):
        return passed
    return checked(partial(_validate, answer, scores, due), Faults(Draft(_CHECK, answer.subject), rules))


def _validate(answer: Answer, scores: Any, due: tuple[int, ...], faults: Faults) -> Comparison:
    draft, rules, k = faults.draft, faults.rules, due[-1]
    rows = read_rows(due[:-1], scores, rules)
    for problem in answer.misshapen(due):
        draft.findings.append(f"for k={k} of scores of shape {tuple(scores.shape)}, the {problem}")
    if draft.findings:
        return draft.finish()
    if math.prod(due):
        right = rows_found_right(scores, answer, rows, rules)
        for run, run_scores in scores_by_run(scores, rows, k, draft.notes, right):
            faults.start(run)
            if right[run.span].all():
                faults.credit(answer)
                continue
            picks = Picks(faults, answer.of_rows(run.index), run.counts(k))
            picks.look_up(run_scores)
            _judge(picks, run_scores)
    return faults.finish(recall_is_last=rules.order is None)


def _judge(picks: Picks, scores: Scores) -> None:
    faults, rows, ranking = picks.faults, picks.rows, picks.rules.ranking
    keys = ranking.keys(picks.scores)
    worst = keys.min(axis=1, where=picks.is_pick, initial=np.iinfo(keys.dtype).max)
    better, nans = scores.count(rows.starts, rows.ends, worst, ranking)
    faults.apply_nan_policy(nans > 0, "its scores", picks)
    faults.has_content |= bool((faults.pending & (nans < rows.ends - rows.starts)).any())
    picks.check_form()

    left_out = np.where(faults.pending, better - _picks_above(picks, keys, worst), 0)
    wrong = _wrong_picks(picks, scores, keys, left_out)
    faults.judge_picks(wrong, picks.counts, lambda row: _explain(picks, scores, keys, row))
    picks.check_order()


def _picks_above(picks: Picks, keys: Array, thresholds: Array) -> Array:
    return np.asarray(((keys > thresholds[:, None]) & picks.is_pick).sum(axis=1))


def _wrong_picks(picks: Picks, scores: Scores, keys: Array, left_out: Array) -> Array:
    """How many picks each row would have to swap, given how many scores left out beat its worst.

    The j-th best pick can stay if j, plus the scores left out that beat it, is less than the row's count of
    picks. That sum rises with j, so the first pick that cannot stay is found by bisection. Most wrong rows have
    one wrong pick, so the first probe is of the second worst.
    """
    if not left_out.any():
        return left_out
    rows, counts = picks.rows, picks.counts
    best_first = np.sort(np.where(picks.is_pick, keys, np.iinfo(keys.dtype).min), axis=1)[:, ::-1]
    low, high = np.maximum(counts - left_out, 0), counts - (left_out > 0)
    probes = high - 1
    while (low < high).any():
        active = low < high
        middle = np.where(active, probes, 0)
        thresholds = best_first[np.arange(len(counts)), middle]
        ends = np.where(active, rows.ends, rows.starts)
        better, _ = scores.count(rows.starts, ends, thresholds, picks.rules.ranking)
        stays = middle + better - _picks_above(picks, keys, thresholds) < counts
        low, high = np.where(active & stays, middle + 1, low), np.where(active & ~stays, middle, high)
        probes = (low + high) // 2
    return np.asarray(counts - low)


def _explain(picks: Picks, scores: Scores, keys: Array, row: int) -> str:
    """Names the row's worst pick, and the best score that was left out."""
    start, end = int(picks.rows.starts[row]), int(picks.rows.ends[row])
    picked = picks.columns[row, : picks.counts[row]]
    candidates = []
    for left in range(start, end, _SEARCH_COLUMNS):
        right = min(left + _SEARCH_COLUMNS, end)
        values = scores.stretch(row, left, right)
        rivals = picks.rules.ranking.keys(values).copy()
        # The best score left out beats a pick, so its key is above the least.
        rivals[picked[(picked >= left) & (picked < right)] - left] = np.iinfo(rivals.dtype).min
        best = int(rivals.argmax())
        candidates.append((rivals[best], left + best + picks.rows.offsets[row], values[best]))
    _, index, score = max(candidates, key=lambda candidate: candidate[0])
    slot = int(np.argmin(keys[row, : picks.counts[row]]))
    return (
        f"index {picks.indices[row, slot]} (score {show(picks.scores[row, slot])}) in slot {slot} displaced "
        f"index {index} (score {show(score)})."
    )
