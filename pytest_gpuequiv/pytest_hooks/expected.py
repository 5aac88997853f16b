"""Turns a failure of ours into an expected one, where an `xfail` mark or the file of known failures covers it."""

import pytest

from ..judging.cells import report_call
from ..judging.outcome import CallLog
from ..known.accepting import KNOWN
from ..model.failures import FailureRecord
from ..report.model import FAILING
from ..session.ledger import Ledger


def excuse(report: pytest.TestReport, ledger: Ledger, told: CallLog) -> list[FailureRecord] | None:
    """Make the report an xfail if all of the test's failures are expected. `told` is the call that failed it.

    Returns the known ones among them, or None if the test still fails.
    """
    logs = [log for log in ledger.logs if log.failed or log is told]
    known, failures = ledger.session.known, []
    if known:
        failures = ledger.failures_of(logs)
        new = {failure.target for failure in failures if not known.covers(failure)}
        covered = {failure.target for failure in failures} - new
        for log in logs:
            marked = {label: reason for label, reason in log.expected.items() if reason != KNOWN}
            log.expected = dict.fromkeys(covered, KNOWN) | marked
        objections = known.objections(failures)
        if objections and hasattr(report.longrepr, "addsection"):
            report.longrepr.addsection(known.path.name, "\n".join(objections))  # type: ignore[union-attr]
    if not any(log.expected for log in logs) or not ledger.passes_but_for(logs):
        return None
    reasons: dict[str, dict[str, None]] = {}
    for log in logs:
        for cell in report_call(log).cells:
            if cell.verdict in FAILING and not cell.expected:
                return None
            if cell.verdict in FAILING:
                reasons.setdefault(log.expected[cell.target], {})[cell.target] = None
    report.wasxfail = "; ".join(f"{reason} on {', '.join(labels)}" for reason, labels in reasons.items())
    report.outcome = "skipped"
    return failures
