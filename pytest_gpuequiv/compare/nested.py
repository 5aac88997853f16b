"""Applies a check of two leaves to two nested outputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..formats.tree import child_path, children
from .result import Comparison, combine

# (actual, expected, steps): `steps` are the keys that lead to the leaf, for `follow`.
LeafCheck = Callable[[Any, Any, tuple[Any, ...]], Comparison]


def compare_nested(check: str, actual: Any, expected: Any, compare_leaf: LeafCheck) -> Comparison:
    """Judge every leaf. Strings and None must be equal; a difference in structure is a failing leaf."""
    return combine(check, list(_walk(check, actual, expected, compare_leaf, "", ())))


def follow(option: Any, steps: Sequence[Any]) -> Any:
    """The part of an option such as `mask` for one leaf. One that is not nested serves every leaf."""
    for step in steps:
        items = children(option)
        if items is None:
            break
        option = items.get(step)
    return option


def _walk(
    check: str, actual: Any, expected: Any, compare_leaf: LeafCheck, path: str, steps: tuple[Any, ...]
) -> Iterator[Comparison]:
    def differs(finding: str, where: str = path) -> Comparison:
        return Comparison(check, "differs", path=where, findings=(finding,))

    ours, theirs = children(actual), children(expected)
    if ours is not None and theirs is not None:
        for key in {**theirs, **ours}:
            below = child_path(path, key)
            if key in ours and key in theirs:
                yield from _walk(check, ours[key], theirs[key], compare_leaf, below, (*steps, key))
            else:
                yield differs(f"only {'actual' if key in ours else 'expected'} has it.", below)
    elif actual is None and expected is None:
        return
    elif isinstance(actual, str | bytes | None) or isinstance(expected, str | bytes | None):
        if type(actual) is type(expected) and actual == expected:
            yield Comparison(check, "identical", subject=type(actual).__name__, path=path)
        else:
            yield differs(f"actual is {actual!r:.200}, expected is {expected!r:.200}.")
    elif _has_named_parts(actual, ours) or _has_named_parts(expected, theirs):
        yield differs(f"actual is a {type(actual).__name__}, expected is a {type(expected).__name__}.")
    else:
        # A tuple or list facing an array is read as an array.
        yield replace(compare_leaf(actual, expected, steps), path=path)


def _has_named_parts(value: Any, items: Mapping[Any, Any] | None) -> bool:
    return items is not None and not isinstance(value, tuple | list)
