"""Which kernels of a binary load on which GPU."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal, NamedTuple

from ..archs import Arch, cubin_loads, cuda_for_isa, ptx_loads
from .bundled import by_library, nvidia_library, split_bundled
from .model import Binary, Image, Unit, Version, spell
from .names import is_ignored

Accept = Callable[[Image], bool]
Status = Literal["native", "JIT only", "partial", "not covered"]

THOROUGH_UP_TO_BYTES = 64 << 20  # device code that can all be read without a noticeable wait
UNREAD_KERNELS = "(the kernels of a unit with no cubin or PTX)"
WHOLE_LIBRARY = "(every kernel)"
ZSTD_DRIVER = (12, 4)  # older drivers cannot decompress what --compress-mode=size writes
_COMMON_GPUS = (75, 80, 86, 89, 90, 100, 103, 120, 121)


class CoverageGap(NamedTuple):
    """A kernel that has no usable image."""

    kernel: str
    source: str


@dataclass(frozen=True)
class Coverage:
    """What one GPU gets. `missing` is filled when partial, and `jit_only` when other kernels are native."""

    gpu: Arch
    status: Status
    uses: tuple[str, ...] = ()  # the targets that the driver would pick
    missing: tuple[CoverageGap, ...] = ()
    jit_only: tuple[CoverageGap, ...] = ()
    ignored: tuple[CoverageGap, ...] = ()
    too_new: Image | None = None  # what a newer driver would have taken


def fits(image: Image, gpu: Arch) -> bool:
    """Whether the image suits the GPU, given a driver that is new enough."""
    if image.kind == "cubin":
        return cubin_loads(image.arch, gpu)
    return ptx_loads(image.arch, gpu)


def driver_needed(image: Image) -> Version:
    """The oldest driver that takes the image."""
    if image.codec == "zstd":
        return max(driver_for_code(image), ZSTD_DRIVER)
    return driver_for_code(image)


def driver_for_code(image: Image) -> Version:
    """The same, were it not compressed. A cubin needs only its toolkit's major version."""
    if image.isa:
        return cuda_for_isa(image.isa)
    return (image.contents.toolkit or (0, 0))[0], 0


