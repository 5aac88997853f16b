"""Runs and judges one command with no test around it: the engine of `gpuequiv run`."""

from ..config.settings import CallOptions
from ..execution.command.job import CommandJob
from ..judging.outcome import Decision
from ..judging.request import CheckRequest
from ..judging.stand_ins import untried_stand_ins
from ..model.states import Outcome
from ..report.model import Report
from .core import Session
from .ledger import Ledger, NothingToDo, Work


def check_command(
    session: Session, name: str, job: CommandJob, options: CallOptions, request: CheckRequest | None
) -> Report:
    """Raises ValueError if the request does not suit the outputs, once the runs have been recorded."""
    session.start_recording()
    ledger = Ledger(session, name)
    try:
        results, log = ledger.call(Work.of_command(job), options)
        if request:
            ledger.apply(request, results, log)
        ledger.miss_unused_recordings(skipped=False)
        outcome = ledger.outcome()
    except NothingToDo as reason:
        outcome = Decision(Outcome.SKIPPED, str(reason))
    except (TypeError, ValueError) as error:
        _close(ledger, Decision(Outcome.FAILED, str(error)))  # the runs may have taken hours
        raise ValueError(error) from None
    report = _close(ledger, outcome)
    report.notes = session.notes
    # A command line has no "skipped": exit 0 means that something was checked, or stored to be checked.
    if outcome.status == Outcome.SKIPPED and not (session.writer and ledger.logs[0].ran):
        report.problems.append(f"nothing was checked: {outcome.message}")
    elif outcome.status != Outcome.FAILED:
        report.problems += untried_stand_ins(report, session.settings.stand_ins, session.prefix)
    return report


def _close(ledger: Ledger, outcome: Decision) -> Report:
    report = ledger.close(outcome.status, outcome.message)
    if ledger.session.writer:
        ledger.session.writer.finish()
    return report
