"""A magnetometer's offset in flight, from the attitude at each reading."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rtpf.arrays import Floats, Indices
from rtpf.calibration.result import Calibration
from rtpf.instruments.base import Column, Data, report
from rtpf.instruments.magnetometer import Magnetometer
from rtpf.instruments.rows import deviation
from rtpf.instruments.solution import Solution, regress
from rtpf.instruments.triad import AXES, OFFSETS, READINGS, Triad, vectors
from rtpf.rotations import mounted, unrotate_euler

_ANGLES = ("roll", "pitch", "yaw")
_LEAST_TURN = 0.1  # rad RMS; less could be the attitude's own error
_ATTITUDE_ERROR = 0.02  # rad
_GAIN, _SKEW = 0.04, 0.02  # deviations of soft iron and misalignment, on the diagonal and off it


class Compass(Triad):
    """reading = a steady field, turned into the sensor's axes, + offset.

    `mounting` is the sensor's roll, pitch and yaw (deg) in the body whose attitude is given.
    Soft iron is not fitted, as an ordinary flight shows too little of it. The covariance has
    what a usual amount would do to the offsets.
    """

    names = (*OFFSETS, "field_north", "field_east", "field_down")
    columns = (*READINGS, *(Column(name, reference=True, angle=True) for name in _ANGLES))
    hints = Magnetometer.hints

    def __init__(self, mounting: Sequence[float] = (0.0, 0.0, 0.0)) -> None:
        self.mounting = mounted(mounting)

    def matrix(self, p: Any) -> list[list[Any]]:
        return [[1.0 * (a == b) for b in AXES] for a in AXES]

    def enough(self, calibration: Calibration) -> bool:
        return False  # fits of later rows would share this one's error from soft iron

    def spare(self, data: Data, room: int) -> Indices:
        """Rare attitudes tell the most, yet without soft iron the offset must suit usual ones."""
        rare = super().spare({axis: data[axis] for axis in AXES}, room // 2)
        times = np.maximum.accumulate(data["t"])
        usual = np.searchsorted(times, np.linspace(times[0], times[-1], room // 2))
        return np.union1d(rare, usual)

    def _fit(self, data: Data) -> Calibration:
        readings, angles = vectors(data), [data[name] for name in _ANGLES]
        if len(readings) < 10:
            raise ValueError("a compass needs at least 10 rows")
        units = np.eye(3).tolist()
        images = [unrotate_euler(self.mounting, unrotate_euler(angles, v)) for v in units]
        turns: Floats = np.array(images).T  # by row, from north-east-down to the sensor's axes
        usual = turns.mean(axis=0)
        # The field shows only along directions that have moved in the sensor's axes.
        moved, axes = np.linalg.eigh(np.eye(3) - usual.T @ usual)
        seen = moved > _LEAST_TURN**2
        slopes = np.concatenate([0 * turns + np.eye(3), (turns - usual) @ axes[:, seen]], axis=2)
        size = float(np.sqrt(np.mean(np.sum(readings**2, axis=1)))) or 1.0

        # From the mean reading and the field that shows; the rest of it explains that mean.
        hidden = axes[:, ~seen]
        to_field = np.hstack([hidden @ hidden.T @ usual.T, axes[:, seen]])
        to_named = np.vstack([np.eye(3, slopes.shape[2]) - usual @ to_field, to_field])
        plain = np.linalg.lstsq(_stacked(slopes), _stacked(readings), rcond=None)[0]
        fields = turns @ (to_field @ plain)
        weights = _weights(fields, readings - slopes @ plain)
        rows = _stacked(weights @ slopes)
        solution = regress(rows, _stacked(weights @ readings[..., None]).ravel(), size)

        # What errors that leave no trace in the residuals would have done.
        entries = np.eye(9).reshape(9, 3, 3) * np.where(np.eye(3), _GAIN, _SKEW)
        distortions = _stacked(weights @ np.einsum("kab,nb->nak", entries, fields))
        errors = np.linalg.lstsq(rows, distortions, rcond=None)[0]
        shrunk = np.diag(np.r_[0, 0, 0, _ATTITUDE_ERROR**2 / moved[seen]] * solution.mean)
        solution = solution._replace(cov=solution.cov + errors @ errors.T + shrunk**2)
        solution = solution.linear(to_named).blinded(size * np.vstack([-usual @ hidden, hidden]).T)
        return self._named(solution, size)

    def _named(self, solution: Solution, size: float) -> Calibration:
        strength = float(np.linalg.norm(solution.mean[3:]))
        return report(
            self.names,
            solution._replace(used=solution.used // 3, outliers=-(-solution.outliers // 3)),
            precise=solution.cov.diagonal()[:3].max() < (0.05 * strength) ** 2,
            advice="Fly full circles both ways, with steep banks.",
            units=np.full(6, size),
        )


def _stacked(values: Floats) -> Floats:
    """(rows, 3, ...) as (3 rows, ...), with each of the three still in order of time."""
    return np.concatenate(values.swapaxes(0, 1))


def _weights(fields: Floats, residuals: Floats) -> Floats:
    """For each row, a matrix that weighs residuals across the field less than those along it.

    An error of the attitude turns the field, and leaves its strength as it is. Such errors
    last for many rows, so they get less weight still than their size alone would give.
    """
    along = _unit(_unit(fields) + _unit(fields + residuals))
    radial = np.sum(residuals * along, axis=1)
    across = np.linalg.norm(residuals - radial[:, None] * along, axis=1)
    # The median length of two Gaussian components is 1.177 of their deviation.
    ratio = (deviation(radial) + 1e-300) / (float(np.median(across)) / 1.177 + 1e-300)
    weight = np.clip(ratio**2, 0.01, 1.0)
    return np.asarray(weight * np.eye(3) + (1 - weight) * along[:, :, None] * along[:, None, :])


def _unit(rows: Floats) -> Floats:
    return np.asarray(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300))
