"""Reads data frames and their columns without losing labels, or rounding integers that sit beside nulls."""

import numbers
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..formats.arrays import Array, is_plain_array
from ..formats.tree import Keys, children, pairs
from .nested import converted

INDEX = "(index)"


def is_column(value: Any) -> bool:
    """Whether this is a column of pandas, polars or Arrow."""
    library = type(value).__module__.partition(".")[0]
    return library in ("pandas", "polars", "pyarrow") and _names(value) is None and hasattr(value, "__len__")


def column_values(column: Any) -> Array:
    """As an array; of Python objects for text, and for integers with nulls, which NumPy would make floats."""
    array = np.asarray(column)
    if array.dtype.kind not in "biufc":
        return array if array.dtype.kind in "mM" else _objects(column)
    declared = column.type if hasattr(column, "to_pylist") else column.dtype
    if array.dtype.kind == "f" and "int" in str(declared).lower():
        items = [item if isinstance(item, numbers.Integral) else None for item in _objects(column)]
        return np.array(items, object)
    return array


def _objects(column: Any) -> Array:
    to_list = getattr(column, "to_pylist", None) or getattr(column, "to_list", None) or column.tolist
    missing = getattr(sys.modules.get("pandas"), "NA", None)
    items = to_list()
    return np.fromiter((None if item is missing else item for item in items), object, len(items))


def _names(value: Any) -> Any:
    if children(value) is not None:
        return None
    return getattr(value, "column_names", getattr(value, "columns", None))  # Arrow; pandas and polars


def _is_series(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("pandas"), "Series", ()))


def _index(value: Any) -> dict[str, Array]:
    """The row labels of a pandas object, unless they only count from 0."""
    pandas = sys.modules.get("pandas")
    if not pandas or not isinstance(value, pandas.Series | pandas.DataFrame):
        return {}
    if value.index.equals(pandas.RangeIndex(len(value))):
        return {}
    return {INDEX: column_values(value.index)}


def by_label(value: Any) -> Any:
    """A table or a series as a dict of columns, with its index. Anything else is returned as it is."""
    if isinstance(value, np.ndarray | np.void) and value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    if _is_series(value):
        return {**_index(value), "values": column_values(value)}
    names = _names(value)
    if names is None:
        return value
    columns: dict[Any, Array] = {**_index(value)}
    for place, name in enumerate(names):
        if hasattr(value, "iloc"):
            column = value.iloc[:, place]
        else:
            column = value.column(place) if hasattr(value, "column_names") else value[name]
        columns[f"{name} (column {place})" if name in columns else name] = column_values(column)
    return columns


def labelled_places(actual: Any, expected: Any) -> set[Keys]:
    """Where both outputs have labels to pair by. A table that faces a plain array is read as an array."""
    if is_plain_array(actual):
        return set()
    return {keys for keys, ours, theirs in pairs(actual, expected) if _pair_by_label(ours, theirs)}


def with_labels(value: Any, places: set[Keys]) -> Any:
    """An output, or an option that nests like it, with its tables at these places as dicts of columns."""
    if not places:
        return value
    return converted(value, lambda item, keys: by_label(item) if keys in places else item)


def _pair_by_label(ours: Any, theirs: Any) -> bool:
    if type(ours) is float or is_plain_array(ours):
        return False
    if _is_series(ours) and _is_series(theirs):
        return bool(_index(ours) or _index(theirs))
    tables = [_is_table(ours), _is_table(theirs)]
    return all(tables) or (any(tables) and any(isinstance(side, Mapping) for side in (ours, theirs)))


def _is_table(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.void):
        return bool(value.dtype.names)
    return _names(value) is not None
