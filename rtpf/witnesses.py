"""Which states a sensor sees, and whether other sensors vouch for them."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from rtpf.arrays import Flags, Floats
from rtpf.belief import Belief
from rtpf.cloud import wrapped
from rtpf.estimate import Health
from rtpf.functions import Step
from rtpf.legs import Legs
from rtpf.model import Model
from rtpf.motion import Transition
from rtpf.sensors import Reading, Sensor

_SILENT = 3.0  # of its usual gaps, after which a sensor is no witness
_DISSENTING = 2  # rejections in a row, likewise; or two that jump together vouch for each other


class View:
    """The model linearised at a prediction with this `mean` and `cov`, at the end of `legs`."""

    def __init__(self, model: Model, belief: Belief, legs: Legs, mean: Floats, cov: Floats) -> None:
        self.model, self.mean, self.cov, self._belief = model, mean, cov, belief
        self.std = np.sqrt(np.abs(cov.diagonal()))
        self.nudges = 1e-3 * self.std + 1e-8 * np.abs(mean) + 1e-12
        self._stencil = mean[:, None] + np.eye(len(mean), len(mean) + 1, 1) * self.nudges[:, None]
        legs = (belief.cloud.legs if belief.cloud else ()) + legs
        steps = [leg for leg in legs if type(leg) is Step and leg.dt]
        self._step = steps[-1] if steps else None

    def _slopes(self, values: Floats, angles: Flags | list[bool]) -> Floats:
        slopes = wrapped(values[:, 1:] - values[:, :1], angles) / self.nudges
        return np.asarray(np.where(np.isfinite(slopes), slopes, 0.0))

    def slopes(self, reading: Reading) -> Floats:
        """(channels, states). Of a `Likelihood`, a row for each state that it may depend on."""
        sensor = reading.sensor
        if isinstance(sensor, Sensor):
            expected = self.model.expect(sensor, self._stencil, reading.step)
            return self._slopes(expected, sensor.angles)
        levels = self.model.log_likelihood(reading, self._stencil)
        return np.asarray(np.eye(len(self.mean))[levels[1:] != levels[0]])

    @cached_property
    def rates(self) -> Floats:
        """How each state's rate of change depends on the states."""
        model, step, points = self.model, self._step, self._stencil
        if step is None:
            return np.zeros(self.cov.shape)
        noise = np.repeat(model.motion.noise.mean[:, None], points.shape[1], axis=1)
        if isinstance(model.motion, Transition):  # one by one, for the same random numbers
            moved = np.hstack([model.move(x[:, None], noise[:, :1], step) for x in points.T])
        else:
            moved = model.move(points, noise, step)
        change = self._slopes(moved, model.angles) - np.eye(len(points))
        rounding = 1e-14 * (np.abs(moved[:, :1]) + self.std[:, None]) / self.nudges
        return np.asarray(np.where(np.abs(change) > rounding, change, 0.0) / step.dt)

    def observed(self, slopes: Floats) -> Floats:
        """Unit rows for what such channels see at once or in time, in deviations of the states."""
        rows = np.vstack((slopes, slopes @ self.rates, slopes @ self.rates @ self.rates))
        return _unit(rows * self.std)

    def witnessed(self, name: str, t: float | None) -> Floats:
        """`observed`, for the other sensors that agree with the track and are still heard at `t`,
        or for None that ever were."""
        belief, rows = self._belief, [np.zeros((0, len(self.mean)))]
        for other, (last, gap, *rest) in belief.heard.items():
            suspicion, sensor = belief.suspicions.get(other), self.model.sensors[other]
            barred = suspicion.barred if suspicion else ()
            lost = suspicion and suspicion.verdict == Health.LOST
            if other == name or lost or (t is not None and t - last > _SILENT * gap):
                continue
            count = len(sensor.context)
            context, values = sensor.context_type._make(rest[:count]), rest[count:]
            present = [i for i, x in enumerate(values) if not math.isnan(x) and i not in barred]
            if present and belief.streaks.get(other, 0) < _DISSENTING:
                own = belief.parameters.values[other]
                step = Step(last, None, belief.timeline.inputs, own, context)
                slopes = self.slopes(Reading(sensor, step, present, values, [1.0] * len(values)))
                rows.append(slopes[present] if isinstance(sensor, Sensor) else slopes)
        return self.observed(np.vstack(rows)) if len(rows) > 1 else rows[0]

    def vouched(self, slopes: Floats, witnessed: Floats) -> Flags:
        """For each row of `slopes`, whether the witnesses see all that it does."""
        if not len(witnessed):
            return np.zeros(len(slopes), dtype=bool)
        rows = _unit(slopes * self.std)
        rest = rows - rows @ np.linalg.pinv(witnessed, rcond=1e-3) @ witnessed
        return np.asarray(np.linalg.norm(rest, axis=1) < 0.01)


def _unit(rows: Floats) -> Floats:
    return np.asarray(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300))
