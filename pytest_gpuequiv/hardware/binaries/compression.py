"""The two codecs that fatbins use.

Importing pyarrow takes longer than listing a large library, so the system's libraries are tried first.
"""

import ctypes
import functools
import mmap
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from typing import Literal

from .errors import malformed

Codec = Literal["zstd", "lz4"]
# (packed, address of the output, its size) -> the size written; an error gives no valid size
Decoder = Callable[[bytes, int, int], int]

_LAZY_FROM_BYTES = 32 << 20  # a size that a damaged header made up then costs no memory


@functools.cache
def system_decoder(codec: Codec) -> Decoder | None:
    try:
        if codec == "zstd":
            signature = ctypes.CFUNCTYPE(c_size_t, c_void_p, c_size_t, c_char_p, c_size_t)
            zstd = signature(("ZSTD_decompress", ctypes.CDLL("libzstd.so.1")))
            return lambda packed, address, size: int(zstd(address, size, packed, len(packed)))
        signature = ctypes.CFUNCTYPE(c_int, c_char_p, c_void_p, c_int, c_int)
        lz4 = signature(("LZ4_decompress_safe", ctypes.CDLL("liblz4.so.1")))
        return lambda packed, address, size: int(lz4(packed, address, len(packed), size))
    except (OSError, AttributeError):
        return None


def decompress(codec: Codec, packed: memoryview, size: int) -> memoryview:
    """Exactly `size` bytes. No more are ever written, whatever the stream claims."""
    decoder = system_decoder(codec)
    if size and packed:
        data = _with_system(decoder, packed, size) if decoder else _with_pyarrow(codec, packed, size)
        if data is not None:
            return data
    raise malformed(f"its {codec} data does not decompress to {size:,} bytes")


def _with_system(decoder: Decoder, packed: memoryview, size: int) -> memoryview | None:
    output = mmap.mmap(-1, size) if size >= _LAZY_FROM_BYTES else bytearray(size)
    written = decoder(bytes(packed), ctypes.addressof(ctypes.c_char.from_buffer(output)), size)
    return memoryview(output) if written == size else None


def _with_pyarrow(codec: Codec, packed: memoryview, size: int) -> memoryview | None:
    import pyarrow

    def attempt(room: int) -> memoryview | None:
        try:
            return memoryview(pyarrow.decompress(packed, room, "lz4_raw" if codec == "lz4" else codec)).cast(
                "B"
            )
        except (OSError, pyarrow.ArrowException):
            return None

    # pyarrow does not say when an LZ4 block comes out short. One of the right size overflows a byte less.
    return None if codec == "lz4" and attempt(size - 1) is not None else attempt(size)
