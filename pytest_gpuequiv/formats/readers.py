"""The kinds of file that can be read: ours, and those that users register."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from . import array_files, images, workspaces
from .decoding import looks_like_text, read_start
from .errors import UnreadableFile, reading
from .hdf5 import open_hdf5
from .netcdf import open_netcdf
from .tables import read_table
from .vtk import is_binary_vtk, read_vtk

# All that a recording keeps of a file's name, and so all that a reader can be chosen by.
_SUFFIX = re.compile(r"(\.\w{1,12}){1,2}", re.ASCII)
# `.txt` and `.dat` are not among them, though `read_table` reads them: they hold other things too.
_TABLE_SUFFIXES = ".csv .tsv .tab .psv .jsonl .ndjson .parquet .pq .arrow .arrows .feather .ipc"
_COMPRESSION_SUFFIXES = ("", ".gz", ".bz2", ".xz", ".zst")
_HDF5 = b"\x89HDF\r\n\x1a\n"
_HDF5_OFFSETS = (0, *(512 << power for power in range(7)))  # a block of the user's own may come first
# An Arrow stream starts with -1, as raw integers may, and so the start of its schema must follow.
_ARROW_OR_PARQUET = re.compile(rb"PAR1\x15|ARROW1\0|\xff{4}.{3}\0[\x04\x0c\x10\x14]\0{3}", re.DOTALL)
_START = 1 << 16  # bytes that tell a file's kind
_SMALL = 1 << 22  # bytes


@dataclass(frozen=True)
class Reader:
    """One kind of file. It is registered under its suffixes for as long as the process lives."""

    function: Callable[[Path], Any]
    kind: str = "a file of a registered kind"
    stays_open: bool = False  # whether `function` gives a context manager, as its arrays stay in the file

    def read(self, path: Path) -> Any:
        """What the file holds. Raises `UnreadableFile` if it is damaged."""
        with reading(path, (ValueError, EOFError, OSError)):
            return self.function(path)

    def open(self, path: Path) -> AbstractContextManager[Any]:
        """What the file holds, valid inside the block."""
        if self.stays_open:
            return cast(AbstractContextManager[Any], self.function(path))
        return nullcontext(self.read(path))


ARRAYS = Reader(array_files.read_arrays, "a file of arrays")
TABLE = Reader(read_table, "a table")
TEXT = Reader(Path.read_bytes, "text")
HDF5 = Reader(open_hdf5, "HDF5", stays_open=True)
NETCDF = Reader(open_netcdf, "NetCDF", stays_open=True)
VTK = Reader(read_vtk, "binary VTK")
TORCH = Reader(workspaces.read_torch, "a PyTorch file")
MATLAB = Reader(workspaces.read_matlab, "a MATLAB file")
PNG = Reader(images.read_png, "a PNG image")
TIFF = Reader(images.read_tiff, "a TIFF image")
DATASETS = (HDF5, NETCDF, VTK)  # they give a flat dict of datasets, by path
WITH_EXTRAS = (*DATASETS, TORCH, PNG, TIFF)

_OWN_READERS = {".csv": TABLE, ".json": None}  # JSON is known by its content
_SIGNATURES = {
    re.compile(rb"CDF[\x01\x02\x05]"): NETCDF,
    workspaces.MATLAB_START: MATLAB,
    images.PNG_START: PNG,
}
_readers = dict.fromkeys(array_files.SUFFIXES, ARRAYS) | dict.fromkeys(images.TIFF_SUFFIXES, TIFF)
for _compression in _COMPRESSION_SUFFIXES:
    _readers |= {suffix + _compression: TABLE for suffix in _TABLE_SUFFIXES.split()}


def register_reader(suffixes: str | Iterable[str], read: Callable[[Path], Any]) -> None:
    """Have files of your own kind compared by what they hold, with tolerances, and not byte for byte.

    It serves `run_command`, recordings and the `gpuequiv` command. List its module under `plugins` in the
    config file, so that the command imports it. It replaces any earlier reader of the same suffix, ours too.

    Args:
        suffixes: one or several, such as ".f32" or ".f32.gz". Letter case does not count.
        read: `read(path)`, which returns an array, a table (pyarrow, pandas or polars), or dicts, lists and
            tuples of them. It raises ValueError for a damaged file.

    Raises:
        ValueError: there is no suffix, or one is not written as above.
        TypeError: `read` is not a function.

    Example:
        >>> register_reader(".f32", lambda path: np.fromfile(path, np.float32))
    """
    if not callable(read):
        raise TypeError(f"read={read!r:.80}: give a function that takes a path")
    suffixes = [suffixes] if isinstance(suffixes, str) else list(suffixes)
    if not suffixes or not all(_SUFFIX.fullmatch(str(suffix)) for suffix in suffixes):
        raise ValueError(
            f'suffixes={suffixes!r}: write each as ".f32" or ".f32.gz", with up to 12 letters a part'
        )
    _readers.update({suffix.lower(): Reader(read) for suffix in suffixes})


def reader_of(path: Path) -> Reader | None:
    """By a file's last two suffixes, its last, or else its content. None for binary data of an unknown kind."""
    if not path.is_file() and path.exists():
        raise ValueError(f"{path}: it is a folder, a pipe or a device, not a file")
    last_two = "".join(path.suffixes[-2:])
    return _readers.get(last_two.lower()) or _readers.get(path.suffix.lower()) or _reader_by_content(path)


def _reader_by_content(path: Path) -> Reader | None:
    with path.open("rb") as file:
        start = file.read(_START)
    if any(start.startswith(_HDF5, offset) for offset in _HDF5_OFFSETS):
        return HDF5
    if is_binary_vtk(path, start):
        return VTK
    if path.suffix.lower() in workspaces.TORCH_SUFFIXES and workspaces.TORCH_START.match(start):
        return TORCH
    for signature, reader in _SIGNATURES.items():
        if signature.match(start):
            return reader
    try:
        start = read_start(path, _START)
    except UnreadableFile:  # raw numbers may start as compressed data does
        return None
    if _ARROW_OR_PARQUET.match(start):
        return TABLE
    if looks_like_text(start):
        return TEXT
    return None


def small_contents(path: str, suffix: str) -> bytes | None:
    """Return the bytes of a small ".csv" or ".json" file that has this suffix and our own reader."""
    if (
        suffix not in _OWN_READERS
        or not path.endswith(suffix)
        or _readers.get(suffix) is not _OWN_READERS[suffix]
    ):
        return None
    if path.count(".") > 1 and path[path.rindex(".", 0, -len(suffix)) :].lower() in _readers:
        return None  # a reader was registered for its last two suffixes, such as ".trace.json"
    try:
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            size = os.lseek(file, 0, os.SEEK_END)  # a pipe refuses this
            content = os.pread(file, size + 1, 0) if size <= _SMALL else b""
        finally:
            os.close(file)
    except OSError:  # its reader names the cause
        return None
    return content if len(content) == size else None
