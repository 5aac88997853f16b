"""Any text with numbers in it, and JSON."""

import gzip
import json
import re

import numpy as np
import pytest

from pytest_gpuequiv import LooseToleranceWarning
from pytest_gpuequiv.formats.text import lines
from tests.files.helpers import failure, pair, verdict, write


def rows(values, spec, template="{}"):
    return "".join(template.format(" ".join(format(x, spec) for x in row)) + "\n" for row in values)


@pytest.mark.parametrize(
    ("actual", "expected", "result"),
    [
        ("E = 1.234567", "E = 1.234568", "close"),
        ("E = 1.234566", "E = 1.234568", "close"),  # float32 rounding
        ("E = 1.2343", "E = 1.2346", "differs"),
        ("E = 1.23456789012", "E = 1.23456789032", "differs"),  # no float32 has these digits
        ("E = 1.251", "E = 1.252", "close"),
        ("E = 1.20", "E = 1.21", "close"),
        ("E = 1.25", "E = 1.26", "differs"),
        ("E = 0.010", "E = 0.011", "differs"),
        ("error 0.000000", "error 0.000001", "close"),
        ("0.1234567-100 1.5", "0.1234568E-100 1.5", "close"),
        ("0.1234567+100", "0.1234567+101", "differs"),
        ("1.23456789E-0003", "1.23456788E-0003", "close"),
        ("rows 1.5-100", "rows 1.5-101", "differs"),
        (f"n {2**2048}", f"n {2**2048 + 1}", "differs"),
        (f"n {2**2048} 1.2345", f"n {2**2048} 1.2346", "close"),
        ("dt = 0.01", "dt = 0.02", "differs"),
        ("mass 1", "mass 1.001", "differs"),
        ("mass 1.0", "mass 1.01", "differs"),
        ("x 2.5", "x 2.50001", "close"),
        ("1.000e+00", "9.999e-01", "close"),
        ("1.2345D+03", "1.2346E+03", "close"),
        ("1.5000-2.5001", "1.5001-2.5000", "close"),
        ("(1.2345 -2.5432 0)", "(1.2346 -2.5431 0)", "close"),
        ("(1.2345 -2.5432 0)", "[1.2345 -2.5432 0]", "differs"),
        ("took 1.2345ms.", "took 1.2346ms.", "close"),
        ("took 1.2345ms", "took 1.2345us", "differs"),
        ("1.2345", "1.2345K", "differs"),
        ("id 1dad", "id 1eae", "differs"),
        ("hash 12e4567", "hash 13e4567", "differs"),
        ("version 1.2.345", "version 1.2.346", "differs"),
        ("steps 1000000", "steps 1000001", "differs"),
        ("id 9007199254740993", "id 9007199254740992", "differs"),
        ("x -0.000", "x 0.000", "identical"),
        ("x nan\nx 1", "x -nan\nx 1", "identical"),
        ("x nan", "x 1.0000", "differs"),
        ("x 1.0000", "x inf", "differs"),
        ("x -inf", "x inf", "differs"),
        ("x 1.7e308", "x -1.7e308", "differs"),
        ("x 0.30000000000000004", "x 0.3", "close"),
        ("x 0.10000000149011612", "x 0.10000000894069672", "close"),  # neighbouring float32 values
        ("x 0.10000000149011000", "x 0.10000000894069000", "differs"),
        ("a  b\n\n\tc", "a b\nc\n", "identical"),
        ("a b", "ab", "differs"),
        ("a\u00a01.2345", "a 1.2346", "close"),
        ("a\nb", "a", "differs"),
        ("a", "a\nb", "differs"),
        ("", "a", "differs"),
        ("", "", "differs"),
        ("\x1b[32mok\x1b[0m 1.2345", "ok 1.2346", "close"),
    ],
)
def test_words_and_numbers(tmp_path, actual, expected, result):
    assert verdict(*pair(tmp_path, actual, expected)) == result


