"""The table of kernels by card: how far each stand-in got with each kernel, and how near it is to a limit."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..model.kernels import KERNELS_KEPT, CardKernel, KernelSource, Reach
from . import digest
from .model import Report, TargetInfo
from .text import counted, joined

NEAR_LIMIT = 0.9  # a kernel that takes this share of a limit is one larger size away from failing
LEGEND = (
    "The figures are a block's peak shared memory and registers, as a share of the card's limit. "
    f"! marks {NEAR_LIMIT:.0%} or more."
)


@dataclass
class KernelRow:
    """One kernel, with its record on each stand-in that met it, by label."""

    name: str
    place: str
    cards: dict[str, CardKernel] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return digest.kernel_title(self.name, self.place)

    def text(self, card: TargetInfo) -> str:
        """Such as "ran 97%! / 38%", or "-" where that card's stand-in never met the kernel."""
        kernel = self.cards.get(card.label)
        if kernel is None:
            return "-"
        figures = " / ".join(map(_percent, _shares(kernel))) if any(_shares(kernel)) else ""
        is_interpreted = kernel.reach == Reach.RAN and card.arch == "cpu"
        return joined(" ", "interpreted" if is_interpreted else kernel.reach, figures)

    def word(self, card: TargetInfo) -> str:
        """The verdict whose colour suits that entry."""
        kernel = self.cards.get(card.label)
        if kernel is None:
            return ""
        if kernel.reach == Reach.FAILS:
            return "failed"
        return "passed" if kernel.reach == Reach.RAN and not _is_near(kernel) else "untried"


def kernel_rows(report: Report) -> list[KernelRow]:
    """Those that fail come first, then those near a limit, then those that were tried least."""
    rows: dict[tuple[str, str], KernelRow] = {}
    for label, kernels in digest.card_kernels(report).items():
        for kernel in kernels:
            rows.setdefault((kernel.name, kernel.place), KernelRow(kernel.name, kernel.place)).cards[
                label
            ] = kernel
    return sorted(rows.values(), key=_urgency)


def cards(report: Report) -> list[TargetInfo]:
    return [target for target in report.targets if target.stand_in]


def never_launched(report: Report, imported: Iterable[KernelSource]) -> list[KernelSource]:
    """Those of `imported` that no cell shows. It is empty if no kernel was seen, or a run's list was cut short."""
    launched, is_seen = set(), False
    for _, cell in digest.cells(report):
        names = cell.evidence.get("kernels", ())
        if len(names) >= KERNELS_KEPT:
            return []
        names = [*names, *(kernel.name for kernel in digest.kernels_of(cell) if kernel.place)]
        is_seen = is_seen or bool(names)
        launched.update(names)
    launched |= {
        re.sub(r"_\d+$", "", name) for name in launched
    }  # torch.compile numbers its copy of a kernel
    unlaunched = {kernel for kernel in imported if is_seen and kernel.name not in launched}
    return sorted(unlaunched, key=lambda kernel: (kernel.place.rpartition(":")[0], kernel.name))


def unlaunched_heading(report: Report) -> str:
    count = len(report.unlaunched)
    return f"{counted(count, 'Triton kernel')} {'was' if count == 1 else 'were'} imported and never launched"


def unlaunched_titles(report: Report) -> list[str]:
    return [digest.kernel_title(kernel.name, kernel.place) for kernel in report.unlaunched]


def _urgency(row: KernelRow) -> tuple[bool, bool, int, float, str]:
    kernels = row.cards.values()
    reach = min(list(Reach).index(kernel.reach) for kernel in kernels)
    peak = max(share for kernel in kernels for share in _shares(kernel))
    return reach > 0, not any(map(_is_near, kernels)), reach, -peak, row.name


def _shares(kernel: CardKernel) -> tuple[float, float]:
    """Of the shared memory and of the registers. One that is not known is 0."""
    shared = kernel.shared / kernel.shared_limit if kernel.shared_limit else 0.0
    registers = kernel.registers / kernel.registers_limit if kernel.registers_limit else 0.0
    return shared, registers


def _is_near(kernel: CardKernel) -> bool:
    return max(_shares(kernel)) >= NEAR_LIMIT


def _percent(share: float) -> str:
    """Rounded up, so that a need which is past the limit never reads as 100%."""
    if not share:
        return "-"
    return f"{math.ceil(round(100 * share, 9))}%{'!' if share >= NEAR_LIMIT else ''}"
