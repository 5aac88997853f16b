"""Reads the classic NetCDF formats, 64-bit ones too, with netCDF4."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .datasets import DIMENSIONS, Dataset, escaped, with_default_fill
from .errors import reading, require_extra
from .limits import require_items_fit

_DAMAGE = (OSError, RuntimeError, ValueError, AttributeError)


@contextmanager
def open_netcdf(path: Path) -> Iterator[dict[str, Any]]:
    """Every variable by its name, and every attribute, as "temperature@units" or "@title"."""
    require_extra("netCDF4", path, "a NetCDF 3 file", "netcdf")
    import netCDF4

    with reading(path, _DAMAGE, " cannot be read as NetCDF"):
        file = netCDF4.Dataset(path.resolve())  # an absolute path cannot be taken for a URL
    with file:
        with reading(path, _DAMAGE, " cannot be read as NetCDF"):
            items = _items(path, file)
        yield items


def _items(path: Path, file: Any) -> dict[str, Any]:
    file.set_auto_maskandscale(False)
    file.set_auto_chartostring(False)
    require_items_fit(len(file.variables), "variables")
    items = {f"@{key}": file.getncattr(key) for key in file.ncattrs()}
    size = _header_bytes(file)
    for name, variable in file.variables.items():
        attributes = {key: variable.getncattr(key) for key in variable.ncattrs()}
        read_by = with_default_fill(attributes, variable.dtype)
        dataset = Dataset(path, variable.__getitem__, variable.shape, variable.dtype, read_by)
        items[escaped(name)] = dataset
        items |= {f"{escaped(name)}@{key}": value for key, value in attributes.items()}
        if variable.dimensions[:1] not in ((), (name,)):  # NetCDF 4 lists none for a coordinate variable
            items[f"{escaped(name)}@{DIMENSIONS}"] = ", ".join(variable.dimensions)
        size += dataset.size * variable.dtype.itemsize
    # The library makes up zeros for whatever lies past the end.
    if size > path.stat().st_size:
        raise ValueError(f"it is cut short: its header and variables need {size:,} bytes")
    return items


def _header_bytes(file: Any) -> int:
    """Return the least room that the header takes, by the format's specification."""
    count = 8 if file.file_format == "NETCDF3_64BIT_DATA" else 4  # bytes of each count and length
    offset = 4 if file.file_format == "NETCDF3_CLASSIC" else 8
    names = [*file.dimensions, *file.variables]
    size = 12 + 3 * count + count * len(file.dimensions)  # the signature, and the starts of two lists
    size += sum(4 + count * (2 + variable.ndim) + offset for variable in file.variables.values())
    for owner in (file, *file.variables.values()):
        size += 4 + count  # the start of its list of attributes
        for key in owner.ncattrs():
            value = owner.getncattr(key, encoding="latin-1")
            size += 4 + count + _padded(len(value) if isinstance(value, str | bytes) else value.nbytes)
            names.append(key)
    return int(size + sum(count + _padded(len(name.encode())) for name in names))


def _padded(length: int) -> int:
    return length + -length % 4
