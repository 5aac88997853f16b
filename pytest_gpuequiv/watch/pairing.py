"""Finds, for each comparison that a test made on one target, the same one on the baseline."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..model.observations import Observation, Observations

_LAYOUT = re.compile(r"""^assert\b|[\s,()'"\\]""")  # what a formatter may add or take away
_TELLING = 80  # characters. A long call is cut, at a place that depends on its spaces.


class Partners(NamedTuple):
    ours: Observation
    theirs: Observation | None
    place: str  # "tests/test_softmax.py:41 #2"


@functools.cache
def _bare(code: str) -> str:
    return _LAYOUT.sub("", code)[:_TELLING]


def _exact(item: Observation) -> object:
    return item.key, _bare(item.code)


def _by_line(item: Observation) -> object:
    """A test may choose its dtype or its sizes by the card."""
    return item.site, _bare(item.code)


def _moved(item: Observation) -> object:
    """A recording from another commit may have the call on another line."""
    return _by_code(item), item.key[1:]


def _by_code(item: Observation) -> object:
    return item.site.rpartition(":")[0], _bare(item.code)


def _edited(item: Observation) -> object:
    """A recording from another commit may have the call with another tolerance, or other names."""
    return item.key


def pairs(ours: Observations, baseline: Observations) -> Iterator[Partners]:
    """Pair by the strictest likeness that gives a partner, and then by order."""
    groups, unpaired, _ = match(ours.items, baseline.items)
    tries = _discarded_tries(ours.items, baseline.items)
    for items, others in groups:
        shorter = ours if len(items) < len(others) else baseline
        for partners in _in_order(items, others, is_cut_short=shorter.is_cut_short):
            if id(partners.ours) not in tries:
                yield partners
    for item in unpaired:
        yield Partners(item, None, item.site)


def _discarded_tries(ours: Sequence[Observation], baseline: Sequence[Observation]) -> set[int]:
    """The ids of our comparisons that said no, after which the test found what it wanted in other values.

    In `allclose(v, ref) or allclose(-v, ref)`, either call may be the one that says yes. Such a run has as many
    passes of that shape as the baseline. A test that lets a failure go has fewer, and one that tries again with a
    looser tolerance passes the very values that failed. Those failures still count.
    """
    failed = [item for item in ours if not item.passed]
    if not failed:
        return set()
    lacking = _passes_by_shape(baseline) - _passes_by_shape(ours)
    passed_errors = {item.gap.rms_error for item in ours if item.passed}
    return {
        id(item)
        for item in failed
        if tuple(item.gap.shape) not in lacking and item.gap.rms_error not in passed_errors
    }


def _passes_by_shape(observations: Sequence[Observation]) -> Counter[tuple[int, ...]]:
    return Counter(tuple(item.gap.shape) for item in observations if item.passed)


class Matching(NamedTuple):
    groups: list[tuple[list[Observation], list[Observation]]]  # ours and the baseline's, of one call
    only_ours: list[Observation]
    only_theirs: list[Observation]


def match(ours: Sequence[Observation], baseline: Sequence[Observation]) -> Matching:
    groups, left, others = [], list(ours), list(baseline)
    for likeness in (_exact, _by_line, _moved, _by_code, _edited):
        our_groups, their_groups = _grouped(left, likeness), _grouped(others, likeness)
        left = []
        for key, items in our_groups.items():
            if key in their_groups:
                groups.append((items, their_groups.pop(key)))
            else:
                left += items
        others = [item for items in their_groups.values() for item in items]
    return Matching(groups, left, others)


def _grouped(
    observations: Sequence[Observation], likeness: Callable[[Observation], object]
) -> dict[object, list[Observation]]:
    groups: dict[object, list[Observation]] = {}
    for item in observations:
        groups.setdefault(likeness(item), []).append(item)
    return groups


def _in_order(
    items: list[Observation], others: list[Observation], *, is_cut_short: bool
) -> Iterator[Partners]:
    """`is_cut_short` says that the shorter list ends where its run failed."""
    if (
        len(others) != len(items) and not is_cut_short
    ):  # the runs took different paths, so order means nothing
        others = [max(others, key=lambda item: (not item.passed, item.gap.relative_error))] * len(items)
    is_loop = max(len(items), len(others)) > 1
    for number, (item, other) in enumerate(zip(items, others, strict=False), 1):
        yield Partners(item, other, item.site + (f" #{number}" if is_loop else ""))
