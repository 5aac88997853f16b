"""The program that native/rewriting.c runs: finds the PTX in some device code, and has an instrument rewrite it.

Its arguments are the rewriting function, the driver's CUDA version, the image's file and the file to write.
That file is left empty if the image has no PTX that this driver can load.
"""

import pkgutil
import re
import sys
from pathlib import Path

from ..hardware.archs import cuda_for_isa
from ..hardware.binaries import UnreadableBinary, elf, fatbin, ptx

# Relocatable code calls functions of other modules. Only these come from the driver itself.
_LINKED_CALL = re.compile(
    r"\.extern\s+\.func\s*+(?:\([^)]*\)\s*+)?+(?!(?:vprintf|malloc|free|__assertfail)\b)"
)
_FATBIN_ENTRY = (b"\1\0", b"\2\0")  # the kind: PTX, or a cubin


def unpacked(image: bytes) -> bytes:
    """The code in a fatbin's entry. Any other image is that already."""
    return bytes(fatbin.payload_of(memoryview(image))) if image.startswith(_FATBIN_ENTRY) else image


def ptx_in(image: bytes) -> str:
    """The PTX of a fatbin's entry, a cubin or a PTX file; empty if it has none."""
    image = unpacked(image)
    if elf.is_cubin(image):
        # A cubin that was built with line information, as Triton's are, holds its PTX with a zero after each line.
        cubin = elf.Elf(memoryview(image))
        sections = cubin.named(b".nv_debug_ptx_txt")
        image = bytes(cubin.body(sections[0])).replace(b"\0", b"\n") if len(sections) == 1 else b""
    return image.rstrip(b"\0").decode(errors="replace")


def can_load(text: str, cuda: int) -> bool:
    """Whether a driver for that version of CUDA, such as 12080, can compile this PTX by itself."""
    _, isa = ptx.header(ptx.code_of(text.encode()))
    return divmod(cuda // 10, 100) >= cuda_for_isa(isa) and not _LINKED_CALL.search(text)


def main(rewriter: str, cuda: str, source: str, output: str) -> None:
    image = Path(source)
    try:
        text = ptx_in(image.read_bytes())
        is_usable = ".entry" in text and can_load(text, int(cuda))
    except UnreadableBinary:
        is_usable = False
    image.write_text(pkgutil.resolve_name(rewriter)(text) if is_usable else "", encoding="utf-8")
    image.replace(output)  # whole, since another process may be waiting for the same file


if __name__ == "__main__":
    main(*sys.argv[1:])
