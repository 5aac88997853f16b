"""The one rule for a test's outcome. pytest, `gpuequiv compare`, `run` and `samples` all call `decide`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from ..model.failures import FailedStatement
from ..model.results import CallResults
from ..model.states import Outcome
from ..model.targets import TargetId
from ..report.model import Located
from .judge import Findings, returned_findings


@dataclass(eq=False)
class CallLog:
    """All that has happened to one call in one test: how each target ended, and what each check found.

    It is made when the call returns, and grows with each assertion. It holds no output, so it is cheap to keep.
    """

    results: CallResults
    findings: list[Findings] = field(default_factory=list)
    unmet: list[str] = field(default_factory=list)  # requirements of the session that it did not meet
    gaps: list[str] = field(default_factory=list)  # checks that it was meant to get, and cannot get here
    read: bool = False  # the test looked at an output itself, so its own asserts judge it
    required: bool = False  # a command's log met its `require`
    shared: bool = False  # a fixture that outlives the test made it, so another test may judge it
    example_of: str = ""  # the line that made it, if it is one of many examples from Hypothesis
    raised: int = 0  # how many of `findings` the test has been told of by an exception
    message: str = ""  # that of the last such exception
    located: dict[TargetId, Located] = field(default_factory=dict)  # where a target's failure starts
    reruns: dict[TargetId, str] = field(default_factory=dict)  # the command that reruns it alone
    expected: dict[str, str] = field(default_factory=dict)  # why a target's failure is expected, by its label

    @classmethod
    def of(cls, results: CallResults) -> "CallLog":
        """The log of a call that has just returned, or has been read from recordings."""
        if results.wrapped:
            return cls(results.without_outputs(), read=True)  # the test's own asserts have judged each run
        return cls(results.without_outputs(), [returned_findings(results)])

    @property
    def name(self) -> str:
        return self.results.name

    @property
    def statements(self) -> dict[str, Sequence[FailedStatement]]:
        """Those that failed a wrapped test, by the label of the target."""
        return {result.target.label: result.last.statements for result in self.results.targets}

    @property
    def problems(self) -> list[str]:
        """What fails it, though no target need be to blame."""
        return list(dict.fromkeys([*self.unmet, *(text for item in self.findings for text in item.unmet)]))

    @property
    def failed(self) -> bool:
        """An error fails a test even if it was caught. A difference does unless the test was told, and went on."""
        if self.problems or any(result.last.failed for result in self.results.targets):
            return True
        if any(item.errors for item in self.findings):
            return True
        return any(item.differs for item in self.findings[self.raised :])

    @property
    def ran(self) -> list[TargetId]:
        """The targets that gave an output, but for a golden recording's."""
        return [result.target for result in self.results.ran if not result.target.is_golden]

    @property
    def judged(self) -> set[TargetId]:
        """The targets whose output was really compared with something."""
        targets = set()
        for item in self.findings:
            if item.judgements:
                targets.update(item.baselines)
                targets.update(target for target, _ in item.judgements)
        return targets

    @property
    def differing(self) -> set[TargetId]:
        """The targets that failed a check."""
        judgements = [pair for item in self.findings for pair in item.judgements]
        return {target for target, judgement in judgements if not judgement.comparison.passed}

    @property
    def alone(self) -> str:
        """Why a check had nothing to compare, if one had not."""
        return next((why for item in self.findings for why in item.alone.values()), "")

    @property
    def checked(self) -> bool:
        """Whether something judged it. `require=` does, unless a comparison was asked for as well."""
        return bool(self.judged) or self.read or (self.required and not self.alone)


@dataclass(frozen=True)
class OutcomeRules:
    """What the user asked of the whole session."""

    required_archs: Collection[str] = ()  # with any, a call that has nothing to compare fails
    recording: bool = False  # the runs are being stored, to be judged later
    allow_unchecked: bool = False  # skip, and do not fail, what cannot be judged


@dataclass(frozen=True)
class Decision:
    """The outcome that `decide` gives a test, and why."""

    status: Outcome
    message: str = ""
    call: CallLog | None = None  # the call that failed, if its own results say why


def decide(calls: Sequence[CallLog], rules: OutcomeRules, problems: Sequence[str] = ()) -> Decision:
    """The outcome of a test that made these calls, and whose own code passed. Any of `problems` fails it.

    It passes only if each call that ran was judged, or is to be judged elsewhere: by a recording's reader,
    by another test that shares it, or through another example from Hypothesis.
    """
    for call in calls:
        if call.failed:
            return Decision(Outcome.FAILED, "\n".join([*call.problems, *problems]), call)
    if problems:
        return Decision(Outcome.FAILED, "\n".join(problems))
    # Hypothesis may reject an example between its call and its check.
    examples_checked = {call.example_of for call in calls if call.example_of and call.checked}
    ran = [call for call in calls if call.ran]
    unchecked = [call for call in ran if not call.checked and call.example_of not in examples_checked]
    for call in unchecked:
        if not (call.alone or call.gaps or call.shared or rules.recording):
            return Decision(
                Outcome.FAILED,
                f"{call.name}: it ran, but nothing judged its outputs. "
                "Call assert_equivalent(), assert_each() or assert_repeatable() on what it returned.",
            )
    gaps = [gap for call in calls for gap in call.gaps]
    if not rules.recording:
        gaps += [gap for call in ran for gap in _required_but_unjudged(call, rules)]
    if gaps:
        return _unchecked("\n".join(dict.fromkeys(gaps)), rules)
    for call in unchecked:
        if not call.alone:
            continue
        problem = f"nothing to compare: {call.alone}"
        if len(calls) > 1:
            problem = f"{call.name}: {problem}"
        if rules.recording:
            return Decision(Outcome.SKIPPED, f"{problem} (recorded for later)")
        if not rules.required_archs:
            return Decision(Outcome.SKIPPED, problem)
        return _unchecked(f"{problem}. Add an arch, a recording or repeats=, or pass expected=.", rules)
    if not ran:
        runs = [result.last for call in calls for result in call.results.targets]
        reasons = [
            run.reason for run in sorted(runs, key=lambda run: run.skipped)
        ]  # one that tried says more
        return Decision(Outcome.SKIPPED, next(filter(None, reasons), ""))
    return Decision(Outcome.PASSED)


def _required_but_unjudged(call: CallLog, rules: OutcomeRules) -> list[str]:
    """As when `within="arch"` leaves an arch with one run."""
    judged = call.judged
    if call.read or not judged:
        return []
    return [
        f"{call.name}: {target.label} is required, and had nothing to be compared with. "
        "Add repeats=, or a check across archs."
        for target in call.ran
        if target.arch in rules.required_archs and target not in judged and not target.stand_in
    ]


def _unchecked(message: str, rules: OutcomeRules) -> Decision:
    if rules.allow_unchecked:
        return Decision(Outcome.SKIPPED, message)
    return Decision(Outcome.FAILED, message)
