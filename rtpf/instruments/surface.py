"""An ellipsoid's geometry: offset + shape @ u for unit vectors u, in nine parameters."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rtpf.arrays import Floats
from rtpf.calibration.batch import fit_linear
from rtpf.instruments.solution import inliers

_PAIRS = np.array([[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]])


class Surface(NamedTuple):
    """For each point: its distance outside the surface, and u and the normal at its foot."""

    distance: Floats
    unit: Floats
    normal: Floats


def shape_of(values: Floats) -> Floats:
    """The matrix in the nine parameters: three offsets, then xx, yy, zz, xy, xz, yz."""
    return values[[[3, 6, 7], [6, 4, 8], [7, 8, 5]]]


def radius_of(values: Floats) -> float:
    return float(np.cbrt(abs(np.linalg.det(shape_of(values)))))


def project(points: Floats, values: Floats) -> Surface:
    axes, turn = np.linalg.eigh(shape_of(values))
    axes = np.maximum(np.abs(axes), 1e-6)
    local = (points - values[:3]) @ turn + 1e-12
    # The foot is local * a² / (a² + m); Newton's method on 1/|u| - 1, which is nearly linear in m.
    pulled, squares = local * axes, axes**2
    multiplier = lowest = (np.abs(pulled) - squares).max(axis=1)
    for _ in range(6):
        gaps = squares + multiplier[:, None]
        unit = pulled / gaps
        length = np.einsum("ij,ij->i", unit, unit)
        step = (np.sqrt(length) - 1) * length / np.einsum("ij,ij->i", unit, unit / gaps)
        multiplier = np.maximum(multiplier + step, lowest)
    unit = pulled / (squares + multiplier[:, None])
    normal = unit / axes
    steepness = np.sqrt(np.einsum("ij,ij->i", normal, normal))
    return Surface(multiplier * steepness, unit @ turn.T, (normal / steepness[:, None]) @ turn.T)


def slopes_at(surface: Surface) -> Floats:
    """How far each parameter moves the surface outwards at each foot: (n, 9)."""
    (i, j), unit, normal = _PAIRS, surface.unit, surface.normal
    both = normal[:, i] * unit[:, j] + normal[:, j] * unit[:, i]
    return np.column_stack([normal, both * np.where(i == j, 0.5, 1.0)])


def curvature(surface: Surface, values: Floats) -> Floats:
    """The mean curvature at each foot. Noise puts a point outside by its variance times this."""
    inverse = np.linalg.inv(shape_of(values))
    along = np.sum((surface.normal @ inverse) ** 2, axis=1)
    return np.asarray(
        (np.sum(inverse**2) - along) / 2 / np.linalg.norm(surface.unit @ inverse, axis=1)
    )


def algebraic_sphere(points: Floats, robust: bool, wobble: float) -> Floats:
    """The sphere through `points` (n, 3), which are centred and of unit spread.

    Made-up points keep the centre of a flat recording in its plane, despite a `wobble` across it.
    """
    regressors = np.column_stack([2 * points, np.ones(len(points))])
    squares = np.sum(points**2, axis=1)
    if robust:
        good = inliers(fit_linear(regressors, squares, robust=True).residuals.ravel(), 1.0)
        regressors, squares = regressors[good], squares[good]
    ridge = 2 * max(0.02, wobble) * np.sqrt(len(squares)) * np.eye(3, 4)
    found = fit_linear(np.vstack([regressors, ridge]), np.r_[squares, 0, 0, 0], noise_std=1.0).mean
    radius = np.median(np.linalg.norm(points - found[:3], axis=1))
    return np.concatenate([found[:3], np.repeat([radius, 0.0], 3)])


def algebraic_ellipsoid(points: Floats, robust: bool) -> Floats | None:
    """The quadric through `points` (n, 3), unless that is no ellipsoid or a very thin one."""
    # With the trace of the quadratic form held at 3, the centre may be anywhere.
    x, y, z = points.T
    terms = [x * x - z * z, y * y - z * z, 2 * x * y, 2 * x * z, 2 * y * z, *(2 * points.T)]
    regressors, squares = np.column_stack([*terms, np.ones(len(x))]), np.sum(points**2, axis=1)
    level = None if robust else 1.0
    q = fit_linear(regressors, squares, noise_std=level, robust=robust).mean
    form = np.eye(3) - shape_of(np.r_[0, 0, 0, q[:2], -q[0] - q[1], q[2:5]])
    steepness, turn = np.linalg.eigh(form)
    if not steepness[0] > 0.01 * steepness[2]:
        return None
    centre = np.linalg.solve(form, q[5:8])
    axes = np.sqrt(abs(q[8] + centre @ q[5:8]) / steepness)
    return np.concatenate([centre, ((turn * axes) @ turn.T)[*_PAIRS]])
