"""What sensors of three axes share: reading = matrix @ truth + offset."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rtpf.arrays import Floats
from rtpf.calibration.result import Calibration
from rtpf.instruments.base import Column, Data, Instrument, parameters, report
from rtpf.instruments.solution import Solution, regress

AXES = ("x", "y", "z")
REFERENCES = tuple(f"reference_{axis}" for axis in AXES)
OFFSETS = tuple(f"offset_{axis}" for axis in AXES)
READINGS = tuple(Column(axis) for axis in AXES)
INERTIAL = (
    *READINGS,
    *(Column(f"reference_{a}", True, True, aliases=(f"ref_{a}", f"true_{a}")) for a in AXES),
    Column("part", optional=True, text=True, aliases=("face", "label", "pose", "position")),
    Column("t", optional=True, aliases=("time", "timestamp")),
)
_OFF_DIAGONAL = ~np.eye(3, dtype=bool)


class Triad(Instrument):
    """Each axis reads its `scale` times the truth along a unit vector, plus its `offset`.

    `misalignment_xy` is the y component of the x axis's vector (Ferraris et al. 1995).
    """

    names = (
        *OFFSETS,
        *(f"scale_{axis}" for axis in AXES),
        *(f"misalignment_{a}{b}" for a in AXES for b in AXES if a != b),
    )
    slack = 1e-2

    def matrix(self, p: Any) -> list[list[Any]]:
        """The matrix by rows, for parameters that `p` has as attributes."""
        rows = []
        for a in AXES:
            across = {b: getattr(p, f"misalignment_{a}{b}", 0.0) for b in AXES if b != a}
            along = np.sqrt(np.abs(1 - sum(each**2 for each in across.values())))
            rows.append([getattr(p, f"scale_{a}", 1.0) * across.get(b, along) for b in AXES])
        return rows

    def expected(self, p: Any, x: Any, y: Any, z: Any) -> dict[str, Any]:
        """The reading without noise of a true vector in the sensor's axes.

        `p` has the parameters as attributes, like `step.p`; those that it lacks are ideal.
        """
        return {
            axis: row[0] * x + row[1] * y + row[2] * z + getattr(p, f"offset_{axis}", 0.0)
            for axis, row in zip(AXES, self.matrix(p), strict=True)
        }

    def correct(self, calibration: Calibration, columns: Mapping[str, ArrayLike]) -> Data:
        centred = vectors(columns) - [calibration.value[name] for name in OFFSETS]
        true = np.linalg.solve(self.matrix(parameters(calibration)), centred.T)
        return dict(zip(AXES, true, strict=True))

    def _report(self, solution: Solution, size: float, advice: str, **details: Any) -> Calibration:
        """Name the offsets and the matrix's nine entries. `size` is that of a typical truth."""
        gain = float(np.linalg.norm(solution.mean[3:]) / np.sqrt(3)) or 1.0
        units = np.repeat([gain * size, gain, 1.0], [3, 3, 6])
        named = solution.mapped(_by_axis, np.repeat([gain * size, gain], [3, 9]))
        precise = bool((named.cov.diagonal() < (0.02 * units) ** 2).all())
        return report(self.names, named, precise=precise, advice=advice, units=units, **details)

    def _against(self, readings: Floats, truth: Floats, advice: str) -> Calibration:
        """Fit each row against its own reference."""
        middle = truth.mean(axis=0)
        size = float(np.sqrt(np.mean(np.sum(truth**2, axis=1)))) or 1.0
        regressors = np.column_stack([np.ones(len(truth)), (truth - middle) / size])
        gain = float(np.sqrt(readings.var(axis=0).sum() / (truth.var(axis=0).sum() or np.inf))) or 1
        expand = np.eye(4) / size
        expand[0] = 1.0, *(-middle / size)
        mean, cov, fits = np.zeros(12), np.zeros((12, 12)), []
        for axis in range(3):
            place = np.eye(12)[:, [axis, *range(3 + 3 * axis, 6 + 3 * axis)]]
            # About a plausible gain, so that an axis that was never driven is not given none.
            one = regress(regressors, readings[:, axis] - gain * truth[:, axis], gain * size)
            fits.append(one.linear(place @ expand, gain * place[:, 1 + axis]))
            mean, cov = mean + fits[-1].mean, cov + fits[-1].cov
        worst = max(fits, key=lambda each: each.noise)
        whole = worst._replace(mean=mean, cov=cov, blind=np.vstack([f.blind for f in fits]))
        return self._report(whole, size, advice, method="reference")


def vectors(columns: Mapping[str, ArrayLike]) -> Floats:
    return np.column_stack([np.asarray(columns[axis], float) for axis in AXES])


def _by_axis(values: Floats) -> Floats:
    matrix = values[3:].reshape(3, 3)
    scales = (np.linalg.norm(matrix, axis=1) + 1e-300) * np.where(matrix.diagonal() < 0, -1, 1)
    return np.concatenate([values[:3], scales, (matrix / scales[:, None])[_OFF_DIAGONAL]])
