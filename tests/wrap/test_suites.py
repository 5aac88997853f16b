"""An unchanged suite runs on each target as it would alone. These use the host's two targets."""

import xml.etree.ElementTree as ET

import pytest

from tests.support import Project

WRAP = "--gpuequiv-wrap", "--gpuequiv-archs=cpu"
NATIVE, BASELINE = "cpu/native", "cpu/baseline"

LIBRARY = """
import os
PLAIN = os.environ.get("ATEN_CPU_CAPABILITY") == "default"  # read at import, as libraries read their GPU
"""
CONFTEST = """
import os, pathlib, pytest
os.environ["IMPORTS"] = os.environ.get("IMPORTS", "") + "x"

@pytest.fixture(scope="session")
def counter():
    with open("set-ups", "a") as file:
        print("up", file=file)
    yield []
    with open("set-ups", "a") as file:
        print("down", file=file)

@pytest.fixture
def broken_teardown():
    yield
    raise OSError("could not clean up")
"""
TESTS = """
import os, time, unittest, warnings, pytest, library
from library import PLAIN

@pytest.mark.parametrize("turn", [0, 1])
def test_session_fixture(counter, turn):
    counter.append(turn)
    assert counter == list(range(turn + 1))

def test_builtin_fixtures(monkeypatch, tmp_path, capsys, record_property):
    monkeypatch.setattr(library, "PLAIN", "patched")
    print(library.PLAIN)
    record_property("speed", 3)
    warnings.warn("mind this", DeprecationWarning)
    assert capsys.readouterr().out == "patched\\n" and not list(tmp_path.iterdir())
    assert os.environ["IMPORTS"] == "x"

class Old(unittest.TestCase):
    @classmethod
    def setUpClass(cls): cls.value = 2
    def test_class(self): self.assertEqual(self.value, 2)

def test_one_target():
    print("about to fail")
    assert not PLAIN, "wrong on this one"

def test_teardown(broken_teardown): pass

@pytest.mark.skipif(PLAIN, reason="needs SIMD")
def test_new_skip(): pass

@pytest.mark.skip(reason="never")
def test_skipped(): pass

@pytest.mark.parametrize("kind", ["plain" if PLAIN else "simd"])
def test_kinds(kind): assert kind == "simd"

@pytest.mark.xfail(reason="known")
def test_xfail(): assert False

@pytest.mark.xfail(PLAIN, reason="known there")
def test_xfail_there(): assert not PLAIN

@pytest.mark.xfail(strict=True)
def test_strict(): assert not PLAIN

def test_crash():
    if PLAIN: os.abort()

@pytest.mark.gpuequiv(timeout=2)
def test_hang():
    if PLAIN: time.sleep(99)

def test_afterwards(): assert os.environ["IMPORTS"] == "x"

def test_fixture(gpuequiv):
    with open("fixture-runs", "a") as file: file.write("x")
    gpuequiv.run(lambda: 1.0).assert_equivalent()

def test_fixture_by_name(request): request.getfixturevalue("gpuequiv").run(lambda: 1.0).assert_equivalent()
"""


def with_library(project, tests):
    project.write("library.py", LIBRARY)
    project.write("test_it.py", tests)
    return project


@pytest.fixture(scope="module")
def whole(tmp_path_factory, cache_env):
    project = with_library(Project(tmp_path_factory.mktemp("whole"), cache_env), TESTS)
    project.write("conftest.py", CONFTEST)
    project.write(
        "test_simd.py", "import library, pytest\nassert not library.PLAIN, 'no SIMD'\ndef test_import(): pass"
    )
    project.write(
        "test_plain.py",
        "import library, pytest\n"
        "if not library.PLAIN: pytest.skip('SIMD', allow_module_level=True)\n"
        "def test_only_there(): pass",
    )
    result = project.pytest(*WRAP, "--junitxml=junit.xml")
    result.path = project.path
    return result


