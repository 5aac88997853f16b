"""Adds instructions to the functions of a PTX module, for the instruments that rewrite code."""

import re
from collections.abc import Callable
from dataclasses import dataclass

_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_HEADER = re.compile(r"\.address_size\s+64")
# A definition, up to the brace that opens its body. A declaration ends in a semicolon.
_FUNCTION = re.compile(r'\.(entry|func)\b(?:[^{;]|(?<=");)*([{;])')
_BRACE = re.compile(r"[{}]")
_FILE = re.compile(r'\.file\s+(\d+)\s+"([^"]*)"')
# In a body: the line of source that follows, or an instruction. Labels and braces lie between them.
_STATEMENT = re.compile(
    r"\.loc\s+(?P<file>\d+)\s+(?P<line>\d+)[^\n]*"
    r"|\.[a-z][^;]*;"
    r"|[\w$%]+\s*:(?!:)"
    r"|(?:@(?P<guard>!?\s*[\w$%]+)\s+)?(?P<opcode>[a-z][\w.:]*)(?P<operands>[^;]*);"
)


@dataclass(frozen=True)
class Instruction:
    """One instruction, such as `@!%p1 ld.global.b32 %r1, [%rd1+4];`."""

    guard: str  # "!%p1"; empty if it always runs
    opcode: str  # "ld.global.b32"
    operands: str
    source: str  # "/src/ops.py:88"; empty without line information


# Gives the text to put before an instruction, and the text to put after it.
Surround = Callable[[Instruction], tuple[str, str]]


def rewrite(
    ptx: str, *, declarations: str, kernel_start: str, function_start: str, surround: Surround
) -> str:
    """The module with `declarations` at its top, a start in each body, and text around its instructions."""
    ptx = _COMMENT.sub(lambda match: match[1] or " ", ptx)
    ptx = _HEADER.sub(lambda match: f"{match[0]}\n{declarations}\n", ptx, count=1)
    files = dict(_FILE.findall(ptx))
    parts, done = [], 0
    while function := _FUNCTION.search(ptx, done):
        parts.append(ptx[done : function.end()])
        done = function.end()
        if function[2] == "{":
            end = _end_of_body(ptx, done)
            parts.append(kernel_start if function[1] == "entry" else function_start)
            parts.append(_surrounded(ptx[done:end], files, surround))
            done = end
    return "".join([*parts, ptx[done:]])


def _end_of_body(ptx: str, start: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(ptx, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    return len(ptx)


def _surrounded(body: str, files: dict[str, str], surround: Surround) -> str:
    source = ""

    def replacement(match: re.Match[str]) -> str:
        nonlocal source
        if match["file"] in files and match["line"] != "0":
            source = f"{files[match['file']]}:{match['line']}"
        if not match["opcode"]:
            return match[0]
        before, after = surround(
            Instruction(match["guard"] or "", match["opcode"], match["operands"], source)
        )
        return before + match[0] + after

    return _STATEMENT.sub(replacement, body)
