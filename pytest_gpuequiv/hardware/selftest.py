"""A kernel small enough to need no toolkit, for finding out whether a GPU can launch anything."""

import ctypes
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p

from . import driver

_ANSWER = 42
_INPUT_PTX = 1  # CUjitInputType
PTX = f"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry selftest(.param .u64 out)
{{
    .reg .b32 value;
    .reg .b64 address;
    ld.param.u64 address, [out];
    cvta.to.global.u64 address, address;
    mov.u32 value, {_ANSWER};
    st.global.u32 [address], value;
    ret;
}}
""".encode()


def compile_cubin() -> bytes:
    """Machine code for this process's GPU, from the driver's own compiler. JIT must be allowed."""
    state, image, size = c_void_p(), c_void_p(), c_size_t()
    with driver.primary_context(0):
        driver.call("cuLinkCreate_v2", 0, None, None, byref(state))
        driver.call("cuLinkAddData_v2", state, _INPUT_PTX, PTX, c_size_t(len(PTX) + 1), None, 0, None, None)
        driver.call("cuLinkComplete", state, byref(image), byref(size))
        cubin = ctypes.string_at(image, size.value)
        driver.call("cuLinkDestroy", state)
    return cubin


def launch(image: bytes) -> None:
    """Raises `DriverError` unless the kernel in `image` loads, runs and writes its answer."""
    answer = c_uint32()
    with driver.primary_context(0), driver.allocation(4) as pointer:
        driver.Module(image).launch("selftest", [1], [1], c_uint64(pointer))
        driver.copy_to_host(ctypes.addressof(answer), pointer, 4)
    if answer.value != _ANSWER:
        raise driver.DriverError(f"the test kernel wrote {answer.value}, not {_ANSWER}")
