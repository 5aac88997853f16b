"""The two codecs that fatbins use."""

from typing import Literal

from .errors import malformed

Codec = Literal["zstd", "lz4"]


def decompress(codec: Codec, packed: memoryview, size: int) -> memoryview:
    """At most `size` bytes, whatever the stream claims."""
    import pyarrow

    try:
        return memoryview(pyarrow.decompress(packed, size, "lz4_raw" if codec == "lz4" else codec)).cast("B")
    except (OSError, pyarrow.ArrowException):
        raise malformed(f"its {codec} data does not decompress to {size:,} bytes") from None
