"""The kernels compile without a GPU. tests/gpu/test_device_compare.py runs them."""

import pytest

from pytest_gpuequiv.compare.cuda.runtime import Operand, kernel_source
from pytest_gpuequiv.hardware.libraries import find_library
from pytest_gpuequiv.hardware.nvrtc import compile_cubin

needs_nvrtc = pytest.mark.skipif(find_library("nvrtc") is None, reason="needs NVRTC")


@needs_nvrtc
@pytest.mark.parametrize(("arch", "real"), [(75, "float"), (100, "double")])
def test_the_passes_compile(arch, real):
    macros = f"ACTUAL=bfloat16 EXPECTED=float32 REAL={real} COMPLEX=0 MASKED=0 READING=PACKED DEPTH=1"
    cubin = compile_cubin(kernel_source("close.cu"), arch, tuple(f"-D{macro}" for macro in macros.split()))
    assert b"gpuequiv_sums" in cubin and b"gpuequiv_errors" in cubin
    assert b"gpuequiv_census" in compile_cubin(kernel_source("census.cu"), arch, (f"-DREAL={real}",))


@needs_nvrtc
@pytest.mark.parametrize("bits", ["i8", "i16", "i32", "i64"])
def test_the_topk_kernels_compile(bits):
    assert b"gpuequiv_topk_picks" in compile_cubin(kernel_source("topk.cu"), 90, (f"-DBITS={bits}",))


@needs_nvrtc
def test_the_byte_kernels_compile():
    assert b"gpuequiv_gather" in compile_cubin(kernel_source("bytes.cu"), 90)


def test_axes_that_follow_each_other_in_memory_are_merged():
    assert Operand.of(0, (2, 1, 3, 4), (12, 99, 4, 1)).contiguous
    sliced = Operand.of(0, (2, 3, 4), (24, 8, 1))
    assert (sliced.shape[: sliced.axes], sliced.strides[: sliced.axes]) == ([4, 6], [1, 8])
