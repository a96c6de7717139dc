"""Judges one engine against another from latencies that were measured in pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

MARGIN = 1.03


@dataclass(frozen=True)
class Ratio:
    """Quartiles of one engine's time over another's, round by round. Pairing cancels the machine's slow drifts."""

    low: float
    median: float
    high: float

    @classmethod
    def paired(cls, subject: Sequence[float], rival: Sequence[float]) -> "Ratio":
        return cls(*map(float, np.quantile(np.divide(subject, rival), [0.25, 0.5, 0.75])))

    @property
    def speed_up(self) -> float:
        return 1 / self.median

    @property
    def is_behind(self) -> bool:
        return self.median > MARGIN

    @property
    def verdict(self) -> Literal["slower", "faster", "level", "unclear"]:
        if self.low > MARGIN:
            return "slower"
        if self.high < 1 / MARGIN:
            return "faster"
        return "level" if 1 / MARGIN <= self.median <= MARGIN else "unclear"
