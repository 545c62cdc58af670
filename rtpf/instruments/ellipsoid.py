"""The ellipsoid on which the readings of a field of constant strength lie.

A reading is offset + shape @ u for a unit vector u and a symmetric shape. The fit minimises the
distances to the surface (Ahn 2004), since algebraic fits are biased by noise.

Noise also moves each point along the surface, which looks like motion: a noisy circle seems to
show the ellipsoid's third axis, and a free fit flattens onto it. So a direction of the
parameters is fitted only if the points tell much more about it than their noise alone would.
The others stay at the nearest sphere's, with the uncertainty that they had before.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from rtpf.arrays import Flags, Floats
from rtpf.calibration.batch import fit
from rtpf.instruments.rows import deviation, representative, strided
from rtpf.instruments.solution import SEARCHED, Solution, assess, inliers
from rtpf.instruments.surface import (
    Surface,
    algebraic_ellipsoid,
    algebraic_sphere,
    curvature,
    project,
    radius_of,
    shape_of,
    slopes_at,
)

_MARGIN = 9.0  # the information that a direction needs, over that which noise feigns
_SHAPELESS = 0.15  # of the radius: points that scatter more lie on no surface
_REMOTE = 3.0  # radii: the deviation of an unobserved offset, as on a circle at a dip of 70°


def fit_ellipsoid(
    points: Floats, *, stretch: float, skew: float, blur: float, floor: float = 0.0
) -> Solution:
    """Fit points (n, 3), in order of time, for the nine parameters of `shape_of`.

    `stretch` and `skew` are the deviations of the shape's diagonal and other entries before the
    fit, as shares of the radius. Motion of less than `blur` radians reveals nothing. The noise
    is at least `floor`.
    """
    middle = np.median(points, axis=0)
    points, spikes = representative(points, SEARCHED)
    centre = points.mean(axis=0)
    size = float(np.sqrt(points.var(axis=0).sum()))
    if len(points) >= 4 and size > 1e-12 * np.abs(centre).max():
        search = _Search((points - centre) / size, (stretch, skew), blur, floor / size)
        found = search.run(float(np.linalg.norm(centre)) / size)
        if found is not None:
            found = found._replace(noise=found.noise * size, outliers=found.outliers + spikes)
            return found.linear(size * np.eye(9), np.r_[centre, np.zeros(6)])
    radius = max(float(np.linalg.norm(middle)), _REMOTE * size) or 1.0
    sphere = np.repeat([0.0, radius, 0.0], 3)
    nothing = Solution(sphere, np.zeros((9, 9)), np.empty((0, 9)), size / 3**0.5, len(points))
    shrink = np.repeat([_REMOTE, 1], [4, 5])[:, None]  # this radius is the offsets' whole reach
    return nothing.blinded(radius * _prior(stretch, skew).T / shrink)


def _prior(stretch: float, skew: float) -> Floats:
    """Columns of one deviation each at radius 1: offsets, size, two stretches and three skews."""
    root = np.diag(np.repeat([_REMOTE, 0.0, skew], 3))
    root[3:6, 3] = _REMOTE
    root[3:6, 4:6] = stretch * np.array([[1, -1, 0], [1, 1, -2]]).T / np.sqrt([2, 6])
    return root


class _Search:
    """A fit to points that are centred and of unit spread."""

    def __init__(
        self, points: Floats, form: tuple[float, float], blur: float, floor: float
    ) -> None:
        self.all, self.root, self.blur, self.floor = points, _prior(*form), blur, floor
        self.points = points[strided(len(points), 1000)]
        self.robust = len(points) >= 24
        self.wobble = _wobble(points)

    def run(self, distance: float) -> Solution | None:
        """None if the points show no surface. `distance` is theirs from a reading of zero."""
        sphere = algebraic_sphere(self.points, self.robust, self.wobble)
        if (oval := self._far_from_round(sphere)) is not None:
            return self._finish(oval, distance)
        if len(self.points) > 100 and self._noise(sphere) > 2.2 * _SHAPELESS * radius_of(sphere):
            return None
        for _ in range(2):
            sphere = self._improve(sphere, sphere, self._split(sphere, 4, self.blur)[0])
        return self._finish(sphere, distance)

    def _far_from_round(self, sphere: Floats) -> Floats | None:
        """An algebraic ellipsoid, if the points show all of it and it fits far better.

        From the sphere, so much unfitted shape would pass for noise that hides the shape.
        """
        points, misfit = self.points, self._noise(sphere)
        if len(points) < 9 or misfit < 0.02 * radius_of(sphere):
            return None
        if (oval := algebraic_ellipsoid(points, self.robust)) is None:
            return None
        noise = self._noise(oval)
        if noise > min(misfit / 3, 0.1 * np.linalg.eigvalsh(shape_of(oval))[0]):
            return None
        # Few points fit any shape and show no noise, so they must be spread more widely.
        blur = max(self.blur, 0.0 if self.robust or self.floor else 0.02)
        return None if self._split(oval, 9, blur)[1].size else oval

    def _finish(self, anchor: Floats, distance: float) -> Solution | None:
        """Fit all that is observed, and leave the rest as in `anchor`."""
        values = anchor
        for _ in range(3):
            seen, hidden = self._split(values, 9, self.blur)
            values = self._improve(anchor, values, seen)
        if not self._noise(values) < _SHAPELESS * radius_of(values):
            return None
        good = self._inliers(self.all, values)
        self.points, self.robust = self.all[good], False
        values = self._improve(anchor, values, seen)
        axes = np.linalg.eigvalsh(shape_of(values))
        if not axes[0] > 0.1 * axes[2]:
            return None
        found = self._errors(values, seen, hidden, distance)
        # A large, slow misfit is a field that changed, and a few stretches fit almost any shape.
        if found.noise > _SHAPELESS / 3 * axes.mean() and found.used < 18 * found.span:
            return None
        return found._replace(outliers=int(np.sum(~good)))

    def _noise(self, values: Floats) -> float:
        return deviation(project(self.points, values).distance)

    def _inliers(self, points: Floats, values: Floats) -> Flags:
        distance = project(points, values).distance
        return inliers(distance, 1e3) | (np.abs(distance) < 4 * self.floor) | (not self.robust)

    def _split(self, values: Floats, count: int, blur: float) -> tuple[Floats, Floats]:
        """Observed and unobserved directions among the prior's first `count`, as columns."""
        from scipy.linalg import eigh

        radius, noise = radius_of(values), self._noise(values)
        if self.floor and not self.robust:  # a few poses' misfit says less than their known noise
            noise = self.floor
        root = radius * self.root[:, :count]
        points = self.points[self._inliers(self.points, values)]
        if len(points) >= 50:  # some outliers fall on the surface, where no other point is
            left = np.linalg.qr(slopes_at(project(points, values)) @ root)[0]
            doubted = min(2 + (len(self.points) - len(points)) // 2, len(points) // 20)
            points = points[np.argsort(np.sum(left**2, axis=1))[:-doubted]]
        surface = project(points, values)
        feet, slopes = surface.unit @ shape_of(values) + values[:3], slopes_at(surface) @ root
        # A misfit of more than a few percent is mostly shape that has not been fitted yet.
        spread = max(min(noise, 0.04 * radius + noise / 4), self.wobble, blur * radius)
        feigned = np.eye(count) * (max(noise, self.floor) ** 2 + 1e-10 * np.sum(slopes**2))
        for step in 1e-3 * radius * np.eye(3):
            change = (slopes_at(project(feet + step, values)) @ root - slopes) / (1e-3 * radius)
            feigned += _MARGIN * spread**2 * change.T @ change
        ratios, directions = eigh(slopes.T @ slopes, feigned)
        unseen = min(int(np.sum(ratios < 1)), count - 1)
        basis = root @ np.linalg.qr(directions)[0]
        # At right angles in plain lengths, or a shift of the centre would seem to cost nothing.
        return radius * np.linalg.qr(basis)[0][:, unseen:], basis[:, :unseen]

    def _improve(self, anchor: Floats, values: Floats, seen: Floats) -> Floats:
        """The best surface that differs from `anchor` only along `seen`."""
        points = self.points[self._inliers(self.points, values)]
        before = project(points, values)
        noise = deviation(before.distance) if self.robust else float(before.distance.std())
        bulge = noise**2 * curvature(before, values)
        start = np.linalg.pinv(seen) @ (values - anchor)

        @lru_cache(1)
        def surface(steps: tuple[float, ...]) -> Surface:
            return project(points, anchor + seen @ steps)

        found = fit(
            # About 1, the points' size, so that the search knows what is only rounding.
            lambda steps: 1 - surface(tuple(steps)).distance,
            1 - bulge,
            start,
            jacobian=lambda steps: slopes_at(surface(tuple(steps))) @ seen,
            # Weaker than one point, but it keeps a step from running off along a flat valley.
            noise_std=max(noise, 1e-7),
            prior=(start, np.eye(len(start))),
        )
        return np.asarray(anchor + seen @ found.mean)

    def _errors(self, values: Floats, seen: Floats, hidden: Floats, distance: float) -> Solution:
        surface, radius = project(self.points, values), radius_of(values)
        slopes, residuals = slopes_at(surface), surface.distance - surface.distance.mean()
        found = assess(
            np.zeros(seen.shape[1]),
            slopes @ seen,
            residuals,
            unknown=self.floor or 0.002 * radius,
            floor=self.floor,
        ).linear(seen, values)
        if not hidden.size:
            return found
        # What is fitted takes up as much as it can of an error in what is not.
        hidden = hidden - seen @ np.linalg.lstsq(slopes @ seen, slopes @ hidden)[0]
        _, reaches, turn = np.linalg.svd(hidden[:3])
        hidden, size = hidden @ turn.T, np.repeat([0.0, 1.0, 0.0], 3)
        # A centre that may be radii away may as well be at zero.
        loose = np.flatnonzero(reaches > radius)
        hidden[:, loose] *= np.maximum(1.0, distance / reaches[loose])
        found = found.blinded(hidden.T)
        # The radius grows with a shift of the centre either way, which no derivative shows.
        shift = np.sum(hidden[:3] ** 2)
        growth = np.sqrt(radius**2 + shift) - radius
        return found._replace(cov=found.cov + growth**2 * np.outer(size, size))


def _wobble(points: Floats) -> float:
    """The noise across a flat recording if it is rougher than along it, as on a noisier axis."""
    variances, axes = np.linalg.eigh(np.cov(points.T))
    if len(points) < 24 or variances[0] > 0.1 * variances[2]:
        return 0.0
    bends = np.diff(points @ axes, 2, axis=0) / np.sqrt(6)
    across, along = deviation(bends[:, 0]), deviation(bends[:, 2])
    return across if across > along else 0.0
