"""Derivatives of a model's functions, by central differences."""

from collections.abc import Callable

import numpy as np

from rtpf.arrays import Flags, Floats
from rtpf.cloud import wrapped
from rtpf.functions import Step
from rtpf.model import Model
from rtpf.sensors import Sensor


def differentiate(
    function: Callable[[Floats], Floats], point: Floats, scale: Floats, angles: Flags | list[bool]
) -> tuple[Floats, Floats]:
    """The value at `point` and the Jacobian, for a function that maps columns to columns.

    `scale` is the range over which each argument matters; `angles` flags outputs that wrap.
    """
    size = len(point)
    steps = np.maximum(1e-3 * scale, 1e-9 * np.abs(point))
    steps[steps == 0] = 1e-6
    steps = (point + steps) - point
    columns = np.repeat(point[:, None], 2 * size + 1, axis=1)
    columns.flat[:: 2 * size + 2] += steps
    columns.flat[size :: 2 * size + 2] -= steps
    values = function(columns)
    return values[:, -1], wrapped(values[:, :size] - values[:, size:-1], angles) / (2 * steps)


def linearise_motion(
    model: Model, state: Floats, scale: Floats, step: Step
) -> tuple[Floats, Floats, Floats]:
    """The moved state, and its Jacobians in the state and in the noise."""
    noise, size = model.motion.noise, len(state)
    moved, jacobian = differentiate(
        lambda columns: model.move(columns[:size], columns[size:], step),
        np.concatenate((state, noise.mean)),
        np.concatenate((scale, noise.std)),
        model.angles,
    )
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
