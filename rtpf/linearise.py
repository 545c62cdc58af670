"""A model's functions linearised at one state, by central differences."""

import contextlib
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rtpf.arrays import Flags, Floats
from rtpf.derivatives import Differentiable, differentiate
from rtpf.errors import ModelError
from rtpf.evaluation import Evaluator
from rtpf.functions import Step
from rtpf.model import Model
from rtpf.motion import Transition
from rtpf.noise import Noise
from rtpf.sensors import Sensor
from rtpf.stages import Stage, sensor_maps

_COPIES = 256  # that stand in for a motion known only by its sampler
_SHARE = 0.01  # of a prior's deviation: the range over which a parameter matters


class Lineariser:
    """A function's value, and its Jacobian in its arguments and then its parameters.

    One call does for all differences if the function takes arrays for its parameters, as tried on
    `points` (arguments, n) at `step`. Without a `prior` the parameters are left out.
    """

    def __init__(
        self, map: Differentiable, prior: Noise | None, points: Floats, step: Step, fuse: bool
    ) -> None:
        self._map, self._scale = map, (_SHARE * prior.std).tolist() if prior else []
        self.plain = Evaluator(map, points, fuse)
        """For the parameters that a step has."""
        self._whole = self._all_at_once(points, step, fuse) if self._scale else None

    @np.errstate(all="ignore")
    def _all_at_once(self, points: Floats, step: Step, fuse: bool) -> Evaluator | None:
        """The function with its parameters as further arguments, if that gives the same."""
        map, own = self._map, self._map.function.function

        def function(*arguments: Any) -> Any:
            return own(*arguments[:-2], arguments[-1].having(arguments[-2]))

        kinds = (*map.kinds, type(step.p))
        whole = Differentiable(map.function.replaced(function), kinds, map.scale, map.angles)
        spread = np.outer(np.add(self._scale, 1e-6), np.sin(np.arange(points.shape[1]) + 1.0))
        columns = np.vstack((points, np.array(step.p)[:, None] + spread))
        with contextlib.suppress(ModelError):
            apart, together = self._apart(step, columns), whole(columns, step)
            if np.allclose(apart, together, rtol=1e-12, atol=0, equal_nan=True):
                return Evaluator(whole, columns, fuse)
        return None

    def _apart(self, step: Step, columns: Floats) -> Floats:
        """One call for each set of parameters."""
        own, groups = len(columns) - len(self._scale), dict[tuple[float, ...], list[int]]()
        for index, values in enumerate(columns[own:].T.tolist()):
            groups.setdefault(tuple(values), []).append(index)
        out = np.empty((len(self._map.function.outputs), columns.shape[1]))
        for each, group in groups.items():
            out[:, group] = self._map(columns[:own, group], step.having(step.p._make(each)))
        return out

    def values(self, step: Step, columns: Floats) -> Floats:
        """For columns of arguments stacked on parameters."""
        if not self._scale:
            return self.plain(columns, step)
        if self._whole:
            try:
                return self._whole(columns, step)
            except ModelError:  # a branch that the trial did not take may need plain numbers
                pass
        return self._apart(step, columns)

    @np.errstate(all="ignore")
    def __call__(self, point: list[float], scale: list[float], step: Step) -> tuple[Floats, Floats]:
        if self._scale:
            point, scale = [*point, *step.p], scale + self._scale
        return differentiate(partial(self.values, step), point, scale, self._map.angles)


def sensor_linearisers(model: Model, fuse: bool = True) -> dict[str, Lineariser]:
    maps, (states, _, readings) = sensor_maps(model), model.trial
    return {
        name: Lineariser(maps[sensor], sensor.prior, states, readings[sensor].step, fuse)
        for name, sensor in model.sensors.items()
        if isinstance(sensor, Sensor)
    }


class MotionLineariser:
    """Gives the moved state, its Jacobian in the states, noises and any uncertain parameters, and
    the covariance of those noises."""

    def __init__(self, model: Model, fuse: bool = True) -> None:
        self._model, motion, stage = model, model.motion, Stage.of_motion(model)
        self._prior = motion.prior if motion.prior.std.any() else None
        self._mean, self._std = motion.noise.mean.tolist(), motion.noise.std.tolist()
        if not isinstance(motion, Transition):
            trial = stage.trial_points, stage.trial_step
            self._slopes = Lineariser(stage.map, self._prior, *trial, fuse)

    def __call__(
        self, state: Floats, scale: list[float], step: Step
    ) -> tuple[Floats, Floats, Floats]:
        motion = self._model.motion
        if isinstance(motion, Transition):
            moved, jacobian, cov = self._sampled(state, scale, step)
        else:
            moved, jacobian = self._slopes(state.tolist() + self._mean, scale + self._std, step)
            cov = motion.noise.cov
        if not math.isfinite(np.vdot(jacobian, jacobian)):
            # At the edge of the function's domain, take the state to stay as it is.
            jacobian = np.where(np.isfinite(jacobian), jacobian, np.eye(*jacobian.shape))
            moved = np.where(np.isfinite(moved), moved, state)
        return moved, jacobian, cov

    @np.errstate(all="ignore")
    def _sampled(
        self, state: Floats, scale: list[float], step: Step
    ) -> tuple[Floats, Floats, Floats]:
        """Differences under common random numbers. The draws' scatter is the noise."""
        model, steps = self._model, np.maximum(scale, 1e-6)
        draws = _draws(model, state, step)
        moved = draws.mean(axis=1)
        shifted = [mean_move(model, state + shift, step) - moved for shift in np.diag(steps)]
        parts = [np.array(shifted).T / steps, np.eye(len(state))]
        if self._prior:
            move = partial(mean_move, model, state)
            parts.append(_parameter_slopes(move, step, self._prior, model.angles))
        return moved, np.ascontiguousarray(np.hstack(parts)), np.atleast_2d(np.cov(draws)).copy()


def mean_move(model: Model, state: Floats, step: Step, seed: float = 0.5) -> Floats:
    """Where a state goes without noise; for a `Transition`, on average under one `seed`."""
    if isinstance(model.motion, Transition):
        return np.asarray(_draws(model, state, step, seed).mean(axis=1))
    return model.move(state[:, None], model.motion.noise.mean[:, None], step)[:, 0]


def _draws(model: Model, state: Floats, step: Step, seed: float = 0.5) -> Floats:
    return model.move(np.repeat(state[:, None], _COPIES, 1), np.full((1, _COPIES), seed), step)


def linearise_sensor(
    model: Model, sensor: Sensor, state: Floats, scale: Floats, step: Step
) -> tuple[Floats, Floats]:
    """The expected reading and its Jacobian in the state."""
    return differentiate(lambda x: model.expect(sensor, x, step), state, scale, sensor.angles)


def _parameter_slopes(
    function: Callable[[Step], Floats], step: Step, prior: Noise, angles: Flags
) -> Floats:
    def each(columns: Floats) -> Floats:
        return np.array([function(step.having(step.p._make(p))) for p in columns.T.tolist()]).T

    return differentiate(each, step.p, _SHARE * prior.std, angles)[1]
