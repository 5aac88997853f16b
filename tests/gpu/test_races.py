"""The mode `races` fails each planted race and says of what kind it is. Code that relies on legal orders passes."""

import shutil

import pytest


def assert_finds(result, expected, gpu):
    failed = {
        test["id"].rpartition("::")[2] for test in result.report["tests"] if test["outcome"] != "passed"
    }
    assert failed == set(expected), result
    for name, words in expected.items():
        assert words in result.cells(name)[f"{gpu.arch}/races"]["reason"], result


def test_triton_and_streams(latent_faults, gpu):
    pytest.importorskip("triton")
    chosen = "-k", "warps or blocks or streams"
    result = latent_faults.pytest(
        "latent_faults/test_pytorch.py", *chosen, "--gpuequiv-wrap", "--gpuequiv-modes=races"
    )
    expected = {
        "test_warps[faulty]": "reverse_through_scratch has a race between warps",
        "test_blocks[faulty]": "total has a race between blocks",
        "test_streams[faulty]": "has a race between streams",
        "test_streams_with_a_copy[faulty]": "a copy has a race between streams",
    }
    assert_finds(result, expected, gpu)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="it needs nvcc")
def test_command(latent_faults, gpu):
    result = latent_faults.pytest(
        "latent_faults/test_cuda.py", "-k", "not end and not slack", "--gpuequiv-modes=races"
    )
    expected = {
        "test_program[reverse faulty]": "reverse has a race between warps",
        "test_program[padded_sum faulty]": "padded_sum reads shared memory that it has not written",
    }
    assert_finds(result, expected, gpu)
