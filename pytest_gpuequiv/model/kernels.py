"""What a stand-in did for each of the user's kernels."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass, replace

from .events import Event

KERNELS_KEPT = 100  # of the names of those that one run launched


class Reach(enum.StrEnum):
    """How far a stand-in got with a kernel, worst first."""

    FAILS = "fails"  # it does not compile or load on that card, or is past one of its limits
    UNTRIED = "untried"  # it was neither built nor checked for that card
    COMPILED = "compiled"  # it was built for that card and is within its limits, but that code did not run
    RAN = "ran"  # that card's code ran, within that card's limits


@dataclass(frozen=True)
class CardKernel(Event):
    """One of the user's kernels in one run on a stand-in. A figure that is not known is 0.

    Attributes:
        name: as people write it, such as "matmul" or "ns::gemm".
        place: its source line, such as "src/ops.py:88", or else the file that holds or loaded its code.
        reach: how far the stand-in got with it.
        why: what kept it from running as on that card, if anything did.
        shared: the bytes of shared memory that a block needs on that card.
        registers: the registers that a block needs on that card.
        shared_limit: the most shared memory that the card gives a block.
        registers_limit: the most registers that the card gives a block.
    """

    name: str
    place: str
    reach: Reach
    why: str = ""
    shared: int = 0
    registers: int = 0
    shared_limit: int = 0
    registers_limit: int = 0


@dataclass(frozen=True)
class KernelSource:
    """A kernel's name, and the line that defines it, such as "src/ops.py:88"."""

    name: str
    place: str


def merge_kernels(kernels: Iterable[CardKernel]) -> tuple[CardKernel, ...]:
    """One record for each kernel of one card, with its worst reach and its greatest needs."""
    order = list(Reach)
    merged: dict[tuple[str, str], CardKernel] = {}
    for kernel in kernels:
        key = kernel.name, kernel.place
        known = merged.setdefault(key, kernel)
        if known is kernel:
            continue
        worse = min(known, kernel, key=lambda each: order.index(each.reach))
        merged[key] = replace(
            worse, shared=max(known.shared, kernel.shared), registers=max(known.registers, kernel.registers)
        )
    return tuple(merged.values())
