"""Follows the jobs of one submission to their end, and reports what they recorded and what went wrong."""

import os
import re
import secrets
import signal
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..config.file import Config
from ..config.settings import BaselineChoice
from ..report.model import Report
from ..report.text import counted, joined, many_lines, one_line
from ..session.offline import compare_recordings
from . import commands
from .commands import Status
from .settings import ArchRequest

# Seconds. Polls start quick, for short jobs, and slow down with the time waited, to spare the controller.
FIRST_POLL, SLOWEST_POLL, POLL_SHARE = 0.5, 20.0, 0.05
LONGEST_OUTAGE = 900.0  # long enough for a controller to restart
FILE_DELAY = 60.0  # NFS caches a folder's contents this long by default
LOG_BYTES, LOG_LINES = 16_384, 12  # of the end of a job's log: how much is read, and how much is shown

# Two states of our own, beside Slurm's: it no longer lists the job, or we stopped waiting for it.
FORGOTTEN, GIVEN_UP = "FORGOTTEN", "GIVEN_UP"
_QUEUED = Status("PENDING")
_MAY_HAVE_RESULT = ("COMPLETED", FORGOTTEN)
_ENDINGS = {
    "COMPLETED": "ended without a result",
    "FAILED": "failed before pytest finished",
    "TIMEOUT": "timed out: raise `time` or `shards` in its Slurm settings",
    "OUT_OF_MEMORY": "ran out of memory: raise `mem` in its Slurm settings",
    "CANCELLED": "was cancelled",
    "PREEMPTED": "was preempted: submit again, or choose another `partition` or `qos`",
    "DEADLINE": "missed its deadline",
    "NODE_FAIL": "lost its node: submit again",
    "BOOT_FAIL": "was given a node that did not boot: submit again",
    FORGOTTEN: "left Slurm's queue without a result",
    GIVEN_UP: "was cancelled, unfinished after --max-wait",
}
_USAGE_ERROR = 4
_PYTEST_EXITS = {
    1: "reported failures",
    2: "was interrupted, or could not collect the tests",
    3: "hit an internal error of pytest",
    _USAGE_ERROR: "was stopped by a usage error of pytest",
    5: "found no tests",
}
_HOW_TO_RECORD = "If no test uses the `gpuequiv` fixture, add `-- --gpuequiv-wrap`."
_WRONG_GPU = re.compile(r"ERROR: .* is required but missing")


