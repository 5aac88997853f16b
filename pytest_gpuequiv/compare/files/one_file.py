"""Finds what kind two files are, opens them, and hands them to the comparison for that kind, or to another check."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from ...formats import readers
from ...formats.arrays import StoredArray
from ...formats.decoding import same_bytes
from ...formats.errors import CannotOpen
from ...formats.readers import Reader, reader_of, small_contents
from ..apply import compare_values
from ..defaults import use_outputs
from ..exact import assert_exact
from ..registry import Check, bound_options, known_check
from ..result import Comparison
from .options import OptionBook, OutputOptions
from .parts import CHECK
from .quick import quick_pass
from .raw import compare_bytes, compare_unknown, read_raw
from .trees import compare_trees

_PATH = str, os.PathLike
_BYTES = "binary of an unknown kind, which is compared as bytes unless it is given a dtype"


def compare_file(
    actual: str | Path,
    expected: Any,
    reruns: Sequence[Any],
    options: OutputOptions,
    *,
    as_table: bool = False,
) -> Comparison:
    """`expected` and each rerun is a path, or the arrays or table that the file would hold.

    `as_table` reads any text as a table.
    """
    if not (options.settings or reruns or as_table) and isinstance(expected, _PATH):
        suffix = "." + os.fspath(actual).rpartition(".")[2]
        left, right = small_contents(os.fspath(actual), suffix), small_contents(os.fspath(expected), suffix)
        if left and right and (result := quick_pass(left, right, is_csv=suffix == ".csv")):
            options.kind = "a table" if suffix == ".csv" else "JSON"
            return result
    actual = Path(actual)
    sides = [actual, *(Path(side) if isinstance(side, _PATH) else side for side in (expected, *reruns))]
    files = [side for side in sides if isinstance(side, Path)]
    reader = _common_reader(files[:2], options)
    if reader is None and options.has("dtype"):
        options.kind = "raw binary"
        layout = options.take("dtype", "shape")
        ours, theirs, *others = (read_raw(side, layout) if isinstance(side, Path) else side for side in sides)
        return compare_trees(ours, theirs, others, options, datasets=False)
    if reader and reader not in (readers.TEXT, readers.TABLE):
        return _compare_arrays(sides, reader, options)

    options.kind = reader.kind if reader else _BYTES
    if reader is None or options.has("bits"):
        if len(files) < len(sides):
            raise TypeError(f"{actual.name} is compared as bytes, so only a file can be compared with it")
        if options.take("bits"):
            return compare_bytes(files[0], files[1])
        return compare_unknown(files[0], files[1], files[2:])
    from .tables import compare_table_files  # these import pyarrow, which is slow
    from .text_files import compare_text_files

    if as_table or reader is readers.TABLE or len(files) < len(sides):
        return compare_table_files(actual, sides[1], sides[2:], options)
    return compare_text_files(files, options)


def _compare_arrays(sides: Sequence[Any], reader: Reader, options: OutputOptions) -> Comparison:
    """`sides` are actual, expected and its reruns."""
    options.kind = reader.kind
    with ExitStack() as stack:
        try:
            ours, theirs, *others = (stack.enter_context(_opened(side, reader)) for side in sides)
        except CannotOpen:
            if not (isinstance(sides[1], Path) and same_bytes(sides[0], sides[1])):
                raise
            options.take_all()
            return Comparison(CHECK, "identical", reader.kind)
        return compare_trees(ours, theirs, others, options, datasets=reader in readers.DATASETS)


def _common_reader(files: Sequence[Path], options: OutputOptions) -> Reader | None:
    """Where the two disagree, the more particular: beside a sound HDF5 file, an empty one is a damaged one."""
    found = [reader_of(path) for path in files]
    if readers.ARRAYS in found and readers.TABLE in found:
        raise ValueError(f"only one of {files[0]} and {files[1]} is a .npy, .npz or .safetensors file")
    particular = [reader for reader in found if reader and reader is not readers.TEXT]
    if particular:
        return particular[0]
    if options.is_own("read"):  # it may name an encoding that looks like binary data
        return readers.TABLE
    if None in found or options.is_own("dtype"):  # a few raw numbers can look like text
        return None
    return found[0]


def _opened(side: Any, common: Reader) -> AbstractContextManager[Any]:
    """What a side holds. A file has its own reader if that gives arrays too, as NetCDF 3's does beside NetCDF 4's."""
    if not isinstance(side, os.PathLike):
        return nullcontext(side)
    path = side if isinstance(side, Path) else Path(side)
    own = reader_of(path)
    return (common if own is None or own in (readers.TEXT, readers.TABLE) else own).open(path)


def apply_to_files(
    check: Check, actual: Path, expected: Any, options: Mapping[str, Any], noise: Sequence[Any] | None
) -> Comparison:
    """A registered check gets what the files hold, unless it takes paths. Any other gets the paths."""
    known = known_check(check)
    if known is None or known.takes_paths:
        return compare_values(check, actual, expected, options, noise)
    reader = reader_of(actual)
    if known.function is assert_exact and reader in (None, readers.TEXT, readers.TABLE, *readers.WITH_EXTRAS):
        return _compare_exactly(actual, expected, {**bound_options(check), **options})
    if reader is None or reader is readers.TEXT or (reader is readers.TABLE and known.built_in):
        raise TypeError(
            f"{known.name} needs arrays, and {actual.name} is no file of arrays, such as .npy or HDF5. "
            "For a kind of your own, see register_reader"
        )
    ours, theirs, *reruns = (_contents(value, reader) for value in (actual, expected, *(noise or ())))
    return compare_values(check, ours, theirs, options, None if noise is None else reruns)


def _compare_exactly(actual: Path, expected: Any, options: Mapping[str, Any]) -> Comparison:
    """By bytes; or dataset by dataset, since an HDF5 file may hold the time at which it was written."""
    with use_outputs({}):
        book = OptionBook(noisy=False)
    if not options.get("modulus"):
        options = {"bits": True}
    own = book.for_output([actual.name], book.accept(options), alone=True)
    assert own
    result = compare_file(actual, expected, (), own)
    book.require_used()
    return result


def _contents(value: Any, default: Reader) -> Any:
    """Of a file of datasets, only its arrays."""
    with _opened(value, default) as contents:
        if not (isinstance(value, os.PathLike) and reader_of(Path(value)) in readers.DATASETS):
            return contents
        arrays = {name: item for name, item in contents.items() if isinstance(item, np.ndarray | StoredArray)}
        return {name: np.asarray(item) for name, item in arrays.items() if "@" not in name}
