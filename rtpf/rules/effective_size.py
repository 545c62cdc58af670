"""Stopping at an effective sample size."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from rtpf.rules.base import Rule

if TYPE_CHECKING:
    from rtpf.drawing import Drawing

# Below this effective size, spreads and errors collapse towards zero and mimic perfection.
TRUSTED = 10


class EffectiveSize(Rule):
    """An effective sample size of `target` (Straka and Šimandl 2006)."""

    def __init__(self, target: float = 100) -> None:
        if not target > 1:
            raise ValueError(f"target must exceed 1, not {target}")
        self.target = target
        self.least = math.ceil(min(target, 2**62))

    def needed(self, update: Drawing) -> float:
        return size_for(update, self.target)


def size_for(update: Drawing, target: float) -> float:
    """The number of particles that would bring the effective size to `target`."""
    ess = update.ess * (1 + 1e-9)  # so that equal weights pass despite rounding
    return update.n * target / ess if ess else math.inf
