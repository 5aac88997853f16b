"""Reads a Top-K result in any of the forms that kernels return it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...formats.arrays import Array, describe, dtype_of, framework_of
from ...formats.tree import children
from ..slabs import Index, kind_of, read, sliceable

_FORMS = "indices, (values, indices), or a mapping or dataclass with those two names"


@dataclass(frozen=True)
class Answer:
    """One whole result. Either part may be None, and may be on a GPU."""

    values: Any
    indices: Any

    @property
    def parts(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if part is not None}

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple((self.values if self.indices is None else self.indices).shape)

    @property
    def subject(self) -> str:
        types = " and ".join(f"{dtype_of(part).name} {name}" for name, part in self.parts.items())
        return f"{types}, {describe(np.dtype(int), self.shape).partition(', ')[2]}"

    def misshapen(self, shape: tuple[int, ...]) -> list[str]:
        """A sentence for each part that does not have this shape."""
        found = {name: tuple(part.shape) for name, part in self.parts.items()}
        return [f"{name} have shape {has}, not {shape}." for name, has in found.items() if has != shape]

    def rows(self, index: Index) -> tuple[Array | None, Array | None]:
        """The values and indices of some rows, as matrices on the host."""
        values, indices = (
            None if part is None else read(part, index).reshape(-1, self.shape[-1])
            for part in (self.values, self.indices)
        )
        return values, indices


def read_answer(name: str, result: Any, ndim: int | None) -> Answer:
    """`ndim`, the rank of the scores if it is known, tells a pair from two rows of indices."""
    values, indices = _split(name, result, ndim)
    if values is None and indices is None:
        raise TypeError(f"{name}={result!r} holds no array: pass {_FORMS}")
    answer = Answer(
        None if values is None else real_array(f"{name}'s values", values),
        None if indices is None else real_array(f"{name}'s indices", indices),
    )
    if indices is not None and 0 not in answer.shape and dtype_of(answer.indices).kind not in "iu":
        raise TypeError(f"{name}'s indices are {dtype_of(answer.indices).name}, not integers: pass {_FORMS}")
    return answer


def real_array(name: str, value: Any) -> Any:
    """`value` as a `sliceable` array of real numbers, with at least one axis."""
    array = sliceable(sorted(value) if isinstance(value, set | frozenset) else value)
    dtype = dtype_of(array)
    if np.ma.isMaskedArray(array):
        raise TypeError(f"{name} cannot be a masked array: fill it, or give each row's starts= and ends=")
    if kind_of(dtype) not in "biuf" or dtype.itemsize > 8:
        raise TypeError(
            f"{name} must be real numbers of at most 64 bits, not {dtype.name}: got {value!r:.80}"
        )
    if not len(array.shape):
        raise ValueError(f"{name} must have an axis to pick along, but got the scalar {value!r}")
    return array


def _split(name: str, result: Any, ndim: int | None) -> tuple[Any, Any]:
    if isinstance(result, tuple | list):
        return (result[0], result[1]) if _is_pair(result, ndim) else (None, result)
    if (items := children(result)) is None:
        return None, result
    if not {"values", "indices"} & set(items):
        raise TypeError(f"{name} has the parts {list(items)}: pass {_FORMS}")
    return items.get("values"), items.get("indices")


def _is_pair(items: Any, ndim: int | None) -> bool:
    if len(items) != 2:
        return False
    if items[0] is None or items[1] is None:
        return True
    first, second = map(sliceable, items)
    rank = len(second.shape)
    if rank == 0 or isinstance(items, tuple) or kind_of(dtype_of(first)) != kind_of(dtype_of(second)):
        return rank > 0
    # A list of two alike is two rows of indices if the scores have an axis for that.
    return rank != ndim - 1 if ndim else framework_of(items[1]) is not None
