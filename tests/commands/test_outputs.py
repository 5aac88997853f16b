"""How a command's files, log and builds are judged, through real runs."""

import resource
import subprocess

import pytest

TESTS = r"""
import re, time
from pathlib import Path
import numpy as np, pytest
from pytest_gpuequiv import *

def sh(gpuequiv, script, **options): return gpuequiv.run_command(["sh", "-c", script], **options)
def either(native, other): return "[ ${mode} = native ] && printf '%s' || printf '%s'" % (native, other)

def simulate(gpuequiv):
    np.save("x.npy", [1., 2.])
    log = either(r"e 1.2345\nwall 3\n", r"e 1.2346\nwall 4\n")
    table = either(r"p,v\n1,2\n2,3\n", r"p,v\n2,3\n1,2\n")
    script = f"({log}) > run.txt; ({table}) > t.csv; cp in x.npy; {either('t=1.0', 't=1.5')}"
    outputs = {"log": "run.txt", "t": "t.csv", "x": "x.npy"}
    return sh(gpuequiv, script, inputs={"in": Path("x.npy")}, outputs=outputs, metrics={"t1": "t=(.*)"})

def test_each_its_own(gpuequiv):
    runs = simulate(gpuequiv)
    runs.assert_equivalent(key="p", ignore_lines="wall", ignore="t1")
    runs.assert_equivalent(outputs={"*.csv": {"key": "p"}, "log": {"ignore_lines": "wall"}, "t1": {"atol": 0.6}})
    runs.assert_equivalent({"t": assert_tables_close, "x": assert_tables_close, "log": None, "t1": None}, key="p")

def test_values_in_place_of_files(gpuequiv):
    np.save("y.npy", np.arange(1., 99))
    runs = sh(gpuequiv, "cp in y.npy", inputs={"in": Path("y.npy")}, outputs="y.npy")
    truth, *reruns = np.arange(1., 99) * np.random.default_rng(0).normal(1, 1e-3, (6, 98))
    runs.assert_equivalent(expected=truth, noise=reruns)

def test_unused(gpuequiv):
    with pytest.raises(ValueError, match="no output used key='q'"):
        simulate(gpuequiv).assert_equivalent(key="q")
    pytest.skip("it raised")

def test_series(gpuequiv):
    script = either(r"r=1,250.5\nr=1.25e-9\nn=1,000,000", r"r=1,250.6\nr=1.26e-9\nn=1,000,000")
    runs = sh(gpuequiv, script, metrics={"r[]": "r=(.*)", "n": "n=(.*)"})
    assert runs["cpu/native"].metrics == {"r": [1250.5, 1.25e-9], "n": 1_000_000}
    runs.assert_equivalent()

def series(gpuequiv, *texts): sh(gpuequiv, either(*texts), metrics={"r[]": r"r=(\S+)"}).assert_equivalent()
def test_series_differs(gpuequiv): series(gpuequiv, "r=900.5 r=1.25 r=2.5", "r=900.5 r=1.55 r=2.5")
def test_series_is_shorter(gpuequiv): series(gpuequiv, "r=1 r=1", "r=1")

def writes(gpuequiv, native, other, outputs="o_*.dat"):
    script = f"for n in $({either(native, other)}); do echo 1.5 > o_$n.dat; done"
    return sh(gpuequiv, script, outputs=outputs)
def test_other_name(gpuequiv): writes(gpuequiv, "1", "2").assert_equivalent()
def test_one_fewer(gpuequiv): writes(gpuequiv, "1 2", "1").assert_equivalent()
def test_one_more(gpuequiv): writes(gpuequiv, "1", "1 2").assert_equivalent()
def test_names_that_may_vary(gpuequiv):
    runs = writes(gpuequiv, "1", "1")
    assert list(runs["cpu/native"].files) == ["o_*.dat"]
    runs.assert_equivalent()
    writes(gpuequiv, "1", "2", {"result": "o_*.dat"}).assert_equivalent()
    writes(gpuequiv, "native", "baseline", "o_${mode}*.dat").assert_equivalent()

def test_require_in_colour(gpuequiv):
    sh(gpuequiv, r"printf '\033[32mtest\033[0m passed\n'", require=["^test passed$", r"\[32mtest"])
def test_forbid_in_colour(gpuequiv):
    sh(gpuequiv, r"printf '\033[1;33mWARNING\033[0m: fallback\n'", forbid="WARNING: fallback")
def test_reopened_log(gpuequiv): sh(gpuequiv, "echo fallback; echo done > /dev/stderr", forbid="fallback")

def unsteady(gpuequiv, script="head -c 99 /dev/urandom > a"):
    return sh(gpuequiv.using(repeats=3), script + "; echo 1.5 >> b", outputs=["a", "b"])
def test_unsteady(gpuequiv): unsteady(gpuequiv).assert_equivalent()
def test_unsteady_noise(gpuequiv): unsteady(gpuequiv).assert_equivalent(noise="repeats")
def test_unsteady_and_wrong(gpuequiv):
    unsteady(gpuequiv, "head -c 99 /dev/urandom > a; echo ${mode} > b").assert_equivalent()

def test_equal_builds_run_once(gpuequiv):
    build = ["sh", "-c", "echo ${arch} >> once; echo made > ${build}/f"]
    assert len(gpuequiv.run_command(["cat", "${build}/f"], build=build, require="made")) == 2
    assert Path("once").read_text() == "cpu\n"

def test_different_builds_run_side_by_side(gpuequiv):
    meet = "touch ${mode}.began; until [ -e native.began -a -e baseline.began ]; do sleep 0.1; done"
    build = Build(["sh", "-c", meet + "; echo ${mode} > ${build}/f"], timeout=60)
    runs = gpuequiv.run_command(["cat", "${build}/f"], build=build)
    assert [run.log for run in runs.values()] == ["native\n", "baseline\n"]

def test_failed_build(gpuequiv): sh(gpuequiv, "true", build=["sh", "-c", "echo ${build} >> failed; exit 1"])
def test_a_failed_build_ran_once(): assert len(Path("failed").read_text().splitlines()) == 1
"""


