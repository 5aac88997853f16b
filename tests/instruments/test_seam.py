"""An instrument is one Python file and one C file, and works for functions, wrapped tests and commands."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support import Project

WORK = """
import os, signal, sys
import mock_gpu

def work(blocks, crashes=False):
    mock_gpu.cuda()
    greet = getattr(mock_gpu, "greet", lambda: None)
    greet()
    out = mock_gpu.empty(10)
    mock_gpu.launch(mock_gpu.CUBIN, "first", grid=(blocks, 2, 1), stream=mock_gpu.new_stream())
    greet()
    mock_gpu.free(out)
    if crashes:
        os.kill(os.getpid(), signal.SIGKILL)
    return 1.0

if __name__ == "__main__":
    print("result", work(int(sys.argv[1])))
"""
TESTS = f"""
import pytest
from work import work

@pytest.mark.parametrize("blocks", [50, 51])
class TestJobs:
    def test_wrapped(self, blocks): work(blocks)
    def test_function(self, gpuequiv, blocks): gpuequiv.run(work, blocks).assert_equivalent()
    def test_command(self, gpuequiv, blocks, pytestconfig):
        argv = [{sys.executable!r}, pytestconfig.rootpath / "work.py", str(blocks)]
        gpuequiv.run_command(argv, metrics={{"result": r"result (.*)"}}).assert_equivalent()

@pytest.mark.gpuequiv(modes="toy", stand_ins=[])
def test_crash(): work(1, crashes=True)
"""
STORY = (
    "hello sm90; allocate 40; load of a cubin; {}launch first({}, 2, 1) on its own stream; hello sm90; free"
)


@pytest.fixture(scope="module")
def result(tmp_path_factory, mock_gpus):
    project = Project(tmp_path_factory.mktemp("toy") / "project", mock_gpus("90:Mock H100"))
    project.env["PYTHONPATH"] += f":{project.path}"
    for name in ("toy.py", "toy.c"):
        shutil.copy(Path(__file__).with_name(name), project.path)
    project.write("work.py", WORK)
    project.write("test_it.py", TESTS)
    return project.pytest("-p", "toy", "--gpuequiv-wrap", "--gpuequiv-modes=native,toy", "--gpuequiv-as=h100")


@pytest.mark.parametrize("job", ["wrapped", "function", "command"])
def test_it_sees_the_run_in_order_and_decides_its_end(result, job):
    assert result.outcome(f"test_{job}[50]") == "passed", result
    cells = result.cells(f"test_{job}[51]")
    assert cells["sm90/native"]["verdict"] != "error"
    for target in ("sm90/toy", "sm90/as-h100"):
        assert cells[target]["verdict"] == "error", result
        assert STORY.format("first has 102 blocks; ", 51) in cells[target]["reason"]


def test_events_survive_a_crash(result):
    assert result.cells("test_crash")["sm90/toy"]["reason"] == STORY.format("", 1), result


ON_HOST = """
from dataclasses import replace
from pytest_gpuequiv.instruments.base import Instrument
from pytest_gpuequiv.model.states import RunStatus
from pytest_gpuequiv.probe import inside

class OnHost(Instrument):
    name = "onhost"
    is_mode = True
    patches = (("numpy", "on_host:patch"),)

    def applies_to(self, device): return device.arch == "cpu"
    def before_run(self, run): return {"word": "hello"}
    def explain(self, run, target):
        heard = [note.text for note in run.evidence.notes_of("greeting")] if run.evidence else []
        return replace(run, status=RunStatus.ERROR, reason=f"heard {heard}") if heard else run

def patch():
    import numpy
    numpy.greet = lambda: inside.note("greeting", "", inside.settings("onhost")["word"])
"""


def test_an_instrument_works_on_the_host(project):
    project.env["PYTHONPATH"] = str(project.path)
    project.write("on_host.py", ON_HOST)
    project.write("test_it.py", 'import numpy\ndef test_it(): getattr(numpy, "greet", int)()')
    result = project.pytest(
        "-p", "on_host", "--gpuequiv-wrap", "--gpuequiv-archs=cpu", "--gpuequiv-modes=native,onhost"
    )
    cells = result.cells("test_it")
    assert (cells["cpu/native"]["verdict"], cells["cpu/native"]["evidence"]) == ("passed", {})
    assert cells["cpu/onhost"]["reason"] == "heard ['hello']", result
