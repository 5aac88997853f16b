"""Puts what was found into sentences."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..compare.result import Comparison, figure
from ..report.model import Located, Symptom
from ..tracing.records import RunTrace, SourceLine, TracedLaunch
from ..tracing.sketches import Sketch
from .flow import Flow, Port
from .suspects import Suspect

_MOST_DIFFERENCES = 8
_MOST_LISTED = 12  # launches of a stretch
_SURE_CHANGE = 100  # times. Two estimates of one error are much closer than this.
_RANDOM = re.compile(
    r"aten\._?(rand(n|int|perm)?(_like)?|random|uniform|(log_)?normal|bernoulli|binomial|multinomial|poisson"
    r"|exponential|cauchy|geometric|standard_gamma|sample_dirichlet|native_dropout)_?"
)


class Describer:
    """Describes the launches of one failing run. `against` is what its baseline is called, if it has one."""

    def __init__(self, root: Path, trace: RunTrace, against: str = "") -> None:
        self._root, self._trace, self._against = root, trace, against

    def fault(self, launch: TracedLaunch, error: str) -> Located:
        ending = f"the GPU faulted with {error}" if error else "the process ended"
        return self._blaming(Symptom.FAULT, launch, f"{self._numbered(launch)} was running when {ending}.")

    def hang(self, launch: TracedLaunch, seconds: float) -> Located:
        summary = f"{self._numbered(launch)} was still running after {seconds:.0f} s."
        return self._blaming(Symptom.HANG, launch, summary)

    def nan(self, launch: TracedLaunch, output: str, flow: Flow) -> Located:
        argument = launch.after[output]
        count = f"{Sketch.of(argument.sketch).nans:,} of {argument.buffer.size:,} elements"
        summary = f"{self._numbered(launch)} makes the first NaN, in {count} of its output `{output}`."
        located = self._blaming(Symptom.NAN, launch, summary)
        located.output = output
        for name, given in launch.before.items():
            sketch = Sketch.of(given.sketch) if given.sketch else None
            if sketch and sketch.nans:
                located.differences.append(
                    f"Its input `{name}` held NaN already, from code that is not traced."
                )
            elif sketch and sketch.infinities:
                located.differences.append(f"Its input `{name}` holds an infinity.")
            elif sketch and 0 < sketch.unwritten < given.buffer.size:
                writers = self._listed([producer for producer, _ in flow.producers[launch, name]])
                left = f"{sketch.unwritten:,} elements of its input `{name}` unwritten"
                located.differences.append(
                    f"{' and '.join(writers) or 'Code that is not traced'} left {left}."
                )
        return located

    def unwritten(self, launch: TracedLaunch, output: str) -> Located:
        argument = launch.after[output]
        count = f"{Sketch.of(argument.sketch).unwritten:,} of {argument.buffer.size:,} elements"
        summary = f"{self._numbered(launch)} leaves {count} of its output `{output}` unwritten, and a check reads them."
        located = self._blaming(Symptom.NAN, launch, summary)
        located.output = output
        return located

    def difference(self, suspect: Suspect, output: str, comparison: Comparison | None, flow: Flow) -> Located:
        ours, theirs = _telling(suspect.stretch), _telling(suspect.baseline_stretch)
        size = _size_of(comparison) if comparison else f" (rel L2 about {figure(suspect.error)})"
        blamed = _blamed(ours or theirs)
        if suspect.moment == "before" and ours:
            output = _name_in(ours[-1], (suspect.seen_at, output), flow)
        if len(ours) == 1 and _draws_alike(blamed, flow):
            return unknown(
                f"{self._numbered(blamed)} draws other random numbers than on {self._against}, so nothing after it "
                "can be compared. Seed its generator, or draw the numbers on the host: a GPU's depend on its size."
            )
        agree = f"whose inputs agree with {self._against}"
        if not ours:
            summary = (
                f"it does not launch {self._named(blamed)}, as {self._against} does, "
                f"and `{output}` then differs where {self._named(suspect.seen_at)} reads it{size}."
            )
        elif len(ours) == 1:
            summary = (
                f"{self._numbered(blamed)} is the first {agree} and whose output `{output}` does not{size}."
            )
        else:
            summary = (
                f"launches {ours[0].number:,} to {ours[-1].number:,} of {self._trace.count:,}, "
                f"from {self._named(ours[0])} to {self._named(ours[-1])}, are the first stretch {agree} "
                f"and whose output `{output}` does not{size}. What passes between them cannot be compared."
            )
        located = self._blaming(Symptom.DIFFERS, blamed, summary)
        located.output, located.against, located.comparison = output, self._against, comparison
        if not ours:
            located.number = suspect.seen_at.number
        if len(ours) > 1:
            located.stretch = self._listed(ours)
        located.differences += self._parting(suspect, flow)
        for launch in ours:
            if launch in flow.partners:
                owner = "Its" if len(ours) == 1 else f"{launch.site.kernel}'s"
                located.differences += self._unlike(owner, launch, flow.partners[launch])
        del located.differences[_MOST_DIFFERENCES:]
        return located

    def nothing_blamed(self, flow: Flow, *, recurred: bool) -> Located:
        """What to say when no launch is wrong. `recurred` says that the traced run is known to have failed."""
        for launch in flow.trace.launches:
            for name in launch.before:
                if _was_overwritten((launch, name), flow):
                    return self._untraced(
                        launch, name, "A traced launch made it, and it was changed afterwards"
                    )
        for launch in flow.trace.launches:
            for name in launch.before:
                is_given = not (
                    launch.site.is_read or flow.producers[launch, name] or name in flow.outputs[launch]
                )
                if is_given and flow.input_errors[launch, name]:
                    return self._untraced(launch, name, "No traced launch made it")
            if any(
                flow.output_errors[launch, name] and flow.consumers[launch, name]
                for name in flow.outputs[launch]
            ):
                summary = (
                    f"no launch that leads to a result is seen to differ from {self._against} by more than rounding, "
                    f"given the same inputs. The first to differ at all is {self._numbered(launch).removesuffix(',')}. "
                    "Rounding may grow from there, or the test's limit may be tighter than rounding"
                )
                summary += "." if recurred else ", or tracing may hide the failure."
                return Located(Symptom.ROUNDING, summary, against=self._against)
        if not recurred:
            return hidden()
        return unknown(
            f"every traced launch agrees with {self._against}, so the cause is in code that is not traced."
        )

    def _untraced(self, launch: TracedLaunch, name: str, origin: str) -> Located:
        reader = self._numbered(launch).removesuffix(",")
        return unknown(
            f"the first difference from {self._against} is in `{name}` as it enters {reader}. "
            f"{origin}: look at code on the host, a CUDA graph, or a stray write."
        )

    def _blaming(self, symptom: Symptom, launch: TracedLaunch, summary: str) -> Located:
        site = launch.site
        place = site.defined if site.defined.file else site.called
        located = Located(symptom, summary, site.kernel, self._path(place), place.line, launch.number)
        located.launches = self._trace.count
        if site.defined.file and site.stack:
            located.differences.append(f"It is launched at {self._line(site.called)}.")
        if symptom != Symptom.DIFFERS and "grid" in launch.facts:
            located.differences.append(f"Its grid is {launch.facts['grid']}.")
        return located

    def _parting(self, suspect: Suspect, flow: Flow) -> list[str]:
        """What the baseline launches instead, and the branch at which the two went different ways."""
        paired = {flow.partners.get(launch) for launch in suspect.stretch}
        ours = [launch for launch in _telling(suspect.stretch) if launch not in flow.partners]
        theirs = [launch for launch in _telling(suspect.baseline_stretch) if launch not in paired]
        if not ours:
            return []
        if not theirs:
            return [f"{self._against} does not launch {', '.join(self._listed(ours))}."]
        sentences = [f"In its place, {self._against} launches {', '.join(self._listed(theirs))}."]
        lines = {(place.file, place.function): place for place in reversed(theirs[0].site.stack)}
        for place in ours[0].site.stack:
            other = lines.get((place.file, place.function))
            if other and other != place:
                way = f"this goes through {self._line(place)}, and {self._against} through line {other.line}"
                return [*sentences, f"They part in {place.function}: {way}."]
        return sentences

    def _unlike(self, owner: str, ours: TracedLaunch, theirs: TracedLaunch) -> list[str]:
        own, other = _facts(ours), _facts(theirs)
        return [
            f"{owner} {name} is {own.get(name, 'not given')}, and on {self._against} {other.get(name, 'not given')}."
            for name in own | other
            if own.get(name) != other.get(name)
        ]

    def _numbered(self, launch: TracedLaunch) -> str:
        """Such as "launch 3 of 7, row_sum (norm.py:22),". A run that was cut short has no total."""
        is_whole = launch.ended and not launch.ended.fault
        total = f" of {self._trace.count:,}" if is_whole else ""
        return f"launch {launch.number:,}{total}, {self._named(launch)},"

    def _named(self, launch: TracedLaunch) -> str:
        site = launch.site
        place = site.defined if site.defined.file else site.called
        details = [f"in {site.backward_of}"] if site.backward_of else []
        if place.file:
            details.append(f"from {self._line(place)}" if site.backward_of else self._line(place))
        return f"{site.kernel} ({', '.join(details)})" if details else site.kernel

    def _listed(self, launches: Sequence[TracedLaunch]) -> list[str]:
        names = list(dict.fromkeys(map(self._named, launches)))
        if len(names) > _MOST_LISTED:
            names[_MOST_LISTED:] = [f"and {len(names) - _MOST_LISTED:,} more"]
        return names

    def _line(self, place: SourceLine) -> str:
        return f"{self._path(place)}:{place.line}"

    def _path(self, place: SourceLine) -> str:
        return place.file.removeprefix(f"{self._root}{os.sep}")


def hidden() -> Located:
    return Located(
        Symptom.HIDDEN,
        "the failure did not happen again under tracing. That runs the test alone in a new process, and changes "
        "the timing: suspect a race, an autotuner's choice, or state that an earlier test left. "
        "--gpuequiv-modes=races looks for races.",
    )


def unknown(why: str) -> Located:
    return Located(Symptom.UNKNOWN, why)


def _draws_alike(launch: TracedLaunch, flow: Flow) -> bool:
    """Whether it is a random operator with the same arguments on both sides. Its generator's state is not traced."""
    partner = flow.partners.get(launch)
    return bool(partner and _RANDOM.fullmatch(launch.site.kernel) and _facts(launch) == _facts(partner))


