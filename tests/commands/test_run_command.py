"""`run_command`: staging, outputs, logs, timeouts and builds, with real programs."""

import re
from pathlib import Path

import pytest

TESTS = r"""
import os, sys, time, tracemalloc
from pathlib import Path
import numpy as np, pytest
from pytest_gpuequiv import *

def sh(gpuequiv, script, **options): return gpuequiv.run_command(["sh", "-c", script], **options)

def test_staging(gpuequiv):
    runs = gpuequiv.using(repeats=2).run_command(
        ["./sim", "two words; $HOME", Path("data/a.txt"), "${mode}"],
        inputs={"sim": Path("bin/sim"), "data": Path("data"), "data/options.ini": "gpus=${gpus} ${other}"},
        outputs={"out": "data/out*.txt"}, env={"SET": "${arch}", "HOME": None},
    )
    first, second = runs.repeats("cpu/native")
    assert first.files["out"] != second.files["out"] and first.returncode == 0
    assert first.files["out"].read_text() == "A gpus=1 ${other}"
    assert first.log == f"two words; $HOME|{Path.cwd()}/data/a.txt|native|cpu|unset\n"
    assert sorted(os.listdir("data")) == ["a.txt", "options.ini"] and Path("data/options.ini").read_text() == "mine"

def test_file_by_file(gpuequiv):
    np.save("saved.npy", [1., 2.])
    script = "cp saved x.npy; printf a > a.bin; printf ${mode} > b.bin; printf 'k\n1\n' > t.csv"
    outputs = {"x": "x.npy", "raw": "*.bin", "t": "t.csv"}
    sh(gpuequiv, script, inputs={"saved": Path("saved.npy")}, outputs=outputs).assert_equivalent()

def test_expected_file(gpuequiv):
    runs = sh(gpuequiv, "printf 'k,v\n2,0.2\n1,0.1\n' > t.csv", outputs="t.csv")
    runs.assert_equivalent(assert_tables_close, expected=Path("want.csv"), key="k")

def test_last_digit(gpuequiv):
    script = "echo t=9; [ ${mode} = native ] && echo t=1.251 || echo t=1.252"
    sh(gpuequiv, script, metrics={"t": "t=(.*)"}).assert_equivalent()

def test_metric_differs(gpuequiv):
    sh(gpuequiv, "[ ${mode} = native ] && echo t=1.500 || echo t=1.600", metrics={"t": "t=(.*)"}).assert_equivalent()

def test_exit_code(gpuequiv): sh(gpuequiv, "echo oh no; touch clue; exit 3")
def test_signal(gpuequiv): sh(gpuequiv, "kill -SEGV $$")
def test_not_found(gpuequiv): gpuequiv.run_command(["bin/absent"])
def test_no_input(gpuequiv): sh(gpuequiv, "true", inputs={"x": Path("absent")})
def test_missing(gpuequiv): sh(gpuequiv, "touch other", outputs="*.csv")
def test_stale(gpuequiv): sh(gpuequiv, "true", outputs="a.txt", cwd="data")
def test_stale_link(gpuequiv): sh(gpuequiv, "true", outputs="data/a.txt", inputs={"data": Path("data")})
def test_forbid(gpuequiv): sh(gpuequiv, "echo GPU backend unavailable", forbid="backend unavailable")
def test_require(gpuequiv): sh(gpuequiv, "echo PASS", require=["^PASS$", "done"])
def test_bad_metric(gpuequiv): sh(gpuequiv, "echo t=fast", metrics={"t": "t=(.*)"})
def test_require_judges(gpuequiv): sh(gpuequiv, "echo PASS", require="PASS")

def test_own_folder(gpuequiv):
    os.mkdir("own")
    runs = sh(gpuequiv, "echo ${mode} > out.txt", outputs="out.txt", cwd="own")
    assert [run.files["out.txt"].read_text() for run in runs.values()] == ["native\n", "baseline\n"]

def test_timeout(gpuequiv):
    sh(gpuequiv.using(timeout=1, modes="native"), f"setsid sleep 300 & echo $! > {Path.cwd()}/pid; sleep 300")

def test_timeout_ended_the_tree():
    stat = Path(f"/proc/{int(Path('pid').read_text())}/stat")
    assert not stat.exists() or ") Z" in stat.read_text()

def test_long_log(gpuequiv):
    tracemalloc.start()
    sh(gpuequiv.using(modes="native"), "head -c 100000000 /dev/zero; echo end", require="end$")
    assert tracemalloc.get_traced_memory()[1] < 20e6
    tracemalloc.stop()

def test_build_fails(gpuequiv): sh(gpuequiv, "true", build=["sh", "-c", "echo no such header; exit 1"])

def test_build_in_tree(gpuequiv):
    for _ in range(2):
        runs = gpuequiv.run_command(["cat", Path("made")], build=["sh", "-c", "echo ${mode} > made"])
        assert [run.log for run in runs.values()] == ["native\n", "baseline\n"]

def test_bad_use(gpuequiv):
    for error, words, options in [
        (TypeError, "no shell", dict(argv="sim --fast")),
        (ValueError, "inside the working directory", dict(argv=["x"], inputs={"../up": ""})),
        (ValueError, "inside the working directory", dict(argv=["x"], outputs=".")),
        (ValueError, "only one", dict(argv=["x"], inputs={"a": ""}, cwd=".")),
        (ValueError, "not a regular expression", dict(argv=["x"], require="(")),
    ]:
        with pytest.raises(error, match=words):
            gpuequiv.run_command(**options)
"""
FILES = {
    "bin/sim": '#!/bin/sh\ncd "$(dirname "$0")"; cat data/a.txt data/options.ini > data/out.txt\n'
    'echo "$1|$2|$3|$SET|${HOME-unset}"',
    "data/a.txt": "A ",
    "data/options.ini": "mine",
    "want.csv": "k,v\n1,0.1\n2,0.2\n",
}


