"""Stands in for a user's CUDA code, on the mock driver. As a script: mock_gpu.py [IMAGE] [--unchecked]."""

import ctypes
import os
import struct
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

EVERYWHERE = "FAT sm80 sm90 sm100 sm120 ptx80"
CUBIN = "\x7fELF".ljust(64)
PTX = ".version 7.0\n.target sm_75\n"  # on any stand-in, it runs as on that card


def cuda():
    library = ctypes.CDLL("libcuda.so.1")
    if library.cuInit(0) == 3:
        raise RuntimeError("CUDA error: initialization error")
    if library.cuDevicePrimaryCtxRetain(None, 0):
        raise RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable")
    return library


def launch(image=EVERYWHERE, name="kernel", *, check=True, grid=(1, 1, 1), shared=0, stream=None):
    """Returns whether the kernel ran."""
    library, module, function = cuda(), ctypes.c_void_p(), ctypes.c_void_p()
    if code := library.cuModuleLoadData(ctypes.byref(module), os.fsencode(image)):
        if check:
            words = {
                209: "no kernel image is available for execution",
                223: "PTX JIT compilation was disabled",
            }
            raise RuntimeError(f"CUDA error: {words[code]}")
        return False
    library.cuModuleGetFunction(ctypes.byref(function), module, name.encode())
    library.cuLaunchKernel(function, *grid, 1, 1, 1, shared, stream, None, None)
    return True


def launch_unchecked(image):
    """As `kernel<<<1, 1>>>()` and a copy back, with no check of either."""
    cuda().mock_runtime_launch(image.encode())
    copy_back()


def copy_back():
    cuda().cuMemcpyDtoH_v2(ctypes.create_string_buffer(1), b"x", ctypes.c_size_t(1))


def new_stream():
    stream = ctypes.c_void_p()
    cuda().cuStreamCreate(ctypes.byref(stream), 0)
    return stream


def empty(count, stream=None):
    """Fresh device memory as a float32 array. With a stream, it comes from that stream's pool."""
    import numpy as np

    pointer, size = ctypes.POINTER(ctypes.c_float)(), ctypes.c_size_t(4 * count)
    if stream:
        cuda().cuMemAllocAsync(ctypes.byref(pointer), size, stream)
    else:
        cuda().cuMemAlloc_v2(ctypes.byref(pointer), size)
    return np.ctypeslib.as_array(pointer, (count,))


def free(array):
    cuda().cuMemFree_v2(ctypes.c_void_p(array.ctypes.data))


@contextmanager
def captured(stream):
    """Captures the block's work on that stream, and gives the function that replays it."""
    graph, executable = ctypes.c_void_p(), ctypes.c_void_p()
    cuda().cuStreamBeginCapture_v2(stream, 0)
    yield lambda: cuda().cuGraphLaunch(executable, None)
    cuda().cuStreamEndCapture(stream, ctypes.byref(graph))
    cuda().cuGraphInstantiateWithFlags(ctypes.byref(executable), graph, 0)


def build_library(path, images):
    """Builds a library around a fatbin of empty images, such as "sm90 ptx80"."""
    body = b""
    for image in images.split():
        kind, arch = (1, image[3:]) if image.startswith("ptx") else (2, image[2:])
        body += struct.pack("<HHIQ12xI32x", kind, 0x101, 64, 0, int(arch))
    build_around(path, struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body)


def build_around(path, fatbin):
    source = Path(__file__).with_name("library.c")
    flags = ["-std=gnu17", "-shared", "-fPIC", f"-DBYTES={','.join(map(str, fatbin))}"]
    subprocess.check_call(["cc", *flags, source, "-ldl", "-o", path])


def launch_from(path, name="kernel", shared=0):
    """Launches a kernel of such a library. Returns the image that the driver chose."""
    cuda()
    if ctypes.CDLL(str(path)).launch(name.encode(), shared):
        raise RuntimeError("CUDA error: no kernel image is available for execution")
    return (ctypes.c_char * 16).in_dll(cuda(), "mock_chosen").value.decode()


def delays_of(kernel):
    """The seed, and the masks for blocks and for warps, that the mode `races` last gave a kernel."""
    words = ctypes.POINTER(ctypes.c_uint32)()
    cuda().cuModuleGetGlobal_v2(ctypes.byref(words), None, kernel.encode(), b"gpuequiv_delays")
    return words[:3]


def fault():
    """As a kernel does: the launch succeeds, and the next synchronisation fails."""
    launch()
    ctypes.c_int.in_dll(cuda(), "mock_fault").value = 700


if __name__ == "__main__":
    launch(*[text for text in sys.argv[1:] if not text.startswith("--")], check="--unchecked" not in sys.argv)
    print("done")
