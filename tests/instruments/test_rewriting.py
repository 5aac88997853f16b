"""Rewritten PTX still assembles, for real kernels, and has its additions where they belong."""

import re
import shutil
import subprocess

import pytest

from pytest_gpuequiv.hardware.binaries import fatbin
from pytest_gpuequiv.instruments.bounds.checks import with_checks
from pytest_gpuequiv.instruments.races.delays import with_delays
from pytest_gpuequiv.probe.rewriter import can_load, ptx_in
from tests.support import ROOT

HEAD = ".version 8.0\n.target sm_80\n.address_size 64\n"
PROGRAM = ROOT / "reference_kernels/latent_faults/faults.cu"
UNUSUAL = """
#include <cassert>
#include <cstdio>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
__device__ __noinline__ int twice(int *x) { __syncthreads(); return 2 * *x; }
__device__ __noinline__ int thrice(int *x) { return 3 * __syncthreads_count(*x); }
__device__ int (*table[])(int *) = {twice, thrice};
__global__ void __launch_bounds__(256, 2) unusual(int *x, half2 *y, float4 *z) {
    __shared__ float4 tile[256];
    assert(*x != 7);
    switch (*x) { case 1: printf("bar.sync 0; {"); break; case 2: *x = table[x[1]](x); break; }
    atomicAdd(y, y[1]);
    __pipeline_memcpy_async(&tile[threadIdx.x], z, 16);
    __pipeline_wait_prior(0);
    z[-1] = tile[*x];
}
"""
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="it needs nvcc and ptxas")


def assemble(ptx, folder, ptxas="ptxas"):
    (folder / "rewritten.ptx").write_text(ptx)
    arch = re.search(r"\.target (sm_\w+)", ptx)[1]
    subprocess.check_call([ptxas, f"-arch={arch}", "rewritten.ptx", "-o", "out.cubin"], cwd=folder)


def sites(ptx):
    return re.findall(r"// gpuequiv site \d+ (.*)", with_checks(ptx))


def test_each_barrier_that_waits_gets_a_delay_and_no_other_text_does():
    body = """
        bar.sync 0; @!%p1 barrier.sync.aligned 1, 64;
    $L1: bar.red.popc.u32 %r1, 0, %p1;
        { barrier.cluster.wait.aligned; }
        bar.arrive 1, 64; bar.warp.sync -1; barrier.cluster.arrive; // bar.sync 0;
        /* bar.sync 0; */ .pragma "bar.sync";
    """
    empty, full = (with_delays(f"{HEAD}.entry k() {{{text}}}") for text in ("", body))
    assert full.count("nanosleep") - empty.count("nanosleep") == 4


def test_each_global_access_is_checked_with_its_line():
    body = """
        .loc 1 7 0
        @%p1 ld.global.nc.v4.f32 {%f1, %f2, %f3, %f4}, [ %rd1 + 16 ];
        ld.param.u64 %rd1, [k_param_0]; ld.shared.b32 %r1, [%rd2]; st.local.u8 [%rd3], 1;
        .loc 1 9 0
        st.u8 [%rd1+-1], 1; atom.global.add.f32 %f1, [%rd1], %f2;
        cp.async.cg.shared.global [ %r1 + 0 ], [ %rd4 + 0 ], 0x10, %r2;
    """
    found = sites(f'{HEAD}.entry k() {{{body}}}\n.file 1 "/src//ops.py"')
    assert found == [
        "read /src//ops.py:7",
        *(f"{verb} /src//ops.py:9" for verb in ("write", "write", "read")),
    ]


def test_code_that_the_driver_cannot_load_alone_is_left():
    assert can_load(f"{HEAD}.extern .func (.param .b32 r) vprintf(.param .b64 p);", 12000)
    assert not can_load(f"{HEAD}.extern .func (.param .b32 r) helper(.param .b64 p);", 12000)
    assert not can_load(HEAD, 11080)
    assert not with_delays(HEAD.replace("sm_80", "sm_52"))


@needs_nvcc
@pytest.mark.slow
@pytest.mark.parametrize("flags", ["-lineinfo", "-G"])
def test_cuda_assembles_from_a_compressed_fatbin(tmp_path, flags):
    (tmp_path / "all.cu").write_text(PROGRAM.read_text() + UNUSUAL)
    arch = "-gencode=arch=compute_90,code=compute_90"
    subprocess.check_call(["nvcc", "-fatbin", "-DCLUSTERS", arch, flags, "all.cu"], cwd=tmp_path)
    ptx = ptx_in((tmp_path / "all.fatbin").read_bytes()[len(fatbin.MAGIC) + 8 :])
    assert can_load(ptx, 99000)
    assert any("all.cu:" in site for site in sites(ptx))
    for rewriter in (with_delays, with_checks):
        assemble(rewriter(ptx), tmp_path)


@needs_nvcc
@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "options", "feature"),
    [
        (80, {}, "cp.async"),
        (90, {"num_ctas": 2}, "cluster"),
        (90, {"described": True}, "wgmma"),
        (100, {"described": True}, "setmaxnreg"),
    ],
)
def test_triton_assembles_from_the_ptx_in_its_cubin(tmp_path, arch, options, feature):
    triton = pytest.importorskip("triton", minversion="3.6")
    from triton.backends.nvidia.compiler import get_ptxas

    from tests.instruments.triton_matmul import compile_matmul

    kernel = compile_matmul(triton.backends.compiler.GPUTarget("cuda", arch, 32), **options)
    ptx = ptx_in(kernel.asm["cubin"])
    assert feature in ptx
    ptxas = get_ptxas(arch).path  # Triton's PTX may be newer than the toolkit's ptxas knows
    assemble(with_delays(ptx), tmp_path, ptxas)
    assemble(with_checks(kernel.asm["ptx"]), tmp_path, ptxas)