@pytest.mark.parametrize(
    ("name", "outcome", "verdicts"),
    [
        ("test_session_fixture[1]", "passed", ["passed", "passed"]),
        ("test_builtin_fixtures", "passed", ["passed", "passed"]),
        ("test_class", "passed", ["passed", "passed"]),
        ("test_one_target", "failed", ["passed", "error"]),
        ("test_teardown", "failed", ["error", "error"]),
        ("test_new_skip", "passed", ["passed", "unavailable"]),
        ("test_skipped", "skipped", ["unavailable", "unavailable"]),
        ("test_kinds[simd]", "passed", ["passed", "unavailable"]),
        ("test_kinds[plain]", "failed", ["unavailable", "error"]),
        ("test_xfail", "skipped", ["unavailable", "unavailable"]),
        ("test_xfail_there", "passed", ["passed", "unavailable"]),
        ("test_strict", "failed", ["passed", "unavailable"]),
        ("test_crash", "failed", ["passed", "error"]),
        ("test_hang", "failed", ["passed", "error"]),
        ("test_afterwards", "passed", ["passed", "passed"]),
        ("test_fixture", "passed", ["identical", "identical"]),
        ("test_fixture_by_name", "passed", ["identical", "identical"]),
        ("test_import", "failed", ["passed", "error"]),
        ("test_only_there", "passed", ["unavailable", "passed"]),
    ],
)
def test_one_item_with_a_cell_for_each_target(whole, name, outcome, verdicts):
    assert (whole.outcome(name), list(whole.verdicts(name).values())) == (outcome, verdicts), whole


def test_pytest_counts_each_test_once(whole):
    assert whole.code == 1
    assert "7 failed, 11 passed, 2 skipped, 1 xfailed" in whole.out, whole


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("test_one_target", ["AssertionError: wrong on this one", "assert not PLAIN", "test_it.py:"]),
        ("test_teardown", ["in its teardown, OSError: could not clean up"]),
        ("test_new_skip", ["skipped: needs SIMD"]),
        ("test_kinds[simd]", ["not collected"]),
        ("test_crash", ["was killed by SIGABRT", "in test_crash"]),
        ("test_hang", ["timed out after 2 s", "in test_hang"]),
        ("test_import", ["test_simd.py could not be collected: ", "no SIMD"]),
    ],
)
def test_a_cell_says_why(whole, name, words):
    cell = whole.cells(name)[BASELINE]
    assert all(word in cell["reason"] + cell["log"] and word in whole.out for word in words), cell


def test_output_warnings_and_properties_come_through(whole):
    assert "Captured stdout call on cpu/baseline" in whole.out and "about to fail" in whole.out
    assert "DeprecationWarning: mind this" in whole.out
    cases = {case.get("name"): case for case in ET.parse(whole.path / "junit.xml").iter("testcase")}
    properties = {
        item.get("name"): item.get("value") for item in cases["test_builtin_fixtures"].iter("property")
    }
    assert properties == {"speed": "3", f"gpuequiv:{NATIVE}": "passed", f"gpuequiv:{BASELINE}": "passed"}
    assert "wrong on this one" in cases["test_one_target"].find("failure").text


def test_fixtures_run_once_on_each_target_and_not_in_the_parent(whole):
    assert (whole.path / "set-ups").read_text().split() == ["up", "up", "down"]  # the other crashed
    assert (whole.path / "fixture-runs").read_text() == "x"


THREE = """
import pytest, warnings
from library import PLAIN

class Own(FutureWarning): pass

def test_a(): warnings.warn(Own("mind this"))
def test_b(): assert not PLAIN
@pytest.mark.parametrize("kind", ["both", "plain" if PLAIN else "simd"])
def test_c(kind): pass
"""


def names(result):
    return sorted(test["id"].partition("::")[2] for test in result.report["tests"])


def test_pytests_own_selection_works(project):
    with_library(project, THREE)
    assert names(project.pytest(*WRAP, "-k", "test_a or plain")) == ["test_a", "test_c[plain]"]
    assert names(project.pytest(*WRAP, "-x")) == ["test_a", "test_b"]
    named = project.pytest(*WRAP, "test_it.py::test_c[simd]", "test_it.py::test_a")
    assert (named.code, names(named)) == (0, ["test_a", "test_c[simd]"]), named


def test_last_failed_goes_by_every_target(project):
    with_library(project, THREE)
    assert "1 failed, 4 passed" in project.python("-m", "pytest", *WRAP).out
    again = project.python("-m", "pytest", *WRAP, "--lf")
    assert "1 failed" in again.out and "passed" not in again.out.splitlines()[-1], again


def test_xdist_and_shards_run_each_test_once(project):
    with_library(project, THREE)
    everything = ["test_a", "test_b", "test_c[both]", "test_c[plain]", "test_c[simd]"]
    result = project.pytest(*WRAP, "-n", "2")
    assert (names(result), result.outcome("test_b")) == (everything, "failed"), result
    assert "FutureWarning: Own: mind this" in result.out
    shards = [names(project.pytest(*WRAP, f"--gpuequiv-shard={number}/2")) for number in (1, 2)]
    assert sorted(shards[0] + shards[1]) == everything


