"""No wrapped test passes on a file that another target wrote, and ordinary use of files raises no alarm."""

import pytest

TESTS = """
import json, os, pathlib, subprocess, tempfile, pytest
MINE = "second" if "NPY_DISABLE_CPU_FEATURES" in os.environ else "first"
Path = pathlib.Path

@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    Path("written").write_text(MINE)
    Path("draft").write_text(MINE)
    os.replace("draft", "renamed")
    os.mkdir(f"deep-{MINE}")
    subprocess.run(f"echo {MINE} > from-a-program; echo {MINE} > for-a-program", shell=True)
    Path("same").write_text("the same input on every target")
    private = tmp_path_factory.mktemp("own") / "private"
    private.write_text(MINE)
    return private

def test_sets_up(outputs):
    Path("by-an-earlier-test").write_text(MINE)

@pytest.mark.parametrize("name", ["written", "renamed", "from-a-program", "by-an-earlier-test"])
def test_reads(outputs, name): assert Path(name).read_text()
def test_a_program_reads(outputs): subprocess.run(["cat", "for-a-program"], check=True)

def test_same(outputs): assert Path("same").read_text()
def test_private(outputs): assert outputs.read_text() == MINE

@pytest.mark.parametrize("turn", range(3))
def test_ordinary(turn):
    Path("rewritten").write_text(MINE)
    assert Path("rewritten").read_text() == MINE
    subprocess.run(f"echo {MINE} > remade; echo {MINE} >> program.log", shell=True)
    assert Path("remade").read_text().strip() == MINE
    with open("own.log", "a") as log: log.write(MINE)
    if not os.path.exists("made-once"): Path("made-once").write_text(MINE)
    assert Path("made-once").read_text()
    index = json.loads(Path("index.json").read_text()) if os.path.exists("index.json") else {}
    Path("index.json").write_text(json.dumps({f"{MINE} {turn}": 1, **index}))

def test_reads_logs(): assert Path("own.log").read_text() and Path("program.log").read_text()
"""


@pytest.fixture(scope="module", params=[1, 2], ids=["in turn", "side by side"])
def result(suite, request):
    return suite(TESTS, "--gpuequiv-wrap", "--gpuequiv-archs=cpu", f"--gpuequiv-jobs={request.param}")


@pytest.mark.parametrize(
    ("test", "file"),
    [
        *[
            (f"test_reads[{name}]", name)
            for name in ("written", "renamed", "from-a-program", "by-an-earlier-test")
        ],
        ("test_a_program_reads", "for-a-program"),
    ],
)
def test_reading_another_targets_file_fails(result, test, file):
    (loser,) = [label for label, verdict in result.verdicts(test).items() if verdict == "error"]
    (winner,) = [label for label, verdict in result.verdicts(test).items() if verdict == "passed"]
    assert f"/{file}, which it had written and {winner} then overwrote" in result.cells(test)[loser]["reason"]


def test_caches_logs_and_rewritten_files_are_no_alarm(result):
    assert "5 failed, 7 passed" in result.out, result


def test_targets_on_two_gpus_take_turns_with_a_file(suite, mock_gpus):
    tests = """
        import os, pathlib, time, mock_gpu
        def test_it():
            mock_gpu.launch()
            pathlib.Path("out").write_text(str(os.getpid()))
            time.sleep(1)
            assert pathlib.Path("out").read_text() == str(os.getpid())
    """
    gpus = mock_gpus("80:Mock A100", "90:Mock H100")
    result = suite(tests, "--gpuequiv-wrap", "--gpuequiv-modes=native", env=gpus)
    assert result.code == 0, result
