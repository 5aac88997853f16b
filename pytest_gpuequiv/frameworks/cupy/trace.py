"""Tells the tracer of CuPy's arrays. Its launches are seen at the driver, where an array is only an address."""

import sys
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from ...patching import wraps
from ...tracing.buffers import Buffer
from ...tracing.native import known_arrays
from ...tracing.tracer import active

_MOST_NEW = 1 << 16  # arrays that are made between two launches
_new: deque[weakref.ref[Any]] = deque(maxlen=_MOST_NEW)  # they get their memory after they are made


def install() -> None:
    ndarray = sys.modules["cupy"].ndarray
    make = ndarray.__new__

    def make_and_note(kind: type, *args: Any, **kwargs: Any) -> Any:
        array = make(kind, *args, **kwargs)
        _new.append(weakref.ref(array))
        return array

    ndarray.__new__ = staticmethod(make_and_note)
    known_arrays.before_search.append(_add_new)

    @wraps(ndarray, "get")
    def get(original: Callable[..., Any], array: Any, *args: Any, **kwargs: Any) -> Any:
        tracer, buffer = active(), _buffer_of(array)
        if tracer and buffer:
            tracer.read("cupy.ndarray.get", buffer)
        return original(array, *args, **kwargs)


def _add_new() -> None:
    while _new:
        reference = _new.popleft()
        array = reference()
        buffer = _buffer_of(array) if array is not None and array.base is None else None
        if buffer:
            known_arrays.add(buffer, reference)


def _buffer_of(array: Any) -> Buffer | None:
    if not array.size or array.data is None:
        return None
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return Buffer(
        array.data.ptr, array.shape, strides, array.dtype.name, array.itemsize, array.data.device_id
    )
