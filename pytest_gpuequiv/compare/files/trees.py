"""Compares what a reader gave, leaf by leaf: each array, table or text gets the check for its kind."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...formats.arrays import StoredArray, describe, dtype_of
from ...formats.datasets import DIMENSIONS, EMPTY_GROUP, Dataset, Elsewhere
from ...formats.tree import ABSENT, Keys, LeafPair, follow, pairs, path_of
from ..apply import same_bits, verdict_of
from ..close.check import assert_aggregate_close
from ..close.column import compare_column
from ..defaults import LIMIT_NAMES
from ..elements import NUMBER_KINDS, kind_of, slabs
from ..exact import assert_exact
from ..quantities.timings import is_timing
from ..result import Comparison, Draft, at_path, combine, warn_loose
from ..sparse import is_sparse
from ..wording import NOTHING
from .options import OutputOptions
from .parts import CHECK, gather, unless_unstable

_SMALL = 1 << 16  # elements of a dataset that is read whole, which is quicker than in passes
_SLAB = 1 << 24  # elements of a packed dataset that are judged together
_PACKING = ("scale_factor", "add_offset")


def compare_trees(
    actual: Any, expected: Any, reruns: Sequence[Any], options: OutputOptions, datasets: bool
) -> Comparison:
    """`datasets` says that this is a file such as HDF5, where a mesh and metadata stand beside the results.

    There, tolerances leave integers exact unless they name them.
    """
    parts = []
    for pair, noise in _leaves(actual, expected, reruns, options):
        if datasets and not options.has("bits") and _only_packs(path_of(pair.keys), actual, expected):
            continue
        if pair.actual is not None or pair.expected is not None:
            parts += _Leaf(pair, noise, options, datasets).compare()
    if datasets and all(part.passed for part in parts if "@" in part.path):
        data = gather([part for part in parts if "@" not in part.path])
        if not data.parts:
            return Draft(CHECK).fail(f"{NOTHING}: the file has no dataset.")
        if not data.passed:
            return data  # attributes that agree do not make up for datasets that hold nothing
    return gather(parts)


def _leaves(
    actual: Any, expected: Any, reruns: Sequence[Any], options: OutputOptions, keys: Keys = ()
) -> Iterator[tuple[LeafPair, list[Any]]]:
    """Each pair that is not ignored, with its reruns. Records are split into fields, unless they are a table."""
    for pair in pairs(actual, expected, keys):
        if pair.keys and options.take_for_path(path_of(pair.keys), "ignore"):
            continue
        noise = [follow(rerun, pair.keys[len(keys) :]) for rerun in reruns]
        if _fields(pair.actual) and _fields(pair.expected) and not _is_table(pair.expected, options):
            ours, theirs, *others = map(_by_field, (pair.actual, pair.expected, *noise))
            yield from _leaves(ours, theirs, others, options, pair.keys)
        else:
            yield pair, noise


def _is_packed(value: Any) -> bool:
    return isinstance(value, Dataset) and bool(value.scale)


def _only_packs(path: str, *files: Any) -> bool:
    """Each file may pack a variable by its own range, so the unpacked values count and these attributes do not."""
    owner, _, attribute = path.rpartition("@")
    return attribute in _PACKING and all(_is_packed(follow(file, (owner,))) for file in files)


def _fields(value: Any) -> tuple[str, ...]:
    if isinstance(value, np.ndarray | np.void | StoredArray):
        return value.dtype.names or ()
    return ()


def _by_field(records: Any) -> dict[str, Any]:
    if isinstance(records, Dataset):
        return {name: records.part(name) for name in _fields(records)}
    return {name: records[name] for name in _fields(records)}


def _is_table(value: Any, options: OutputOptions) -> bool:
    """A data frame; or a list of records, where an option names one of their fields as it would a column."""
    if hasattr(value, "__arrow_c_stream__") and hasattr(value, "columns"):
        return True
    return bool({*_fields(value)} & {*options.named_parts()}) and len(value.shape) == 1


def _as_table(value: Any) -> Any:
    """Records as columns. A field that is a vector gives a column for each component."""
    if not _fields(value):
        return value
    columns, records = {}, np.asarray(value)
    for name in _fields(records):
        values = records[name].astype(records[name].dtype.newbyteorder("="))
        if values.ndim == 1:
            columns[name] = values
        else:
            columns |= {f"{name}{list(at)}": values[:, *at] for at in np.ndindex(values.shape[1:])}
    return columns


class _Leaf:
    """The items at one place in two files."""

    def __init__(self, pair: LeafPair, noise: list[Any], options: OutputOptions, datasets: bool) -> None:
        self._keys, self._ours, self._theirs = pair
        self._noise, self._options, self._datasets = noise, options, datasets
        self._path = path_of(pair.keys)

    def compare(self) -> list[Comparison]:
        result = self._compare()
        is_dated = any(map(is_timing, [self._path, *(result.findings if result.subject == "text" else ())]))
        if not result.passed and self._datasets and (is_dated or self._path.endswith(f"@{DIMENSIONS}")):
            harmless = "it is a date or a timing" if is_dated else "the dimensions were only renamed"
            hint = f"if {harmless}, ignore={self._path!r} (--ignore) leaves it out."
            result = replace(result, hints=(*result.hints, hint))
        return [at_path(leaf, self._path + leaf.path) for leaf in result.leaves()]

    def _compare(self) -> Comparison:
        ours, theirs = self._ours, self._theirs
        if ours is ABSENT or theirs is ABSENT:
            self._options.take_all()  # the difference matters more than an option that it left unused
            return Draft(CHECK).fail(f"only {'expected' if ours is ABSENT else 'actual'} has it.")
        if isinstance(ours, Elsewhere) and isinstance(theirs, Elsewhere) and ours.places == theirs.places:
            warn_loose(f"{self._path} was not compared, since it is {ours!r}: compare that file too")
            return Draft(CHECK).fail(f"{NOTHING}: it is {ours!r}, and other files are never opened.")
        if ours is EMPTY_GROUP and theirs is EMPTY_GROUP:
            return Draft(CHECK).fail(f"{NOTHING}: both groups are empty.")
        if _is_table(ours, self._options) or _is_table(theirs, self._options):
            from .tables import compare_tables  # it imports pyarrow, which is slow

            tables = list(map(_as_table, (ours, theirs, *self._noise)))
            return compare_tables(tables, self._options, of_records=self._datasets)
        if _holds_numbers(ours) and _holds_numbers(theirs):
            return self._compare_arrays()
        between_reruns = (self._compare_text(rerun, theirs) for rerun in self._noise)
        return unless_unstable(self._compare_text(ours, theirs), between_reruns)

    def _compare_text(self, actual: Any, expected: Any) -> Comparison:
        """Anything that is not numbers must be equal, but for the lines that are ignored."""
        patterns, draft = self._options.line_patterns(), Draft(CHECK, "text")
        ours, theirs = (
            [line for line in _lines(value) if not any(pattern.search(line) for pattern in patterns)]
            for value in (actual, expected)
        )
        for left, right in zip(ours, theirs, strict=False):
            if left != right:
                return draft.fail(f"actual has {left!r:.200}, and expected {right!r:.200}.")
        if len(ours) != len(theirs):
            return draft.fail(f"actual has {len(ours):,} lines of text, and expected {len(theirs):,}.")
        return draft.finish(identical=True)

    def _compare_arrays(self) -> Comparison:
        check, limits = self._array_check()
        sides = self._ours, self._theirs
        result = self._apply(check, limits)
        if not all(isinstance(side, Dataset) and side.size for side in sides):
            return result
        unwritten = all(side.is_unwritten() for side in sides)
        is_untouched = result.passed and not (unwritten or any(side.has_storage for side in sides))
        # A lone fill is how NetCDF stores a variable that only carries attributes, such as a map projection.
        if is_untouched or (unwritten and not sides[0].shape):
            return Draft(CHECK, result.subject).fail(f"{NOTHING}: both were left empty.")
        if unwritten and result.passed:
            return Draft(CHECK, result.subject).fail(f"{NOTHING}: both sides are all fill values or NaN.")
        return result

    def _apply(self, check: Any, limits: dict[str, Any]) -> Comparison:
        if check is assert_aggregate_close and limits.keys() <= {*LIMIT_NAMES} and _is_packed(self._theirs):
            return _compare_packed(self._ours, self._theirs, limits)
        ours, theirs = (_read_for(limits, side) for side in (self._ours, self._theirs))
        if "noise" in limits:
            limits = limits | {"noise": [_read_for(limits, rerun) for rerun in limits["noise"]]}
        are_small = all(isinstance(side, np.ndarray) and side.size <= _SMALL for side in (ours, theirs))
        is_same = self._datasets and are_small and same_bits(ours, theirs)
        if is_same and ("@" in self._path or np.isfinite(ours).any()):
            return Comparison(CHECK, "identical", describe(ours.dtype, ours.shape))
        return verdict_of(check, ours, theirs, **limits)

    def _array_check(self) -> tuple[Any, dict[str, Any]]:
        options, sides = self._options, (self._ours, self._theirs)
        floats = any(is_sparse(side) or kind_of(dtype_of(side)) in "fc" for side in sides)
        if options.has("modulus") and not (floats and self._datasets):
            exact = options.take("bits", "modulus")
            return assert_exact, exact | {"modulus": follow(exact["modulus"], self._keys)}
        if options.has("bits") or options.take_for_path(self._path, "exact"):
            return assert_exact, options.take("bits")

        limits = options.take_for_path(self._path, "rtol", "atol", "aggregates")
        named = bool(limits)
        if "aggregates" not in limits and (floats or not self._datasets):
            general = [*LIMIT_NAMES, "aggregates"]
            if named:
                general = ["rtol", "atol", "outliers"]
            elif "@" in self._path:
                general = [*LIMIT_NAMES]  # an attribute has no statistics
            limits = options.take(*general) | limits
        for name, value in options.take("mask", "truth").items():
            limits[name] = follow(value, self._keys)
        if self._noise and not (named and limits.keys() & {"rtol", "atol"}):
            options.take("noise")
            limits["noise"] = self._noise
        return assert_aggregate_close, limits


def _compare_packed(actual: Any, expected: Dataset, limits: Mapping[str, Any]) -> Comparison:
    """Packing rounds, as printing does. Each file may have a scale of its own, and expected's sets the limit."""
    options = {"lost": 1.01 * abs(expected.scale), "dtype": "float32", **limits}
    if expected.size <= _SLAB or np.shape(actual) != expected.shape:
        return compare_column(np.asarray(actual), np.asarray(expected), **options)
    results: list[Comparison] = []
    for index in slabs(expected.shape, _SLAB):
        ours, theirs = actual[index], expected[index]
        if not (np.isnan(ours).all() and np.isnan(theirs).all()):
            results.append(at_path(compare_column(ours, theirs, **options), f" (part {len(results) + 1})"))
    return combine(CHECK, results)


