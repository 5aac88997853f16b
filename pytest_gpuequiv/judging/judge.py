"""Applies one request to one call's results. It changes nothing: what it finds is its return value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..compare.apply import verdict_of
from ..compare.defaults import use_limits, use_outputs
from ..compare.files.parts import blames_reruns
from ..compare.registry import known_check
from ..compare.result import Comparison
from ..config.file import Config
from ..config.settings import BaselineChoice
from ..formats.tree import ABSENT, leaves, without
from ..hardware.archs import CPU, cuda_arch
from ..instruments.attempts import LOOKS_LIKE_A_RACE
from ..instruments.no_gpu import garbage_in
from ..instruments.registry import explain_difference
from ..model.events import NoteKind
from ..model.evidence import Evidence
from ..model.observations import Observations
from ..model.results import CallResults, CommandResult, TargetRuns
from ..model.states import RunStatus
from ..model.targets import TargetId
from ..report.model import Judgement
from ..watch import limits as watch_limits
from ..watch import omissions
from .fallbacks import fallbacks, substitutions
from .outputs import compare_outputs, same_output
from .request import WRAP, CheckRequest
from .rounding import is_rounding, measured_limits_remark, reruns_for, unasked_reruns

ITS_INPUT = "its input"  # what `assert_each` holds an output against
_LEAST_RERUNS = 2  # fewer give no spread

_GPU_RANDOM = (
    "It drew from the GPU's random generator, whose numbers differ between models: draw on the host."
)
_INCONCLUSIVE = "Its output differs, which may be for that reason alone: only that card can tell."
_OWN_LIMITS = 'The code under test set its own limits: noise="rounding" had no baseline to run again.'
_UNSTABLE = (
    "It differs between reruns on one card, so the arch may not be the cause: "
    'if that is meant, pass noise="repeats".'
)


@dataclass
class Findings:
    """What one check found of one call. Its maker fills it in, and nobody changes it afterwards."""

    check: str  # as messages name it: "assert_equivalent()"
    judgements: list[tuple[TargetId, Judgement]] = field(default_factory=list)
    baselines: list[TargetId] = field(default_factory=list)  # those that others were held against
    alone: dict[TargetId, str] = field(default_factory=dict)  # those it had nothing to compare with, and why
    remarks: list[tuple[TargetId, str]] = field(default_factory=list)  # on a likely cause, or a weak pass
    errors: dict[TargetId, str] = field(default_factory=dict)  # runs that only the others show to be wrong
    same_bits: list[list[TargetId]] = field(default_factory=list)  # groups that gave identical output
    unmet: list[str] = field(default_factory=list)  # why the check cannot do what was asked

    def add(self, result: TargetRuns, judgement: Judgement) -> None:
        """Keep a judgement, unless it failed on code that was not the card's and may compute something else.

        Of a target that ended in an error, only a failure is kept: that error may be a known one.
        """
        if judgement.comparison.passed and not result.ok:
            return
        evidence = result.runs[judgement.repeat].evidence
        if not judgement.comparison.passed and evidence and evidence.notes_of(NoteKind.SUBSTITUTED):
            self.remarks.append((result.target, _INCONCLUSIVE))
        else:
            self.judgements.append((result.target, judgement))

    @property
    def differs(self) -> bool:
        return any(not judgement.comparison.passed for _, judgement in self.judgements)


def returned_findings(results: CallResults) -> Findings:
    """The verdicts of the checks that ran in the worker, and were returned."""
    findings = Findings("a check in the worker")
    for result in results.targets:
        for repeat, run in enumerate(result.runs):
            for comparison in _comparisons_in(run.output):
                findings.add(result, Judgement(findings.check, comparison, repeat))
    return findings


def required_findings(results: CallResults) -> Findings:
    """A command that ran to its end has met its `require` patterns. That judges it, if it has no outputs."""
    findings = Findings("require=")
    for result in results.ran:
        if not (result.last.output.files or result.last.output.metrics):
            findings.judgements.append(
                (result.target, Judgement(ITS_INPUT, Comparison("require", "close", "log")))
            )
    return findings


def judge(
    results: CallResults, request: CheckRequest, config: Config, baseline: BaselineChoice | None
) -> Findings:
    """Apply `request` to every target that ran. `baseline` is the one that the user chose, if any."""
    judging = _Judging(results, request, config, baseline)
    methods = {
        "assert_equivalent": judging.equivalent,
        "assert_each": judging.each,
        "assert_repeatable": judging.repeatable,
        "wrap": judging.wrapped,
    }
    with use_outputs(config.outputs):
        methods[request.method]()
    judging.find_causes()
    return judging.findings


class _Judging:
    """The steps of one `judge` call."""

    def __init__(
        self, results: CallResults, request: CheckRequest, config: Config, chosen: BaselineChoice | None
    ) -> None:
        self.findings = Findings(watch_limits.CHECK if request is WRAP else f"{request.method}()")
        self._results, self._ran, self._stopped = results, results.ran, results.stopped
        self._request, self._config, self._chosen = request, config, chosen
        self._options = dict(request.options)
        self._rounding = is_rounding(self._options.get("noise"))

    def each(self) -> None:
        check, args = self._request.check, self._request.args
        for result in self._ran + self._stopped:
            with use_limits(self._config.limits_for(result.target.shown_arch)):
                for repeat, output in result.outputs.items():
                    comparison = verdict_of(check, output, *args, **self._options)
                    self._add(result, Judgement(ITS_INPUT, comparison, repeat))

    def repeatable(self) -> None:
        for result in self._ran:
            # In a sweep, a run is a repeat only of those with the same autotune configs.
            groups: dict[object, list[int]] = {}
            for index, run in enumerate(result.runs):
                groups.setdefault(run.configs, []).append(index)
            if len(groups) == len(result.runs):
                self.findings.alone[result.target] = "it ran once"
            for first, *later in groups.values():
                self._hold(result, result.runs[first].output, "its first run", repeats=later)
        if self._ran and len(self.findings.alone) == len(self._ran):
            # No other machine could supply what is missing, so this is never left for later.
            self.findings.unmet.append("nothing to compare: assert_repeatable() needs repeats=2 or more.")

    def equivalent(self) -> None:
        within = self._options.pop("within", None)
        expected = self._options.pop("expected", ABSENT)
        if self._rounding:
            del self._options["noise"]
        use_reruns = isinstance(self._options.get("noise"), str)
        if use_reruns and (self._options.pop("noise") != "repeats" or expected is not ABSENT):
            raise ValueError(
                'noise= takes a list of reruns, "rounding", or "repeats" when there is a baseline and no expected='
            )
        if expected is not ABSENT:
            for result in self._ran + self._stopped:
                self._hold(result, expected, "expected", noise=self._rounding_reruns(None))
        elif within:
            for arch in dict.fromkeys(result.target.arch for result in self._ran):
                group = [result for result in self._ran + self._stopped if result.target.arch == arch]
                chosen = self._chosen if self._chosen and self._chosen.arch == arch else None
                self._hold_against_baseline(group, chosen, use_reruns)
        elif self._ran:
            self._hold_against_baseline(self._ran + self._stopped, self._chosen, use_reruns)
        self.findings.same_bits = _identical_groups(self._ran)

    def wrapped(self) -> None:
        """Hold the comparisons that a wrapped test made in each run against those of the baseline's first."""
        for device, runs in self._results.idle_devices().items():
            if all(run.status == RunStatus.UNAVAILABLE and not run.skipped for run in runs):
                self.findings.unmet.append(f"no mode ran on {device.label}: {runs[0].reason}")
        leader = self._hold_against_stopped_leader()
        if not self._ran:
            return
        self.findings.errors = fallbacks(self._ran)
        self.findings.remarks += substitutions(self._ran).items()
        # The test may skip on the baseline that was chosen.
        baseline = baseline_of(self._ran, self._chosen) or self._ran[0]
        if baseline.target.stand_in and baseline.target.arch == CPU and not self._chosen:
            baseline = _most_exact(self._ran)
        first, label = baseline.runs[0].output, baseline.target.label
        self._hold(baseline, first, label, repeats=range(1, len(baseline.runs)))
        others = [result for result in self._ran if result is not baseline]
        others += self._stopped
        for result in others:
            self._hold(result, first, label)
        for result in self._ran:
            for repeat, comparison in omissions.compared_nothing(result, baseline):
                self._add(result, Judgement(label, comparison, repeat))
            for remark in omissions.remarks(result, baseline):
                self.findings.remarks.append((result.target, remark))
        for result in others:
            if result is not leader and not observations_agree(first, result.outputs[0]):
                self._doubt_baseline(baseline, result)
        if self.findings.judgements:
            self.findings.baselines.append(baseline.target)

    def _hold_against_stopped_leader(self) -> TargetRuns | None:
        """If the test failed on the usual baseline, that still serves for what it had compared by then.

        Returns that target, or None if the usual baseline passed. With no GPU, no card is the usual one.
        """
        having = [result for result in self._results.targets if result.ok or result in self._stopped]
        leader = baseline_of(having, self._chosen) if self._stopped else None
        if leader is None or leader.ok:
            return None
        if leader.target.stand_in and leader.target.arch == CPU and not self._chosen:
            return None
        for result in having:
            for repeat, output in result.outputs.items():
                comparison = watch_limits.compare(output, leader.outputs[0], leader.target.label)
                if comparison and not comparison.passed:
                    self._add(result, Judgement(leader.target.label, comparison, repeat))
        return leader

    def _doubt_baseline(self, baseline: TargetRuns, better: TargetRuns) -> None:
        """A wrapped test's baseline is only the first that ran, and may be the one with the bug.

        A stand-in may be more exact for a good reason, such as a T4's lack of TF32.
        """
        if self._chosen or baseline.target.is_golden or better.target.stand_in:
            remark = f"{baseline.target.label} is much further from the test's reference than this."
            self.findings.remarks.append((better.target, remark))
        elif not self._failed_runs(baseline):
            self._hold(baseline, better.outputs[0], better.target.label, repeats=[0])

    def _hold_against_baseline(
        self, group: list[TargetRuns], chosen: BaselineChoice | None, use_reruns: bool
    ) -> None:
        baseline = baseline_of([result for result in group if result.ok], chosen)
        if baseline is None:
            self.findings.unmet.append(f"the baseline {chosen} did not run, and no other takes its place.")
            return
        label = baseline.target.label
        first, later = baseline.runs[0].output, range(1, len(baseline.runs))
        same_configs = [index for index in later if baseline.runs[index].configs == baseline.runs[0].configs]
        reruns = [baseline.runs[index].output for index in same_configs] if use_reruns else None
        if reruns is not None and len(reruns) < _LEAST_RERUNS:
            raise ValueError(f'noise="repeats" needs repeats=3 or more, and {label} ran {len(reruns) + 1}')
        others = [result for result in group if result is not baseline]
        own = [index for index in later if not (use_reruns and index in same_configs)]
        if all(result.target.is_golden for result in group) or not (others or own):
            self.findings.alone[baseline.target] = f"only {label} ran"
            return
        self.findings.baselines.append(baseline.target)
        reruns = reruns or self._rounding_reruns(baseline)
        if own:
            self._hold(baseline, first, label, repeats=own, noise=reruns)
        if self._failed_runs(baseline).intersection(same_configs):
            self.findings.remarks.append((baseline.target, _UNSTABLE))
        for result in others:
            self._hold(result, first, label, baseline=baseline, noise=reruns)
        if isinstance(first, CommandResult):
            self._blame_only_the_baseline(baseline, others, same_configs)
        if self.findings.remarks and not self.findings.judgements:
            self.findings.alone[baseline.target] = f"no output could be compared with {label}'s"

    def _blame_only_the_baseline(
        self, baseline: TargetRuns, others: list[TargetRuns], reruns: list[int]
    ) -> None:
        """An output that differs between the baseline's own runs says nothing about any other target."""
        judgements, unsteady = self.findings.judgements, set()
        for index, (target, judgement) in enumerate(judgements):
            if target == baseline.target and judgement.repeat in reruns and not judgement.comparison.passed:
                unsteady |= {leaf.path for leaf in judgement.comparison.leaves() if not leaf.passed}
                judgements[index] = target, replace(judgement, against="its first run")
        for result in others:
            own = [judgement for target, judgement in judgements if target == result.target]
            failed = [leaf for judgement in own for leaf in judgement.comparison.leaves() if not leaf.passed]
            if not failed or not all(leaf.path in unsteady or blames_reruns(leaf) for leaf in failed):
                continue
            if not self._failed_runs(baseline):  # its reruns served as noise, and were not judged
                judgements.append((baseline.target, Judgement("its first run", failed[0], reruns[0])))
            judgements[:] = [entry for entry in judgements if entry[0] != result.target]
            self.findings.alone[result.target] = (
                "the baseline's own reruns differ, so this target is not blamed"
            )

    def _rounding_reruns(self, baseline: TargetRuns | None) -> list[Any] | None:
        """The baseline's; or, with `expected=` or a recorded baseline that has none, the first target's."""
        if not self._rounding:
            return None
        reruns = reruns_for(self._request, self._config, [*filter(None, [baseline]), *self._ran], baseline)
        for result in self._ran:
            if result.target.label == reruns.own_of:
                self.findings.remarks.append((result.target, _OWN_LIMITS))
        return reruns

    def _hold(
        self,
        result: TargetRuns,
        expected: Any,
        against: str,
        *,
        repeats: Sequence[int] | None = None,
        baseline: TargetRuns | None = None,
        noise: Sequence[Any] | None = None,
    ) -> None:
        """Judge a target's runs against one value: those in `repeats`, or else all."""
        limits = self._config.limits_for((baseline or result).target.shown_arch, result.target.shown_arch)
        # A check of the user's own may hold the output against a wider reference that it computes.
        ours = isinstance(self._request.check, Mapping) or known_check(self._request.check) is not None
        with use_limits(limits, baseline=ours and baseline is not None):
            outputs = result.outputs
            for repeat in outputs if repeats is None else repeats:
                output = outputs[repeat]
                if self._request is WRAP:
                    comparison = watch_limits.compare(output, expected, against)
                else:
                    comparison = _compare(self._request.check, output, expected, self._options, noise)
                if comparison and baseline and noise is None:
                    comparison = self._with_reruns(comparison, result, output, baseline)
                if comparison:
                    self._add(result, Judgement(against, comparison, repeat), baseline)

    def _with_reruns(
        self, fixed: Comparison, result: TargetRuns, output: Any, baseline: TargetRuns
    ) -> Comparison:
        """Judge an output that missed the fixed limits again, by the baseline's own rounding."""
        reruns = unasked_reruns(self._request, self._config, baseline, fixed)
        if reruns is None:
            return fixed
        measured = (
            _compare(self._request.check, output, baseline.runs[0].output, self._options, reruns) or fixed
        )
        if measured.passed:
            self.findings.remarks.append((result.target, measured_limits_remark(measured, baseline)))
        return measured

    def _add(self, result: TargetRuns, judgement: Judgement, baseline: TargetRuns | None = None) -> None:
        if baseline is None:
            named = [each for each in self._results.targets if each.target.label == judgement.against]
            baseline = named[0] if named else None
        runs = [result.runs[judgement.repeat], *(baseline.runs[:1] if baseline else ())]
        # One model draws the same numbers in every mode, and as every stand-in.
        same_model = baseline is not None and baseline.target.device == result.target.device
        if any(run.drew_gpu_random for run in runs) and not (judgement.comparison.passed or same_model):
            self.findings.remarks.append((result.target, _GPU_RANDOM))
        self.findings.add(result, judgement)

    def _failed_runs(self, result: TargetRuns) -> set[int]:
        own = [judgement for target, judgement in self.findings.judgements if target == result.target]
        return {judgement.repeat for judgement in own if not judgement.comparison.passed}

    def find_causes(self) -> None:
        """Remark on what the runs themselves show of each difference."""
        if not self.findings.differs:
            return
        baselines = [result for result in self._ran if result.target in self.findings.baselines]
        for result in self._ran:
            failed = self._failed_runs(result)
            causes = explain_difference(result, failed, baselines)
            if causes and (result.target, _UNSTABLE) in self.findings.remarks:
                self.findings.remarks.remove((result.target, _UNSTABLE))
            if not causes and 0 < len(failed) < len(result.runs) and _can_look_for_races(result.target):
                causes = [LOOKS_LIKE_A_RACE]
            self.findings.remarks += [(result.target, cause) for cause in causes]


