"""The target, ISA version and kernels of a PTX module."""

import codecs
import re

from ..archs import Arch, built_for
from .errors import UnreadableBinary, malformed
from .model import Contents, Version

_NOT_CODE = re.compile(rb'//[^\r\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"?', re.DOTALL)
_HEAD = re.compile(rb"\s*\.version\s+(\d{1,2})\.(\d{1,2})\s+\.target\s+(?:sm|compute)_(\d{2,3})([af]?)\b")
_ENTRY = re.compile(rb"\.entry\s+([\w$%]+)[^{;]*([{;]?)")  # a declaration ends in a semicolon
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def code_of(text: bytes) -> bytes:
    """The text without comments and strings, however an editor saved it."""
    if encoding := next((name for mark, name in _MARKS.items() if text.startswith(mark)), None):
        text = text.decode(encoding, errors="replace").encode()
    return _NOT_CODE.sub(b" ", text) if b"/" in text else text


def starts_module(text: bytes) -> bool:
    return code_of(text).lstrip().startswith(b".version")


def header(code: bytes) -> tuple[Arch, Version]:
    if not (match := _HEAD.match(code)):
        raise malformed("PTX that does not begin with .version and .target")
    return built_for(int(match[3]), match[4].decode()), (int(match[1]), int(match[2]))


def contents(code: bytes) -> Contents:
    header(code)
    entries = _ENTRY.findall(code)
    if code.count(b"{") > code.count(b"}") or not all(end for _, end in entries):
        raise UnreadableBinary("truncated: the PTX ends inside a function")
    return Contents(frozenset(name.decode() for name, end in entries if end == b"{"))