@pytest.mark.parametrize("spec", ["g", ".4g", ".3e", ".9g", ".2f", ".6f", "14.8f", ""])
@pytest.mark.parametrize("template", ["{}", "({})", "atom C at {} nm"])
def test_rounding_passes_and_any_changed_value_fails(tmp_path, monkeypatch, spec, template):
    monkeypatch.setattr(lines, "_BATCH", 4000)  # so that columns cross many batches
    rng = np.random.default_rng(7)
    values = rng.normal(0, 30, (600, 3))
    step = {"g": 1e-6, ".4g": 1e-4, ".3e": 1e-4, ".9g": 1e-9, "": 1e-15}.get(spec, 0) * np.abs(values)
    step = step if step.any() else 10.0 ** -int(spec[-2])
    noisy = values + 0.9 * step * rng.uniform(-1, 1, values.shape)
    expected = rows(values, spec, template)
    assert verdict(*pair(tmp_path, rows(noisy, spec, template), expected)) == "close"
    for row in (0, *rng.integers(600, size=3), 599):
        changed = noisy.copy()
        changed[row, 1] += 0.5
        message = failure(*pair(tmp_path, rows(changed, spec, template), expected))
        assert (
            f"at line {row + 1}:" in message
            and message.count("too large an error") == 1
            and "1 of 600" in message
        )


def test_batches_stay_in_step_when_lines_differ_in_length(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "_BATCH", 1500)
    text = "".join(f"row {index} 1.2345\n" for index in range(1000))
    padded = text.replace(" ", " " * 9).replace("0 ", "0\t").replace("5\n", "6\n\n")
    assert verdict(*pair(tmp_path, padded, text)) == verdict(*pair(tmp_path, text, padded)) == "close"
    assert "only actual has 1 line, starting at its line 2,001" in failure(
        *pair(tmp_path, padded + "end", text)
    )
    assert "only expected has 1 line" in failure(*pair(tmp_path, padded, text + "end"))


def test_a_column_of_float32_may_differ_by_its_rounding(tmp_path):
    values = np.random.default_rng(1).uniform(1, 2, (50, 1)).astype("f")
    assert verdict(*pair(tmp_path, rows(np.nextafter(values, 9), ".9f"), rows(values, ".9f"))) == "close"
    doubles = values.astype(float) + 1e-8
    assert verdict(*pair(tmp_path, rows(doubles + 1e-7, ".9f"), rows(doubles, ".9f"))) == "differs"


def test_what_is_left_of_a_cancellation_is_held_to_its_columns_size(tmp_path):
    column = rows(np.random.default_rng(1).normal(size=(50, 1)), "g")
    assert verdict(*pair(tmp_path, column + "1.1e-16\n", column + "-3e-17\n")) == "close"
    assert verdict(*pair(tmp_path, column + "1.1e-3\n", column + "-3e-17\n")) == "differs"


def test_tolerances_cover_floats_and_never_integers(tmp_path):
    assert verdict(*pair(tmp_path, "n 1000 e 5.01", "n 1000 e 5.06"), rtol=0.02) == "close"
    assert verdict(*pair(tmp_path, "n 1000 e 5.01", "n 1000 e 5.06"), atol=0.01) == "differs"
    assert "integers must be equal" in failure(*pair(tmp_path, "n 1001 e 5.0", "n 1000 e 5.0"), rtol=0.02)
    column = "101325.5\n101326.5\n101324.5\n"  # %g drops the zeros of a float
    assert verdict(*pair(tmp_path, column + "101330", column + "101320"), rtol=1e-3) == "close"


def test_the_suggested_options_pass(tmp_path):
    log = "started 2026-01-0{}\nenergy {}\nLoop time of {} on 4 procs\nWall clock {}\n"
    files = pair(tmp_path, log.format(1, 1.5, 0.52, 3.1), log.format(2, 1.5, 0.97, 4.4))
    pattern = re.search("--ignore-lines '(.*?)'", failure(*files))[1]
    assert verdict(*files, ignore_lines=pattern) == "identical" and not re.search(pattern, "energy")
    files = pair(tmp_path, "energy 1.5012", "energy 1.5123")
    message = failure(*files)
    assert "ignore-lines" not in message
    assert verdict(*files, rtol=float(re.search(r"rtol=(\S+)", message)[1])) == "close"


