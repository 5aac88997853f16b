"""One data set gets one verdict, whatever its form and size."""

import json
import re

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from pytest_gpuequiv import assert_aggregate_close
from pytest_gpuequiv.compare.apply import verdict_of
from pytest_gpuequiv.compare.metrics import Metric, compare_metrics
from pytest_gpuequiv.formats.digits import parse_printed
from tests.files.helpers import failure, pair, verdict

TEXT_FORMS = {
    "a.csv": lambda cells: "n,v\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells)),
    "a.dat": lambda cells: "".join(f"{n} {cell}\n" for n, cell in enumerate(cells)),
    "a.log": lambda cells: "".join(f"step {n}: energy = {cell} eV\n" for n, cell in enumerate(cells)),
    "a.xml": lambda cells: (
        "<a>" + "".join(f'<b id="{n}" v="{cell}"/>' for n, cell in enumerate(cells)) + "</a>"
    ),
    "list.json": lambda cells: f'{{"n": 1, "v": [{", ".join(cells)}]}}',
    "records.json": lambda cells: "[" + ", ".join(f'{{"n": 1, "v": {cell}}}' for cell in cells) + "]",
    "nested.jsonl": lambda cells: "".join(f'{{"n": 1, "out": {{"v": [{cell}]}}}}\n' for cell in cells),
    "a.jsonl": lambda cells: "".join(f'{{"n": 1, "v": {cell}}}\n' for cell in cells),
}


def printed_verdicts(folder, actual, expected, spec):
    cells = [[format(value, spec) for value in side.tolist()] for side in (actual, expected)]
    found = {}
    for name, save in TEXT_FORMS.items():
        texts = [re.sub("nan|NAN", "NaN", save(side)) for side in cells]
        options = {"key": "id"} if name == "a.xml" else {}
        found[name] = verdict(*pair(folder, *texts, name), **options) != "differs"
    metrics = [Metric(*map(list, zip(*map(parse_printed, side), strict=True))) for side in cells]
    return found | {"metric": compare_metrics(assert_aggregate_close, *metrics, {}, None).passed}


def binary_verdicts(folder, actual, expected):
    h5py = pytest.importorskip("h5py")

    def hdf5(path, values):
        with h5py.File(path, "w") as file:
            file["n"], file["v"] = 1, values

    savers = {
        "a.h5": hdf5,
        "a.npz": lambda path, values: np.savez(path, n=1, v=values),
        "a.parquet": lambda path, values: parquet.write_table(pa.table({"v": values}), path),
    }
    found = {}
    for name, save in savers.items():
        paths = folder / f"new_{name}", folder / f"old_{name}"
        save(paths[0], actual), save(paths[1], expected)
        found[name] = verdict(*paths) != "differs"
    return found


