"""An accelerometer's offsets, scales and misalignment, from gravity."""

from __future__ import annotations

import numpy as np

from rtpf.arrays import Floats, Indices
from rtpf.calibration.batch import fit_linear
from rtpf.calibration.result import Calibration
from rtpf.instruments.base import Data, positive, stack
from rtpf.instruments.ellipsoid import fit_ellipsoid
from rtpf.instruments.magnetometer import turning_advice
from rtpf.instruments.poses import Pose, average, face, labelled, still_stretches, tally
from rtpf.instruments.rows import cells, evenly, extent, runs, strided
from rtpf.instruments.solution import Solution, widening
from rtpf.instruments.surface import shape_of
from rtpf.instruments.triad import AXES, INERTIAL, REFERENCES, Triad, vectors

_MOST_POSES = 300  # a reference that changes more often is a moving one
_FACES = "Hold the sensor still on each of its six faces."


class Accelerometer(Triad):
    """A `Triad` that reads +`gravity` along the axis that points up; scales are per its unit.

    With reference columns, or faces named in `part`, it finds all twelve parameters. Otherwise it
    finds the still poses itself. Their norms cannot show how the sensor sits in its case, so
    then misalignment_xy = misalignment_yx, and so on.
    """

    columns = INERTIAL
    hints = ("accelerometer", "accel", "acc", "a")
    capacity = 4000

    def __init__(self, gravity: float = 9.80665) -> None:
        self.gravity = positive(gravity, "gravity")

    def _fit(self, data: Data) -> Calibration:
        readings, truth = vectors(data), stack(data, REFERENCES)
        if truth is None:
            faces = labelled(data["part"], face) if "part" in data else np.zeros((1, 3))
            known = faces.any(axis=1)
            if not known.any():
                return self._from_norms(readings)
            readings, truth = readings[known], self.gravity * faces[known]
        edges = runs(truth)
        if len(edges) <= _MOST_POSES and np.median(np.diff(edges)) > 2:
            groups = np.split(np.arange(len(truth)), edges[1:-1])
        else:
            keys = truth @ [1.0, np.e, np.pi**2]
            values = np.unique(keys)
            if len(values) > _MOST_POSES:
                return self._against(readings, truth, _FACES)
            groups = [np.flatnonzero(keys == value) for value in values]
        poses = [average(readings[rows]) for rows in groups]
        return self._from_faces(poses, truth[[rows[0] for rows in groups]])

    def _from_faces(self, poses: list[Pose], truth: Floats) -> Calibration:
        size = float(np.linalg.norm(truth, axis=1).max()) or 1.0
        means = np.array([pose.mean for pose in poses])
        variances = np.array([pose.variance for pose in poses])
        solution, tilt = _fit_faces(means, variances, truth / size)
        solution = solution.linear(np.diag(np.repeat([1, 1 / size], [3, 9])))
        missing = [
            f"{axis} {word}"
            for index, axis in enumerate(AXES)
            for sign, word in ((1, "up"), (-1, "down"))
            if not (sign * truth[:, index] > 0.5 * size).any()
        ]
        advice = f"Hold the sensor still with {', '.join(missing)} too." if missing else _FACES
        details = {"method": "faces", "poses": len(poses), "tilt_std": tilt}
        return self._report(solution._replace(**tally(poses)), size, advice, **details)

    def _from_norms(self, readings: Floats) -> Calibration:
        poses = [average(readings[rows]) for rows in _distinct(readings)]
        points = np.array([pose.mean for pose in poses]) if poses else readings
        floor = float(np.sqrt(np.mean([pose.variance for pose in poses]))) if poses else 0.0
        # Poses that differ by a degree or two, as when a face is repeated, are one pose.
        solution = fit_ellipsoid(points, stretch=0.1, skew=0.02, blur=0.01, floor=floor)
        advice = turning_advice(solution) + " Hold it still for a few seconds in each pose."
        if len(solution.blind) <= 3 and solution.used >= 6:
            advice = "Also hold the sensor still on its edges and corners, to show misalignment."
        if poses:
            solution = solution._replace(**tally(poses))
        gain = np.abs(solution.mean[3:6]).mean()
        whole = solution.mapped(self._square, np.full(9, gain))
        return self._report(whole, self.gravity, advice, method="norm", poses=len(points))

    def _square(self, values: Floats) -> Floats:
        """The offsets and the matrix with this ellipsoid whose misalignment is symmetric."""
        shape = shape_of(values)
        scales = np.linalg.norm(shape, axis=1)[:, None]
        left, singular, _ = np.linalg.svd(shape / scales)
        return np.append(values[:3], scales * (left * singular) @ left.T / self.gravity)

    def enough(self, calibration: Calibration) -> bool:
        # Poses take little room, and the few that follow could not be fitted by themselves.
        return super().enough(calibration) and calibration.details.get("poses", 20) >= 20

    def spare(self, data: Data, room: int) -> Indices:
        """Equal parts of each pose, and the latest rows, which may be the start of the next."""
        if "part" in data and (faces := labelled(data["part"], face)).any():
            known = np.flatnonzero(faces.any(axis=1))
            return known[evenly(cells(faces[known], 1.0), room)]
        readings = vectors(data)
        stretches = still_stretches(readings)
        if not stretches or REFERENCES[0] in data:
            return super().spare(data, room)
        poses: list[Indices] = []
        places, near = np.empty((0, 3)), 0.02 * extent(readings)[1]
        for rows in stretches[::-1]:
            place = np.median(readings[rows], axis=0)
            if not (np.linalg.norm(places - place, axis=1) < near).any():
                places = np.vstack([places, place])
                poses.append(rows)
        poses, latest = poses[: room // 100], np.arange(len(readings))[-room // 10 :]
        share = (room - len(latest)) // len(poses)
        kept = [rows[strided(len(rows), share)] for rows in poses]
        return np.unique(np.concatenate([*kept, latest]))


def _distinct(readings: Floats) -> list[Indices]:
    """The rows of each still pose; none if the rows are poses themselves or never at rest."""
    stretches, reach = still_stretches(readings), extent(readings)[1]
    return [rows for rows in stretches if np.median(extent(readings[rows])[0]) < 0.05 * reach]


def _fit_faces(means: Floats, variances: Floats, truth: Floats) -> tuple[Solution, float]:
    """Offsets and matrix from poses of known `truth` (at most 1), and the poses' tilt in radians.

    A pose is never quite level. That error does not average out over its rows, and it lies
    across gravity, so along and across it the errors get a level each, found from the residuals
    by Helmert's estimation of variance components.
    """
    count = len(means)
    gain = float(np.sqrt(means.var(axis=0).sum() / (truth.var(axis=0).sum() or np.inf)))
    gain = gain or float(np.linalg.norm(means[0])) or 1.0
    guess = np.r_[np.zeros(3), gain * np.eye(3).ravel()]
    design = np.concatenate(
        [np.tile(np.eye(3), (count, 1, 1)), np.kron(np.eye(3), truth[:, None, :])], axis=2
    )
    _, singular, axes = np.linalg.svd(design.reshape(-1, 12))
    rank = int(np.sum(singular > 1e-6 * singular[0]))
    along = np.tile([True, False, False], count)
    values = guess
    levels = np.array([1e-3, 1e-2]) ** 2 * gain**2  # of the errors that poses add, until shown
    factors = np.ones(2)
    for _ in range(12):
        frames = np.linalg.svd((truth @ values[3:].reshape(3, 3).T)[:, None, :])[2]
        rows = (frames @ design).reshape(-1, 12) @ axes[:rank].T
        target = np.einsum("nij,nj->ni", frames, means - design @ guess).ravel()
        own = np.einsum("nij,nj->ni", frames**2, variances).ravel() + (1e-9 * gain) ** 2
        weight = 1 / (own + np.where(along, *levels))
        found = fit_linear(rows, target, noise_std=weight**-0.5)
        values, residuals = guess + found.mean @ axes[:rank], target - rows @ found.mean
        influence = np.linalg.pinv(rows * np.sqrt(weight)[:, None])
        spare = 1 - np.sqrt(weight) * np.einsum("ij,ji->i", rows, influence)
        for kind, part in ((1, ~along), (0, along)):
            freedom = spare[part].sum()
            if freedom > 0.9:
                excess = np.sum(residuals[part] ** 2) / freedom - own[part].mean()
                levels[kind], factors[kind] = max(excess, 0.0), widening(freedom) ** 2
            elif kind == 0 and spare.sum() > 0.9:
                # Of a tilt, only its cosine is seen. Rows that show no noise may have any.
                levels[0] = 2 * levels[1] ** 2 / gain**2 if variances.any() else levels[1]
                factors[0] = 1.0 if variances.any() else factors[1]
    wide = (own + np.where(along, *levels)) * np.where(along, *factors) * weight
    cov = axes[:rank].T @ (influence * wide) @ influence.T @ axes[:rank]
    solution = Solution(values, cov, np.empty((0, 12)), 0.0, count)
    return solution.blinded(gain * axes[rank:]), float(np.sqrt(levels[1]) / gain)
