"""Stopping when the weighted particles stand well for the whole posterior density."""

from __future__ import annotations

import copy
import math
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from rtpf.arrays import Floats
from rtpf.functions import Step
from rtpf.kernels.rules import add_surprises
from rtpf.legs import Shift
from rtpf.noise import Noise
from rtpf.rules.base import Rule, unseen
from rtpf.rules.checks import positive, probability
from rtpf.rules.readings import Likelihoods
from rtpf.transition_density import Terms, TransitionDensity, transition_density, varying

if TYPE_CHECKING:
    from rtpf.drawing import Drawing
    from rtpf.model import Model

_BLOCK = 2048  # particles at a time, as each has a term for every ancestor
_NEGLIGIBLE = 20  # nats below the heaviest particle


class DensityQuality(Rule):
    """The cloud's inaccuracy within `gap` nats of the entropy (Straka and Šimandl 2008).

    The inaccuracy is the weighted mean of the particles' surprise, -log posterior density, and
    the promise holds with probability `confidence`. The predicted density is a mixture over the
    whole previous cloud. A particle's own ancestor and `ancestors` others stand in for it, which
    can change the number of particles but never their weights.
    """

    whole_states = True
    least = 2  # one particle shows no scatter
    _likelihoods: Likelihoods
    _prior: tuple[list[int], Noise]
    _transition: TransitionDensity
    _mixture: Terms | None
    _sums: _SurpriseSums

    def __init__(self, gap: float = 0.2, confidence: float = 0.98, ancestors: int = 16) -> None:
        if not (1 <= ancestors <= 4096 and ancestors == int(ancestors)):
            raise ValueError(f"ancestors must be a whole number from 1 to 4096, not {ancestors}")
        self.gap, self.ancestors = positive("gap", gap), int(ancestors)
        self.confidence = probability("confidence", confidence)
        self._deviations = -NormalDist().inv_cdf((1 - confidence) / 2)

    def bind(self, model: Model, n_max: int) -> Rule:
        bound = copy.copy(self)
        try:
            bound._transition = transition_density(model)
            bound._likelihoods, bound._prior = Likelihoods(), varying(model.prior, "the prior")
        except ValueError as error:
            raise ValueError(f"DensityQuality needs the model's densities, but {error}") from None
        return bound

    def needed(self, update: Drawing) -> float:
        cloud, new = update.cloud, unseen(update)
        if not update.checked:
            self._sums, self._mixture = _SurpriseSums(), None
            self._likelihoods.begin(update)
            if cloud.legs and isinstance(step := cloud.legs[-1], Step):
                self._mixture = self._transition.mixture(update.some_parents(self.ancestors), step)
        for start in range(new.start, new.stop, _BLOCK * new.step):
            self._add(update, slice(start, min(start + _BLOCK * new.step, new.stop), new.step))
        if self._sums.peak == -math.inf:
            return math.inf
        # Geary and Hinkley's approximation for a ratio of two means.
        of_weight, covariance, variance = self._sums.errors()
        spread = of_weight + (2 * abs(covariance) + variance / self.gap) / self.gap
        return max(self._deviations**2 * (new.stop * spread - 1), self.least)

    def _add(self, update: Drawing, some: slice) -> None:
        cloud = update.cloud
        log_weights = cloud.log_weights[some]
        peak = max(log_weights[log_weights.argmax()], self._sums.peak)
        (kept,) = (log_weights > peak - _NEGLIGIBLE).nonzero()
        if not kept.size:
            return
        states = cloud.particles[:, some].take(kept, axis=1)
        if self._mixture:
            parents = update.parents(some.start, some.stop).take(kept * some.step, axis=1)
            predicted = self._mixture(states, parents)
        elif cloud.origin is None:
            shift = sum(leg.offset[:, None] for leg in cloud.legs if isinstance(leg, Shift))
            rows, prior = self._prior
            predicted = np.zeros(kept.size) + prior.log_density((states - shift)[rows])
        else:
            predicted = np.zeros(kept.size)
        # Rounding can put a particle outside a bounded noise, and a step may have no noise at all.
        if np.count_nonzero(known := np.isfinite(predicted)) < kept.size:
            predicted[~known] = predicted[known].min() if known.any() else 0.0
        self._sums.add(-predicted - self._likelihoods(states), log_weights[kept], some.step)


class _SurpriseSums:
    """Running sums of u, ut, u², u²t and u²t², for weights u = exp(log weight - peak)."""

    def __init__(self) -> None:
        self.peak, self._reference = -math.inf, 0.0
        self._sums = np.zeros(5)

    def add(self, surprise: Floats, log_weights: Floats, times: int) -> None:
        """Each particle counts so many `times`."""
        heaviest = log_weights.argmax()
        peak = max(float(log_weights[heaviest]), self.peak)
        if peak - self.peak > _NEGLIGIBLE:  # nothing so far counts, so begin from a better value
            self.peak, self._reference = -math.inf, surprise[heaviest]
        fade, self.peak = math.exp(self.peak - peak), peak
        add_surprises(
            self._sums, fade, np.exp(log_weights - peak), surprise, self._reference, times
        )

    def errors(self) -> tuple[float, float, float]:
        """1 / ESS, and the mean surprise's covariance with the total weight and its variance."""
        total, first, squares, cross, second = self._sums.tolist()
        mean = first / total
        variance = max(second - 2 * mean * cross + mean * mean * squares, 0.0)
        return squares / total**2, (cross - mean * squares) / total**2, variance / total**2
