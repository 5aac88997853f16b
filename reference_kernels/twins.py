"""NumPy twins of the kernels in cuda/, with the same precision, two code paths and planted bugs."""

import os

import numpy as np


def planted(bug: str) -> bool:
    return os.environ.get("PLANT_BUG") == bug


def _add_atomically(parts: list[np.ndarray]) -> np.ndarray:
    """Add in an order that is new each time, as blocks that race do."""
    total = np.zeros_like(parts[0])
    for index in np.random.default_rng().permutation(len(parts)):
        total += parts[index]
    return total


def row_sums(x: np.ndarray, *, old_path: bool) -> np.ndarray:
    width = 256 if old_path else 32  # an atomic for each block, or for each warp
    parts = [x[:, start : start + width].sum(axis=1) for start in range(0, x.shape[1], width)]
    if old_path and planted("lost_block"):
        parts[-1][:] = 0
    return _add_atomically(parts)


def gemm(a: np.ndarray, b: np.ndarray, *, old_path: bool) -> np.ndarray:
    tile, splits = 16, 8
    tiles = np.arange(len(b)) // tile
    owner = tiles // (tiles[-1] // splits + 1) if old_path else tiles % splits
    c = _add_atomically([a[:, owner == split] @ b[owner == split] for split in range(splits)])
    if old_path and planted("tail_tile"):
        c[len(c) // tile * tile :] = 0
    return c


def softmax(x: np.ndarray, *, old_path: bool) -> np.ndarray:
    weights = np.exp(x - x.max(axis=1, keepdims=True))
    scale = 1.01 if old_path and planted("wrong_scale") else 1.0
    return weights * (scale / weights.sum(axis=1, keepdims=True))


def topk(scores: np.ndarray, *, k: int, old_path: bool) -> tuple[np.ndarray, np.ndarray]:
    bits = scores.view(np.uint16).astype(np.int32)
    keys = bits ^ np.where(bits & 0x8000, 0xFFFF, 0x8000)  # integers that sort as the scores do
    if old_path and planted("coarse_keys"):
        keys &= ~3
    if old_path:  # ties go to the right
        indices = np.argsort(keys, axis=1, kind="stable")[:, -k:]
    else:
        indices = np.argsort(-keys, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(scores, indices, axis=1), indices.astype(np.int32)
