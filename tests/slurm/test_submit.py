"""`gpuequiv submit` against a real Slurm. The jobs are real pytest runs, on the CPU or on a mock GPU."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_gpuequiv.cli.main import main
from pytest_gpuequiv.report.files import from_json
from tests.slurm.cluster import running_cluster, wait_for, why_not

SUBMIT = (sys.executable, "-m", "pytest_gpuequiv", "submit")
TESTS = """
import os, pathlib, time
import numpy as np, pytest

def ramp(n):
    if "MOCK_GPUS" in os.environ:
        import mock_gpu
        mock_gpu.launch()
    return np.arange(1, n + 2, dtype="float32") * float(os.environ.get("SCALE", 1))

@pytest.mark.parametrize("n", range(6))
def test_ramp(gpuequiv, n):
    gpuequiv.run(ramp, n).assert_equivalent()

def test_plain():
    assert "BREAK" not in os.environ

def test_hang():
    if "HANG" in os.environ:
        pathlib.Path("hanging").write_text(os.environ["SLURM_JOB_ID"])
        time.sleep(600)
"""
# A suite that knows nothing of the plugin. Its own tolerance is loose enough to pass on every card.
PLAIN_TESTS = """
import os
import numpy as np, pytest
import mock_gpu

EXACT = np.sqrt(np.arange(1, 65))

def roots(scale):
    mock_gpu.launch()
    return (EXACT * scale).astype("float32")

@pytest.mark.parametrize("n", range(4))
def test_same(n):
    np.testing.assert_allclose(roots(1), EXACT, rtol=0.1)

def test_drifts():
    np.testing.assert_allclose(roots(float(os.environ.get("SCALE", 1))), EXACT, rtol=0.1)

def test_breaks():
    roots(1)
    assert "BREAK" not in os.environ, os.environ.get("JOB_TOKEN")
