"""Kernel names as people write them, and the ignore list."""

import re
from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

_LENGTH = re.compile(r"L?([1-9]\d{0,3})")  # L marks a static function
_STATIC_PREFIX = re.compile(r"__nv_static_(\d{1,4})_")  # -rdc puts the file's id, of this length, in front
_UNNAMED = ("_GLOBAL__N", "_INTERNAL_")  # start the namespaces that a compiler makes up for one file


@lru_cache(maxsize=1 << 16)
def plain_name(symbol: str) -> str:
    """`ns::gemm` for the symbol of any `ns::gemm<...>(...)`. Other symbols stay as they are."""
    mangled = symbol
    prefix = _STATIC_PREFIX.match(symbol)
    if prefix:
        mangled = symbol[prefix.end() + int(prefix[1]) + 1 :]
    if not mangled.startswith("_Z"):
        return mangled or symbol
    nested = mangled.startswith("_ZN")
    parts: list[str] = []
    position = len("_Z") + nested
    if mangled.startswith("St", position):
        parts.append("std")
        position += len("St")
    first_name = len(parts)
    while (match := _LENGTH.match(mangled, position)) and (nested or len(parts) == first_name):
        position = match.end() + int(match[1])
        parts.append(mangled[match.end() : position])
    return "::".join(part for part in parts if not part.startswith(_UNNAMED)) or symbol


def printable(text: str) -> str:
    """A name from a file, with nothing in it that a terminal would obey."""
    return text.translate({ord(char): ascii(char)[1:-1] for char in set(text) if not char.isprintable()})


def name_some(symbols: Iterable[str], width: int = 72) -> str:
    """Such as "ns::gemm (×56), scale, and 3 more": instances of one template are counted, not listed."""
    counts = Counter(map(plain_name, set(symbols)))
    shown: list[str] = []
    rest = counts.total()
    for name, count in sorted(counts.items()):
        width -= len(name) + 2
        if shown and width < 0:
            break
        shown.append(f"{name} (×{count:,})" if count > 1 else name)
        rest -= count
    if rest:
        shown.append(f"and {rest:,} more")
    return printable(", ".join(shown))


def is_ignored(patterns: Iterable[str], symbol: str, source: str) -> bool:
    """Whether a shell pattern matches the kernel's symbol or plain name, or the name of its file."""
    plain = plain_name(symbol)
    files = [part.rpartition("/")[2] for part in source.removesuffix(")").split("(")]
    names = {symbol, plain, plain.rpartition("::")[2], *files}
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)