@pytest.fixture(scope="module")
def result(suite):
    return suite(TESTS, "--gpuequiv-archs=cpu", "-rA", files=FILES)


@pytest.mark.parametrize(
    "name",
    ["staging", "expected_file", "last_digit", "require_judges", "own_folder", "timeout_ended_the_tree", "long_log",
     "build_in_tree", "bad_use"],
)  # fmt: skip
def test_passes(result, name):
    assert f"PASSED test_it.py::test_{name}\n" in result.out, result


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("exit_code", "exited with code 3"),
        ("signal", "SIGSEGV"),
        ("not_found", "could not start"),
        ("no_input", "could not be staged"),
        ("missing", "no file matches '*.csv'. The folder holds: other"),
        ("stale", "is stale"),
        ("stale_link", "is stale"),
        ("forbid", "'GPU backend unavailable'"),
        ("require", "require='done'"),
        ("bad_metric", "'fast', which is not a number"),
        ("timeout", "timed out after 1 s"),
    ],
)
def test_errors(result, name, words):
    cell = result.cells(f"test_{name}")["cpu/native"]
    assert (result.outcome(f"test_{name}"), cell["verdict"]) == ("failed", "error") and words in cell[
        "reason"
    ]


def kept_folder(cell):
    return Path(re.search(r"folder is kept: (\S+)", cell["reason"])[1])


def test_a_failed_runs_folder_is_kept_and_named(result):
    cell = result.cells("test_exit_code")["cpu/native"]
    assert (kept_folder(cell) / "work/clue").exists() and "oh no" in cell["log"]
    assert (
        kept_folder(result.cells("test_file_by_file")["cpu/baseline"]) / "work/b.bin"
    ).read_text() == "baseline"


def test_checks_apply_file_by_file_and_to_metrics(result):
    (judgement,) = result.cells("test_file_by_file")["cpu/baseline"]["judgements"]
    verdicts = {part["path"]: part["verdict"] for part in judgement["comparison"]["parts"]}
    assert verdicts == {"x": "identical", "raw/a.bin": "identical", "raw/b.bin": "differs", "t": "identical"}
    assert result.verdicts("test_metric_differs")["cpu/baseline"] == "differs"


def test_a_failed_build_is_its_own_outcome(result):
    cell = result.cells("test_build_fails")["cpu/native"]
    assert cell["verdict"] == "build failed" and "no such header" in cell["log"]


def test_builds_know_their_arch_and_are_kept_until_a_source_changes(project, mock_gpus):
    project.write("src/kernel.h", "one")
    project.write(
        "make.sh", '#!/bin/sh\necho "$1 $2 $3 $SM" >> builds; cp src/kernel.h "$4"', executable=True
    )
    source = """
    import pytest
    from pytest_gpuequiv import Build

    @pytest.mark.gpuequiv(modes="native,ptx80", evidence="off", repeats=2)
    def test_it(gpuequiv):
        command = ["./make.sh", "${arch}", "${capability}", "${gencode}", "${build}"]
        build = Build(command, sources="src", env={"SM": "${sm}"})
        runs = gpuequiv.run_command(["cat", "${build}/kernel.h"], build=build)
        assert {run.log for run in runs.values()} == {open("src/kernel.h").read()}
        assert list(runs) == ["sm90/native", "sm90/ptx80"]
    """
    project.write("test_it.py", source)
    expected = [
        "sm_90 9.0 -gencode=arch=compute_90,code=sm_90 90",
        "sm_80 8.0 -gencode=arch=compute_80,code=compute_80 80",
    ]
    for text, rounds in (("one", 1), ("one", 1), ("two", 2)):
        project.write("src/kernel.h", text)
        assert (result := project.pytest(env=mock_gpus("90:Mock H100"))).code == 0, result
        assert sorted((project.path / "builds").read_text().splitlines()) == sorted(expected * rounds)


def test_a_kept_build_notices_its_script_and_linked_sources(project):
    script = project.write("sub/make.sh", '#!/bin/sh\ncat ../src/linked/text > "$1/made"', executable=True)
    text = project.write("elsewhere/text", "one")
    (project.path / "src").mkdir()
    (project.path / "src/linked").symlink_to(text.parent)
    source = """
    from pytest_gpuequiv import Build

    def test_it(gpuequiv):
        build = Build(["./make.sh", "${build}"], cwd="sub", sources="src")
        gpuequiv.using(modes="native").run_command(["cat", "${build}/made"], build=build, require="one")
    """
    project.write("test_it.py", source)

    def verdict():
        return project.pytest("--gpuequiv-archs=cpu").verdicts("test_it")["cpu/native"]

    assert verdict() == "close"
    text.write_text("two")
    assert verdict() == "error"
    script.write_text("#!/bin/sh\nexit 1")
    assert verdict() == "build failed"
