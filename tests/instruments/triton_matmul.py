"""A Triton matmul that can use clusters, or tensor descriptors and warp specialisation."""

import triton
import triton.language as tl


@triton.jit
def matmul(a, b, c, size, DESCRIBED: tl.constexpr):
    total = tl.zeros((128, 128), tl.float32)
    rows, depth = tl.arange(0, 128), tl.arange(0, 64)
    if DESCRIBED:
        left = tl.make_tensor_descriptor(a, [128, size], [size, 1], [128, 64])
        right = tl.make_tensor_descriptor(b, [size, 128], [128, 1], [64, 128])
        for k in tl.range(0, size, 64, warp_specialize=True):
            total = tl.dot(left.load([0, k]), right.load([k, 0]), total)
    else:
        for k in range(0, size, 64):
            left = tl.load(a + rows[:, None] * size + k + depth)
            total = tl.dot(left, tl.load(b + (k + depth[:, None]) * 128 + rows), total)
    tl.store(c + rows[:, None] * 128 + rows, total)


def compile_matmul(target, described=False, **options):
    signature = {"a": "*fp16", "b": "*fp16", "c": "*fp32", "size": "i32", "DESCRIBED": "constexpr"}
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(4)}
    source = triton.compiler.ASTSource(matmul, signature, {"DESCRIBED": described}, aligned)
    return triton.compile(source, target, options)
