"""Takes one failure from its reruns to the launch that is to blame."""

import shutil
from dataclasses import replace
from pathlib import Path

from ..execution.executor import Executor
from ..judging.outcome import CallLog
from ..model.states import RunStatus
from ..report.model import Located, Symptom
from ..tracing.records import TracedLaunch
from . import confirming, wording
from .confirming import SavedRun
from .failures import Failure, Side, failure_in
from .flow import Flow
from .origins import origin_of
from .repro import Repro, ReproCheck, offer
from .reruns import Repeatable, Reruns, TracedRun
from .suspects import Suspect, find_suspects, rounding_limit
from .wording import Describer

# A rerun's time is limited, since waiting for a launch stops kernels that wait for one another.
_SPARE_SECONDS = 120.0  # for tuning and compiling again; half of it where the test timed out before
_SLOWDOWN = 20  # times what the call took
_LEAST_HANG = 5.0  # seconds that one launch must have run
_SURE_JUMP = 10  # times what rounding explains


class Locator:
    """Locates a session's first `most` distinct failures, and writes scripts for them under `repro` if it is given."""

    def __init__(self, most: int, repro: Path | None, root: Path) -> None:
        self._most, self._repro, self._root = most, repro, root
        self._located: set[tuple[str, Symptom]] = set()
        self._kept: list[Executor] = []

    def locate(self, test_id: str, log: CallLog, call: Repeatable, executor: Executor) -> None:
        """Add the launch at which a call's failure starts to its log, unless one like it has been located."""
        failure = failure_in(log)
        if failure is None or len(self._located) >= self._most:
            return
        likeness = test_id.partition("[")[0], failure.symptom
        job = call.job.again()
        if job is None or likeness in self._located:
            return
        self._located.add(likeness)
        policy = replace(call.policy, timeout=min(call.policy.timeout, _time_allowed(failure, log)))
        own = executor.with_own_workers()
        waits = failure.symptom in (Symptom.FAULT, Symptom.HANG)
        reruns = Reruns(own, Repeatable(job, call.targets, policy), own.scratch.folder("locate"), waits=waits)
        try:
            located = _Search(failure, reruns, self._root, self._repro, test_id).result()
        except Exception as error:  # the test has failed already, and nothing here may change that
            located = wording.unknown(f"locating it failed: {type(error).__name__}: {error}")
        finally:
            shutil.rmtree(reruns.folder, ignore_errors=True)
            if job.shares_files:  # its teardown could remove what the other workers' fixtures still need
                self._kept.append(own)
            else:
                own.pool.close()
        log.located[failure.failing.target] = located

    def close(self) -> None:
        while self._kept:
            self._kept.pop().pool.close()


def _time_allowed(failure: Failure, log: CallLog) -> float:
    usual = max((result.last.seconds for result in log.results.targets), default=0.0)
    spare = _SPARE_SECONDS / 2 if failure.symptom == Symptom.HANG else _SPARE_SECONDS
    return spare + _SLOWDOWN * usual


