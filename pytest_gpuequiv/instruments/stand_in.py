"""A stand-in: this GPU poses as another card, and runs that card's code where it can.

stand_in.c and the frameworks' patches send notes. This file says what they mean for a run: an error that the card
would have had, or code that did not run.
"""

import os
from dataclasses import asdict, replace
from pathlib import Path

from ..hardware.binaries import summarise
from ..model.cards import Card
from ..model.events import Note, NoteKind
from ..model.evidence import Evidence
from ..model.results import Run
from ..model.states import RunStatus
from ..model.targets import Changes, InstrumentSettings, Target, Variation
from .base import Instrument

_FRAMEWORKS = "pytest_gpuequiv.frameworks"
_NOTES_SHOWN = 3


class StandIn(Instrument):
    """It is on in any target that has a card."""

    name = "stand_in"
    patches = (
        ("torch", f"{_FRAMEWORKS}.torch.pose:install"),
        ("triton", f"{_FRAMEWORKS}.triton.entry:compile_for_card"),
        ("cupy", f"{_FRAMEWORKS}.cupy.pose:install"),
        ("cupy", f"{_FRAMEWORKS}.cupy.compiling:compile_for_card"),
        ("numba.cuda", f"{_FRAMEWORKS}.numba.pose:install"),
    )

    def is_asked_for(self, target: Target, variation: Variation) -> bool:
        return target.card is not None

    def settings(self, target: Target) -> InstrumentSettings:
        assert target.card
        return asdict(target.card) | {"shared_memory_per_sm": target.card.shared_memory_per_sm}

    def environment(self, target: Target, scratch: Path) -> Changes:
        return {"CUDA_CACHE_PATH": str(scratch / "jit-cache")}

    def explain(self, run: Run, target: Target) -> Run:
        if target.card is None or run.evidence is None:
            return run
        return _judged_as(target.card, replace(run, evidence=_with_gaps_noted(run.evidence)))


def _with_gaps_noted(evidence: Evidence) -> Evidence:
    """The evidence, saying what a stand-in could not see or could not know."""
    notes = []
    for note in evidence.notes:
        if note.kind == NoteKind.NO_IMAGE and _is_built_on_demand(Path(note.text)):
            why = f"PyTorch builds {os.path.basename(note.text)} for the GPU that it finds"
            note = Note(
                NoteKind.SUBSTITUTED, note.subject, f"{why}; set TORCH_CUDA_ARCH_LIST to build for others too"
            )
        notes.append(note)
    if evidence.gap:
        notes.append(Note(NoteKind.UNEXERCISED, "CUDA C++ code", f"it could not be watched ({evidence.gap})"))
    return replace(evidence, notes=tuple(notes))


def _is_built_on_demand(library: Path) -> bool:
    """As by `load_inline`, which would have built for the other card on that card."""
    by_ninja = (library.parent / "build.ninja").exists() and not (library.parent / "CMakeCache.txt").exists()
    return by_ninja and not os.environ.get("TORCH_CUDA_ARCH_LIST")


def _judged_as(card: Card, run: Run) -> Run:
    """The run as it would have ended on the card, if the notes decide that."""
    evidence = run.evidence or Evidence()
    problems = [f"{note.subject} {note.text}" for note in evidence.notes_of(NoteKind.LIMIT)]
    problems += [_no_image(note, card) for note in evidence.notes_of(NoteKind.NO_IMAGE)]
    if run.status == RunStatus.ERROR:
        problems += [f"{note.subject} {note.text}" for note in evidence.notes_of(NoteKind.REFUSED)]
    if problems:
        reason = f"on {card.title}, {'; '.join(list(dict.fromkeys(problems))[:_NOTES_SHOWN])}."
        return replace(run, status=RunStatus.ERROR, reason=reason, output=None)
    if evidence.notes_of(NoteKind.SUBSTITUTED) and (run.status == RunStatus.ERROR or evidence.load_errors):
        ending = run.reason.rstrip(".") or "a kernel did not load"
        reason = f"{unexercised(evidence)} The run then failed ({ending}), which says nothing of that card."
        return replace(run, status=RunStatus.COMPILES, reason=reason, output=None)
    return run


def _no_image(note: Note, card: Card) -> str:
    return (
        f"{note.subject} has no image for {card.arch} ({os.path.basename(note.text)}: {summarise(note.text)}). "
        f"Build it with -gencode=arch=compute_{card.number},code=[sm_{card.number},compute_{card.number}]"
    )


def unexercised(evidence: Evidence) -> str:
    """Which of the card's code did not run, and why; empty if it all did."""
    subjects: dict[str, list[str]] = {}
    for note in evidence.notes_of(NoteKind.UNEXERCISED, NoteKind.SUBSTITUTED):
        subjects.setdefault(note.text, []).append(note.subject)
    parts = []
    for why, names in list(subjects.items())[:_NOTES_SHOWN]:
        more = f" and {len(names) - _NOTES_SHOWN} more" if len(names) > _NOTES_SHOWN else ""
        parts.append(f"{', '.join(names[:_NOTES_SHOWN])}{more}: {why}")
    if not parts:
        return ""
    return f"that card's code was not run for {'; '.join(parts)}."
