"""Derivatives of a model's functions, by central differences."""

import numpy as np

from rtpf.arrays import Floats
from rtpf.derivatives import differentiate
from rtpf.functions import Step
from rtpf.model import Model
from rtpf.sensors import Sensor


def linearise_motion(
    model: Model, state: Floats, scale: Floats, step: Step
) -> tuple[Floats, Floats, Floats]:
    """The moved state, and its Jacobians in the state and in the noise."""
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
    return moved, jacobian[:, :size], jacobian[:, size:]


def linearise_sensor(
    model: Model, sensor: Sensor, state: Floats, scale: Floats, step: Step
) -> tuple[Floats, Floats]:
    """The expected reading and its Jacobian in the state."""
    return differentiate(lambda x: model.expect(sensor, x, step), state, scale, sensor.angles)


def linearise_parameters(
    model: Model, sensor: Sensor, state: Floats, parameters: Floats, step: Step
) -> tuple[Floats, Floats]:
    """The expected reading and its Jacobian in the sensor's parameters."""
    x = model.named(state[:, None])

    def expect(columns: Floats) -> Floats:
        # One call for each column, since a user's function may need its parameters as scalars.
        expected = np.empty((columns.shape[1], len(sensor.channels), 1))
        for rows, values in zip(expected, columns.T.tolist(), strict=True):
            varied = Step(step.t, step.dt, step.u, sensor.parameter_type._make(values), step.c)
            sensor.function.into(rows, x, varied)
        return expected[:, :, 0].T

    return differentiate(expect, parameters, 0.01 * sensor.prior.std, sensor.angles)
