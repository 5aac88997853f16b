"""Ways in which a wrong or unchecked result could look like a pass, on two mock GPUs."""

import pytest

GPUS = "90:Mock H100", "100:Mock B200"

TESTS = r"""
import os, sys
from pathlib import Path
import mock_gpu, numpy as np, pytest
from hypothesis import assume, given, settings, strategies as st
from mock_gpu import launch
from pytest_gpuequiv import *

def ones(): return np.ones(4) * launch()
def crash(): return os._exit(3) if current_target().arch == "sm100" else ones()
def sh(gpuequiv, script, **options):
    return gpuequiv.using(evidence="off", modes="native").run_command(["sh", "-c", script], **options)

@pytest.fixture(scope="module")
def outputs(gpuequiv): return dict(gpuequiv.run(crash))
def test_shared_error(outputs): assert outputs
def test_shared_error_again(outputs): assert outputs

@pytest.fixture
def afterwards(gpuequiv):
    yield
    gpuequiv.run(crash)
def test_error_in_teardown(afterwards): pass

def test_arch_left_alone(gpuequiv):
    def body(): return np.ones(4) * launch("FAT sm90 ptx80" if current_target().arch == "sm90" else "FAT sm100")
    gpuequiv.run(body).assert_equivalent(within="arch")

def test_one_file_for_all(gpuequiv, tmp_path):
    def body(path): return launch() and path.write_text(current_target().arch) and path
    gpuequiv.run(body, tmp_path / "out.bin").assert_equivalent(assert_exact)

def test_crash_after_load_error(gpuequiv):
    gpuequiv.using(modes="ptx").run(lambda: launch("FAT sm90 sm100", check=False) or os.abort())

def test_check_fails_in_baseline(gpuequiv):
    def body(): return assert_exact(current_target().label == "sm90/native", False) and ones()
    gpuequiv.using(evidence="off").run(body).assert_equivalent()

def test_returns_none(gpuequiv): gpuequiv.run(lambda: ones().sort()).assert_equivalent()
def test_list_of_answers(gpuequiv): gpuequiv.run(ones).assert_equivalent(lambda a, b: [True, False])
def test_generator(gpuequiv): gpuequiv.run(ones).assert_equivalent(lambda a, b: (x > 1 for x in a))
def test_check_by_keyword(gpuequiv): gpuequiv.run(ones).assert_equivalent(check=assert_exact)
def test_uncalled_reference(gpuequiv): gpuequiv.run(ones).assert_equivalent(expected=ones)
def test_typo(gpuequiv): gpuequiv.using(archs="sm90", modes="native").run(ones).assert_equivalent(rtoll=1)

def test_unpinned(gpuequiv): sh(gpuequiv, "true", env={"CUDA_VISIBLE_DEVICES": "0"})
def test_repinned(gpuequiv):
    gpuequiv.run_command(["env", "CUDA_VISIBLE_DEVICES=0", sys.executable, mock_gpu.__file__], require="done")

@pytest.mark.parametrize("name", ["old.bin", "deep/new.bin"])
def test_linked_output(gpuequiv, name):
    runs = sh(gpuequiv, "echo ${sm} > case/" + name, inputs={"case": Path("case")}, outputs="case/" + name)
    assert Path("case/old.bin").read_text() == "old" and os.listdir("case/deep") == ["keep"]
    runs.assert_equivalent()

@pytest.mark.parametrize("pair", ["0.5 0.598765", "1e+06 1.98765e+06", "0.5 0.6"])
def test_metric(gpuequiv, pair):
    script = "[ ${sm} = 90 ] && echo e=%s || echo e=%s" % tuple(pair.split())
    sh(gpuequiv, script, metrics={"e": "e=(.*)"}).assert_equivalent()

def test_cut_short(gpuequiv):
    script = r"printf 'a,b,c\n1,2,3\n4,5' > o.csv; [ ${sm} = 100 ] || echo ,6 >> o.csv"
    sh(gpuequiv, script, outputs="o.csv").assert_equivalent()

def test_require_is_no_comparison(gpuequiv):
    sh(gpuequiv.using(archs="sm90"), "echo done | tee o", outputs="o", require="done").assert_equivalent()

def test_require_alone(gpuequiv): sh(gpuequiv, "echo done | tee o", outputs="o", require="done")
def test_no_such_expected(gpuequiv): sh(gpuequiv, "echo > o", outputs="o").assert_equivalent(expected="absent")

@pytest.mark.parametrize("always", ["", "-B"])
def test_make(gpuequiv, always):
    build = ["make", "SM=${sm}", *always.split()]
    gpuequiv.using(evidence="off", modes="native").run_command(["./prog"], build=build, require="built")

@settings(max_examples=5, database=None, derandomize=True)
@given(st.integers(0, 9))
def test_assume(gpuequiv, number):
    runs = gpuequiv.run(ones)
    assume(number % 2)
    runs.assert_equivalent()
"""
FILES = {
    "case/old.bin": "old",
    "case/deep/keep": "",
    "Makefile": "prog:\n\tprintf '#!/bin/sh\\necho built $(SM)' > prog; chmod +x prog\n",
}


