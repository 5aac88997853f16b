"""A wrapped test ends as it would alone on each target, whatever pytest's options and plugins are."""

import os
import re
import shelve

import pytest

from tests.support import ROOT

WRAP = "--gpuequiv-wrap", "--gpuequiv-archs=cpu"
HEAD = """
import os, pytest
SECOND = "NPY_DISABLE_CPU_FEATURES" in os.environ  # true on cpu/baseline alone
"""


def write_tests(project, tests):
    path = project.write("test_it.py", tests)
    path.write_text(HEAD + path.read_text())
    return project


def test_xdists_workers_share_a_temp_folder_with_their_own_target_alone(project):
    tests = """
        @pytest.mark.parametrize("turn", range(4))
        def test_once(tmp_path_factory, testrun_uid, turn):
            with open("seen", "a") as file:
                print(SECOND, tmp_path_factory.getbasetemp().parent, testrun_uid, file=file)
    """
    result = write_tests(project, tests).pytest(*WRAP, "-n2")
    assert result.code == 0, result
    first, second = map(str.split, set((project.path / "seen").read_text().splitlines()))
    assert not set(first) & set(second)


@pytest.mark.parametrize(("flag", "code"), [("shouldfail", 1), ("shouldstop", 2)])
def test_a_target_can_stop_the_session(project, flag, code):
    tests = f"""
        def test_a(request):
            if SECOND: request.session.{flag} = "memory is leaking"
        def test_never(): pass
    """
    result = write_tests(project, tests).pytest(*WRAP)
    assert (result.code, len(result.report["tests"])) == (code, 1), result
    assert "on cpu/baseline, memory is leaking" in result.out


@pytest.mark.parametrize(
    ("test", "flags"),
    [
        ("def test_a(): assert kernel.run(SECOND) == 1", WRAP),
        ("def test_a(gpuequiv): gpuequiv.run(kernel.on_target).assert_equivalent()", WRAP[1:]),
    ],
)
def test_testmon_does_not_deselect_a_kernel_that_only_a_target_ran(project, test, flags):
    pytest.importorskip("testmon")
    kernel = """
        import os
        def first(): return {}
        def second(): return 1
        def run(is_second): return second() if is_second else first()
        def on_target(): return run("NPY_DISABLE_CPU_FEATURES" in os.environ)
    """.replace("): return", "):\n            return")
    write_tests(project, f"import kernel\n{test}").write("kernel.py", kernel.format(1))
    argv = "-m", "pytest", "--testmon", "-o", "pythonpath=.", *flags
    assert project.python(*argv).code == 0
    project.write("kernel.py", kernel.format(200))
    result = project.python(*argv)
    assert result.code == 1 and "1 failed" in result.out, result


def test_warnings_can_be_errors(project):
    """pytest rewrites the asserts of the packages that a plugin's wheel lists, and warns if one is imported."""
    project.write("site/installed-1.dist-info/METADATA", "Name: installed\nVersion: 1")
    project.write("site/installed-1.dist-info/RECORD", "pytest_gpuequiv/__init__.py,,")
    project.write(
        "site/installed-1.dist-info/entry_points.txt", "[pytest11]\ngpuequiv = pytest_gpuequiv.plugin"
    )
    (project.path / "site/pytest_gpuequiv").symlink_to(ROOT / "pytest_gpuequiv")
    project.write("pytest.ini", "[pytest]\nfilterwarnings = error\nnorecursedirs = site .*")
    tests = "import warnings\ndef test_quiet(): pass\ndef test_warns(): warnings.warn('mind this')"
    result = write_tests(project, tests).pytest(*WRAP, env={"PYTHONPATH": str(project.path / "site")})
    assert (result.outcome("test_quiet"), result.outcome("test_warns")) == ("passed", "failed"), result
    assert not result.report["problems"]


