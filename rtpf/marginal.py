"""Marginalised filtering (Schön, Gustafsson and Nordlund 2005).

A particle holds the Kalman mean of each linear state, given the path of its sampled states. A leg
makes all new states jointly Gaussian. With the sampled states first, a triangular root of that
covariance says both how to draw them and what the draw reveals about the linear ones.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rtpf import rotations
from rtpf.arrays import Floats
from rtpf.cloud import wrapped
from rtpf.conditioning import condition
from rtpf.derivatives import Differentiable, curved_outputs
from rtpf.errors import ModelError
from rtpf.functions import Step
from rtpf.model import Model
from rtpf.motion import Transition
from rtpf.movers import Mover, Seen, Steer
from rtpf.routines import Sketch
from rtpf.sensors import Reading, Sensor
from rtpf.stages import Stage
from rtpf.traces import Call
from rtpf.vector.algebra import Vector, applied, product, triangularise

_NEAR = 1e-4  # of the points' spread, for a tangent


class MarginalMover(Mover):
    """States that are `nearly` linear, or that say `linearise`, are linearised at each
    particle's mean, and not checked."""

    linear: list[int]

    def __init__(self, model: Model, names: Sequence[str], nearly: Sequence[str]) -> None:
        super().__init__(model)
        rows, states = _linear_rows(model, names), list(model.state.values())
        self._exact = [row for row in rows if not states[row].linearise]
        self.linear = _linear_rows(model, [*names, *nearly])
        sampled = [row for row in range(len(model.names)) if row not in self.linear]
        self._bent = {*rows} - {*self._exact}  # these may take their noise in any way
        self._quaternions = _quaternion_rows(model, self.linear)
        self._order, self._names = sampled + self.linear, list(names)
        self._held = {stage: self._linear_noises(stage) for stage in (self.prior, self.motion)}
        self.draws = bool(sampled) or len(self._held[self.motion]) < len(model.motion.noise.names)
        self._gaussian = [
            sensor
            for sensor in self.maps
            if isinstance(sensor, Sensor) and sensor.noise.all_gaussian
        ]
        # Made-up arguments show most misfits now. Where a trace proves nothing, each step looks.
        self._check_linear(self.motion.map, self.motion.trial_points, model.trial.step, self._exact)
        for reading in model.trial.readings.values():
            self._check_reading(reading)

    def _linear_noises(self, stage: Stage) -> list[int]:
        """The Gaussian noises that the Kalman filter can take; any others are sampled."""
        correlated, held = stage.noise.correlated, list[int]()
        alone = [[row] for row in stage.noise.gaussian if row not in correlated]
        for group in [correlated, *alone]:
            if group and {*stage.curved(self._exact + stage.rows(held + group))} <= self._bent:
                held += group
        return sorted(held)

    def _check_linear(
        self, map: Differentiable, points: Floats, step: Step, rows: list[int]
    ) -> None:
        curved = curved_outputs(lambda x: map(x, step), points, rows, map.scale) if rows else []
        if curved := [row for row in curved if map is not self.motion.map or row not in self._bent]:
            outputs = [map.function.outputs[row] for row in curved]
            raise _unfit(self._names, f"{map.function.label} is not linear in them, in {outputs}")

    def _check_reading(self, reading: Reading) -> None:
        """A sensor without Gaussian noise must not read the linear states at all."""
        sensor, states = reading.sensor, self.model.trial.states
        if sensor in self._gaussian:
            return self._check_linear(self.maps[sensor], states, reading.step, self._exact)
        other = states.copy()
        other[self.linear] += 1 + np.abs(states[self.linear, ::-1])
        with np.errstate(all="ignore"):
            before, after = (self.maps[sensor](x, sensor.told(reading)) for x in (states, other))
        rows = reading.present if isinstance(sensor, Sensor) else [0]
        if not np.allclose(before[rows], after[rows], rtol=1e-12, atol=0, equal_nan=True):
            raise _unfit(
                self._names,
                f"{sensor.function.label} reads them, and its noise is not Gaussian; "
                "channels that do not can go in a sensor of their own",
            )

    def move(self, sketch: Sketch, stage: Stage, call: Call, steer: Steer | None) -> None:
        held, count = self._held[stage], len(self.linear)
        rows, sampled = self.linear + stage.rows(held), len(self._order) - count
        exact = self._exact + stage.rows(held) if len(self._bent) < len(self._order) else []
        if exact and call.trace.degree(exact) > 1:
            sketch.check = lambda context: self._check_linear(
                stage.map, stage.trial_points, context[0], exact
            )
        mean, slopes = call.jacobian(sketch.states + stage.noise.sketched(sketch, held), rows)
        carried = product([slopes[row][:count] for row in self._order], sketch.root)
        added = product([slopes[row][count:] for row in self._order], stage.root(held))
        lower = triangularise([a + b for a, b in zip(carried, added, strict=True)])
        spread = [lower[self._order.index(row)] for row in range(len(mean))]
        picked = steer(mean, spread, sampled) if steer and sampled else sketch.normals(sampled)
        sketch.states = applied(spread, picked, mean)
        sketch.root = [row[sampled:] for row in lower[sampled:]]

    def weigh(self, sketch: Sketch, seen: Seen) -> None:
        gaussian = seen.sensor in self._gaussian
        if seen.call.trace.degree(self._exact if gaussian else self.linear) > gaussian:
            sketch.check = lambda context: self._check_reading(context[2])
        if not gaussian:
            return super().weigh(sketch, seen)
        expected, slopes = seen.call.jacobian(sketch.states, self.linear)
        found = condition(seen, expected, product(slopes, sketch.root), sketch.root)
        before = list(sketch.states)
        for row, change in zip(self.linear, found.mean, strict=True):
            sketch.states[row] += change
        sketch.root, sketch.log_weight = found.root, sketch.log_weight + found.log_likelihood
        for row in self._quaternions:
            self._carry_errors(sketch, before[row : row + 4], row)

    def _carry_errors(self, sketch: Sketch, before: Vector, row: int) -> None:
        """Turn a quaternion's errors with its correction, so that they stay about the world's axes.

        Otherwise each correction of tilt would feign some knowledge of heading (Barrau and
        Bonnabel 2017).
        """
        first, after = self.linear.index(row), rotations.normalised(sketch.states[row : row + 4])
        turn = rotations.product(rotations.inverse(rotations.normalised(before)), after)
        root = [list(each) for each in sketch.root]
        columns = zip(*root[first : first + 4], strict=True)
        turned = (rotations.product(column, turn) for column in columns)
        root[first : first + 4] = map(list, zip(*turned, strict=True))
        sketch.states[row : row + 4], sketch.root = after, triangularise(root)

    def expect(self, sensor: Sensor, points: Floats, step: Step) -> Floats:
        """As the Kalman filter sees it: along the tangent, if that carries every state."""
        if len(self._exact) == len(self.linear) or len(self.linear) < len(points):
            return super().expect(sensor, points, step)
        mean = points.mean(axis=1, keepdims=True)
        near = self.model.expect(sensor, np.hstack((mean, mean + _NEAR * (points - mean))), step)
        return np.asarray(near[:, :1] + wrapped(near[:, 1:] - near[:, :1], sensor.angles) / _NEAR)


def _quaternion_rows(model: Model, linear: list[int]) -> list[int]:
    """The first row of each marginalised orientation."""
    rows = []
    for name, parts, _ in model.orientations:
        row = model.names.index(parts[0])
        if count := len({*range(row, row + 4)} & {*linear}):
            if count < 4:
                raise _unfit(parts, f"an orientation goes as a whole, by its name {name!r}")
            if np.linalg.norm(model.prior.mean[row : row + 4]) < 0.5:
                raise _unfit([name], "its prior is uniform; give it a `std`")
            rows.append(row)
    return rows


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
