"""The worked examples: their build, their twins, and the bugs that can be planted in them."""

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, files
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from scipy.special import softmax

from reference_kernels import kernels, library, traffic_twin, twins

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH")
both_paths = pytest.mark.parametrize("old_path", [False, True])
BUGS = {
    "lost_block": "test_row_sums",
    "tail_tile": "test_gemm",
    "wrong_scale": "test_softmax",
    "coarse_keys": "test_topk",
    "slow_links": "test_trips",
}


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    for name in ("PLANT_BUG", "ARCHS", "PTX"):
        monkeypatch.delenv(name, raising=False)


def copy_examples(folder):
    ignore = shutil.ignore_patterns("build", "__pycache__")
    return Path(shutil.copytree(library.HERE, folder / "reference_kernels", ignore=ignore))


def run_examples(folder, *args, **env):
    """Run a copy of the examples on the CPU, with no pyproject.toml beside it."""
    copy_examples(folder)
    argv = [sys.executable, "-m", "pytest", "reference_kernels", "--gpuequiv-archs=cpu", *args]
    return subprocess.run(argv, cwd=folder, env=os.environ | env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def cuobjdump():
    try:
        return next(str(f.locate()) for f in files("nvidia-cuda-cuobjdump") if f.name == "cuobjdump")
    except PackageNotFoundError:
        return shutil.which("cuobjdump") or pytest.skip("cuobjdump is not installed")


def images(cuobjdump, path):
    listing = subprocess.check_output([cuobjdump, "--list-elf", "--list-ptx", path], text=True)
    return sorted(re.findall(r"sm_(\d+\.(?:cubin|ptx))", listing))


@needs_nvcc
@pytest.mark.parametrize(("name", "sources"), [("libkernels.so", 4), ("traffic", 1)])
def test_every_source_is_built_for_every_arch(cuobjdump, name, sources):
    library.build()
    wanted = ["80.cubin", "89.cubin", "90.cubin", "100.cubin", "80.ptx", "100.ptx"]
    assert images(cuobjdump, library.BUILD / name) == sorted(wanted * sources)


@needs_nvcc
def test_only_another_arch_list_rebuilds(cuobjdump, tmp_path):
    examples = copy_examples(tmp_path)
    built = examples / "build/gemm.o"

    def make(*settings):
        subprocess.run(["make", "build/gemm.o", *settings], cwd=examples, check=True)
        return images(cuobjdump, built), built.stat().st_mtime_ns

    first = make("ARCHS=86", "PTX=")
    assert first[0] == ["86.cubin"]
    assert make("ARCHS=86", "PTX=") == first
    assert make("ARCHS=", "PTX=90")[0] == ["90.ptx"]


@needs_nvcc
def test_cuda_errors_come_with_their_code_and_name(tmp_path):
    library.build()
    ini = "NUM_GPUS=1\nDISTRICTS=1\nTRIPS_PER_DISTRICT=9\nLAST_DEPARTURE=600\nSPEED_KMH=40\n"
    (tmp_path / "options.ini").write_text(ini)
    launch = "import library, numpy; x = numpy.ones(1, 'f'); library.call('softmax', x, x, 1, 1)"
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    for argv, cwd in ([library.BUILD / "traffic"], tmp_path), ([sys.executable, "-c", launch], library.HERE):
        done = subprocess.run(argv, cwd=cwd, env=no_gpu, capture_output=True, text=True)
        assert done.returncode == 1
        assert re.search(r"cuda\w+\(.*\): CUDA error \d+ \(cudaError\w+\)", done.stderr)


def test_a_missing_compiler_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RuntimeError, match=r"needs nvcc, which is not on PATH.*--gpuequiv-archs=cpu"):
        library.build()


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


@both_paths
@pytest.mark.parametrize("cols", [1, 33, 1000])
def test_float_twins_match_float64(old_path, cols):
    x, b = normal(19, cols), normal(cols, 5)
    wide = x.astype(np.float64)
    for actual, expected, atol in [
        (twins.row_sums(x, old_path=old_path), wide.sum(axis=1), 1e-4),
        (twins.gemm(x, b, old_path=old_path), wide @ b, 1e-4),
        (twins.softmax(x, old_path=old_path), softmax(wide, axis=1), 0),
    ]:
        assert actual.dtype == np.float32
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=atol)


@both_paths
@pytest.mark.parametrize("k", [1, 300, 500])
def test_topk_twin_matches_a_sort(old_path, k):
    scores = normal(7, 500).astype(bfloat16)
    values, indices = twins.topk(scores, k=k, old_path=old_path)
    wide = scores.astype(np.float32)
    np.testing.assert_array_equal(np.sort(values.astype(np.float32)), np.sort(wide)[:, -k:])
    np.testing.assert_array_equal(np.take_along_axis(wide, indices, axis=1), values.astype(np.float32))
    assert all(len(set(row)) == k for row in indices)


def test_topk_ties_fall_differently_on_each_path():
    scores = np.array([[3, 5, 3, 1]], bfloat16)
    assert [set(twins.topk(scores, k=2, old_path=old)[1][0]) for old in (False, True)] == [{0, 1}, {1, 2}]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.softmax(np.ones((2, 2))), "dtype=float64"),
        (lambda: kernels.row_sums(normal(0, 2)), "non-empty"),
        (lambda: kernels.gemm(normal(2, 3), normal(2, 3)), "a row for each column"),
        (lambda: kernels.topk(normal(2, 3).astype(bfloat16), k=4), "k=4"),
    ],
)
def test_bad_arguments_never_reach_a_kernel(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_queue_hands_out_each_place_once():
    links = np.array([4, 9, 4, 4, 0, 9])
    places = traffic_twin.places_in_queue(links)
    assert sorted(zip(links, places, strict=True)) == [(0, 0), (4, 0), (4, 1), (4, 2), (9, 0), (9, 1)]


def test_reruns_change_most_trips_but_hardly_their_mean():
    (first, links), (second, _) = (traffic_twin.simulate(2, 750, 570, 11.0, 1.0) for _ in range(2))
    finished = first["active"] == 2
    assert set(first["active"]) == {0, 2}
    assert np.mean(abs(first["travel_time"] - second["travel_time"])[finished] > 1) > 0.6
    assert first["travel_time"].mean() == pytest.approx(second["travel_time"].mean(), rel=0.005)
    assert np.all(first["travel_time"] >= first["distance"] / 11.0 - 1e-9)
    lengths = 200 + traffic_twin.draw(links["link"] % traffic_twin.LINKS, 4, 200)
    assert links["vehicles"] @ lengths == first["distance"].sum()


def test_the_examples_pass_on_the_twins_without_a_build(tmp_path):
    done = run_examples(tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "6 passed" in done.stdout
    assert not (tmp_path / "reference_kernels/build").exists()


@pytest.mark.parametrize(("bug", "test"), BUGS.items())
def test_a_planted_bug_fails_on_one_target(tmp_path, bug, test):
    done = run_examples(tmp_path, "-k", test, PLANT_BUG=bug)
    assert done.returncode == 1, done.stdout + done.stderr
    assert re.search(r"cpu/baseline +differs", done.stdout), done.stdout
    assert not re.search(r"cpu/native +differs", done.stdout), done.stdout


def test_an_unknown_bug_is_a_usage_error(tmp_path):
    done = run_examples(tmp_path, PLANT_BUG="tail")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "PLANT_BUG='tail' is unknown" in done.stderr
