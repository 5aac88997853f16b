"""In a target's pytest: what the parent needs to tell whether a failure there is expected."""

from contextlib import suppress

import pytest
from _pytest.skipping import xfailed_key

from ..compare.result import EquivalenceError
from ..execution.suite.messages import XfailMark
from ..model.failures import FailedStatement
from ..redaction import redact
from ..watch.watcher import name_of, watcher

_LONGEST_MESSAGE = 4000  # characters of an exception's text that are searched for figures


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
        code += f" ({gap.subject})"  # a loop may try several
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
