"""The program that images.c runs, to make PTX for this GPU from code that was built for the card.

Its arguments are an action with this GPU's arch, as in "port:90"; the driver's CUDA version; the image's file; and
the file to write. That file is left empty if the action cannot be done.
"""

import re
import sys
from pathlib import Path

from ...hardware.binaries import UnreadableBinary, elf, ptx
from ...hardware.porting import ported
from ...probe.rewriter import can_load, ptx_in, unpacked

_STUBS = ".version 7.0\n.target sm_70\n.address_size 64\n"
_RESERVED_SHARED, _FIRST_THAT_COUNTS_IT = 1024, 90  # a cubin's figure includes what the driver keeps


def port(image: bytes, host: int, cuda: int) -> str:
    """The image's own PTX, rewritten for this GPU."""
    text = ptx_in(image)
    if ".entry" not in text or not can_load(text, cuda):
        return ""
    return _registers_line(image) + ported(text, host)


def stub(image: bytes, host: int, cuda: int) -> str:
    """Kernels with the same names and static shared memory, which do nothing."""
    if elf.is_cubin(image):
        cubin = elf.Elf(memoryview(image))
        shared = {name: _static_shared(cubin, name) for name in sorted(cubin.cubin_contents().kernels)}
    else:
        shared = dict.fromkeys(sorted(ptx.contents(ptx.code_of(image)).kernels), 0)
    kernels = []
    for name, size in shared.items():
        body = f".shared .b8 held[{size}]; st.volatile.shared.u8 [held], 0;" if size else ""
        if re.fullmatch(r"[\w$]+", name):
            kernels.append(f".visible .entry {name}() {{ {body} ret; }}\n")
    return _registers_line(image) + _STUBS + "".join(kernels)


def _static_shared(cubin: elf.Elf, kernel: str) -> int:
    size = sum(section.size for section in cubin.named(f".nv.shared.{kernel}".encode()))
    if cubin.cubin_arch().number >= _FIRST_THAT_COUNTS_IT:
        return max(size - _RESERVED_SHARED, 0)
    return size


def _registers_line(image: bytes) -> str:
    return elf.registers_line(image) if elf.is_cubin(image) else ""


def main(argument: str, cuda: str, source: str, output: str) -> None:
    action, _, host = argument.partition(":")
    file = Path(source)
    try:
        text = {"port": port, "stub": stub}[action](unpacked(file.read_bytes()), int(host), int(cuda))
    except UnreadableBinary:
        text = ""
    file.write_text(text, encoding="utf-8")
    file.replace(output)  # whole, since another process may be waiting for the same file


if __name__ == "__main__":
    main(*sys.argv[1:])
