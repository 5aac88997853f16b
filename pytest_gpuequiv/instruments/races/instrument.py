"""Makes the runs of the mode `races`, and finds which delays a failure depends on."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...hardware.binaries.names import plain_name
from ...model.events import Cause, Event, Note, NoteKind
from ...model.results import Run, TargetRuns
from ...model.states import RunStatus
from ...model.targets import Changes, InstrumentSettings, Target
from ..attempts import Attempts, may_be_a_race
from ..base import Instrument

_LAST_KEY = 2**31 - 1
_KERNELS_SHOWN = 4
_TRIES = 2  # of a rerun that passes: the host's own timing, and other work on the GPU, can undo a delay
_NOT_REPEATABLE = (
    "it fails again with no delays: suspect a race that needs none, or state that a run leaves behind."
)
_ONLY_ONCE = (
    "it went wrong once under delays (mode races, seed {}), and not in reruns with the same: "
    "suspect a rare race, or something outside the test."
)
# Each way to disturb a run, with what a failure under it alone means.
_FINDINGS = {
    "shared": "{} reads shared memory that it has not written: it goes wrong when that starts as garbage",
    "streams": "{} has a race between streams: it goes wrong when its stream is held back",
    "blocks": "{} has a race between blocks: it goes wrong when they start in another order",
    "warps": "{} has a race between warps: it goes wrong when they do not keep step",
}


@dataclass(frozen=True)
class StreamUsed(Event):
    """The first launch or copy on a stream. `place` counts the streams before it."""

    place: int


@dataclass(frozen=True)
class Disturbed(Event):
    """What was done to a kernel's launches. Its `key` is a hash of its name, by which a run can choose it.

    A plain run sends these too, for the kernels that could be disturbed. Those include what `torch.compile` makes.
    """

    kernel: str
    key: int
    is_users: bool
    has_delays: bool
    is_held_back: bool


@dataclass(frozen=True)
class DelaysRefused(Event):
    """The driver did not load or launch a kernel that had been rewritten, as when it needs more registers."""

    kernel: str


class Races(Instrument):
    """It makes a plain run, and then a disturbed run for each of two seeds; with repeats, for more seeds.

    A run's settings are its `seed`, a switch for each way to disturb it, and the range of the kernels' keys.
    """

    name = "races"
    is_mode = True
    starts_plain = True
    patches = (("cupy", "pytest_gpuequiv.frameworks.cupy.rewriting:keep_ptx"),)

    def environment(self, target: Target, inherited: Mapping[str, str], scratch: Path) -> Changes:
        return {"TRITON_DISABLE_LINE_INFO": None}  # without it, a cubin does not hold its PTX

    def runs(self, attempts: Attempts) -> list[Run]:
        runs = list(attempts.plain) or attempts.repeated({"races": {}})
        if runs[-1].status != RunStatus.OK:
            return runs
        plain = runs[0]
        streams = len(plain.events_of(StreamUsed))
        if streams < 2 and not plain.events_of(Disturbed):
            return runs  # there is nothing to delay
        has_cause = False
        for seed in range(1, 2 * attempts.repeats + 1):
            settings = {"seed": seed, "first_key": 0, "last_key": _LAST_KEY}
            settings |= {"shared": 1, "streams": streams if streams > 1 else 0, "blocks": 1, "warps": 1}
            run = _disturbed(attempts, settings)
            if not has_cause and not run.timed_out and _goes_wrong(attempts, run, plain):
                has_cause = True
                run = _with_cause(run, _cause(attempts, settings, plain, run))
            runs.append(run)
            if run.status != RunStatus.OK:
                return runs
        runs[-1] = runs[-1].with_remarks(_undelayed(runs[-1]))
        return runs

    def lacks(self, runs: Sequence[Run]) -> str:
        kernels = [kernel for run in runs for kernel in run.events_of(Disturbed)]
        if any(kernel.has_delays or kernel.is_held_back for kernel in kernels):
            return ""
        if any(run.notes_of(NoteKind.RACE) for run in runs):
            return ""
        return _undelayed(runs[-1]) or "it launched no kernel of your own, and used one stream."

    def explain(self, run: Run, target: Target) -> Run:
        refused = run.events_of(DelaysRefused)
        if not refused:
            return run
        reason = f"the driver refused {plain_name(refused[0].kernel)} once delays had been added to it."
        return replace(run, status=RunStatus.UNAVAILABLE, reason=reason, output=None, skipped=True)

    def explain_difference(
        self, result: TargetRuns, failed: Collection[int], baselines: Sequence[TargetRuns]
    ) -> str:
        evidence = [result.runs[index].evidence for index in sorted(failed)]
        notes = [note for each in evidence if each for note in each.notes_of(NoteKind.RACE)]
        return notes[0].text if notes else ""


def _disturbed(attempts: Attempts, settings: InstrumentSettings) -> Run:
    """If poison waited for a stream that is held back, the others would never get ahead of it."""
    return attempts.once({"races": settings, "poison": {"never_waits": settings["streams"]}})


def _goes_wrong(attempts: Attempts, run: Run, plain: Run) -> bool:
    if run.status == RunStatus.OK:
        return not attempts.agree(run.output, plain.output)
    return may_be_a_race(run)


def _cause(attempts: Attempts, settings: dict[str, int], plain: Run, wrong: Run) -> str:
    """Tries each way to disturb the run alone, and then halves the kernels until one is left."""

    def failure(changes: InstrumentSettings) -> Run | None:
        run = _disturbed(attempts, {**settings, **changes})
        return run if _goes_wrong(attempts, run, plain) else None

    none = dict.fromkeys(_FINDINGS, 0)
    if failure(none):
        return _NOT_REPEATABLE if wrong.failed else ""
    finding, chosen = "{} has a race: it goes wrong under delays", {}
    for way, text in [*_FINDINGS.items()] * _TRIES:
        if not settings[way]:
            continue
        alone = failure(none | {way: settings[way]})
        if alone:
            finding, chosen, wrong = text, none | {way: settings[way]}, alone
            break
    if not chosen and not any(failure({}) for _ in range(_TRIES)):
        return _ONLY_ONCE.format(settings["seed"])

    disturbed = wrong.events_of(Disturbed)
    if chosen.get("streams"):
        disturbed = [kernel for kernel in disturbed if kernel.is_held_back]
    names = {kernel.key: plain_name(kernel.kernel) for kernel in disturbed}
    keys = sorted(names)
    while len(keys) > 1:
        halves = keys[: len(keys) // 2], keys[len(keys) // 2 :]
        for half in halves * _TRIES:
            if failure(chosen | {"first_key": half[0], "last_key": half[-1]}):
                keys = half
                break
        else:
            break
    suspects = _listed([names[key] for key in keys], " or ") or "a kernel"
    return f"{finding.format(suspects)} (mode races, seed {settings['seed']})."


def _with_cause(run: Run, cause: str) -> Run:
    """A run that is ok keeps the cause in a note, since only the judge knows whether its output fails."""
    if not cause or run.evidence is None:
        return run
    if run.status != RunStatus.OK:
        reason = f"{cause} The run failed: {run.reason}"
        return replace(run.with_events(Cause(run.status, reason)), reason=reason)
    notes = (*run.evidence.notes, Note(NoteKind.RACE, "", cause))
    return replace(run, evidence=replace(run.evidence, notes=notes))


def _undelayed(run: Run) -> str:
    kernels = [each.kernel for each in run.events_of(Disturbed) if each.is_users and not each.has_delays]
    if not kernels:
        return ""
    return (
        f"the blocks and warps of {_listed([plain_name(kernel) for kernel in kernels], ', ')} were not delayed: "
        "that needs PTX for the arch that runs, which this driver can compile."
    )


def _listed(names: list[str], separator: str) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - _KERNELS_SHOWN} more" if len(names) > _KERNELS_SHOWN else ""
    return separator.join(names[:_KERNELS_SHOWN]) + more