def test_each_target_starts_a_test_from_the_same_random_state(project):
    tests = """
        import random, numpy as np, pytest
        from library import PLAIN

        def test_draws_on_one():
            if PLAIN: random.random(), np.random.rand()

        def test_draws():
            with open("drawn", "a") as file: print(random.random(), np.random.rand(), file=file)
    """
    assert with_library(project, tests).pytest(*WRAP).code == 0
    first, second = (project.path / "drawn").read_text().splitlines()
    assert first == second


def test_a_conftest_that_fails_on_one_target_fails_its_tests(project):
    with_library(project, "def test_a(): pass")
    project.write("conftest.py", "import library\nassert not library.PLAIN, 'unsupported card'")
    result = project.pytest(*WRAP)
    assert result.code == 1 and "unsupported card" in result.cells("test_a")[BASELINE]["log"], result


def test_with_no_target_it_is_a_usage_error(project):
    result = with_library(project, "def test_a(): pass").pytest("--gpuequiv-wrap")
    assert result.code == 4 and "--gpuequiv-archs=cpu runs on the host" in result.out, result


@pytest.mark.parametrize("flags", [(), ("-n1",)])
def test_a_failure_as_a_targets_session_ends_fails_the_run(project, flags):
    tests = """
        import pytest

        @pytest.fixture(scope="session")
        def leaky():
            yield
            raise OSError("memory leaked")

        def test_wrapped(leaky): pass
        def test_last(gpuequiv): gpuequiv.run(lambda: 1.0).assert_equivalent()
        def test_unselected(): pass
    """
    with_library(project, tests).write(
        "conftest.py",
        "import library\ndef pytest_sessionfinish(session):\n    if library.PLAIN: session.exitstatus = 1",
    )
    leaked = project.pytest(*WRAP, "test_it.py::test_wrapped", "test_it.py::test_last", *flags)
    assert leaked.code == 1 and "memory leaked" in leaked.out, leaked
    hook = project.pytest(*WRAP, "-k", "unselected", *flags)
    assert hook.code == 1 and "the pytest of cpu/baseline exited with code 1" in hook.out, hook


def test_a_file_that_only_a_target_fails_to_collect_fails(project):
    with_library(project, "def test_a(): pass")
    project.write("test_other.py", "import library\nif library.PLAIN: import absent_module")
    result = project.pytest(*WRAP)
    assert result.code == 1 and "No module named 'absent_module'" in result.out, result


def test_two_tests_with_one_id_are_refused(project):
    for name, body in {"p": "assert 0", "q": "pass"}.items():
        project.write(f"{name}/test_{name}.py", f"def test_x(): {body}")
    project.write("root/pytest.ini", "[pytest]")
    result = project.pytest(*WRAP, "-c", "root/pytest.ini", "p/test_p.py", "q/test_q.py")
    assert result.code in (1, 4), result  # the first, with a pytest that tells them apart


def test_the_interpreters_flags_and_pytest_exit_reach_across(project):
    tests = """
        import pytest
        def test_bytes(): str(b"x")
        def test_exit(): pytest.exit("stop here")
        def test_never(): pass
    """
    result = with_library(project, tests).python("-bb", "-m", "pytest", *WRAP)
    assert "BytesWarning" in result.out and "stop here" in result.out and "2 failed in" in result.out, result


def test_ids_that_change_from_process_to_process_are_refused(project):
    tests = "import os, pytest\n@pytest.mark.parametrize('pid', [os.getpid()])\ndef test_a(pid): pass"
    result = with_library(project, tests).pytest(*WRAP)
    assert result.code == 4 and "has another id on every target" in result.out, result


def test_coverage_adds_up_over_the_targets(project):
    pytest.importorskip("pytest_cov")
    project.write(
        "paths.py", "import library\ndef pick():\n    if library.PLAIN:\n        return 1\n    return 2"
    )
    with_library(project, "import paths\ndef test_a(): paths.pick()")
    result = project.pytest(*WRAP, "--cov=paths", "--cov-fail-under=100")
    assert result.code == 0 and "100%" in result.out, result


def test_a_traceback_leaves_out_the_frames_of_our_patches(project):
    tests = """
        import statistics
        from pytest_gpuequiv.patching import wraps
        wraps(statistics, "mean")(lambda original, data: original(data))
        def test_a(): statistics.mean([])
    """
    result = with_library(project, tests).pytest(*WRAP)
    assert "StatisticsError" in result.out and "statistics.py" in result.out, result
    assert "patching.py" not in result.out, result
