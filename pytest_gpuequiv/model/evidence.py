"""What a run is known to have done on its GPU."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Activity = Literal["launched", "context", "untouched", "unknown"]
_KERNELS_NAMED = 4  # in a summary


@dataclass(frozen=True)
class LoadError:
    """Device code that did not load."""

    code: int
    call: str = ""  # the CUDA function that failed
    binary: str = ""  # the file that called it


class Note(NamedTuple):
    """One thing that the probe, or the code in instrument/, saw. `subject` is a kernel, unless it says here.

    jit: the driver compiled it from PTX.
    library: `subject` is a file whose kernels were launched.
    tried jit: `subject` is a library of NVIDIA's that was refused JIT by the call `text`.
    config, dropped: it was launched with an autotune config; and that config did not fit.
    limit, no image: on a stand-in, that card could not have launched it.
    refused: a stand-in refused its request for shared memory. The program may have done without.
    unexercised: code for this GPU ran in place of the card's, and should compute the same.
    substituted: likewise, but it may not: a failure then says nothing of the card.
    """

    kind: str
    subject: str
    text: str = ""


@dataclass(frozen=True)
class Config:
    """One autotune config of one kernel, and its place among those that pruning left."""

    kernel: str
    index: int = field(compare=False)  # pruning may differ between launches
    count: int = field(compare=False)
    text: str

    def __str__(self) -> str:
        return f"{self.kernel} at {self.text}"


@dataclass(frozen=True)
class Evidence:
    """The probe's account of one run, as results, reports and recordings hold it."""

    activity: Activity = "unknown"
    launches: int | None = None  # None: nobody was counting
    kernels: tuple[str, ...] = ()
    jit: bool | None = None  # whether any launched kernel came from the driver's PTX compiler
    load_errors: tuple[LoadError, ...] = ()
    gap: str = ""  # why more is not known
    notes: tuple[Note, ...] = ()
    poison: int = 0  # the pattern that fresh device memory was filled with

    def notes_of(self, *kinds: str) -> list[Note]:
        return [note for note in self.notes if note.kind in kinds]

    @property
    def configs(self) -> tuple[Config, ...]:
        dropped = {(note.subject, note.text) for note in self.notes_of("dropped")}
        launched = [note for note in self.notes_of("config") if (note.subject, note.text) not in dropped]
        return tuple(Config(note.subject, *json.loads(note.text)) for note in launched)

    @property
    def jit_kernels(self) -> list[str]:
        return [note.subject for note in self.notes_of("jit")]

    @property
    def summary(self) -> str:
        if self.activity == "launched":
            text = f"{self.launches:,} kernel launch{'' if self.launches == 1 else 'es'}"
            text += {True: ", JIT-compiled", False: ", none JIT-compiled", None: ""}[self.jit]
            if self.jit and 0 < len(self.jit_kernels) < len(self.kernels):
                more = ", ..." if len(self.jit_kernels) > _KERNELS_NAMED else ""
                text += f": only {', '.join(self.jit_kernels[:_KERNELS_NAMED])}{more}"
        elif self.activity == "context":
            text = "a context, launches unknown" if self.launches is None else "copies only, no kernel launch"
        elif self.load_errors:
            text = "no kernel known to have run"
        else:
            text = "the GPU was never touched" if self.activity == "untouched" else "GPU use unknown"
        if self.load_errors:
            text += f", load error {self.load_errors[0].code}"
        return f"{text} ({self.gap})" if self.gap else text

    def to_dict(self) -> dict[str, Any]:
        """As reports and recordings hold it."""
        return {
            "activity": self.activity,
            "launches": self.launches,
            "kernels": list(self.kernels),
            "jit": self.jit,
            "load_errors": [{"code": e.code, "call": e.call, "binary": e.binary} for e in self.load_errors],
            "gap": self.gap,
            "notes": [note._asdict() for note in self.notes],
            "poison": self.poison,
            "summary": self.summary,
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Evidence":
        """Unknown fields are ignored."""
        errors = tuple(LoadError(item["code"], item["call"], item["binary"]) for item in data["load_errors"])
        notes = tuple(Note(item["kind"], item["subject"], item["text"]) for item in data.get("notes", ()))
        facts = data["activity"], data["launches"], tuple(data["kernels"]), data["jit"], errors, data["gap"]
        return cls(*facts, notes=notes, poison=data.get("poison", 0))