class _Search:
    """The search for one failure's launch."""

    def __init__(
        self, failure: Failure, reruns: Reruns, root: Path, repro: Path | None, test_id: str
    ) -> None:
        self._failure, self._reruns = failure, reruns
        self._root, self._repro, self._test_id = root, repro, test_id

    def result(self) -> Located:
        failure, theirs = self._failure, None
        if failure.baseline:
            ours, theirs = self._reruns.run_both(failure.failing, failure.baseline)
        else:
            ours = self._reruns.run(failure.failing)
        if failure.failing.run.failed and ours.run.status == RunStatus.OK:
            return wording.hidden()
        if ours.run.timed_out and failure.symptom != Symptom.HANG:
            return wording.unknown(
                f"under tracing, it did not end in {self._reruns.call.policy.timeout:.0f} s."
            )
        located = self._unfinished(ours) if self._reruns.waits else None
        if located is None and failure.symptom == Symptom.NAN:
            located = self._nan(ours)
        if located is None and failure.baseline and theirs:
            located = self._difference(ours, theirs, failure.baseline)
        located = located or wording.unknown("no traced launch is seen to cause it.")
        stopped = ours.trace.stopped or (theirs.trace.stopped if theirs else "")
        if stopped and not located.kernel:
            return wording.unknown(f"no launch was found, since {stopped}.")
        return located

    def _unfinished(self, ours: TracedRun) -> Located | None:
        """The launch that faulted, or that never returned."""
        describer = Describer(self._root, ours.trace)
        launches = [launch for launch in ours.trace.launches if not launch.site.is_read]
        if not launches or ours.trace.stopped:
            return None
        last = launches[-1]
        if last.ended and last.ended.fault:
            return self._with_repro_of(last, describer.fault(last, last.ended.fault))
        if last.ended:
            return None
        if not ours.run.timed_out:
            return describer.fault(last, "")
        seconds = ours.ended_at - last.began.time
        if seconds < min(_LEAST_HANG, self._reruns.call.policy.timeout / 2):
            return None
        return describer.hang(last, seconds)

    def _nan(self, ours: TracedRun) -> Located | None:
        flow, describer = Flow(ours.trace, {}), Describer(self._root, ours.trace)
        origin = origin_of("nans", flow)
        if origin:
            return self._with_repro_of(origin[0], describer.nan(*origin, flow))
        origin = origin_of("unwritten", flow)
        return describer.unwritten(*origin) if origin else None

    def _difference(self, ours: TracedRun, theirs: TracedRun, baseline: Side) -> Located:
        failing, call = self._failure.failing, self._reruns.call
        against = baseline.target.label
        if baseline.target == failing.target:
            against = "its first run"
        for traced, whose in ((theirs, against), (ours, "" if failing.run.failed else "it")):
            if whose and traced.run.status != RunStatus.OK:
                return wording.unknown(f"under tracing, {whose} did not run to its end: {traced.run.reason}")
        flow, their_flow = Flow.both(ours.trace, theirs.trace)
        describer = Describer(self._root, ours.trace, against)
        suspects = find_suspects(flow, their_flow, raised=ours.run.failed)
        located = self._confirmed(suspects, flow, baseline, describer) if suspects else None
        if located:
            return located
        recurred = ours.run.failed or not call.job.agreement(call.policy)(ours.run.output, theirs.run.output)
        for suspect in suspects:
            if recurred and _is_beyond_doubt(suspect, flow):
                located = describer.difference(suspect, suspect.names[0], None, flow)
                if located.kernel:
                    located.differences.append("It did not differ in a second rerun, so it may have a race.")
                return located
        origin = origin_of("unwritten", flow)  # on both sides, or it would have differed
        if origin and recurred:
            return describer.unwritten(*origin)
        return describer.nothing_blamed(flow, recurred=recurred)

    def _confirmed(
        self, suspects: list[Suspect], flow: Flow, baseline: Side, describer: Describer
    ) -> Located | None:
        own = list(dict.fromkeys(launch for suspect in suspects for launch in suspect.saved))
        partners = [flow.partners[launch] for launch in own if launch in flow.partners]
        rerun = self._reruns.run(baseline, is_baseline=True, plan=confirming.captures(partners))
        theirs = SavedRun(rerun.trace, partners, rerun.pattern)
        rerun = self._reruns.run(
            self._failure.failing, plan=confirming.fed_captures(own, suspects, flow, theirs)
        )
        ours = SavedRun(rerun.trace, own, rerun.pattern)
        culprit = confirming.find_culprit(suspects, flow, ours, theirs)
        if culprit is None:
            return None
        suspect = culprit.suspect
        located = describer.difference(suspect, culprit.output, culprit.comparison, flow)
        check = ReproCheck(suspect.seen_at, suspect.moment, culprit.output, culprit)
        return self._offering(located, Repro(suspect.stretch, ours, flow, check))

    def _with_repro_of(self, launch: TracedLaunch, located: Located) -> Located:
        """For a fault or a NaN, the launch's inputs are saved only if a script is wanted."""
        if self._repro is None:
            return located
        rerun = self._reruns.run(self._failure.failing, plan=confirming.captures([launch]))
        check = ReproCheck(launch, "after", located.output) if located.output else None
        return self._offering(
            located, Repro([launch], SavedRun(rerun.trace, [launch], rerun.pattern), None, check)
        )

    def _offering(self, located: Located, repro: Repro) -> Located:
        if self._repro and located.kernel:
            offer(repro, located, self._reruns, self._failure.failing, self._repro, self._test_id)
        return located


def _is_beyond_doubt(suspect: Suspect, flow: Flow) -> bool:
    """Whether the first rerun alone shows it: one launch had the very same inputs, and gave quite another output."""
    launch = suspect.seen_at
    has_same_inputs = all(flow.input_errors[launch, name] == 0 for name in launch.before)
    is_large = suspect.error > _SURE_JUMP * max(suspect.limit, rounding_limit("tf32"))
    return suspect.stretch == [launch] and has_same_inputs and is_large
