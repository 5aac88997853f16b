"""Applies any other check to two files: one for sets or Top-K, or the user's own."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...formats import readers
from ...formats.arrays import StoredArray
from ...formats.readers import Reader, reader_of
from ..apply import compare_values
from ..exact import assert_exact
from ..output_options import use_outputs
from ..registry import Check, bound_options, known_check
from ..result import Comparison
from .one_file import compare_file, opened
from .options import OptionBook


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
    with opened(value, default) as contents:
        if not (isinstance(value, os.PathLike) and reader_of(Path(value)) in readers.DATASETS):
            return contents
        arrays = {name: item for name, item in contents.items() if isinstance(item, np.ndarray | StoredArray)}
        return {name: np.asarray(item) for name, item in arrays.items() if "@" not in name}
