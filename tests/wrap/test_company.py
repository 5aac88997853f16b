"""Targets run a wrapped test at the same time, and none fails or passes because of the others."""

import socket

import pytest

WRAP = "--gpuequiv-wrap", "--gpuequiv-archs=cpu"
HEAD = """
import ctypes, os, pathlib, random, shutil, socket, subprocess, tempfile, time, pytest
MINE, OTHER = ("second", "first") if "NPY_DISABLE_CPU_FEATURES" in os.environ else ("first", "second")
BOARD = pathlib.Path(os.environ["BOARD_CACHE"])
libc = ctypes.CDLL(None)

def runs(name):
    with open(BOARD / f"{name}-{MINE}", "a") as log:
        log.write("x")
        return log.tell()

def has_company(name, patience=1.0):
    # Whether the other target is inside the call of the same name.
    own, other = BOARD / f"{name}-{MINE}-here", BOARD / f"{name}-{OTHER}-here"
    own.touch()
    end = time.monotonic() + patience
    while not (found := other.exists()) and time.monotonic() < end:
        time.sleep(0.01)
    time.sleep(0.3 * found)
    own.unlink()
    return found

def write_in_c(path, text):
    file = libc.creat(os.fsencode(path), 0o644)
    libc.write(file, text.encode(), len(text))
    libc.close(file)
"""
TESTS = """
@pytest.fixture(scope="module")
def shared():
    assert not has_company("fixture")

def test_together(): assert has_company("together", 30)
def test_together_after_a_shared_fixture(shared): assert has_company("after", 30)

def test_together_with_private_files(tmp_path):
    (tmp_path / "folder").mkdir()
    write_in_c(tmp_path / "out", MINE)
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile(), socket.socket() as any_port:
        pathlib.Path(folder, "out").write_text(MINE)
        any_port.bind(("127.0.0.1", 0))
    assert has_company("private", 30)
    assert runs("private") == 1

def test_port():
    with socket.socket() as server:
        server.bind(("127.0.0.1", int(os.environ["PORT"])))
        assert not has_company("port")
    assert runs("port") == 1

def test_program():
    subprocess.run("true")
    assert not has_company("program")

def test_folder():
    os.mkdir("work")
    assert not has_company("folder")
    shutil.rmtree("work")

def test_file_that_must_be_new():
    time.sleep(0.5 * (MINE == "second"))
    assert not os.path.exists("new")
    pathlib.Path("new").write_text(MINE)
    time.sleep(1)
    os.remove("new")

@pytest.mark.parametrize("folder", [".", tempfile.gettempdir()], ids=["here", "temporary"])
def test_file_from_c(folder):
    path = pathlib.Path(folder, "saved.pt")
    write_in_c(path, MINE)
    has_company("c")
    assert path.read_text() == MINE
    path.unlink()

def test_wrong_result_in_a_file_from_c():
    time.sleep(0.3 * (MINE == "second"))
    write_in_c("result.pt", "wrong" if MINE == "first" else "right")
    has_company("wrong")
    assert pathlib.Path("result.pt").read_text() == "right"

@pytest.mark.parametrize("size", [1, 2])
def test_memory(size):
    runs(f"memory{size}")
    if has_company("memory", 5 if size == 1 and not list(BOARD.glob("crowded")) else 0.5):
        (BOARD / "crowded").touch()
        raise RuntimeError("CUDA out of memory. Tried to allocate 40 GiB")

def test_too_large_even_alone(): raise RuntimeError("CUDA out of memory. Tried to allocate 400 GiB")

def test_speed():
    start = time.perf_counter()
    is_slowed = has_company("speed")
    assert time.perf_counter() - start + 100 * is_slowed < 100

def test_flaky(): assert runs("flaky") > 1 or MINE == "first"

@pytest.mark.parametrize("turn", range(2))
def test_random(turn):
    with open(BOARD / f"random-{MINE}", "a") as log:
        print(random.random(), file=log)
"""


def free_port():
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    return tmp_path_factory.mktemp("board")


@pytest.fixture(scope="module")
def result(suite, board):
    env = {"BOARD_CACHE": str(board), "PORT": str(free_port())}
    return suite(HEAD + TESTS, *WRAP, "--gpuequiv-jobs=2", env=env)


@pytest.mark.parametrize(
    "test",
    [
        "test_together",
        "test_together_after_a_shared_fixture",
        "test_together_with_private_files",
        "test_port",
        "test_program",
        "test_folder",
        "test_file_that_must_be_new",
        "test_file_from_c[here]",
        "test_file_from_c[temporary]",
        "test_memory[1]",
        "test_memory[2]",
        "test_speed",
    ],
)
def test_company_raises_no_false_alarm(result, test):
    assert result.verdicts(test) == {"cpu/native": "passed", "cpu/baseline": "passed"}, result


