"""Example II's posterior by quadrature: the floor under the MSE, and a cloud's gap."""

from __future__ import annotations

import math

import numpy as np

from rtpf.arrays import Floats
from rtpf.cloud import Particles
from rtpf_sims.examples.systems import CURVATURE, PRIOR_VARIANCE, drift

_POINTS = 1024  # spaced closer than a posterior deviation up to x = 50
_REACH = 10.0  # deviations of the sensor's noise
_TINY = float(np.finfo(float).tiny)


class Posterior:
    """The density of the state at step `k`, given its reading and the weighted points `before`.

    Its prediction is the whole mixture over those points, or the prior if there are none. `grid`
    is the density as weighted points, and `scale` is that of the gamma noise.
    """

    def __init__(self, scale: float, before: Particles | None, k: int, reading: float) -> None:
        self._mixture = _GammaMixture(before, k - 1, scale) if before else None
        self._reading = reading
        highest = math.sqrt((max(reading, 0.0) + _REACH) / CURVATURE)
        lowest = max(self._mixture.edge, -highest) if self._mixture else -highest
        # A lost cloud can predict only states above the reading: the mass is then at its edge.
        points = np.linspace(lowest, max(highest, lowest + 2), _POINTS)
        surprise = self._surprise(points)
        weights = np.exp(surprise.min() - surprise)
        self.grid = Particles({"x": points}, weights / weights.sum())
        self._entropy = float(self.grid.weights @ surprise)

    @property
    def variance(self) -> float:
        points, weights = self.grid.state["x"], self.grid.weights
        return float(weights @ (points - weights @ points) ** 2)

    def gap(self, cloud: Particles) -> float:
        """The cloud's inaccuracy less the entropy, in nats. The normaliser cancels."""
        return float(cloud.weights @ self._surprise(cloud.state["x"])) - self._entropy

    def _surprise(self, points: Floats) -> Floats:
        misfit = 0.5 * (self._reading - CURVATURE * points * points) ** 2
        if self._mixture is None:
            return misfit + 0.5 / PRIOR_VARIANCE * points * points
        return misfit - self._mixture.log_density(points)


def grid_variances(scale: float, readings: Floats) -> Floats:
    """A grid filter's posterior variance at each step. No estimator's MSE is below its mean."""
    variances, before = [], None
    for k, reading in enumerate(readings.tolist()):
        posterior = Posterior(scale, before, k, reading)
        variances.append(posterior.variance)
        before = posterior.grid
    return np.array(variances)


class _GammaMixture:
    """The prediction from a `cloud` at step `k`, up to a factor: a gamma density for each point.

    Each is (x - start)² exp(start - x) above its start, in units of the scale. Expanding the square
    leaves three running sums over the sorted starts, so no table of all pairs is needed.
    """

    def __init__(self, cloud: Particles, k: int, scale: float) -> None:
        starts = drift(cloud.state["x"], k)
        order = np.argsort(starts)
        order = order[cloud.weights[order] > 0]
        self.edge, self._scale = float(starts[order[0]]), scale
        self._starts = starts = (starts[order] - self.edge) / scale
        terms = cloud.weights[order] * np.exp(starts)
        self._sums = np.cumsum([terms, terms * starts, terms * starts * starts], axis=1)

    def log_density(self, points: Floats) -> Floats:
        """For points from `edge` upwards."""
        x = (points - self.edge) / self._scale
        total, first, second = self._sums[:, np.searchsorted(self._starts[1:], x)]
        return np.asarray(np.log(np.maximum((total * x - 2 * first) * x + second, _TINY)) - x)
