"""Importing takes most of the time of a short `gpuequiv compare`, so it imports only what its files need."""

import subprocess
import sys

import numpy as np

SLOW = {
    "msgspec",
    "pyarrow",
    "scipy",
    "pytest",
    "logging",
    "subprocess",
    "hashlib",
    "zipfile",
    "xml",
    "tomllib",
}


def test_comparing_arrays_imports_nothing_slow(tmp_path):
    np.save(tmp_path / "a.npy", np.linspace(1, 2, 50))
    script = (
        "import sys, numpy; before = set(sys.modules); from pytest_gpuequiv.cli.main import main;"
        f"print(main(['compare', 'a.npy', 'a.npy']), {SLOW} & set(sys.modules) - before)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.endswith("\n0 set()\n")
