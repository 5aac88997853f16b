"""With a mock Slurm: a controller that is silent or has forgotten a job, and other rare endings."""

import os
import subprocess
from types import SimpleNamespace

import pytest

from pytest_gpuequiv.slurm import batch, commands
from pytest_gpuequiv.slurm.commands import Status
from pytest_gpuequiv.slurm.settings import ArchRequest

SILENCE = OSError("squeue failed: Unable to contact slurm controller")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs one mock job, for which squeue gives `answers` in turn."""
    paths = SimpleNamespace(stdout=tmp_path / "log", result_pickle=tmp_path / "result")
    handle = SimpleNamespace(job_id="7", paths=paths, exception=lambda: None, result=lambda: run.exit_code)

    def run(*answers, exit_code=None):
        pending = list(answers)

        def statuses(names):
            if isinstance(answer := pending.pop(0), OSError):
                raise answer
            return dict.fromkeys(names, answer) if answer else {}

        monkeypatch.setattr(commands, "statuses", statuses)
        run.exit_code = exit_code
        if exit_code is not None:
            paths.result_pickle.touch()
        jobs = batch.Submission([ArchRequest("sm90", {})], tmp_path)
        jobs.run([], 60)
        return jobs.jobs[0].problem()

    run.cancelled, run.log = [], paths.stdout
    monkeypatch.setattr(commands, "submit", lambda *args: handle)
    monkeypatch.setattr(commands, "cancel", lambda ids: run.cancelled.extend(ids.values()))
    monkeypatch.setattr(batch, "FIRST_POLL", 0)
    monkeypatch.setattr(batch, "FILE_DELAY", 0)
    return run


def test_a_short_outage_is_waited_out(run, capsys):
    assert run(SILENCE, SILENCE, Status("COMPLETED"), exit_code=0) is None
    assert capsys.readouterr().err.count("still trying") == 1 and not run.cancelled


def test_a_long_outage_ends_the_wait_and_cancels(run, monkeypatch):
    monkeypatch.setattr(batch, "LONGEST_OUTAGE", -1)
    with pytest.raises(OSError, match="Unable to contact"):
        run(SILENCE)
    assert run.cancelled == ["7"]


def test_a_forgotten_job_is_judged_by_its_result(run):
    assert "left Slurm's queue without a result" in run(Status("RUNNING", node="n1"), None)
    assert run(None, exit_code=0) is None


def test_a_job_with_no_log_points_at_the_file_system(run):
    assert "can the compute nodes write to" in run(Status("FAILED"))


def test_slurms_state_outranks_pytests_exit_code(run):
    assert "ran out of memory: raise `mem`" in run(Status("OUT_OF_MEMORY"), exit_code=0)
    assert "lost pytest to signal 9" in run(Status("COMPLETED"), exit_code=-9)


def test_progress_shows_the_share_of_tests_done(run, capsys):
    run.log.write_bytes(b"a.py .... [ 12%]\n\xff b.py .... [ 47%]\n")
    run(Status("RUNNING", node="n1"), Status("COMPLETED"), exit_code=0)
    assert "sm90, job 7: running on n1, 40% of tests" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("env", "cancelled"),
    [
        ({"SBATCH_CLUSTERS": "far"}, "far --quiet 7"),
        ({"SBATCH_CLUSTERS": "near", "SLURM_CLUSTERS": "far"}, "far --quiet 7"),
        ({"SBATCH_CLUSTERS": "near,far"}, "near,far --quiet --name=ours"),
    ],
)
def test_a_job_on_another_cluster_is_followed_and_cancelled_there(tmp_path, monkeypatch, env, cancelled):
    """As the real ones, these stand-ins read SLURM_CLUSTERS and not SBATCH_CLUSTERS."""
    scripts = {
        "squeue": 'case $SLURM_CLUSTERS in *far) echo "CLUSTER: far"; echo "ours|7|RUNNING|n1|None";; esac',
        "scancel": f'echo "$SLURM_CLUSTERS $*" >> {tmp_path}/cancelled',
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setattr(os, "environ", {"PATH": str(tmp_path), **env})
    assert commands.statuses(["ours"]) == {"ours": Status("RUNNING", "", "n1", "7")}
    commands.cancel({"ours": "7"})
    assert (tmp_path / "cancelled").read_text().strip() == cancelled


def test_a_folder_that_slurm_would_rewrite_is_refused(tmp_path):
    with pytest.raises(ValueError, match="Slurm rewrites %"):
        batch.Submission([], tmp_path / "100%j")


@pytest.mark.parametrize(
    ("line", "stops"),
    [
        ("false | cat", True),
        ("false\ntrue", True),
        ("false && true", True),
        ("false || true", False),
        ("source ./tolerant.sh # a comment", False),
        ("module() { false; true; }; module", False),
    ],
)
def test_any_failing_setup_command_stops_the_job(tmp_path, line, stops):
    (tmp_path / "tolerant.sh").write_text("false\ntrue")
    (tmp_path / "job.sh").write_text(f"{commands._checked(line)}\nfalse\necho went on")
    done = subprocess.run(["bash", "job.sh"], cwd=tmp_path, capture_output=True, text=True)
    assert ("this setup command failed" in done.stdout, "went on" in done.stdout) == (stops, not stops)
