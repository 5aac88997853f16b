"""A Gluon kernel for sm100 alone. Triton aborts on it for any other arch."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell


@gluon.jit
def through_tensor_memory(values, COLUMNS: gl.constexpr):
    in_memory: gl.constexpr = blackwell.TensorMemoryLayout([128, 64], 1)
    tiles = blackwell.allocate_tensor_memory(gl.float32, [COLUMNS // 64, 128, 64], in_memory)
    layout: gl.constexpr = gl.BlockedLayout([1, 64], [32, 1], [4, 1], [0, 1])
    rows, columns = gl.arange(0, 128, gl.SliceLayout(1, layout)), gl.arange(0, 64, gl.SliceLayout(0, layout))
    for index in range(COLUMNS // 64):
        at = values + rows[:, None] * COLUMNS + index * 64 + columns[None, :]
        tiles.index(index).store(gl.load(at))
        gl.store(at, tiles.index(index).load(layout) * 2)
