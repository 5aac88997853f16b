"""Measures the gap between two arrays, block by block. PyTorch's GPU tensors stay where they are."""

import functools
import math
import sys
from typing import Any, NamedTuple

import numpy as np

from ..formats.arrays import dtype_named, framework_of, is_extended, on_gpu, to_numpy
from ..model.observations import Gap

_HOST_BLOCK, _GPU_BLOCK = 1 << 16, 1 << 23  # elements: one stays in the cache, the other needs few launches
_SAMPLES = 4
# A mask's fill, such as -1e4 or the dtype's least value, would outweigh the rest. It is left out, like an infinity.
_LEAST_FILL, _FILL_GAP = 9e3, 100
_TIGHT_STEPS = 2  # the rtol that the audit suggests, in steps of the dtype
_FLOAT32_BITS, _FLOAT64_BITS, _BFLOAT16_BITS = 23, 52, 7


class _Block(NamedTuple):
    """The figures of one block. Norms can be joined without overflow, where sums of squares cannot."""

    finite: int
    peak: float
    norms: tuple[float, float] = (0.0, 0.0)
    fourth_norm: float = 0.0
    error_norm: float = 0.0
    max_error: float = 0.0
    needed_atol: float = 0.0
    bits: tuple[int, int] = (0, 0)
    unmatched: int = 0