def test_ignoring_everything_is_no_pass(tmp_path):
    files = pair(tmp_path, "t 1", "t 2")
    assert "nothing was compared" in failure(*files, ignore_lines="t")
    with pytest.raises(ValueError, match="matches every line"):
        verdict(*files, ignore_lines="elapsed|")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_however_it_was_saved(tmp_path, save):
    assert verdict(*pair(tmp_path, save("Å 1.2345\nn 3\n"), "Å 1.2346\nn 3\n")) == "close"
    assert "line 2" in failure(*pair(tmp_path, save("Å 1.2345\nn 4\n"), "Å 1.2346\nn 3\n"))


def dump(frames, order):
    text = ""
    for step, atoms in enumerate(frames):
        text += f"ITEM: TIMESTEP\n{step}\nITEM: ATOMS id x y\n"
        text += "".join(
            f"{index + 1} {atoms[index][0]:g} {atoms[index][1]:g}\n" for index in order(len(atoms))
        )
    return text


def test_rows_under_a_heading_pair_by_key_frame_by_frame(tmp_path):
    rng = np.random.default_rng(3)
    frames = rng.uniform(1, 9, (3, 40, 2))
    expected, noisy = dump(frames, range), dump(frames + 4e-6, rng.permutation)
    assert verdict(*pair(tmp_path, noisy, expected), key="id") == "close"
    assert "--key id" in failure(*pair(tmp_path, noisy, expected))
    assert verdict(*pair(tmp_path, dump(frames[::-1], range), expected), key="id") == "differs"
    assert verdict(*pair(tmp_path, noisy.replace("STEP\n2", "STEP\n3"), expected), key="id") == "differs"
    assert "id=40" in failure(*pair(tmp_path, dump([*frames[:2], frames[2, :-1]], range), expected), key="id")
    assert "2 blocks" in failure(*pair(tmp_path, dump(frames[:2], range), expected), key="id")

    frames[2, 30, 1] += 0.01
    changed = dump(frames, rng.permutation)
    line = changed.splitlines().index(f"31 {frames[2, 30, 0]:g} {frames[2, 30, 1]:g}") + 1
    files = pair(tmp_path, changed, expected)
    assert f"line {line}:" in failure(*files, key="id")
    assert verdict(*files, key="id", ignore="y") == verdict(*files, key="id", atol={"y": 0.02}) == "close"
    assert "id=31" in failure(*files, key="id", atol={"x": 0.02})


@pytest.mark.parametrize("separator", [" ", ",", "\t"])
def test_a_text_that_is_one_table_takes_the_options_of_tables(tmp_path, separator):
    texts = (
        f"# run {n}\np v\n{body}".replace("p v", f"p{separator}v")
        for n, body in enumerate(["2_0.7\n1_0.5\n", "1_0.5\n2_0.7\n"])
    )
    files = pair(tmp_path, *(text.replace("_", separator) for text in texts), name="out.txt")
    assert verdict(*files, key="p") == "identical"
    with pytest.raises(ValueError, match=r"no output used key='pp'.*did you mean 'p'"):
        verdict(*files, key="pp")


def as_json(values):
    return json.dumps({"steps": len(values), "points": [{"x": x, "y": y} for x, y in values.tolist()]})


@pytest.mark.parametrize("save", [lambda values: rows(values, ".6f", "at {}"), as_json])
def test_options_for_arrays_judge_each_column(tmp_path, save):
    rng = np.random.default_rng(5)
    truth = rng.uniform(1, 2, (300, 2))
    runs = [write(tmp_path / f"{n}.out", save(truth + rng.normal(0, 1e-3, truth.shape))) for n in range(6)]
    wrong = write(tmp_path / "wrong.out", save(truth * [1, 1.05]))
    shuffled = write(tmp_path / "shuffled.out", save(rng.permutation(truth)))
    assert verdict(*runs[:2]) == "differs"
    for options in ({"noise": runs[2:]}, {"rel_l2": 5e-3}, {"aggregates": {"mean": 1e-3}}):
        assert verdict(*runs[:2], **options) == "close"
        assert re.search(r"'at'|points\.y", failure(wrong, runs[1], **options))
    assert verdict(shuffled, runs[1], aggregates={"mean": 1e-3}) == "close"


