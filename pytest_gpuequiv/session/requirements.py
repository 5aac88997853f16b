"""What a whole suite must have done, although no one test of it need: use each arch, stand-in and mode."""

from ..judging.cells import archs_that_ran
from ..judging.stand_ins import untried_stand_ins
from ..report import digest
from ..report.model import Report
from .core import Session


def unused_targets(report: Report, session: Session, *, whole_tests: bool) -> list[str]:
    """The problems of a suite in which nothing failed. `whole_tests` says that it ran unchanged on the targets."""
    settings = session.settings
    problems = _unused_archs(report, session)
    if not problems and settings.stand_ins and not (report.tests or whole_tests):
        return ["stand-ins were asked for, and no test uses the gpuequiv fixture: add --gpuequiv-wrap."]
    problems = problems or untried_stand_ins(report, settings.stand_ins, session.prefix)
    if not problems and whole_tests:
        return _unused_modes(report, session)
    return problems


def _unused_archs(report: Report, session: Session) -> list[str]:
    used, excused = archs_that_ran(report), session.plan.missing
    unused = [arch for arch in session.settings.archs if arch not in used and not (used and arch in excused)]
    if not unused:
        return []
    return [f"{', '.join(unused)} was asked for, and no test ran on it."]


def _unused_modes(report: Report, session: Session) -> list[str]:
    """A whole test may have nothing for a named mode to act on, but the suite must. It need not autotune."""
    ran = {cell.target for _, cell in digest.cells(report) if digest.has_run(cell)}
    named = [target for target in report.targets if target.mode in session.settings.modes]
    unused = {target.mode for target in named} - {target.mode for target in named if target.label in ran}
    if any(target.mode == "default" and target.label in ran for target in report.targets):
        unused.discard("native")  # it ran in place of that mode, for code that needs JIT
    return [f"the mode {mode} was asked for, and no test ran in it." for mode in sorted(unused - {"configs"})]