def test_a_second_run_of_an_item_is_fresh(project):
    tests = '''
        import unittest
        VALUE = 3

        def documented():
            """
            >>> VALUE
            3
            >>> VALUE = 4
            """

        class TestIt:
            @pytest.fixture(autouse=True)
            def prepare(self): self.prepared = True
            def test_instance(self):
                assert self.prepared and not hasattr(self, "model")
                self.model = 1
            @staticmethod
            def test_static(): pass

        class Old(unittest.TestCase):
            def test_case(self):
                assert not hasattr(self, "model")
                self.model = 1

        def test_marks(request):
            assert not request.node.get_closest_marker("filterwarnings")
            request.applymarker(pytest.mark.filterwarnings("ignore"))
    '''
    repeat_all = (
        "import pytest\ndef pytest_itemcollected(item): item.add_marker(pytest.mark.gpuequiv(repeats=3))"
    )
    project.write("conftest.py", repeat_all)
    result = write_tests(project, tests).pytest(*WRAP, "--doctest-modules")
    assert result.code == 0 and "5 passed" in result.out, result


SEED_IN_AN_OPTION = """
import random
def pytest_addoption(parser): parser.addoption("--lucky-seed", default="draw")
def pytest_configure(config):
    if config.option.lucky_seed == "draw": config.option.lucky_seed = random.getrandbits(60)
    config.lucky = config.option.lucky_seed
def pytest_report_header(config): return f"lucky {config.lucky}"
"""
SEED_FOR_XDIST = """
import random, pytest
def pytest_configure(config):
    config.lucky = config.workerinput["seed"] if hasattr(config, "workerinput") else random.getrandbits(60)
@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node): node.workerinput["seed"] = node.config.lucky
def pytest_report_header(config): return f"lucky {config.lucky}"
"""


@pytest.mark.parametrize(
    ("plugin", "flags"),
    [
        (SEED_IN_AN_OPTION, ()),
        (SEED_FOR_XDIST, ()),
        (SEED_FOR_XDIST, ("-pno:xdist",)),
        (SEED_FOR_XDIST, ("-n1",)),
    ],
    ids=["option", "handed on", "without xdist", "under xdist"],
)
def test_every_target_uses_the_seed_that_is_shown(project, plugin, flags):
    project.write("conftest.py", plugin)
    tests = (
        "def test_a(pytestconfig):\n    with open('seeds', 'a') as file: print(pytestconfig.lucky, file=file)"
    )
    result = write_tests(project, tests).pytest(*WRAP, *flags)
    shown = re.search(r"lucky (\d+)", result.out)[1]
    assert (project.path / "seeds").read_text().split() == [shown, shown], result


def test_setup_only_shows_the_fixtures(project):
    tests = "@pytest.fixture\ndef model(): pass\ndef test_a(model): assert False"
    result = write_tests(project, tests).pytest(*WRAP, "--setup-only")
    assert result.code == 0 and "SETUP    F model" in result.out, result


@pytest.mark.parametrize("flag", ["--log-file=log.txt", "-olog_file=log.txt"])
def test_the_log_file_has_every_targets_lines(project, flag):
    tests = "import logging\ndef test_a(): logging.warning('second is %s', SECOND)\ndef test_quiet(): pass"
    assert write_tests(project, tests).pytest(*WRAP, flag, "--log-file-format=%(message)s").code == 0
    assert (project.path / "log.txt").read_text().splitlines() == [
        "[cpu/native] test_it.py::test_a",
        "second is False",
        "[cpu/baseline] test_it.py::test_a",
        "second is True",
    ]


FAILURES = """
import numpy as np
from pytest_gpuequiv import current_target

def tile(): assert current_target().mode == "native", "wrong tile"
def gain(): return np.ones(8) * (1 if current_target().mode == "native" else 2)

def test_wrapped(): assert not SECOND, "wrong tile"
def test_everywhere(): raise OSError("no disk")
def test_error(gpuequiv): gpuequiv.run(tile).assert_equivalent()
def test_unjudged_error(gpuequiv): gpuequiv.run(tile)
def test_differs(gpuequiv): gpuequiv.run(gain).assert_equivalent()
def test_own_assert(gpuequiv):
    with pytest.raises(AssertionError): gpuequiv.run(gain).assert_equivalent()
    raise KeyError("its own")
"""


