"""Targets run a wrapped test at the same time, and none fails or passes because of the others."""

import socket

import pytest

WRAP = "--gpuequiv-wrap", "--gpuequiv-archs=cpu"
HEAD = """
import ctypes, multiprocessing, os, pathlib, random, shutil, socket, subprocess, tempfile, threading, time, pytest
MINE, OTHER = ("second", "first") if "NPY_DISABLE_CPU_FEATURES" in os.environ else ("first", "second")
BOARD = pathlib.Path(os.environ["BOARD_CACHE"])
libc = ctypes.CDLL(None)

def runs(name):
    with open(BOARD / f"{name}-{MINE}", "a") as log:
        log.write("x")
        return log.tell()

def wait_for(name, patience=60):
    end = time.monotonic() + patience
    while not (found := (BOARD / name).exists()) and time.monotonic() < end:
        time.sleep(0.01)
    return found

def meets(name):
    # Whether both targets get here while the other waits. In a second run, they already have.
    (BOARD / f"{name}-{MINE}-came").touch()
    return wait_for(f"{name}-{OTHER}-came")

def is_alone(name):
    own = BOARD / f"{name}-{MINE}-here"
    own.touch()
    found = wait_for(f"{name}-{OTHER}-here", 0.2)
    time.sleep(0.1 * found)
    own.unlink()
    return not found

def write_in_c(path, text):
    file = libc.creat(os.fsencode(path), 0o644)
    libc.write(file, text.encode(), len(text))
    libc.close(file)
"""
TESTS = """
@pytest.fixture(scope="module")
def shared():
    assert is_alone("fixture")

def test_together(): assert meets("together")
def test_together_after_a_shared_fixture(shared): assert meets("after")

def test_together_with_private_files(tmp_path):
    (tmp_path / "folder").mkdir()
    write_in_c(tmp_path / "out", MINE)
    with tempfile.TemporaryDirectory() as folder, socket.socket() as any_port:
        pathlib.Path(folder, "out").write_text(MINE)
        any_port.bind(("127.0.0.1", 0))
    with tempfile.NamedTemporaryFile(prefix="model") as file:
        write_in_c(file.name, MINE)
    with tempfile.TemporaryFile() as nameless:
        nameless.write(b"output")
    assert meets("private")
    assert runs("private") == 1

def test_port():
    with socket.socket() as server:
        server.bind(("127.0.0.1", int(os.environ["PORT"])))
        assert is_alone("port")
    assert runs("port") == 1

def test_program():
    subprocess.run("true")
    assert is_alone("program")

@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_process(method):
    process = multiprocessing.get_context(method).Process(target=pathlib.Path("by-a-child").touch)
    process.start()
    assert is_alone(method)
    process.join()
    assert process.exitcode == 0

def test_threads():
    def work(name):
        pathlib.Path(name).write_text(MINE)
        alone.append(is_alone("thread" + name) and pathlib.Path(name).read_text() == MINE)
        os.remove(name)
    alone, threads = [], [threading.Thread(target=work, args=[name]) for name in "ab"]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert alone == [True, True]

def test_folder():
    os.mkdir("work")
    assert is_alone("folder")
    shutil.rmtree("work")

def test_file_in_a_cache():
    pathlib.Path(tempfile.gettempdir(), "kv_cache", "out").write_text(MINE)
    assert is_alone("cache")

def test_file_that_must_be_new():
    if MINE == "second" and runs("new") == 1:
        wait_for("new-is-there")
    try:
        assert not os.path.exists("new")
    finally:
        (BOARD / f"{MINE}-looked").touch()
    pathlib.Path("new").write_text(MINE)
    (BOARD / "new-is-there").touch()
    wait_for("second-looked")
    os.remove("new")

def test_file_left_behind():
    pathlib.Path("left").write_text(MINE)
    assert runs("left") == 1

@pytest.mark.parametrize("turn", range(2))
def test_file_made_once(turn):
    if not os.path.exists("once"):
        meets("once")
        pathlib.Path("once").write_text(MINE)
    assert pathlib.Path("once").read_text()

def test_log_that_is_read():
    with open("own.log", "a") as log:
        print(MINE, file=log)
    meets("log")
    assert pathlib.Path("own.log").read_text().split()[-1] == MINE

def test_another_program_writes_meanwhile():
    count = runs("meanwhile")
    if count == 1 and MINE == "first":
        write_in_c("unrelated", "x")
    assert count == 1

def check_file_from_c(folder, name):
    path = pathlib.Path(folder, "tmp_weights.h5")
    write_in_c(path, MINE)
    meets(name)
    assert path.read_text() == MINE

def test_file_from_c(): check_file_from_c(".", "here")
def test_temporary_file_from_c(): check_file_from_c(tempfile.gettempdir(), "temporary")

class TestLast:  # its fixture is set up again for the second run, which then holds the turn
    @pytest.fixture(scope="class")
    @classmethod
    def prepared(cls): subprocess.run("true")

    def test_prepares(self, prepared): pass

    def test_wrong_result_in_a_file_from_c(self, prepared):
        if MINE == "second":
            wait_for("wrong-first-came")
        write_in_c("result.h5", "wrong" if MINE == "first" else "right")
        meets("wrong")
        assert pathlib.Path("result.h5").read_text() == "right"

@pytest.fixture(scope="module")
def is_late():
    is_late = (BOARD / "early").exists()
    (BOARD / "early").touch()
    if is_late:
        (BOARD / "late").touch()
        wait_for("saved")
    return is_late

def test_pause(): time.sleep(0.05)  # so that no file seems new to the next test

def test_wrong_result_while_the_other_sets_up(is_late):
    wait_for("late")
    write_in_c("during.h5", "right" if is_late else "wrong")
    (BOARD / "saved").touch()
    meets("during")
    assert pathlib.Path("during.h5").read_text() == "right"

@pytest.mark.parametrize("size", [1, 2])
def test_memory(size):
    if runs(f"memory{size}") == 1 and (meets("memory") if size == 1 else not is_alone("memory")):
        raise RuntimeError("CUDA out of memory. Tried to allocate 40 GiB")

@pytest.fixture(scope="module")
def model():
    if runs("model") == 1 and MINE == "second":
        raise MemoryError

def test_memory_in_a_shared_fixture(model): pass

def test_too_large_even_alone(): raise RuntimeError("CUDA out of memory. Tried to allocate 400 GiB")

def test_speed():
    start = time.perf_counter()
    is_slowed = runs("speed") == 1
    assert time.perf_counter() - start + 100 * is_slowed < 100

def test_flaky(): assert runs("flaky") > 1 or MINE == "first"

def test_flaky_before_a_turn():
    assert runs("before") > 1 or MINE == "first"
    subprocess.run("true")

def test_flaky_beside_a_crowded_target():
    if runs("beside") == 1:
        raise MemoryError if MINE == "first" else ValueError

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
    files = {"../project-tmp/kv_cache/out": ""}
    return suite(HEAD + TESTS, *WRAP, "--gpuequiv-jobs=2", "--gpuequiv-timeout=60", env=env, files=files)


@pytest.mark.parametrize(
    "test",
    [
        "test_together",
        "test_together_after_a_shared_fixture",
        "test_together_with_private_files",
        "test_port",
        "test_program",
        "test_process[fork]",
        "test_process[spawn]",
        "test_threads",
        "test_folder",
        "test_file_in_a_cache",
        "test_file_left_behind",
        "test_file_made_once[0]",
        "test_file_made_once[1]",
        "test_log_that_is_read",
        "test_another_program_writes_meanwhile",
        "test_file_that_must_be_new",
        "test_file_from_c",
        "test_temporary_file_from_c",
        "test_memory[1]",
        "test_memory[2]",
        "test_memory_in_a_shared_fixture",
        "test_speed",
    ],
)
def test_company_raises_no_false_alarm(result, test):
    assert result.verdicts(test) == {"cpu/native": "passed", "cpu/baseline": "passed"}, result


def test_a_wrong_result_cannot_pass_on_the_other_targets_file(result):
    verdicts = result.verdicts("test_wrong_result_in_a_file_from_c")
    assert verdicts == {"cpu/native": "error", "cpu/baseline": "passed"}, result
    verdicts = result.verdicts("test_wrong_result_while_the_other_sets_up")
    assert sorted(verdicts.values()) == ["error", "passed"], result


def test_a_second_try_is_said_and_is_not_needed_again(result, board):
    reason = result.cells("test_memory[1]")["cpu/native"]["reason"]
    assert "passed alone, and not beside the other targets (RuntimeError: CUDA out of memory" in reason
    assert (board / "memory1-first").read_text() == "xx"
    assert (board / "memory2-first").read_text() == "x"


def test_other_failures_stand(result):
    assert result.outcome("test_too_large_even_alone") == "failed"
    for test in ("test_flaky", "test_flaky_before_a_turn", "test_flaky_beside_a_crowded_target"):
        assert result.verdicts(test) == {"cpu/native": "passed", "cpu/baseline": "error"}, test


def test_targets_draw_the_same_numbers_and_tests_do_not(result, board):
    drawn = (board / "random-first").read_text().split()
    assert drawn == (board / "random-second").read_text().split()
    assert len(set(drawn)) == 2


def test_one_job_runs_targets_in_turn(suite, tmp_path):
    tests = HEAD + "def test_it(): assert is_alone('it') and runs('it') == 1"
    result = suite(tests, *WRAP, "--gpuequiv-jobs=1", env={"BOARD_CACHE": str(tmp_path)})
    assert result.code == 0, result


def test_torch_save_takes_a_turn_and_is_followed(suite):
    pytest.importorskip("torch")
    tests = """
        import os, torch
        steps = []
        def test_saves():
            steps.append(os.getpid())
            torch.save(steps, "steps.pt")
            assert torch.load("steps.pt") == [os.getpid()]
        def test_loads(): assert torch.load("steps.pt")
    """
    result = suite(tests, *WRAP, "--gpuequiv-jobs=2")
    assert (result.outcome("test_saves"), result.outcome("test_loads")) == ("passed", "failed"), result
    assert "steps.pt, which it had written" in result.out


def test_waiting_for_the_turn_does_not_time_a_test_out(suite):
    tests = "import subprocess\ndef test_it(): subprocess.run(['sleep', '2'])"
    result = suite(tests, *WRAP, "--gpuequiv-jobs=2", "--gpuequiv-timeout=3.7")
    assert result.code == 0, result


def test_nor_does_it_count_for_pytest_timeout(suite, tmp_path):
    pytest.importorskip("pytest_timeout")
    tests = """