def _holds_numbers(value: Any) -> bool:
    if isinstance(value, str | bytes | Mapping | Elsewhere | None):
        return False
    return is_sparse(value) or kind_of(dtype_of(value)) in NUMBER_KINDS


def _read_for(limits: Mapping[str, Any], value: Any) -> Any:
    """Bits are those in the file. Statistics leave out the fill values of integers too."""
    if isinstance(value, Dataset) and limits.get("bits"):
        value = value.as_stored()
    if isinstance(value, Dataset) and "aggregates" in limits:
        value = value.with_fills_as_nan()
    if isinstance(value, np.generic) or (isinstance(value, Dataset) and value.size <= _SMALL):
        return np.asarray(value)
    return value


def _lines(value: Any) -> list[str]:
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if isinstance(value, str):
        return value.split("\n")
    if isinstance(value, Elsewhere):
        return value.places
    if not isinstance(value, np.ndarray | np.generic | StoredArray):
        return [repr(value)]
    if _holds_numbers(value):
        return [f"numbers ({describe(value.dtype, value.shape)})"]
    items = np.asarray(value)
    if items.dtype == "S1" and items.ndim and items.size:  # NetCDF 3 spells text along the last axis
        items = np.ascontiguousarray(items).view(f"S{items.shape[-1]}")
    return [line for item in items.reshape(-1).tolist() for line in _lines(item)]
