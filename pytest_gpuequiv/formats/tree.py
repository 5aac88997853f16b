"""Nested outputs: dicts, tuples, lists and dataclasses of arrays."""

import dataclasses
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np


def children(value: Any) -> dict[Any, Any] | None:
    """A container's items by key, field name or position; None for a leaf.

    A list of numbers, or of lists of numbers, is a leaf: it stands for an array.
    """
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) or (isinstance(value, list) and not _holds_numbers(value)):
        return dict(enumerate(value))
    return None


def _holds_numbers(items: list[Any]) -> bool:
    if items and all(isinstance(item, list) for item in items):
        return len({len(item) for item in items}) == 1 and all(map(_holds_numbers, items))
    return all(isinstance(item, numbers.Number | np.generic) for item in items)


def child_path(path: str, key: Any) -> str:
    """`layers` and 0 give `layers[0]`; `layers[0]` and "w" give `layers[0].w`."""
    if isinstance(key, str):
        return f"{path}.{key}" if path else key
    return f"{path}[{key!r}]"


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Every leaf, with its path."""
    items = children(value)
    if items is None:
        yield path, value
        return
    for key, child in items.items():
        yield from leaves(child, child_path(path, key))
