"""ELF section tables, and the arch, kernels and register counts of a cubin.

Users' own interpreters import this module, so it and its package need only the standard library at import.
"""

import re
import struct
import sys
from typing import NamedTuple

from ..archs import Arch, built_for
from .errors import malformed, require_bytes
from .model import Contents, Version

MAGIC = b"\x7fELF"
HEADER_BYTES = 64
_RELOCATABLE, _EM_CUDA = 1, 190
_SYMTAB, _NOTE, _NOBITS, _CUDA_COMPAT = 2, 7, 8, 0x70000086
_CUDA_NOTE, _TOOL_NOTE = 1000, 2000
_FUNC, _ENTRY = 2, 0x10
_EXTENDED_INDEX = 0xFFFF
_SECTION = struct.Struct("<IIQQQQI20x")
_SYMBOL = struct.Struct("<IBBH16x")
_SEGMENT_HEADER_BYTES = 56
_SPECIFIC_IN_OLD_ABI, _SPECIFIC_IN_NEW_ABI = 0x800, 0x8  # the flag of an `a` target
_PLAUSIBLE_TOOLKITS = range(50, 500)  # CUDA 5.0 to 49.9
_NEW_ABI = 8  # Blackwell, and every arch from CUDA 13
_ARCH_SPECIFIC = b"\x02\x09\x01\x00"  # the first attribute of .nv.compat, in a cubin for an `a` target
_ATTRIBUTE = struct.Struct("<BBH")  # in .nv.info: a format, an attribute, and a value or its length
_SIZED_FORMAT, _REGISTER_COUNT = 4, 0x2F


class Section(NamedTuple):
    name_at: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


def is_cubin(data: bytes | memoryview) -> bool:
    return data[:4] == MAGIC and int.from_bytes(data[18:20], "little") == _EM_CUDA


def is_supported(data: bytes | memoryview) -> bool:
    """64-bit and little-endian, as on every platform that CUDA has."""
    return data[4:6] == b"\x02\x01"


