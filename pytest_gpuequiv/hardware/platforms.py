"""One table of GPU vendors: how to recognise each, pin a device, and build for it."""

import os
import re
import shutil

from ..model.devices import Platform


def compiler_of(platform: Platform) -> str | None:
    """An absolute path, since builds run in other folders."""
    for name in platform.compilers:
        path = shutil.which(_expanded(name))
        if path:
            return os.path.abspath(path)
    return None


def is_present(platform: Platform) -> bool:
    markers = map(_expanded, platform.markers)
    return any(shutil.which(mark) or (os.path.isabs(mark) and os.path.exists(mark)) for mark in markers)


def visible_ids(platform: Platform) -> list[str] | None:
    """The devices that this process's environment leaves. None if it sets no limit."""
    pins = [_entries(os.environ[name]) for name in platform.visibility if name in os.environ]
    if [] in pins:
        return []
    if platform.selectors:
        return _selected(platform.selectors)
    if pins:
        return [device for device in pins[0] if all(device in listed for listed in pins)]
    return None


def _entries(setting: str) -> list[str]:
    return re.findall(r"[^,\s]+", setting)


def _selected(selectors: tuple[str, ...]) -> list[str] | None:
    """With ROCR_VISIBLE_DEVICES=2,3 and HIP_VISIBLE_DEVICES=1, that is device 3."""
    ids: list[str] | None = None
    for selector in selectors:
        setting = next(filter(None, map(os.environ.get, selector.split("|"))), None)
        if setting is None:
            continue
        if ids is None:
            ids = _entries(setting)
        else:
            by_place = {str(place): device for place, device in enumerate(ids)}
            ids = [by_place[entry] for entry in _entries(setting) if entry in by_place]
    return ids


def _expanded(text: str) -> str:
    """Empty if it names a variable that is unset or empty: `${ROOT}/bin/cc` must not become `/bin/cc`."""
    if not all(os.environ.get(name) for name in re.findall(r"\$\{?(\w+)", text)):
        return ""
    return os.path.expanduser(os.path.expandvars(text))


_HIP_SELECTORS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES|CUDA_VISIBLE_DEVICES")
_CMAKE_CUDA = ("cmake", "-DCMAKE_CUDA_COMPILER=${compiler}")

# In the order of detection. Others imitate the last two: Hygon ships hipcc, and Iluvatar an nvcc.
PLATFORMS = (
    Platform(
        "metax",
        markers=("mx-smi", "/opt/maca"),
        visibility=("MACA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
        compilers=(
            "cucc",
            "${MACA_PATH}/tools/cu-bridge/bin/cucc",
            "/opt/maca/tools/cu-bridge/bin/cucc",
            "mxcc",
            "/opt/maca/mxgpu_llvm/bin/mxcc",
        ),
        default_arch="xcore1000",
        cmake=("cmake_maca",),
        cmake_arch="70",  # CMake wants a number; CUCC_TARGETS chooses the real arch
        make=("make", "NVCC=${compiler}", "SMS=70"),
        build_path=("${toolkit}/tools", "${toolkit}/bin"),
        build_env={
            "CUDACXX": None,
            "CUDA_PATH": "${toolkit}",
            "CUCC_CMAKE_ENTRY": "2",
            "CUCC_TARGETS": "${arch}",
            "WCUDA_HOME": "${build}/.wcuda",
        },
    ),
    Platform(
        "corex",
        aliases=("iluvatar",),
        markers=("ixsmi", "/usr/local/corex"),
        visibility=("CUDA_VISIBLE_DEVICES",),
        compilers=("${COREX_HOME}/bin/clang++", "/usr/local/corex/bin/clang++"),
        default_arch="ivcore11",
        flags="-x ivcore --cuda-gpu-arch=${arch}",
        cmake=_CMAKE_CUDA,
        cmake_arch="${arch}",
        # GENCODE_FLAGS goes to the link too, where -x would have object files read as source.
        make=(
            "make",
            "NVCC=${compiler}",
            "CUDA_PATH=${toolkit}",
            "GENCODE_FLAGS=",
            "ALL_CCFLAGS=${gencode} --cuda-path=${toolkit}",
            "ALL_LDFLAGS=--cuda-gpu-arch=${arch} --cuda-path=${toolkit} -L${toolkit}/lib64 -lcudart",
        ),
        build_path=("${toolkit}/bin",),
    ),
    Platform(
        "hygon",
        markers=("hy-smi", "/opt/dtk"),
        visibility=("HIP_VISIBLE_DEVICES",),
        unset=("ROCR_VISIBLE_DEVICES",),
        selectors=_HIP_SELECTORS,
        compilers=("/opt/dtk/bin/hipcc",),
    ),
    Platform(
        "moore",
        aliases=("mthreads", "musa"),
        markers=("mthreads-gmi",),
        visibility=("MUSA_VISIBLE_DEVICES",),
        compilers=("mcc",),
    ),
    Platform("ascend", aliases=("npu",), markers=("npu-smi",), visibility=("ASCEND_RT_VISIBLE_DEVICES",)),
    Platform(
        "cambricon",
        aliases=("mlu",),
        markers=("cnmon",),
        visibility=("CN_VISIBLE_DEVICES",),
        unset=("MLU_VISIBLE_DEVICES",),
        selectors=("CN_VISIBLE_DEVICES|MLU_VISIBLE_DEVICES",),
        compilers=("cncc",),
    ),
    Platform(
        "rocm",
        aliases=("amd",),
        markers=("amd-smi",),
        visibility=("ROCR_VISIBLE_DEVICES",),
        unset=("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
        selectors=_HIP_SELECTORS,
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
        cmake=_CMAKE_CUDA,
        cmake_arch="${sm}",
        make=("make", "NVCC=${compiler}", "SMS=${sm}", "GENCODE_FLAGS=${gencode}"),
    ),
)
CUDA = PLATFORMS[-1]


def platform_named(name: str, platforms: tuple[Platform, ...] = PLATFORMS) -> Platform:
    for platform in platforms:
        if platform.is_called(name):
            return platform
    raise ValueError(f"unknown platform {name!r}: choose from {', '.join(row.name for row in platforms)}")


def detect_platform(platforms: tuple[Platform, ...] = PLATFORMS) -> Platform:
    """The vendor whose tools are installed here; CUDA if there are none."""
    return next((row for row in platforms if is_present(row)), platform_named("cuda", platforms))
