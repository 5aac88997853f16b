"""The card that this process stands in for, and the errors that only that card would, or would not, have."""

import functools
import os
from contextlib import AbstractContextManager

from ..model.cards import Card
from ..model.events import ModelShown, NoteKind
from ..model.kernels import CardKernel
from ..model.states import RunStatus
from ..probe.inside import emit_once, explained, note, settings, tagged


@functools.cache
def posed_card() -> Card:
    """Only a stand-in's process has one."""
    own = settings("stand_in")
    return Card(
        own["name"],
        own["title"],
        number=int(own["number"]),
        sms=int(own["sms"]),
        shared_memory=int(own["shared_memory"]),
        threads_per_sm=int(own["threads_per_sm"]),
        memory=int(own["memory"]),
    )


def asked(function: str, *, of_arch_alone: bool = False) -> None:
    """Say that the user's code got the card's answer from this function, and so takes the card's path."""
    note(NoteKind.ASKED, function, "")
    if not of_arch_alone:
        emit_once(ModelShown())


def source_place(path: str, line: int) -> str:
    """Such as "src/ops.py:88". A file outside the working directory keeps its whole path."""
    return f"{path.removeprefix(os.getcwd() + os.sep)}:{line}"


def loading(origin: str, kernel: CardKernel, **facts: str) -> AbstractContextManager[None]:
    """Tell the probe what was done for the code that this block loads. It sends that record at each launch."""
    figures = {"shared": str(kernel.shared), "registers": str(kernel.registers)}
    return tagged(origin, place=kernel.place, reach=kernel.reach, why=kernel.why, **figures, **facts)


def fails_on_card(error: Exception, why: str, *kernels: CardKernel) -> Exception:
    """Mark an error as one that the card would have too."""
    return explained(error, RunStatus.ERROR, f"on {posed_card().title}, {why.rstrip('.')}.", *kernels)


def fails_only_here(error: Exception, why: str, *kernels: CardKernel) -> Exception:
    """Mark an error as this GPU's alone: the code is built for the card, and cannot run here."""
    return explained(error, RunStatus.COMPILES, f"{why}.", *kernels)


def refused_only_here(error: Exception, why: str) -> Exception:
    """Mark an error as a library's refusal of this GPU, where it would accept the card."""
    return explained(error, RunStatus.UNAVAILABLE, f"{why.rstrip('.')}.")


def compiler_lacks_card(error: Exception, why: str) -> Exception:
    """Mark an error as that of a compiler which is too old for the card."""
    return explained(error, RunStatus.UNAVAILABLE, f"{why}: a later release may.")
