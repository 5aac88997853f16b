"""`assert_files_close`: two files, or two folders of them."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from ...formats.folders import files_under, natural_order
from ..defaults import judging_parts
from ..noise.prediction import rerun_list
from ..registry import register_check
from ..result import Comparison, Draft, at_path
from .one_file import compare_file
from .options import Given, OptionBook
from .parts import CHECK, gather

FilePath = str | os.PathLike[str]


def assert_files_close(
    actual: FilePath,
    expected: FilePath,
    *,
    ignore_lines: str | re.Pattern[str] | Sequence[str | re.Pattern[str]] = (),
    ignore: str | Sequence[str] = (),
    key: str | Sequence[str] = (),
    exact: str | Sequence[str] = (),
    rtol: float | Mapping[str, float] | None = None,
    atol: float | Mapping[str, float] | None = None,
    rel_l2: float | None = None,
    precision: Any = None,
    scale: float | None = None,
    outliers: float | None = None,
    mask: Any = None,
    truth: Any = None,
    where: Mapping[str, Any] | None = None,
    aggregates: Mapping[str, Any] | Sequence[str] | None = None,
    group_by: str | Sequence[str] = (),
    noise: Sequence[FilePath] | None = None,
    false_alarm: float | None = None,
    schema: Literal["same", "names", "common"] | None = None,
    read: Mapping[str, Any] | None = None,
    bits: bool = False,
    modulus: int | None = None,
    dtype: Any = None,
    shape: int | Sequence[int] | None = None,
    outputs: Mapping[str, Mapping[str, Any]] | None = None,
) -> Comparison:
    """Assert that two files agree in what they hold; or two folders, file by file.

    It reads any text with numbers in it, tables, JSON, NumPy, safetensors, PyTorch, MATLAB, HDF5, NetCDF,
    VTK, PNG and TIFF. Words and integers must be equal. Floats are judged as arrays are, with room for what
    printing lost. Any other file must have equal bytes. Each option goes to the files that can use it.

    Args:
        actual: a file or a folder.
        expected: the reference. The files of two folders pair by name.
        ignore_lines: regular expressions. Lines of text that match one do not count.
        ignore: columns that do not count; or, by name or glob, datasets, JSON leaves and a folder's files.
        key: the columns that identify a row of a table, or of each block of rows under a heading in a text.
        exact: columns, datasets or JSON leaves whose floats must be equal.
        rtol: floats may differ by `atol + rtol * abs(expected)`. Give one number, or numbers by column,
            dataset or JSON leaf.
        atol: see `rtol`.
        rel_l2: as for `assert_aggregate_close`. It applies to each array, and to each column of a text.
        precision: likewise.
        scale: likewise.
        outliers: likewise.
        mask: as for `assert_aggregate_close`. It applies to arrays.
        truth: likewise.
        where: as for `assert_tables_close`.
        aggregates: statistics to compare in place of the values: by column or dataset, as in
            `{"time": {"mean": 1e-3}}`, or for every array and column of a text, as in `{"mean": 1e-3}`.
        group_by: as for `assert_tables_close`.
        noise: reruns of `expected`. The limits widen to what they show.
        false_alarm: as for `assert_tables_close`.
        schema: likewise.
        read: likewise.
        bits: require equal bits of arrays, and equal bytes of text and tables.
        modulus: require arrays of integers to be equal modulo this.
        dtype: read raw binary as this type, such as "float32" or ">f8".
        shape: and in this shape, where one length may be -1.
        outputs: options for some files alone, by name or glob: `{"*.log": {"ignore_lines": "elapsed"}}`.

    Returns:
        A `Comparison` with a part for each file, dataset or block of rows.

    Raises:
        EquivalenceError: if they differ, or if nothing was compared.
        ValueError: if no file could use one of the options; or a file is damaged, past a limit, or needs an
            extra that is not installed.

    Example:
        >>> _ = Path("new.log").write_text("energy -1.204573\\nelapsed 3.1 s\\n")
        >>> _ = Path("old.log").write_text("energy -1.204574\\nelapsed 4.7 s\\n")
        >>> assert_files_close("new.log", "old.log", ignore_lines="elapsed").verdict
        'close'
    """
    options = {name: value for name, value in locals().items() if value is not _DEFAULTS.get(name, value)}
    __tracebackhide__ = True
    ours, theirs, *reruns = map(_existing, (actual, expected, *rerun_list(options.pop("noise", None))))
    is_folder = theirs.is_dir()
    for path in (ours, *reruns):
        if path.is_dir() != is_folder:
            raise ValueError(f"only one of {path} and {theirs} is a folder")
    book = OptionBook(noisy=bool(reruns))
    given = book.accept(options)
    if is_folder:
        comparison = _compare_folders(ours, theirs, reruns, book, given)
    else:
        own = book.for_output([ours.name, theirs.name], given, alone=True)
        assert own
        comparison = compare_file(ours, theirs, reruns, own)
    book.require_used()
    return comparison.checked()


register_check(assert_files_close, takes_paths=True)
_DEFAULTS = assert_files_close.__kwdefaults__ or {}  # only the options that differ from these are handed on


def _existing(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{path!r:.80} is not the path of a file or a folder")
    if not os.path.exists(path):
        raise ValueError(f"{path} does not exist")
    return path if isinstance(path, Path) else Path(path)


def _compare_folders(
    actual: Path, expected: Path, reruns: Sequence[Path], book: OptionBook, given: Given
) -> Comparison:
    ours, theirs = files_under(actual), files_under(expected)
    folders, parts = [f"{folder}/" for folder in (actual, expected, *reruns)], []
    with judging_parts(len(theirs)):
        for name in sorted(ours | theirs, key=natural_order):
            options = book.for_output([name, name.rpartition("/")[2]], given, alone=False)
            if options is None:
                continue
            if name in ours and name in theirs:
                paths = [folder + name for folder in folders]
                part = compare_file(paths[0], paths[1], paths[2:], options)
            else:
                options.take_all()
                part = Draft(CHECK).fail(f"only {'actual' if name in ours else 'expected'} has it.")
            parts += [at_path(leaf, f"{name}: {leaf.path}".removesuffix(": ")) for leaf in part.leaves()]
    return gather(parts)
