"""What a user demands of a binary, whether it holds, and why not."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from ..archs import Arch, parse_cuda_archs
from .audit import WHOLE_LIBRARY, Audit, CoverageGap, driver_for_code, driver_needed, fits
from .bundled import nvidia_library
from .model import Binary, Image, Version, spell
from .names import name_some, printable
from .summary import describe

Archs = str | int | float | Iterable[str | int | float]
Demand = Literal["native", "jit", "runs_on", "runs_on_without_jit"]

_WORDING = {
    "native": "a cubin for {}",
    "jit": "PTX that {} can compile",
    "runs_on": "code that loads on {}",
    "runs_on_without_jit": "a cubin that loads on {}",
}
_FILES_NAMED = 3
_NVCC_DEFAULTS = (52, 75)  # of CUDA 11 and 12; of CUDA 13


@dataclass(frozen=True)
class Requirement:
    """One thing that every kernel must have, such as a cubin for sm90."""

    demand: Demand
    arch: Arch

    def accepts(self, image: Image) -> bool:
        """For `native`, sm90 is met by sm_90 or sm_90a, and sm90a by sm_90a alone."""
        if self.demand == "native":
            exact = image.arch.number == self.arch.number and self.arch.suffix in ("", image.arch.suffix)
            return image.kind == "cubin" and exact
        kinds = {"jit": ("ptx",), "runs_on": ("cubin", "ptx"), "runs_on_without_jit": ("cubin",)}
        return image.kind in kinds[self.demand] and fits(image, self.arch)

    @property
    def of_bundled(self) -> "Requirement":
        """What it asks of NVIDIA's libraries in a package, which its author did not build: that they run."""
        if self.demand in ("native", "jit"):
            return Requirement("runs_on", Arch(self.arch.number))
        return self

    def __str__(self) -> str:
        return _WORDING[self.demand].format(self.arch)


@dataclass(frozen=True)
class RequirementResult:
    """Whether one binary meets one requirement. `judge` makes it."""

    requirement: Requirement
    missing: tuple[CoverageGap, ...]
    ignored: tuple[CoverageGap, ...]
    finding: str = ""  # what is wrong; empty if the requirement is met
    hint: str = ""

    @property
    def met(self) -> bool:
        return not self.finding


def parse_requirements(
    native: Archs | None, jit: Archs | None, runs_on: Archs | None, no_jit: bool
) -> list[Requirement]:
    demands: list[tuple[Demand, str, Archs | None]] = [
        ("native", "native", native),
        ("jit", "jit", jit),
        ("runs_on_without_jit" if no_jit else "runs_on", "runs_on", runs_on),
    ]
    requirements = []
    for demand, name, value in demands:
        if value is None:
            continue
        if isinstance(value, bool | bytes) or not isinstance(value, int | float | Iterable):
            raise TypeError(f"{name}={value!r} does not name archs: write {name}='sm80,sm90'")
        try:
            archs = parse_cuda_archs(str(value) if isinstance(value, int | float) else value)
        except ValueError as error:
            raise ValueError(f"{name}={value!r}: {error}") from None
        requirements += [Requirement(demand, arch) for arch in archs]
    return requirements


def judge(audit: Audit, requirement: Requirement) -> RequirementResult:
    """A requirement is met when some kernel has what it asks for, and so has every other one not ignored."""
    missing, ignored = audit.gaps(requirement.accepts, requirement.of_bundled.accepts)
    served = audit.serves_any(requirement.accepts)
    if not served:
        return RequirementResult(requirement, missing, ignored, *_explain(audit, requirement, ()))
    if missing:
        return RequirementResult(requirement, missing, ignored, *_explain(audit, requirement, missing))
    return RequirementResult(requirement, (), ignored)


def _explain(audit: Audit, requirement: Requirement, gaps: tuple[CoverageGap, ...]) -> tuple[str, str]:
    """The finding and the hint. With no `gaps`, not one kernel has what is required."""
    binary, lack = audit.binary, f"No kernel has {requirement}"
    if not binary.units:
        return (
            f"{lack}: it holds no device code.",
            "Check that it is the right file, and was built with CUDA.",
        )
    own = [gap for gap in gaps if not nvidia_library(gap.source)]
    if gaps and not own:
        return _explain_libraries(audit, requirement, gaps)
    if own:
        lack = f"{count_kernels(own)} without {requirement} ({_name_gaps(binary, own)})"
    elif files := _name_files(binary, list(binary.files)):
        lack += f" (in {files})"
    image = audit.too_new(requirement.accepts)
    if audit.driver and image:
        hint = f"Build with CUDA {dotted(audit.driver)} or older, or update the driver."
        if driver_for_code(image) <= audit.driver:
            hint = "Build without --compress-mode, or update the driver."
        return f"{lack}: {driver_conflict(image, audit.driver)}.", hint
    if gaps:
        way_out = "for every source file, or ignore the kernels that are left out on purpose"
        return f"{lack}.", f"{_fix(requirement)} {way_out}."
    finding = " ".join([f"{lack}: it holds {describe(binary)}.", *_causes(audit, requirement)])
    if audit.libraries:
        return finding, f"Use a release of {', '.join(audit.libraries)} that has it."
    return finding, f"{_fix(requirement)}."


