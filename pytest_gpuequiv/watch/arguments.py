"""Finds what a watched call compares, and with which tolerance, among its arguments."""

import inspect
import numbers
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..formats.arrays import dtype_of, framework_of
from ..formats.tree import children, pairs
from ..frameworks.torch.comparisons import default_tolerance
from .measuring import is_measurable

_NOT_COMPARED = ("self", "cls", "rtol", "atol", "rel_tol", "abs_tol")
_HOLDERS = (np.ndarray, numbers.Number, list, tuple, Mapping)
_REFERENCE = re.compile(r"(^|_)(expect(ed)?|desired|ref(erence)?|golden|want)($|_)")
_APPROX_REL, _APPROX_ABS = 1e-6, 1e-12  # pytest's defaults
_UNITTEST_PLACES = 7  # the default of assertAlmostEqual

Tolerance = tuple[float, float] | tuple[None, None]


class Compared(NamedTuple):
    """The two sides of a call. They may be nested."""

    first: Any
    second: Any
    reference: int | None  # which of them that is, if the parameters' names say so
    arguments: Mapping[str, Any]  # all of them, by name


class Parameters:
    """A function's parameters. `inspect.Signature.bind` would cost more than a small comparison does."""

    def __init__(self, signature: inspect.Signature) -> None:
        listed = signature.parameters.values()
        self._positional = [each.name for each in listed if each.kind <= each.POSITIONAL_OR_KEYWORD]
        self._keywords = [each.name for each in listed if each.kind is each.KEYWORD_ONLY]
        self._defaults = {each.name: each.default for each in listed if each.default is not each.empty}

    def compared(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Compared | None:
        """The first two arguments that hold numbers. `self` counts if it is an array."""
        given = dict(zip(self._positional, args, strict=False)) | kwargs
        named = [(name, given[name]) for name in self._positional if name in given]
        named += [("", value) for value in args[len(self._positional) :]]
        named += [(name, given[name]) for name in self._keywords if name in given]
        sides = []
        for name, value in named:
            if _is_operand(name, value):
                sides.append((name, value))
            if len(sides) == 2:
                (first_name, first), (second_name, second) = sides
                if "self" in given and type(first) is list and not first:
                    return None  # `assertEqual([], [])` is seldom about floats
                return Compared(first, second, _reference(first_name, second_name), self._defaults | given)
        return None


def _is_operand(name: str, value: Any) -> bool:
    if name in _NOT_COMPARED:
        return framework_of(value) is not None
    return isinstance(value, _HOLDERS) or hasattr(type(value), "__array__") or bool(framework_of(value))


def _reference(first: str, second: str) -> int | None:
    if _REFERENCE.search(second):
        return 1
    return 0 if _REFERENCE.search(first) else None


def measurable_pairs(first: Any, second: Any) -> Iterator[tuple[Any, Any]]:
    """The leaves of both sides that can be measured. NumPy lets a sequence of rows stand against one array."""
    for _, ours, theirs in pairs(first, second):
        if is_measurable(ours) and is_measurable(theirs):
            yield ours, theirs
        elif isinstance(ours, list | tuple) and is_measurable(theirs):
            yield from _against_array(ours, theirs)
        elif isinstance(theirs, list | tuple) and is_measurable(ours):
            yield from ((whole, item) for item, whole in _against_array(theirs, ours))


def _against_array(items: list[Any] | tuple[Any, ...], array: Any) -> Iterator[tuple[Any, Any]]:
    if children(list(items)) is None:  # they are numbers
        yield list(items), array
        return
    if not framework_of(array):
        array = np.asarray(array)
    if np.ndim(items[0]) >= array.ndim:  # it is broadcast over the items
        yield from measurable_pairs(tuple(items), (array,) * len(items))
    elif len(array) == len(items):
        yield from measurable_pairs(tuple(items), tuple(array))


def compared_by_approx(approx: Any, actual: Any) -> Compared | None:
    """The sides of `actual == pytest.approx(...)`. It allows the larger of its two tolerances."""
    if not _is_operand("actual", actual):
        return None
    rtol = approx.rel
    if rtol is None:
        rtol = _APPROX_REL if approx.abs is None else 0.0
    atol = _APPROX_ABS if approx.abs is None else approx.abs
    sides = [list(side) if type(side) is tuple else side for side in (actual, approx.expected)]
    return Compared(sides[0], sides[1], 1, {"rtol": rtol, "atol": atol})


def tolerance(function: Any, arguments: Mapping[str, Any], first: Any, second: Any) -> Tolerance:
    """The `rtol` and `atol` for one pair of leaves, or two Nones if the tolerance has another form."""
    rtol = arguments.get("rtol", arguments.get("rel_tol"))
    atol = arguments.get("atol", arguments.get("abs_tol"))
    module = getattr(function, "__module__", None) or ""
    if isinstance(rtol, numbers.Real) and isinstance(atol, numbers.Real):
        found = float(rtol), float(atol)
    elif module.startswith("numpy.testing") and "decimal" in arguments:
        found = 0.0, 1.5 * 10.0 ** -arguments["decimal"]
    elif module == "unittest.case":
        places = _UNITTEST_PLACES if arguments["places"] is None else arguments["places"]
        found = 0.0, 0.5 * 10.0**-places if arguments["delta"] is None else float(arguments["delta"])
    elif module.startswith("torch.testing"):
        found = default_tolerance([dtype_of(side).name for side in (first, second)])
    else:
        return None, None
    if module.startswith("torch.testing._internal"):  # a decorator may have loosened the whole test's
        case = arguments["self"]
        return max(found[0], float(case.rel_tol)), max(found[1], float(case.precision))
    return found