@pytest.mark.timeout(2.9, method="thread")
def test_waits(): subprocess.run(["sleep", "1.5"])

@pytest.mark.timeout(1, method="thread")
def test_is_slowed(): time.sleep(60 * (runs("slowed") == 1))
"""
    result = suite(HEAD + tests, *WRAP, "--gpuequiv-jobs=2", env={"BOARD_CACHE": str(tmp_path)})
    assert result.code == 0, result
    assert not any(cell["reason"] for cell in result.cells("test_waits").values()), result


def test_a_test_that_needs_all_the_memory_waits_for_other_xdist_workers(suite, tmp_path):
    tests = """
def test_large():
    wait_for("small-started")
    if list(BOARD.glob("holding-*")):
        (BOARD / f"crowded-{MINE}").touch()
        raise RuntimeError("CUDA out of memory")

def test_small():
    (BOARD / f"holding-{MINE}").touch()
    (BOARD / "small-started").touch()
    assert wait_for("crowded-first") and wait_for("crowded-second")
    time.sleep(1)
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
    subprocess.run(f"echo once >> {BOARD}/builds; sleep 1.5; touch built", shell=True)
"""
    files, env = {"conftest.py": CONFTEST + conftest}, {"BOARD_CACHE": str(tmp_path)}
    result = suite("def test_it(): pass", *WRAP, "--gpuequiv-jobs=2", env=env, files=files)
    assert result.verdicts("test_it") == {"cpu/native": "passed", "cpu/baseline": "passed"}, result
    assert (tmp_path / "builds").read_text() == "once\n"


def test_no_target_keeps_half_of_a_file_that_a_conftest_file_downloads(suite, tmp_path):
    conftest = """
