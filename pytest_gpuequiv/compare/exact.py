"""`assert_exact`: equal values, equal bits, or equal residues."""

import math
import numbers
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..formats.array_files import load_bytes
from ..formats.arrays import Array, describe, device_view, dtype_of, framework_of, to_numpy, type_name
from ..formats.tree import Keys, follow
from . import elements
from .cuda.runtime import read_device, same_on_device
from .elements import NUMBER_KINDS, builtin, count_true, equal, float_info, kind_of, read, slabs, sliceable
from .labelled import labelled_places, with_labels
from .nested import compare_nested
from .registry import check_named, register_check
from .result import Comparison, Draft, Measure, figure
from .sparse import are_large_and_sparse, compare_sparse
from .suggestions import with_hint
from .validation import require_flag, require_integer
from .wording import place, show

_CHECK = "assert_exact"
_NONE_UNEQUAL = Measure("unequal", 0, 0)
_SLAB = 1 << 18  # elements read at a time, which bounds the memory
_START = 64  # elements that come from a GPU, to show that not all are NaN
_SMALLEST_FIELD = 1 << 30  # provers compute modulo primes of 31 bits or more
_LARGEST_FIELD = 2**1024  # no prover uses a larger one, and the test of a longer number takes seconds


@register_check
def assert_exact(actual: Any, expected: Any, *, bits: bool = False, modulus: Any = None) -> Comparison:
    """Assert that two outputs hold equal values. NaN equals NaN, -0 equals +0, and the dtypes may differ.

    Args:
        actual: an array of any framework, a number, a list, a table, or the `Path` of a file to compare
            byte by byte; or dicts, tuples and dataclasses of these.
        expected: the reference, nested in the same way.
        bits: require the same dtype and the same bits, which tells zeros and NaNs apart.
        modulus: compare integers modulo this. For nested outputs it may be nested like them.

    Returns:
        A `Comparison` that is "identical" for the same bits, and "close" for any other pass.

    Raises:
        EquivalenceError: if they differ, or if both are empty or all NaN.
        TypeError: if an option has the wrong type, or `modulus` meets values that are not integers.
        ValueError: if `modulus` is under 2, or is given with `bits`.

    Example:
        >>> assert_exact([12, 3], [5, 3], modulus=7).verdict
        'close'
    """
    __tracebackhide__ = True
    require_flag("bits", bits)
    if bits and modulus is not None:
        raise ValueError(f"bits=True and modulus={modulus!r} contradict each other: pass one of them")

    def compare_leaf(ours: Any, theirs: Any, keys: Keys) -> Comparison:
        if type(ours) is not np.ndarray and are_large_and_sparse(ours, theirs):
            return compare_sparse(_CHECK, [ours, theirs], lambda a, b: compare_leaf(a, b, keys))
        return _compare_leaf(ours, theirs, bits, follow(modulus, keys))

    places = labelled_places(actual, expected)
    actual, expected = with_labels(actual, places), with_labels(expected, places)
    return compare_nested(_CHECK, actual, expected, compare_leaf).checked()


def _compare_leaf(actual: Any, expected: Any, bits: bool, modulus: int | None) -> Comparison:
    if modulus is not None:
        modulus = require_integer("modulus", modulus, least=2)
    if isinstance(actual, os.PathLike) and isinstance(expected, os.PathLike):
        if modulus:
            raise TypeError(f"modulus={modulus:#x} cannot apply to a file's bytes: load it as integers first")
        actual, expected = load_bytes(Path(actual)), load_bytes(Path(expected))
    both_typed = framework_of(actual) and framework_of(expected)  # a list has no dtype of its own
    actual, expected = sliceable(actual), sliceable(expected)
    shape, ours, theirs = tuple(actual.shape), dtype_of(actual), dtype_of(expected)
    draft = Draft(_CHECK, describe(ours, shape))
    if shape != tuple(expected.shape):
        return draft.fail(other_shapes(actual, expected))
    kinds = {kind_of(ours), kind_of(theirs)}
    names = type_name(ours), type_name(theirs)
    if modulus and math.prod(shape) and not kinds <= set("iuO"):
        raise TypeError(f"modulus={modulus:#x} needs integers, not {names[0]} and {names[1]}")
    types = f"actual is {names[0]}, expected is {names[1]}."
    if (bits and names[0] != names[1]) or (len(kinds) > 1 and not kinds <= {*NUMBER_KINDS, "O"}):
        return draft.fail(f"the types differ: {types}")

    if ours == theirs and 0 not in shape and _are_identical_on_device(actual, expected):
        draft.measures.append(_NONE_UNEQUAL)
        return draft.finish(identical=True)

    tally = _Tally(shape, bits, modulus, hexadecimal=bool(modulus) or "uint64" in names)
    for index in slabs(shape, _SLAB):
        tally.add(read(actual, index).ravel(), read(expected, index).ravel())
    tally.report(draft)
    if not draft.passed:
        return with_hint(draft.finish(), tally.suggestions(actual, expected), lambda trial: trial())
    if both_typed and names[0] != names[1]:
        draft.notes.append(f"the values are equal, but {types}")
        return draft.finish()
    return draft.finish(identical=not tally.other_bits)