@pytest.fixture(scope="module")
def result(suite, mock_gpus):
    return suite(TESTS, "--gpuequiv-archs=sm90", "--gpuequiv-archs=sm100", env=mock_gpus(*GPUS), files=FILES)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("shared_error", "exited with code 3"),
        ("shared_error_again", "exited with code 3"),
        ("error_in_teardown", "exited with code 3"),
        ("arch_left_alone", "sm100/native is required, and had nothing to be compared with"),
        ("one_file_for_all", "each overwrote the last"),
        ("crash_after_load_error", "SIGABRT"),
        ("check_fails_in_baseline", "a check in the worker"),
        ("returns_none", "the function returned None"),
        ("list_of_answers", "returned False"),
        ("generator", "its body never ran"),
        ("check_by_keyword", "without check="),
        ("uncalled_reference", "call it, and pass what it returns"),
        ("typo", "did you mean 'rtol'"),
        ("unpinned", "CUDA_VISIBLE_DEVICES cannot be set"),
        ("repinned", "which is not sm100/native's card"),
        ("linked_output[old.bin]", "differs"),
        ("linked_output[deep/new.bin]", "differs"),
        ("metric[0.5 0.598765]", "differs"),
        ("metric[1e+06 1.98765e+06]", "differs"),
        ("metric[0.5 0.6]", "differs"),
        ("cut_short", "it cannot be read"),
        ("require_is_no_comparison", "nothing to compare"),
        ("no_such_expected", "there is no file"),
        ("make[]", "use make -B"),
    ],
)
def test_it_fails_with_its_cause(result, name, words):
    test = result.test(f"test_{name}")
    assert test["outcome"] == "failed" and words in str(test), test


def test_their_healthy_twins_pass(result):
    assert [result.outcome(f"test_{name}") for name in ("make[-B]", "assume", "require_alone")] == [
        "passed"
    ] * 3
    assert set(result.verdicts("test_require_alone").values()) == {"unchecked"}
    assert result.verdicts("test_repinned")["sm90/native"] == "close"


def test_a_load_error_in_the_workers_setup_counts(suite, mock_gpus):
    setup = "import mock_gpu\ndef prepare(): mock_gpu.launch('FAT sm90', check=False)"
    flags = "-k", "assume", "--gpuequiv-worker-setup=early:prepare", "--gpuequiv-modes=native,ptx"
    result = suite(TESTS, *flags, env=mock_gpus(GPUS[0]), files={"early.py": setup})
    assert result.verdicts("test_assume")["sm90/ptx"] == "error", result


@pytest.mark.parametrize(
    ("source", "flag"),
    [
        ("def test_stops(): __import__('pytest').exit('enough', 0)", "-q"),
        ("import absent", "--continue-on-collection-errors"),
        ("def test_dies(): __import__('os')._exit(9)", "-n1"),
    ],
)
def test_the_report_fails_where_tests_were_lost(project, source, flag):
    project.write("test_fine.py", "def test_it(gpuequiv): gpuequiv.run(abs, 1).assert_equivalent()")
    project.write("test_lost.py", source)
    result = project.pytest("--gpuequiv-archs=cpu", "--gpuequiv-record=rec", flag)
    assert (result.code, result.report["passed"]) == (1, False), result
    assert "partial" in project.gpuequiv("compare", "rec").out


def test_a_report_of_skips_has_no_tick(project):
    project.write("test_it.py", "def test_it(gpuequiv): gpuequiv.run(abs, 1).assert_equivalent()")
    project.pytest("--gpuequiv-markdown=r.md", "--gpuequiv-html=r.html")
    assert (project.path / "r.md").read_text().startswith("## ⚠️")
    assert "Nothing checked" in (project.path / "r.html").read_text()


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"gpuequiv.toml": "", "pyproject.toml": "[tool.gpuequiv]"}, "keep one"),
        ({"pyproject.toml": "[tool.pytest-gpuequiv]"}, "must be called [tool.gpuequiv]"),
    ],
)
def test_settings_are_never_passed_over(suite, files, words):
    result = suite("", "--gpuequiv-archs=cpu", files=files)
    assert result.code == 4 and words in result.out


def test_a_path_that_moves_the_rootdir_is_refused(project):
    (project.path / "pytest.ini").unlink()
    result = project.pytest("--gpuequiv-archs=cpu", "--gpuequiv-record", project.temp, report=False)
    assert result.code == 4 and "moves pytest's rootdir" in result.out


@pytest.mark.parametrize(("archs", "words"), [("cpu", "1 other test failed"), ("sm90", "sm90 is required")])
def test_a_red_run_never_leaves_a_green_report(project, archs, words):
    project.write(
        "test_it.py",
        "def test_it(gpuequiv): gpuequiv.run(abs, 1).assert_equivalent()\ndef test_plain(): 1 / 0",
    )
    report = project.pytest(f"--gpuequiv-archs={archs}").report
    assert not report["passed"] and words in report["problems"][0]