@dataclass
class SlurmJob:
    """One Slurm job: a pytest run that records one shard of one arch's tests.

    A `Submission` makes it before it is submitted, and keeps its `status` up to date until it has ended.
    """

    request: ArchRequest
    shard: int  # from 1
    name: str  # in Slurm; no other submission has it
    handle: Any = None  # submitit's job, once sbatch has answered
    status: Status = _QUEUED
    shown: str = ""  # the progress that was last printed

    @property
    def id(self) -> str:
        return str(self.handle.job_id)

    @property
    def label(self) -> str:
        if self.request.shards == 1:
            return self.request.arch
        return f"{self.request.arch} shard {self.shard}/{self.request.shards}"

    @property
    def ended(self) -> bool:
        return self.status.state in _ENDINGS

    def exit_code(self) -> int | None:
        """pytest's, if it got to the end and Slurm found no fault with the job."""
        if self.status.state not in _MAY_HAVE_RESULT:
            return None
        result = self.handle.paths.result_pickle
        # Listing the folder makes NFS look again. Without a result, submitit would ask sacct.
        if result.name not in os.listdir(result.parent) or self.handle.exception():
            return None
        return int(self.handle.result())

    def awaits_result(self) -> bool:
        """Whether it ended well, but a shared file system has yet to show that here."""
        return self.status.state in _MAY_HAVE_RESULT and self.exit_code() is None

    def progress(self) -> str:
        if self.awaits_result():
            return "ended"
        if self.ended:
            return (self._fault() or "recorded").partition(":")[0]  # without the advice
        if self.status.state in ("RUNNING", "COMPLETING"):
            tens = re.findall(r"\[ *([1-9]\d?)\d%\]", self._tail())  # pytest's "[ 47%]", in steps of ten
            if tens:
                return f"running on {self.status.node}, {tens[-1]}0% of tests"
            return f"running on {self.status.node}"
        if self.status.reason:
            return f"{self.status.state.lower()} ({self.status.reason})"
        return self.status.state.lower()

    def problem(self) -> str | None:
        """What went wrong, with the end of the log. None if pytest passed."""
        fault, log = self._fault(), self.handle.paths.stdout
        if not fault:
            return None
        lines = [f"{self.label}: job {joined(' on ', self.id, self.status.node)} {fault}."]
        if log.exists():
            lines += [f"Its log is {log}", *(f"| {line}" for line in self._last_lines())]
        elif self.status.state in ("FAILED", *_MAY_HAVE_RESULT):
            lines.append(
                f"It left no log: can the compute nodes write to {log.parent}? If not, set `folder`."
            )
        elif self.status.reason:
            lines.append(f"Slurm's reason: {self.status.reason}.")
        return "\n".join(lines)

    def _fault(self) -> str | None:
        code = self.exit_code()
        if code is None:
            return _ENDINGS[self.status.state]
        if code == 0:
            return None
        if code < 0:
            return f"lost pytest to signal {-code} ({signal.strsignal(-code)})"
        if code == _USAGE_ERROR and _WRONG_GPU.search(self._tail()):
            keys = f"`partition`, `gres` and `constraint` in slurm.archs.{self.request.arch}"
            return f"landed on the wrong GPU, or on none: check {keys}"
        return _PYTEST_EXITS.get(code, f"ended with pytest's exit code {code}")

    def _last_lines(self) -> list[str]:
        """The end of the log. On the wrong GPU, only the line that lists the GPUs: pytest's advice is not for a job."""
        lines = [line for line in many_lines(self._tail()) if line.strip()]
        refusal = [line.removesuffix(" Either:") for line in lines if _WRONG_GPU.match(line)]
        return refusal or [line for line in lines if not line.startswith("submitit ")][-LOG_LINES:]

    def _tail(self) -> str:
        with suppress(FileNotFoundError), open(self.handle.paths.stdout, "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - LOG_BYTES))
            return file.read().decode(errors="replace")
        return ""


class Submission:
    """The jobs of one `gpuequiv submit`, which makes it, calls `run` once, and then asks for its `report`.

    It makes a new folder under `parent`, so that no earlier recording can be taken for its own. The folder
    outlives it; its jobs do not, even if the command is stopped.
    """

    def __init__(self, requests: Iterable[ArchRequest], parent: Path) -> None:
        if set("%\\") & set(str(parent)) or not str(parent).isprintable():
            raise ValueError(
                f"folder={str(parent)!r}: Slurm rewrites % and \\ in paths; set another --folder"
            )
        token = secrets.token_hex(4)
        self.folder = parent / f"{time.strftime('%Y%m%d-%H%M%S')}-{token}"
        self.folder.mkdir(parents=True)
        (self.folder / ".gitignore").write_text("*\n")
        self.jobs = [
            SlurmJob(request, shard, f"gpuequiv-{request.arch}-{shard}-{token}")
            for request in requests
            for shard in range(1, request.shards + 1)
        ]
        self._recordings = {
            job.request.arch: self.folder / "recordings" / job.request.arch for job in self.jobs
        }
        self._started = time.monotonic()

    def run(self, pytest_args: Sequence[str], max_seconds: float) -> None:
        """Submit every job and wait. An error or a signal cancels those that have not ended."""
        say(f"recordings and logs: {self.folder}")
        with _signals(signal.default_int_handler):
            try:
                for job in self.jobs:
                    self._submit(job, pytest_args)
                self._wait(self._started + max_seconds)
            finally:
                with _signals(signal.SIG_IGN):
                    self._cancel_unfinished()
        deadline = time.monotonic() + FILE_DELAY
        while any(job.awaits_result() for job in self.jobs) and time.monotonic() < deadline:
            time.sleep(FIRST_POLL)

    def report(self, config: Config, *, baseline: BaselineChoice | None, allow_unchecked: bool) -> Report:
        """Compare what was recorded. An arch with no recording is one problem, not many missing tests."""
        problems, recorded, report = [], {}, Report()
        for arch, path in self._recordings.items():
            faults = list(filter(None, (job.problem() for job in self.jobs if job.request.arch == arch)))
            problems += faults
            if path.is_dir() and any(path.iterdir()):
                recorded[arch] = path
            elif not faults:
                problems.append(f"{arch}: pytest passed but recorded nothing. {_HOW_TO_RECORD}")
        if recorded:
            archs, paths = list(recorded), list(recorded.values())
            try:
                report = compare_recordings(
                    paths, archs=archs, baseline=baseline, config=config, allow_unchecked=allow_unchecked
                )
            except (ValueError, OSError) as error:
                problems.append(f"the recordings could not be compared: {error}")
        report.problems = problems + report.problems
        report.notes.append(f"the recordings and the jobs' logs are in {self.folder}")
        return report

    def _submit(self, job: SlurmJob, pytest_args: Sequence[str]) -> None:
        arch, shards = job.request.arch, job.request.shards
        flags = [f"--gpuequiv-archs={arch}", f"--gpuequiv-record={self._recordings[arch]}"]
        if shards > 1:
            flags.append(f"--gpuequiv-shard={job.shard}/{shards}")
        job.handle = commands.submit(job.request, job.name, [*flags, *pytest_args], self.folder / "logs")
        self._show(job, "submitted")

    def _wait(self, deadline: float) -> None:
        last_answer, in_outage = time.monotonic(), False
        while waiting := [job for job in self.jobs if not job.ended]:
            pause = min(max((time.monotonic() - self._started) * POLL_SHARE, FIRST_POLL), SLOWEST_POLL)
            time.sleep(max(0, min(pause, deadline - time.monotonic())))
            try:
                statuses = commands.statuses([job.name for job in waiting])
                for job in waiting:
                    job.status = statuses.get(job.name) or Status(FORGOTTEN, node=job.status.node)
                    self._show(job, job.progress())
                last_answer, in_outage = time.monotonic(), False
            except OSError as error:
                if time.monotonic() - last_answer > LONGEST_OUTAGE:
                    raise
                if not in_outage:
                    say(f"{error}; still trying")
                in_outage = True
            if time.monotonic() >= deadline:
                return

    def _cancel_unfinished(self) -> None:
        jobs = [job for job in self.jobs if not job.ended]
        ids = {job.name: job.id for job in jobs if job.handle}
        unanswered = [job.name for job in jobs if not job.handle]
        if unanswered:
            with suppress(OSError):  # an sbatch that was cut short may have queued its job
                ids |= {name: status.id for name, status in commands.statuses(unanswered).items()}
        for job in jobs:
            job.status = job.status._replace(state=GIVEN_UP)
        if not ids:
            return
        try:
            commands.cancel(ids)
            say(f"cancelled {counted(len(ids), 'job')}: {' '.join(sorted(ids.values()))}")
        except OSError as error:
            say(f"{error}. Cancel the jobs yourself: {commands.cancel_command(ids)}")

    def _show(self, job: SlurmJob, progress: str) -> None:
        if progress != job.shown:
            job.shown = progress
            minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
            say(f"[{minutes:2}:{seconds:02}] {job.label}, job {job.id}: {progress}")


def say(text: str) -> None:
    """Progress goes to stderr, which leaves stdout to the report. A terminal that has gone is no error."""
    with suppress(OSError):
        print(one_line(text), file=sys.stderr, flush=True)


@contextmanager
def _signals(handler: Any) -> Iterator[None]:
    """Handle the signals that stop a command, but for those that it was started to ignore, as by nohup."""
    stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    heeded = [number for number in stops if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