def _are_identical_on_device(actual: Any, expected: Any) -> bool:
    """Whether one GPU holds both, they have the same bits, and they do not start with NaN alone."""
    if isinstance(actual, np.ndarray):
        return False
    ours, theirs = device_view(actual), device_view(expected)
    if not (ours and theirs and kind_of(ours.dtype) in NUMBER_KINDS and same_on_device(ours, theirs)):
        return False
    if ours.dtype.kind in "biu":
        return True
    return elements.has_content(read_device(ours, 0, min(math.prod(ours.shape), _START)))


def other_shapes(actual: Any, expected: Any) -> str:
    """The finding for arrays of two shapes. For sequences of integers or text, it says where they part."""
    ours, theirs = tuple(actual.shape), tuple(expected.shape)
    finding = f"the shapes differ: actual is {ours}, expected is {theirs}."
    kinds = {kind_of(dtype_of(side)) for side in (actual, expected)}
    if not (ours and theirs and ours[:-1] == theirs[:-1]) or not (kinds <= set("iu") or kinds == {"U"}):
        return finding
    length = min(ours[-1], theirs[-1])
    actual, expected = (to_numpy(side)[..., :length] for side in (actual, expected))
    unequal = ~equal(actual, expected)
    if not unequal.any():
        return f"{finding} They agree until the shorter ends."
    first = int(unequal.argmax())
    values = f"actual {show(actual.flat[first])}, expected {show(expected.flat[first])}"
    return f"{finding} They first part at {place(first, unequal.shape)}: {values}."


