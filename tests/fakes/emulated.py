"""Runs the package's own kernels on the CPU, behind a mock driver whose device memory is the host's."""

import ctypes
import functools
import re
import shutil
import subprocess
import sys
import tempfile
import types
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from pytest_gpuequiv.compare.cuda import runtime
from pytest_gpuequiv.hardware import driver, nvrtc

_FLAGS = "-std=c++20 -O1 -w -shared -fPIC -fno-strict-aliasing -U_FORTIFY_SOURCE -x c++ - -include"
_ASSEMBLY = {
    r'asm\("cvt\.f32\.f16.*': "value = cpu::bits<_Float16>(bits);",
}


class MockDeviceArray:
    """As much of a CuPy array as the checks use. It counts the elements that come to the host."""

    fetched = 0

    def __init__(self, array):
        self._array, self.data = array, types.SimpleNamespace(ptr=array.ctypes.data)
        self.shape, self.strides, self.dtype, self.itemsize = (
            array.shape,
            array.strides,
            array.dtype,
            array.itemsize,
        )

    def __getitem__(self, index):
        return MockDeviceArray(np.asarray(self._array[index]))

    def transpose(self, axes):
        return MockDeviceArray(self._array.transpose(axes))

    def swapaxes(self, first, second):
        return MockDeviceArray(self._array.swapaxes(first, second))

    def get(self, order):
        MockDeviceArray.fetched += self._array.size
        return self._array.copy(order)


class _Module:
    def __init__(self, source, options):
        for assembly, plain in _ASSEMBLY.items():
            source = re.sub(assembly, plain, source)
        for name in set(re.findall(r"gpuequiv_\w+(?=\()", source)):
            source += (
                f'extern "C" bool run_{name}(unsigned n, void** p) {{ return cpu::launch({name}, n, p); }}\n'
            )
        with tempfile.TemporaryDirectory() as folder:
            header, library = Path(__file__).with_name("cuda_on_cpu.h"), f"{folder}/kernels.so"
            subprocess.run(
                ["g++", *options, *_FLAGS.split(), header, "-o", library], input=source.encode(), check=True
            )
            self._library = ctypes.CDLL(library)

    def prepared(self, *arguments):
        return functools.partial(self.launch, *arguments)

    def launch(self, kernel, grid, block, *arguments):
        function = getattr(self._library, f"run_{kernel}")
        function.restype = ctypes.c_bool
        pointers = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        assert list(block) == [runtime.THREADS] and grid[0] > 0
        assert function(grid[0], pointers), "the threads of a block deadlocked"


@functools.cache
def _load_module(source, device, options=()):
    return _Module(source, options)


def _call(allocations, largest, function, *arguments):
    values = [getattr(each, "value", each) for each in arguments]
    if function == "cuMemAlloc_v2" and values[1] > largest:
        raise driver.DriverError("cuMemAlloc_v2 failed with CUDA_ERROR_OUT_OF_MEMORY (2)", 2)
    if function.startswith("cuMemAlloc"):
        memory = np.full(values[1], 0xAB, np.uint8)
        arguments[0]._obj.value = memory.ctypes.data
        allocations[memory.ctypes.data] = memory
    elif function.startswith("cuMemcpy"):
        ctypes.memmove(*values[:3])
    elif function.startswith("cuMemset"):
        ctypes.memset(*values)


@contextmanager
def emulated_device(largest=1 << 62):
    """Inside it, a `MockDeviceArray` is judged by the kernels. `largest` is the most bytes of one allocation."""
    if not shutil.which("g++"):
        pytest.skip("emulating the kernels needs g++")
    nothing = types.SimpleNamespace(
        **dict.fromkeys(("cuCtxPopCurrent_v2", "cuDevicePrimaryCtxRelease_v2", "cuMemFree_v2"), lambda _: 0)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", types.SimpleNamespace(ndarray=MockDeviceArray))
        patch.setattr(driver, "call", functools.partial(_call, {}, largest))
        patch.setattr(driver, "_library", lambda: nothing)
        patch.setattr(nvrtc, "load_module", _load_module)
        patch.setattr(runtime, "_scratches", {})
        runtime.load.cache_clear()
        try:
            yield
        finally:
            runtime.load.cache_clear()