def test_noise_excuses_no_word_and_no_steady_integer(tmp_path):
    runs = [write(tmp_path / f"{n}.log", f"cells 1000\nenergy 1.50{n}1\n") for n in (3, 1, 5, 7)]
    assert (
        verdict(write(tmp_path / "a.log", "cells 1001\nenergy 1.5031\n"), runs[0], noise=runs[1:])
        == "differs"
    )
    failed = write(tmp_path / "b.log", "cells 1000\nenergy failed\n")
    assert "other words" in failure(failed, runs[0], noise=runs[1:])
    assert "reruns differ among themselves" in failure(runs[1], runs[0], noise=[failed, runs[2]])


@pytest.mark.parametrize(
    ("actual", "expected", "result"),
    [
        ('{"a": 1.2345678901234567, "b": [1, 2]}', '{"b": [1,2],\n"a": 1.2345678901234569}', "close"),
        ('{"a": 0.125}', '{"a": 0.126}', "a: 0.125 against 0.126"),
        ('{"a": 250.0}', '{"a": 250.1}', "a: 250.0 against 250.1"),
        ('{"a": 2e-06}', '{"a": 1e-06}', "a: 2e-06 against"),
        ('{"a": 0.001200}', '{"a": 0.001201}', "close"),
        ("[250.1, 300.0, 350.0]", "[250.0, 300.0, 350.0]", "[0]: actual 250.1, expected 250.0"),
        ("[250.1, 301.7, 12.3, 88.4, 7.2]", "[250.0, 301.7, 12.3, 88.4, 7.2]", "close"),
        ('{"a": 250.123}', '{"a": 250.124}', "close"),
        ('{"a": 1e16, "b": 2.1e-19}', '{"a": 1e16, "b": 2.0e-19}', "b: 2.1e-19"),
        ('{"n": [1000000, 0.5, 1.5]}', '{"n": [1000001, 0.5, 1.5]}', "n[0]"),
        ('{"id": 18446744073709551615}', '{"id": 18446744073709551614}', "id: 1844"),
        ('{"a": 1e9999}', '{"a": 2e9999}', "1e9999"),
        ('{"a": "1.23456"}', '{"a": "1.23457"}', 'a: "1.23456"'),
        ('{"a": 1}', '{"a": "1"}', 'a: 1 against "1"'),
        ('{"a": 1}', '{"a": true}', "a: 1 against true"),
        ('{"a": [NaN, 2.5], "b": 1}', '{"b": 1.0, "a": [NaN, 2.5]}', "identical"),
        ('{"a": NaN}', '{"a": 1.0}', "a: nan against 1.0"),
        ('{"a": {"b": [1]}}', '{"a": {"b": [1, 2]}}', "only expected has a.b[1]"),
        ('{"a": 1, "a": 2}', '{"a": 3, "a": 2}', "line 1"),
        ("{}", "{}", "nothing was compared"),
        ("[null]", "[null]", "nothing was compared"),
    ],
)
def test_json_leaf_by_leaf(tmp_path, actual, expected, result):
    files = pair(tmp_path, actual, expected, "out.json")
    assert result == verdict(*files) or result in failure(*files)


def test_json_leaves_take_options_by_path(tmp_path):
    text = '{{"run": {{"date": "{}", "elapsed": {}}}, "energy": {}}}'
    files = pair(tmp_path, text.format("May", 3.5, 1.23456), text.format("June", 4.5, 1.23457), "out.json")
    assert verdict(*files, ignore="run") == verdict(*files, ignore_lines='"date"|elapsed') == "close"
    assert verdict(*files, ignore="*.date", atol={"run.elapsed": 2}) == "close"
    assert "energy: 1.23456" in failure(*files, ignore="run", exact="energy")
    assert "--ignore run.date,run.elapsed" in failure(*files)