def _was_overwritten(read: Port, flow: Flow) -> bool:
    """Whether an input is far more wrong than it was when a launch wrote the whole of it."""
    buffer, error = read[0].before[read[1]].buffer, flow.input_errors[read]
    if not error or len(flow.producers[read]) != 1:
        return False
    ((writer, name),) = flow.producers[read]
    written, error_then = writer.after[name].buffer, flow.output_errors[writer, name]
    if error_then is None or (written.span, written.size, written.dtype) != (
        buffer.span,
        buffer.size,
        buffer.dtype,
    ):
        return False
    return error > _SURE_CHANGE * error_then


def _telling(stretch: Sequence[TracedLaunch]) -> list[TracedLaunch]:
    """A stretch without the operators that only make its buffers, such as `zeros`."""
    return [launch for launch in stretch if launch.before] or list(stretch)


def _blamed(stretch: Sequence[TracedLaunch]) -> TracedLaunch:
    """The first kernel that is not one of PyTorch's operators, or else the first."""
    return min(stretch, key=lambda launch: launch.site.kernel.startswith("aten."))


def _name_in(producer: TracedLaunch, read: tuple[TracedLaunch, str], flow: Flow) -> str:
    """What the launch that wrote an input calls it."""
    return next((name for launch, name in flow.producers[read] if launch is producer), read[1])


def _facts(launch: TracedLaunch) -> dict[str, str]:
    facts = {name if name == "grid" else f"`{name}`": value for name, value in launch.facts.items()}
    for name, argument in (launch.before | launch.after).items():
        if argument.buffer.dtype:
            shape = "×".join(map(str, argument.buffer.shape)) or "scalar"
            facts[f"`{name}`"] = f"{argument.buffer.dtype} {shape}"
    return facts


def _size_of(comparison: Comparison) -> str:
    for measure in comparison.measures:
        if not measure.passed:
            return f" ({measure.name} {figure(measure.observed)})"
    return ""
