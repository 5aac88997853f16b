"""The one walker of nested outputs: dicts, tuples, lists and dataclasses of arrays."""

import dataclasses
import numbers
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

# Far deeper than any real output, and shallow enough that no walk meets Python's recursion limit.
MAX_DEPTH = 100
ABSENT: Any = object()  # in a `LeafPair`, the side that has no such item
# These are spared the slower tests for a container.
_USUAL_LEAVES = {np.ndarray, float, int, bool, str, type(None)}

Keys = tuple[Any, ...]  # those that lead from the top of an output to one item


class TooDeep(ValueError):
    """An output is nested past `MAX_DEPTH`. One that contains itself always is."""

    def __init__(self) -> None:
        super().__init__(
            f"the output contains itself, or is nested more than {MAX_DEPTH} levels deep: "
            "return its arrays in a flat dict or list"
        )


class LeafPair(NamedTuple):
    """The items at the same place in two outputs."""

    keys: Keys
    actual: Any
    expected: Any


def children(value: Any) -> dict[Any, Any] | None:
    """A container's items by key, field name or position; None for a leaf.

    A list of numbers, or of lists of numbers, is a leaf: it stands for an array.
    """
    if type(value) in _USUAL_LEAVES:
        return None
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) or (isinstance(value, list) and not _holds_numbers(value)):
        return dict(enumerate(value))
    return None


def _holds_numbers(items: list[Any], depth: int = 0) -> bool:
    _require_depth(depth)
    kinds = set(map(type, items))
    if kinds <= {float, int}:
        return True
    if all(issubclass(kind, list) for kind in kinds):
        same_length = len({len(item) for item in items}) == 1
        return same_length and all(_holds_numbers(item, depth + 1) for item in items)
    return all(issubclass(kind, numbers.Number | np.generic) for kind in kinds)


def _require_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise TooDeep


def path_of(keys: Keys) -> str:
    """How reports name an item: `layers[0].w` for the keys "layers", 0 and "w"."""
    path = ""
    for key in keys:
        if not isinstance(key, str):
            path += f"[{key!r}]"
        elif path:
            path += f".{key}"
        else:
            path = key
    return path


def leaves(value: Any, whole: type | tuple[type, ...] = (), keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Every leaf, with the keys that lead to it. An instance of `whole` counts as a leaf."""
    _require_depth(len(keys))
    items = children(value)
    if items is None or isinstance(value, whole):
        yield keys, value
        return
    for key, item in items.items():
        yield from leaves(item, whole, (*keys, key))


def require_shallow(value: Any) -> None:
    """Raise `TooDeep` for a value that no walk could finish."""
    for _ in leaves(value):
        pass


def pairs(actual: Any, expected: Any, keys: Keys = ()) -> Iterator[LeafPair]:
    """Walk two outputs together, as far down as both are containers."""
    _require_depth(len(keys))
    ours, theirs = children(actual), children(expected)
    if ours is None or theirs is None:
        yield LeafPair(keys, actual, expected)
        return
    for key in {**theirs, **ours}:
        pair = LeafPair((*keys, key), ours.get(key, ABSENT), theirs.get(key, ABSENT))
        if type(pair.actual) in _USUAL_LEAVES and len(keys) < MAX_DEPTH:
            yield pair
        else:
            yield from pairs(pair.actual, pair.expected, pair.keys)


def without(value: Any, kind: type) -> Any:
    """`value` less its instances of `kind`; `ABSENT` if nothing else is left.

    A container that loses an item becomes a dict, so that the others keep their keys.
    """
    if isinstance(value, kind):
        return ABSENT
    if type(value) in _USUAL_LEAVES or not any(isinstance(leaf, kind) for _, leaf in leaves(value, kind)):
        return value
    rest = {key: without(item, kind) for key, item in (children(value) or {}).items()}
    return {key: item for key, item in rest.items() if item is not ABSENT} or ABSENT


def follow(option: Any, keys: Keys) -> Any:
    """The part of an option such as `mask` for one leaf. One that is not nested serves every leaf."""
    for key in keys:
        items = children(option)
        if items is None:
            break
        option = items.get(key)
    return option