data, is_target = pathlib.Path("data"), "GPUEQUIV_OWNER" in os.environ
def wait_until(condition):
    while not condition():
        time.sleep(0.01)
if is_target:
    wait_until(data.exists)
else:
    data.write_text("half")
    wait_until(lambda: len(list(BOARD.glob("read-*"))) == 2)
    data.write_text("whole")
DATA = data.read_text()
(BOARD / f"read-{os.getpid()}").touch()
"""
    tests = "import conftest\ndef test_it(): assert conftest.DATA == 'whole'"
    files, env = {"conftest.py": CONFTEST + conftest}, {"BOARD_CACHE": str(tmp_path)}
    result = suite(tests, *WRAP, "--gpuequiv-jobs=2", env=env, files=files)
    assert result.code == 0, result


def test_a_conftest_file_may_still_choose_the_targets(suite):
    files = {"conftest.py": "def pytest_configure(config): config.option.gpuequiv_modes = ['baseline']"}
    result = suite("def test_it(): pass", *WRAP, "--gpuequiv-jobs=2", files=files)
    assert (result.code, result.verdicts("test_it")) == (0, {"cpu/baseline": "passed"}), result


def test_both_processes_of_the_mode_ptx_start_at_once(suite, mock_gpus, tmp_path):
    tests = """
        import mock_gpu, os
        def test_it():
            mock_gpu.launch(mock_gpu.CUBIN)  # so ptx needs its second process
    """
    conftest = """
end = time.monotonic() + 60
while len(list(BOARD.iterdir())) < 4:
    assert time.monotonic() < end
    time.sleep(0.01)
"""
    env = mock_gpus("90:Mock H100") | {"BOARD_CACHE": str(tmp_path)}
    files = {"conftest.py": CONFTEST + conftest}
    result = suite(tests, "--gpuequiv-wrap", "--gpuequiv-jobs=3", env=env, files=files)
    assert (result.code, len(list(tmp_path.iterdir()))) == (0, 4), result


def test_a_stand_in_keeps_its_head_start_when_an_import_sets_a_variable(suite, mock_gpus, tmp_path):
    conftest = 'os.environ["TORCHINDUCTOR_CACHE_DIR"] = "/nowhere"  # as importing torch._dynamo does'
    env = mock_gpus("90:Mock H100") | {"BOARD_CACHE": str(tmp_path)}
    flags = "--gpuequiv-wrap", "--gpuequiv-modes=native", "--gpuequiv-as=a100", "--gpuequiv-jobs=2"
    tests = "import mock_gpu\ndef test_it(): mock_gpu.launch()"
    result = suite(tests, *flags, env=env, files={"conftest.py": CONFTEST + conftest})
    assert len(list(tmp_path.iterdir())) == 3, result
