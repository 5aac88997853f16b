"""A small file that expands past a limit ends in exit code 2, within 3 GiB."""

import gzip
import resource
import subprocess

import numpy as np
import pytest

from pytest_gpuequiv.config.file import load_config
from pytest_gpuequiv.formats.errors import PastLimit
from tests.files.helpers import pair, verdict, write


def packed(start, repeated):
    return gzip.compress(start) + gzip.compress(repeated * (2**22 // len(repeated))) * 1000


def unwritten_dataset(path):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.create_dataset("x", (10**6, 10**6), "f8", chunks=(100, 100))


def deep_groups(path):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file["g/" * 200 + "x"] = 1.5


def huge_vtk(path):
    pytest.importorskip("vtkmodules")
    write(
        path,
        b"# vtk DataFile Version 3.0\nx\nBINARY\nDATASET POLYDATA\nPOINTS 2000000000 float\n" + bytes(99),
    )


def deep_folders(path):
    write(path.joinpath(*"d" * 101, "x.log"), "1")


CASES = {
    "deep": (deep_folders, "nested more than 100"),
    "a.csv.gz": (lambda path: write(path, packed(b"a,b\n", b"1,2\n")), "expands to more than 512 MiB"),
    "a.log.gz": (lambda path: write(path, packed(b"", b"t 1\n")), "expands to more than 512 MiB"),
    "a.jsonl": (lambda path: write(path, "".join(f'{{"k{i}":1}}\n' for i in range(25_000))), "25,000"),
    "a.json": (lambda path: write(path, "[" * 100_000 + "]" * 100_000), "nested more than 100"),
    "a.npz": (lambda path: np.savez_compressed(path, x=np.broadcast_to(0.0, 70_000_000)), "expands to more"),
    "a.h5": (unwritten_dataset, "expands to more"),
    "deep.h5": (deep_groups, "nested more than 100"),
    "a.vtk": (huge_vtk, "VTK cannot read it"),
}


@pytest.mark.parametrize("name", CASES)
def test_past_a_limit(project, name):
    make, words = CASES[name]
    make(project.path / name)
    process = project.start(
        *("-m", "pytest_gpuequiv", "compare", name, name),
        stderr=subprocess.STDOUT,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30)),
    )
    out, _ = process.communicate()
    assert process.returncode == 2 and words in out and name in out, out


@pytest.mark.parametrize("setting", ["a = " + "[" * 5000 + "]" * 5000, "outputs." + "a." * 5000 + "a = 1"])
def test_a_config_file_that_is_nested_too_deeply(tmp_path, setting):
    write(tmp_path / "gpuequiv.toml", setting)
    with pytest.raises(ValueError, match=r"gpuequiv\.toml: it is nested more than 100"):
        load_config(tmp_path)


def test_a_line_past_the_limit(tmp_path):
    with pytest.raises(PastLimit, match="line 2 is longer than 16 MiB"):
        verdict(*pair(tmp_path, "a\n" + "1 " * 9_000_000, "a\n1"))
