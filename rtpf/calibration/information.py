"""What a recursion knows, as square roots of information (Bierman 1977)."""

from __future__ import annotations

import copy
import math

import numpy as np

from rtpf.arrays import Floats
from rtpf.calibration.factor import Factor, triangle
from rtpf.kernels import triangles


class Information:
    """Triangles [[S, d], [0, e]] about the parameters less `origin`, the prior's mean.

    `readings` holds the readings alone, `count` of them, and `total` the prior as well. If the
    noise level is `estimated`, `readings` is at unit weight and `total` is made from it on demand.
    `excess` is what weights that are not the noise's add to the middle of the sandwich.
    """

    def __init__(self, origin: Floats, prior: Floats) -> None:
        self.origin, self.size, self.count, self.estimated = origin, len(origin), 0.0, False
        self.prior, self._proper = prior, len(prior) == self.size
        self.prior_triangle = triangle(np.column_stack([prior, np.zeros(len(prior))]))
        self.total, self.readings = self.prior_triangle.copy(), np.zeros_like(self.prior_triangle)
        self.error = 0.0  # relative, of the regressors
        self._level: tuple[float, float] | None = None
        self.excess: Floats | None = None
        self._factor: Factor | None = None

    def copy(self) -> Information:
        other = copy.copy(self)
        other.total, other.readings = self.total.copy(), self.readings.copy()
        return other

    def absorb(self, weighted: Floats, whitened: Floats) -> None:
        """Rows of [regressors, reading]: as they are to be fitted, and in units of their noise."""
        triangles.absorb(self.total, weighted)
        triangles.absorb(self.readings, whitened)
        self.count += len(whitened)
        self._factor = self._level = None

    def add_excess(self, excess: Floats) -> None:
        self.excess = excess if self.excess is None else self.excess + excess

    def level(self) -> tuple[float, float]:
        """The deviation of a reading of unit weight, and its degrees of freedom."""
        if not self.estimated:
            return 1.0, math.inf
        if self._level is None:
            upper, target = self.readings[:-1, :-1], self.readings[:-1, -1]
            alone = Factor(upper, self.error)
            left = np.append(target - upper @ alone.solve(target), self.readings[-1, -1])
            dof, level = self.count - alone.rank, 1.0
            if dof >= 0.5:
                rounding = 1e-16 * np.linalg.norm(target) + 1e-100
                level = float(max(np.linalg.norm(left), rounding) / math.sqrt(dof))
            self._level = level, dof if dof >= 0.5 else 0.0
            self.total = self.prior_triangle.copy()
            triangles.absorb(self.total, self.readings / level)
        return self._level

    def factor(self) -> Factor:
        if self._factor is None:
            self.level()
            self._factor = Factor(self.total[:-1, :-1].copy(), 0.0 if self._proper else self.error)
        return self._factor

    def root(self) -> Floats:
        """R with R @ R.T the inverse of the information, where that is finite."""
        self.level()
        if self._proper:
            return triangles.invert(self.total)
        return self.factor().root

    def mean(self) -> Floats:
        if self.estimated:
            self.level()
        mean = np.empty(self.size)
        if triangles.solve(self.total, self.origin, mean) > 1e-6 or self._proper:
            return mean
        return self.origin + self.factor().solve(self.total[:-1, -1])

    def move_to(self, mean: Floats) -> None:
        """Keep the information, but centre it on `mean`."""
        known = self.readings if self.estimated else self.total
        known[:-1, -1] = known[:-1, :-1] @ (mean - self.origin)
        self._factor = self._level = None

    def cov(self) -> Floats:
        if not self.level()[1]:
            return Factor(self.prior_triangle[:-1, :-1]).cov()
        if self._proper and self.excess is None:
            root = self.root()
            return root @ root.T
        return self.factor().cov(self.excess)

    def forget(self, factor: float) -> None:
        """Weigh the readings so far by `factor`. The prior stays whole, so nothing winds up."""
        self.readings *= math.sqrt(factor)
        self.total *= math.sqrt(factor)
        triangles.absorb(self.total, math.sqrt(1 - factor) * self.prior_triangle)
        self.count *= factor
        self.excess = None if self.excess is None else factor * self.excess
        self._factor = self._level = None

    def drift(self, deviations: Floats) -> None:
        """Let each parameter take a random step, but grow no less certain than under the prior."""
        steps, level, before = np.diag(deviations)[:, deviations > 0], self.level()[0], self.root()
        self.readings = _drifted(self.readings, steps / level)
        self.total = _drifted(self.total, steps)
        self._factor = self._level = None
        if len(self.prior) and not self.estimated:
            directions, spreads, _ = np.linalg.svd(self.prior @ self.root(), full_matrices=False)
            rows = (directions * np.sqrt(1 - np.maximum(spreads, 1.0) ** -2)).T @ self.prior
            # Readings of the estimate itself narrow it without moving it.
            triangles.absorb(
                self.total, np.column_stack([rows, rows @ (self.mean() - self.origin)])
            )
            self._factor = None
        if self.excess is not None:
            upper = self.total[:-1, :-1]
            carry = upper.T @ upper @ before @ before.T
            self.excess = carry @ self.excess @ carry.T


def _drifted(known: Floats, steps: Floats) -> Floats:
    count = steps.shape[1]
    joint = np.zeros((count + len(known),) * 2)
    joint[range(count), range(count)] = 1.0
    triangles.absorb(joint, np.column_stack([-known[:, :-1] @ steps, known]))
    return joint[count:, count:].copy()
