"""How much more a sensor's residuals scatter, and persist, than its model says."""

from __future__ import annotations

import math
from dataclasses import dataclass, field


@dataclass
class Surprise:
    """Sums over residuals that should be white, with unit variance.

    `refused` counts the latest readings in a row that only the prior could explain.
    """

    count: float = 0.0
    squares: float = 0.0
    lagged: float = 0.0
    last: list[float] = field(default_factory=list)
    refused: int = 0

    def add(self, residuals: list[float], kept: float) -> None:
        """`kept` is the share of the past that is still remembered."""
        self.count = kept * self.count + len(residuals)
        self.squares = kept * self.squares + sum(each * each for each in residuals)
        self.lagged = kept * self.lagged + sum(map(float.__mul__, residuals, self.last))
        self.last = residuals

    @property
    def variance(self) -> float:
        """The residuals' variance if that is above one by more than chance."""
        mean = self.squares / max(self.count, 1.0)
        return mean if mean > 1 + 3 * math.sqrt(2 / max(self.count, 1.0)) else 1.0

    @property
    def excess(self) -> float:
        """The variance of a long mean of them over what the model says, and at least one.

        Residuals that persist are taken as a first-order autoregression (Andrews 1991).
        """
        correlation = min(self.lagged / (self.squares + 1e-300), 1 - 1 / (self.count + 1))
        if correlation * math.sqrt(self.count) < 3:
            return self.variance
        return max(self.squares / self.count * (1 + correlation) / (1 - correlation), 1.0)