class Audit:
    """Questions about one binary, each of which reads only the payloads that its answer depends on.

    A `thorough` audit reads every cubin, since `#if __CUDA_ARCH__` can leave a kernel out of some. Otherwise
    a unit's images are taken to hold the same kernels. The default is thorough where that is quick.
    `assert_covers` and `gpuequiv inspect` make one for each file; it remembers what it has read.

    NVIDIA's libraries need only have some code for a GPU. Where they come with other code, `binary` is that
    code alone, and `bundled` has the libraries.

    Args:
        binary: from `read_binary`.
        driver: the driver's CUDA version. Images too new for it do not count.
        ignore: shell patterns for kernels or files that may lack an arch.
        thorough: whether to read every cubin.
    """

    def __init__(
        self,
        binary: Binary,
        *,
        driver: Version | None = None,
        ignore: Sequence[str] = (),
        thorough: bool | None = None,
    ) -> None:
        self.binary, self.bundled = split_bundled(binary)
        self.driver, self.ignore = driver, ignore
        if thorough is None:
            size = sum(image.size for unit in self.binary.units for image in unit.code)
            thorough = size <= THOROUGH_UP_TO_BYTES
        self.thorough = thorough
        self._kernels = cache(self._read_kernels)

    def _read_kernels(self, unit: Unit) -> frozenset[str]:
        if not unit.code and unit.role in ("registered", "relocatable"):
            return frozenset([UNREAD_KERNELS])  # LTO-IR, which only loads if the program links it itself
        if not self.thorough:
            return next((image.kernels for image in unit.code if image.kernels), frozenset())
        built = {image.arch for image in unit.code if image.kind == "cubin"}
        distinct = (image for image in unit.code if image.kind == "cubin" or image.arch not in built)
        return frozenset().union(*(image.kernels for image in distinct))

    @cached_property
    def _units(self) -> list[Unit]:
        """The units whose kernels must load. A link drops unused kernels, so its inputs do not count."""
        units = self.binary.units
        linked = set(filter(self._has_linked_kernels, {u.source for u in units if u.role == "prelinked"}))
        return [unit for unit in units if unit.role != "prelinked" or unit.source not in linked]

    def _has_linked_kernels(self, source: str) -> bool:
        units = self.binary.files[source]
        outputs = frozenset().union(*(self._kernels(unit) for unit in units if unit.role == "registered"))
        return any(outputs & self._kernels(unit) for unit in units if unit.role == "prelinked")

    @property
    def kernel_count(self) -> int:
        return len(frozenset().union(*map(self._kernels, self._units)))

    def chosen(self, unit: Unit, accept: Accept) -> Image | None:
        """The driver's pick: a cubin before PTX, then the newest. It does not fall back kernel by kernel."""
        usable = [image for image in unit.code if accept(image)]
        usable.sort(key=lambda i: (i.kind == "cubin", i.arch.number, bool(i.arch.suffix)), reverse=True)
        return next((i for i in usable if self.driver is None or driver_needed(i) <= self.driver), None)

    def _picks(self, units: Iterable[Unit], accept: Accept) -> list[Image]:
        return list(filter(None, (self.chosen(unit, accept) for unit in units)))

    def serves_any(self, accept: Accept) -> bool:
        """Whether at least one kernel has an acceptable image."""
        return self._any_served(self.binary.units, accept)

    def _any_served(self, units: Iterable[Unit], accept: Accept) -> bool:
        images = self._picks(units, accept)
        return any(image.kernels for image in sorted(images, key=lambda image: image.size))

    def _served(self, units: Iterable[Unit], accept: Accept) -> frozenset[str]:
        return frozenset().union(*(image.kernels for image in self._picks(units, accept)))

    def _link_inputs(self, source: str) -> list[Unit]:
        """What a device link in this file was made from: kept beside it, or objects of a static library."""
        return [unit for unit in self.binary.files[source] if unit.role == "prelinked"] or self._relocatable

    @cached_property
    def _relocatable(self) -> list[Unit]:
        return [unit for unit in self.binary.units if unit.role == "relocatable"]

    def _gaps(self, accept: Accept) -> Iterator[CoverageGap]:
        @cache
        def pooled() -> frozenset[str]:
            return self._served((unit for unit in self.binary.units if unit.role == "loose"), accept)

        @cache
        def relinked(source: str) -> frozenset[str]:
            return self._served(
                self._link_inputs(source), lambda image: image.kind == "ptx" and accept(image)
            )

        for unit in self._units:
            image = self.chosen(unit, accept)
            if image and not self.thorough:
                continue
            absent = self._kernels(unit) - self._served([unit], accept)
            if absent and unit.role == "loose":
                absent -= pooled()
            elif absent and unit.role == "registered" and not image:
                absent -= relinked(unit.source)
            yield from (CoverageGap(kernel, unit.source) for kernel in absent)

    def _bundled_gaps(self, accept: Accept) -> Iterator[CoverageGap]:
        for units in self.bundled.values():
            has_kernels = any(image.kernels for unit in units for image in unit.code)
            if has_kernels and not self._any_served(units, accept):
                yield from (CoverageGap(WHOLE_LIBRARY, unit.source) for unit in units)

    @cached_property
    def libraries(self) -> dict[str, list[Unit]]:
        """NVIDIA's libraries in `binary`, by name."""
        return by_library(self.binary.units)

    def gaps(
        self, accept: Accept, for_bundled: Accept | None = None
    ) -> tuple[tuple[CoverageGap, ...], tuple[CoverageGap, ...]]:
        """The kernels with no acceptable image: those that count, and those that are ignored.

        `for_bundled` is what will do for a bundled library, if that is less.
        """
        gaps = sorted({*self._gaps(accept), *self._bundled_gaps(for_bundled or accept)})
        served = {name for name, units in self.libraries.items() if self._any_served(units, accept)}
        ignored = {gap for gap in gaps if nvidia_library(gap.source) in served}
        if self.ignore:
            ignored |= {gap for gap in gaps if is_ignored(self.ignore, *gap)}
        return tuple(gap for gap in gaps if gap not in ignored), tuple(sorted(ignored))

    def has_gaps(self, gpu: Arch) -> bool:
        """Whether any kernel, ignored or not, fails to load on the GPU. It stops at the first."""
        return any(self._gaps(lambda image: fits(image, gpu)))

    def too_new(self, accept: Accept) -> Image | None:
        """Of the images that only the driver's age keeps out, the one that needs the least."""
        if self.driver is None:
            return None
        unserved = (unit for unit in self.binary.units if not self.chosen(unit, accept))
        refused = (image for unit in unserved for image in unit.code if accept(image) and image.kernels)
        return min(refused, key=driver_needed, default=None)

    def coverage(self, gpu: Arch) -> Coverage:
        def loads(image: Image) -> bool:
            return fits(image, gpu)

        def native(image: Image) -> bool:
            return image.kind == "cubin" and fits(image, gpu)

        if not self.serves_any(loads):
            return Coverage(gpu, "not covered", too_new=self.too_new(loads))
        missing, ignored = self.gaps(loads)
        if missing:
            return Coverage(gpu, "partial", self._uses(loads), missing, (), ignored, self.too_new(loads))
        if not self.serves_any(native):
            return Coverage(gpu, "JIT only", self._uses(loads), ignored=ignored)
        jit_only, ignored = self.gaps(native)
        if jit_only:
            return Coverage(gpu, "JIT only", self._uses(loads), jit_only=jit_only, ignored=ignored)
        return Coverage(gpu, "native", self._uses(native), ignored=ignored)

    def _uses(self, accept: Accept) -> tuple[str, ...]:
        unserved = {u.source for u in self._units if not self.chosen(u, accept) and u.role == "registered"}
        relinked = [u for u in self.binary.units if u.role == "prelinked" and u.source in unserved]
        picked = {image.target for image in self._picks([*self._units, *relinked], accept)}
        real = [*spell("sm", self.binary.cubin_archs), *spell("compute", self.binary.ptx_archs)]
        return tuple(target for target in real if target in picked)

    def gpus(self) -> list[Arch]:
        """The GPUs worth a row: the common ones, and those that the binary's own units were built for."""
        own = [unit for unit in self.binary.units if unit.role != "loose"] or self.binary.units
        archs = {image.arch for unit in own for image in unit.code}
        archs &= {*self.binary.cubin_archs, *self.binary.ptx_archs}
        return [Arch(number) for number in sorted({*_COMMON_GPUS, *(arch.number for arch in archs)})]
