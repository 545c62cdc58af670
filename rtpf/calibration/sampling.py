"""The conditional mean (MMSE) of any posterior.

Tempered particles (Del Moral, Doucet and Jasra 2006) find where its mass lies. Importance sampling
from a mixture fitted to them then gives each mode its true weight, and tells its own error.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from rtpf.arrays import Floats
from rtpf.calibration.factor import triangle
from rtpf.calibration.priors import Prior

_Logs: TypeAlias = Callable[[Floats], Floats]  # of each row
_PARTICLES, _MOVES, _CLUSTERS = 1000, 5, 8


class _Student(NamedTuple):
    """A multivariate t, whose tails keep importance weights bounded."""

    centre: Floats
    root: Floats
    dof: float = 5.0

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        normals = rng.standard_normal((count, len(self.centre)))
        stretch = np.sqrt(self.dof / rng.chisquare(self.dof, (count, 1)))
        return np.asarray(self.centre + stretch * normals @ self.root.T)

    def log_density(self, points: Floats) -> Floats:
        """Up to a constant that depends on `dof` alone."""
        squares = np.sum(np.linalg.solve(self.root, (points - self.centre).T) ** 2, axis=0)
        shape = (self.dof + len(self.centre)) / 2 * np.log1p(squares / self.dof)
        return np.asarray(-shape - np.linalg.slogdet(self.root)[1])


@np.errstate(all="ignore")
def sample(
    log_likelihood: Callable[[Floats], float],
    prior: Prior,
    peak: Floats,
    root: Floats,
    seed: int,
    draws: int,
) -> tuple[Floats, Floats]:
    """Rows of parameters and their weights. `root` is a rough root of the covariance at `peak`."""
    rng = np.random.default_rng(seed)

    def target(points: Floats) -> Floats:
        logs = prior.log_density(points)
        inside = np.flatnonzero(logs > -np.inf)
        logs[inside] += [log_likelihood(point) for point in points[inside]]
        return np.where(np.isfinite(logs), logs, -np.inf)

    for points, base in _beginnings(prior, peak, root, rng):
        logs = target(points)
        if np.isfinite(logs).sum() >= 20 + 5 * len(peak):
            points = _temper(points, logs, base, target, rng)
            break
    else:
        raise ValueError("the posterior is zero nearly everywhere around the fit")
    local = _Student(peak, root)
    for count in (max(draws // 4, 2 * _PARTICLES), draws):
        parts, shares = _mixture(points, local, rng)
        counts = rng.multinomial(count, shares)
        drawn = np.vstack([part.draw(rng, n) for part, n in zip(parts, counts, strict=True)])
        each = np.array([part.log_density(drawn) for part in parts]) + np.log(shares)[:, None]
        weights = _weights(target(drawn) - np.logaddexp.reduce(each))
        if 1 / (weights @ weights) > 20 * len(peak):
            points = drawn[rng.choice(count, 4 * _PARTICLES, p=weights)]
    return drawn[weights > 0], weights[weights > 0]


def _beginnings(
    prior: Prior, peak: Floats, root: Floats, rng: np.random.Generator
) -> Iterator[tuple[Floats, _Logs]]:
    """Draws with their density: wide, to find other modes, and narrower if those all miss."""
    free = ~prior.known
    reach = np.maximum(np.abs(peak), 5 * np.linalg.norm(root, axis=1))
    wide = _Student(peak[free], np.diag(reach[free]), 3.0)
    points = prior.draw(rng, _PARTICLES, peak)
    if free.any():
        points[:, free] = wide.draw(rng, _PARTICLES)
        yield points, lambda rows: prior.log_density(rows) + wide.log_density(rows[:, free])
    else:
        yield points, prior.log_density
    for width in 3.0 ** np.arange(3, -8, -1):
        near = _Student(peak, width * root)
        yield near.draw(rng, _PARTICLES), near.log_density


def _temper(
    points: Floats, logs: Floats, base: _Logs, target: _Logs, rng: np.random.Generator
) -> Floats:
    (count, size), heat, bases, stride = points.shape, 0.0, base(points), 1.0
    for _ in range(300):
        gaps, rise = np.where(logs > -np.inf, logs - bases, -np.inf), 1 - heat
        while (weights := _weights(rise * gaps)) @ weights * np.isfinite(gaps).sum() > 2:
            rise *= 0.7
        heat += rise
        picks = np.searchsorted(np.cumsum(weights)[:-1], (rng.random() + np.arange(count)) / count)
        points, logs, bases = points[picks], logs[picks], bases[picks]
        for _ in range(_MOVES + size // 2):
            # Differences of particles have each mode's shape, and whole ones jump between modes.
            factors = np.where(rng.random((count, 1)) < 0.1, 1.0, stride * rng.random((count, 1)))
            moved = points + factors * (rng.permutation(points) - rng.permutation(points))
            new_logs, new_bases = target(moved), base(moved)
            gain = heat * (new_logs - logs) + (1 - heat) * (new_bases - bases)
            taken = np.log(rng.random(count)) < gain
            points[taken] = moved[taken]
            logs[taken], bases[taken] = new_logs[taken], new_bases[taken]
            stride *= float(np.exp(taken.mean() - 0.3))
        if heat > 1 - 1e-12:
            break
    return points


def _mixture(
    points: Floats, local: _Student, rng: np.random.Generator
) -> tuple[list[_Student], Floats]:
    from scipy.cluster.vq import kmeans2

    size = points.shape[1]

    def fitted(members: Floats) -> _Student:
        centre = members.mean(axis=0)
        rows = np.vstack([(members - centre) / np.sqrt(len(members)), 1e-3 * local.root.T])
        return _Student(centre, triangle(rows).T)

    whole = fitted(points)
    with warnings.catch_warnings(action="ignore"):  # of empty clusters, which do no harm
        even = np.linalg.solve(whole.root, (points - whole.centre).T).T
        labels = kmeans2(even, even[rng.choice(len(even), _CLUSTERS)], minit="matrix")[1]
    groups = [g for k in range(_CLUSTERS) if len(g := points[labels == k]) > 3 * size]
    shares = np.array([0.15, 0.05, 0.05, *(0.75 * len(g) / len(points) for g in groups)])
    parts = [whole, whole._replace(root=3 * whole.root), local, *map(fitted, groups)]
    return parts, shares / shares.sum()


def _weights(logs: Floats) -> Floats:
    weights = np.exp(logs - logs.max())
    return np.asarray(weights / weights.sum())
