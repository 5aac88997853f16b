"""The options of one leaf, after the defaults of its dtype."""

import math
from dataclasses import dataclass

from ..result import Measure

CHECK = "assert_aggregate_close"


@dataclass(frozen=True)
class Options:
    rel_l2: float | None = None
    precision: str | None = None
    scale: float = 0.0
    rtol: float | None = None
    atol: float | None = None
    outliers: float = 0

    @property
    def elementwise(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def outlier_count(self, compared: int) -> int:
        if isinstance(self.outliers, int):
            return self.outliers
        return math.floor(self.outliers * compared * (1 + 1e-12))  # 0.29 × 100 is just under 29


def all_pass(measures: list[Measure]) -> bool:
    return all(measure.passed for measure in measures)


def left_out_note(masked: int, size: int) -> list[str]:
    share = f"{100 * masked / size:.3g}%"
    return [f"The mask left out {masked:,} of {size:,} elements ({share})."] if masked else []
