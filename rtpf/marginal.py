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
from rtpf.sensors import Reading, Sensor
from rtpf.stages import Stage, sensor_maps

_WITNESSES = 8  # particles on which each step's structure is checked
_REMEMBERED = 64


class MarginalMover(Mover):
    linear: list[int]

    def __init__(self, model: Model, names: Sequence[str]) -> None:
        super().__init__(model)
        self.linear = _linear_rows(model, names)
        sampled = [row for row in range(len(model.names)) if row not in self.linear]
        self._order, self._sampled = sampled + self.linear, len(sampled)
        self._unorder, self._names = np.argsort(self._order), list(names)
        self._constant: dict[Step, Floats | None] = {}
        self._certain = np.zeros((len(self.linear), len(self.linear), 1))
        self._held = {stage: self._linear_noises(stage) for stage in (self.prior, self.motion)}
        self._roots = {stage: stage.root(held) for stage, held in self._held.items()}
        self._maps = {
            sensor: map
            for sensor, map in sensor_maps(model).items()
            if len(sensor.noise.gaussian) == len(sensor.channels)
        }
        # Made-up arguments show most misfits now. Real ones may show more; each step looks again.
        trial = model.trial
        self._check_linear(self.motion.map, self.motion.trial_points, trial.step, self.linear)
        for sensor, reading in trial.readings.items():
            if sensor in self._maps:
                self._check_linear(self._maps[sensor], trial.states, reading.step, self.linear)
            else:
                self._check_blind(reading, trial.states)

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

    def _check_linear(
        self, map: Differentiable, points: Floats, step: Step, rows: list[int]
    ) -> None:
        if curved := curved_outputs(lambda columns: map(columns, step), points, rows, map.scale):
            outputs = [map.function.outputs[row] for row in curved]
            raise _unfit(self._names, f"{map.function.label} is not linear in them, in {outputs}")

    def _check_blind(self, reading: Reading, states: Floats) -> None:
        """A sensor without Gaussian noise must not read the linear states."""
        sensor, n = reading.sensor, states.shape[1]
        both = np.hstack((states, states))
        both[self.linear, n:] += 1 + np.abs(states[self.linear, ::-1])
        logs, rows = np.zeros(2 * n), np.zeros((len(sensor.channels), 2 * n))
        with np.errstate(all="ignore"):
            sensor.weigh(reading, self.model.named(both), list(rows), logs)
        outcome = np.vstack((logs, rows[reading.present]))
        if not np.allclose(outcome[:, :n], outcome[:, n:], rtol=1e-12, atol=0, equal_nan=True):
            raise _unfit(
                self._names,
                f"{sensor.function.label} reads them, and its noise is not Gaussian; "
                "channels that do not can go in a sensor of their own",
            )

    def begin(self, chunk: Chunk, steer: Steer | None) -> None:
        chunk.root = self._certain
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
            if reading.step not in chunk.memo:
                self._check_blind(reading, states[:, :_WITNESSES])
                chunk.memo[reading.step] = None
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
        """The map's values, and `use` of its Jacobian: once for all chunks, if they share it."""
        slopes = self._constant_slopes(map, points, step, rows)
        if slopes is not None:
            values = map(points, step)
        else:
            values, slopes = map.jacobian(points, step, rows)
            slopes = slopes[:, :, :1].copy() if _alike(slopes, slopes[:, :, :1]) else slopes
        if slopes.shape[2] > 1 or chunk.root.shape[2] > 1:
            return values, use(slopes)
        known = chunk.memo.get(step)
        if not (known and _alike(slopes, known[0]) and _alike(chunk.root, known[1])):
            known = chunk.memo[step] = slopes, chunk.root, use(slopes)
        return values, known[2]

    def _constant_slopes(
        self, map: Differentiable, points: Floats, step: Step, rows: list[int]
    ) -> Floats | None:
        """The Jacobian, if tracing proves it constant. The prediction and the update both ask."""
        if step not in self._constant:
            witnesses = points[:, np.arange(_WITNESSES) % points.shape[1]]
            slopes = map.jacobian(witnesses, step, rows)[1]
            if slopes.shape[2] > 1:
                self._check_linear(map, witnesses, step, rows)
            if len(self._constant) >= _REMEMBERED:
                del self._constant[next(iter(self._constant))]
            self._constant[step] = slopes if slopes.shape[2] == 1 else None
        return self._constant[step]


def _alike(matrices: Floats, one: Floats) -> bool:
    """To the rounding of a difference quotient."""
    return matrices is one or bool(np.all(np.abs(matrices - one) <= 1e-8 * np.abs(one)))


def _linear_rows(model: Model, names: Sequence[str]) -> list[int]:
    if isinstance(model.motion, Transition):
        raise _unfit(names, "a Transition does not show how states enter")
    for name in names:
        if name not in model.state:
            raise _unfit(names, f"{name!r} is not one of {list(model.names)}")
        if model.names.index(name) not in model.prior.gaussian:
            raise _unfit(names, f"the prior of {name!r} is not Gaussian")
    return sorted({model.names.index(name) for name in names})


def _unfit(names: Sequence[str], why: str) -> ModelError:
    return ModelError(f"cannot marginalise {list(names)}: {why}")
