"""Files built by nvcc, and a library of NVIDIA's, held against cuobjdump."""

import re
import shutil
import subprocess
from collections import Counter

import pytest

from pytest_gpuequiv import EquivalenceError, assert_covers
from pytest_gpuequiv.hardware.binaries import read_binary, summarise

WIDE = """
extern "C" __global__ void plain(float *x) { *x = 1; }
template <class T> __global__ void generic(T *x) { *x = 2; }
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900
__global__ void hopper(float *x) { *x = 3; }
#endif
void launch(float *x) { generic<<<1, 1>>>(x); }
"""
NARROW = """
__device__ __noinline__ float helper(float x) { return x * x; }
static __global__ void narrow(float *x) { *x = helper(*x); }
__global__ void unused(float *x) { *x = 4; }
int main() { narrow<<<1, 1>>>(nullptr); }
"""
GENCODE = (
    "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90a,code=[sm_90a,compute_90a] "
    "-gencode arch=compute_100f,code=sm_100f"
)
RECIPES = {
    "wide.o": f"nvcc -c wide.cu {GENCODE} -Xcompiler -fPIC",
    "narrow.o": "nvcc -c narrow.cu -arch=sm_90 -Xcompiler -fPIC --compress-mode=speed -Xfatbin -compress-all",
    "program": "nvcc wide.o narrow.o",
    "lib.so": "nvcc -shared wide.o narrow.o",
    "lib.a": "nvcc -lib wide.o narrow.o",
    "k.fatbin": "nvcc -fatbin narrow.cu -arch=sm_86 -Xfatbin -compress-all",
    "k.ptx": "nvcc -ptx narrow.cu -arch=sm_100f -lineinfo",
    "90a.cubin": "nvcc -cubin k90.ptx -arch=sm_90a",
    "100f.cubin": "nvcc -cubin k.ptx -arch=sm_100f",
    "k90.ptx": "nvcc -ptx narrow.cu -arch=sm_90",
    "rdc.o": "nvcc -dc narrow.cu -arch=sm_90",
    "rdc": "nvcc rdc.o -arch=sm_90",
    "dlink.o": "nvcc -dlink rdc.o -arch=sm_90",
    "rdc.a": "nvcc -lib rdc.o dlink.o",
    "rdc-ptx": "nvcc -rdc=true narrow.cu -arch=compute_90",
    "lto.o": "nvcc -dc narrow.cu -gencode arch=compute_90,code=lto_90",
}


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    release = re.search(r"release (\d+)\.(\d+)", subprocess.check_output(["nvcc", "--version"], text=True))
    if tuple(map(int, release.groups())) < (13, 0):
        pytest.skip("needs nvcc 13")
    folder = tmp_path_factory.mktemp("nvcc")
    (folder / "wide.cu").write_text(WIDE)
    (folder / "narrow.cu").write_text(NARROW)

    def build(name):
        if not (folder / name).exists():
            argv = RECIPES[name].split()
            for needed in sorted(RECIPES.keys() & argv):
                build(needed)
            subprocess.run([*argv, "-o", name], cwd=folder, check=True)
        return folder / name

    return build


def assert_agrees(cuobjdump, path):
    def dump(*flags):
        return subprocess.run([cuobjdump, *flags, path], capture_output=True, text=True).stdout

    binary = read_binary(path)
    for kind, flag in (("cubin", "--list-elf"), ("ptx", "--list-ptx")):
        theirs = Counter(re.findall(rf"sm_(\d+a?)f?\.{kind}$", dump(flag), re.MULTILINE))
        # cuobjdump's list drops the `f`.
        assert Counter(image.target.split("_")[1].rstrip("f") for image in binary.images(kind)) == theirs
    theirs = Counter(re.findall(r"FUNC .*(?:\b|_)ENTRY\s+(\S+)$", dump("--dump-elf-symbols"), re.MULTILINE))
    assert theirs and Counter(name for image in binary.images("cubin") for name in image.kernels) == theirs
    text = dump("--dump-ptx")
    theirs = Counter(re.findall(r"\.entry (\w+)", text))
    assert Counter(name for image in binary.images("ptx") for name in image.kernels) == theirs
    versions = {(int(major), int(minor)) for major, minor in re.findall(r"\.version (\d+)\.(\d+)", text)}
    assert {image.isa for image in binary.images("ptx")} == versions