def _explain_libraries(
    audit: Audit, requirement: Requirement, gaps: Sequence[CoverageGap]
) -> tuple[str, str]:
    if audit.bundled:
        requirement = requirement.of_bundled
    names = ", ".join(sorted({str(nvidia_library(gap.source)) for gap in gaps}))
    files = _name_files(audit.binary, [gap.source for gap in gaps])
    finding = f"No kernel of {names} has {requirement} (in {files})"
    if audit.driver:
        finding += f" with a driver for CUDA {dotted(audit.driver)}"
    return f"{finding}.", f"Use a release of {names} that has it."


def count_kernels(gaps: Iterable[CoverageGap]) -> str:
    count = len({gap.kernel for gap in gaps})
    return f"{count:,} kernel{'' if count == 1 else 's'}"


def describe_gaps(binary: Binary, gaps: Sequence[CoverageGap]) -> str:
    """Such as "2 kernels: scan, sort; in ops/_C.so", or "all of cuBLAS"."""
    libraries = sorted({str(nvidia_library(gap.source)) for gap in gaps if gap.kernel == WHOLE_LIBRARY})
    parts = [f"all of {name}" for name in libraries]
    kernels = [gap for gap in gaps if gap.kernel != WHOLE_LIBRARY]
    if kernels:
        parts.append(f"{count_kernels(kernels)}: {_name_gaps(binary, kernels)}")
    return ", and ".join(parts)


def _name_gaps(binary: Binary, gaps: Sequence[CoverageGap]) -> str:
    names = name_some(gap.kernel for gap in gaps)
    files = _name_files(binary, [gap.source for gap in gaps])
    if files:
        return f"{names}; in {files}"
    return names


def _name_files(binary: Binary, sources: Sequence[str]) -> str:
    """The most frequent first, by their paths inside the binary. Empty if the binary is one plain file."""
    counts = Counter(source for source in sources if source != binary.name)
    shown = []
    for source, _ in counts.most_common(_FILES_NAMED):
        if source.startswith(f"{binary.name}("):
            shown.append(source[len(binary.name) + 1 : -1])
        elif binary.installed:
            shown.append(source.rpartition("-packages/")[2])
        else:
            shown.append(source.removeprefix(f"{binary.name.rstrip('/')}/"))
    if len(counts) > len(shown):
        shown.append(f"and {len(counts) - len(shown):,} more")
    return printable(", ".join(shown))


def dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def driver_conflict(image: Image, driver: Version) -> str:
    """Names both versions."""
    what = f"PTX (ISA {dotted(image.isa)})" if image.isa else "cubin"
    if driver_needed(image) > driver_for_code(image):
        what += ", compressed with zstd,"
    needed = dotted(driver_needed(image))
    return f"its {image.target} {what} needs a driver for CUDA {needed}, not {dotted(driver)}"


def _causes(audit: Audit, requirement: Requirement) -> list[str]:
    binary, gpu = audit.binary, requirement.arch
    causes = []
    if requirement.demand != "jit" and any(arch.number == gpu.number for arch in binary.stub_archs):
        causes.append(
            f"Its sm_{gpu.number} cubins hold no kernels, like the stubs that nvcc adds when it links."
        )
    if requirement.demand == "native" and audit.serves_any(Requirement("runs_on_without_jit", gpu).accepts):
        causes.append(f"Another of its cubins does load on sm{gpu.number}: runs-on with no JIT accepts that.")
    held = [("sm", arch) for arch in binary.cubin_archs if requirement.demand != "jit"]
    if requirement.demand in ("jit", "runs_on"):
        held += [("compute", arch) for arch in binary.ptx_archs]
        if binary.ptx_archs and binary.ptx_archs[0].number > gpu.number:
            causes.append("PTX compiles only for its own arch and later ones.")
    older = [(prefix, arch) for prefix, arch in held if arch.suffix and arch.number < gpu.number]
    if older and requirement.demand != "native":
        prefix, arch = max(older, key=lambda pair: pair[1])
        reach = f"sm{arch.number}" if arch.suffix == "a" else f"the sm{arch.major}x family"
        causes.append(f"{spell(prefix, [arch])[0]} is for {reach} alone.")
    archs = [arch.number for arch in {*binary.cubin_archs, *binary.ptx_archs}]
    if len(archs) == 1 and archs[0] in _NVCC_DEFAULTS and archs[0] != gpu.number:
        causes.append(f"nvcc builds sm_{archs[0]} when given no arch, or -arch=native where it sees no GPU.")
    if binary.lto_archs and not binary.cubin_archs:
        causes.append("LTO-IR becomes loadable code only in a device link with -dlto.")
    return causes


def _fix(requirement: Requirement) -> str:
    arch = requirement.arch
    name, capability = f"{arch.number}{arch.suffix}", f"{arch.capability}{arch.suffix}"
    code, torch, cmake = "sm", "", "real"
    if requirement.demand == "jit":
        code, torch, cmake = "compute", "+PTX", "virtual"
    return (
        f"Add -gencode arch=compute_{name},code={code}_{name} (TORCH_CUDA_ARCH_LIST: {capability}{torch}; "
        f"CMAKE_CUDA_ARCHITECTURES: {name}-{cmake})"
    )


def library_note(audit: Audit) -> list[str]:
    """What the verdict does not hold NVIDIA's libraries to, if there are any."""
    if audit.bundled:
        names = ", ".join(audit.bundled)
        return [
            f"Its own code is what is listed. It bundles {names}, which need only have some code for a GPU."
        ]
    if audit.libraries:
        names = ", ".join(audit.libraries)
        return [f"All its kernels are NVIDIA's ({names}). Those that are for other archs alone are ignored."]
    return []
