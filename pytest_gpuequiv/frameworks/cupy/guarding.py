"""Lets the mode `bounds` move the blocks that CuPy's pool hands out."""

import ctypes
import sys
from typing import Any

from ...probe.inside import library


class _MovedBlock:
    """Keeps the pool's own block for as long as the program uses the other."""

    def __init__(self, probe: ctypes.CDLL, original: Any, address: int) -> None:
        self._move_back, self._original, self._address = probe.gpuequiv_move_back, original, address

    def __del__(self) -> None:
        self._move_back(self._address)


def install() -> None:
    probe = library()
    if probe is None:
        return
    probe.gpuequiv_move.argtypes = ctypes.c_uint64, ctypes.c_size_t, ctypes.c_void_p
    probe.gpuequiv_move.restype = ctypes.c_uint64
    probe.gpuequiv_move_back.argtypes = (ctypes.c_uint64,)
    cuda = sys.modules["cupy"].cuda
    allocate = cuda.get_allocator()

    def allocate_and_move(size: int) -> Any:
        block = allocate(size)
        address = probe.gpuequiv_move(block.ptr, size, cuda.get_current_stream().ptr)
        if address == block.ptr:
            return block
        memory = cuda.UnownedMemory(address, size, _MovedBlock(probe, block, address), block.device_id)
        return cuda.MemoryPointer(memory, 0)

    cuda.set_allocator(allocate_and_move)