def draw(seed, dtype):
    """Return a result with some error, and the valid one. The errors lie on both sides of the limits."""
    rng = np.random.default_rng(seed)
    size = int(rng.choice([1, 3, 20, 300]))
    shapes = [rng.normal(size=size), rng.lognormal(0, 2, size), np.exp(-np.linspace(0.1, 20, size))]
    expected = (shapes[rng.integers(3)] * 10 ** rng.uniform(-6, 4)).astype(dtype)
    error = np.finfo(dtype).eps * 10 ** rng.uniform(0, 4.5)
    actual = expected.astype(float)
    match rng.integers(4):
        case 0:
            actual *= 1 + error * rng.normal(size=size)
        case 1:
            actual *= 1 + error
        case 2:
            actual[rng.integers(size)] *= 1 + 10 * error
        case 3:
            actual[size * 3 // 4 :] = 0
    if size > 3 and rng.random() < 0.3:
        places = rng.integers(size, size=2)
        actual[places] = expected[places] = rng.choice([-999, 1e20, np.nan])
    return actual.astype(dtype), expected


@pytest.mark.parametrize(("dtype", "spec"), [("float32", ".9g"), ("float32", ".15E"), ("float64", "")])
def test_every_form_gives_the_arrays_verdict(tmp_path, dtype, spec):
    outcomes = []
    for seed in range(25):
        actual, expected = draw(seed, dtype)
        outcomes.append(verdict_of(assert_aggregate_close, actual, expected).passed)
        found = printed_verdicts(tmp_path, actual, expected, spec) | binary_verdicts(
            tmp_path, actual, expected
        )
        assert found == dict.fromkeys(found, outcomes[-1]), seed
    assert 5 < sum(outcomes) < 20


@pytest.mark.parametrize("spec", ["g", ".3e", ".4f"])
def test_few_digits_give_one_verdict_and_fail_nothing_valid(tmp_path, spec):
    for seed in range(100, 125):
        actual, expected = draw(seed, "float32")
        found = set(printed_verdicts(tmp_path, actual, expected, spec).values())
        assert len(found) == 1, seed
        assert found == {True} or not verdict_of(assert_aggregate_close, actual, expected).passed, seed


@pytest.mark.parametrize(
    ("change", "spec", "scale"),
    [(lambda x: x + 0.001, ".3f", 0.03), (lambda x: x + 0.1, ".1f", 0.9), (lambda x: 0 * x, "f", 1.4e-6)],
)
def test_a_column_that_is_one_digit_off_throughout_fails(tmp_path, change, spec, scale):
    values = np.random.default_rng(0).uniform(0, scale, 100)
    assert not any(printed_verdicts(tmp_path, change(values), values, spec).values())


def test_a_column_of_nan_fails_beside_a_count(tmp_path):
    values = np.full(20, np.nan)
    assert not any(
        (printed_verdicts(tmp_path, values, values, "g") | binary_verdicts(tmp_path, values, values)).values()
    )


def test_a_large_document_is_judged_as_a_small_one(tmp_path):
    field = np.random.default_rng(0).random((1024, 1024))
    moved = field.copy()
    moved[0, 0] = np.nextafter(moved[0, 0], 2)
    moved[700, 5] += 1e-6
    texts = (
        json.dumps({"t": 250.1, "field": moved.tolist()}),
        json.dumps({"field": field.tolist(), "t": 250.0}),
    )
    message = failure(*pair(tmp_path, *texts, "a.json"))
    assert "t: 250.1 against 250.0" in message and "1 of 1,048,576" in message and "field[700][5]" in message


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json", "a.xml"])
def test_any_text_beside_a_number_may_name_its_quantity(tmp_path, name):
    def text(loss):
        values = {"tokens": 2500000.5, "loss": loss, "lr": 0.000125}
        rows = [{"run": run, "name": key, "value": value} for run in "ab" for key, value in values.items()]
        return {
            "a.csv": "run,name,value\n" + "".join("{run},{name},{value}\n".format(**row) for row in rows),
            "a.jsonl": "".join(json.dumps(row) + "\n" for row in rows),
            "a.json": json.dumps(rows),
            "a.xml": "<a>{}</a>".format(
                "".join('<b id="{run} {name}" value="{value}"/>'.format(**row) for row in rows)
            ),
        }[name]

    options = {"key": "id"} if name == "a.xml" else {}
    assert verdict(*pair(tmp_path, text(2.34568), text(2.34567), name), **options) == "close"
    assert "2.35567" in failure(*pair(tmp_path, text(2.35567), text(2.34567), name), **options)


def test_an_empty_array_passes_only_beside_values(tmp_path):
    empty = np.zeros((0, 4))
    np.savez(tmp_path / "some.npz", boxes=empty, scores=[0.5])
    np.savez(tmp_path / "none.npz", boxes=empty, scores=[])
    assert verdict(tmp_path / "some.npz", tmp_path / "some.npz") == "identical"
    assert "nothing was compared" in failure(tmp_path / "none.npz", tmp_path / "none.npz")


@pytest.mark.parametrize("spelling", ["%26.16E", "%.15e", "%.16g", "%22.16f", "%.12f"])
def test_single_precision_shows_through_many_digits(tmp_path, spelling):
    rng = np.random.default_rng(0)
    trace = np.sin(np.linspace(0, 30, 400)).astype("f")
    trace[1] = 1e-5  # as a float32 it is just under that, so its digits start one place later
    noisy = trace + (4e-7 * rng.normal(size=400)).astype("f")

    def files(values):
        texts = ("".join(spelling % value + "\n" for value in side) for side in (values, trace))
        return pair(tmp_path, *texts, "station.semd")

    assert verdict(*files(noisy)) == "close"
    assert verdict(*files(trace * np.float32(1.001))) == "differs"
    # Values that are no float32 show a wider type, whose limits that error is far over.
    assert "precision='float32'" in failure(*files(trace + 4e-7 * rng.normal(size=400)))


@pytest.mark.parametrize("name", ["a.csv", "a.log", "a.json"])
def test_infinities_beside_only_a_count_are_no_result(tmp_path, name):
    def files(others):
        text = "step,loss\n" + "".join(f"{other},inf\n" for other in others)
        if name == "a.json":
            text = json.dumps({"step": others, "loss": [np.inf] * len(others)})
        return pair(tmp_path, text, text, name)

    assert "nothing was compared" in failure(*files([1, 2, 3]))
    assert verdict(*files([0.5, 0.25, 0.75])) == verdict(*files([7, 3, 5])) == "identical"