@pytest.mark.parametrize("flags", [(), ("-n1",)])
def test_the_short_summary_and_tb_line_name_the_target_and_the_cause(project, flags):
    result = write_tests(project, FAILURES).pytest(*WRAP, "--tb=line", *flags)
    causes = {
        "test_wrapped": "cpu/baseline: AssertionError: wrong tile",
        "test_everywhere": "cpu/native and 1 more: OSError: no disk",
        "test_error": "cpu/baseline: AssertionError: wrong tile",
        "test_unjudged_error": "cpu/baseline: AssertionError: wrong tile",
        "test_differs": "cpu/baseline: differs from cpu/native: ",
        "test_own_assert": "KeyError: 'its own'",
    }
    source = (project.path / "test_it.py").read_text().splitlines()
    for name, cause in causes.items():
        assert f"FAILED test_it.py::{name} - {cause}" in result.out, result
        line = next(number for number, text in enumerate(source, 1) if f"def {name}(" in text)
        line += 2 * (name == "test_own_assert")
        assert f"test_it.py:{line}: {cause}" in result.out, result
    section = result.out.partition("= FAILURES =")[2].partition("\n=")[0]
    lines = [line for line in section.splitlines()[1:] if not line.startswith("[gw")]  # xdist's own
    assert len(lines) == len(causes), result


LEFT_FOR_THE_EXIT = {
    "an open file": 'file = open("log", "a"); write = file.write',
    "a finaliser": """
            def __del__(self, append=append): append(self.text)
            @classmethod
            def write(cls, text): cls.kept = cls(); cls.kept.text = text""",
    "an exit function": """
            def write(text): atexit.register(lambda: setattr(Log, "file", open("log", "a")) or Log.file.write(text))""",
    "a generator": """
            def later(text, append=append):
                try: yield
                finally: append(text)
            def write(text): Log.kept = Log.later(text); next(Log.kept)""",
    "a file of its own kind": """
            class File(io.StringIO):
                def close(self, append=append): append(self.getvalue())
            file = File(); write = file.write""",
}


@pytest.mark.parametrize("left", LEFT_FOR_THE_EXIT)
def test_what_a_test_leaves_for_the_exit_is_done(project, left):
    tests = f"""
        import atexit, io, os
        def append(text, open=os.open, write=os.write, flags=os.O_WRONLY | os.O_APPEND | os.O_CREAT):
            write(open("log", flags), text.encode())
        class Log:
            {LEFT_FOR_THE_EXIT[left]}
        def test_a(): Log.write("kept ")
    """
    result = write_tests(project, tests).pytest(*WRAP)
    assert (project.path / "log").read_text() == "kept kept ", result


def test_what_is_left_in_the_buffer_of_a_pipe_is_sent(project):
    os.mkfifo(project.temp / "pipe")
    reader = os.open(project.temp / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    tests = f"""
        class Log: pass
        def test_a():
            Log.pipe = open("{project.temp}/pipe", "a")
            Log.pipe.write("kept ")
    """
    result = write_tests(project, tests).pytest(*WRAP)
    assert os.read(reader, 100) == b"kept kept ", result
    os.close(reader)


def test_a_finaliser_runs_before_that_of_the_object_which_it_uses(project):
    library = """
        import dbm.dumb, shelve
        KEPT = []
        def work():
            KEPT.append(shelve.Shelf(dbm.dumb.open("shelf"), writeback=True))
            KEPT[0]["rows"] = []
            KEPT[0]["rows"].append("kept")
    """
    project.write("library.py", library)
    project.write(
        "test_it.py", "import library\ndef test_a(gpuequiv): gpuequiv.run(library.work).assert_each(print)"
    )
    result = project.pytest("--gpuequiv-archs=cpu", "--gpuequiv-modes=native")
    with shelve.open(project.path / "shelf") as shelf:
        assert shelf["rows"] == ["kept"], result
