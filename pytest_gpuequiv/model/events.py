"""What a child process tells its parent, in the order that it happened. The probe's C code sends most of it."""

import enum
from dataclasses import dataclass

from .states import RunStatus


class Event:
    """The base of every event. An instrument may define its own, as a frozen dataclass.

    An event travels as the name of its class and its fields in order. A field is text, an integer, a bool, an
    enum of text, or a tuple of integers.
    """


@dataclass(frozen=True)
class KernelRan(Event):
    """A kernel's first launch in this run.

    Attributes:
        name: its symbol.
        origin: the file that holds or loaded its code, or the source line that made it.
        is_users: whether that code is the user's, and not a framework's or NVIDIA's.
        in_library: whether it came from a fatbin.
        form: how it reached the driver. It is "cubin", "ptx", "unknown" where the driver chose from a
            fatbin, or "unread" for a CUDA graph whose kernels could not be listed.
    """

    name: str
    origin: str
    is_users: bool
    in_library: bool
    form: str


@dataclass(frozen=True)
class TensorArgument(Event):
    """A tensor that a Triton kernel is about to get. Only the instrument `pinpoint` sends these."""

    kernel: str
    name: str
    address: int
    description: str  # "float32, 64×100"


@dataclass(frozen=True)
class DeviceUsed(Event):
    """The process launched its first kernel on this GPU."""

    uuid: str


@dataclass(frozen=True)
class ModelShown(Event):
    """A stand-in gave an answer that may differ between cards of one arch: a name, a count of SMs or memory."""


@dataclass(frozen=True)
class LoadError(Event):
    """Device code that did not load."""

    code: int
    call: str = ""  # the CUDA function that failed
    binary: str = ""  # the file that called it


@dataclass(frozen=True)
class Cause(Event):
    """The exception that ended the run is one that an instrument can explain."""

    status: RunStatus  # that the run should have
    reason: str


class NoteKind(enum.StrEnum):
    """What a `Note` says of its subject. The subject is a kernel, unless it says here."""

    NEEDS_CUDA = "needs cuda"  # with no GPU, the run used its device. It has no subject.
    GARBAGE = "garbage"  # with no GPU, a launch or a product was left out. It has no subject.
    JIT = "jit"  # the driver compiled it from PTX
    TRIED_JIT = "tried jit"  # the subject is a library of NVIDIA's, which was refused JIT
    RACE = "race"  # it has no subject, and says which delays change the output
    CONFIG = "config"  # it was launched with an autotune config
    DROPPED = "dropped"  # that config did not fit
    UNSWEPT = "unswept"  # it has autotune configs, and was launched with none of the sweep's choosing
    OWN_PTX = "own ptx"  # the subject is a call that was refused JIT for PTX which the program loads itself
    LIMIT = "limit"  # it is past a limit of the stand-in's card
    NO_MEMORY = "no memory"  # the subject is an allocation that was refused, as that card would
    NO_MEMORY_HERE = "no memory here"  # or one that this GPU refused, and that card would not
    NO_IMAGE = "no image"  # it has no code for that card
    REFUSED = "refused"  # its request for shared memory was refused, and the program may have done without
    SUBSTITUTED = (
        "substituted"  # other code ran in place of the card's, so a failure says nothing of the card
    )
    ASKED = "asked"  # the subject is a function that answered the user's code as that card would


@dataclass(frozen=True)
class Note(Event):
    """One fact that an instrument saw. Reports and recordings keep these."""

    kind: str  # a `NoteKind`, or a word of another release's
    subject: str
    text: str = ""
