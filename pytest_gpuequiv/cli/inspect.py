"""`gpuequiv inspect`: what a binary holds, and where it will load."""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..hardware.archs import Arch, cuda_for_isa, parse_cuda_archs, parse_version
from ..hardware.binaries import read_binary
from ..hardware.binaries.audit import ZSTD_DRIVER, Audit, Coverage, CoverageGap, driver_needed
from ..hardware.binaries.model import spell
from ..hardware.binaries.names import plain_name, printable
from ..hardware.binaries.requirements import (
    Requirement,
    RequirementResult,
    count_kernels,
    describe_gaps,
    dotted,
    driver_conflict,
    judge,
    library_note,
    parse_requirements,
)
from ..hardware.binaries.summary import describe
from .main import BAD_USAGE


@dataclass(frozen=True)
class _Result:
    audit: Audit
    rows: list[Coverage]
    outcomes: list[RequirementResult]

    @property
    def passed(self) -> bool:
        return all(outcome.met for outcome in self.outcomes)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = "an executable, library, object, fatbin, cubin, PTX file, wheel, folder or installed package"
    parser.add_argument("files", nargs="+", metavar="FILE", help=kinds)
    for flag, meaning in {
        "--native": "require a cubin built for exactly each of these archs, such as sm80,sm90",
        "--jit": "require PTX that each of these archs can compile",
        "--runs-on": "require any code that loads on each of these archs",
    }.items():
        parser.add_argument(flag, action="append", metavar="ARCHS", help=meaning)
    parser.add_argument(
        "--no-jit", action="store_true", help="make --runs-on accept any compatible cubin, but no PTX"
    )
    parser.add_argument(
        "--driver", metavar="VERSION", help="assume a driver for this CUDA version, such as 12.8"
    )
    ignored = "let the kernels or files that match this glob lack an arch; you may repeat this flag"
    parser.add_argument("--ignore", action="append", default=[], metavar="PATTERN", help=ignored)
    parser.add_argument(
        "--kernels", action="store_true", help="read every cubin, and list every kernel that lacks an arch"
    )


def run(args: argparse.Namespace) -> int:
    if args.no_jit and args.runs_on is None:
        raise ValueError("--no-jit changes only --runs-on: add --runs-on ARCHS")
    native, jit, runs_on = map(_archs, (args.native, args.jit, args.runs_on))
    requirements = parse_requirements(native, jit, runs_on, args.no_jit)
    driver = None if args.driver is None else parse_version(args.driver)
    thorough = bool(requirements or args.kernels) or None  # None lets the file's size decide
    entries, code = [], 0
    for index, name in enumerate(args.files):
        try:
            audit = Audit(read_binary(name), driver=driver, ignore=args.ignore, thorough=thorough)
            result = _inspect(audit, requirements)
            if args.json:
                entries.append(_as_data(result))
            else:
                if index:
                    print()
                print("\n".join(_as_text(result, args.kernels)))
        except (ValueError, OSError) as error:  # the other files still get their answer
            print(f"gpuequiv inspect: {printable(str(error))}", file=sys.stderr)
            entries.append({"path": name, "passed": False, "error": str(error)})
            code = BAD_USAGE
        else:
            code = max(code, int(not result.passed))
    if args.json:
        report = {"passed": code == 0, "driver": driver and dotted(driver), "files": entries}
        print(json.dumps(report, indent=2))
    return code


def _archs(values: list[str] | None) -> list[str] | None:
    """Each use of a flag is parsed alone, so that an empty one is not lost among the others."""
    return values and [str(arch) for value in values for arch in parse_cuda_archs(value)]


def _inspect(audit: Audit, requirements: Sequence[Requirement]) -> _Result:
    gpus = sorted({*audit.gpus(), *(Arch(requirement.arch.number) for requirement in requirements)})
    return _Result(audit, [audit.coverage(gpu) for gpu in gpus], [judge(audit, r) for r in requirements])


