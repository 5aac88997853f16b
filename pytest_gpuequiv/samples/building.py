"""Builds one sample for one arch, or finds that a kept build is still good, and checks what the build wrote."""

import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..cache import CacheEntry, cache_key
from ..execution.command.builder import run_build
from ..execution.command.logs import last_matches
from ..execution.executor import Executor
from ..execution.process.scratch import tail
from ..hardware.archs import Arch, cubin_loads, ptx_loads
from ..hardware.binaries import Binary, read_binary
from ..hardware.binaries.summary import describe
from ..model.states import CellVerdict
from .discovery import Sample
from .options import SampleOptions
from .sources import Sources
from .toolchain import Toolchain
from .workspace import Place, Programs

_ELF = b"\x7fELF"
_LIBRARY = re.compile(r"\.(so(\.\d+)*|o|a|cubin)$")
_DEVICE_FILES = (".fatbin", ".cubin", ".ptx")  # a program loads these by hand
# How projects say why they built nothing, the most telling first.
_EXCUSES = (
    re.compile(r"(?i)will not build|>>> WARNING"),
    re.compile(r"(?i)\bwaiv(ed|ing)\b|\bskipping\b|not supported"),
    re.compile(r"(?i)not found|not find|\bno \w.{0,40} found"),
)


@dataclass(frozen=True)
class Built:
    """What became of building one sample for one arch."""

    place: Place
    verdict: CellVerdict  # BUILT, BUILD_FAILED or WAIVED
    reason: str = ""
    log: str = ""
    programs: Programs = field(default_factory=dict)
    seconds: float = 0.0
    reused: bool = False


@dataclass(frozen=True)
class SampleBuilder:
    """Builds the samples of one pass over a tree. It keeps no state, so several threads may call it at once."""

    executor: Executor
    sources: Sources
    jobs: int  # for each build
    rebuild: bool  # whether to pass over kept builds

    def build(self, sample: Sample, options: SampleOptions, toolchain: Toolchain, place: Place) -> Built:
        if options.skip:
            return Built(place, CellVerdict.WAIVED, options.skip)
        system = toolchain.system_for(sample)
        if system is None:
            name, needed = toolchain.platform.name, sample.systems[0]
            reason = f"{name} is not configured for {needed}: set platforms.{name}.{needed}."
            return Built(place, CellVerdict.WAIVED, reason)
        recipe = toolchain.recipe(system, options, place.source, place.out, sample.name)
        tools = toolchain.fingerprint(recipe, self.sources.script_words(sample))
        entry = CacheEntry(place.kept, cache_key(place.digest, tools, options.programs))
        programs = place.programs_in(entry.read())
        if programs and not self.rebuild:
            return Built(place, CellVerdict.BUILT, programs=programs, reused=True)

        *first_steps, last_step = recipe.steps
        recipe = replace(recipe, steps=[*first_steps, [*last_step, "-j", str(self.jobs)]])
        log = place.logs / "build.log"
        before = place.files()
        start = time.monotonic()

        def keep_programs() -> object:
            written = [path for path, stamp in place.files().items() if before.get(path) != stamp]
            found = _programs_among(written, sample.name, options.programs, toolchain.cuda_arch)
            return place.keep(found) if found else None

        try:
            run_build(self.executor, recipe, entry, log, keep_programs)
        except (ValueError, OSError) as error:
            reason = f"{error} The whole log: {log}"
            return Built(place, CellVerdict.BUILD_FAILED, reason, tail(log), seconds=time.monotonic() - start)
        programs = place.programs_in(entry.read())
        if not programs:
            return Built(place, CellVerdict.WAIVED, _why_no_program(log), tail(log))
        return Built(place, CellVerdict.BUILT, programs=programs, seconds=time.monotonic() - start)


def _programs_among(written: Sequence[Path], name: str, wanted: Sequence[str], arch: Arch | None) -> Programs:
    found = _find_programs(written, name, wanted)
    if not found:
        return {}
    with_kernels = _confirm_arch(written, arch)
    # The sample's own libraries and cubin files hold kernels on its programs' behalf.
    beside = any(p.suffix != ".o" and "CMakeFiles" not in p.parts for p in with_kernels - {*found})
    return {path: beside or path in with_kernels for path in found}


