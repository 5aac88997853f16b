"""Reads HDF5 files with h5py. A NetCDF 4 file is one too."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from .datasets import DIMENSIONS, EMPTY_GROUP, Dataset, Elsewhere, escaped, with_default_fill
from .errors import PastLimit, reading, require_extra
from .limits import require_items_fit, require_size
from .tree import MAX_DEPTH

# The libraries' own bookkeeping: their versions, and the addresses of dimensions.
_INTERNAL = {"_NCProperties", "_Netcdf4Dimid", "_Netcdf4Coordinates", DIMENSIONS, "REFERENCE_LIST"}
_UNWRITTEN_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_COMPLEX_FIELDS = (("real", "imag"), ("re", "im"), ("real", "imaginary"))  # h5py itself knows "r" and "i"
_DAMAGE = (OSError, KeyError, RuntimeError, TypeError, ValueError)


@contextmanager
def open_hdf5(path: Path) -> Iterator[dict[str, Any]]:
    """Every dataset by its path, such as "fields/density", and every attribute, as "fields/density@units"."""
    require_extra("h5py", path, "an HDF5 or NetCDF 4 file", "hdf5")
    import h5py

    with reading(path, _DAMAGE, " cannot be read as HDF5"):
        file = h5py.File(path, "r", locking=False)
    with file:
        with reading(path, _DAMAGE, " cannot be read as HDF5"):
            walk = _Walk(path, file)
            walk.add("", file, 0)
        yield walk.items


class _Walk:
    """Lists one file. It looks at each link before it opens what the link names."""

    def __init__(self, path: Path, file: Any) -> None:
        self.items: dict[str, Any] = {}
        self._path, self._file = path, file
        self._groups: dict[int, str] = {}  # a group may be linked from several places, or from itself
        self._scales: dict[int, str] = {}
        self._bytes = 0
        self._signed = "_NCProperties" in file.attrs
        # Opening a dataset costs as much as reading a block of it, and each open one has a cache of chunks.
        self._open = lru_cache(maxsize=1)(file.__getitem__)

    def add(self, name: str, node: Any, depth: int) -> None:
        import h5py

        if depth > MAX_DEPTH:
            raise PastLimit(f"its groups are nested more than {MAX_DEPTH} deep, the limit")
        require_items_fit(len(self.items) + len(self._groups), "datasets, groups and attributes")
        if isinstance(node, h5py.Group) and self._groups.setdefault(hash(node), name) != name:
            self.items[name] = f"a link to /{self._groups[hash(node)]}"
            return
        attributes = {key: self._plain(node.attrs[key]) for key in node.attrs if key not in _INTERNAL}
        if isinstance(node, h5py.Dataset):
            if _UNWRITTEN_DIMENSION in str(attributes.get("NAME")) and not node.id.get_storage_size():
                return
            self.items[name] = self._dataset(node, attributes)
            if labels := _enum_labels(node.dtype):
                attributes["ENUM_LABELS"] = "\n".join(labels)
            if DIMENSIONS in node.attrs:
                axes = node.attrs[DIMENSIONS]
                attributes[DIMENSIONS] = ", ".join(" and ".join(map(self._scale_name, axis)) for axis in axes)
        self.items |= {f"{name}@{key}": value for key, value in attributes.items()}
        if not isinstance(node, h5py.Group):
            return
        if name and not len(node):
            self.items[name] = EMPTY_GROUP
        for key in node:
            link, below = node.get(key, getlink=True), escaped(f"{name}/{key}").lstrip("/")
            if isinstance(link, h5py.ExternalLink):
                self.items[below] = Elsewhere(link.filename, [f"a link to {link.filename}:{link.path}"])
            elif isinstance(link, h5py.SoftLink):  # its path may lead through an external link
                self.items[below] = f"a link to {link.path}"
            else:
                self.add(below, node[key], depth + 1)

    def _scale_name(self, reference: Any) -> str:
        try:
            scale = self._file[reference]
        except _DAMAGE:  # a dataset that was copied from another file keeps references that lead nowhere
            return "unknown"
        if hash(scale) not in self._scales:  # finding a name searches the file
            self._scales[hash(scale)] = str(scale.name).lstrip("/")
        return self._scales[hash(scale)]

    def _dataset(self, node: Any, attributes: Mapping[str, Any]) -> Any:
        if elsewhere := _elsewhere(node):
            return elsewhere
        if node.shape is None:
            return "empty"
        streamed = not node.dtype.hasobject
        self._bytes += node.nbytes
        require_size(self._bytes, self._path.stat().st_size, streamed=True)
        if not streamed:  # text or lists of any length, or references
            require_size(node.nbytes, self._path.stat().st_size)
            return self._plain(node[()])
        name, shape, stored_type = node.name, node.shape + node.dtype.shape, _as_complex(node.dtype)
        if node.dtype.shape:  # each element is an array
            return Dataset(self._path, lambda index: self._open(name)[()][index], shape, node.dtype.base)

        def fetch(index: Any) -> Any:
            return np.asarray(self._open(name)[index]).view(stored_type)

        chunks = node.chunks if node.id.get_create_plist().get_nfilters() else None
        attributes = self._with_fill(node, attributes)
        dataset = Dataset(self._path, fetch, shape, stored_type, attributes, chunks, self._position(node))
        dataset.has_storage = bool(node.id.get_storage_size())
        return dataset

    def _with_fill(self, node: Any, attributes: Mapping[str, Any]) -> Mapping[str, Any]:
        """HDF5 keeps a fill value among a dataset's properties. 0, 1 and -1 are as often a first value as a mark."""
        if self._is_netcdf(node):
            return with_default_fill(attributes, node.dtype)
        if node.dtype.kind in "iuf" and abs(float(node.fillvalue)) not in (0, 1):
            return {"_FillValue": node.fillvalue, **attributes}
        return attributes

    def _is_netcdf(self, node: Any) -> bool:
        """Before version 4.4.1 the library did not sign its files, but it did set each variable's fill."""
        if self._signed:
            return True
        default = with_default_fill({}, node.dtype)
        return bool(default and node.fillvalue == default["_FillValue"])

    def _position(self, node: Any) -> int | None:
        """The offset of a dataset that is stored in one piece, just as NumPy holds it."""
        import h5py

        if node.dtype.kind not in "iuf" or node.id.get_type() != h5py.h5t.py_create(node.dtype):
            return None
        offset: int | None = node.id.get_offset()
        if offset is None or node.id.get_storage_size() != node.nbytes:
            return None
        if offset + node.nbytes > self._path.stat().st_size:
            raise ValueError(f"{node.name} is cut short")
        return offset

    def _plain(self, value: Any) -> Any:
        """As arrays and text, where h5py gives objects of its own."""
        import h5py

        if isinstance(value, h5py.Empty):
            return "empty"
        if isinstance(value, h5py.Reference):
            return f"a reference to {value and h5py.h5r.get_name(value, self._file.id)!r}"
        if not (isinstance(value, np.ndarray | np.void) and value.dtype.hasobject):
            return value
        if value.dtype.names:
            return {name: self._plain(value[name]) for name in value.dtype.names}
        items = [self._plain(item) for item in value.flat]
        if items and all(isinstance(item, np.ndarray) for item in items):
            return {"lengths": np.array([len(item) for item in items]), "values": np.concatenate(items)}
        return np.array(items, object).reshape(value.shape)