class Elf:
    """A checked view of an ELF file that starts at `data[0]`. `end` follows the last byte read so far."""

    def __init__(self, data: memoryview) -> None:
        require_bytes("the ELF header", HEADER_BYTES, len(data))
        if data[:4] != MAGIC or not is_supported(data):
            raise malformed("not a 64-bit little-endian ELF file")
        self.data = data
        kind, self._version, segments_at, sections_at, self._flags = struct.unpack_from(
            "<H2xI8xQQI", data, 16
        )
        segment_size, segments, section_size, count, self._names = struct.unpack_from("<5H", data, 54)
        self.linked: bool = kind != _RELOCATABLE
        self._segments = (segments_at, segment_size, segments)
        self.end: int = max(HEADER_BYTES, segments_at + segment_size * segments)
        require_bytes("the ELF program header table", self.end, len(data))
        self.sections = self._read_sections(sections_at, section_size, count)

    def _read_sections(self, start: int, entry_size: int, count: int) -> list[Section]:
        if not start:
            return []
        if entry_size != _SECTION.size:
            raise malformed(f"ELF section headers of {entry_size} bytes")
        require_bytes("the ELF section table", start + entry_size * max(count, 1), len(self.data))
        first = Section(*_SECTION.unpack_from(self.data, start))  # holds the counts that overflow 16 bits
        if self._names == _EXTENDED_INDEX:
            self._names = first.link
        end = start + entry_size * (count or first.size)
        require_bytes("the ELF section table", end, len(self.data))
        self.end = max(self.end, end)
        return list(map(Section._make, _SECTION.iter_unpack(self.data[start:end])))

    def check_segments(self) -> None:
        """Notice the truncation of a file that has no section table at its end."""
        start, size, count = self._segments
        if size < _SEGMENT_HEADER_BYTES:
            return
        for index in range(count):
            offset, length = struct.unpack_from("<8xQ16xQ", self.data, start + index * size)
            if length:
                require_bytes("an ELF segment", offset + length, len(self.data))

    def body(self, section: Section) -> memoryview:
        if section.type == _NOBITS:
            return self.data[:0]
        require_bytes("an ELF section", section.offset + section.size, len(self.data))
        self.end = max(self.end, section.offset + section.size)
        return self.data[section.offset : section.offset + section.size]

    def _strings(self, index: int) -> bytes:
        if index >= len(self.sections):
            raise malformed(f"ELF string table {index} of {len(self.sections)} sections")
        return bytes(self.body(self.sections[index]))

    def named(self, name: bytes) -> list[Section]:
        if not self.sections:
            return []
        names = self._strings(self._names)
        return [section for section in self.sections if names.startswith(name + b"\0", section.name_at)]

    def _first(self, section_type: int) -> Section | None:
        return next((section for section in self.sections if section.type == section_type), None)

    def cubin_arch(self) -> Arch:
        if self.data[8] < _NEW_ABI:
            number = self._flags & 0xFF
            return built_for(number, "a" if number >= 90 and self._flags & _SPECIFIC_IN_OLD_ABI else "")
        number, compat = self._flags >> 8 & 0xFF, self._first(_CUDA_COMPAT)
        if self._flags & _SPECIFIC_IN_NEW_ABI or (compat and self.body(compat)[:4] == _ARCH_SPECIFIC):
            return built_for(number, "a")
        # An `f` cubin is the same code as a plain one, and only the assembler's command line tells.
        if b"-arch sm_%df " % number in bytes(self._note(_TOOL_NOTE)):
            return built_for(number, "f")
        return built_for(number, "")

    def _note(self, note_type: int) -> memoryview:
        notes = (self.body(section) for section in self.sections if section.type == _NOTE)
        return next((note for note in notes if note[8:12] == note_type.to_bytes(4, "little")), self.data[:0])

    def cubin_contents(self) -> Contents:
        if not is_cubin(self.data):
            raise malformed("an ELF file for the host, where a cubin should be")
        if not self.sections:
            raise malformed("a cubin with no sections")
        return Contents(self._kernels(), self._toolkit())

    def _kernels(self) -> frozenset[str]:
        table = self._first(_SYMTAB)
        if table is None:
            return frozenset()
        if table.size % _SYMBOL.size:
            raise malformed(f"a cubin's symbol table of {table.size} bytes")
        strings = self._strings(table.link)
        starts = {
            name_at
            for name_at, info, other, section in _SYMBOL.iter_unpack(self.body(table))
            if other & _ENTRY and info & 0xF == _FUNC and section
        }
        names, budget = [], 2 * len(strings)  # names that overlap could otherwise take quadratic space
        for start in starts:
            end = strings.find(b"\0", start)
            budget -= end - start
            if end <= start or budget < 0:
                raise malformed("a kernel's name is not in the cubin's string table")
            names.append(sys.intern(strings[start:end].decode(errors="replace")))
        return frozenset(names)

    def symbol_name(self, index: int) -> str:
        table = self._first(_SYMTAB)
        if table is None:
            raise malformed("a cubin with no symbol table")
        start = _SYMBOL.unpack_from(self.body(table), index * _SYMBOL.size)[0]
        strings = self._strings(table.link)
        return strings[start : strings.index(0, start)].decode(errors="replace")

    def _toolkit(self) -> Version | None:
        number = self._version  # 124 for CUDA 12.4, in the old ABI
        if self.data[8] >= _NEW_ABI:
            number = int.from_bytes(self._note(_CUDA_NOTE)[28:30], "little")
        if number in _PLAUSIBLE_TOOLKITS:
            return number // 10, number % 10
        # CUDA 12's Blackwell cubins have it only in the assembler's banner.
        banner = re.search(rb"release (\d{1,2})\.(\d{1,2}),", self._note(_TOOL_NOTE))
        if banner:
            return int(banner[1]), int(banner[2])
        return None


def registers(cubin: bytes) -> dict[str, int]:
    """How many registers each thread of a kernel uses, by the kernel's symbol."""
    elf = Elf(memoryview(cubin))
    found = {}
    for section in elf.named(b".nv.info"):
        attributes = elf.body(section)
        position = 0
        while position < len(attributes):
            form, attribute, length = _ATTRIBUTE.unpack_from(attributes, position)
            position += _ATTRIBUTE.size
            if form != _SIZED_FORMAT:
                continue
            if attribute == _REGISTER_COUNT:
                symbol, used = struct.unpack_from("<II", attributes, position)
                found[elf.symbol_name(symbol)] = used
            position += length
    return found


def registers_line(cubin: bytes) -> str:
    """A comment to start PTX with. The probe reads it, since only a launch says how many threads there are."""
    used = "".join(f" {kernel}={count}" for kernel, count in registers(cubin).items())
    return f"// registers:{used}\n"
