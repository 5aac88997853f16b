"""Walks fatbin containers by their headers alone. NVIDIA does not document the format."""

import struct
from functools import partial

from ..archs import built_for
from . import ptx
from .compression import Codec, decompress
from .elf import Elf
from .errors import (
    MAX_HEADERS,
    MAX_IMAGE_BYTES,
    MAX_UNPACKED_BYTES,
    blaming,
    malformed,
    require_bytes,
    require_within,
)
from .model import Contents, Image, Kind

MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)  # with the version and the header's size
_CONTAINER = struct.Struct("<8sQ")
# kind, header size, padded payload size, compressed size, minor, major, arch, flags, decompressed size
_ENTRY = struct.Struct("<H2xIQI4xHHI8xQ8xQ")
_KINDS: dict[int, Kind] = {1: "ptx", 2: "cubin", 8: "lto"}
_LZ4, _ZSTD, _ARCH_SPECIFIC, _FAMILY = 0x2000, 0x8000, 0x100000, 0x200000


class Walker:
    """Reads the containers of one file, and holds their sum to the limits."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._headers = self._unpacked = 0

    def container(self, data: memoryview, start: int) -> tuple[tuple[Image, ...], int]:
        """The images of the container at `start`, and where it ends."""
        require_bytes("a fatbin header", start + _CONTAINER.size, len(data))
        magic, size = _CONTAINER.unpack_from(data, start)
        if magic != MAGIC:
            raise malformed(f"no fatbin header at byte {start:,}")
        position, end = start + _CONTAINER.size, start + _CONTAINER.size + size
        require_bytes("a fatbin", end, len(data))
        self._count_header()
        images = []
        while position < end:
            image, position = self._entry(data, position, end)
            images.append(image)
        self._unpacked += sum(image.size for image in images)
        _check_sizes(images, self._unpacked)
        return tuple(images), end

    def _count_header(self) -> None:
        self._headers += 1
        require_within("fatbin headers", self._headers, MAX_HEADERS)

    def _entry(self, data: memoryview, start: int, limit: int) -> tuple[Image, int]:
        self._count_header()
        if start + _ENTRY.size > limit:
            raise malformed(f"the fatbin entry at byte {start:,} does not fit its container")
        code, header, padded, packed, minor, major, number, flags, unpacked = _ENTRY.unpack_from(data, start)
        codec: Codec | None = "zstd" if flags & _ZSTD else "lz4" if flags & _LZ4 else None
        end = start + header + padded
        if header < _ENTRY.size or end > limit or (codec and packed > padded):
            raise malformed(f"the fatbin entry at byte {start:,} does not fit its container")
        kind = _KINDS.get(code, "other")
        if kind != "other" and not 10 <= number < 1000:
            raise malformed(f"the fatbin entry at byte {start:,} is for arch {number}")
        arch = built_for(number, "a" if flags & _ARCH_SPECIFIC else "f" if flags & _FAMILY else "")
        payload = data[start + header : start + header + packed if codec else end]
        size = unpacked if codec else padded
        place = f"{self._source}, image at byte {start:,}"
        load = partial(_contents, place, kind, payload, codec, size)
        return Image(kind, arch, size, load, (major, minor) if kind == "ptx" else None), end


def _check_sizes(images: list[Image], total: int) -> None:
    require_within("bytes in one image", max((image.size for image in images), default=0), MAX_IMAGE_BYTES)
    require_within("bytes of device code, decompressed", total, MAX_UNPACKED_BYTES)


def _contents(place: str, kind: Kind, payload: memoryview, codec: Codec | None, size: int) -> Contents:
    if kind not in ("cubin", "ptx"):
        return Contents()
    with blaming(place):
        data = decompress(codec, payload, size) if codec else payload
        return Elf(data).cubin_contents() if kind == "cubin" else ptx.contents(ptx.code_of(bytes(data)))