def _can_look_for_races(target: TargetId) -> bool:
    return cuda_arch(target.arch) is not None and target.mode != "races"


def observations_agree(output: Observations, baseline: Observations) -> bool:
    """Whether one run of a wrapped test would pass with the other as its baseline."""
    if output.items == baseline.items:
        return True
    comparison = watch_limits.compare(output, baseline, "")
    return comparison is None or comparison.passed


def _most_exact(stand_ins: list[TargetRuns]) -> TargetRuns:
    """The baseline of a wrapped test where no GPU ran it, so that no card is known to be right.

    It is one that ran all its kernels in the interpreter, and did not fall back to PyTorch. A T4 is the last choice:
    it lacks bfloat16, so suites give it float32.
    """
    whole = [result for result in stand_ins if not garbage_in(result.runs[0])] or stand_ins
    whole = [result for result in whole if (result.last.evidence or Evidence()).card_kernels] or whole
    best, *others = [result for result in whole if result.target.stand_in != "sm75"] or whole
    for other in others:
        if not observations_agree(best.runs[0].output, other.runs[0].output):
            best = other
    return best


def baseline_of(group: list[TargetRuns], chosen: BaselineChoice | None) -> TargetRuns | None:
    """The one that was chosen, which is never replaced; else the first that ran."""
    if chosen is None:
        return group[0]
    matches = [result for result in group if result.target.is_named(str(chosen))]
    return min(matches, key=lambda result: result.target.label != str(chosen), default=None)


