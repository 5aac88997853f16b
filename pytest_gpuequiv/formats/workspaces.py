"""Reads the variables that `torch.save` and MATLAB's `save` wrote. No code in a file is ever run."""

import math
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

from .errors import CannotOpen, reading, require_extra
from .limits import require_size

TORCH_SUFFIXES = (".pt", ".pth")
TORCH_START = re.compile(rb"PK\x03\x04|\x80\x02\x8a\n")  # a zip archive, or the older format's magic number
MATLAB_START = re.compile(rb"MATLAB 5\.0 MAT-file")  # versions 5 to 7. Version 7.3 is HDF5
_OLDEST_SAFE_TORCH = (2, 6)  # before it, `weights_only` could be made to run code (CVE-2025-32434)


def read_torch(path: Path) -> Any:
    """Return the tensors, in the dicts and lists that held them."""
    require_extra("torch", path, "a PyTorch file", "torch")
    import zipfile

    import torch

    if torch.__version__ < _OLDEST_SAFE_TORCH:
        raise CannotOpen(
            f"{path} is a PyTorch file, and only PyTorch 2.6 or later reads one safely: upgrade it"
        )
    with reading(path, (Exception,), " cannot be read as a PyTorch file"):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                members = archive.infolist()
            require_size(sum(member.file_size for member in members), path.stat().st_size)
            if any(member.filename.endswith("/constants.pkl") for member in members):
                raise CannotOpen(f"{path} is a TorchScript program: save its state_dict() instead")
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise CannotOpen(
                f"{path} holds objects that only running its code could rebuild: save tensors, numbers and text "
                "in dicts and lists, as state_dict() gives them"
            ) from None


def read_matlab(path: Path) -> dict[str, Any]:
    """Return each variable by its name. A struct is a dict, and a cell array a tuple."""
    from scipy.io import loadmat, whosmat  # a slow import

    with reading(path, (Exception,), " cannot be read as a MATLAB file"), path.open("rb") as file:
        dense = [shape for _, shape, kind in whosmat(file) if kind not in ("sparse", "logical")]
        require_size(sum(map(math.prod, dense)), path.stat().st_size)
        variables = loadmat(file)
        for name in ("__header__", "__version__", "__globals__"):  # the first holds the date
            variables.pop(name, None)
        return {name: _plain(value) for name, value in variables.items()}


def _plain(value: Any) -> Any:
    """SciPy gives structs and cell arrays as arrays of objects."""
    if not isinstance(value, np.ndarray | np.void) or not value.dtype.hasobject:
        return value
    if value.dtype.names and value.size == 1:
        return dict(zip(value.dtype.names, map(_plain, value.item()), strict=True))
    return tuple(map(_plain, value.flat))
