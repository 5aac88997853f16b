"""Rewrites PTX so that a kernel holds each global address against its block, and says where it went astray.

pinpoint.c sets `gpuequiv_bounds`: the arena's address, that of a table with each page's block, that of the report,
and a count of stray accesses. Until then they are zero, and nothing is checked.

A stray access is left out, so that the process survives for the next test that needs it.
"""

import itertools
import re

from ...probe.ptx_text import Instruction, rewrite

_DECLARATIONS = ".global .align 8 .u64 gpuequiv_bounds[4];"
_MOST_STRAYS = 1 << 22  # then the kernel is ended, since it may be waiting for an access that was left out
_VERBS = {"ld": "read", "ldu": "read", "st": "write", "atom": "write", "red": "write"}
_OTHER_SPACES = re.compile(r"\.(shared|local|const|param|async)\b")
_ASYNC_COPY = re.compile(r"cp\.async\.c[ag]\.")
_ADDRESS = re.compile(r"\[\s*(%rd\d+)\s*(?:\+\s*(-?\w+)\s*)?\]")  # compilers name 64-bit registers so
_ELEMENTS = re.compile(r"\.v(\d)\b")
_BITS = re.compile(r"\.(?:[bsuf]|bf)(\d+)(x2)?$")
_ARENA_PAGES, _PAGE_SHIFT = 1 << 19, 21  # as in bounds.h


def with_checks(ptx: str) -> str:
    sites = itertools.count(1)

    def check(instruction: Instruction) -> tuple[str, str]:
        access = _access(instruction)
        addresses = _ADDRESS.findall(instruction.operands)
        if not access or not addresses:
            return "", ""
        register, offset = addresses[-1]
        site = next(sites)
        return _check(site, instruction, f"{register}, {offset or 0}", *access), f"\n$gq_after{site}:\n"

    return rewrite(ptx, declarations=_DECLARATIONS, kernel_start="", function_start="", surround=check)


def _access(instruction: Instruction) -> tuple[str, str] | None:
    """The verb, and the number of bytes, which may be in a register. None if it is no access that is checked."""
    opcode = instruction.opcode
    if _ASYNC_COPY.match(opcode):
        # After the addresses come the size, and perhaps how much of it is read; a predicate there is not followed.
        sizes = [size.strip() for size in instruction.operands.rpartition("]")[2].split(",")[1:]]
        read = [size for size in sizes if not size.startswith("%rd")][-1]
        return ("read", read) if re.fullmatch(r"%r\d+|\d\w*", read) else None
    verb, bits, elements = (
        _VERBS.get(opcode.partition(".")[0]),
        _BITS.search(opcode),
        _ELEMENTS.search(opcode),
    )
    if not verb or not bits or _OTHER_SPACES.search(opcode):
        return None
    return verb, str(int(bits[1]) // 8 * (2 if bits[2] else 1) * (int(elements[1]) if elements else 1))


def _check(site: int, instruction: Instruction, address: str, verb: str, size: str) -> str:
    """The first thread to go astray writes the report."""
    guard = f", {instruction.guard}" if instruction.guard else ""
    conjunction = ".and" if guard else ""
    return f"""{{ // gpuequiv site {site} {verb} {instruction.source}
    .reg .b64 %gq_at, %gq_last, %gq_page, %gq_start, %gq_end;
    .reg .b32 %gq_size;
    .reg .pred %gq_p, %gq_q;
    mov.u32 %gq_size, {size};
    setp.ne{conjunction}.u32 %gq_p, %gq_size, 0{guard};
    add.s64 %gq_at, {address};
    ld.global.nc.u64 %gq_start, [gpuequiv_bounds];
    sub.s64 %gq_page, %gq_at, %gq_start;
    shr.u64 %gq_page, %gq_page, {_PAGE_SHIFT};
    setp.ne.and.u64 %gq_p, %gq_start, 0, %gq_p;
    setp.lt.and.u64 %gq_p, %gq_page, {_ARENA_PAGES}, %gq_p;
    ld.global.nc.u64 %gq_start, [gpuequiv_bounds+8];
    mad.lo.u64 %gq_page, %gq_page, 16, %gq_start;
    mov.u64 %gq_end, 0;
    @%gq_p ld.global.nc.v2.u64 {{%gq_start, %gq_end}}, [%gq_page];
    cvt.u64.u32 %gq_last, %gq_size;
    add.s64 %gq_last, %gq_last, %gq_at;
    setp.lt.u64 %gq_q, %gq_at, %gq_start;
    setp.gt.or.u64 %gq_q, %gq_last, %gq_end, %gq_q;
    setp.ne.and.u64 %gq_q, %gq_end, 0, %gq_q;
    @!%gq_q bra $gq_inside{site};
    atom.global.add.u32 %gq_size, [gpuequiv_bounds+24], 1;
    setp.gt.u32 %gq_p, %gq_size, {_MOST_STRAYS};
    @%gq_p trap;
    setp.ne.u32 %gq_p, %gq_size, 0;
    @%gq_p bra $gq_after{site};
    ld.global.u64 %gq_page, [gpuequiv_bounds+16];
    st.volatile.global.v2.u64 [%gq_page], {{%gq_at, {site}}};
    membar.sys;
    bra $gq_after{site};
$gq_inside{site}:
    }}
    """
