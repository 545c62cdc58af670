"""What is known of the parameters before the readings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from rtpf.arrays import Floats
from rtpf.calibration.factor import information_rows
from rtpf.calibration.weighting import finite, prior_rows
from rtpf.distributions import Distribution, Gaussian

PriorLike: TypeAlias = (
    tuple[ArrayLike, ArrayLike] | Sequence[Distribution | None] | Mapping[str, Distribution] | None
)


class Prior:
    """A Gaussian, |rows @ (parameters - mean)|, which only stands in for those in `others`."""

    def __init__(self, given: PriorLike, names: Sequence[str], size: int) -> None:
        parts: Any = [None] * size if given is None else given
        if isinstance(parts, Mapping):
            if set(parts) - set(names):
                raise ValueError(f"the prior names {list(parts)}, but the parameters are {names}")
            parts = [parts.get(name) for name in names] or [None] * size
        if not isinstance(parts, Sequence):
            parts = [parts]
        self.others: dict[int, Distribution] = {}
        if all(part is None or isinstance(part, Distribution) for part in parts):
            if len(parts) != size:
                raise ValueError(f"the prior has {len(parts)} distributions for {size} parameters")
            mean, std = np.array([part.moments if part else (0, np.inf) for part in parts]).T
            self.others = {i: p for i, p in enumerate(parts) if p and not isinstance(p, Gaussian)}
            parts = mean, std**2
        if len(parts) != 2 or np.shape(parts[0]) not in ((), (size,)):
            raise ValueError(f"the prior must be (mean, cov) or distributions, for {size} values")
        self.mean = np.broadcast_to(finite(parts[0], "the prior's mean"), size).copy()
        self.rows = prior_rows(parts[1], size)
        self.known = self.rows.any(axis=0)
        self._gaussian = self.rows[~self.rows[:, list(self.others)].any(axis=1)]

    def stack(self, at: Floats) -> Floats:
        """As readings of a step from `at`."""
        return np.column_stack([self.rows, self.rows @ (self.mean - at)])

    def log_density(self, points: Floats) -> Floats:
        """Of each row, up to a constant."""
        logs = -0.5 * np.sum(((points - self.mean) @ self._gaussian.T) ** 2, axis=1)
        for index, part in self.others.items():
            logs += part.log_density(points[:, index])
        return np.asarray(logs)

    def draw(self, rng: np.random.Generator, count: int, rest: Floats) -> Floats:
        """Rows of parameters; those with no prior are as in `rest`."""
        points, known = np.broadcast_to(rest, (count, len(self.mean))).copy(), self.known
        normals = rng.standard_normal((len(self.rows), count))
        points[:, known] = self.mean[known] + np.linalg.solve(self.rows[:, known], normals).T
        for index, part in self.others.items():
            points[:, index] = part.from_uniform(rng.uniform(2.0**-53, 1, count))
        return points

    def information_rows(self) -> Floats:
        own = np.zeros(len(self.mean))
        for index, part in self.others.items():
            own[index] = shift_information(part)
        return np.vstack([self._gaussian, information_rows(np.diag(own))])


def shift_information(distribution: Distribution) -> float:
    """The Fisher information about a shift, 4 ∫ (d√p/dx)² dx. Infinite if the density jumps."""
    from scipy.special import ndtr

    if isinstance(distribution, Gaussian):
        return distribution.std**-2
    normals, margin = np.linspace(-6.5, 6.5, 40_001), 1e-6 * distribution.moments[1]
    grid = np.unique(distribution.from_uniform(ndtr(normals)))
    grid = np.concatenate([[grid[0] - margin], grid, [grid[-1] + margin]])
    with np.errstate(all="ignore"):
        density = np.nan_to_num(np.exp(distribution.log_density(grid)))
        mass = np.cumsum(np.diff(grid) * (density[1:] + density[:-1]) / 2)
        terms = 4 * np.diff(np.sqrt(density)) ** 2 / np.diff(grid) / mass[-1]
    # An integral that diverges has its bulk in one cell, or where there is next to no probability.
    edges = np.abs(mass / mass[-1] - 0.5) > 0.5 - 1e-6
    total = float(terms.sum())
    return total if terms.max() < 0.05 * total and terms[edges].sum() < 0.25 * total else np.inf