def measure(first: Any, second: Any, rtol: float | None) -> Gap | None:
    """None unless at least one holds floats, and both are plain arrays or numbers."""
    if not (_is_plain(first) and _is_plain(second)):
        return None
    if _stays_on_gpu(first) and _stays_on_gpu(second) and first.device == second.device:
        library, block_size = sys.modules["torch"], _GPU_BLOCK
        first, second = library.broadcast_tensors(first.detach(), second.detach())
    else:
        library, block_size = np, _HOST_BLOCK
        first, second = np.broadcast_arrays(_real(to_numpy(first)), _real(to_numpy(second)))
    floats = {name: epsilon(name) for side in (first, second) if "float" in (name := dtype_name(side))}
    if not floats:
        return None
    dtype = max(floats, key=floats.__getitem__)
    tight_rtol = min(_TIGHT_STEPS * floats[dtype], math.inf if rtol is None else rtol)
    wide = library.float64 if 8 in (first.itemsize, second.itemsize) else library.float32
    shape, first, second = tuple(first.shape), first.reshape(-1), second.reshape(-1)
    blocks = []
    with np.errstate(all="ignore"):
        for start in range(0, len(first), block_size):
            pair = [_cast(side[start : start + block_size], wide) for side in (first, second)]
            blocks.append(_measure_block(library, pair[0], pair[1], tight_rtol))
    step = len(first) // _SAMPLES + 1
    samples = [_cast(side[step // 2 :: step], wide).tolist() for side in (first, second)]
    return _joined(blocks or [_Block(0, 0.0)], dtype, shape, samples, tight_rtol)


def dtype_name(array: Any) -> str:
    return str(array.dtype.name if isinstance(array, np.ndarray) else array.dtype).removeprefix("torch.")


@functools.cache
def epsilon(name: str) -> float:
    dtype = dtype_named(name)
    if not is_extended(dtype):
        return float(np.finfo(dtype).eps)
    import ml_dtypes  # a slow import

    return float(ml_dtypes.finfo(dtype).eps)


def _is_plain(value: Any) -> bool:
    """Reading a distributed, fake or sparse tensor could hang, fail or fill the memory."""
    if framework_of(value) != "torch":
        return not isinstance(value, np.ma.MaskedArray)
    torch = sys.modules["torch"]
    return type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided


def _stays_on_gpu(value: Any) -> bool:
    return framework_of(value) == "torch" and on_gpu(value) and not value.is_complex()


def _real(array: Any) -> Any:
    if array.dtype.kind == "c":
        return np.stack([array.real, array.imag], axis=-1)
    return np.asarray(array)


def _cast(array: Any, dtype: Any) -> Any:
    return array.astype(dtype, copy=False) if isinstance(array, np.ndarray) else array.to(dtype)


def _floats(library: Any, *scalars: Any) -> list[float]:
    """On a GPU, with one wait for all."""
    if library is np:
        return [float(scalar) for scalar in scalars]
    values: list[float] = library.stack([scalar.double() for scalar in scalars]).tolist()
    return values


def _measure_block(library: Any, first: Any, second: Any, tight_rtol: float) -> _Block:
    sizes = abs(first), abs(second)
    larger = library.maximum(*sizes)
    peak = float(larger.max())
    if not math.isfinite(peak):
        finite = library.isfinite(larger)
        unmatched = int((library.isfinite(first) != library.isfinite(second)).sum())
        return _measure_part(library, first, second, finite, tight_rtol)._replace(unmatched=unmatched)
    if peak >= _LEAST_FILL:
        is_rest = (larger < peak) | (first != second)
        rest = float(library.where(is_rest, larger, 0).max())
        if rest * _FILL_GAP < peak and (rest or float(first.min()) == -peak):
            return _measure_part(library, first, second, is_rest, tight_rtol)._replace(finite=len(first))
    if not peak:
        return _Block(len(first), 0.0)
    error = abs(first - second)
    scale = max(peak, float(library.finfo(first.dtype).tiny))
    squares = [(part / scale) ** 2 for part in (first, second, error)]
    *sums, fourth, max_error, needed_atol, first_step, second_step = _floats(
        library,
        *(part.sum() for part in squares),
        (library.maximum(squares[0], squares[1]) ** 2).sum(),
        error.max(),
        (error - tight_rtol * library.minimum(*sizes)).max(),
        _lowest_bit(library, first),
        _lowest_bit(library, second),
    )
    norms = [scale * math.sqrt(total) for total in sums]
    width = _FLOAT64_BITS if first.itemsize == 8 else _FLOAT32_BITS
    bits = width - int(math.log2(first_step)), width - int(math.log2(second_step))
    return _Block(
        len(first), peak, (norms[0], norms[1]), scale * fourth**0.25, norms[2], max_error, needed_atol, bits
    )


def _measure_part(library: Any, first: Any, second: Any, chosen: Any, tight_rtol: float) -> _Block:
    if not chosen.any():
        return _Block(0, 0.0)
    return _measure_block(library, first[chosen], second[chosen], tight_rtol)


def _lowest_bit(library: Any, values: Any) -> Any:
    """The lowest bit that is set in any mantissa, or the one above the mantissa if none is."""
    if values.itemsize == 8:
        words = values.view(library.int64) | 1 << _FLOAT64_BITS
    else:
        words = values.view(library.int32) | 1 << _FLOAT32_BITS
    return (words & -words).min()


def _joined(
    blocks: list[_Block], dtype: str, shape: tuple[int, ...], samples: list[list[float]], tight_rtol: float
) -> Gap:
    finite, peak = sum(block.finite for block in blocks), max(block.peak for block in blocks)
    root = math.sqrt(finite or 1)
    norms = [math.hypot(*(block.norms[side] for block in blocks)) for side in (0, 1)]
    effective_size = 1.0
    if max(norms):
        effective_size = 1 / sum((block.fourth_norm / max(norms)) ** 4 for block in blocks)
    coarse, fine = sorted(max(block.bits[side] for block in blocks) for side in (0, 1))
    # One side that is coarser than any 16-bit float is an exact reference, such as ones.
    bits = coarse if coarse >= _BFLOAT16_BITS else fine
    return Gap(
        dtype=dtype,
        shape=shape,
        finite=finite,
        unmatched=sum(block.unmatched for block in blocks),
        bits=min(bits, round(-math.log2(epsilon(dtype)))),
        rms=[norm / root for norm in norms],
        peak=peak,
        effective_size=max(1.0, effective_size),
        samples=[[value if abs(value) <= peak else 0.0 for value in side] for side in samples],
        rms_error=math.hypot(*(block.error_norm for block in blocks)) / root,
        max_error=max(block.max_error for block in blocks),
        tight_rtol=tight_rtol,
        needed_atol=max(0.0, *(block.needed_atol for block in blocks)),
    )
