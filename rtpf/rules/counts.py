"""Rules that set a count without looking at the particles."""

from __future__ import annotations

import copy
import math
from typing import TYPE_CHECKING

from rtpf.pacing import GRANULE
from rtpf.rules.base import Rule
from rtpf.rules.checks import probability

if TYPE_CHECKING:
    from rtpf.drawing import Drawing
    from rtpf.model import Model


class Fixed(Rule):
    """Exactly `n` particles."""

    def __init__(self, n: int) -> None:
        if not (1 <= n < math.inf and n == int(n)):
            raise ValueError(f"n must be a whole number of at least 1, not {n}")
        self.least = self.most = int(n)

    def needed(self, update: Drawing) -> float:
        return self.least


class UntilDeadline(Rule):
    """Never met: sampling goes on until the deadline, or `n_max`."""

    most = 1_000_000

    def needed(self, update: Drawing) -> float:
        return math.inf


class Gradual(Rule):
    """`n_max` particles at first, then at least `share` of the step before.

    It keeps a wide cloud from being thinned at once by a weak reading, and needs no cell sizes.
    """

    def __init__(self, share: float = 0.95) -> None:
        self.share = probability("share", share)

    def bind(self, model: Model, n_max: int) -> Rule:
        bound = copy.copy(self)
        bound.most = n_max
        return bound

    def needed(self, update: Drawing) -> float:
        origin = update.cloud.origin
        # Less one granule, or rounding chunks up would hold a small n where it is.
        return self.share * origin.n - GRANULE if origin else self.most
