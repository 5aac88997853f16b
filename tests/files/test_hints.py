"""A hint passes when it is followed, and the faults that matter still fail."""

import ast
import re
import shlex

import numpy as np
import pytest

from pytest_gpuequiv import assert_files_close
from tests.files.helpers import failure, pair, verdict

FORMS = {
    "a.log": lambda rows: "".join(f"step {n} energy {x!r} speed {y!r}\n" for n, (x, y) in enumerate(rows)),
    "a.csv": lambda rows: "energy,speed\n" + "".join(f"{x!r},{y!r}\n" for x, y in rows),
    "a.json": lambda rows: str([{"energy": x, "speed": y} for x, y in rows]).replace("'", '"'),
}


def offered(message):
    options = {name: ast.literal_eval(value) for name, value in re.findall(r"them, (\w+)=(\S+)", message)}
    for flag, value in re.findall(r"--(ignore-lines|ignore|key) ('[^']*'|\S+)", message):
        options[flag.replace("-", "_")] = shlex.split(value)[0]
    return options


@pytest.mark.parametrize("name", FORMS)
def test_a_tolerance_is_offered_only_if_it_is_safe(tmp_path, name):
    seen = set()
    for seed in range(20):
        rng = np.random.default_rng(seed)
        expected = rng.normal(rng.choice([0, 9]), 1, (40, 2)) * 10 ** rng.uniform(-3, 3, 2)
        expected[0] *= 10 ** rng.uniform(-6, 0)  # which no rtol suits
        actual = expected + 10 ** rng.uniform(-7, 0) * np.abs(expected).mean(0) * rng.normal(size=(40, 2))

        def files(values, expected=expected):
            return pair(tmp_path, FORMS[name](values.tolist()), FORMS[name](expected.tolist()), name)

        options = offered(failure(*files(actual)))
        seen |= {*options} or {"nothing"}
        if options:
            assert verdict(*files(actual), **options) == "close"
            for factors in ([0, 1], [1, 0], [1.05, 1], [1, 1.05]):
                assert verdict(*files(expected * factors), **options) == "differs"
    assert seen >= {"precision", "rtol", "rel_l2", "nothing"}


@pytest.mark.parametrize("name", ["a.log", "a.csv", "a.json"])
def test_no_tolerance_is_offered_for_integers(tmp_path, name):
    for kind in (int, float):
        texts = (FORMS[name]([(kind(last), 1), (kind(5), 1)]) for last in (20_000_002, 20_000_000))
        assert not offered(failure(*pair(tmp_path, *texts, name)))


@pytest.mark.parametrize("name", FORMS)
def test_no_tolerance_is_offered_for_a_wrong_tail(tmp_path, name):
    residuals = (np.logspace(0, -9, 60) * np.random.default_rng(0).uniform(0.5, 2, 60)).astype("f")
    wrong = residuals * np.where(np.arange(60) < 57, 1, 1.24).astype("f")
    texts = (FORMS[name]([(x, 1) for x in side.tolist()]) for side in (wrong, residuals))
    assert not offered(failure(*pair(tmp_path, *texts, name)))


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("step {n} elapsed {time}", {"ignore": "elapsed"}),
        ("step {n} loss {result} elapsed {time}", {"ignore": "elapsed"}),
        ("step {n} loss {result}\nLoop time of {time} on 4 procs", {"ignore_lines": "Loop time of"}),
        ("step {n} loss {result}, Loop time of {time}", {}),
        ("12:00:{clock} step {n} loss {result}", {}),
        ("12:00:{clock} step {n} tokens 512", {}),
        ('<trip id="{n}" started="{result}" length="{time}"/>', {}),
    ],
)
def test_leaving_out_timings_never_drops_results(tmp_path, line, hint):
    def log(time, gain=1):
        fields = (
            {"n": n, "result": gain * (n + 1.25), "time": time + n, "clock": int(time)} for n in range(30)
        )
        return "\n".join(line.format(**each) for each in fields)

    assert offered(failure(*pair(tmp_path, log(41.5), log(12.5)))) == hint
    if hint:
        assert verdict(*pair(tmp_path, log(41.5), log(12.5)), **hint) == "identical"
    if hint and "loss" in line:
        wrong = pair(tmp_path, log(41.5, 1.05), log(12.5))
        assert verdict(*wrong, **hint) == "differs" and not offered(failure(*wrong))


def test_a_pass_says_so_when_most_lines_were_left_out(tmp_path):
    files = pair(tmp_path, "t 1\nt 2\nt 3\nend\n", "t 4\nt 5\nt 6\nend\n")
    assert "left out 3 of 4 lines" in str(assert_files_close(*files, ignore_lines="^t"))


def test_a_key_is_offered_only_if_it_mends_the_failure(tmp_path):
    old = "id,v\n1,0.5\n2,0.7\n"
    assert "key='id'" in failure(*pair(tmp_path, "id,v\n2,0.7\n1,0.5\n", old, "a.csv"))
    assert "key=" not in failure(*pair(tmp_path, "id,v\n2,0.5\n1,0.7\n", old, "a.csv"))
    assert "schema=" not in failure(*pair(tmp_path, "id\n1\n2\n", old, "a.csv"))
    assert 'schema="common"' in failure(*pair(tmp_path, old, "id\n1\n2\n", "a.csv"))


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("places", [slice(None), slice(100, 101), slice(280, None)])
def test_no_tolerance_is_offered_for_a_gain_or_for_one_part(tmp_path, name, places):
    expected = np.random.default_rng(0).uniform(1, 2, (300, 2))
    actual = expected.copy()
    actual[places] *= 1.02
    assert not offered(failure(*pair(tmp_path, *(FORMS[name](x.tolist()) for x in (actual, expected)), name)))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.log", "kernel time {0}.25 ms checksum {0}\nok 1.5\n"),
        ("a.log", "cpu result {}.25\nok 1.5\n"),
        ("a.log", "second moment {}.25\nok 1.5\n"),
        ("a.csv", "wall_shear,x\n{}.25,1.5\n"),
        ("a.json", '{{"history": {{"loss": [{}.25, 1.5]}}, "x": 1.5}}'),
    ],
)
def test_a_result_is_not_taken_for_a_timing(tmp_path, name, text):
    assert not offered(failure(*pair(tmp_path, text.format(7), text.format(3), name)))


@pytest.mark.parametrize("size", [8, 20, 300])
@pytest.mark.parametrize("fault", [lambda x: 1.01 * x, lambda x: 0.999 * x, lambda x: x + 0.001])
def test_no_tolerance_is_offered_for_a_bias_in_few_digits(tmp_path, size, fault):
    values = np.random.default_rng(0).normal(size=size)
    texts = ("".join(f"{value:g}\n" for value in side) for side in (fault(values), values))
    assert not offered(failure(*pair(tmp_path, *texts)))


def test_nor_for_lone_numbers_that_all_grew(tmp_path):
    def log(gain):
        return "".join(f"{name} {gain * 1.2345 * len(name):g}\n" for name in ("x", "up", "sum", "mass"))

    assert not offered(failure(*pair(tmp_path, log(1.01), log(1))))
