"""A stand-in: this GPU poses as another card, and runs that card's code where it can."""

from pathlib import Path

from ...hardware.archs import Arch
from ...hardware.cards import card_to_text
from ...model.results import Run
from ...model.targets import Changes, Target
from ..attempts import Attempts
from .base import Mode
from .configs import sweep

PREFIX = "as-"


class StandIn(Mode):
    """The mode of any target that has a card. It is not found by its name, so it has no `pattern`."""

    def environment(self, target: Target, scratch: Path) -> Changes:
        assert target.card
        return {"GPUEQUIV_CARD": card_to_text(target.card), "CUDA_CACHE_PATH": str(scratch / "jit-cache")}

    def built_for(self, target: Target) -> Arch:
        assert target.card
        return Arch(target.card.number)

    def runs(self, attempts: Attempts) -> list[Run]:
        if attempts.target.sweeps:
            return sweep(attempts)
        return super().runs(attempts)
