"""Derivatives of a model's functions, by central differences."""

from collections.abc import Callable

import numpy as np

from rtpf.arrays import Flags, Floats
from rtpf.derivatives import differentiate
from rtpf.functions import Step
from rtpf.model import Model
from rtpf.motion import Transition
from rtpf.noise import Noise
from rtpf.sensors import Sensor

_COPIES = 256  # that stand in for a motion known only by its sampler


def mean_move(model: Model, state: Floats, step: Step, seed: float = 0.5) -> Floats:
    """Where a state goes without noise; for a `Transition`, on average under one `seed`."""
    if isinstance(model.motion, Transition):
        return np.asarray(_draws(model, state, step, seed).mean(axis=1))
    return model.move(state[:, None], model.motion.noise.mean[:, None], step)[:, 0]


def _draws(model: Model, state: Floats, step: Step, seed: float = 0.5) -> Floats:
    return model.move(np.repeat(state[:, None], _COPIES, 1), np.full((1, _COPIES), seed), step)


def linearise_motion(
    model: Model, state: Floats, scale: Floats, step: Step
) -> tuple[Floats, Floats, Floats]:
    """The moved state, its Jacobian in the state, and the covariance that the noise adds."""
    if isinstance(model.motion, Transition):  # differences under common random numbers
        draws, steps = _draws(model, state, step), np.maximum(scale, 1e-6)
        moved = draws.mean(axis=1)
        shifted = [mean_move(model, state + shift, step) - moved for shift in np.diag(steps)]
        return moved, np.array(shifted).T / steps, np.atleast_2d(np.cov(draws))
    noise, size = model.motion.noise, len(state)
    with np.errstate(all="ignore"):
        moved, jacobian = differentiate(
            lambda columns: model.move(columns[:size], columns[size:], step),
            np.concatenate((state, noise.mean)),
            np.concatenate((scale, noise.std)),
            model.angles,
        )
    if not np.isfinite(jacobian).all():
        # At the edge of the function's domain, take the state to stay as it is.
        jacobian = np.where(np.isfinite(jacobian), jacobian, np.eye(*jacobian.shape))
        moved = np.where(np.isfinite(moved), moved, state)
    return moved, jacobian[:, :size], jacobian[:, size:] @ noise.cov @ jacobian[:, size:].T


def linearise_sensor(
    model: Model, sensor: Sensor, state: Floats, scale: Floats, step: Step
) -> tuple[Floats, Floats]:
    """The expected reading and its Jacobian in the state."""
    return differentiate(lambda x: model.expect(sensor, x, step), state, scale, sensor.angles)


def parameter_slopes(
    function: Callable[[Step], Floats], step: Step, prior: Noise, angles: Flags | list[bool]
) -> Floats:
    """The Jacobian of a vector that depends on `step.p`, whose `prior` gives the scales."""

    def each(columns: Floats) -> Floats:
        # One call for each column, since a user's function may need its parameters as scalars.
        return np.array([function(step.having(step.p._make(p))) for p in columns.T.tolist()]).T

    return differentiate(each, np.array(step.p), 0.01 * prior.std, angles)[1]
