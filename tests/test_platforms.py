"""The table of vendors, against stand-in tools. Nothing here touches another vendor's hardware."""

import json
import os
import shutil
import sys

import pytest

from pytest_gpuequiv.config.file import load_config
from pytest_gpuequiv.config.platforms import load_platforms
from pytest_gpuequiv.hardware.devices import discover
from pytest_gpuequiv.hardware.platforms import (
    PLATFORMS,
    compiler_of,
    detect_platform,
    is_present,
    platform_named,
)
from pytest_gpuequiv.model.devices import Device
from tests.samples.trees import needs_cmake, rates, verdicts

VENDOR_TOOLS = {
    "metax": "mx-smi",
    "corex": "ixsmi",
    "hygon": "hy-smi",
    "moore": "mthreads-gmi",
    "ascend": "npu-smi",
    "cambricon": "cnmon",
    "rocm": "amd-smi",
    "cuda": "nvidia-smi",
}
pytestmark = pytest.mark.skipif(
    any(is_present(row) for row in PLATFORMS if row.name != "cuda"), reason="a real vendor's tools are here"
)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes stand-in programs, in a folder that is the whole PATH."""
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("CUDACXX", "CUDA_HOME", "COREX_HOME", "MACA_PATH"):
        monkeypatch.delenv(name, raising=False)

    def make(*names):
        for path in (tmp_path / name for name in names):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("#!/bin/sh\n")
            path.chmod(0o755)
        return str(tmp_path / names[0])

    return make


@pytest.mark.parametrize("name", VENDOR_TOOLS)
def test_a_vendor_is_found_before_those_it_imitates(install, name):
    install(VENDOR_TOOLS[name], "nvidia-smi", "nvcc", "hipcc", *["amd-smi"] * (name != "cuda"))
    assert detect_platform().name == name


def test_a_compiler_alone_is_no_marker(install):
    install("hipcc", "mcc")
    assert detect_platform().name == "cuda"


def test_a_marker_may_be_a_folder(install, tmp_path, monkeypatch):
    table = load_platforms({"acme": {"markers": "${ACME_HOME}/"}})
    monkeypatch.setenv("ACME_HOME", "")
    assert detect_platform(table).name == "cuda"
    monkeypatch.setenv("ACME_HOME", str(tmp_path))
    assert detect_platform(table).name == "acme"


def test_names_and_aliases():
    aliases = {"NVIDIA": "cuda", "amd": "rocm", "Iluvatar": "corex", "musa": "moore", "mlu": "cambricon"}
    assert {alias: platform_named(alias).name for alias in aliases} == aliases
    with pytest.raises(ValueError, match="unknown platform 'tpu': choose from metax"):
        platform_named("tpu")


def test_compilers_are_tried_in_order(install, tmp_path, monkeypatch):
    on_path, chosen = install("nvcc"), install("other/nvcc")
    assert compiler_of(platform_named("cuda")) == on_path
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDACXX", "other/nvcc")
    assert compiler_of(platform_named("cuda")) == chosen
    install("hipcc")
    assert compiler_of(platform_named("hygon")) is None  # AMD's hipcc will not do


def test_an_override_changes_only_what_it_names():
    changes = {"make": "gmake 'A=b c'", "build_env": {"CUCC_TARGETS": False, "EXTRA": 1}}
    table = load_platforms({"MetaX": changes})
    row, built_in = platform_named("metax", table), platform_named("metax")
    assert [item.name for item in table] == [item.name for item in PLATFORMS]
    assert (row.make, row.cmake) == (("gmake", "A=b c"), built_in.cmake)
    assert row.build_env == {**built_in.build_env, "CUCC_TARGETS": None, "EXTRA": "1"}


def test_added_rows_are_looked_for_first_and_in_order(install):
    install("acme-smi", "mx-smi")
    table = load_platforms({"acme": {"markers": "acme-smi", "aliases": "AC"}, "b": {"markers": "acme-smi"}})
    assert detect_platform(table) is platform_named("ac", table) is table[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("x", "must be a table"),
        ({"marker": "x"}, "no setting 'marker'"),
        ({"markers": [1]}, r"platforms.acme.markers=\[1\]: it must be a list of strings"),
        ({"flags": ["-a"]}, "must be a string"),
        ({"build_env": {"A": True}}, "platforms.acme.build_env=.*write the value as text"),
        ({"make": "make 'open"}, "platforms.acme.make=.*quotation"),
        ({"aliases": "amd"}, "acme and rocm are both called 'amd'"),
    ],
)
def test_bad_rows(settings, message):
    with pytest.raises(ValueError, match=message):
        load_platforms({"acme": settings})


DECLARED = """
    [[devices]]
    platform = "amd"
    arch = "gfx942"
    id = 3
    name = "MI300X"

    [[devices]]
    platform = "acme"
    arch = "rocket2"

    [platforms.acme]
    visibility = "ACME_DEVICES"
    flags = "--chip=${arch}"
