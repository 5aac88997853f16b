"""Small sample trees. Most programs are shell scripts that make copies into place, to need no compiler."""

import hashlib
import shutil
import textwrap

import pytest

needs_make = pytest.mark.skipif(not shutil.which("make"), reason="needs make")
needs_cmake = pytest.mark.skipif(not (shutil.which("cmake") and shutil.which("make")), reason="needs CMake")
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


def script_sample(project, path, body="echo 'Result = PASS'", *, recipe=""):
    name = path.rpartition("/")[2]
    project.write(f"{path}/main.sh", f"#!/bin/sh\n{textwrap.dedent(body)}\n")
    steps = filter(None, [f"cp main.sh '{name}'", f"chmod +x '{name}'", recipe])
    project.write(f"{path}/Makefile", "all:\n" + "".join(f"\t{step}\n" for step in steps))


def rows(result):
    """Each sample's cells by target. Where it was run several times, those of the last."""
    assert result.report, result
    return {
        test["id"].rpartition("/")[2]: {
            cell["target"]: cell for call in test["calls"] for cell in call["cells"]
        }
        for test in result.report["tests"]
    }


def verdicts(result, label):
    return {name: cells[label]["verdict"] for name, cells in rows(result).items()}


def rates(result):
    return {(rate["name"], rate["target"]): (rate["count"], rate["total"]) for rate in result.report["rates"]}


def contents(folder):
    return {
        path: path.is_file() and (hashlib.sha256(path.read_bytes()).digest(), path.stat().st_mtime_ns)
        for path in folder.rglob("*")
    }


DOUBLE = """
    #include <stdio.h>
    #include "report.h"

    __global__ void twice(int *value) { *value *= 2; }

    int main() {
        int value = 0, *device;
        FILE *file = fopen("data/value.txt", "r");
        if (!file || fscanf(file, "%d", &value) != 1) return 1;
        cudaMalloc(&device, sizeof value);
        cudaMemcpy(device, &value, sizeof value, cudaMemcpyHostToDevice);
        twice<<<1, 1>>>(device);
        cudaMemcpy(&value, device, sizeof value, cudaMemcpyDeviceToHost);
        return report(value == 42);
    }
"""


def cuda_tree(project, root="tree"):
    """Real CUDA: `stubborn` (CMake) and `plain` (make) choose archs that must be overridden."""
    project.write(
        f"{root}/Common/report.h",
        'static int report(int ok) { printf("Result = %s\\n", ok ? "PASS" : "FAIL"); return 0; }\n',
    )
    for name in ("stubborn", "plain"):
        project.write(f"{root}/Samples/{name}/main.cu", DOUBLE)
        project.write(f"{root}/Samples/{name}/data/value.txt", "21\n")
    project.write(
        f"{root}/Samples/stubborn/CMakeLists.txt",
        """
        cmake_minimum_required(VERSION 3.20)
        set(CMAKE_CUDA_ARCHITECTURES 35)
        project(stubborn LANGUAGES CUDA)
        set(CMAKE_CUDA_ARCHITECTURES 75 86)
        add_executable(stubborn main.cu)
        target_include_directories(stubborn PRIVATE ../../Common)
        set_target_properties(stubborn PROPERTIES CUDA_ARCHITECTURES 75-real)
        file(WRITE ${CMAKE_BINARY_DIR}/archs.txt "${CMAKE_CUDA_ARCHITECTURES}")
        """,
    )
    project.write(
        f"{root}/Samples/plain/Makefile",
        "GENCODE_FLAGS := -gencode=arch=compute_75,code=sm_75\n"
        "plain: main.cu\n\t$(NVCC) -I../../Common $(GENCODE_FLAGS) -o $@ $<\n",
    )
