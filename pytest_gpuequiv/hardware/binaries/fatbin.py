"""Walks fatbin containers by their headers alone. NVIDIA does not document the format."""

import struct
from functools import partial

from ..archs import built_for
from . import ptx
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
# Bits of an entry's flags, and what each stands for: pyarrow's name of a codec, or the suffix of an arch.
_CODECS = {0x8000: "zstd", 0x2000: "lz4_raw"}
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_PLAUSIBLE_ARCHS = range(10, 1000)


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
        require_within("bytes of device code, decompressed", self._unpacked, MAX_UNPACKED_BYTES)
        return tuple(images), end

    def _count_header(self) -> None:
        self._headers += 1
        require_within("fatbin headers", self._headers, MAX_HEADERS)

    def _entry(self, data: memoryview, start: int, limit: int) -> tuple[Image, int]:
        self._count_header()
        if start + _ENTRY.size > limit:
            raise malformed(f"the fatbin entry at byte {start:,} does not fit its container")
        code, header, padded, packed, minor, major, number, flags, unpacked = _ENTRY.unpack_from(data, start)
        codec = _flagged(_CODECS, flags)
        end = start + header + padded
        if header < _ENTRY.size or end > limit or (codec and packed > padded):
            raise malformed(f"the fatbin entry at byte {start:,} does not fit its container")
        kind = _KINDS.get(code, "other")
        if kind != "other" and number not in _PLAUSIBLE_ARCHS:
            raise malformed(f"the fatbin entry at byte {start:,} is for arch {number}")
        payload, size = data[start + header : end], padded
        if codec:
            payload, size = payload[:packed], unpacked
        require_within("bytes in one image", size, MAX_IMAGE_BYTES)
        load = partial(_contents, f"{self._source}, image at byte {start:,}", kind, payload, codec, size)
        isa = (major, minor) if kind == "ptx" else None
        return Image(kind, built_for(number, _flagged(_SUFFIXES, flags)), size, load, isa, codec), end


def payload_of(entry: memoryview) -> memoryview:
    """The code in one entry of a container that a process has loaded, decompressed."""
    _, header, padded, packed, *_, flags, unpacked = _ENTRY.unpack_from(entry)
    codec = _flagged(_CODECS, flags)
    if codec:
        return decompress(codec, entry[header : header + packed], unpacked)
    return entry[header : header + padded]


def _flagged(meanings: dict[int, str], flags: int) -> str:
    return next((meaning for bit, meaning in meanings.items() if flags & bit), "")


def _contents(place: str, kind: Kind, payload: memoryview, codec: str, size: int) -> Contents:
    if kind not in ("cubin", "ptx"):
        return Contents()
    with blaming(place):
        if codec:
            payload = decompress(codec, payload, size)
        if kind == "cubin":
            return Elf(payload).cubin_contents()
        return ptx.contents(ptx.code_of(bytes(payload)))


def decompress(codec: str, packed: memoryview, size: int) -> memoryview:
    """Exactly `size` bytes. No more are ever written, whatever the stream claims."""
    import pyarrow  # a slow import, which uncompressed code does not need

    def into(room: int) -> memoryview | None:
        try:
            return memoryview(pyarrow.decompress(packed, room, codec)).cast("B")
        except (OSError, pyarrow.ArrowException):
            return None

    # pyarrow does not say when an LZ4 block comes out short. One of the right size overflows a byte less.
    if size and packed and (codec == "zstd" or into(size - 1) is None) and (data := into(size)):
        return data
    raise malformed(f"its {codec.removesuffix('_raw')} data does not decompress to {size:,} bytes")