def _enum_labels(dtype: np.dtype[Any], field: str = "") -> list[str]:
    """Return lines such as "OK = 0", for an enum or for those in a record."""
    import h5py

    if dtype.names:
        return [line for name in dtype.names for line in _enum_labels(dtype[name].base, f"{field}{name}.")]
    labels = h5py.check_enum_dtype(dtype) or {}
    return [f"{field}{label} = {labels[label]}" for label in sorted(labels)]


def _as_complex(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the complex type that a record such as {real, imag} stands for; any other type as it is."""
    names = dtype.names or ()
    if tuple(name.lower() for name in names) not in _COMPLEX_FIELDS:
        return dtype
    part = dtype[0]
    if part.kind != "f" or part.itemsize < 4 or dtype != np.dtype([(name, part) for name in names]):
        return dtype
    return np.dtype(f"{part.byteorder}c{dtype.itemsize}")


def _elsewhere(node: Any) -> Elsewhere | None:
    """Where the values of a dataset with external storage, or of a virtual one, come from."""
    if node.external:
        places = [f"{size} bytes of {file} from offset {offset}" for file, offset, size in node.external]
        return Elsewhere(node.external[0][0], [*places, f"{node.dtype} {node.shape}"])
    sources = node.virtual_sources() if node.is_virtual else []
    if not sources:
        return None
    import hashlib  # a slow import

    places = []
    for source in sources:
        selection = hashlib.sha256(source.src_space.encode() + source.vspace.encode()).hexdigest()[:16]
        places.append(f"a view of {source.file_name}:{source.dset_name}, selection {selection}")
    return Elsewhere(sources[0].file_name, [*places, f"{node.dtype}, filled with {node.fillvalue}"])
