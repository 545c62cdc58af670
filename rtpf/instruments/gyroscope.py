"""A gyroscope's offsets from rest, and its scales and misalignment from known turns."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from rtpf.arrays import Floats, Indices
from rtpf.calibration.batch import fit_linear
from rtpf.calibration.result import Calibration
from rtpf.fields import number
from rtpf.instruments.base import Data, positive, stack
from rtpf.instruments.poses import Pose, average, face, labelled, still_stretches, tally, turn
from rtpf.instruments.rows import extent, runs, strided
from rtpf.instruments.solution import Solution, widening
from rtpf.instruments.triad import AXES, INERTIAL, REFERENCES, Triad, vectors


class Gyroscope(Triad):
    """A `Triad` of angular rates, fitted against reference rates or against known turns.

    Each stretch that `part` labels such as x_rot is one right-handed turn through `angle`, and
    scales are per that unit a second. A turn misses its angle and its axis by `turn_error`, a
    share of the angle. Rows come at `rate` per second, or else at the times `t` in seconds.
    """

    columns = INERTIAL
    hints = ("gyroscope", "gyro", "gyr", "g", "w")
    capacity = 8000

    def __init__(
        self, angle: float = 360.0, rate: float | None = None, turn_error: float = 0.002
    ) -> None:
        self.angle, self.turn_error = number(angle, "angle"), positive(turn_error, "turn_error")
        self.rate = None if rate is None else positive(rate, "rate")
        if not angle:
            raise ValueError("'angle' must not be zero")

    def _fit(self, data: Data) -> Calibration:
        readings, truth = vectors(data), stack(data, REFERENCES)
        if truth is not None:
            return self._against(readings, truth, "Turn the sensor about each axis, both ways.")
        axes = _turning(data)
        resting = ~axes.any(axis=1)
        if "part" in data and (faces := labelled(data["part"], face).any(axis=1)).any():
            resting = faces
        rest = _rest(readings[resting])
        edges, turns = runs(axes), []
        timed = self.rate is not None or "t" in data
        for start, end in pairwise(edges):
            if timed and axes[start].any() and end - start > 2:
                steps = self._steps(data, start, end)
                turns.append(np.r_[axes[start], steps @ readings[start:end], steps.sum()])
        table = np.reshape(turns, (-1, 7))
        solution = self._from_turns(rest, table[:, :3], table[:, 3:6], table[:, 6])
        missing = ", ".join(axis for k, axis in enumerate(AXES) if not table[:, k].any())
        advice = (
            f"Turn the sensor through a known angle about {missing or 'each axis again'} "
            "and label those rows x_rot and so on, or give reference rates."
        )
        if axes.any() and not timed:
            advice = "Give the option 'rate' or the column 't', so that the turns can be used."
        # Offsets are judged against a turn of five seconds, or else against the noise.
        size = abs(self.angle) / 5 if turns else rest.noise or 1.0
        return self._report(solution, size, advice, method="turns", turns=len(turns))

    def _steps(self, data: Data, start: int, end: int) -> Floats:
        """The time for which each of some rows stands."""
        if self.rate is not None and "t" not in data:
            return np.full(end - start, 1 / self.rate)
        steps = np.gradient(data["t"][start:end])
        if (steps < 0).any() or not steps.any():
            raise ValueError("the column 't' must rise during a turn")
        # The rate gives the clock's unit, and the clock shows where rows are missing.
        tick = np.median(np.diff(data["t"][-200:])) if self.rate else 0.0
        return np.asarray(steps / (tick * self.rate) if self.rate and tick > 0 else steps)

    def _from_turns(self, rest: Pose, axes: Floats, sums: Floats, times: Floats) -> Solution:
        """`sums` are the readings' integrals over turns about `axes` that lasted `times`."""
        columns = (sums - times[:, None] * rest.mean) / self.angle
        gain = float(np.median(np.linalg.norm(columns, axis=1))) if len(axes) else 1.0
        seen = np.flatnonzero(axes.any(axis=0))
        matrix, counts = gain * np.eye(3), np.abs(axes).sum(axis=0)
        for k in range(3) if len(axes) else ():
            matrix[k, seen] = fit_linear(axes[:, seen], columns[:, k], noise_std=1.0).mean
        error, freedom = self.turn_error * gain, 3 * (len(axes) - len(seen))
        if freedom:
            scatter = np.sqrt(np.sum((columns - axes @ matrix.T) ** 2) / freedom)
            error = max(error, scatter * widening(freedom))
        # An error of the offset enters each turn in proportion to its duration.
        leak = -(times @ axes) / np.maximum(counts, 1) / self.angle
        shared = np.vstack([np.eye(3), np.kron(np.eye(3), leak[:, None])])
        own = np.r_[np.zeros(3), np.tile(error**2 * (counts > 0) / np.maximum(counts, 1), 3)]
        cov = (shared * rest.variance) @ shared.T + np.diag(own)
        mean = np.r_[rest.mean, matrix.ravel()]
        solution = Solution(mean, cov, np.empty((0, 12)), **tally([rest]))
        unknown = np.r_[
            np.zeros(3), (gain * np.where(np.eye(3), 1.0, 0.05) * (counts == 0)).ravel()
        ]
        return solution.blinded(np.diag(unknown)[unknown > 0])

    def unfinished(self, data: Data) -> int:
        axes = _turning(data)
        return int(np.diff(runs(axes))[-1]) if axes[-1].any() else 0

    def spare(self, data: Data, room: int) -> Indices:
        """The turns, thinned if they must be, the ends of each part, and the latest rest."""
        if REFERENCES[0] in data:
            return super().spare(data, room)
        axes = _turning(data)
        turning, edges = np.flatnonzero(axes.any(axis=1)), runs(axes)[-room // 20 :]
        resting = np.flatnonzero(~axes.any(axis=1))
        if len(resting) > room // 4 and (stretches := _at_rest(vectors(data)[resting])):
            resting = resting[np.concatenate(stretches)]
        ends = np.clip(np.r_[edges, edges - 1], 0, len(axes) - 1)
        turning = turning[turning >= edges[0]]
        turning = turning[strided(len(turning), room * 3 // 5)]
        rest = resting[-(room * 7 // 8 - len(turning)) :]
        return np.unique(np.r_[turning, ends, rest, np.arange(len(axes))[-room // 50 :]])


def _turning(data: Data) -> Floats:
    return labelled(data["part"], turn) if "part" in data else np.zeros((len(data["x"]), 3))


def _at_rest(readings: Floats) -> list[Indices]:
    """The steady stretches at the level of rest; others are turns at one rate.

    A rate table may spin for longer than it rests. So the level that is held longest gives way
    to a distant one that is much nearer zero, or with which the recording begins and ends.
    """
    stretches = still_stretches(readings) if len(readings) else []
    if not stretches:
        return []
    levels = np.array([np.median(readings[rows], axis=0) for rows in stretches])
    lengths = np.array([len(rows) for rows in stretches])
    noise = np.median(extent(readings[stretches[int(lengths.argmax())]])[0])
    sizes = np.linalg.norm(levels, axis=1)
    lowest, tried = int(sizes.argmin()), np.argsort(lengths)[-20:]

    def apart(index: int) -> Floats:
        return np.asarray(np.linalg.norm(levels - levels[index], axis=1))

    rest = int(max(tried, key=lambda index: (apart(index) <= 3 * noise) @ lengths))
    distant = apart(rest) > 20 * noise
    # A stretch without noise is a dropout that was filled with zeros.
    live = np.ptp(readings[stretches[lowest]], axis=0).any() or not noise
    if distant[lowest] and live and sizes[lowest] < sizes[rest] / 3:
        rest = lowest
    elif distant[0] and apart(0)[-1] <= 3 * noise and sizes[rest] > sizes[0] / 3:
        rest = 0
    return [stretches[k] for k in np.flatnonzero(apart(rest) <= 3 * noise)]


def _rest(readings: Floats) -> Pose:
    stretches = _at_rest(readings)
    if not stretches:
        raise ValueError("a gyroscope's offsets need rows in which it rests, or reference rates")
    return average(readings[np.concatenate(stretches)])
