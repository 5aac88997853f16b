"""Turns a failure of ours into an expected one, where an `xfail` mark or the file of known failures covers it."""

from contextlib import suppress

import pytest
from _pytest.skipping import xfailed_key

from ..compare.result import EquivalenceError
from ..execution.suite.messages import XfailMark
from ..judging.cells import report_call
from ..judging.outcome import CallLog
from ..known.accepting import KNOWN
from ..model.failures import FailedStatement, FailureRecord
from ..redaction import redact
from ..report.model import FAILING
from ..report.text import joined
from ..session.ledger import Ledger
from ..watch.watcher import name_of, watcher

_LONGEST_MESSAGE = 4000  # characters of an exception's text that are searched for figures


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


def xfail_mark(item: pytest.Item) -> XfailMark | None:
    """The `xfail` mark that holds for a test in this process, once the test has run."""
    mark = item.stash.get(xfailed_key, None)
    if mark is None or item.config.option.runxfail:
        return None
    raises = mark.raises or Exception
    covers = isinstance(raises, type | tuple) and issubclass(EquivalenceError, raises)
    return XfailMark(mark.reason or "it is marked xfail", strict=bool(mark.strict), covers_differs=covers)


def failed_statement(item: pytest.Item, raised: pytest.ExceptionInfo[BaseException]) -> FailedStatement:
    """Tells this failure from any other that the test could have, in a helper or at another turn of a loop."""
    code, figures = " > ".join(_own_statements(item, raised)), {}
    if watcher.refusal:
        gap, number = watcher.refusal.gap, watcher.times_made(watcher.refusal)
        # Hypothesis draws more or fewer examples in each run.
        if number > 1 and not getattr(getattr(item, "obj", None), "is_hypothesis_test", False):
            code += f" #{number}"
        code += f" ({joined(', ', gap.dtype, '×'.join(map(str, gap.shape)))})"  # a loop may try several
        figures = {"relative error": gap.relative_error, "largest error": gap.max_error, "NaN": gap.unmatched}
    return FailedStatement(
        redact(code), raised.typename, redact(str(raised.value))[:_LONGEST_MESSAGE], figures
    )


def _own_statements(item: pytest.Item, raised: pytest.ExceptionInfo[BaseException]) -> list[str]:
    """Those of the project's code that were running, the outermost first."""
    statements = []
    for entry in raised.traceback:
        if name_of(str(entry.path), item.config.rootpath, item.path) and entry.frame.code.fullsource:
            with suppress(SyntaxError, IndexError):  # the file may have been edited since it was imported
                statements.append(" ".join(str(entry.statement).split()))
    return list(dict.fromkeys(statements))
