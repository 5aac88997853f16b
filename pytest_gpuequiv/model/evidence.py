"""What a run is known to have done on its GPU."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import msgspec

from .events import Event, LoadError, Note, NoteKind
from .kernels import CardKernel

E = TypeVar("E", bound=Event)

Activity = Literal["launched", "context", "untouched", "unknown"]
_KERNELS_NAMED = 4  # in a summary


@dataclass(frozen=True)
class AutotuneConfig:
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
    card_kernels: tuple[CardKernel, ...] = ()  # on a stand-in, what was done for each of the user's kernels
    own_kernels: tuple[str, ...] | None = None  # the user's, among `kernels`. None: that is not known.
    own_launches: int = 0  # of those, outside CUDA graphs
    events: tuple[Event, ...] = field(default=(), compare=False, repr=False)  # only a live run has them

    def events_of(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    def notes_of(self, *kinds: str) -> list[Note]:
        return [note for note in self.notes if note.kind in kinds]

    @property
    def configs(self) -> tuple[AutotuneConfig, ...]:
        dropped = {(note.subject, note.text) for note in self.notes_of(NoteKind.DROPPED)}
        launched = [
            note for note in self.notes_of(NoteKind.CONFIG) if (note.subject, note.text) not in dropped
        ]
        return tuple(AutotuneConfig(note.subject, *json.loads(note.text)) for note in launched)

    @property
    def involves_card(self) -> bool:
        """Whether a stand-in's run had a kernel of the user's, or asked about its card."""
        return bool(self.card_kernels or self.notes_of(NoteKind.ASKED))

    @property
    def jit_kernels(self) -> list[str]:
        return [note.subject for note in self.notes_of(NoteKind.JIT)]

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
        data: dict[str, Any] = msgspec.to_builtins(replace(self, events=()))
        del data["events"]
        if not self.card_kernels:
            del data["card_kernels"]
        data = {name: list(value) if isinstance(value, tuple) else value for name, value in data.items()}
        return data | {"summary": self.summary}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Evidence":
        """Unknown fields are ignored."""
        return msgspec.convert({**data, "events": ()}, cls)
