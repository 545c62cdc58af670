"""Stopping when the means' Monte Carlo errors are within tolerance."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import TYPE_CHECKING

from rtpf.rules.base import Rule
from rtpf.rules.checks import probability, state_rows
from rtpf.rules.effective_size import TRUSTED, size_for

if TYPE_CHECKING:
    from rtpf.drawing import Drawing
    from rtpf.model import Model


class AsymptoticNormal(Rule):
    """Every mean within max(`atol`, `rtol` * |mean|) of this step's exact one (Soto 2005).

    They all are, together, with probability `confidence`. `atol` is in the states' units: one
    number for every state, or a dict that names those to watch. An angle has no natural zero, so
    only `atol` applies to it.
    """

    least = TRUSTED
    _watched: list[tuple[int, float, float]]
    _deviations: float

    def __init__(
        self, atol: float | Mapping[str, float], rtol: float = 0.05, confidence: float = 0.95
    ) -> None:
        given = list(atol.values()) if isinstance(atol, Mapping) else [atol]
        if not given or not all(0 <= each < math.inf for each in (*given, rtol)):
            raise ValueError(f"atol and rtol must be numbers of at least 0, not {atol} and {rtol}")
        self.atol, self.rtol = atol, rtol
        self.confidence = probability("confidence", confidence)

    def bind(self, model: Model, n_max: int) -> Rule:
        given = self.atol
        atols = given if isinstance(given, Mapping) else dict.fromkeys(model.names, given)
        bound = copy.copy(self)
        bound._watched = []
        for row in state_rows("AsymptoticNormal atol", atols, model):
            name, rtol = model.names[row], 0.0 if model.angles[row] else self.rtol
            if not (atols[name] or rtol):
                raise ValueError(f"AsymptoticNormal needs a positive atol for {name!r}")
            bound._watched.append((row, atols[name], rtol))
        # Bonferroni: the states share the chance of failure.
        bound._deviations = -NormalDist().inv_cdf((1 - self.confidence) / (2 * len(atols)))
        return bound

    def needed(self, update: Drawing) -> float:
        if not update.ess:
            return math.inf
        means, errors = update.cloud.summary()[:2].tolist()
        worst = 0.0
        for row, atol, rtol in self._watched:
            if errors[row]:
                tolerance = max(atol, rtol * abs(means[row]))
                worst = max(worst, errors[row] / tolerance if tolerance else math.inf)
        worst *= self._deviations
        return max(update.n * worst * worst, size_for(update, TRUSTED))
