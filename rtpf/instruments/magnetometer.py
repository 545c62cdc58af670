"""Hard and soft iron, from the constancy of the field's strength."""

from __future__ import annotations

from typing import Any

import numpy as np

from rtpf.arrays import Floats
from rtpf.calibration.result import Calibration
from rtpf.instruments.base import Data, positive, report
from rtpf.instruments.ellipsoid import fit_ellipsoid
from rtpf.instruments.solution import Solution, inliers
from rtpf.instruments.surface import radius_of, shape_of
from rtpf.instruments.triad import AXES, OFFSETS, READINGS, Triad, vectors


class Magnetometer(Triad):
    """reading = soft @ field + offset, for a symmetric matrix `soft` and a steady field.

    Given the strength of the `field`, in any unit, `soft` holds the gain too. Otherwise its
    determinant is 1 and `field` is a parameter, in the unit of the readings.
    """

    columns = READINGS
    hints = ("magnetometer", "mag", "compass", "m", "b")

    def __init__(self, field: float | None = None) -> None:
        self.field = None if field is None else positive(field, "field")
        soft = (f"soft_{pair}" for pair in ("xx", "yy", "zz", "xy", "xz", "yz"))
        self.names = (*OFFSETS, *soft, *(() if field else ("field",)))

    def matrix(self, p: Any) -> list[list[Any]]:
        return [
            [getattr(p, f"soft_{min(a, b)}{max(a, b)}", 1.0 * (a == b)) for b in AXES] for a in AXES
        ]

    def _fit(self, data: Data) -> Calibration:
        points = vectors(data)
        solution = fit_ellipsoid(points, stretch=0.2, skew=0.1, blur=0.003)
        radius = radius_of(solution.mean)
        precise = solution.used > 18 and solution.cov.diagonal().max() < (0.02 * radius) ** 2
        units = np.repeat([radius, radius / (self.field or radius), radius], [3, 6, 1])
        count = len(self.names)
        return report(
            self.names,
            solution.mapped(lambda values: self._named(values)[:count], np.full(9, radius)),
            precise=precise,
            advice=turning_advice(solution),
            units=units[:count],
            radius=_mean_distance(points, solution.mean),
        )

    def _named(self, values: Floats) -> Floats:
        field = self.field or radius_of(values)
        return np.concatenate([values[:3], values[3:] / field, [field]])


def _mean_distance(points: Floats, ellipsoid: Floats) -> float:
    """From the centre, of the points that are near the surface."""
    centred = points - ellipsoid[:3]
    norms = np.linalg.norm(centred @ np.linalg.pinv(shape_of(ellipsoid)), axis=1)
    return float(np.linalg.norm(centred[inliers(norms - 1, 1e6)], axis=1).mean())


def turning_advice(ellipsoid: Solution) -> str:
    """The motion that would show most of what a fit of an ellipsoid lacks."""
    variances, directions = np.linalg.eigh(ellipsoid.cov[:3, :3])
    if variances[2] < 4 * variances[1]:
        return "Turn the sensor about all three axes, until each has pointed every way."
    axis = AXES[int(np.argmax(np.abs(directions[:, 2])))]
    others = " and ".join(other for other in AXES if other != axis)
    return f"Turn the sensor about its {others} axes too, until {axis} has pointed every way."
