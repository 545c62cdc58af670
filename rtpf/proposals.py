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
from rtpf.chunk import Chunk
from rtpf.conditioning import Gain
from rtpf.derivatives import curved_outputs
from rtpf.errors import ModelError
from rtpf.functions import Step, UserFunction, read_only_rows
from rtpf.kernels import batched
from rtpf.model import Model
from rtpf.motion import Transition
from rtpf.movers import Mover, Steer
from rtpf.sensors import Reading, Sensor
from rtpf.stages import Stage, sensor_maps

SAFEGUARD = 0.1  # the share drawn as the prior proposal would, where the guidance is approximate


class Proposal:
    """The prior proposal, and what the others override."""

    looks_ahead = False
    """Whether ancestors are picked by how well they predict the reading."""
    exact = False

    def __init__(self, mover: Mover) -> None:
        self.mover = mover

    def begin(self, chunk: Chunk, reading: Reading) -> None:
        self.mover.begin(chunk, None)

    def move(self, chunk: Chunk, step: Step, reading: Reading) -> None:
        self.mover.move(chunk, step, None)

    def foresee(self, chunk: Chunk, step: Step, reading: Reading) -> None:
        """Add to a quiet chunk's weights how likely the reading is after `step`."""
        self.mover.move(chunk, step, None)
        self.mover.weigh(chunk, reading)


class Auxiliary(Proposal):
    """Pitt and Shephard 1999."""

    looks_ahead = True


class Linearised(Proposal):
    """A Kalman update of the Gaussian noise for each particle (Doucet, Godsill, Andrieu 2000)."""

    name = "linearised"

    def __init__(self, mover: Mover) -> None:
        super().__init__(mover)
        model = mover.model
        self._maps = sensor_maps(model)
        if not model.motion.noise.gaussian:
            raise self._unfit("the motion has no Gaussian noise to guide")
        if not self._maps:
            raise self._unfit("no sensor has an expected reading; a Likelihood gives none")
        self._exact_at_first = False

    def _unfit(self, why: str) -> ModelError:
        return ModelError(f"the {self.name} proposal does not fit this model: {why}")

    def begin(self, chunk: Chunk, reading: Reading) -> None:
        self.mover.begin(chunk, self._steer(reading, self._exact_at_first))

    def move(self, chunk: Chunk, step: Step, reading: Reading) -> None:
        self.mover.move(chunk, step, self._steer(reading, self.exact))

    def _steer(self, reading: Reading, exact: bool) -> Steer | None:
        return partial(self._pick, reading, exact) if reading.sensor in self._maps else None

    def _posterior(
        self, reading: Reading, mean: Floats, spread: Floats, count: int, log_likelihoods: Floats
    ) -> tuple[Floats, Floats]:
        sensor = reading.sensor
        assert isinstance(sensor, Sensor)
        expected, slopes = self._maps[sensor].jacobian(mean, reading.step, range(len(mean)))
        seen = batched.product(slopes[reading.present], spread)
        gain = Gain(sensor, reading, seen, np.eye(count, spread.shape[1])[:, :, None])
        return gain.correction(expected, log_likelihoods), gain.root

    def _pick(
        self, reading: Reading, exact: bool, chunk: Chunk, mean: Floats, spread: Floats, count: int
    ) -> Floats:
        centre, root = self._posterior(reading, mean, spread, count, np.zeros(chunk.size))
        centre[~np.isfinite(centre)] = 0.0
        normals, picked = chunk.normals(count), centre.copy()
        batched.add_applied(root, normals, picked)
        if not exact:
            picked = np.where(chunk.uniforms() < SAFEGUARD, normals, picked)
        log_ratio = 0.5 * (picked * picked).sum(axis=0) + count * 0.5 * math.log(2 * math.pi)
        batched.whiten(root, picked - centre, log_ratio)
        if not exact:
            log_ratio = np.logaddexp(math.log(SAFEGUARD), math.log1p(-SAFEGUARD) + log_ratio)
        chunk.log_weights -= log_ratio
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

    def foresee(self, chunk: Chunk, step: Step, reading: Reading) -> None:
        def look(chunk: Chunk, mean: Floats, spread: Floats, count: int) -> Floats:
            self._posterior(reading, mean, spread, count, chunk.log_weights)
            return chunk.normals(count)

        self.mover.move(chunk, step, look)


def _inexact(model: Model, stage: Stage) -> str | None:
    noises = stage.noise.gaussian
    if len(noises) < len(stage.noise.names):
        return "the motion's noise is not all Gaussian"
    for name, sensor in model.sensors.items():
        if not isinstance(sensor, Sensor) or len(sensor.noise.gaussian) < len(sensor.channels):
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

    def move(self, chunk: Chunk, step: Step, reading: Reading) -> None:
        guide, model = self._guides.get(reading.sensor), self.mover.model
        if guide is None:
            return super().move(chunk, step, reading)
        x, motion, drawn = chunk.states.named, model.motion, chunk.normals(len(self._kind._fields))
        told = Step(step.t, step.dt, step.u, step.p, reading.step.c)
        result = guide(x, read_only_rows(self._kind, drawn.copy()), reading.named(), told)
        try:
            draws, logs = result
            fit = np.isfinite(np.broadcast_to(logs, chunk.size)).all()
        except (TypeError, ValueError):
            fit = False
        if not fit:
            raise ModelError(f"{guide.label} must return a dict of draws and their log-density")
        guide.unpack(drawn, draws)
        guide.check_finite(drawn)
        if isinstance(motion, Transition) and motion.log_density:
            density = UserFunction(motion.log_density, "the transition density", ())
            chunk.log_weights += density(model.named(drawn), x, step) - logs
            chunk.states.array[...] = drawn
        else:
            chunk.log_weights += motion.noise.log_density(drawn) - logs
            chunk.states.array[...] = model.move(chunk.states.array, drawn, step)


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
