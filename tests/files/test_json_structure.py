"""Which leaves two JSON documents have, and what reading large ones costs."""

import json
import tracemalloc

import numpy as np
import pytest

from tests.files.helpers import failure, pair, verdict


def documents(folder, actual, expected):
    return pair(folder, json.dumps(actual), json.dumps(expected), "out.json")


@pytest.mark.parametrize(
    ("actual", "expected", "findings"),
    [
        ([1, 2], [1, 2, 3, "x"], ["only expected has [2].", "only expected has [3]."]),
        ([[1], [2, 3]], [[1, 3], [2]], ["only expected has [0][1].", "only actual has [1][1]."]),
        (
            [1, "a", "b", 4],
            ["1", 2, "c", 4],
            ['[1]: "a" against 2.', '[0]: 1 against "1".', '[2]: "b" against "c".'],
        ),
        ([0] * 257, [0] * 256, ["only actual has [256]."]),
        ({"a/b": 1}, {"a": {"b": 1}}, ["only expected has a.b.", "only actual has a/b."]),
        ({"~1": 1}, {"/": 1}, ["only expected has /.", "only actual has ~1."]),
        ({"a": True, "b": "1"}, {"a": 1, "b": 1}, ["a: true against 1.", 'b: "1" against 1.']),
    ],
)
def test_each_leaf_that_differs_is_named(actual, expected, findings, tmp_path):
    lines = failure(*documents(tmp_path, actual, expected)).splitlines()[1:]
    assert [line.strip() for line in lines] == findings


@pytest.mark.parametrize("text", ['""', '"12:30"', r'"\":"', r'"\\"'])
def test_a_repeated_key_is_not_lost(text, tmp_path):
    repeated = f'{{"at": {text}, "x" : %s, "x": 2.5}}'
    assert verdict(*pair(tmp_path, repeated % 1.5, repeated % 7.5, "out.json")) == "differs"
    reordered = f'{{"at": {text}, "x" : 2.5}}', f'{{"x": 2.5, "at": {text}}}'
    assert verdict(*pair(tmp_path, *reordered, "out.json")) == "identical"


def peak_memory(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("arrange", [list, lambda values: dict(enumerate(values))])
def test_a_failure_takes_little_more_memory_than_parsing_both(arrange, tmp_path):
    values = np.random.default_rng(0).normal(size=20_000).tolist()
    paths = documents(tmp_path, arrange(values[:-1]), arrange(values))
    assert "only expected has" in failure(*paths)
    parsing = peak_memory(lambda: [json.loads(path.read_text()) for path in paths])
    assert peak_memory(lambda: failure(*paths)) < 2 * parsing


@pytest.mark.parametrize(
    ("document", "place"),
    [
        ({"loss": [np.nan, np.nan]}, "loss[0]"),
        ({"loss": [None, np.nan]}, "loss[1]"),
        ([{"step": 1}, {"step": 2, "loss": np.nan}], "[1].loss"),
        ({"rows": [[step, np.nan] for step in range(40)]}, "rows[0][1]"),
    ],
)
def test_a_column_of_nan_fails_at_its_own_place(document, place, tmp_path):
    assert f"it is NaN on both sides, from {place} on." in failure(*documents(tmp_path, document, document))
