"""Marginalised filtering (Schön, Gustafsson and Nordlund 2005).

A particle holds the Kalman mean of each linear state, given the path of its sampled states. A leg
makes all new states jointly Gaussian. With the sampled states first, a triangular root of that
covariance says both how to draw them and what the draw reveals about the linear ones.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rtpf.arrays import Floats
from rtpf.chunk import Chunk
from rtpf.conditioning import Gain
from rtpf.derivatives import Differentiable, curved_outputs
from rtpf.errors import ModelError
from rtpf.functions import Step
from rtpf.kernels import batched
from rtpf.model import Model
from rtpf.motion import Transition
from rtpf.movers import Mover, Steer, stack
from rtpf.sensors import BaseSensor, Reading, Sensor
from rtpf.stages import Stage, sensor_maps

_WITNESSES = 8  # particles on which a Jacobian that should be shared is checked
_REMEMBERED = 64


class MarginalMover(Mover):
    linear: list[int]

    def __init__(self, model: Model, names: Sequence[str]) -> None:
        super().__init__(model)
        self.linear = _linear_rows(model, names)
        sampled = [row for row in range(len(model.names)) if row not in self.linear]
        self._order, self._sampled = sampled + self.linear, len(sampled)
        self._slopes: dict[Step, Floats] = {}
        self._unorder = np.argsort(self._order)
        if curved := self.motion.curved(self.linear):
            raise _unfit(names, f"{model.transition.label} is not linear in them", model, curved)
        self._held = {stage: self._linear_noises(stage) for stage in (self.prior, self.motion)}
        self._roots = {stage: stage.root(held) for stage, held in self._held.items()}
        maps = sensor_maps(model)
        self._maps = {
            s: maps[s] for s in model.sensors.values() if self._sees(s, maps.get(s), names)
        }

        rows = self.linear + self.motion.rows(self._held[self.motion])
        slopes = [self.motion.map.jacobian(self.motion.trial_points, model.trial.step, rows)[1]]
        for sensor, map in self._maps.items():
            step = model.trial.readings[sensor].step
            slopes.append(map.jacobian(model.trial.states, step, self.linear)[1])
        self.shared = all(_alike(each) for each in slopes)

    def _linear_noises(self, stage: Stage) -> list[int]:
        """The Gaussian noises that the Kalman filter can take; any others are sampled."""
        correlated, held = stage.noise.correlated, list[int]()
        for group in [
            correlated,
            *([row] for row in stage.noise.gaussian if row not in correlated),
        ]:
            if not stage.curved(self.linear + stage.rows(held + group)):
                held += group
        return sorted(held)

    def _sees(self, sensor: BaseSensor, map: Differentiable | None, names: Sequence[str]) -> bool:
        """Whether a sensor depends on the linear states; raises if not in a way that fits."""
        model, label = self.model, sensor.function.label
        states, reading = model.trial.states, model.trial.readings[sensor]

        def response(points: Floats) -> Floats:
            if map:
                return map(points, reading.step)
            logs = np.zeros(points.shape[1])
            sensor.weigh(reading, model.named(points), [], logs)
            return logs[None]

        moved = states.copy()
        moved[self.linear] += 1 + np.abs(states[self.linear, ::-1])
        with np.errstate(all="ignore"):
            if np.array_equal(response(moved), response(states)):
                return False
        if not isinstance(sensor, Sensor) or len(sensor.noise.gaussian) < len(sensor.channels):
            raise _unfit(names, f"{label} reads them, and its noise is not Gaussian", model, [])
        if curved_outputs(response, states, self.linear, model.prior.std):
            raise _unfit(names, f"{label} is not linear in them", model, [])
        return True

    def begin(self, chunk: Chunk, steer: Steer | None) -> None:
        chunk.root = np.zeros((len(self.linear), len(self.linear), 1))
        self._advance(chunk, self.prior, self.model.trial.step, steer)

    def move(self, chunk: Chunk, step: Step, steer: Steer | None) -> None:
        self._advance(chunk, self.motion, step, steer)

    def _advance(self, chunk: Chunk, stage: Stage, step: Step, steer: Steer | None) -> None:
        count, held = len(self.linear), self._held[stage]

        def factor(slopes: Floats) -> tuple[Floats, Floats]:
            slopes = slopes[self._order]
            carried = batched.product(slopes[:, :count].copy(), chunk.root)
            joint = np.empty((*slopes.shape[:2], carried.shape[2]))
            joint[:, :count] = carried
            joint[:, count:] = batched.product(slopes[:, count:].copy(), self._roots[stage])
            lower = batched.triangularise(joint)
            return lower[self._unorder], lower[self._sampled :, self._sampled :].copy()

        points, rows = stack(chunk, stage, held), self.linear + stage.rows(held)
        mean, (spread, chunk.root) = self._linearise(chunk, stage.map, points, step, rows, factor)
        if self._sampled:
            count = self._sampled
            picked = steer(chunk, mean, spread, count) if steer else chunk.normals(count)
            batched.add_applied(spread, picked, mean)
        chunk.states.array[...] = mean

    def weigh(self, chunk: Chunk, reading: Reading) -> None:
        sensor, states = reading.sensor, chunk.states.array
        if not (isinstance(sensor, Sensor) and sensor in self._maps):
            return super().weigh(chunk, reading)

        def gain_of(slopes: Floats) -> Gain:
            seen = batched.product(slopes[reading.present], chunk.root)
            return Gain(sensor, reading, seen, chunk.root)

        map = self._maps[sensor]
        expected, gain = self._linearise(chunk, map, states, reading.step, self.linear, gain_of)
        for row, change in zip(
            self.linear, gain.correction(expected, chunk.log_weights), strict=True
        ):
            states[row] += change
        chunk.root = gain.root

    def _linearise(
        self,
        chunk: Chunk,
        map: Differentiable,
        points: Floats,
        step: Step,
        rows: list[int],
        use: Callable[[Floats], Any],
    ) -> tuple[Floats, Any]:
        """The map's values, and `use` of its Jacobian: once for all chunks, if that is shared."""
        if not self.shared:
            values, slopes = map.jacobian(points, step, rows)
            return values, use(slopes)
        if step not in chunk.memo:
            chunk.memo[step] = use(self._shared_slopes(map, points, step, rows))
        return map(points, step), chunk.memo[step]

    def _shared_slopes(
        self, map: Differentiable, points: Floats, step: Step, rows: list[int]
    ) -> Floats:
        """Remembered, since a leg is taken by the prediction and again by the update."""
        if step not in self._slopes:
            slopes = map.jacobian(points[:, :_WITNESSES], step, rows)[1]
            if not _alike(slopes):
                raise ModelError(f"{map.function.label} has stopped being linear in the same way")
            if len(self._slopes) >= _REMEMBERED:
                del self._slopes[next(iter(self._slopes))]
            self._slopes[step] = slopes[:, :, :1].copy()
        return self._slopes[step]


def _alike(slopes: Floats) -> bool:
    if slopes.shape[2] == 1:
        return True
    return bool(np.all(np.ptp(slopes, axis=2) <= 1e-6 * np.abs(slopes).max(axis=2) + 1e-300))


def _linear_rows(model: Model, names: Sequence[str]) -> list[int]:
    if isinstance(model.motion, Transition):
        raise _unfit(names, "a Transition does not show how states enter", model, [])
    for name in names:
        if name not in model.state:
            raise _unfit(names, f"{name!r} is not one of {list(model.names)}", model, [])
        if model.names.index(name) not in model.prior.gaussian:
            raise _unfit(names, f"the prior of {name!r} is not Gaussian", model, [])
    return sorted({model.names.index(name) for name in names})


def _unfit(names: Sequence[str], why: str, model: Model, outputs: list[int]) -> ModelError:
    where = f" (see its {[model.names[row] for row in outputs]})" if outputs else ""
    return ModelError(f"cannot marginalise {list(names)}: {why}{where}")