@pytest.fixture(scope="module")
def result(suite):
    return suite(TESTS, "--gpuequiv-archs=cpu", "-rA")


@pytest.mark.parametrize(
    "name",
    ["each_its_own", "values_in_place_of_files", "series", "require_in_colour", "equal_builds_run_once",
     "different_builds_run_side_by_side", "a_failed_build_ran_once", "names_that_may_vary"],
)  # fmt: skip
def test_passes(result, name):
    assert f"PASSED test_it.py::test_{name}\n" in result.out, result


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("unused", "it raised"),
        ("series_differs", "at [1]: actual 1.55, expected 1.25"),
        ("series_is_shorter", "actual has 1 value, and expected 2"),
        ("other_name", "this target wrote o_2.dat, and the baseline o_1.dat"),
        ("forbid_in_colour", "matches forbid"),
        ("reopened_log", "matches forbid"),
    ],
)
def test_does_not_pass(result, name, words):
    assert result.outcome(f"test_{name}") != "passed" and words in str(result.test(f"test_{name}"))


@pytest.mark.parametrize(
    ("name", "other"),
    [("unsteady", "unchecked"), ("unsteady_noise", "unchecked"), ("unsteady_and_wrong", "differs")],
)
def test_no_target_is_blamed_for_what_the_baseline_cannot_reproduce(result, name, other):
    assert result.outcome(f"test_{name}") == "failed"
    assert result.verdicts(f"test_{name}") == {"cpu/native": "differs", "cpu/baseline": other}
    assert "reruns" in str(result.cells(f"test_{name}")["cpu/native"])
    assert ("is not blamed" in result.cells(f"test_{name}")["cpu/baseline"]["reason"]) == (
        other == "unchecked"
    )


@pytest.mark.parametrize(("name", "side"), [("one_fewer", "the baseline"), ("one_more", "this target")])
def test_only_the_file_that_one_side_lacks_is_blamed(result, name, side):
    parts = result.cells(f"test_{name}")["cpu/baseline"]["judgements"][0]["comparison"]["parts"]
    [blamed] = [part for part in parts if part["verdict"] == "differs"]
    assert "o_2.dat" in blamed["path"] and blamed["findings"] == [f"only {side} has it."]


def test_a_log_that_was_cut_short_is_an_error(project):
    """The limit on a file's size stands in for a full disk. The program ignores its failed writes."""
    script = "trap '' XFSZ; echo PASS; head -c 3000000 /dev/zero; echo fallback; true"
    process = project.start(
        *(
            "-m",
            "pytest_gpuequiv",
            "run",
            "--archs=cpu",
            "--require=PASS",
            "--forbid=fallback",
            "--",
            "sh",
            "-c",
            script,
        ),
        stderr=subprocess.STDOUT,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)),
    )
    out, _ = process.communicate()
    assert process.returncode == 1 and "cut short: File too large" in out, out


def test_a_recording_keeps_the_options_of_each_output(project):
    config = project.write("gpuequiv.toml", 'outputs."run.log".ignore_lines = "mode"')
    script = "printf 'mode ${mode}\\ne 1.5\\n' > run.log; (echo p,v; echo 1,${mode}) > t.csv; echo r=1 r=2"
    flags = ["--output=log=run.log", "--output=t.csv", "--metric=r[]=r=(.)", "--for=t.csv", "--ignore=v"]
    result = project.gpuequiv("run", "--archs=cpu", "--record=rec", *flags, "--", "sh", "-c", script)
    assert result.code == 0, result
    config.unlink()
    assert (result := project.gpuequiv("compare", "rec", "rec")).code == 0, result
