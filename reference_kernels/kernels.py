"""The functions under test. Each runs its CUDA kernel on a GPU target, and its NumPy twin on `cpu`."""

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import DTypeLike

from pytest_gpuequiv import current_target

from . import twins
from .library import call


def row_sums(x: np.ndarray) -> np.ndarray:
    x = _matrix(x, np.float32)
    if _on_cpu():
        return twins.row_sums(x, old_path=_on_old_path())
    sums = np.empty(len(x), np.float32)
    call("row_sums", x, sums, *x.shape)
    return sums


def gemm(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a, b = _matrix(a, np.float32), _matrix(b, np.float32)
    if a.shape[1] != len(b):
        raise ValueError(f"a.shape={a.shape} and b.shape={b.shape}: b needs a row for each column of a")
    if _on_cpu():
        return twins.gemm(a, b, old_path=_on_old_path())
    c = np.empty((len(a), b.shape[1]), np.float32)
    call("gemm", a, b, c, *c.shape, len(b))
    return c


def softmax(x: np.ndarray) -> np.ndarray:
    x = _matrix(x, np.float32)
    if _on_cpu():
        return twins.softmax(x, old_path=_on_old_path())
    y = np.empty_like(x)
    call("softmax", x, y, *x.shape)
    return y


def topk(scores: np.ndarray, *, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The values and indices of each row's k largest scores, in no particular order."""
    scores = _matrix(scores, bfloat16)
    if not 1 <= k <= scores.shape[1]:
        raise ValueError(f"k={k}: it must be from 1 to the length of a row, {scores.shape[1]}")
    if _on_cpu():
        return twins.topk(scores, k=k, old_path=_on_old_path())
    values, indices = np.empty((len(scores), k), bfloat16), np.empty((len(scores), k), np.int32)
    call("topk", scores, values, indices, *scores.shape, k)
    return values, indices


def _matrix(x: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    if x.dtype != dtype or x.ndim != 2 or not x.size:
        raise ValueError(f"dtype={x.dtype}, shape={x.shape}: pass a non-empty {np.dtype(dtype)} matrix")
    return np.ascontiguousarray(x)


def _on_cpu() -> bool:
    return current_target().arch == "cpu"


def _on_old_path() -> bool:
    """Among the twins, cpu/baseline stands in for the GPUs below sm90."""
    return current_target().mode == "baseline"