def test_a_wrong_result_cannot_pass_on_the_other_targets_file(result):
    verdicts = result.verdicts("test_wrong_result_in_a_file_from_c")
    assert verdicts == {"cpu/native": "error", "cpu/baseline": "passed"}, result


def test_a_second_try_is_said_and_is_not_needed_again(result, board):
    reason = result.cells("test_memory[1]")["cpu/native"]["reason"]
    assert "passed alone, and not beside the other targets (RuntimeError: CUDA out of memory" in reason
    assert (board / "memory1-first").read_text() == "xx"
    assert (board / "memory2-first").read_text() == "x"


def test_other_failures_stand(result):
    assert result.outcome("test_too_large_even_alone") == "failed"
    assert result.verdicts("test_flaky") == {"cpu/native": "passed", "cpu/baseline": "error"}


def test_targets_draw_the_same_numbers_and_tests_do_not(result, board):
    drawn = (board / "random-first").read_text().split()
    assert drawn == (board / "random-second").read_text().split()
    assert len(set(drawn)) == 2


def test_one_job_runs_targets_in_turn(suite, tmp_path):
    tests = HEAD + "def test_it(): assert not has_company('it') and runs('it') == 1"
    result = suite(tests, *WRAP, "--gpuequiv-jobs=1", env={"BOARD_CACHE": str(tmp_path)})
    assert result.code == 0, result


def test_waiting_for_the_turn_does_not_time_a_test_out(suite):
    tests = "import subprocess\ndef test_it(): subprocess.run(['sleep', '3'])"
    result = suite(tests, *WRAP, "--gpuequiv-jobs=2", "--gpuequiv-timeout=5.5")
    assert result.code == 0, result


def test_a_test_that_needs_all_the_memory_waits_for_other_xdist_workers(suite, tmp_path):
    tests = """
def test_large():
    while not (BOARD / "small-started").exists():
        time.sleep(0.05)
    if list(BOARD.glob("holding-*")):
        raise RuntimeError("CUDA out of memory")

def test_small():
    (BOARD / f"holding-{MINE}").touch()
    (BOARD / "small-started").touch()
    time.sleep(6)
    (BOARD / f"holding-{MINE}").unlink()
"""
    result = suite(HEAD + tests, *WRAP, "--gpuequiv-jobs=2", "-n2", env={"BOARD_CACHE": str(tmp_path)})
    assert result.code == 0, result
    assert "passed alone" in result.cells("test_large")["cpu/native"]["reason"]


CONFTEST = """
import os, pathlib, time
BOARD = pathlib.Path(os.environ["BOARD_CACHE"])
(BOARD / str(os.getpid())).touch()
"""


def test_targets_load_their_conftest_files_while_the_users_pytest_does(suite, tmp_path):
    conftest = """
import subprocess
subprocess.run(["uname"])
end = time.monotonic() + 60
while len(list(BOARD.iterdir())) < 3:
    assert time.monotonic() < end
    time.sleep(0.01)
"""
    files, env = {"conftest.py": CONFTEST + conftest}, {"BOARD_CACHE": str(tmp_path)}
    result = suite("def test_it(): pass", *WRAP, "--gpuequiv-jobs=2", env=env, files=files)
    assert (result.code, len(list(tmp_path.iterdir()))) == (0, 3), result


def test_a_conftest_file_builds_the_project_once(suite, tmp_path):
    conftest = """
import subprocess
if not os.path.exists("built"):
    subprocess.run(f"echo once >> {BOARD}/builds; sleep 3; touch built", shell=True)
"""
    files, env = {"conftest.py": CONFTEST + conftest}, {"BOARD_CACHE": str(tmp_path)}
    result = suite("def test_it(): pass", *WRAP, "--gpuequiv-jobs=2", env=env, files=files)
    assert result.verdicts("test_it") == {"cpu/native": "passed", "cpu/baseline": "passed"}, result
    assert (tmp_path / "builds").read_text() == "once\n"


def test_a_conftest_file_may_still_choose_the_targets(suite):
    files = {"conftest.py": "def pytest_configure(config): config.option.gpuequiv_modes = ['baseline']"}
    result = suite("def test_it(): pass", *WRAP, "--gpuequiv-jobs=2", files=files)
    assert (result.code, result.verdicts("test_it")) == (0, {"cpu/baseline": "passed"}), result