@dataclass
class _Tally:
    """What the slabs of one pair of arrays have shown so far."""

    shape: tuple[int, ...]
    bits: bool
    modulus: int | None
    hexadecimal: bool
    seen: int = 0
    masked: int = 0
    mask_mismatch: int | None = None  # the first
    has_content: bool = False
    other_bits: int = 0  # elements that differ in any bit
    other_values: int = 0  # those of them that differ in value
    not_finite: int = 0
    first: str = ""  # a sentence on the first element that fails
    largest: dict[str, Measure] = field(default_factory=dict)

    def add(self, actual: Array, expected: Array) -> None:
        start, shown = self.seen, None
        self.seen += actual.size
        if isinstance(actual, np.ma.MaskedArray) or isinstance(expected, np.ma.MaskedArray):
            ours, theirs = np.ma.getmaskarray(actual), np.ma.getmaskarray(expected)
            if self.mask_mismatch is None and (ours != theirs).any():
                self.mask_mismatch = start + int(np.argmax(ours != theirs))
            self.masked += count_true(theirs)
            shown = np.flatnonzero(~(ours | theirs))
            actual, expected = np.ma.getdata(actual)[shown], np.ma.getdata(expected)[shown]
        self.has_content = self.has_content or elements.has_content(expected)
        changed = _changed(actual, expected).nonzero()[0]
        if changed.size:
            places = changed if shown is None else shown[changed]
            self._add_changed(actual[changed], expected[changed], start + places)

    def _add_changed(self, actual: Array, expected: Array, places: Array) -> None:
        if elements.all_integers(actual) and elements.all_integers(expected):
            wrong = self._add_integer_gaps(builtin(actual), builtin(expected), places)
        else:
            wrong = ~equal(actual, expected)
            if wrong.any() and {kind_of(actual.dtype), kind_of(expected.dtype)} <= set(NUMBER_KINDS):
                self._add_float_gaps(actual[wrong], expected[wrong], places[wrong])
        self.other_bits += places.size
        self.other_values += count_true(wrong)
        if not self.first and (self.bits or wrong.any()):
            i = int(np.argmax(wrong | self.bits))
            self.first = f"actual {self._show(actual[i])}, expected {self._show(expected[i])}."
            if self.shape:
                self.first = f"the first is at {place(places[i], self.shape)}: {self.first}"

    def _add_integer_gaps(self, actual: Array, expected: Array, places: Array) -> Array:
        """Returns which of them differ. With a modulus, a gap is the shorter way around the ring."""
        if self.modulus:
            gaps = elements.integer_gaps(_residues(actual, self.modulus), _residues(expected, self.modulus))
            gaps = np.minimum(gaps, self.modulus - gaps)
        else:
            gaps = elements.integer_gaps(actual, expected)
        wrong: Array = gaps != 0
        if wrong.any():
            self._keep_largest("largest gap", gaps, places)
        return wrong

    def _add_float_gaps(self, actual: Array, expected: Array, places: Array) -> None:
        info = float_info(actual.dtype if kind_of(actual.dtype) in "fc" else expected.dtype)
        actual, expected = elements.common(actual, expected)
        finite = np.isfinite(actual) & np.isfinite(expected)
        if not finite.all():
            self.not_finite += count_true(~finite)
            actual, expected, places = actual[finite], expected[finite], places[finite]
        if not places.size:
            return
        with np.errstate(over="ignore"):
            gaps = np.abs(np.subtract(actual, expected, dtype=np.result_type(actual, np.float64)))
            sizes = np.maximum(np.maximum(np.abs(actual), np.abs(expected)), float(info.smallest_normal))
            self._keep_largest("largest gap", gaps, places)
            self._keep_largest("largest relative gap", gaps / sizes, places)
        epsilons = self.largest["largest relative gap"].observed / float(info.eps)
        self.largest["in epsilons"] = Measure("largest gap in epsilons", epsilons)

    def _keep_largest(self, name: str, values: Array, places: Array) -> None:
        i = int(np.argmax(values))
        found = Measure(name, values[i], where=place(places[i], self.shape))
        if name not in self.largest or found.observed > self.largest[name].observed:
            self.largest[name] = found

    def _show(self, value: Any) -> str:
        if self.hexadecimal and isinstance(value, numbers.Integral):
            return f"{int(value):#x}"
        if (
            self.bits
            and isinstance(value, np.generic)
            and kind_of(value.dtype) == "f"
            and value.itemsize <= 8
        ):
            return f"{show(value)} ({int(np.asarray(value).view(f'u{value.itemsize}')):#x})"
        return show(value)

    def report(self, draft: Draft) -> None:
        if self.first or self.mask_mismatch is not None:
            self._report_failure(draft)
        elif not self.seen:
            draft.findings.append("nothing was compared: both sides are empty.")
        elif not self.has_content:
            reason = "all masked or NaN" if self.masked else "all NaN"
            draft.findings.append(f"nothing was compared: both sides are {reason}.")
        else:
            draft.measures.append(_NONE_UNEQUAL)
            if self.masked:
                draft.notes.append(f"{self.masked:,} of {self.seen:,} elements are masked and were left out.")
            if self.other_bits:
                how = f"a multiple of {self.modulus:#x}" if self.modulus else "zero's sign or NaN's payload"
                draft.notes.append(f"{self.other_bits:,} of {self.seen:,} elements differ only by {how}.")

    def _report_failure(self, draft: Draft) -> None:
        unequal = self.other_bits if self.bits else self.other_values
        draft.measures += [Measure("unequal", unequal, 0), *self.largest.values()]
        if self.mask_mismatch is not None:
            draft.findings.append(
                f"the masks differ, first at {place(self.mask_mismatch, self.shape) or '[]'}."
            )
        if unequal:
            summary = f"{unequal:,} of {self.seen:,} elements differ"
            if self.modulus:
                summary += f" modulo {self.modulus:#x}"
            draft.findings.append(f"{summary}; {self.first}")
        if self.not_finite:
            draft.findings.append(f"{self.not_finite:,} of them are NaN or infinite on one side or both.")
        if gap := self.largest.get("largest gap"):
            size = self._show(gap.observed) if isinstance(gap.observed, int) else figure(gap.observed)
            draft.findings.append(f"the largest gap is {size}{', at ' + gap.where if gap.where else ''}.")

    def suggestions(self, actual: Any, expected: Any) -> Iterator[tuple[str, Callable[[], Comparison]]]:
        """Yield each hint that may mend the failure, with the comparison that it asks for."""
        gap = self.largest["largest gap"].observed if self.largest else None
        if self.bits and not self.other_values:
            hint = "only zero's sign or NaN's payload differs: bits=False would pass."
            yield hint, partial(assert_exact, actual, expected)
        elif isinstance(gap, float) and (
            close := check_named("assert_aggregate_close")
        ):  # which imports this
            hint = "if rounding may differ, as with atomic sums, assert_aggregate_close would pass."
            yield hint, partial(close.function, actual, expected)
        elif isinstance(gap, int) and not self.modulus and _SMALLEST_FIELD < gap < _LARGEST_FIELD:
            if pow(3, gap - 1, gap) != 1:  # Fermat's test
                return
            hint = f"every gap is one prime: in that field, modulus={gap:#x} would pass."
            if _residues(np.asarray(to_numpy(expected)).ravel(), gap).any():  # or else zeros would pass too
                yield hint, partial(assert_exact, actual, expected, modulus=gap)


def _changed(actual: Array, expected: Array) -> Array:
    """Where the bits differ; or the values, for types whose bits cannot be compared."""
    dtype = actual.dtype
    padded = dtype.char in "gG"  # long doubles hold bytes that mean nothing
    if dtype != expected.dtype or padded or kind_of(dtype) not in "iufc":
        return ~equal(actual, expected)
    word = f"u{min(dtype.itemsize, 8)}"
    changed: Array = actual.view(word) != expected.view(word)
    if dtype.itemsize > 8:  # complex128 is two words
        return changed[::2] | changed[1::2]
    return changed


def _residues(values: Array, modulus: int) -> Array:
    if values.dtype.kind == "O" or modulus >= 1 << 64:
        return elements.python_integers(values) % modulus
    unsigned = values.astype(np.uint64)
    if values.dtype.kind == "u":
        return unsigned % modulus
    return np.where(values < 0, modulus - 1 - ~unsigned % modulus, unsigned % modulus)
