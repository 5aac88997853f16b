"""One table of GPU vendors: how to recognise each, pin a device, and build for it."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any


@dataclass(frozen=True)
class Platform:
    """One vendor. Build settings may use a target's placeholders, `${compiler}` and `${build}`."""

    name: str
    aliases: tuple[str, ...] = ()
    markers: tuple[str, ...] = ()  # programs on PATH, or absolute paths; any one identifies the vendor
    visibility: tuple[str, ...] = ()  # variables that are set to pin a device
    unset: tuple[str, ...] = ()  # variables that would hide or renumber the pinned device
    compilers: tuple[str, ...] = ()  # the first that exists is used
    default_arch: str = ""
    flags: str = ""  # compiler flags that select the arch: the value of ${gencode}
    cmake: tuple[str, ...] = ()  # the command that configures a CMake project
    make: tuple[str, ...] = ()  # the command that builds a make project
    build_env: Mapping[str, str | None] = field(default_factory=dict, hash=False)  # None unsets

    @property
    def configured(self) -> bool:
        """Whether it has build settings."""
        return bool(self.cmake or self.make)

    def compiler(self) -> str | None:
        return next(filter(None, map(_program, self.compilers)), None)

    def is_present(self) -> bool:
        return any(os.path.exists(mark) if os.path.isabs(mark) else _program(mark) for mark in self.markers)

    def pin(self, ids: list[str]) -> dict[str, str | None]:
        """The environment changes that show a process these devices only."""
        return dict.fromkeys(self.unset) | dict.fromkeys(self.visibility, ",".join(ids))


def _program(name: str) -> str | None:
    return shutil.which(os.path.expandvars(name))


_CMAKE_CUDA = ("-DCMAKE_CUDA_COMPILER=${compiler}",)

# In the order of detection. Others imitate the last two: Hygon ships hipcc, and Iluvatar an nvcc.
PLATFORMS = (
    Platform(
        "metax",
        markers=("mx-smi", "/opt/maca"),
        visibility=("MACA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
        compilers=("cucc", "/opt/maca/tools/cu-bridge/bin/cucc", "mxcc", "/opt/maca/mxgpu_llvm/bin/mxcc"),
        cmake=("cmake_maca",),
        make=("make", "NVCC=${compiler}"),
        build_env={"CUDACXX": None, "WCUDA_HOME": "${build}/wcuda"},
    ),
    Platform(
        "corex",
        aliases=("iluvatar",),
        markers=("ixsmi", "/usr/local/corex"),
        visibility=("CUDA_VISIBLE_DEVICES",),
        compilers=("${COREX_HOME}/bin/clang++", "/usr/local/corex/bin/clang++"),
        default_arch="ivcore11",
        flags="-x ivcore --cuda-gpu-arch=${arch}",
        cmake=("cmake", *_CMAKE_CUDA, "-DCMAKE_CUDA_FLAGS=${gencode}"),
        make=("make", "NVCC=${compiler}", "GENCODE_FLAGS=${gencode}"),
    ),
    Platform("hygon", markers=("hy-smi", "/opt/dtk"), visibility=("HIP_VISIBLE_DEVICES",),
             unset=("ROCR_VISIBLE_DEVICES",), compilers=("/opt/dtk/bin/hipcc",)),
    Platform("moore", aliases=("mthreads", "musa"), markers=("mthreads-gmi",),
             visibility=("MUSA_VISIBLE_DEVICES",), compilers=("mcc",)),
    Platform("ascend", aliases=("npu",), markers=("npu-smi",), visibility=("ASCEND_RT_VISIBLE_DEVICES",)),
    Platform("cambricon", aliases=("mlu",), markers=("cnmon",), visibility=("CN_VISIBLE_DEVICES",),
             unset=("MLU_VISIBLE_DEVICES",), compilers=("cncc",)),
    Platform(
        "rocm",
        aliases=("amd",),
        markers=("amd-smi",),
        visibility=("ROCR_VISIBLE_DEVICES",),
        unset=("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
        compilers=("hipcc",),
        flags="--offload-arch=${arch}",
    ),
    Platform(
        "cuda",
        aliases=("nvidia",),
        markers=("nvidia-smi",),
        visibility=("CUDA_VISIBLE_DEVICES",),
        compilers=("${CUDACXX}", "nvcc", "${CUDA_HOME}/bin/nvcc", "/usr/local/cuda/bin/nvcc"),
        flags="-gencode=arch=compute_${sm},code=${code}",
        cmake=("cmake", *_CMAKE_CUDA),
        make=("make", "NVCC=${compiler}", "SMS=${sm}", "GENCODE_FLAGS=${gencode}"),
    ),
)  # fmt: skip
CUDA = PLATFORMS[-1]


def load_platforms(overrides: Mapping[str, Any]) -> tuple[Platform, ...]:
    """The table with the user's changes. A new row is looked for before the built-in ones."""
    rows = list(PLATFORMS)
    for name, settings in overrides.items():
        changes = _validated(name, settings)
        known = [row for row in rows if name.lower() in (row.name, *row.aliases)]
        if known:
            rows[rows.index(known[0])] = replace(known[0], **changes)
        else:
            rows.insert(0, Platform(name.lower(), **changes))
    return tuple(rows)


def _validated(name: str, settings: Any) -> dict[str, Any]:
    if not isinstance(settings, Mapping):
        raise ValueError(f"platforms.{name} must be a table, not {settings!r}")
    blank = Platform(name)
    keys = [item.name for item in fields(blank)[1:]]
    changes: dict[str, Any] = {}
    for key, value in settings.items():
        if key not in keys:
            raise ValueError(f"platforms.{name} has no setting {key!r}: choose from {', '.join(keys)}")
        default = getattr(blank, key)
        items = [value] if isinstance(value, str) else value
        if isinstance(default, tuple) and isinstance(items, list) and all(isinstance(i, str) for i in items):
            changes[key] = tuple(items)
        elif isinstance(default, dict) and isinstance(value, Mapping):
            changes[key] = {variable: None if text is False else str(text) for variable, text in value.items()}
        elif isinstance(default, str) and isinstance(value, str):
            changes[key] = value
        else:
            kind = {tuple: "a list of strings", dict: "a table", str: "a string"}[type(default)]
            raise ValueError(f"platforms.{name}.{key}={value!r}: it must be {kind}")
    return changes


def platform_named(name: str, platforms: tuple[Platform, ...] = PLATFORMS) -> Platform:
    for platform in platforms:
        if name.lower() in (platform.name, *platform.aliases):
            return platform
    raise ValueError(f"unknown platform {name!r}: choose from {', '.join(row.name for row in platforms)}")


def detect_platform(platforms: tuple[Platform, ...] = PLATFORMS) -> Platform:
    """The vendor whose tools are installed here; CUDA if there are none."""
    return next((row for row in platforms if row.is_present()), platform_named("cuda", platforms))
