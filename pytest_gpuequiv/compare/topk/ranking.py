"""Maps scores to integer keys, where a greater key is a better score.

Keys settle signed zeros, NaN and the direction once. They are also much faster to compare than 16-bit floats.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...formats.arrays import Array, is_extended
from ..slabs import builtin

# Floats stored as sign and magnitude, with the greatest magnitude that is not NaN.
_GREATEST = {
    "float64": 0x7FF << 52,
    "float32": 0x7F80_0000,
    "bfloat16": 0x7F80,
    "float16": 0x7C00,
    "float8_e5m2": 0x7C,
    "float8_e4m3fn": 0x7E,
}


@dataclass(frozen=True)
class Encoding:
    """How one dtype's bits, read as signed integers, become keys. The device kernel takes the same figures."""

    greatest: int  # the greatest magnitude that is a number; -1 for integers
    nan_key: int
    flip: int  # XORed into every key


def is_encodable(dtype: np.dtype[Any]) -> bool:
    return dtype.name in _GREATEST or (dtype.kind in "biu" and not is_extended(dtype))


@dataclass(frozen=True)
class Ranking:
    largest: bool
    nan_is_largest: bool

    def encoding(self, dtype: np.dtype[Any]) -> Encoding:
        top = (1 << 8 * dtype.itemsize - 1) - 1
        flip = (~top if dtype.kind in "bu" else 0) ^ (0 if self.largest else -1)
        return Encoding(_GREATEST.get(dtype.name, -1), top if self.nan_is_largest else ~top, flip)

    def keys(self, scores: Array) -> Array:
        return self.keys_and_nans(scores)[0]

    def keys_and_nans(self, scores: Array) -> tuple[Array, Array | None]:
        """The keys, which may be a view of `scores`, and where the NaNs are, if there are any."""
        if not is_encodable(scores.dtype):
            scores = builtin(scores)
        encoding = self.encoding(scores.dtype)
        keys, nans = scores.view(f"i{scores.itemsize}"), None
        if encoding.greatest >= 0:
            signs = keys >> 8 * scores.itemsize - 1
            keys = keys & np.iinfo(keys.dtype).max
            if keys.max(initial=0) > encoding.greatest:
                nans = keys > encoding.greatest
            keys ^= signs
            keys -= signs
            if nans is not None:
                keys[nans] = encoding.nan_key
        return (keys ^ encoding.flip if encoding.flip else keys), nans
