"""Maps scores to integer keys, where a greater key is a better score.

Keys settle signed zeros, NaN and the direction once. They are also much faster to compare than 16-bit floats.
"""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from ...formats.arrays import Array, is_extended
from ..slabs import builtin

# Floats stored as sign and magnitude, with the greatest magnitude that is not NaN.
_GREATEST: dict[Any, int] = {
    np.float64: 0x7FF << 52,
    np.float32: 0x7F80_0000,
    ml_dtypes.bfloat16: 0x7F80,
    np.float16: 0x7C00,
    ml_dtypes.float8_e5m2: 0x7C,
    ml_dtypes.float8_e4m3fn: 0x7E,
}


@dataclass(frozen=True)
class Encoding:
    """How one dtype's bits, read as signed integers, become keys. The device kernel takes these too."""

    greatest: int  # the greatest magnitude that is a number; -1 for integers
    nan_key: int
    flip: int  # XORed into every key


def is_encodable(dtype: np.dtype[Any]) -> bool:
    return dtype.type in _GREATEST or (dtype.kind in "biu" and not is_extended(dtype))


@dataclass(frozen=True)
class Ranking:
    largest: bool
    nan_is_largest: bool

    def encoding(self, dtype: np.dtype[Any]) -> Encoding:
        top = (1 << 8 * dtype.itemsize - 1) - 1
        flip = (~top if dtype.kind in "bu" else 0) ^ (0 if self.largest else -1)
        return Encoding(_GREATEST.get(dtype.type, -1), top if self.nan_is_largest else ~top, flip)

    def keys(self, scores: Array) -> Array:
        return self.keys_and_nans(scores)[0]

    def keys_and_nans(self, scores: Array) -> tuple[Array, Array | None]:
        """The keys, which may be a view of `scores`, and where the NaNs are, if there are any."""
        if not is_encodable(scores.dtype):
            scores = builtin(scores) if scores.itemsize <= 8 else scores.astype(np.float64)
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

    def count_better(self, row: Array, threshold: int) -> tuple[int, int]:
        """How many scores of one row have a key above `threshold`, and how many are NaN."""
        greatest = _GREATEST.get(row.dtype.type)
        if greatest is not None:
            sign = 1 << 8 * row.itemsize - 1
            signed, unsigned = row.view(f"i{row.itemsize}"), row.view(f"u{row.itemsize}")
            # Without NaN the bits can be compared as they lie, which spares writing the keys.
            if signed.max() <= greatest and unsigned.max() <= sign + greatest:
                level = threshold if self.largest else ~threshold
                if self.largest:
                    better = signed > level if level >= 0 else unsigned < sign - level
                else:
                    better = signed < level if level > 0 else unsigned > sign - level
                return int(np.count_nonzero(better)), 0
        keys, nans = self.keys_and_nans(row)
        return int(np.count_nonzero(keys > threshold)), 0 if nans is None else int(np.count_nonzero(nans))
