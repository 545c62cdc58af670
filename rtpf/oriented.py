"""Clouds and estimates that have orientations.

q and -q are one rotation, so a cloud is kept in the half of the sphere around the principal axis
of its quaternions (Markley, Cheng, Crassidis and Oshman 2007). Sums, jitter and restarts can then
treat the components as any other states.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields

import numpy as np

from rtpf import rotations
from rtpf.arrays import Floats
from rtpf.cloud import Cloud
from rtpf.estimate import Estimate
from rtpf.orientation import Names

_UNIFORM = math.pi**2 / 3  # the variance of an angle that is not known at all
_OTHER_FIELDS = [each.name for each in fields(Estimate)][3:]


def fold(cloud: Cloud, names: Sequence[str], orientations: Sequence[Names]) -> None:
    """Give a new cloud's sampled quaternions unit length and like signs."""
    for each in orientations:
        if each.parts[0] not in names or (row := names.index(each.parts[0])) in cloud.linear:
            continue
        q, n = cloud.particles[row : row + 4, : cloud.n], cloud.n
        lengths = np.sqrt(np.einsum("in,in->n", q, q))
        if (cloud.heaviest()[row : row + 4] @ q).min() > 0 and np.abs(lengths - 1).max() < 1e-6:
            continue
        q /= lengths
        weights = cloud.weights()
        axis = np.linalg.eigh(q * weights @ q.T)[1][:, -1]
        sides = np.where(axis @ q < 0, -1.0, 1.0)
        q *= sides if sides @ weights >= 0 else -sides
        cloud.n = 0
        cloud.append(cloud.particles[:, :n], cloud.log_weights[:n])


@dataclass(slots=True, repr=False)
class OrientedEstimate(Estimate):
    """`names` has three angles for each orientation; the maps also have its four components.

    `_parts` has each component's mean, deviation and Monte Carlo error.
    """

    _parts: tuple[dict[str, float], ...] = field(default=(), repr=False)

    @property
    def state(self) -> dict[str, float]:
        return self.plain()[0]

    @property
    def std(self) -> dict[str, float]:
        return self.plain()[1]

    @property
    def mc_error(self) -> dict[str, float]:
        return self.plain()[2]

    def plain(
        self,
    ) -> tuple[dict[str, float], dict[str, float], dict[str, float], list[list[float]]]:
        state, std, mc_error, cov = Estimate.plain(self)
        return state | self._parts[0], std | self._parts[1], mc_error | self._parts[2], cov


def oriented(
    estimate: Estimate, orientations: Sequence[Names], linear: Sequence[int] = ()
) -> Estimate:
    """An estimate of components, as one of angles. The `linear` rows were marginalised."""
    names, summary = list(estimate.names), estimate._summary
    parts: tuple[dict[str, float], ...] = {}, {}, {}
    for each in orientations:
        if each.parts[0] in names:
            row, sampled = names.index(each.parts[0]), estimate.names.index(each.parts[0])
            summary, moments = _as_angles(summary, row, sampled not in linear)
            names[row : row + 4] = each.angles
            for part, values in zip(parts, moments, strict=True):
                part.update(zip(each.parts, values, strict=True))
    others = {name: getattr(estimate, name) for name in _OTHER_FIELDS}
    return OrientedEstimate(estimate.t, tuple(names), summary, **others, _parts=parts)


def _as_angles(summary: Floats, row: int, sampled: bool) -> tuple[Floats, list[list[float]]]:
    """The summary with angles for the components from `row` on, and the components' moments."""
    own, size = slice(row, row + 4), summary.shape[1]
    mean = summary[0, own].tolist()
    length = math.hypot(*mean)
    q = [x / length for x in mean]
    angles = rotations.to_euler(q)
    level = turning(q, float(angles[2]))
    block = summary[2:][own, own]
    slopes = level * (2.0 if sampled else 2.0 / length)
    for axis, variance in enumerate((slopes @ block * slopes).sum(axis=1).tolist()):
        # Samples give the chord of each angle, which this makes the circular deviation.
        wide = -2 * math.log1p(-min(variance / 2, 0.99)) if sampled else variance
        if variance > 0:
            slopes[axis] *= math.sqrt(min(wide, _UNIFORM) / variance)
    change = np.eye(size - 1, size)
    change[row:] = np.eye(size - 1 - row, size, row + 1)
    change[row : row + 3, own] = slopes
    shown = np.empty((size + 1, size - 1))
    shown[0], shown[1] = change @ summary[0], np.sqrt(change**2 @ summary[1] ** 2)
    shown[0, row : row + 3], shown[2:] = angles, change @ summary[2:] @ change.T
    return shown, [q, np.sqrt(np.abs(block.diagonal())).tolist(), summary[1, own].tolist()]


def turning(q: Sequence[float], yaw: float = 0.0) -> Floats:
    """Rows: twice the change in `q` for each radian about the level axes at `yaw`, and down."""
    w, x, y, z = q
    c, s = math.cos(yaw), math.sin(yaw)
    return np.array(
        [
            [-c * x - s * y, c * w + s * z, s * w - c * z, c * y - s * x],
            [s * x - c * y, c * z - s * w, c * w + s * z, -s * y - c * x],
            [-z, -y, x, w],
        ]
    )
