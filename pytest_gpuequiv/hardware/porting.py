"""Rewrites another arch's PTX so that this GPU can run it, and names the instruction where it cannot.

Blackwell's compilers use a few new instructions even in plain arithmetic. Each has an exact equal in older ones.
"""

import re

_FIRST_BLACKWELL, _FIRST_WITH_SUFFIX = 100, 90
_TARGET = re.compile(r"(\.target\s+)sm_(\d+)([af]?)")
_GUARD = r"(?P<guard>@!?[\w$%]+\s+)?(?<![\w$%.])"
_PACKED = re.compile(_GUARD + r"(?P<opcode>(?:add|sub|mul|fma)(?:\.\w+)*?)\.f32x2\s(?P<operands>[^;]*);")
_REDUX = re.compile(_GUARD + r"redux\.sync(?P<options>(?:\.\w+)+?)\.f32\s(?P<operands>[^;]*);")
_THREE_WAY = re.compile(
    _GUARD + r"(?P<opcode>(?:min|max)(?:\.ftz|\.NaN)*\.f32)\s(?P<operands>[^;,]*(?:,[^;,]*){3});"
)
_WIDE = re.compile(
    _GUARD + r"(?P<opcode>(?:ld|st)(?:\.[\w:]+)*?)\.(?:v8(?P<word>\.[bsuf]32)|v4(?P<long>\.[bsuf]64))\s"
    r"(?P<operands>[^;]*);"
)
_REFUSED = re.compile(r"(?:Instruction|Feature|Modifier) '([^']+)'")


def ported(ptx: str, host: int) -> str:
    """The same computation as PTX for a GPU of arch `host`. What has no equal there is left as it is."""
    target = _TARGET.search(ptx)
    if target is None or (int(target[2]) <= host and not target[3]):
        return ptx
    suffix = "a" if host >= _FIRST_WITH_SUFFIX else ""
    ptx = _TARGET.sub(rf"\1sm_{host}{suffix}", ptx, count=1)
    if int(target[2]) < _FIRST_BLACKWELL:
        return ptx
    ptx = _PACKED.sub(_one_at_a_time, ptx)
    ptx = _REDUX.sub(_through_integers, ptx)
    ptx = _THREE_WAY.sub(_in_two_steps, ptx)
    return _WIDE.sub(_in_halves, ptx)


def lacking_instruction(log: str) -> str:
    """Such as "the instruction tcgen05.alloc, which this GPU lacks", from the assembler's errors."""
    refused = _REFUSED.search(log)
    if refused is None:
        return "instructions that this GPU lacks"
    return f"the instruction {refused[1]}, which this GPU lacks"


def _operands(instruction: re.Match[str]) -> list[str]:
    return [operand.strip() for operand in instruction["operands"].split(",")]


def _one_at_a_time(instruction: re.Match[str]) -> str:
    """Arithmetic on two floats that are packed into 64 bits."""
    result, *sources = _operands(instruction)
    steps = [".reg .b64 gq_pair", ".reg .b32 gq_low<4>, gq_high<4>"]
    for number, source in enumerate(sources, 1):
        steps += [f"mov.b64 gq_pair, {source}", f"mov.b64 {{gq_low{number}, gq_high{number}}}, gq_pair"]
    for half in ("gq_low", "gq_high"):
        registers = ", ".join(f"{half}{number}" for number in range(len(sources) + 1))
        steps.append(f"{instruction['opcode']}.f32 {registers}")
    steps.append(f"{instruction['guard'] or ''}mov.b64 {result}, {{gq_low0, gq_high0}}")
    return _block(steps)


def _through_integers(instruction: re.Match[str]) -> str:
    """A warp's least or greatest float. Flipping a negative float's other bits gives integers in the same order."""
    result, source, lanes = _operands(instruction)
    options, guard = instruction["options"], instruction["guard"] or ""
    operation = "max" if ".max" in options else "min"
    # NaN wins with the option .NaN, and otherwise loses. Both of these integers turn back into NaN.
    nan = "0x7fffffff" if (operation == "max") == (".NaN" in options) else "0x80000000"
    flip = ["shr.s32 gq_sign, gq_key, 31", "shr.u32 gq_sign, gq_sign, 1", "xor.b32 gq_key, gq_key, gq_sign"]
    steps = [".reg .b32 gq_key, gq_sign", ".reg .pred gq_nan", f"mov.b32 gq_key, {source}"]
    if ".abs" in options:
        steps.append("and.b32 gq_key, gq_key, 0x7fffffff")
    steps += ["testp.notanumber.f32 gq_nan, gq_key", *flip, f"selp.b32 gq_key, {nan}, gq_key, gq_nan"]
    steps += [f"{guard}redux.sync.{operation}.s32 gq_key, gq_key, {lanes}", *flip]
    return _block([*steps, f"{guard}mov.b32 {result}, gq_key"])


def _in_two_steps(instruction: re.Match[str]) -> str:
    """The least or greatest of three floats."""
    result, first, second, third = _operands(instruction)
    opcode, guard = instruction["opcode"], instruction["guard"] or ""
    steps = [f"{opcode} gq_two, {first}, {second}", f"{guard}{opcode} {result}, gq_two, {third}"]
    return _block([".reg .b32 gq_two", *steps])


def _in_halves(instruction: re.Match[str]) -> str:
    """A load or a store of 256 bits."""
    operands = instruction["operands"]
    vector = re.search(r"\{([^}]*)\}", operands)
    if vector is None:
        return instruction[0]
    registers = vector[1].split(",")
    half = len(registers) // 2
    opcode = f"{instruction['guard'] or ''}{instruction['opcode']}.v{half}{instruction['word'] or instruction['long']}"
    low = operands.replace(vector[1], ",".join(registers[:half]))
    high = operands.replace(vector[1], ",".join(registers[half:])).replace("]", "+16]")
    return _block([f"{opcode} {low}", f"{opcode} {high}"])


def _block(steps: list[str]) -> str:
    return f"{{ {'; '.join(steps)}; }}"
