"""Importance functions: how a reading guides the choice of ancestors and of the last leg's noise.

They act on the noise, weighted by p(noise) / q(noise), so the motion needs no density.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from rtpf.arrays import Floats
from rtpf.conditioning import Conditioned, condition
from rtpf.derivatives import curved_outputs
from rtpf.errors import ModelError
from rtpf.functions import Step, UserFunction
from rtpf.model import Model
from rtpf.motion import Transition
from rtpf.movers import Mover, Seen
from rtpf.routines import Sketch
from rtpf.sensors import Sensor
from rtpf.stages import Stage
from rtpf.traces import Call
from rtpf.vector.algebra import LOG_ROOT_TURN, Matrix, Vector, applied, dot, product, whiten
from rtpf.vector.values import in_python, where

SAFEGUARD = 0.1  # the share drawn as the prior proposal would, where the guidance is approximate


class Proposal:
    """The prior proposal, and what the others override."""

    looks_ahead = False
    """Whether ancestors are picked by how well they predict the reading."""
    exact = False

    def __init__(self, mover: Mover) -> None:
        self.mover = mover

    def move(self, sketch: Sketch, stage: Stage, call: Call, seen: Seen) -> None:
        self.mover.move(sketch, stage, call, None)

    def foresee(self, sketch: Sketch, stage: Stage, call: Call, seen: Seen) -> None:
        """Add to a quiet particle's weight how likely the reading is after the move."""
        self.mover.move(sketch, stage, call, None)
        self.mover.weigh(sketch, seen)


class Auxiliary(Proposal):
    """Pitt and Shephard 1999."""

    looks_ahead = True


class Linearised(Proposal):
    """A Kalman update of the Gaussian noise for each particle (Doucet, Godsill, Andrieu 2000)."""

    name = "linearised"

    def __init__(self, mover: Mover) -> None:
        super().__init__(mover)
        model = mover.model
        if not model.motion.noise.gaussian:
            raise self._unfit("the motion has no Gaussian noise to guide")
        if not any(isinstance(sensor, Sensor) for sensor in model.sensors.values()):
            raise self._unfit("no sensor has an expected reading; a Likelihood gives none")
        self._exact_at_first = False

    def _unfit(self, why: str) -> ModelError:
        return ModelError(f"the {self.name} proposal does not fit this model: {why}")

    def move(self, sketch: Sketch, stage: Stage, call: Call, seen: Seen) -> None:
        exact = self._exact_at_first if stage is self.mover.prior else self.exact
        steer = partial(_pick, sketch, seen, exact) if isinstance(seen.sensor, Sensor) else None
        self.mover.move(sketch, stage, call, steer)


def _posterior(seen: Seen, mean: Vector, spread: Matrix, count: int) -> Conditioned:
    expected, slopes = seen.call.jacobian(mean, range(len(mean)))
    return condition(
        seen, expected, product(slopes, spread), np.eye(count, len(spread[0])).tolist()
    )


def _pick(
    sketch: Sketch, seen: Seen, exact: bool, mean: Vector, spread: Matrix, count: int
) -> Vector:
    centre, root, _ = _posterior(seen, mean, spread, count)
    centre, normals = [where(np.isfinite(x), x, 0.0) for x in centre], sketch.normals(count)
    picked = applied(root, normals, centre)
    if not exact:
        unguided = sketch.uniforms(1)[0] < SAFEGUARD
        picked = [where(unguided, a, b) for a, b in zip(normals, picked, strict=True)]
    level = whiten(root, [x - middle for x, middle in zip(picked, centre, strict=True)])[1]
    log_ratio = level + 0.5 * dot(picked, picked) + count * LOG_ROOT_TURN
    if not exact:
        log_ratio = np.logaddexp(math.log(SAFEGUARD), math.log1p(-SAFEGUARD) + log_ratio)
    sketch.log_weight -= log_ratio
    return picked


class Optimal(Linearised):
    """The same where it is exact: the weight then depends on the ancestor alone."""

    name, exact = "optimal", True

    def __init__(self, mover: Mover) -> None:
        super().__init__(mover)
        if why := _inexact(mover.model, mover.motion):
            raise self._unfit(f"{why}; the linearised proposal does without that")
        self._exact_at_first = not _inexact(mover.model, mover.prior)