"""
TWO_CARDS = """
[slurm.archs.sm80]
setup = ["export MOCK_GPUS='80:Mock A100,80:Mock A100'"]
[slurm.archs.sm90]
shards = 2
setup = ["export MOCK_GPUS='90:Mock H100,90:Mock H100' {}"]
"""


class Project:
    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.processes = cluster, folder, []
        folder.mkdir()
        (folder / "test_ramp.py").write_text(TESTS)

    def start(self, settings, *args, **env):
        (self.folder / "gpuequiv.toml").write_text(settings)
        process = subprocess.Popen(
            [*self.cluster.prefix, *SUBMIT, "--json", *args],
            cwd=self.folder,
            env=self.cluster.env | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
        )
        self.processes.append(process)
        return process

    def submit(self, settings, *args, **env):
        return finished(self.start(settings, *args, **env))

    def states(self):
        return sorted(self.cluster.states(self.folder).values())

    def hanging_job(self):
        marker = self.folder / "hanging"
        return wait_for(lambda: marker.exists() and marker.read_text())

    def close(self):
        for process in self.processes:
            with process:
                process.kill()


def finished(process):
    """The exit code, the report if there is one, and the progress."""
    out, err = process.communicate(timeout=240)
    return process.returncode, from_json(out) if out else None, err


@pytest.fixture(scope="module")
def cluster():
    if reason := why_not():
        pytest.skip(reason)
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def overdue(cluster, tmp_path_factory):
    """A job past its time limit. Slurm looks for those twice a minute, so it waits beside the other tests."""
    project = Project(cluster, tmp_path_factory.mktemp("overdue") / "project")
    process = project.start("[slurm.archs.cpu]\ntime = 1", "--", "-k", "hang", HANG="1")
    cluster.call("scontrol", "update", f"JobId={project.hanging_job()}", "EndTime=now+1")
    yield process
    project.close()


@pytest.fixture
def project(cluster, overdue, tmp_path):
    project = Project(cluster, tmp_path / "a user's project")
    yield project
    project.close()


def test_shards_record_and_merge_whatever_the_shell_says(project):
    settings = "[slurm]\npartition = 'other'\n[slurm.archs.cpu]\nshards = 2"
    shell = {
        "SBATCH_PARTITION": "closed",
        "SQUEUE_PARTITION": "closed",
        "SLURM_JOB_ID": "99",
        "SLURM_PROCID": "3",
    }
    code, report, progress = project.submit(settings, "--html", "report.html", **shell)
    assert (code, report.problems) == (0, []) and project.states() == ["COMPLETED"] * 2
    assert sorted(test.id for test in report.tests) == [f"test_ramp.py::test_ramp[{n}]" for n in range(6)]
    assert {target.label for target in report.targets} == {"cpu/native", "cpu/baseline"}
    assert (
        "cpu shard 2/2, job" in progress
        and "running on node1" in progress
        and progress.count(": recorded") == 2
    )
    assert (project.folder / "report.html").exists()


def test_each_arch_gets_its_own_job_and_verdict(project, mock_gpus):
    settings = """
        [slurm.archs.sm80]
        gres = "gpu:mock:1"
        setup = ["export MOCK_GPUS='80:Mock A100,80:Mock A100'"]
        [slurm.archs.sm90]
        constraint = "hopper"
        setup = ["export MOCK_GPUS='90:Mock H100,90:Mock H100' SCALE=1.01"]
        [slurm.archs.sm100]
        setup = ["export MOCK_GPUS='89:Mock L40,89:Mock L40'"]
    """
    env = {name: value for name, value in mock_gpus().items() if value is not None}
    code, report, _ = project.submit(
        settings, "--", "-k", "test_ramp and 3", "--gpuequiv-modes=native", **env
    )
    (test,), (problem,) = report.tests, report.problems
    assert code == 1 and test.verdicts() == {"sm80/native": "identical", "sm90/native": "differs"}
    assert problem.startswith("sm100: job") and "landed on the wrong GPU" in problem and "Mock L40" in problem


def submit_wrapped(project, mock_gpus, on_sm90, *flags):
    (project.folder / "test_plain.py").write_text(PLAIN_TESTS)
    env = {name: value for name, value in mock_gpus().items() if value is not None}
    return project.submit(TWO_CARDS.format(on_sm90), "--", "--gpuequiv-wrap", "test_plain.py", *flags, **env)


def test_a_wrapped_suite_passes_across_archs_and_shards(project, mock_gpus):
    code, report, progress = submit_wrapped(project, mock_gpus, "")
    assert (code, report.problems) == (0, []), progress
    assert [test.outcome for test in report.tests] == ["passed"] * 6
    for test in report.tests:
        assert set(test.verdicts()) == {"sm80/native", "sm80/ptx", "sm90/native", "sm90/ptx"}


def test_a_wrapped_suite_shows_what_fails_on_one_arch(project, mock_gpus):
    token = "made-up-0123456789"
    code, report, progress = submit_wrapped(
        project, mock_gpus, f"SCALE=1.01 BREAK=1 JOB_TOKEN={token}", "--gpuequiv-modes=native"
    )
    failed = {
        test.id.partition("::")[2]: test.verdicts() for test in report.tests if test.outcome == "failed"
    }
    assert code == 1 and set(failed) == {"test_drifts", "test_breaks"}, progress
    assert failed["test_drifts"]["sm90/native"] == "differs"
    assert failed["test_breaks"]["sm90/native"] == "error"
    assert failed["test_breaks"]["sm80/native"] == "passed"
    written = [*project.folder.glob(".gpuequiv/**/*.json"), *project.folder.glob(".gpuequiv/**/*_log.out")]
    assert len(written) > 3 and not [path for path in written if token in path.read_text()]
    assert "<JOB_TOKEN hidden>" in repr(report) and token not in repr(report)


def test_an_earlier_recording_does_not_pass_for_a_failed_job(project):
    assert project.submit("[slurm.archs.cpu]", "--", "-k", "test_ramp and 0")[0] == 0
    code, report, _ = project.submit("[slurm.archs.cpu]\nsetup = ['echo no compiler && false', 'true']")
    (problem,) = report.problems
    assert code == 1 and not report.tests
    assert (
        problem.startswith("cpu: job") and "| no compiler\n| gpuequiv: this setup command failed" in problem
    )


def test_a_failure_that_no_recording_holds_still_fails(project):
    code, report, _ = project.submit("[slurm.archs.cpu]", "--", "-k", "plain or 0", BREAK="1")
    assert code == 1 and "reported failures" in report.problems[0] and "test_plain" in report.problems[0]


def test_a_job_that_records_nothing_fails(project):
    code, report, _ = project.submit("[slurm.archs.cpu]", "--", "-k", "plain")
    assert code == 1 and "no test ran on it" in report.problems[0]


def test_a_refused_job_cancels_the_others(project):
    code, _, errors = project.submit(
        "[slurm.archs.cpu]\npartition = 'closed'\n[slurm.archs.sm90]\npartition = 'none'"
    )
    assert code == 2 and "Slurm refused the job for sm90" in errors and "invalid partition" in errors
    assert project.states() == ["CANCELLED"]


def test_a_job_that_never_starts_is_given_up_with_slurms_reason(project):
    code, report, progress = project.submit("[slurm.archs.sm90]\npartition = 'closed'", "--max-wait", "0.05")
    assert code == 1 and "pending (PartitionDown)" in progress and project.states() == ["CANCELLED"]
    assert "unfinished after --max-wait" in report.problems[0] and "PartitionDown" in report.problems[0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "term"])
def test_stopping_the_command_cancels_running_and_waiting_jobs(project, number):
    process = project.start(
        "[slurm.archs.cpu]\n[slurm.archs.sm90]\npartition = 'closed'", "--", "-k", "hang", HANG="1"
    )
    project.hanging_job()
    process.send_signal(number)
    code, report, errors = finished(process)
    assert (code, report) == (130, None) and "cancelled 2 jobs" in errors
    wait_for(lambda: project.states() == ["CANCELLED"] * 2)


def test_a_job_that_someone_cancels_is_reported(project):
    process = project.start("[slurm.archs.cpu]", "--", "-k", "hang", HANG="1")
    project.cluster.call("scancel", project.hanging_job())
    code, report, _ = finished(process)
    assert code == 1 and "on node1 was cancelled." in report.problems[0]


def test_a_job_past_its_time_limit_is_reported(overdue):
    code, report, _ = finished(overdue)
    assert (
        code == 1
        and report.problems[0].startswith("cpu: job")
        and "timed out: raise `time`" in report.problems[0]
    )


@pytest.mark.parametrize(
    ("settings", "args", "message"),
    [
        ("", [], "no arch has Slurm settings"),
        ("[slurm.archs.sm90]\ntime = '2h'", [], "gpuequiv.toml: slurm.archs.sm90.time='2h'"),
        ("[slurm.archs.sm90]", ["--archs", "b200"], "add a table slurm.archs.sm100"),
        ("[slurm.archs.sm90]", ["--archs", ""], "empty"),
        ("[slurm.archs.sm90]", ["--baseline", "sn90"], "unknown arch"),
        ("[slurm.archs.sm90]", ["--shards", "0"], "--shards=0"),
        ("[slurm.archs.sm90]", ["--max-wait", "nan"], "--max-wait=nan"),
        ("[slurm.archs.sm90]", ["--", "--gpuequiv-archs=sm80"], "give --archs before"),
        ("[slurm.archs.sm90]", [], "Slurm is not on PATH"),
    ],
)
def test_bad_usage_is_refused_before_anything_is_made(settings, args, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    Path("gpuequiv.toml").write_text(settings)
    assert main(["submit", *args]) == 2
    assert message in capsys.readouterr().err and not Path(".gpuequiv").exists()
