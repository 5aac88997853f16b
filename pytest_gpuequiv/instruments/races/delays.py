"""Rewrites PTX so that blocks start, and warps leave each barrier, after random delays.

A delay is always legal, and blocks are still dispatched in their usual order, which correct scans rely on.
races.c sets `gpuequiv_delays` before a launch: a seed, and then masks for the longest delay of a block and of a
warp, in nanoseconds. While those are zero, nothing sleeps.
"""

import re

from ...probe.ptx_text import Instruction, rewrite

_DECLARATIONS = ".global .align 16 .u32 gpuequiv_delays[4];"
_BARRIER = re.compile(r"(bar|barrier)(\.cta)?\.(sync|red)|barrier\.cluster\.wait")


def _mix(register: str) -> str:
    """Scrambles a register, so that near values give unrelated ones."""
    return f"""
    mul.lo.u32 {register}, {register}, 0x9E3779B1;
    shr.u32 %gq_t, {register}, 15;
    xor.b32 {register}, {register}, %gq_t;
    mul.lo.u32 {register}, {register}, 0x85EBCA6B;
    shr.u32 %gq_t, {register}, 13;
    xor.b32 {register}, {register}, %gq_t;"""


def _linear(register: str, index: str, size: str) -> str:
    """The number of this block in its grid, or of this thread in its block."""
    return f"""
    mov.u32 {register}, {index}.z;
    mov.u32 %gq_t, {size}.y;
    mov.u32 %gq_u, {index}.y;
    mad.lo.u32 {register}, {register}, %gq_t, %gq_u;
    mov.u32 %gq_t, {size}.x;
    mov.u32 %gq_u, {index}.x;
    mad.lo.u32 {register}, {register}, %gq_t, %gq_u;"""


# Sleeps for `%gq_t` nanoseconds, in steps of 2,048. On an H100 one long sleep ends at the next multiple of a power of
# two, so half of the warps would wake together, and at a time that no seed repeats.
_SLEEP = """
    shr.u32 %gq_t, %gq_t, 11;
    setp.ne.u32 %gq_p, %gq_t, 0;
    {
    .reg .pred %gq_more;
    @!%gq_p bra $gq_awake;
$gq_asleep:
    nanosleep.u32 2000;
    sub.u32 %gq_t, %gq_t, 1;
    setp.ne.u32 %gq_more, %gq_t, 0;
    @%gq_more bra $gq_asleep;
$gq_awake:
    }"""


def _sleep_at_start(longest: str) -> str:
    """The first block or warp often prepares for the others. It is last with an odd seed, and first otherwise."""
    return f"""
    and.b32 %gq_t, %gq_state, {longest};
    and.b32 %gq_u, %gq_seed, 1;
    mul.lo.u32 %gq_u, %gq_u, {longest};
    setp.eq.u32 %gq_p, %gq_index, 0;
    selp.b32 %gq_t, %gq_u, %gq_t, %gq_p;
    {_SLEEP}"""


# `%gq_state` is a random number that all threads of a warp share. `%gq_passed` counts their barriers.
_SEED_BLOCK = f"""
    .reg .b32 %gq_seed, %gq_blocks, %gq_warps, %gq_index, %gq_state, %gq_passed, %gq_t, %gq_u;
    .reg .pred %gq_p;
    ld.global.v4.u32 {{%gq_seed, %gq_blocks, %gq_warps, %gq_u}}, [gpuequiv_delays];
    mov.u32 %gq_passed, 0;
    {_linear("%gq_index", "%ctaid", "%nctaid")}
    mad.lo.u32 %gq_state, %gq_seed, 0x632BE5AB, %gq_index;
    {_mix("%gq_state")}"""
_SEED_WARP = f"""
    {_linear("%gq_index", "%tid", "%ntid")}
    shr.u32 %gq_index, %gq_index, 5;
    add.u32 %gq_state, %gq_state, %gq_index;
    {_mix("%gq_state")}
"""
# Warps wake at different times. The barrier puts them back in step, so that a block's delay is only that.
_KERNEL_START = f"""{_SEED_BLOCK}
    {_sleep_at_start("%gq_blocks")}
    @%gq_p bar.sync 0;
    {_SEED_WARP}
    {_sleep_at_start("%gq_warps")}
"""
# A quarter as long as at the start. After 32 barriers only one in 16 sleeps, so that long loops stay quick.
_AFTER_BARRIER = f"""
    add.u32 %gq_passed, %gq_passed, 1;
    mad.lo.u32 %gq_state, %gq_state, 1664525, 1013904223;
    shr.u32 %gq_t, %gq_state, 12;
    and.b32 %gq_t, %gq_t, %gq_warps;
    shr.u32 %gq_t, %gq_t, 2;
    setp.gt.u32 %gq_p, %gq_passed, 32;
    setp.ge.and.u32 %gq_p, %gq_state, 0x10000000, %gq_p;
    selp.b32 %gq_t, 0, %gq_t, %gq_p;
    {_SLEEP}
"""


def with_delays(ptx: str) -> str:
    # `nanosleep` came with sm_70 and PTX 6.3.
    if re.search(r"\.target\s+(sm|compute)_[1-6]\d\b|\.version\s+([1-5]\.|6\.[0-2])", ptx):
        return ""
    return rewrite(
        ptx,
        declarations=_DECLARATIONS,
        kernel_start=_KERNEL_START,
        function_start=_SEED_BLOCK + _SEED_WARP,
        surround=_delay_after_barrier,
    )


def _delay_after_barrier(instruction: Instruction) -> tuple[str, str]:
    return "", _AFTER_BARRIER if _BARRIER.match(instruction.opcode) else ""
