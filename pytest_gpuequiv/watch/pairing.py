"""Finds, for each comparison that a test made on one target, the same one on the baseline."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..model.observations import Observation


class Pair(NamedTuple):
    ours: Observation
    theirs: Observation | None
    place: str  # "tests/test_softmax.py:41 #2"


def _exact(item: Observation) -> object:
    return item.key, item.code


def _by_line(item: Observation) -> object:
    """A test may choose its dtype or its sizes by the card."""
    return item.site, item.code


def _by_code(item: Observation) -> object:
    """A recording from another commit may have it on another line."""
    return item.site.rpartition(":")[0], item.code


def pairs(ours: Sequence[Observation], baseline: Sequence[Observation]) -> Iterator[Pair]:
    """By the strictest likeness that gives a partner, and then by order."""
    left, others = list(ours), list(baseline)
    for likeness in (_exact, _by_line, _by_code):
        our_groups, their_groups = _grouped(left, likeness), _grouped(others, likeness)
        left = []
        for key, items in our_groups.items():
            if key in their_groups:
                yield from _in_order(items, their_groups.pop(key))
            else:
                left += items
        others = [item for items in their_groups.values() for item in items]
    yield from (Pair(item, None, item.site) for item in left)


def _grouped(
    observations: Sequence[Observation], likeness: Callable[[Observation], object]
) -> dict[object, list[Observation]]:
    groups: dict[object, list[Observation]] = {}
    for item in observations:
        groups.setdefault(likeness(item), []).append(item)
    return groups


def _in_order(items: list[Observation], others: list[Observation]) -> Iterator[Pair]:
    if len(others) != len(items):  # the runs took different paths, so order means nothing
        others = [max(others, key=lambda item: (not item.passed, item.gap.relative_error))] * len(items)
    for number, (item, other) in enumerate(zip(items, others, strict=True), 1):
        yield Pair(item, other, item.site + (f" #{number}" if len(items) > 1 else ""))