@pytest.mark.parametrize(
    ("arrange", "column"),
    [
        (lambda pairs: pairs, "][1]:"),
        (lambda pairs: [*zip(*pairs, strict=True)], "at [1]["),
        (lambda pairs: {"frames": [pairs, pairs]}, "at frames[0]["),
        (lambda pairs: [{"at": row} for row in pairs], "].at[1]:"),
    ],
)
def test_a_large_column_of_nested_lists_excuses_no_small_one(tmp_path, arrange, column):
    times = [1_700_000_000_000 + 1000 * step for step in range(40)]
    values = np.random.default_rng(2).uniform(1e-4, 1e-3, 40)

    def against(new_times, new_values):
        sides = (zip(new_times, new_values, strict=True), zip(times, values, strict=True))
        return pair(tmp_path, *(json.dumps(arrange([*side])) for side in sides), "out.json")

    assert verdict(*against(times, np.nextafter(values, 1))) == "close"
    assert verdict(*against(times, values * 10)) == "differs"
    assert verdict(*against(times, values * 1.00001), rel_l2=1e-4) == "close"
    assert column in failure(*against(times, values * 0), rel_l2=1e-4)
    assert verdict(*against([times[0] + 1, *times[1:]], values), rel_l2=1e-4) == "differs"


def test_an_integer_among_json_floats_stays_exact(tmp_path):
    files = pair(tmp_path, "[1000001, 0.5, 1.5]", "[1000000, 0.5, 1.5]", "out.json")
    assert verdict(*files, rel_l2=1e-4) == "differs"


@pytest.mark.parametrize("fills", [[1e30] * 60, [-9999.0] * 60, [1e20, 9.96921e36] * 30, [1e30]])
@pytest.mark.parametrize("save", [json.dumps, lambda values: rows(zip(values), ".17e")])
def test_fill_values_set_no_tolerance(tmp_path, save, fills):
    values = np.random.default_rng(4).uniform(0.1, 1, 40)

    def against(actual, expected=values):
        return pair(tmp_path, save([*fills, *actual]), save([*fills, *expected]))

    assert verdict(*against([*values, 1e-16], [*values, -3e-17])) == "close"
    assert verdict(*against(values + 1e-10)) == "differs"
    assert verdict(*against([0.5], [0.0])) == "differs"
    for options in ({"rel_l2": 1e-3}, {"aggregates": {"mean": 1e-3}}):
        assert verdict(*against(values * 1.0001), **options) == "close"
        assert verdict(*against(values * 1.1), **options) == "differs"


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ("E nan\nE nan", False),
        ("x1 -nan inf", False),
        ("steps 100\nFinal energy: NaN", False),
        ("step 1 loss nan lr 0.1", False),
        ('{"a": [NaN, Infinity], "b": 1}', False),
        ("step 1 energy ********", False),
        ("E = 1.5\nE =********  T =  300.0", False),
        ("  1.234********", False),
        ("banana 1", True),
        ("checking for NaN\nNaN check passed\nnan=0 inf=0\n--detect-nan", True),
        ("best loss inf", True),
        ("********\n# ********\n**** title ****\n12:00 INFO ***** Running training *****\nx 1.5 ***", True),
    ],
)
def test_a_result_that_is_nan_or_stars_throughout_is_no_pass(tmp_path, text, passes):
    pair(tmp_path, "energy 1.5", "energy 1.5", "other.log")
    for paths in (pair(tmp_path, text, text), (tmp_path / "new", tmp_path / "old")):
        assert verdict(*paths) == "identical" if passes else "nothing was compared" in failure(*paths)


def test_an_option_names_the_numbers_after_a_word(tmp_path):
    def log(energy, speed):
        return "".join(f"step {n} energy {energy - n} kJ speed = {speed + n} drift nan\n" for n in range(20))

    old = log(-7.125, 310.5)
    files = pair(tmp_path, log(-7.125, 120.5), old)
    assert verdict(*files, ignore=["speed", "drift"]) == "identical"
    assert verdict(*files, ignore="drift", atol={"speed": 200}) == "close"
    assert "'energy'" in failure(*pair(tmp_path, log(-7.5, 120.5), old), ignore=["speed", "drift"])


def test_lines_are_paired_again_after_a_gap(tmp_path):
    def log(cycles, energy, warning=""):
        lines = []
        for frame, count in enumerate(cycles):
            lines += [f"cycle {n}\nresidual {0.3**n:.3e}" for n in range(count)] + [f"frame {frame} done"]
        return "\n".join([*lines[:60], warning, *lines[60:], f"final energy {energy}", "job done"])

    message = failure(*pair(tmp_path, log([17, 30, 9], -91.3047, "slow GPU"), log([18, 30, 7], -91.1003)))
    findings = [line for line in message.splitlines() if line.endswith(".")]
    assert len(findings) == 4, message
    assert "only expected has 2 lines, starting at its line 35: 'cycle 17'" in findings[0]
    assert "only actual has 4 lines" in message and "'slow GPU'" in message
    assert "-91.3047 against -91.1003" in findings[3]