class Adapted(Optimal):
    """The filtering density itself: optimal noise, and ancestors by their exact likelihood."""

    name, looks_ahead = "adapted", True

    def foresee(self, sketch: Sketch, stage: Stage, call: Call, seen: Seen) -> None:
        def look(mean: Vector, spread: Matrix, count: int) -> Vector:
            sketch.log_weight += _posterior(seen, mean, spread, count).log_likelihood
            return sketch.normals(count)

        self.mover.move(sketch, stage, call, look)


def _inexact(model: Model, stage: Stage) -> str | None:
    noises = stage.noise.gaussian
    if not stage.noise.all_gaussian:
        return "the motion's noise is not all Gaussian"
    for name, sensor in model.sensors.items():
        if not isinstance(sensor, Sensor) or not sensor.noise.all_gaussian:
            return f"the noise of the sensor {name!r} is not Gaussian"

        def expected(points: Floats, sensor: Sensor = sensor) -> Floats:
            step = model.trial.readings[sensor].step
            return model.expect(sensor, stage.map(points, stage.trial_step), step)

        if curved_outputs(expected, stage.trial_points, stage.rows(noises), stage.scale):
            return f"the sensor {name!r} is not linear in the motion's noise"
    return None


# Given x, standard normals, the reading and the step: the values drawn, and their log-density.
Guide = Callable[[Any, Any, Any, Step], tuple[Mapping[str, Floats], Floats]]


class Guided(Proposal):
    """A user's own, by sensor. It draws a `Motion`'s noise, or a `Transition`'s new states."""

    def __init__(self, mover: Mover, guides: Mapping[str, Guide]) -> None:
        super().__init__(mover)
        model, motion = mover.model, mover.model.motion
        if mover.linear:
            raise ModelError("a proposal of your own cannot be used with marginalised states")
        if isinstance(motion, Transition) and not motion.log_density:
            raise ModelError("a proposal of your own needs the Transition's log_density")
        self._kind = model.state_type if isinstance(motion, Transition) else motion.noise_type
        self._guides = {
            model.sensor(name): UserFunction(guide, "the proposal", self._kind._fields)
            for name, guide in guides.items()
        }

    def move(self, sketch: Sketch, stage: Stage, call: Call, seen: Seen) -> None:
        guide, motion = self._guides.get(seen.sensor), self.mover.model.motion
        if guide is None or stage is self.mover.prior:
            return super().move(sketch, stage, call, seen)
        count, cause = len(self._kind._fields), f"{guide.label} runs in NumPy"
        given = sketch.states + sketch.normals(count)
        *drawn, logs = in_python(partial(self._draw, guide), given, count + 1, cause)
        if isinstance(motion, Transition):
            sketch.states, sketch.log_weight = drawn, sketch.log_weight - logs
        else:
            sketch.log_weight += motion.noise.log_density(drawn) - logs
            sketch.states = call(sketch.states + drawn)

    def _draw(
        self, guide: UserFunction, context: Any, inputs: list[Floats], outputs: list[Floats]
    ) -> None:
        """The last output is the guide's log-density, less that of a `Transition`."""
        model, (step, _, reading), (*drawn, logs) = self.mover.model, context, outputs
        x, normals = model.state_type._make(inputs[: -len(drawn)]), inputs[-len(drawn) :]
        told = Step(step.t, step.dt, step.u, step.p, reading.step.c)
        result = guide(x, self._kind._make(normals), reading.named(), told)
        try:
            draws, logs[...] = result
            fit = bool(np.isfinite(logs).all())
        except (TypeError, ValueError):
            fit = False
        if not fit:
            raise ModelError(f"{guide.label} must return a dict of draws and their log-density")
        guide.unpack(drawn, draws)
        guide.check_finite(drawn)
        if isinstance(model.motion, Transition) and model.motion.log_density:
            density = UserFunction(model.motion.log_density, "the transition density", ())
            logs -= density(model.named(np.array(drawn)), x, step)


_BY_NAME: dict[str, type[Proposal]] = {
    "auxiliary": Auxiliary,
    "linearised": Linearised,
    "optimal": Optimal,
    "adapted": Adapted,
}


def proposal_for(mover: Mover, choice: str | Mapping[str, Guide]) -> Proposal | None:
    """None for the prior proposal, which needs no guidance."""
    if isinstance(choice, Mapping):
        return Guided(mover, choice)
    if choice not in ["prior", *_BY_NAME]:
        raise ValueError(
            f"proposal must be one of {['prior', *_BY_NAME]} or a dict of functions by sensor, "
            f"not {choice!r}"
        )
    return _BY_NAME[choice](mover) if choice in _BY_NAME else None
