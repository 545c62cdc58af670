"""The peak of any log-density, and its curvature."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import NamedTuple, TypeAlias

import numpy as np

from rtpf.arrays import Floats

LogDensity: TypeAlias = Callable[[Floats], float]

_FLAT = 1e5  # a direction this much wider than the parameters one by one is taken as unobserved


class Peak(NamedTuple):
    """Along each column of `axes` the density falls about as over one deviation; along each of
    `flat` it does not. A `smooth` peak is close to a parabola, with no edge or kink."""

    at: Floats
    axes: Floats
    flat: Floats
    converged: bool
    smooth: bool


def guarded(function: LogDensity) -> LogDensity:
    """With minus infinity wherever `function` is not defined."""

    def log_density(at: Floats) -> float:
        try:
            value = float(function(at.copy()))
        except (ArithmeticError, ValueError):
            return -np.inf
        return value if np.isfinite(value) else -np.inf

    return log_density


def climb(log_density: LogDensity, at: Floats) -> Peak:
    """From a point of finite density. Each round works in the axes that the last one found."""
    from scipy.optimize import minimize

    size = len(at)
    axes = _first_axes(at)
    smooth, gain = False, np.inf
    for turn in range(20):
        top, zero = log_density(at), np.zeros(size)
        # Far below the peak, a change of one would be lost in rounding.
        unit = max(1.0, min(gain, 1e-3 * abs(top)))
        widths = np.array([_width(log_density, at, axis, unit / 2) for axis in axes.T])
        axes = axes * np.where(np.isfinite(widths), widths, 1.0)
        cost = partial(_fall, log_density, at, axes, top, unit)
        found = minimize(cost, zero, method="BFGS", jac="3-point", options={"gtol": 1e-6})
        x = found.x if cost(found.x) < 0 else zero
        if not (np.abs(found.jac).max() < 1e-3 and np.isfinite(found.fun)):  # an edge or a kink
            simplex = x + np.vstack([zero, 0.5 * np.eye(size)])
            settings = {
                "initial_simplex": simplex,
                "xatol": 1e-5,
                "fatol": 1e-8,
                "adaptive": size > 2,
            }
            x = minimize(cost, x, method="Nelder-Mead", options=settings).x
        at, gain = at + axes @ x, -cost(x) * unit
        if turn and unit == 1 and gain < 1e-6:
            break
        if turn:  # a narrow valley is easier along its own axes
            matrix = curvature(log_density, at, axes, 0.05)
            values, vectors = np.linalg.eigh(np.nan_to_num(matrix, posinf=0.0, neginf=0.0))
            axes = axes @ vectors if values.min() > 1e-6 * values.max() else axes
    axes, flat = _principal(log_density, at)
    if axes.size:
        fine, wide = (curvature(log_density, at, axes, step) for step in (0.01, 0.2))
        if np.isfinite([fine, wide]).all() and (least := np.linalg.eigvalsh(fine)[0]) > 0:
            smooth = bool(np.linalg.norm(fine - wide, 2) < 0.3 * least)
            axes = axes @ np.linalg.inv(np.linalg.cholesky(fine)).T if smooth else axes
    return Peak(at, axes, flat, gain < 1e-3, smooth or not axes.size)


def curvature(log_density: LogDensity, at: Floats, axes: Floats, step: float) -> Floats:
    """Minus the second derivatives along the columns of `axes`."""
    top, columns = log_density(at), step * axes.T

    def along(change: Floats) -> float:
        return (2 * top - log_density(at + change) - log_density(at - change)) / step**2

    matrix = np.diag([along(column) for column in columns])
    for i, j in combinations(range(len(columns)), 2):
        both = along(columns[i] + columns[j]) - along(columns[i] - columns[j])
        matrix[i, j] = matrix[j, i] = both / 4
    return matrix


def _fall(
    log_density: LogDensity, at: Floats, axes: Floats, top: float, unit: float, step: Floats
) -> float:
    return (top - log_density(at + axes @ step)) / unit


def _first_axes(at: Floats) -> Floats:
    return np.diag(0.1 * np.where(np.abs(at) > 1e-12, np.abs(at), 1.0))


def _principal(log_density: LogDensity, at: Floats) -> tuple[Floats, Floats]:
    """Axes one deviation long, and unit vectors along which the density is flat."""
    axes = _first_axes(at)
    widths = np.array([_width(log_density, at, axis) for axis in axes.T])
    bound = np.isfinite(widths)
    flat, axes = axes[:, ~bound], axes[:, bound] * widths[bound]
    matrix = curvature(log_density, at, axes, 0.01)
    if axes.size and np.isfinite(matrix).all():
        values, vectors = np.linalg.eigh(matrix)
        turned = axes @ vectors
        widths = np.array([_width(log_density, at, axis) for axis in turned.T])
        # A flat valley that bends is left by a straight line, though it has no curvature.
        bent = (np.abs(values) * widths**2 < 0.01) & (np.abs(values) < 1e-4 * values.max())
        kinked = values.max() > 10 * len(values)
        bound = (widths < _FLAT) & (~bent | kinked)
        flat, axes = np.hstack([flat, turned[:, ~bound]]), turned[:, bound] * widths[bound]
    return axes, flat / np.linalg.norm(flat, axis=0)


def _width(log_density: LogDensity, at: Floats, axis: Floats, change: float = 0.5) -> float:
    """The multiple of `axis`, to a factor of two, over which the log-density has that `change`
    on both sides. The default is a deviation's."""
    top = log_density(at)

    def far(width: float) -> bool:
        return min(abs(top - log_density(at + side * width * axis)) for side in (1, -1)) > change

    width, wide = 1.0, far(1.0)
    for _ in range(70):
        width *= 0.5 if wide else 2.0
        if far(width) != wide:
            return width * (1.4 if wide else 0.7)
    return width if wide else np.inf
