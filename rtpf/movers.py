"""Taking a particle through the prior, a leg of motion or a reading, with every state sampled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from rtpf.arrays import Floats
from rtpf.functions import Step
from rtpf.model import Model
from rtpf.routines import Sketch
from rtpf.sensors import BaseSensor, Sensor
from rtpf.stages import Stage, sensor_maps
from rtpf.traces import Call
from rtpf.vector.algebra import Matrix, Vector, applied, product

# The new states will be about mean + spread @ e for standard normal e. Given the mean, the spread
# and a count, this picks the first so many of e, and corrects the particle's weight.
Steer: TypeAlias = Callable[[Vector, Matrix, int], Vector]


class Seen(NamedTuple):
    """A reading within a routine. A channel that it lacks has the value NaN."""

    sensor: BaseSensor
    call: Call
    values: Vector
    stretch: Vector


class Mover:
    linear: Sequence[int] = ()
    """The marginalised states."""
    draws = True
    """Whether a leg of motion samples anything, so that copies of a particle come apart."""

    def __init__(self, model: Model) -> None:
        self.model, self.maps = model, sensor_maps(model)
        self.prior, self.motion = Stage.of_prior(model), Stage.of_motion(model)

    def move(self, sketch: Sketch, stage: Stage, call: Call, steer: Steer | None) -> None:
        noises = stage.noise.gaussian if steer else []
        points, rows = sketch.states + stage.noise.sketched(sketch, noises), stage.rows(noises)
        if steer and noises:
            (mean, slopes), root = call.jacobian(points, rows), stage.root(noises)
            picked = steer(mean, product(slopes, root), len(noises))
            drawn = applied(root, picked, [points[row] for row in rows])
            for row, value in zip(rows, drawn, strict=True):
                points[row] = value
        sketch.states = call(points)

    def expect(self, sensor: Sensor, points: Floats, step: Step) -> Floats:
        """The readings without noise, for points that stand for a prediction."""
        return self.model.expect(sensor, points, step)

    def weigh(self, sketch: Sketch, seen: Seen) -> None:
        outputs = seen.call(sketch.states)
        sketch.log_weight += seen.sensor.log_likelihood(outputs, seen.values, seen.stretch)
