"""Blackwell's PTX is rewritten for older GPUs. tests/gpu/suites/blackwell.py checks what it then computes."""

import shutil
import subprocess

import pytest

from pytest_gpuequiv.hardware.porting import lacking_instruction, ported

pytestmark = pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")

MODULE = """.version 8.8
.target sm_100a
.address_size 64
.visible .entry kernel() {{
    .reg .b32 %r<8>; .reg .b64 %rd<4>; .reg .b16 %h; .reg .pred %p;
    {}
    ret;
}}
"""
EIGHT = "{%r0, %r1, %r2, %r3, %r4, %r5, %r6, %r7}"


def errors(tmp_path, ptx, arch):
    (tmp_path / "kernel.ptx").write_text(ptx)
    command = ["ptxas", f"-arch={arch}", "kernel.ptx"]
    child = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    return child.stderr if child.returncode else ""


@pytest.mark.parametrize(
    "instruction",
    [
        "add.f32x2 %rd0, %rd1, %rd2;",
        "@!%p fma.rn.ftz.f32x2 \t%rd0, %rd0, %rd1, %rd2;",
        "redux.sync.max.f32 %r0, %r1, -1;",
        "@%p redux.sync.min.abs.NaN.f32 %r0, %r0, %r2;",
        "max.NaN.f32 %r0, %r1, %r2, 0f3F800000;",
        f"@%p ld.global.L1::evict_last.v8.b32 {EIGHT}, [ %rd0 + 0 ];",
        "st.global.v4.b64 [%rd0], {%rd0, %rd1, %rd2, %rd3};",
    ],
)
def test_it_assembles_for_hopper(tmp_path, instruction):
    ptx = MODULE.format(instruction)
    assert errors(tmp_path, ptx, "sm_100a") == ""
    assert errors(tmp_path, ptx.replace("sm_100a", "sm_90a"), "sm_90a")
    assert errors(tmp_path, ported(ptx, 90), "sm_90a") == ""


def test_an_instruction_with_no_equal_is_named(tmp_path):
    ptx = ported(MODULE.format("cvt.rp.satfinite.ue8m0x2.f32 %h, %r0, %r1;"), 90)
    assert "ue8m0x2" in lacking_instruction(errors(tmp_path, ptx, "sm_90a"))
