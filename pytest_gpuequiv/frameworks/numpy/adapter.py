"""NumPy, and the form in which every framework's arrays travel: raw bytes, with their layout."""

import pickle
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...current import running_target
from ...formats.arrays import Array, framework_of, on_gpu, to_numpy
from ..base import Framework, Recipe

GAP_LIMIT = 1 << 28  # bytes of gaps between elements that may travel, to keep an argument's strides
# Kernels choose their loads by a pointer's alignment, so an argument keeps its distance from these multiples.
HOST_ALIGNMENT, GPU_ALIGNMENT = 16, 256


class Memory:
    """The bytes that an array spans, and where its elements lie in them. Pickle sends the bytes uncopied.

    An argument keeps its strides, and its `misalignment` in bytes. A result is made compact.
    """

    def __init__(self, array: Array, *, keep_gaps: bool, misalignment: int = 0) -> None:
        flat, self.offset, self.strides = _flatten(np.asarray(array), keep_gaps)
        self.data: Any = pickle.PickleBuffer(flat.view(np.uint8).data)
        self.dtype, self.shape = array.dtype, array.shape
        self.padding = misalignment // array.itemsize  # elements that go before the data

    def flat(self) -> Array:
        """The padding and the data, as one row."""
        data = self.data
        if isinstance(data, memoryview):
            data = data.obj  # pickle hands on the sender's read-only flag, but this copy is ours to change
        if not len(data):
            return np.empty(self.padding, self.dtype)
        flat = np.frombuffer(data, self.dtype)
        if self.padding:
            return np.concatenate([np.zeros(self.padding, self.dtype), flat], dtype=self.dtype)
        return flat

    def array(self) -> Array:
        start = self.offset + self.padding * self.dtype.itemsize
        return np.ndarray(self.shape, self.dtype, self.flat().view(np.uint8), start, self.strides)


def _flatten(array: Array, keep_gaps: bool) -> tuple[Array, int, tuple[int, ...]]:
    """The memory that `array` spans, the byte offset of its first element in that, and its strides."""
    if not (array.flags.c_contiguous or array.flags.f_contiguous):
        reaches = [(size - 1) * step for size, step in zip(array.shape, array.strides, strict=True)]
        span = array.itemsize + sum(map(abs, reaches))
        whole_steps = all(step % array.itemsize == 0 for step in array.strides)
        if keep_gaps and whole_steps and span <= array.nbytes + GAP_LIMIT:
            lowest = np.flip(array, tuple(axis for axis, step in enumerate(array.strides) if step < 0))
            raw = as_strided(lowest.view(f"V{array.itemsize}"), (span // array.itemsize,), (array.itemsize,))
            return raw, -sum(reach for reach in reaches if reach < 0), array.strides
        array = array.copy()
    return array.reshape(-1, order="A"), 0, array.strides


def as_numpy(value: Any) -> Recipe:
    """How a result travels, if it is not PyTorch's: it arrives as a NumPy array."""
    return Memory.array, (Memory(to_numpy(value), keep_gaps=False),)


def target_has_gpu() -> bool:
    return running_target().device.platform is not None


class NumPy(Framework):
    name = "numpy"
    comparisons: ClassVar = {
        "numpy": ("allclose", "isclose"),
        "numpy.testing": ("assert_allclose", "assert_array_almost_equal", "assert_almost_equal"),
    }

    def reduce(self, value: Any, *, is_argument: bool) -> Recipe | None:
        # Subclasses pickle themselves, and come back here with the arrays inside them.
        if type(value) in (np.ndarray, np.memmap) and value.itemsize and not value.dtype.hasobject:
            if not is_argument:
                return as_numpy(value)
            misalignment = value.ctypes.data % HOST_ALIGNMENT
            return Memory.array, (Memory(value, keep_gaps=True, misalignment=misalignment),)
        if framework_of(value) == "dlpack" and on_gpu(value):
            return as_numpy(value)
        return None

    def seed(self, seed: int, *, on_gpu: bool) -> None:
        np.random.seed(seed)

    def random_state(self) -> Any:
        return np.random.get_state(legacy=False)

    def set_random_state(self, state: Any) -> None:
        np.random.set_state(state)

    def can_read(self, array: Any) -> bool:
        return not isinstance(array, np.ma.MaskedArray)
