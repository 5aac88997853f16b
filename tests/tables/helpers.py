from pathlib import Path

import numpy as np
import pytest

from pytest_gpuequiv import EquivalenceError, assert_tables_close

TRIPS = dict(np.load(Path(__file__).parents[2] / "fixtures/corpus/trips.npz"))
VALID_RUNS = [name for name in TRIPS if name.startswith(("same", "rerun"))]


def write(folder, content, name="table.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def pair(folder, actual, expected):
    return write(folder, actual, "actual.csv"), write(folder, expected, "expected.csv")


def verdict(actual, expected, **options):
    try:
        return assert_tables_close(actual, expected, **options).verdict
    except EquivalenceError as error:
        return error.comparison.verdict


def failure(actual, expected, **options):
    with pytest.raises(EquivalenceError) as caught:
        assert_tables_close(actual, expected, **options)
    return str(caught.value)