@pytest.mark.parametrize("name", ["wide.o", "narrow.o", "program", "lib.so", "lib.a", "k.fatbin", "rdc.o"])
def test_images_and_kernels_agree_with_cuobjdump(cuobjdump, build, name):
    assert_agrees(cuobjdump, build(name))


def test_nvjpeg_agrees_with_cuobjdump(cuobjdump, nvjpeg):
    assert_agrees(cuobjdump, nvjpeg)


def test_nvjpeg_by_its_distribution_name(nvjpeg):
    assert summarise("nvidia-nvjpeg") == summarise(nvjpeg)
    assert assert_covers("nvidia-nvjpeg", native="sm80,sm90,sm100").passed
    with pytest.raises(EquivalenceError, match="PTX compiles only for its own arch and later"):
        assert_covers("nvidia-nvjpeg", jit="sm90")


def test_a_cut_library_is_truncated_not_empty(nvjpeg, write):
    assert "truncated" in summarise(write(nvjpeg.read_bytes()[:3_000_000]))


@pytest.mark.parametrize("name", ["program", "lib.so", "lib.a"])
def test_stubs_and_gaps_in_a_real_link(build, listing, name):
    found = listing(build(name))
    assert found["cubins"] == ["sm_80", "sm_90", "sm_90a", "sm_100f"]
    assert found["stubs"] == ([] if name == "lib.a" else ["sm_75"])
    rows = {
        gpu: (row["status"], sorted(gap["name"] for gap in row["missing"] + row["jit_only"]))
        for gpu, row in found["archs"].items()
    }
    assert rows["sm75"] == ("not covered", [])
    assert rows["sm80"] == ("partial", ["hopper", "narrow", "unused"])
    assert rows["sm90"] == ("native", [])
    assert rows["sm103"] == ("JIT only", ["narrow", "unused"])
    assert rows["sm120"] == ("partial", ["generic", "hopper", "plain"])


def test_a_static_library_cut_between_members(build, write):
    data = build("lib.a").read_bytes()
    assert "truncated" in summarise(write(data[: data.rindex(b"narrow.o/")], "lib.a"))


@pytest.mark.parametrize(
    ("name", "summary"),
    [
        ("k.ptx", "no cubins; PTX for compute_100f"),
        ("90a.cubin", "cubins for sm_90a; no PTX"),
        ("100f.cubin", "cubins for sm_100f; no PTX"),
        ("rdc", "cubins for sm_90; PTX for compute_90"),
        ("rdc-ptx", "no cubins; PTX for compute_90"),
        ("lto.o", "no kernels that a driver loads; LTO-IR for lto_90"),
    ],
)
def test_summaries(build, name, summary):
    assert summarise(build(name)) == summary


def test_rdc_builds(build):
    assert assert_covers(build("rdc.a"), native="sm90", jit="sm90,sm120").passed
    assert assert_covers(build("rdc"), native="sm90", jit="sm90,sm120").passed
    assert assert_covers(build("rdc-ptx"), jit="sm90").passed


def test_a_cubin_from_cuda_13_on_a_driver_for_12(build):
    with pytest.raises(EquivalenceError, match=r"needs a driver for CUDA 1[3-9]\.0, not 12\.8"):
        assert_covers(build("90a.cubin"), native="sm90", driver="12.8")


def test_a_library_stripped_of_its_section_table(build, write):
    data = bytearray(build("lib.so").read_bytes())
    data[40:48] = bytes(8)
    assert summarise(write(data)) == summarise(build("lib.so"))
    assert "truncated" in summarise(write(data[: len(data) // 2]))