"""


def test_declared_devices_obey_the_inherited_visibility(project, monkeypatch):
    project.write("gpuequiv.toml", DECLARED)
    config = load_config(project.path)
    for name, value in {
        "CUDA_VISIBLE_DEVICES": "",
        "ROCR_VISIBLE_DEVICES": "1,3",
        "ACME_DEVICES": "1",
    }.items():
        monkeypatch.setenv(name, value)
    assert [device.name for device in discover(config.devices, config.platforms).devices] == ["MI300X"]


@pytest.mark.parametrize(
    ("platform", "settings", "ids"),
    [
        ("rocm", "HIP=3", "3"),
        ("rocm", "CUDA=3", "3"),
        ("rocm", "HIP=1 CUDA=3", "1"),
        ("rocm", "ROCR=2,3 HIP=1", "3"),
        ("rocm", "ROCR=3 HIP=3", ""),
        ("rocm", "ROCR=", ""),
        ("rocm", "HIP=", "0123"),
        ("hygon", "ROCR=2,3", "23"),
        ("hygon", "ROCR=2,3 HIP=0", "2"),
        ("cambricon", "MLU=2", "2"),
        ("cambricon", "MLU=2 CN=1", "1"),
        ("metax", "MACA=1,2 CUDA=2,3", "2"),
    ],
)
def test_every_variable_that_the_vendor_reads_is_obeyed(monkeypatch, platform, settings, ids):
    for name in [name for name in os.environ if name.endswith("_VISIBLE_DEVICES")]:
        monkeypatch.delenv(name)
    for prefix, value in (setting.split("=") for setting in settings.split()):
        monkeypatch.setenv(f"{prefix}_VISIBLE_DEVICES", value)
    declared = [Device("chip", "card", id, platform=platform_named(platform)) for id in "0123"]
    assert "".join(device.id for device in discover(declared).devices if not device.is_cuda) == ids


def test_a_hidden_device_says_which_id_is_left(project):
    project.write("gpuequiv.toml", 'devices = [{ platform = "rocm", arch = "gfx942" }]')
    result = project.gpuequiv("doctor", env={"HIP_VISIBLE_DEVICES": "3"})
    assert result.code == 1 and "leaves the id 3, which you may declare" in result.out, result


def test_declared_devices_run_functions_and_commands_and_are_recorded(project):
    project.write("gpuequiv.toml", DECLARED)
    project.write(
        "test_it.py",
        """
        import os

        def pins():
            names = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ACME_DEVICES")
            return [os.environ.get(name) for name in names]

        def test_function(gpuequiv):
            runs = gpuequiv.run(pins)
            wanted = {"gfx942/default": ["3", None, None], "rocket2/default": [None, "3", "0"]}
            assert runs and all(runs[label] == wanted[label] for label in runs)

        def test_command(gpuequiv):
            script = "echo ${gencode}; echo 1.5 > out.txt"
            runs = gpuequiv.run_command(["sh", "-c", script], outputs="out.txt")
            wanted = {"gfx942/default": "--offload-arch=gfx942", "rocket2/default": "--chip=rocket2"}
            assert runs and all(runs[label].log.strip() == wanted[label] for label in runs)
            runs.assert_equivalent()
        """,
    )
    project.env["HIP_VISIBLE_DEVICES"] = "3"
    recording = project.pytest("--gpuequiv-archs=gfx942", "--gpuequiv-record=rec")
    assert recording.code == 0, recording
    replayed = project.pytest(
        "--gpuequiv-archs=gfx942,rocket2", "--gpuequiv-replay=rec", "--gpuequiv-devices=1"
    )
    assert replayed.code == 0, replayed
    assert replayed.verdicts("test_command") == {
        "gfx942/default": "identical",
        "rocket2/default": "identical",
    }
    sources = {target["label"]: (target["source"], target["device"]) for target in replayed.report["targets"]}
    assert sources == {"gfx942/default": ("recorded", "MI300X"), "rocket2/default": ("live", "acme rocket2")}


# Stands in for any build tool: it logs its call, and leaves a program where a build would.
TOOL = f"""#!{sys.executable} -IS
import json, os, sys
if "--version" not in sys.argv:
    with open(os.environ["CALLS"], "a") as log:
        print(json.dumps([sys.argv, dict(os.environ)]), file=log)
    program = os.path.join(sys.argv[2] if "--build" in sys.argv else ".", "one")
    if "-j" in sys.argv:
        with open(program, "w") as file:
            file.write('#!/bin/sh\\ntest "$MACA_VISIBLE_DEVICES$CUDA_VISIBLE_DEVICES" = 55')
        os.chmod(program, 0o755)