def _as_text(result: _Result, every_kernel: bool) -> Iterator[str]:
    binary = result.audit.binary
    yield f"{printable(binary.name)}{' (installed package)' if binary.installed else ''}: {describe(binary)}"
    if binary.units:
        yield ""
        width = max(len(", ".join(row.uses)) for row in result.rows)
        for row in result.rows:
            uses = ", ".join(row.uses).ljust(width)
            yield f"  {row.gpu!s:<7}{row.status:<13}{uses}  {_remark(row, result.audit)}".rstrip()
            if every_kernel:
                yield from _in_full(row.missing or row.jit_only)
    notes = _notes(result.audit)
    if notes:
        yield from ["", *(f"  {note}" for note in notes)]
    if result.outcomes:
        yield ""
    for outcome in result.outcomes:
        if not outcome.met:
            yield from (f"  FAILED  {outcome.finding}", f"          {outcome.hint}")
            if every_kernel:
                yield from _in_full(outcome.missing)
        elif outcome.ignored:
            yield f"  ok      {outcome.requirement} ({count_kernels(outcome.ignored)} ignored)"
        else:
            yield f"  ok      {outcome.requirement}"


def _remark(row: Coverage, audit: Audit) -> str:
    parts = []
    for gaps, wording in ((row.missing, "no code for"), (row.jit_only, "native but for")):
        if gaps:
            parts.append(f"{wording} {describe_gaps(audit.binary, gaps)}")
    if row.too_new and audit.driver:
        parts.append(driver_conflict(row.too_new, audit.driver))
    if row.ignored:
        parts.append(f"{count_kernels(row.ignored)} ignored")
    return "; ".join(parts)


def _in_full(gaps: Sequence[CoverageGap]) -> Iterator[str]:
    return (printable(f"          {plain_name(gap.kernel)}  {gap.kernel}  {gap.source}") for gap in gaps)


def _notes(audit: Audit) -> list[str]:
    binary, notes = audit.binary, library_note(audit)
    stubs = ", ".join(spell("sm", binary.stub_archs))
    if stubs and binary.cubin_archs + binary.ptx_archs:
        notes.append(f"The cubins for {stubs} hold no kernels: not counted.")
    isa, cuda = _ptx_versions(audit)
    if isa:
        notes.append(f"Its newest PTX has ISA {isa}, which needs a driver for CUDA {cuda}.")
    if any(image.codec == "zstd" for unit in binary.units for image in unit.code):
        notes.append(f"It is compressed with zstd, which no driver before CUDA {dotted(ZSTD_DRIVER)} reads.")
    if not audit.thorough:
        notes.append(
            "Quick listing: a kernel that #if leaves out of some archs is not seen. --kernels checks."
        )
    return notes


def _ptx_versions(audit: Audit) -> tuple[str | None, str | None]:
    """The newest PTX's ISA, and the CUDA version of the oldest driver that takes it."""
    archs = audit.binary.ptx_archs
    newest = max((i.isa for i in audit.binary.images("ptx") if i.isa and i.arch in archs), default=None)
    return newest and dotted(newest), newest and dotted(cuda_for_isa(newest))


def _as_data(result: _Result) -> dict[str, Any]:
    def listed(gaps: Sequence[CoverageGap]) -> list[dict[str, str]]:
        return [{"name": plain_name(gap.kernel), "symbol": gap.kernel, "file": gap.source} for gap in gaps]

    binary = result.audit.binary
    isa, cuda = _ptx_versions(result.audit)
    return {
        "path": binary.name,
        "passed": result.passed,
        "error": None,
        "summary": describe(binary),
        "cubins": spell("sm", binary.cubin_archs),
        "ptx": spell("compute", binary.ptx_archs),
        "lto": spell("lto", binary.lto_archs),
        "stubs": spell("sm", binary.stub_archs),
        "bundled": list(result.audit.bundled),
        "ptx_isa": isa,
        "ptx_min_driver": cuda,
        "thorough": result.audit.thorough,
        "archs": {
            str(row.gpu): {
                "status": row.status,
                "uses": row.uses,
                "needs_driver": row.too_new and dotted(driver_needed(row.too_new)),
                "missing": listed(row.missing),
                "jit_only": listed(row.jit_only),
                "ignored": listed(row.ignored),
            }
            for row in result.rows
        },
        "requirements": [
            {
                "kind": outcome.requirement.demand,
                "arch": str(outcome.requirement.arch),
                "met": outcome.met,
                "finding": outcome.finding,
                "hint": outcome.hint,
                "missing": listed(outcome.missing),
                "ignored": listed(outcome.ignored),
            }
            for outcome in result.outcomes
        ],
    }
