"""Talks to Slurm: submits through submitit, and follows jobs with squeue, since many sites have no sacct."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from ..redaction import redact
from .settings import ArchRequest

TIMEOUT = 120  # seconds for one squeue or scancel; a busy controller is slow
_CLIENT_VARIABLES = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT"}  # how to reach Slurm
_SBATCH_NAMES = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE"}  # others are SBATCH_ and the option's name
_ALWAYS_OURS = ("job_name", "output", "error", "signal", "requeue", "array_inx", "wait")


class Status(NamedTuple):
    """One line of squeue."""

    state: str
    reason: str = ""
    node: str = ""
    id: str = ""


def require_slurm() -> None:
    absent = [name for name in ("sbatch", "srun", "squeue", "scancel") if not shutil.which(name)]
    if absent:
        raise OSError(f"Slurm is not on PATH (no {', '.join(absent)}): run this on the cluster's login node")
    if find_spec("submitit") is None:
        raise OSError("submitit is not installed: install the `slurm` extra, or run `pip install submitit`")


def submit(request: ArchRequest, name: str, pytest_args: list[str], logs: Path) -> Any:
    """Queue one pytest run, and return submitit's job. Raises ValueError if sbatch refuses it."""
    import submitit

    executor = submitit.SlurmExecutor(logs, max_num_timeout=0, python=request.python)
    executor.update_parameters(
        job_name=name,
        setup=[_checked(line) for line in request.setup],
        stderr_to_stdout=True,
        use_srun=False,
        wckey=None,  # submitit's own is refused where keys are enforced
        signal_delay_s=0,  # there is nothing to checkpoint, so the job keeps all its time
        additional_parameters={**request.options, "no_requeue": True},
    )
    try:
        with _own_environment(request):
            return executor.submit(run_pytest, pytest_args, os.getcwd())
    except (submitit.core.utils.FailedJobError, submitit.core.utils.FailedSubmissionError) as error:
        asked = " ".join(f"--{key.replace('_', '-')}={value}" for key, value in request.options.items())
        raise ValueError(f"Slurm refused the job for {request.arch} ({asked}):\n{error}".rstrip()) from None


def run_pytest(args: list[str], folder: str) -> int:
    """The job itself, on the compute node. What it prints is the job's log, which is kept."""
    command = [sys.executable, "-m", "pytest", *args]
    print(redact(shlex.join(command)), flush=True)
    streams: dict[str, Any] = {
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
    }
    with subprocess.Popen(command, cwd=folder, errors="backslashreplace", **streams) as process:
        for line in process.stdout or ():
            print(redact(line), end="", flush=True)
    return process.returncode


def _checked(line: str) -> str:
    """A failed build must stop the job, or the tests would run the binary of an earlier one."""
    message = shlex.quote(f"gpuequiv: this setup command failed: {line}")
    stop = f"{{ printf '%s\\n' {message}; exit 1; }}"
    # The trap sees each command of several, but must leave a sourced script to handle its own failures.
    trap = shlex.quote(f"(( ${{#BASH_SOURCE[@]}} > 1 )) || {stop}")
    if "|" in line:
        line = f"set -o pipefail\n{line}"
    return f"trap {trap} ERR\n{line}\n(( $? == 0 )) || {stop}\ntrap - ERR; set +o pipefail"


@contextmanager
def _own_environment(request: ArchRequest) -> Iterator[None]:
    """Hides variables that would overrule the settings, or that describe this machine and not the job's."""
    options = (*request.options, *_ALWAYS_OURS)
    names = {f"SBATCH_{_SBATCH_NAMES.get(key, key.upper())}" for key in options} | {"CUDA_VISIBLE_DEVICES"}
    if "SLURM_JOB_ID" in os.environ:
        names |= {name for name in os.environ if name.startswith(("SLURM_", "SLURMD_", "SUBMITIT_"))}
    hidden = {name: os.environ.pop(name) for name in names - _CLIENT_VARIABLES if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


def statuses(names: Collection[str]) -> dict[str, Status]:
    """The jobs of these names that Slurm still remembers, by name. Raises OSError if it does not answer."""
    flags = ["--noheader", "--all", "--states=all", "--format=%j|%i|%T|%N|%r", f"--name={','.join(names)}"]
    found = {}
    for line in _call("squeue", *flags).splitlines():
        if line.count("|") >= 4:  # with several clusters, each has a heading
            name, job_id, state, node, reason = line.strip().split("|", 4)
            found[name] = Status(state, "" if reason == "None" else reason, node, job_id)
    return found


def cancel(ids: Mapping[str, str]) -> None:
    """Cancel these jobs, whose ids are given by name."""
    if "," in _clusters() or _clusters() == "all":  # the same id on another cluster is another job
        for name in ids:
            _call("scancel", "--quiet", f"--name={name}")
    else:
        _call("scancel", "--quiet", *ids.values())


def cancel_command(ids: Mapping[str, str]) -> str:
    """What a user would type to do the same."""
    if _clusters():
        return "; ".join(
            shlex.join(["scancel", f"--clusters={_clusters()}", f"--name={name}"]) for name in ids
        )
    return shlex.join(["scancel", *sorted(ids.values())])


def _clusters() -> str:
    """Where sbatch sends jobs, if not to this machine's cluster. It alone reads the second variable."""
    return os.environ.get("SLURM_CLUSTERS") or os.environ.get("SBATCH_CLUSTERS", "")


def _call(*command: str) -> str:
    # A user's defaults, such as SQUEUE_PARTITION, would hide jobs. In its own session, Ctrl-C cannot stop it.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    if _clusters():
        env["SLURM_CLUSTERS"] = _clusters()
    try:
        done = subprocess.run(
            command, env=env, capture_output=True, errors="replace", timeout=TIMEOUT, start_new_session=True
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"{command[0]} gave no answer in {TIMEOUT} s") from None
    if done.returncode:
        raise OSError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout
