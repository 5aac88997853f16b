"""What a stand-in's notes mean for its run: an error that the card would have had, or code that did not run."""

import os
import re
from dataclasses import replace
from pathlib import Path

from ...model.cards import Card
from ...model.evidence import Evidence, Note
from ...model.results import Run
from ...model.states import RunStatus

# What `explained` in instrument/process.py adds to an exception, as a traceback shows it.
_EXPLANATION = re.compile(r"^gpuequiv, (limit|substituted|unsupported|refusal): (.+)$", re.MULTILINE)
_NOTES_SHOWN = 3


def explained(run: Run, card: Card | None) -> Run | None:
    """A failed run whose exception says why it failed; None if it does not."""
    found = _EXPLANATION.findall(run.log) if run.status == RunStatus.ERROR else []
    if not found:
        return None
    kind, text = found[-1]
    if kind == "substituted":
        return replace(run, status=RunStatus.COMPILES, reason=f"{text}.", output=None)
    if kind == "unsupported":
        return replace(run, status=RunStatus.UNAVAILABLE, reason=f"{text}: a later release may.", output=None)
    if kind == "limit" and card:
        text = f"on {card.title}, {text}"
    return replace(run, reason=f"{text.rstrip('.')}.")


def with_gaps_noted(evidence: Evidence) -> Evidence:
    """The evidence, saying what a stand-in could not see or could not know."""
    notes = []
    for note in evidence.notes:
        if note.kind == "no image" and _is_built_on_demand(Path(note.text)):
            why = f"PyTorch builds {os.path.basename(note.text)} for the GPU that it finds"
            note = Note(
                "substituted", note.subject, f"{why}; set TORCH_CUDA_ARCH_LIST to build for others too"
            )
        notes.append(note)
    if evidence.gap:
        notes.append(Note("unexercised", "CUDA C++ code", f"it could not be watched ({evidence.gap})"))
    return replace(evidence, notes=tuple(notes))


def _is_built_on_demand(library: Path) -> bool:
    """As by `load_inline`, which would have built for the other card on that card."""
    by_ninja = (library.parent / "build.ninja").exists() and not (library.parent / "CMakeCache.txt").exists()
    return by_ninja and not os.environ.get("TORCH_CUDA_ARCH_LIST")


def judged_as(card: Card, run: Run) -> Run | None:
    """The run as it would have ended on the card, if the notes decide that; otherwise None."""
    evidence = run.evidence or Evidence()
    problems = [f"{note.subject} {note.text}" for note in evidence.notes_of("limit")]
    problems += [_no_image(note, card) for note in evidence.notes_of("no image")]
    if run.status == RunStatus.ERROR:
        problems += [f"{note.subject} {note.text}" for note in evidence.notes_of("refused")]
    if problems:
        reason = f"on {card.title}, {'; '.join(list(dict.fromkeys(problems))[:_NOTES_SHOWN])}."
        return replace(run, status=RunStatus.ERROR, reason=reason, output=None)
    if evidence.notes_of("substituted") and (run.status == RunStatus.ERROR or evidence.load_errors):
        ending = run.reason.rstrip(".") or "a kernel did not load"
        reason = f"{unexercised(evidence)} The run then failed ({ending}), which says nothing of that card."
        return replace(run, status=RunStatus.COMPILES, reason=reason, output=None)
    return None


def _no_image(note: Note, card: Card) -> str:
    from ...hardware.binaries import summarise

    return (
        f"{note.subject} has no image for {card.arch} ({os.path.basename(note.text)}: {summarise(note.text)}). "
        f"Build it with -gencode=arch=compute_{card.number},code=[sm_{card.number},compute_{card.number}]"
    )


def unexercised(evidence: Evidence) -> str:
    """Which of the card's code did not run, and why; empty if it all did."""
    subjects: dict[str, list[str]] = {}
    for note in evidence.notes_of("unexercised", "substituted"):
        subjects.setdefault(note.text, []).append(note.subject)
    parts = []
    for why, names in list(subjects.items())[:_NOTES_SHOWN]:
        more = f" and {len(names) - _NOTES_SHOWN} more" if len(names) > _NOTES_SHOWN else ""
        parts.append(f"{', '.join(names[:_NOTES_SHOWN])}{more}: {why}")
    if not parts:
        return ""
    return f"that card's code was not run for {'; '.join(parts)}."