"""


@pytest.fixture
def vendor(project):
    """`vendor(*flags)` builds a sample with stand-in tools. It gives the result, and their calls."""
    project.write("tree/one/CMakeLists.txt", "project(one)\nadd_executable(one one.cu)\n")
    project.write("tree/one/Makefile", "all:\n")
    bridge = "maca/tools/cu-bridge"
    for name in ("bin/cmake", "bin/make", "bin/nvcc", "corex/bin/clang++", f"{bridge}/bin/cucc"):
        project.write(name, TOOL, executable=True)
    project.write(f"{bridge}/tools/cmake_maca", TOOL, executable=True)
    log = project.path / "calls"
    project.env |= {
        "PATH": f"{project.path}/bin{os.pathsep}{os.environ['PATH']}",
        "CUDACXX": f"{project.path}/bin/nvcc",
        "MACA_PATH": f"{project.path}/maca",
        "COREX_HOME": f"{project.path}/corex",
        "CALLS": str(log),
    }

    def build(*flags, env=None):
        log.write_text("")
        result = project.gpuequiv("samples", "tree", "--json", "-j1", *flags, env=env)
        return result, [
            json.loads(line) for line in log.read_text().replace(str(project.path), "").splitlines()
        ]

    return build


def test_cuda_command_lines(vendor):
    flags = ["--build-only", "--archs=h100", "--make-arg=SMS=${sm}a", "--cmake-arg=-DX=${capability}"]
    _, [(make, _)] = vendor(*flags, "--build-system=make")
    gencode = "GENCODE_FLAGS=-gencode=arch=compute_90,code=[sm_90,compute_90]"
    assert make == ["/bin/make", "NVCC=/bin/nvcc", "SMS=90", gencode, "SMS=90a", "-B", "-j", "1"]
    _, [(configure, _), (build, _)] = vendor(*flags)
    assert {"-DCMAKE_CUDA_COMPILER=/bin/nvcc", "-DGPUEQUIV_ARCH=90", "-DX=9.0"} < set(configure)
    assert build == ["/bin/cmake", "--build", configure[-1], "-j", "1"]


def test_a_changed_compiler_builds_again(vendor, project):
    flags = ["--build-only", "--archs=sm90", "--build-system=make"]
    assert [len(vendor(*flags)[1]) for _ in range(2)] == [1, 0]
    project.write("bin/nvcc", TOOL + "# a later release", executable=True)
    assert len(vendor(*flags)[1]) == 1


def test_corex_command_lines(vendor):
    result, [(make, _)] = vendor("--build-only", "--platform=iluvatar", "--build-system=make")
    assert verdicts(result, "ivcore11") == {"one": "built"}
    assert "not inspected" in result.report["notes"][0]
    assert make[1] == "NVCC=/corex/bin/clang++"
    assert "ALL_CCFLAGS=-x ivcore --cuda-gpu-arch=ivcore11 --cuda-path=/corex" in make
    assert [argument for argument in make if "-x" in argument.replace("=", " ").split()] == [make[4]]
    flags = [
        "--build-only",
        "--platform=corex",
        "--archs=bi200",
        "--build-system=make",
        "--make-arg=A=${arch}",
    ]
    _, [(make, _)] = vendor(*flags)
    assert "A=bi200" in make and "--cuda-gpu-arch=bi200" in make[4] and "ivcore11" not in " ".join(make)


def test_metax_builds_through_its_wrapper_and_runs_on_a_declared_device(vendor, project):
    project.write("gpuequiv.toml", 'devices = [{ platform = "metax", id = 5 }, { platform = "corex" }]')
    project.write("tree/two/CMakeLists.txt", "project(two)\n")
    result, calls = vendor("--platform=metax", env={"CUDA_VISIBLE_DEVICES": None})
    assert verdicts(result, "xcore1000/default") == {"one": "passed", "two": "passed"}
    assert rates(result) == {
        ("compiled", "xcore1000/default"): (2, 2),
        ("passed", "xcore1000/default"): (2, 2),
    }
    assert any("not known whether other processes" in note for note in result.report["notes"])
    assert {argv[0] for argv, _ in calls} == {"/maca/tools/cu-bridge/tools/cmake_maca"}
    assert not any("CUDACXX" in env or "CUDA_COMPILER" in " ".join(argv) for argv, env in calls)
    assert {env["CUCC_TARGETS"] for _, env in calls} == {"xcore1000"}
    homes = [env["WCUDA_HOME"] for _, env in calls]
    assert homes[0] == homes[1] != homes[2] == homes[3]


def test_the_detected_platform_is_the_default(vendor, project):
    project.write("bin/ixsmi", "#!/bin/sh\n", executable=True)
    result, [(configure, _), _] = vendor("--build-only")
    assert verdicts(result, "ivcore11") == {"one": "built"} and "-DGPUEQUIV_ARCH=ivcore11" in configure


def test_a_platform_is_not_configured_until_it_has_build_settings(vendor, project):
    result, _ = vendor("--build-only", "--platform=amd", "--archs=gfx942")
    assert result.code == 2 and "rocm is not configured" in result.out and "unsupported" not in result.out
    project.write("gpuequiv.toml", 'platforms.amd.make = ["make", "CXX=${compiler}", "FLAGS=${gencode}"]')
    result, _ = vendor("--build-only", "--platform=amd", "--archs=gfx942")
    assert shutil.which("hipcc") or (result.code == 2 and "no compiler for rocm" in result.out)
    project.write("bin/hipcc", TOOL, executable=True)
    _, [(make, _)] = vendor("--build-only", "--platform=amd", "--archs=gfx942")
    assert make[1:3] == ["CXX=/bin/hipcc", "FLAGS=--offload-arch=gfx942"]


def test_an_override_of_cuda_reaches_the_devices_that_nvml_found(vendor, project, mock_gpus):
    project.write("gpuequiv.toml", 'platforms.nvidia = { cmake = [], make = "make ARCH=${arch}" }')
    _, calls = vendor("--modes=native,ptx,ptx80", env=mock_gpus("90:Mock H100"))
    assert [argv[1] for argv, _ in calls] == ["ARCH=sm_90", "ARCH=sm_80"]


@needs_cmake
def test_cmake_is_held_to_another_vendors_arch(project):
    project.write("gpuequiv.toml", 'platforms.acme = { cmake = "cmake", cmake_arch = "${arch}" }')
    project.write(
        "tree/CMakeLists.txt",
        f"""
        cmake_minimum_required(VERSION 3.20)
        project(one NONE)
        set(CMAKE_CUDA_ARCHITECTURES 75)
        list(APPEND CMAKE_CUDA_ARCHITECTURES 80)
        file(WRITE "{project.path}/seen" "${{CMAKE_CUDA_ARCHITECTURES}}")
        """,
    )
    project.gpuequiv("samples", "tree", "--build-only", "--platform=acme", "--archs=rocket2")
    assert (project.path / "seen").read_text() == "rocket2"