def test_lines_that_differ_only_in_an_id_are_one_column(tmp_path):
    values = np.random.default_rng(0).normal(size=200)
    values[7] = 1e-7  # what a cancellation left
    logs = (
        "".join(f"atom C{n} force {x:g}\n" for n, x in enumerate(side)) for side in (values + 1e-7, values)
    )
    assert verdict(*pair(tmp_path, *logs)) == "close"
    assert verdict(*pair(tmp_path, "x1 1e6\nx2 0.5", "x1 1e6\nx2 0.6")) == "differs"


def test_keys_that_number_steps_are_one_series(tmp_path):
    def series(values):
        return json.dumps({"zeros": {"values": {str(step): value for step, value in enumerate(values)}}})

    mean = {"aggregates": {"zeros.values": {"mean": 0.01}}}
    assert verdict(*pair(tmp_path, series([1.5, 2.5, 3.5]), series([3.5, 1.5, 2.5])), **mean) == "close"
    assert verdict(*pair(tmp_path, series([1.5, 2.5, 3.9]), series([3.5, 1.5, 2.5])), **mean) == "differs"


def test_an_option_picks_one_item_of_a_list(tmp_path):
    files = pair(
        tmp_path, '{"t": [9.5, 1.5, 7.5], "r": [{"x": 1}]}', '{"t": [3.5, 1.5, 2.5], "r": [{"x": 2}]}'
    )
    assert verdict(*files, ignore=["t[0]", "t[2]", "r[0].x"]) == "identical"
    with pytest.warns(LooseToleranceWarning) as caught:
        assert verdict(*files, ignore=["t[0]", "r.x"], atol={"t[2]": 5.1}) == "close"
    assert caught[0].filename == verdict.__code__.co_filename  # which called the check
    assert "t[2]" in failure(*files, ignore=["t[0]", "r"])


@pytest.mark.parametrize("count", [4, 1000])
def test_text_vtk_shows_which_arrays_are_float32(tmp_path, count):
    def vti(single, double):
        text = '<VTKFile type="ImageData">\n'
        for kind, values in (("Float32", single), ("Float64", double)):
            text += f'  <DataArray type="{kind}" format="ascii" RangeMax="{float(values.max())}">\n'
            text += "".join(" ".join(map(str, values[at : at + 6])) + "\n" for at in range(0, count, 6))
            text += "  </DataArray>\n"
        return text + "</VTKFile>\n"

    double = np.random.default_rng(0).random(count)
    single = double.astype("f")
    expected = vti(single, double)
    assert verdict(*pair(tmp_path, vti(np.nextafter(single, 2), double), expected, "u.vti")) == "close"
    assert verdict(*pair(tmp_path, vti(single * 1.0001, double), expected, "u.vti")) == "differs"
    assert verdict(*pair(tmp_path, vti(single, double + 1e-8), expected, "u.vti")) == "differs"


def test_a_text_that_was_set_aside_is_judged_and_quoted_alike(tmp_path, monkeypatch):
    rows = "".join(f"step {step} loss {1 / step:.3e}\n" for step in range(1, 99))
    files = pair(tmp_path, rows.replace("5.000e-01", "5.001e-01") + "done\n", rows + "failed\n")
    in_memory = failure(*files)
    monkeypatch.setattr("pytest_gpuequiv.formats.text.lines._SET_ASIDE", 0)
    assert failure(*files) == in_memory and "'done' against 'failed'" in in_memory
    assert "'loss': it has" in in_memory  # which it knows from the lines' spelling


def test_a_key_that_names_no_column_of_a_log_says_that_it_has_no_header(tmp_path):
    with pytest.raises(ValueError, match=r"key='id'.*Read as a table, .* has no header"):
        verdict(*pair(tmp_path, "energy -6.87\n", "energy -6.87\n"), key="id")
