import pytest

from pytest_gpuequiv.hardware.archs import Arch, built_for, cubin_loads, cuda_arch, cuda_for_isa, ptx_loads

GPUS = (75, 80, 86, 87, 89, 90, 100, 103, 107, 110, 111, 120, 121, 130)


def reach(rule, code):
    return [number for number in GPUS if rule(cuda_arch(code), Arch(number))]


@pytest.mark.parametrize(
    ("code", "gpus"),
    [
        ("75", [75]),
        ("80", [80, 86, 89]),
        ("86", [86, 89]),
        ("87", [87]),
        ("90a", [90]),
        ("100", [100, 103, 107]),
        ("100a", [100]),
        ("100f", [100, 103, 107]),
        ("103f", [103, 107]),
        ("110", [110]),
        ("110f", [110, 111]),
        ("120f", [120, 121]),
        ("130", [130]),
    ],
)
def test_where_a_cubin_loads(code, gpus):
    assert reach(cubin_loads, code) == gpus


@pytest.mark.parametrize(
    ("code", "gpus"),
    [
        ("75", list(GPUS)),
        ("110", [110, 111, 120, 121, 130]),
        ("90a", [90]),
        ("100a", [100]),
        ("100f", [100, 103, 107]),
        ("120f", [120, 121]),
    ],
)
def test_where_ptx_compiles(code, gpus):
    assert reach(ptx_loads, code) == gpus


@pytest.mark.parametrize(
    ("isa", "cuda"),
    [
        ((6, 0), (9, 0)),
        ((6, 3), (10, 0)),
        ((6, 5), (10, 2)),
        ((7, 0), (11, 0)),
        ((7, 8), (11, 8)),
        ((8, 0), (12, 0)),
        ((8, 5), (12, 5)),
        ((8, 6), (12, 7)),
        ((8, 7), (12, 8)),
        ((8, 8), (12, 9)),
        ((9, 0), (13, 0)),
        ((9, 4), (13, 4)),
    ],
)
def test_the_driver_that_an_isa_needs(isa, cuda):
    assert cuda_for_isa(isa) == cuda


def test_a_header_and_a_user_agree_on_a_renamed_arch():
    assert built_for(101, "a") == cuda_arch("sm_101a") == Arch(110, "a")
