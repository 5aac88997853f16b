"""Says how much of a card a stand-in tried: in one cell, and in a whole session."""

from collections.abc import Sequence

from ..execution.modes.instrumented import STAND_IN_PREFIX
from ..hardware.cards import COMMON
from ..instruments.stand_in.instrument import name_by_reason
from ..model.cards import Card
from ..model.events import NoteKind
from ..model.evidence import Evidence
from ..model.kernels import Reach
from ..model.states import CellVerdict
from ..report import digest
from ..report.model import FAILING, Cell, Report

_NOTHING_TRIED = (
    "nothing of that card was tried: no kernel of yours was seen, nor any question about the card."
)


def shortfall(evidence: Evidence) -> tuple[CellVerdict, str] | None:
    """The verdict of a stand-in that did not fail, and its reason; None if all of the card's code ran."""
    if not evidence.involves_card:
        return CellVerdict.UNTRIED, _NOTHING_TRIED
    untried = [(each.name, each.why) for each in evidence.card_kernels if each.reach == Reach.UNTRIED]
    if untried:
        return CellVerdict.UNTRIED, f"that card was not tried for {name_by_reason(untried)}."
    compiled = [(each.name, each.why) for each in evidence.card_kernels if each.reach == Reach.COMPILED]
    if compiled:
        return CellVerdict.COMPILES, f"that card's code was not run for {name_by_reason(compiled)}."
    return None


def untried_stand_ins(report: Report, cards: Sequence[Card], prefix: str) -> list[str]:
    """The session's problem, if nothing was tried on some of these cards. `prefix` starts the flag's name.

    Where all of `common` is asked for, a suite may skip itself on some of those cards.
    """
    modes = {target.label: target.mode for target in report.targets}
    cells: dict[str, list[Cell]] = {card.name: [] for card in cards}
    for _, cell in digest.cells(report):
        name = modes.get(cell.target, "").removeprefix(STAND_IN_PREFIX)
        if name in cells:
            cells[name].append(cell)
    untried = [name for name, own in cells.items() if not any(map(_tried_something, own))]
    if cells.keys() >= set(COMMON) and len(untried) < len(cells):
        untried = [name for name in untried if name not in COMMON or any(map(digest.has_run, cells[name]))]
    if not untried:
        return []
    return [
        f"nothing was tried as {', '.join(untried)}: no kernel of yours was built or checked for "
        f"{'that card' if len(untried) == 1 else 'those cards'}. See the cells' reasons, or change {prefix}as."
    ]


def _tried_something(cell: Cell) -> bool:
    if cell.verdict in FAILING:
        return True
    if cell.verdict == CellVerdict.UNAVAILABLE:
        return False
    evidence = Evidence.from_dict(cell.evidence)
    if any(kernel.reach != Reach.UNTRIED for kernel in evidence.card_kernels):
        return True
    return cell.verdict == CellVerdict.COMPILES or bool(evidence.notes_of(NoteKind.ASKED))