def _compare(
    check: Any, actual: Any, expected: Any, options: Mapping[str, Any], noise: Sequence[Any] | None
) -> Comparison | None:
    """A returned `Comparison` is a verdict already, so only what is beside it is compared. None if nothing is."""
    ours, theirs = without(actual, Comparison), without(expected, Comparison)
    if ours is not ABSENT and theirs is not ABSENT:
        return compare_outputs(check, ours, theirs, options, noise)
    # A check that fails in the worker ends the function, and its `Comparison` is then the whole output.
    if ours is theirs or not all(item.passed for item in _comparisons_in((actual, expected))):
        return None
    finding = (
        "nothing was compared: one side is only a Comparison. Return the value beside it, or drop expected=."
    )
    return Comparison("a check in the worker", "differs", findings=(finding,))


def _comparisons_in(output: Any) -> list[Comparison]:
    return [leaf for _, leaf in leaves(output, Comparison) if isinstance(leaf, Comparison)]


def _identical_groups(ran: list[TargetRuns]) -> list[list[TargetId]]:
    groups: list[list[TargetRuns]] = []
    for result in ran:
        for group in groups:
            if same_output(group[0].runs[0].output, result.runs[0].output):
                group.append(result)
                break
        else:
            groups.append([result])
    return [[result.target for result in group] for group in groups]
