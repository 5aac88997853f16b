"""Runs each case of CTest or of a GoogleTest program on every target: `gpuequiv run` with a row for each."""

import shutil
from dataclasses import replace

from ..config.settings import CallOptions
from ..execution.command.cases import CaseJob, ListingJob
from ..execution.command.harnesses import Harness
from ..execution.command.job import CommandJob
from ..judging.cells import merge_targets
from ..judging.outcome import Decision
from ..model.states import Outcome
from ..report import digest
from ..report.model import Report
from .core import Session
from .ledger import Ledger, NothingToDo, Work
from .requirements import unused_targets


def check_cases(session: Session, command: CommandJob, harness: Harness, options: CallOptions) -> Report:
    """Raises ValueError if the cases cannot be listed."""
    listed = _listed(session, command, harness, options)
    names = list(dict.fromkeys(name for own in listed.values() for name in own))
    if not names:
        raise ValueError(f"{command.name} lists no test: check its folder and its filters")
    session.start_recording()
    report = Report(notes=list(session.notes))
    for number, name in enumerate(names, 1):
        absent_on = {label for label, own in listed.items() if name not in own}
        row = _row(session, name, CaseJob(command, harness, name, absent_on), options)
        report.tests += row.tests
        report.targets = merge_targets([*report.targets, *row.targets])
        session.executor.progress(f"[{number}/{len(names)}] {name}: {row.tests[0].outcome}")
    if session.writer:
        session.writer.finish()
    if report.passed:
        report.problems += _nothing_checked(report) or unused_targets(report, session, whole_tests=True)
    return report


def _listed(
    session: Session, command: CommandJob, harness: Harness, options: CallOptions
) -> dict[str, list[str]]:
    """The cases of each target, by its label. A build, or a program that asks about its card, may change them."""
    targets = session.targets(options)
    if not targets:
        raise ValueError(
            f"there is no target to run on: {session.plan.machine.describe()}. --archs=cpu runs on the host"
        )
    policy = replace(session.policy(options), repeats=1)
    listed, failures = {}, []
    for target, runs in session.executor.run(ListingJob(command, harness), targets, policy):
        lists = [run.output for run in runs if isinstance(run.output, list)]
        if lists:
            listed[target.label] = lists[0]
        else:  # each case will then say what is wrong there
            failures.append(f"on {target.label}, {runs[-1].reason}\n{runs[-1].log}".rstrip())
        for run in runs:
            if run.folder:
                shutil.rmtree(run.folder, ignore_errors=True)
    if not listed:
        raise ValueError(f"the cases could not be listed: {failures[0]}")
    return listed


def _row(session: Session, name: str, job: CaseJob, options: CallOptions) -> Report:
    ledger = Ledger(session, name)
    try:
        ledger.call(Work.of_test(name, job), options)
        ledger.miss_unused_recordings(skipped=False)
        outcome = ledger.outcome()
    except NothingToDo:
        outcome = ledger.outcome()
        outcome = Decision(outcome.status, outcome.message.removeprefix("skipped: "))
    return ledger.close(outcome.status, outcome.message)


def _nothing_checked(report: Report) -> list[str]:
    """A command line has no "skipped": exit 0 means that something was checked."""
    if report.outcome == Outcome.SKIPPED:
        return ["nothing was checked: every case was skipped."]
    if not any(digest.has_run(cell) for _, cell in digest.cells(report)):
        return ["nothing was checked: no case used its GPU."]
    return []