def _why_no_program(log: Path) -> str:
    found = last_matches(log, _EXCUSES)
    for pattern in _EXCUSES:
        if pattern in found:
            return f"it built no program: {found[pattern][0].strip('-<> ')}"
    return "it built no program in its own folder, and did not say why."


def _starts_with(path: Path, magic: bytes) -> bool:
    with open(path, "rb") as file:
        return file.read(len(magic)) == magic


def _is_program(path: Path) -> bool:
    if not os.access(path, os.X_OK) or _LIBRARY.search(path.name) or "CMakeFiles" in path.parts:
        return False
    return _starts_with(path, _ELF) or _starts_with(path, b"#!")


def _find_programs(written: Sequence[Path], name: str, wanted: Sequence[str]) -> list[Path]:
    """Those `wanted`; else the one with the sample's name; else every compiled one; else every script."""
    runnable: dict[str, Path] = {}
    # The shallowest of each name, since a build often copies its program to bin/.
    for path in sorted(filter(_is_program, written), key=lambda path: len(path.parts)):
        runnable.setdefault(path.name, path)
    if not runnable:
        return []
    for program in wanted:
        if program not in runnable:
            raise ValueError(f"it built no program called {program!r}, only {', '.join(runnable)}.")
    if wanted or name in runnable:
        return [runnable[program] for program in wanted or [name]]
    compiled = [path for path in runnable.values() if _starts_with(path, _ELF)]
    return sorted(compiled or runnable.values())


def _confirm_arch(written: Sequence[Path], arch: Arch | None) -> set[Path]:
    """Returns the files that hold kernels. Raises ValueError if one was built for another arch.

    Object files show the sample's own code alone. Where there are some, a program may hold a static library's
    kernels too, so it need only load on the arch: without JIT, unless the objects show the sample's kernels.
    Code that is loaded by hand, from a file or from a string, need only load.
    """
    if arch is None:  # only CUDA code can be read
        return set()
    gpu = Arch(arch.number)  # whatever suffix the build had
    code = {p: read_binary(p) for p in written if p.suffix in _DEVICE_FILES or _starts_with(p, _ELF)}
    with_kernels = {path: binary for path, binary in code.items() if _has_kernels(binary)}
    compiled_in = {path: _compiled_in(binary) for path, binary in with_kernels.items()}
    has_objects = any(path.suffix == ".o" for path in code)
    objects_have_kernels = any(path.suffix == ".o" and _has_kernels(own) for path, own in compiled_in.items())
    for path, binary in with_kernels.items():
        if not _has_kernels(compiled_in[path]):
            # An object may hold one of several strings, each for another arch: its program has them all.
            suits = path.suffix == ".o" or _loads(binary, gpu)
        else:
            binary = compiled_in[path]
            suits = any(found.number == gpu.number for found in binary.cubin_archs or binary.ptx_archs)
            if path.suffix != ".o" and objects_have_kernels:
                suits = _loads(binary, gpu)
            elif path.suffix != ".o" and has_objects:
                suits = suits or any(cubin_loads(found, gpu) for found in binary.cubin_archs)
        if not suits:
            raise ValueError(
                f"it was not built for {gpu}: {path.name} holds {describe(binary)}. The project has "
                "arch flags of its own: override its variable with --make-arg or --cmake-arg."
            )
    return set(with_kernels)


def _has_kernels(binary: Binary) -> bool:
    return bool(binary.cubin_archs or binary.ptx_archs)


def _compiled_in(binary: Binary) -> Binary:
    """The code that the CUDA runtime loads, without what the program loads by hand."""
    return Binary(binary.name, tuple(unit for unit in binary.units if unit.role != "loose"))


def _loads(binary: Binary, gpu: Arch) -> bool:
    has_cubin = any(cubin_loads(found, gpu) for found in binary.cubin_archs)
    return has_cubin or any(ptx_loads(found, gpu) for found in binary.ptx_archs)
