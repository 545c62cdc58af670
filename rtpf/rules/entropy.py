"""Stopping when the posterior's volume is filled to a given density."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from rtpf.arrays import Floats, Indices
from rtpf.cloud import Cloud, wrapped
from rtpf.kernels.matrices import root, whitener
from rtpf.kernels.rules import kernel_exponents
from rtpf.rules.base import Rule
from rtpf.rules.checks import positive, state_rows
from rtpf.rules.effective_size import TRUSTED, size_for

if TYPE_CHECKING:
    from rtpf.drawing import Drawing
    from rtpf.model import Model

_POINTS = 128  # in the kernel density estimate
# One in each equal part, but unevenly, as every second quasi-random point lies in the same half.
_SHARES = (np.arange(_POINTS) + (0.5 + np.arange(_POINTS) * 0.6180339887) % 1) / _POINTS


class Entropy(Rule):
    """An effective size of `density` * exp(the posterior's entropy) (Lanz 2007).

    `density` is in particles per unit volume of `states`, by default all of them. The entropy is
    a kernel density estimate. With `gaussian` it is that of a Gaussian with the cloud's
    covariance: an upper bound, which is quicker but wasteful if the modes lie apart.
    """

    whole_states = True
    least = TRUSTED
    _rows: Indices
    _target: float
    _review: float

    def __init__(
        self, density: float, states: Iterable[str] | None = None, gaussian: bool = False
    ) -> None:
        self.density, self.gaussian = positive("density", density), gaussian
        self.states = [states] if isinstance(states, str) else list(dict.fromkeys(states or ()))

    def bind(self, model: Model, n_max: int) -> Rule:
        bound = copy.copy(self)
        bound._rows = np.array(state_rows("Entropy states", self.states or model.names, model))
        return bound

    def needed(self, update: Drawing) -> float:
        if not update.checked:
            self._target = self._review = TRUSTED
        # The kernel estimate passes over the whole cloud: it is made seldom, and never too late.
        late = update.stop == "deadline"
        due = update.n >= size_for(update, self._review)
        if due and not (late and self._review > TRUSTED):
            volume = math.exp(min(self._entropy(update.cloud, self.gaussian or late), 700))
            self._target = max(self.density * volume, TRUSTED)
            if not self.gaussian:
                # From few distinct points it is too high, and is soon made again. A sound one
                # stands: trying until one is met would settle on the highest of them.
                rough = update.ess < 2 * _POINTS
                self._review = min(self._target, 3 * update.ess) if rough else math.inf
        return size_for(update, self._target)

    def _entropy(self, cloud: Cloud, gaussian: bool) -> float:
        summary, rows = cloud.summary(), self._rows
        cov = summary[2:].take(rows, axis=0).take(rows, axis=1)
        deviations = root(cov).diagonal().tolist()
        if not all(deviations):  # the cloud is flat
            return -math.inf
        log_scale = sum(map(math.log, deviations))
        if gaussian:
            return log_scale + rows.size / 2 * math.log(2 * math.pi * math.e)
        logs = cloud.log_weights[: cloud.n]
        totals = np.exp(logs - cloud.log_mean).cumsum()
        picked = totals.searchsorted(_SHARES * totals[-1])
        gaps = wrapped(
            cloud.particles[:, picked][rows] - summary[0, rows, None], cloud.angles[rows]
        )
        return log_scale + _kernel_entropy(whitener(cov).dot(gaps))


def _kernel_entropy(points: Floats) -> float:
    """The mean of -log density over whitened points, each left out together with its copies."""
    dimensions, count = points.shape
    variance = (4 / (count * (dimensions + 2))) ** (2 / (dimensions + 4))  # Silverman's rule
    # The largest is taken out, or a lone point's density would underflow.
    exponents, largest, others = kernel_exponents(points, variance)
    if not others[0]:
        return -math.inf
    logs = np.log(np.exp(exponents, out=exponents).sum(axis=0) / others) + largest
    return float(dimensions / 2 * math.log(2 * math.pi * variance) - logs.sum() / count)
